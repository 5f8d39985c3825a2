"""The bins of a sliced column of numbers.

A number's bin is its float with some low bits dropped. Bits are dropped only while a column occupies too many bins, so
the grid resolves narrow ranges and long tails alike, and depends on the values but not on their order.
"""

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Floats, Ints, OutInts, OutSmallInts, SmallInts, apart, inner, kernel
from streammetrics.kernels.intrinsics import LINE, bits_of, float_from, prefetch, trailing_zeros
from streammetrics.keys.index import GOLDEN
from streammetrics.keys.memo import steps_from_low

MOST_BINS = 512
NO_VALUE = np.iinfo(np.int64).min  # as a bin

Numbers = NDArray[np.float64] | NDArray[np.int64]
_Arrays = tuple[OutInts, OutInts, OutSmallInts, OutInts, OutSmallInts]  # as `_place` names them

_ALL_BITS = 63
_SLOT_BITS = 12  # so few bins are nearly always found in their first slots
_VACANT = np.iinfo(np.int64).max  # no number has these bits
_STRIP = 128
_AHEAD = 2 * _STRIP
_MEMO_LIFE = 64 * _STRIP  # values, after which it is brought up to date

# A memo has a rung for each magnitude that is some steps below the largest, and two entries on it, one for each sign.
_OFF_THE_LADDER, _ZERO_RUNG = 2046, 2047  # the second is also that of NO_VALUE
_UNKNOWN = -1  # has every bit set, so it shows through when entries are combined


class Grid:
    """For one thread. It goes from values to their slices in one pass, where an `Index` would take three."""

    def __init__(self) -> None:
        self.dropped = self._count = 0
        self._bins = np.empty(MOST_BINS + 2, dtype=np.int64)  # when full, one too many beside NO_VALUE
        slots = np.empty(1 << _SLOT_BITS, dtype=np.int64), np.empty(1 << _SLOT_BITS, dtype=np.int32)
        room = np.empty(_STRIP, dtype=np.int64), np.empty(2 * _ZERO_RUNG + 2, dtype=np.int32)
        self._arrays = self._bins, *slots, *room

    def place(self, values: Numbers, next_slice: int, out: OutSmallInts) -> Ints:
        """Fill in each value's slice. Returns the new bins, whose slices count up from `next_slice`."""
        words, are_floats = np.ascontiguousarray(values).view(np.int64), values.dtype == np.float64
        dropped, known = self.dropped, self._count
        self.dropped, self._count = _place(words, are_floats, dropped, known, next_slice, *self._arrays, out)
        return self._bins[known if self.dropped == dropped else 0 : self._count].copy()


def lowest_of(bins: Ints, dropped: Ints | int) -> Floats:
    """The smallest value in each bin."""
    ordered = bins << dropped
    lowest: Floats = np.copysign(abs(ordered).view(np.float64), ordered)
    return lowest


def bits_to_drop(bins: Ints) -> int:
    """Neighbouring bins stay apart for as long as a bit in which they differ is kept."""
    ordered = np.sort(bins)
    differences = np.sort((ordered[1:] ^ ordered[:-1]).view(np.uint64))
    return int(differences[-MOST_BINS]).bit_length() if len(differences) >= MOST_BINS else 0


@kernel
def _place(
    words: Ints,
    are_floats: bool,
    dropped: int,
    known: int,
    next_slice: int,
    bins: OutInts,
    slot_bins: OutInts,
    slot_slices: OutSmallInts,
    strip: OutInts,
    memo: OutSmallInts,
    out: OutSmallInts,
) -> tuple[int, int]:
    """Returns the bits that are dropped by then, and how many `bins` are known."""
    arrays = bins, slot_bins, slot_slices, strip, memo
    while True:
        known, placed = _try_grid(words, are_floats, dropped, known, next_slice, arrays, out)
        if placed == len(words):
            return dropped, known
        # The first step is a long one, and bisection on a sample finds most of it.
        sample, fewest, most = words[: 3 * placed], dropped + 1, dropped + 1 if dropped else _ALL_BITS
        while fewest < most:
            middle = (fewest + most) // 2
            if _try_grid(sample, are_floats, middle, 0, next_slice, arrays, out)[1] == len(sample):
                most = middle
            else:
                fewest = middle + 1
        dropped, known = fewest, 0


@apart
def _try_grid(
    words: Ints, are_floats: bool, dropped: int, known: int, next_slice: int, arrays: _Arrays, out: OutSmallInts
) -> tuple[int, int]:
    """Returns how many bins are known and how many values are placed. It gives up once the bins' array is full."""
    bins, slot_bins, slot_slices, strip, memo = arrays
    if not known:
        for vacated in range(len(slot_bins)):
            slot_bins[vacated] = _VACANT
    has_memo, top, twos, memorized = False, 0, 0, 0
    for start in range(0, len(words), _STRIP):
        if start % _MEMO_LIFE == 0 and memorized < known:
            memorized = known
            has_memo, top, twos = _fill_memo(bins[:known], slot_bins, slot_slices, memo)
        placed = out[start : min(start + _STRIP, len(words))]
        _bin_values(words[start:], are_floats, dropped, strip[: len(placed)])
        for line in range(0, _STRIP, LINE):
            prefetch(words, start + _AHEAD + line)
            prefetch(out, start + _AHEAD + line)
        if has_memo and _recall(strip, top, twos, memo, placed):
            continue
        for i in range(len(placed)):
            own = strip[i]
            slot = _first_slot(own)
            if slot_bins[slot] != own:
                slot = _slot_of(own, slot_bins)
                if slot_bins[slot] == _VACANT:
                    bins[known], slot_bins[slot], slot_slices[slot] = own, own, next_slice
                    known, next_slice = known + 1, next_slice + 1
                    if known == len(bins):
                        return known, start + i
            placed[i] = slot_slices[slot]
    return known, len(words)


@inner
def _first_slot(own: int) -> np.uint64:
    return np.uint64(own) * GOLDEN >> np.uint64(64 - _SLOT_BITS)


@inner
def _slot_of(own: int, slot_bins: Ints) -> np.uint64:
    """The slot that holds a bin, or else the one that it would take."""
    slot = _first_slot(own)
    while slot_bins[slot] != own and slot_bins[slot] != _VACANT:
        slot = (slot + np.uint64(1)) % np.uint64(1 << _SLOT_BITS)
    return slot


@inner
def _fill_memo(bins: Ints, slot_bins: Ints, slot_slices: SmallInts, memo: OutSmallInts) -> tuple[bool, int, int]:
    """The bins of most columns lie close together, and then need no hashing.

    Returns whether these do, their largest magnitude, and how often 2 divides them all, which sets the step.
    """
    top = all_bits = 0
    for i in range(len(bins)):
        top, all_bits = max(top, abs(bins[i])), all_bits | bins[i]
    twos = trailing_zeros(all_bits) & 63
    for entry in range(len(memo)):
        memo[entry] = _UNKNOWN
    for i in range(len(bins)):
        entry = _entry_of(bins[i], top, twos)
        if entry >> 1 == _OFF_THE_LADDER:
            return False, top, twos
        memo[entry] = slot_slices[_slot_of(bins[i], slot_bins)]
    return True, top, twos


@apart
def _recall(bins: Ints, top: int, twos: int, memo: SmallInts, out: OutSmallInts) -> bool:
    """Returns whether the memo has them all."""
    for i in range(len(out)):
        out[i] = _entry_of(bins[i], top, twos)
    for i in range(len(out)):
        out[i] = memo[np.uint32(out[i])]
    all_bits = np.int32(0)
    for i in range(len(out)):
        all_bits = np.int32(all_bits | out[i])
    return bool(all_bits != _UNKNOWN)


@inner
def _entry_of(own: int, top: int, twos: int) -> int:
    steps = steps_from_low(top, abs(own), np.uint64(twos), np.uint64(1))
    rung = np.int64(min(steps, np.uint64(_OFF_THE_LADDER))) if own << 1 else _ZERO_RUNG
    return int(2 * rung + (own < 0))


@inner
def _bin_values(words: Ints, are_floats: bool, dropped: int, out: OutInts) -> None:
    for i in range(len(out)):
        word = words[i]
        value = float_from(word) if are_floats else float(word)
        magnitude = bits_of(abs(value))
        ordered = -magnitude if value < 0 else magnitude
        out[i] = ordered >> dropped if value == value else NO_VALUE

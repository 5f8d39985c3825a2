"""The bins of a sliced column of numbers.

A number's bin is its float with some low bits dropped. Bits are dropped only while a column occupies too many bins, so
the grid resolves narrow ranges and long tails alike, and depends on the values but not on their order.
"""

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutInts, OutSmallInts, inner, kernel
from streammetrics.kernels.intrinsics import LINE, bits_of, prefetch
from streammetrics.keys.index import GOLDEN

MOST_BINS = 512
NO_VALUE = np.iinfo(np.int64).min  # as a bin

_SLOT_BITS = 12  # so few bins are nearly always found in their first slots
_VACANT = np.iinfo(np.int64).max  # no number has these bits
_STRIP = 64
_AHEAD = 4 * _STRIP
_SAMPLE = 8 * MOST_BINS


class Grid:
    """For one thread. It goes from values to their slices in one pass, where an `Index` would take three."""

    def __init__(self) -> None:
        self.dropped = self._count = 0
        self._found = np.empty(MOST_BINS + 2, dtype=np.int64)  # bins; when full, one too many beside NO_VALUE
        self._slots = np.full(1 << _SLOT_BITS, _VACANT), np.empty(1 << _SLOT_BITS, dtype=np.int32)
        self._strip = np.empty(_STRIP, dtype=np.int64)

    def place(self, values: Floats, next_slice: int, out: OutSmallInts) -> Ints:
        """Fill in each value's slice. Returns the new bins, whose slices count up from `next_slice`."""
        values = np.ascontiguousarray(values)
        while True:
            new = self._found[self._count :]
            count = _place(values, self.dropped, *self._slots, next_slice, new, self._strip, out)
            if count < len(new):
                self._count += count
                return np.array(new[:count])
            self._coarsen(values[: 0 if self.dropped else _SAMPLE])

    def _coarsen(self, sample: Floats) -> None:
        """The bins so far call for only a bit or two, so the first step also looks at a sample."""
        bins = np.concatenate([np.empty(len(sample), dtype=np.int64), self._found])
        _find_bins(sample, self.dropped, bins[: len(sample)])
        self.dropped += bits_to_drop(bins[bins != NO_VALUE])
        self._count = 0
        self._slots[0].fill(_VACANT)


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
    values: Floats,
    dropped: int,
    bins: OutInts,
    slices: OutSmallInts,
    next_slice: int,
    new: OutInts,
    strip: OutInts,
    out: OutSmallInts,
) -> int:
    """`bins` and `slices` are by slot. Returns how many bins are `new`, and gives up once that array is full."""
    found = 0
    for start in range(0, len(values), _STRIP):
        placed = out[start : start + _STRIP]
        _bin_values(values[start:], dropped, strip[: len(placed)])
        for line in range(0, _STRIP, LINE):
            prefetch(values, start + _AHEAD + line)
            prefetch(out, start + _AHEAD + line)
        for i in range(len(placed)):
            own = strip[i]
            slot = np.uint64(own) * GOLDEN >> np.uint64(64 - _SLOT_BITS)
            while bins[slot] != own:
                if bins[slot] != _VACANT:
                    slot = (slot + np.uint64(1)) % np.uint64(1 << _SLOT_BITS)
                    continue
                bins[slot], slices[slot], new[found] = own, next_slice + found, own
                found += 1
                if found == len(new):
                    return found
            placed[i] = slices[slot]
    return found


@kernel
def _find_bins(values: Floats, dropped: int, out: OutInts) -> None:
    _bin_values(values, dropped, out)


@inner
def _bin_values(values: Floats, dropped: int, out: OutInts) -> None:
    for i in range(len(out)):
        magnitude = bits_of(abs(values[i]))
        ordered = -magnitude if values[i] < 0 else magnitude
        out[i] = ordered >> dropped if values[i] == values[i] else NO_VALUE

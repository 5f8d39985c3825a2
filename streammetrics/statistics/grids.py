"""The bins of a sliced column of numbers.

A number's bin is its float with some low bits dropped. Bits are dropped only while a column occupies too many bins, so
the grid resolves narrow ranges and long tails alike, and depends on the values but not on their order.
"""

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutInts, OutSmallInts, inner, kernel
from streammetrics.kernels.intrinsics import bits_of
from streammetrics.keys.index import GOLDEN

MOST_BINS = 512
NO_VALUE = np.iinfo(np.int64).min  # as a bin

_SLOT_BITS = 12  # so few bins are nearly always found in their first slots
_STRIP = 512


class Grid:
    """For one thread. It goes from values to their slices in one pass, where an `Index` would take three."""

    def __init__(self) -> None:
        self.dropped = self._count = 0
        # Full, these have one bin too many beside NO_VALUE.
        self._bins, self._slices = np.empty((2, MOST_BINS + 2), dtype=np.int64)
        self._slots = np.zeros(1 << _SLOT_BITS, dtype=np.int32)  # each has a bin's place plus one, or 0

    def place(self, values: Floats, next_slice: int, out: OutInts) -> Ints:
        """Fill in each value's slice. Returns the new bins, whose slices count up from `next_slice`."""
        values, bins, slices = np.ascontiguousarray(values), self._bins, self._slices
        while True:
            before = self._count
            slices[before:] = np.arange(next_slice, next_slice + len(slices) - before)
            self._count = _place(values, self.dropped, self._slots, bins, slices, before, out)
            if self._count < len(bins):
                return np.array(bins[before : self._count])
            self.dropped += bits_to_drop(bins[bins != NO_VALUE])
            self._count = 0
            self._slots.fill(0)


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
    values: Floats, dropped: int, slots: OutSmallInts, bins: OutInts, slices: Ints, count: int, out: OutInts
) -> int:
    """Returns how many `bins` there now are. It gives up once that array is full."""
    for start in range(0, len(values), _STRIP):
        strip = out[start : start + _STRIP]  # holds bins, and then slices
        _bin_values(values[start:], dropped, strip)
        for i in range(len(strip)):
            own = strip[i]
            slot = np.uint64(own) * GOLDEN >> np.uint64(64 - _SLOT_BITS)
            while slots[slot] and bins[np.uint32(slots[slot] - 1)] != own:
                slot = (slot + np.uint64(1)) % np.uint64(1 << _SLOT_BITS)
            if not slots[slot]:
                bins[count] = own
                slots[slot] = count = count + 1
                if count == len(bins):
                    return count
            strip[i] = slices[np.uint32(slots[slot] - 1)]
    return count


@inner
def _bin_values(values: Floats, dropped: int, out: OutInts) -> None:
    for i in range(len(out)):
        magnitude = bits_of(abs(values[i]))
        ordered = -magnitude if values[i] < 0 else magnitude
        out[i] = ordered >> dropped if values[i] == values[i] else NO_VALUE

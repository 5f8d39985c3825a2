"""Adding rows' weights to the bins of a fixed grid.

The top bits of a float are its bin on a log scale, so equal rows land in equal bins on any machine.
"""

import math
from enum import IntEnum

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutFloats, OutInts, inner, kernel
from streammetrics.kernels.intrinsics import bits_of, float_from, prefetch
from streammetrics.keys.index import Index
from streammetrics.statistics.histograms import BIN_BITS, Histogram


class Grid(IntEnum):
    SKETCH = 0  # |e|, 128 bins to a doubling: a bin's middle is within 0.39% of all that it holds
    RESIDUAL = 1  # e, 64 bins to a doubling
    JOINT = 2  # y at 32 bins to a doubling, by e at 8


# The low bits that each grid drops from a float.
SKETCH_DROPS, _RESIDUAL_DROPS, _JOINT_TRUTH_DROPS, _JOINT_ERROR_DROPS = 45, 46, 47, 49
_CACHE_PLACES = 1 << 17
_STRIP = 512


def middles(bins: Ints, dropped: int) -> Floats:
    """The float in the middle of each bin. Zero's bin stands for zero."""
    lowest, half = bins << dropped, (1 << dropped) >> 1
    values: Floats = np.where(lowest == 0, 0, lowest | half).view(np.float64)
    return values


def residuals_of(bins: Ints) -> Floats:
    return middles(bins, _RESIDUAL_DROPS)


def truths_and_errors_of(joint_bins: Ints) -> tuple[Floats, Floats]:
    truths, errors = np.divmod(joint_bins, 1 << (64 - _JOINT_ERROR_DROPS))
    return middles(truths, _JOINT_TRUTH_DROPS), middles(errors, _JOINT_ERROR_DROPS)


class BinCounter:
    """Weights by entry, which is a group's number followed by a bin, as in a histogram."""

    def __init__(self) -> None:
        self._index = Index(1)
        self._weights = np.zeros(0)
        # An entry's bits and a weight in turn. Each entry has one place here, which spares most rows the hashing.
        self._cache = np.zeros(0)

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + self._weights.nbytes

    def count(self, grid: Grid, y: Floats, p: Floats, w: Floats, groups: Ints) -> None:
        entries, weights = np.empty(len(y), dtype=np.int64), np.empty(len(y))
        if len(y) >= _CACHE_PLACES // 8 and not len(self._cache):
            self._cache = np.zeros(2 * _CACHE_PLACES)
        left = _count(int(grid), y, p, w, groups, self._cache, entries, weights)
        self.add(entries[:left], weights[:left])

    def add(self, entries: Ints, weights: Floats) -> None:
        if len(entries):
            numbers = self._index.number(entries[None])
            if self._index.size > len(self._weights):
                self._weights = np.pad(self._weights, (0, 2 * self._index.size - len(self._weights)))
            _add_weights(numbers, weights, self._weights)

    def histogram(self, groups: int) -> Histogram:
        entries, weights, self._cache = self._cache[::2].view(np.int64), self._cache[1::2], np.zeros(0)
        self.add(entries[weights > 0], weights[weights > 0])
        occupied = np.flatnonzero(self._weights)
        return Histogram.of(self._index.words()[0][occupied], self._weights[occupied], groups)


@kernel
def _count(
    grid: int,
    y: Floats,
    p: Floats,
    w: Floats,
    groups: Ints,
    cache: OutFloats,
    entries: OutInts,
    weights: OutFloats,
) -> int:
    """Add rows to the cache, if there is one. Returns how many `entries` and `weights` it leaves to be hashed."""
    left = 0
    for low in range(0, len(y), _STRIP):
        count = min(_STRIP, len(y) - low)
        own_entries, own_weights, own_groups = entries[left : left + count], weights[left : left + count], groups[low:]
        _bin_rows(grid, y[low:], p[low:], w[low:], own_entries, own_weights)
        if len(groups):
            for i in range(count):
                own_entries[i] |= own_groups[i] << BIN_BITS
        if grid == Grid.JOINT.value:  # the others' bins are few, and stay at hand
            for i in range(count):
                prefetch(cache, _place(own_entries[i]))
        left += _absorb(own_entries, own_weights, cache) if len(cache) else count
    return left


@inner
def _bin_rows(grid: int, y: Floats, p: Floats, w: Floats, entries: OutInts, weights: OutFloats) -> None:
    for i in range(len(entries)):
        error = p[i] - y[i]
        weight = w[i] if len(w) else 1.0
        weights[i] = 0.0 if math.isnan(error) else weight
        if grid == Grid.SKETCH.value:
            entries[i] = _bin(abs(error), SKETCH_DROPS)
        elif grid == Grid.RESIDUAL.value:
            entries[i] = _bin(error, _RESIDUAL_DROPS)
        else:
            entries[i] = _bin(y[i], _JOINT_TRUTH_DROPS) << (64 - _JOINT_ERROR_DROPS) | _bin(error, _JOINT_ERROR_DROPS)


@inner
def _bin(value: float, dropped: int) -> int:
    # Adding zero turns -0.0 into 0.0.
    return int(bits_of(value + 0.0) >> dropped) & ((1 << (64 - dropped)) - 1)


@inner
def _absorb(entries: OutInts, weights: OutFloats, cache: OutFloats) -> int:
    """Add rows to the cache. What they push out of it moves to the front of their arrays; returns how many."""
    pushed_out = 0
    for i in range(len(entries)):
        entry, weight, place = entries[i], weights[i], _place(entries[i])
        if bits_of(cache[place]) != entry:
            entries[pushed_out], weights[pushed_out] = bits_of(cache[place]), cache[place + 1]
            pushed_out += cache[place + 1] > 0
            cache[place], cache[place + 1] = float_from(entry), 0.0
        cache[place + 1] += weight
    return pushed_out


@inner
def _place(entry: int) -> int:
    """Neighbouring bins get neighbouring places, in both directions of the joint grid."""
    return 2 * (((entry & 0x7FFF) + (entry >> 15) * 257 + (entry >> BIN_BITS) * 2053) & (_CACHE_PLACES - 1))


@kernel
def _add_weights(numbers: Ints, weights: Floats, out: OutFloats) -> None:
    for i in range(len(numbers)):
        out[np.uint64(numbers[i])] += weights[i]

"""Sketches and histograms: sums of weight, with a bin on a fixed grid as one more key.

The top bits of a float are its bucket on a log scale, so equal rows land in equal bins on any
machine, and merging loses nothing. Only occupied bins take memory.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutFloats, OutInts, inner, kernel
from streammetrics.kernels.intrinsics import bits_of, float_from, prefetch
from streammetrics.keys.index import Index


class Grid(IntEnum):
    SKETCH = 0  # |e|, 128 bins to a doubling: a bin's middle is within 0.39% of all that it holds
    RESIDUAL = 1  # e, 64 bins to a doubling
    JOINT = 2  # y at 32 bins to a doubling, by e at 8


# The low bits that each grid drops from a float. A cell is an owner's number, then 32 bits of bin.
_SKETCH, _RESIDUAL, _JOINT_TRUTH, _JOINT_ERROR = 45, 46, 47, 49
_BIN_BITS = 32
_BIN_MASK = (1 << _BIN_BITS) - 1
_RECENT = 1 << 17
_STRIP = 512
HISTOGRAM_GRIDS = (Grid.RESIDUAL, Grid.JOINT)


@dataclass(frozen=True, slots=True)
class Bins:
    cells: Ints
    weights: Floats

    @property
    def owners(self) -> Ints:
        return self.cells >> _BIN_BITS

    def moved(self, owners: Ints) -> Bins:
        """The same bins under new owners, one for each cell. Those of owner -1 are left out."""
        kept = owners >= 0
        return Bins(((owners << _BIN_BITS) | (self.cells & _BIN_MASK))[kept], self.weights[kept])

    def sorted(self) -> Bins:
        order = np.argsort(self.cells)
        return Bins(self.cells[order], self.weights[order])

    def between(self, low: int, high: int) -> Bins:
        """Of sorted bins, those of owners from `low` up to `high`, who are numbered again from 0."""
        start, end = self.cells.searchsorted([low << _BIN_BITS, high << _BIN_BITS])
        return Bins(self.cells[start:end] - (low << _BIN_BITS), self.weights[start:end])

    def residuals(self, pair: int) -> tuple[Floats, Floats]:
        """One pair's histogram: the middle of each bin of e, and its weight."""
        bins, weights = self._of(histogram_owner(pair, Grid.RESIDUAL))
        return _middles(bins, _RESIDUAL), weights

    def joint(self, pair: int) -> tuple[Floats, Floats, Floats]:
        """One pair's histogram: the middle of each cell in y and in e, and its weight."""
        bins, weights = self._of(histogram_owner(pair, Grid.JOINT))
        truths, errors = np.divmod(bins, 1 << (64 - _JOINT_ERROR))
        return _middles(truths, _JOINT_TRUTH), _middles(errors, _JOINT_ERROR), weights

    def quantiles(self, owners: int, level: float, interpolate: bool) -> Floats:
        """Each owner's quantile of |e| from a sketch, by NumPy's linear or inverted_cdf method."""
        bins = self.sorted()
        edges = bins.cells.searchsorted(np.arange(owners + 1) << _BIN_BITS)
        out = np.full(owners, np.nan)
        _quantiles(edges, _middles(bins.cells & _BIN_MASK, _SKETCH), bins.weights, level, interpolate, out)
        return out

    def _of(self, owner: int) -> tuple[Ints, Floats]:
        own = self.sorted().between(owner, owner + 1)
        return own.cells, own.weights


NO_BINS = Bins(np.empty(0, dtype=np.int64), np.empty(0))


def histogram_owner(pair: int, grid: Grid) -> int:
    return pair * len(HISTOGRAM_GRIDS) + HISTOGRAM_GRIDS.index(grid)


class BinCounter:
    def __init__(self) -> None:
        self._index = Index(1)
        self._weights = np.zeros(0)
        # A cell's bits and a weight in turn. Each cell has one place here, which spares most rows the hashing.
        self._recent = np.zeros(0)

    @property
    def nbytes(self) -> int:
        return self._index.nbytes + self._weights.nbytes

    def count(self, grid: Grid, y: Floats, p: Floats, w: Floats, groups: Ints, stride: int, first: int) -> None:
        """Add rows. A row's owner is `first`, plus `stride` for each step in its group number."""
        cells, weights = np.empty(len(y), dtype=np.int64), np.empty(len(y))
        if len(y) >= _RECENT // 8 and not len(self._recent):
            self._recent = np.zeros(2 * _RECENT)
        left = _count(int(grid), y, p, w, groups, stride, first, self._recent, cells, weights)
        self.add(Bins(cells[:left], weights[:left]))

    def add(self, bins: Bins) -> None:
        if len(bins.cells):
            numbers = self._index.number(bins.cells[None])
            if self._index.size > len(self._weights):
                self._weights = np.pad(self._weights, (0, 2 * self._index.size - len(self._weights)))
            _add_weights(numbers, bins.weights, self._weights)

    def bins(self) -> Bins:
        cells, weights, self._recent = self._recent[::2].view(np.int64), self._recent[1::2], np.zeros(0)
        self.add(Bins(cells[weights > 0], weights[weights > 0]))
        if not self._index.size:
            return NO_BINS
        occupied = np.flatnonzero(self._weights)
        return Bins(self._index.words()[0][occupied], self._weights[occupied])


def _middles(bins: Ints, dropped: int) -> Floats:
    lowest = bins << dropped
    middles: Floats = np.where(lowest == 0, 0, lowest | (1 << (dropped - 1))).view(np.float64)
    return middles


@kernel
def _count(
    grid: int,
    y: Floats,
    p: Floats,
    w: Floats,
    groups: Ints,
    stride: int,
    first: int,
    cache: OutFloats,
    cells: OutInts,
    weights: OutFloats,
) -> int:
    """Add rows to the cache, if there is one. Returns how many `cells` and `weights` it leaves to be hashed."""
    left = 0
    for low in range(0, len(y), _STRIP):
        count = min(_STRIP, len(y) - low)
        own_cells, own_weights, own_groups = cells[left : left + count], weights[left : left + count], groups[low:]
        _bin_rows(grid, y[low:], p[low:], w[low:], own_cells, own_weights)
        for i in range(count):
            own_cells[i] |= (first + (own_groups[i] * stride if len(groups) else 0)) << _BIN_BITS
        for i in range(count if grid == Grid.JOINT.value else 0):  # the others' bins are few, and stay at hand
            prefetch(cache, _place(own_cells[i]))
        left += _absorb(own_cells, own_weights, cache) if len(cache) else count
    return left


@inner
def _bin_rows(grid: int, y: Floats, p: Floats, w: Floats, cells: OutInts, weights: OutFloats) -> None:
    for i in range(len(cells)):
        error = p[i] - y[i]
        weight = w[i] if len(w) else 1.0
        weights[i] = 0.0 if math.isnan(error) else weight
        if grid == Grid.SKETCH.value:
            cells[i] = _bin(abs(error), _SKETCH)
        elif grid == Grid.RESIDUAL.value:
            cells[i] = _bin(error, _RESIDUAL)
        else:
            cells[i] = _bin(y[i], _JOINT_TRUTH) << (64 - _JOINT_ERROR) | _bin(error, _JOINT_ERROR)


@inner
def _bin(value: float, dropped: int) -> int:
    # Adding zero turns -0.0 into 0.0.
    return int(bits_of(value + 0.0) >> dropped) & ((1 << (64 - dropped)) - 1)


@inner
def _absorb(cells: OutInts, weights: OutFloats, cache: OutFloats) -> int:
    """Add rows to the cache. What they push out of it moves to the front of their arrays; returns how many."""
    pushed_out = 0
    for i in range(len(cells)):
        cell, weight, place = cells[i], weights[i], _place(cells[i])
        if bits_of(cache[place]) != cell:
            cells[pushed_out], weights[pushed_out] = bits_of(cache[place]), cache[place + 1]
            pushed_out += cache[place + 1] > 0
            cache[place], cache[place + 1] = float_from(cell), 0.0
        cache[place + 1] += weight
    return pushed_out


@inner
def _place(cell: int) -> int:
    """Neighbouring bins get neighbouring places, in both directions of the joint grid."""
    return 2 * (((cell & 0x7FFF) + (cell >> 15) * 257 + (cell >> _BIN_BITS) * 2053) & (_RECENT - 1))


@kernel
def _add_weights(numbers: Ints, weights: Floats, out: OutFloats) -> None:
    for i in range(len(numbers)):
        out[np.uint64(numbers[i])] += weights[i]


@kernel
def _quantiles(edges: Ints, middles: Floats, weights: Floats, level: float, interpolate: bool, out: OutFloats) -> None:
    for owner in range(len(out)):
        low, high = edges[owner], edges[owner + 1]
        if low == high:
            continue
        total = 0.0
        for i in range(low, high):
            total += weights[i]
        rank = level * (total - 1)
        wanted = (math.floor(rank) + 1) / total if interpolate else level
        i, below = low, weights[low]
        while below / total < wanted and i + 1 < high:
            i += 1
            below += weights[i]
        out[owner] = middles[i]
        if interpolate and below < rank + 1 and i + 1 < high:
            out[owner] += (rank + 1 - below) * (middles[i + 1] - middles[i])

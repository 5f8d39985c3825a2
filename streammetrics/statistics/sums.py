"""Statistics that are a fixed number of floats in each cell: sums and maxima."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from streammetrics.kernels.compiling import Floats, Floats2, Ints, OutFloats, OutFloats2, inner, kernel
from streammetrics.statistics.contract import Saved, Statistic

_LARGE = 1 << 16  # bytes


class Fixed(Statistic):
    WIDTH: ClassVar[int]
    BLANK: ClassVar[float] = 0.0

    __slots__ = ("floats",)

    def __init__(self, floats: Floats2) -> None:
        self.floats = floats  # a row for each cell

    def __len__(self) -> int:
        return len(self.floats)

    @property
    def nbytes(self) -> int:
        return self.floats.nbytes

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return parts[0]._with(np.concatenate([part.floats for part in parts]))

    def regrouped(self, sources: Ints, targets: Ints, size: int) -> Self:
        out = self._blank_floats(size)
        self._fold(np.ascontiguousarray(self.floats), sources, targets, out)
        return self._with(out)

    def take(self, cells: Ints) -> Self:
        return self._with(self.floats.take(cells, axis=0))

    @classmethod
    def merged(cls, parts: Sequence[Self], targets: Ints, size: int) -> Self:
        """Only small parts are stacked. A large one is folded from where it lies."""
        out, start = parts[0]._blank_floats(size), 0
        for is_large, run in itertools.groupby(parts, lambda part: part.nbytes >= _LARGE):
            for part in run if is_large else [cls.stacked(list(run))]:
                own_targets = targets[start : start + len(part)]
                part._fold(np.ascontiguousarray(part.floats), np.arange(len(part)), own_targets, out)
                start += len(part)
        return parts[0]._with(out)

    def saved(self) -> Saved:
        return Saved(self.floats.ravel())

    @classmethod
    def restored(cls, saved: Saved, size: int) -> Self:
        return cls(saved.floats.reshape(size, cls.WIDTH))

    def _with(self, floats: Floats2) -> Self:
        return type(self)(floats)

    def _blank_floats(self, size: int) -> OutFloats2:
        return np.full((size, self.WIDTH), self.BLANK) if self.BLANK else np.zeros((size, self.WIDTH))

    @abstractmethod
    def _fold(self, rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
        """Combine each rows[sources[i]] into out[targets[i]]."""


class Sum(Fixed):
    """A value, and a correction that is yet to be added to it."""

    WIDTH = 2

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(np.column_stack([values, np.zeros(len(values))]))

    @property
    def values(self) -> Floats:
        return self.floats[:, 0] + self.floats[:, 1]

    def _fold(self, rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
        _fold_sums(rows, sources, targets, out)


class Maximum(Fixed):
    WIDTH, BLANK = 1, -np.inf

    @property
    def values(self) -> Floats:
        return self.floats[:, 0]

    def _fold(self, rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
        _fold_maxima(rows, sources, targets, out)


@inner
def add(row: OutFloats, at: int, value: float) -> None:
    """Knuth's two-sum: what rounding takes from row[at] is kept in row[at + 1]."""
    high, low = np.uint64(at), np.uint64(at + 1)  # unsigned, to skip the test for a negative index
    old = row[high]
    total = old + value
    taken = total - old
    row[high] = total
    row[low] += (old - (total - taken)) + (value - taken)


@inner
def add_sum(row: OutFloats, other: Floats, at: int) -> None:
    add(row, at, other[np.uint64(at)])
    row[np.uint64(at + 1)] += other[np.uint64(at + 1)]


@kernel
def _fold_sums(rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
    for i in range(len(sources)):
        add_sum(out[targets[i]], rows[sources[i]], 0)


@kernel
def _fold_maxima(rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
    for i in range(len(sources)):
        out[targets[i], 0] = max(out[targets[i], 0], rows[sources[i], 0])

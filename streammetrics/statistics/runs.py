"""Sorting rows by group, so that they take the scoring kernel's fast path for runs of equal keys."""

from typing import NamedTuple

import numpy as np

from streammetrics.compiling import Floats, Ints, OutFloats, OutInts, kernel

CACHED_ROWS = 1 << 16  # rows whose columns stay in the second-level cache
_USEFUL_RUN = 32
_SAMPLE = 256


class Crowd(NamedTuple):
    """The range of group numbers in which most of a batch's rows lie.

    Groups are numbered as they appear, so it is narrow for few keys, for skewed keys, and for the
    keys of one day in a file that is sorted by time.
    """

    low: int
    size: int

    @classmethod
    def of(cls, groups: Ints) -> "Crowd | None":
        """None if sorting would not pay: runs would be short, or are long already."""
        if len(groups) < _SAMPLE * _USEFUL_RUN:
            return None
        stride = len(groups) // _SAMPLE
        sample, next_rows = groups[:-1:stride], groups[1::stride]
        if np.count_nonzero(sample == next_rows) > 0.95 * len(sample):
            return None
        sample = np.sort(sample)
        size = 3 * int(sample[len(sample) * 3 // 4] - sample[0]) // 2 + 64
        low = max(int(sample[0]) - size // 32, 0)
        return cls(low, size) if size * _USEFUL_RUN <= len(groups) else None

    @property
    def step(self) -> int:
        """How many rows to sort at a time."""
        return max(CACHED_ROWS, 2 * _USEFUL_RUN * self.size)

    def sort(self, groups: Ints) -> tuple[Ints, Ints]:
        """An order of the rows, and their groups in it. Rows outside the crowd come last, unsorted."""
        order, ordered = np.empty_like(groups), np.empty_like(groups)
        _counting_sort(groups, self.low, np.zeros(self.size + 1, dtype=np.int64), order, ordered)
        return order, ordered


def arranged(values: Floats, order: Ints) -> Floats:
    """One column, or a row of them, in that order."""
    if not values.size:
        return values
    out = np.empty_like(values)
    for column, target in zip(np.atleast_2d(values), np.atleast_2d(out), strict=True):
        _gather(column, order, target)
    return out


@kernel
def _counting_sort(groups: Ints, low: int, ends: OutInts, order: OutInts, ordered: OutInts) -> None:
    outside = np.uint64(len(ends) - 1)
    for i in range(len(groups)):
        ends[min(np.uint64(groups[i] - low), outside)] += 1
    start = 0
    for place in range(len(ends)):
        run = ordered[start : start + ends[place]]
        for i in range(len(run)):
            run[i] = low + place
        ends[place] = start
        start += len(run)
    rest = ends[outside]
    for i in range(len(groups)):
        slot = min(np.uint64(groups[i] - low), outside)
        order[np.uint64(ends[slot])] = i
        ends[slot] += 1
    for i in range(rest, len(groups)):
        ordered[i] = groups[order[i]]


@kernel
def _gather(values: Floats, order: Ints, out: OutFloats) -> None:
    for i in range(len(order)):
        out[i] = values[np.uint64(order[i])]

"""Sorting rows by group, so that they take the scoring kernel's fast path for runs of equal keys."""

from typing import NamedTuple

import numpy as np

from streammetrics.compiling import Floats, Floats2, Ints, OutFloats2, OutInts, kernel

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
        """Each row's place, and the groups in their places. Rows outside the crowd come last, unsorted."""
        places, ordered = np.empty_like(groups), np.empty_like(groups)
        _counting_sort(groups, self.low, np.zeros(self.size + 1, dtype=np.int64), places, ordered)
        return places, ordered


def arranged(values: Floats, places: Ints) -> Floats:
    """One column, or a row of them, with each value in its place."""
    if not values.size:
        return values
    out = np.empty_like(values)
    _place(values.reshape(-1, len(places)), places, out.reshape(-1, len(places)))
    return out


@kernel
def _counting_sort(groups: Ints, low: int, ends: OutInts, places: OutInts, ordered: OutInts) -> None:
    outside = np.uint64(len(ends) - 1)
    for i in range(len(groups)):
        slot = min(np.uint64(groups[i] - low), outside)
        places[i] = ends[slot]
        ends[slot] += 1
    start = 0
    for place in range(len(ends)):
        run = ordered[start : start + ends[place]]
        for i in range(len(run)):
            run[i] = low + place
        ends[place] = start
        start += len(run)
    for i in range(len(groups)):
        slot = min(np.uint64(groups[i] - low), outside)
        places[i] += ends[slot]
        if slot == outside:
            ordered[places[i]] = groups[i]


@kernel
def _place(columns: Floats2, places: Ints, out: OutFloats2) -> None:
    for column in range(len(columns)):
        values, target = columns[column], out[column]
        for i in range(len(places)):
            target[np.uint64(places[i])] = values[i]

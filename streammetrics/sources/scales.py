"""Kernels for a history's rows: putting them in order, working out their running scales, and looking those up."""

import math

import numpy as np

from streammetrics.kernels.compiling import (
    Floats2,
    Ints,
    Ints2,
    OutFloats2,
    OutInts,
    OutInts2,
    SmallInts,
    inner,
    kernel,
)

# The columns of a row, while it waits and once it is sorted. Its owner is its series, then its row in its batch.
OWNER, TIME, TRUTH = range(3)
_ABSOLUTE, _SQUARED = 0, 2
WIDTH, ROW_BITS = 3, 32
END = np.iinfo(np.int64).max  # as a cutoff, it takes in a whole history
_FIRST, _COUNT = range(2)  # of a series' sorted rows


def in_time_order(rows: Ints2, cursors: OutInts) -> Ints:
    """Most histories come series by series or time by time, and then a stable sort by series is enough.

    `cursors` is room for a number for each series. Threads may share it, as no series is in two threads' rows.
    """
    order = np.empty(len(rows), dtype=np.int64)
    if not _sort_by_series(rows, np.arange(len(rows)), cursors, order):
        _sort_by_series(rows, np.argsort(rows[:, TIME]), cursors, order)
    return order


@kernel
def _sort_by_series(rows: Ints2, before: Ints, cursors: OutInts, order: OutInts) -> bool:
    """A counting sort of the rows in the order `before`. Returns whether each series' times then ascend."""
    for row in range(len(rows)):
        cursors[_series_of(rows, row)] = 0
    for row in range(len(rows)):
        cursors[_series_of(rows, row)] -= 1  # negative while it is a count, and not yet a place
    placed, ascends = 0, True
    for row in before:
        series = _series_of(rows, row)
        at = cursors[series]
        if at < 0:
            at, placed = placed, placed - at
        else:
            ascends &= rows[np.uint64(order[np.uint64(at - 1)]), TIME] <= rows[np.uint64(row), TIME]
        order[np.uint64(at)], cursors[series] = row, at + 1
    return ascends


@inner
def _series_of(rows: Ints2, row: int) -> np.uint64:
    return np.uint64(rows[np.uint64(row), OWNER] >> ROW_BITS)


@kernel
def pack(series: Ints, ticks: Ints, truth_bits: Ints, edges: Ints, order: SmallInts, rows: OutInts2) -> None:
    """Stretch s is the rows from edges[s] to edges[s + 1]. They are taken in this `order`."""
    i = np.uint64(0)
    for stretch in order:
        for row in range(edges[stretch], edges[stretch + 1]):
            at = np.uint64(row)
            rows[i, OWNER], rows[i, TIME], rows[i, TRUTH] = series[at] << ROW_BITS | row, ticks[at], truth_bits[at]
            i += np.uint64(1)


@kernel
def run_through(
    rows: Ints2,
    truths: Floats2,
    order: Ints,
    season: int,
    cutoffs: Ints,
    at: int,
    out: OutInts2,
    scales: OutFloats2,
    extents: OutInts2,
) -> tuple[int, int]:
    """Give each row its series' scales up to its time. If there are `cutoffs`, keep only the last row before each.

    Returns how many rows it has kept, and the place in `order` of a repeated time, or else 0.
    `truths` and `scales` are `rows` and `out` seen as floats. Sums are compensated, as a series may be very long.
    """
    first, pairs, kept, cutoff = 0, 0, 0, 0
    absolute, absolute_lost, squared, squared_lost = 0.0, 0.0, 0.0, 0.0
    for i in range(len(order)):
        row, series = np.uint64(order[i]), _series_of(rows, order[i])
        if i == first:
            pairs, cutoff, extents[series, _FIRST] = 0, _next_cutoff(cutoffs, rows[row, TIME]), at + kept
            absolute, absolute_lost, squared, squared_lost = 0.0, 0.0, 0.0, 0.0
        if i - season >= first:
            change = abs(truths[row, TRUTH] - truths[np.uint64(order[np.uint64(i - season)]), TRUTH])
            if not math.isnan(change):
                pairs += 1
                absolute, absolute_lost = _compensated(absolute, absolute_lost, change)
                squared, squared_lost = _compensated(squared, squared_lost, change * change)
        if i + 1 == len(order) or _series_of(rows, order[np.uint64(i + 1)]) != series:
            first = i + 1
        else:
            next_time = rows[np.uint64(order[np.uint64(i + 1)]), TIME]
            if next_time == rows[row, TIME]:
                return kept, i + 1
            if next_time <= cutoff:
                continue
            cutoff = _next_cutoff(cutoffs, next_time)
        out[kept, TIME] = rows[row, TIME]
        scales[kept, _ABSOLUTE] = (absolute + absolute_lost) / pairs
        scales[kept, _SQUARED] = (squared + squared_lost) / pairs
        kept += 1
        extents[series, _COUNT] += 1
    return kept, 0


@inner
def _next_cutoff(cutoffs: Ints, time: int) -> int:
    """The first that is not before this time. If they are unknown, any time may be one."""
    if not len(cutoffs):
        return time
    place = np.searchsorted(cutoffs, time)
    return cutoffs[place] if place < len(cutoffs) else END


@inner
def _compensated(total: float, lost: float, value: float) -> tuple[float, float]:
    """Knuth's two-sum. Unlike Kahan's, the next addition need not wait for what this one lost."""
    new = total + value
    added = new - total
    return new, lost + ((total - (new - added)) + (value - added))


@kernel
def look_up(
    rows: Ints2, scales: Floats2, extents: Ints2, series: Ints, cutoffs: Ints, out: OutFloats2, latest: OutInts
) -> None:
    """The scales at the last row of each series that is not after its cutoff, and that row's time."""
    found = -1
    for i in range(len(series)):
        if i == 0 or series[i] != series[i - 1] or cutoffs[i] != cutoffs[i - 1]:
            first, count = (
                (extents[series[i], _FIRST], extents[series[i], _COUNT]) if series[i] < len(extents) else (0, 0)
            )
            low, high = first, first + count
            while low < high:
                middle = (low + high) // 2
                if rows[middle, TIME] <= cutoffs[i]:
                    low = middle + 1
                else:
                    high = middle
            found = low - 1 if low > first else -1
        out[0, i], out[1, i], latest[i] = math.nan, math.nan, -(1 << 63)
        if found >= 0:
            latest[i] = rows[found, TIME]
            # A scale that has overflowed is unknown.
            out[0, i] = scales[found, _ABSOLUTE] if scales[found, _ABSOLUTE] < math.inf else math.nan
            out[1, i] = scales[found, _SQUARED] if scales[found, _SQUARED] < math.inf else math.nan

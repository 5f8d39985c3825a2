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
def pack(series: Ints, ticks: Ints, truth_bits: Ints, order: SmallInts, rows: OutInts2) -> None:
    for i in range(len(order)):
        row = np.uint32(order[i])
        rows[i, OWNER], rows[i, TIME], rows[i, TRUTH] = series[row] << ROW_BITS | order[i], ticks[row], truth_bits[row]


@kernel
def run_through(
    rows: Ints2,
    truths: Floats2,
    order: Ints,
    season: int,
    at: int,
    out: OutInts2,
    scales: OutFloats2,
    extents: OutInts2,
) -> int:
    """Give each row its series' scales up to its time. Returns the place in `order` of a repeated time, or else 0.

    `truths` and `scales` are `rows` and `out` seen as floats. Sums are compensated, as a series may be very long.
    """
    first, pairs = 0, 0
    absolute, absolute_lost, squared, squared_lost = 0.0, 0.0, 0.0, 0.0
    for i in range(len(order)):
        row, series = np.uint64(order[i]), _series_of(rows, order[i])
        if not extents[series, _COUNT]:
            first, pairs, extents[series, _FIRST] = i, 0, at + i
            absolute, absolute_lost, squared, squared_lost = 0.0, 0.0, 0.0, 0.0
        elif rows[row, TIME] == out[i - 1, TIME]:
            return i
        extents[series, _COUNT] += 1
        change = abs(truths[row, TRUTH] - truths[order[i - season], TRUTH]) if i - season >= first else math.nan
        if not math.isnan(change):
            pairs += 1
            absolute, absolute_lost = _compensated(absolute, absolute_lost, change)
            squared, squared_lost = _compensated(squared, squared_lost, change * change)
        out[i, TIME] = rows[row, TIME]
        scales[i, _ABSOLUTE], scales[i, _SQUARED] = (absolute + absolute_lost) / pairs, (squared + squared_lost) / pairs
    return 0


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

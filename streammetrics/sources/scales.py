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
from streammetrics.keys.index import Index

# The columns of a row, while it waits and once it is sorted. Its owner is its series, then its row in its batch.
OWNER, TIME, TRUTH = range(3)
_ABSOLUTE, _SQUARED = 0, 2
WIDTH, ROW_BITS = 3, 32
_FIRST, _COUNT = range(2)  # of a series' sorted rows


def in_time_order(rows: Ints2) -> Ints:
    """Most histories come series by series or time by time, and then a stable sort by series is enough."""
    series, times = rows[:, OWNER] >> ROW_BITS, rows[:, TIME]
    numbering = Index(1)
    series = numbering.number(series[None]).astype(np.min_scalar_type(numbering.size))  # few bits sort by radix
    order = np.argsort(series, kind="stable")
    if not _ascends(rows, order):
        order = np.argsort(times)
        order = order[np.argsort(series[order], kind="stable")]
    return order


@kernel
def _ascends(rows: Ints2, order: Ints) -> bool:
    for i in range(1, len(order)):
        this, last = rows[order[i]], rows[order[i - 1]]
        if this[TIME] < last[TIME] and this[OWNER] >> ROW_BITS == last[OWNER] >> ROW_BITS:
            return False
    return True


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
        row, series = order[i], rows[order[i], OWNER] >> ROW_BITS
        if not extents[series, _COUNT]:
            first, pairs, extents[series, _FIRST] = i, 0, at + i
            absolute, absolute_lost, squared, squared_lost = 0.0, 0.0, 0.0, 0.0
        elif rows[row, TIME] == out[i - 1, TIME]:
            return i
        extents[series, _COUNT] += 1
        change = abs(truths[row, TRUTH] - truths[order[i - season], TRUTH]) if i - season >= first else math.nan
        if not math.isnan(change):
            pairs += 1
            absolute, absolute_lost = _kahan(absolute, absolute_lost, change)
            squared, squared_lost = _kahan(squared, squared_lost, change * change)
        out[i, TIME], scales[i, _ABSOLUTE], scales[i, _SQUARED] = rows[row, TIME], absolute / pairs, squared / pairs
    return 0


@inner
def _kahan(total: float, lost: float, value: float) -> tuple[float, float]:
    new = total + (value + lost)
    return new, (value + lost) - (new - total)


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

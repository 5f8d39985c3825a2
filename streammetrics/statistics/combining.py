"""The three ways in which statistics combine: compensated sums, maxima and centred moments.

Scans, merges, roll-ups and windows all end here. Nothing is ever subtracted from a state.
"""

import numpy as np

from streammetrics.kernels.compiling import Floats, Floats2, Ints, OutFloats, OutFloats2, OutInts, inner, kernel
from streammetrics.kernels.intrinsics import LANES, prefetch
from streammetrics.statistics.layout import (
    JOINT_SPREAD,
    PREDICTION_MEAN,
    PREDICTION_SPREAD,
    TRUTH_MEAN,
    TRUTH_SPREAD,
    WEIGHT,
)
from streammetrics.statistics.terms import Kind

MAXIMUM = int(Kind.MAXIMUM)
_AHEAD = 4  # rows by which fetching leads folding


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
def add_centre(
    row: OutFloats, joint: bool, weight: float, y: float, y_offset: float, p: float, p_offset: float
) -> None:
    """Take in `weight` centred on y + y_offset and p + p_offset (Chan's update).

    The caller adds the newcomer's own spreads, which a single row does not have.
    """
    if weight == 0:
        return
    held = row[WEIGHT] + row[WEIGHT + 1]
    add(row, WEIGHT, weight)
    share = min(held, weight) / (held + weight)
    pull = max(held, weight) * share
    y_gap = _move_mean(row, TRUTH_MEAN, y, y_offset, share, weight > held)
    add(row, TRUTH_SPREAD, pull * y_gap * y_gap)
    if joint:
        p_gap = _move_mean(row, PREDICTION_MEAN, p, p_offset, share, weight > held)
        add(row, PREDICTION_SPREAD, pull * p_gap * p_gap)
        add(row, JOINT_SPREAD, pull * y_gap * p_gap)


@inner
def _move_mean(row: OutFloats, at: int, pivot: float, offset: float, share: float, heavier: bool) -> float:
    """Step from the heavier side's mean, so that a light outlier costs no digits. Returns the gap."""
    gap: float = (pivot - row[at]) + (offset - row[at + 1])
    if heavier:
        row[at], row[at + 1] = pivot, offset
    add(row, at, -gap * share if heavier else gap * share)
    return gap


@inner
def _add_pair(row: OutFloats, other: Floats, kinds: Ints) -> None:
    first = len(row) - 2 * len(kinds)
    joint = first > PREDICTION_MEAN
    p = PREDICTION_MEAN if joint else TRUTH_MEAN
    weight = other[WEIGHT] + other[WEIGHT + 1]
    add_centre(row, joint, weight, other[TRUTH_MEAN], other[TRUTH_MEAN + 1], other[p], other[p + 1])
    _add_sum(row, other, TRUTH_SPREAD)
    if joint:
        _add_sum(row, other, PREDICTION_SPREAD)
        _add_sum(row, other, JOINT_SPREAD)
    for term in range(len(kinds)):
        at = first + 2 * term
        if kinds[term] == MAXIMUM:
            row[at] = max(row[at], other[at])
        else:
            _add_sum(row, other, at)


@inner
def _add_sum(row: OutFloats, other: Floats, at: int) -> None:
    correction = other[np.uint64(at + 1)]
    add(row, at, other[np.uint64(at)])
    row[np.uint64(at + 1)] += correction


@kernel
def fold(rows: Floats2, sources: Ints, targets: Ints, kinds: Ints, width: int, out: OutFloats2) -> None:
    """Combine rows[sources[i]] into out[targets[i]], in order. `rows` may be `out` itself."""
    for i in range(len(sources)):
        for at in range(0, out.shape[1], LANES):
            prefetch(out, targets[min(i + _AHEAD, len(targets) - 1)] * out.shape[1] + at)
        for at in range(0, out.shape[1], width):
            _add_pair(out[targets[i], at : at + width], rows[sources[i], at : at + width], kinds)


@kernel
def cut_into_blocks(firsts: Ints, starts: OutInts) -> None:
    """Cut rows into blocks, so that each window firsts[i]..i is the tail of one and the head of the next."""
    start = 0
    for i in range(len(firsts)):
        if firsts[i] > start:
            start = i
        starts[i] = start

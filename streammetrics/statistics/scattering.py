"""Adding a block whose rows belong to many groups.

A table's row is wide, and its compensated sums are slow. So each group also has a pending row of
plain sums, which is flushed into the table when it has gathered a block's worth of rows. It holds
the terms, in lanes so that one vector addition takes eight, and then sums for the moments.
"""

import numpy as np

from streammetrics.kernels.compiling import Floats2, Ints, Ints2, OutFloats, OutFloats2, Pointer, inner, kernel
from streammetrics.kernels.intrinsics import LANES, add_lanes, address_of, prefetch, transpose
from streammetrics.statistics.moments import JOINT_SPREAD, PREDICTION_SPREAD, TRUTH_SPREAD, add_centre, add_moments
from streammetrics.statistics.program import BLOCK, KIND, LANE, MAXIMUM, NO_LANE, ROW, STRIDE, TOTAL, P, W, Y
from streammetrics.statistics.sums import add, add_sum

_AHEAD = 32  # rows by which fetching leads adding
_CACHED_FLOATS = 1 << 16
_ROW_COUNT = 0  # the first term

# Sums of w, w dy and w dy², where dy is the truth less a pivot, then the same for the prediction.
_WEIGHT, _LIMIT, _Y_PIVOT, _Y, _YY, _P_PIVOT, _P, _PP, _YP = range(9)

# A pivot is the mean of some rows. It moves before the others outweigh those this many times, so
# the sum of squares is never more than 17 times the spread, and centring it costs four bits.
_LEVERAGE = 16


@inner
def scatter(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    keys: Ints,
    count: int,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    """`pending` and `table` are one model's, with a row for each group."""
    # With constants for the usual layout, the same code compiles to a loop with no inner loops.
    if len(lanes) == LANES and not joint:
        _add_pending(block, terms, lanes, False, LANES, 2 * LANES, keys, count, pending, table)
    else:
        _add_pending(block, terms, lanes, joint, len(lanes), pending.shape[1], keys, count, pending, table)
    for term in range(len(terms)):
        values, at = block[terms[term, ROW]], np.uint64(table.shape[1] - 2 * (len(terms) - term))
        if terms[term, KIND] == MAXIMUM:
            for i in range(count):
                table[np.uint64(keys[i]), at] = max(table[np.uint64(keys[i]), at], values[i])
        elif terms[term, LANE] == NO_LANE and values[TOTAL]:
            for i in range(count):
                if values[i]:
                    table[np.uint64(keys[i]), at] += 1


@inner
def _add_pending(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    sums_at: int,
    width: int,
    keys: Ints,
    count: int,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    w, y, p, spare = block[W], block[Y], block[P], block.size - sums_at * LANES
    for low in range(0, count, LANES):
        for lane in range(0, sums_at, LANES):
            transpose(block, STRIDE, lanes, lane, low, block, spare + lane * LANES)
        if pending.size > _CACHED_FLOATS and low + _AHEAD + LANES <= len(keys):
            for i in range(LANES):
                for line in range(0, width, LANES):
                    prefetch(pending, keys[np.uint64(low + _AHEAD + i)] * width + line)
        for i in range(min(LANES, count - low)):
            at = np.uint64(low + i)
            row = address_of(pending, keys[at] * width)
            if row[_ROW_COUNT] >= BLOCK:
                _flush(pending[keys[at]], terms, joint, sums_at, table[keys[at]])
            for lane in range(0, sums_at, LANES):
                add_lanes(row, lane, block, spare + (lane + i) * LANES)
            _add_moments(address_of(row, sums_at), joint, w[at], y[at], p[at])


@inner
def _add_moments(sums: Pointer, joint: bool, w: float, y: float, p: float) -> None:
    held = sums[_WEIGHT]
    if held + w > sums[_LIMIT]:
        y_pivot = y if w > held else sums[_Y_PIVOT] + sums[_Y] / held
        p_pivot = p if w > held else sums[_P_PIVOT] + sums[_P] / held
        _shift(sums, joint, y_pivot - sums[_Y_PIVOT], p_pivot - sums[_P_PIVOT])
        sums[_LIMIT], sums[_Y_PIVOT], sums[_P_PIVOT] = _LEVERAGE * max(held, w), y_pivot, p_pivot
    dy = y - sums[_Y_PIVOT]
    sums[_WEIGHT] = held + w
    sums[_Y] += w * dy
    sums[_YY] += w * dy * dy
    if joint:
        dp = p - sums[_P_PIVOT]
        sums[_P] += w * dp
        sums[_PP] += w * dp * dp
        sums[_YP] += w * dy * dp


@inner
def _shift(sums: Pointer, joint: bool, y_step: float, p_step: float) -> None:
    """Make the sums what they would be had the pivots been further by these steps."""
    y_before, p_before = sums[_Y], sums[_P]
    sums[_Y] -= y_step * sums[_WEIGHT]
    sums[_YY] -= y_step * (y_before + sums[_Y])
    if joint:
        sums[_P] -= p_step * sums[_WEIGHT]
        sums[_PP] -= p_step * (p_before + sums[_P])
        sums[_YP] -= y_step * sums[_P] + p_step * y_before


@kernel
def flush_pending(pending: OutFloats2, terms: Ints2, lanes: Ints, joint: bool, table: OutFloats2) -> None:
    for group in range(len(table)):
        if pending[group, _ROW_COUNT]:
            _flush(pending[group], terms, joint, len(lanes), table[group])


@kernel
def flush_into(
    pending: OutFloats2, table: Floats2, terms: Ints2, lanes: Ints, joint: bool, targets: Ints, out: OutFloats2
) -> None:
    """Add each group, with its pending sums, to its row of another table."""
    width = out.shape[1]
    for group in range(len(targets)):
        for line in range(0, width, LANES):
            prefetch(out, targets[min(group + LANES, len(targets) - 1)] * width + line)
        own, target = table[group], out[targets[group]]
        add_moments(target, own, joint)
        for term in range(len(terms)):
            at = width - 2 * (len(terms) - term)
            if terms[term, KIND] == MAXIMUM:
                target[at] = max(target[at], own[at])
            else:
                add_sum(target, own, at)
        if pending[group, _ROW_COUNT]:
            _flush(pending[group], terms, joint, len(lanes), target)


@inner
def _flush(row: OutFloats, terms: Ints2, joint: bool, sums_at: int, target: OutFloats) -> None:
    first_at, sums = len(target) - 2 * len(terms), address_of(row, sums_at)
    y_offset, p_offset = sums[_Y] / sums[_WEIGHT], sums[_P] / sums[_WEIGHT]
    _shift(sums, joint, y_offset, p_offset)
    add_centre(target, joint, sums[_WEIGHT], sums[_Y_PIVOT], y_offset, sums[_P_PIVOT], p_offset)
    add(target, TRUTH_SPREAD, sums[_YY])
    if joint:
        add(target, PREDICTION_SPREAD, sums[_PP])
        add(target, JOINT_SPREAD, sums[_YP])
    for term in range(len(terms)):
        if terms[term, LANE] != NO_LANE:
            add(target, first_at + 2 * term, row[terms[term, LANE]])
    for at in range(len(row)):
        row[at] = 0.0

"""Adding a block whose rows belong to many groups.

A table's row is wide, and its compensated sums are slow. So each group also has a pending row of
plain sums, which is flushed into the table when it has gathered enough rows. It holds
sums for the moments, and then the terms. Stores bound the speed, so each one adds a vector of lanes.
"""

import numpy as np

from streammetrics.kernels.compiling import Floats, Floats2, Ints, Ints2, OutFloats, OutFloats2, Pointer, inner, kernel
from streammetrics.kernels.intrinsics import LANES, LINE, add_columns, add_lanes, address_of, bits_of, prefetch
from streammetrics.statistics.moments import JOINT_SPREAD, PREDICTION_SPREAD, TRUTH_SPREAD, add_centre, add_moments
from streammetrics.statistics.program import KIND, LANE, MAXIMUM, NO_LANE, ROW, STRIDE, TOTAL, P, W, Y
from streammetrics.statistics.sums import add, add_sum

_MOST_ROWS = 512  # for a plain sum over them to err by under 1e-13
_STRIP = 64  # rows whose groups stay in the nearest cache from one pass to the next
_AHEAD = 32  # rows by which fetching leads adding
_CACHED_FLOATS = 1 << 16

# Sums of 1, w, w dy and w dy², where dy is the truth less a pivot. Joint moments add those of the prediction.
_ROWS, _WEIGHT, _Y, _YY, _LIMIT, _Y_PIVOT, _P_PIVOT = range(7)
_P, _PP, _YP = range(8, 11)

# A pivot is the mean of some rows. It moves before the others outweigh those this many times, so
# the sum of squares is never more than 17 times the spread, and centring it costs four bits.
_LEVERAGE = 16


def pending_width(lanes: int, joint: bool) -> int:
    return LANES * (3 if joint else 2) + lanes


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
    first_lane, width, done = pending.shape[1] - len(lanes), pending.shape[1], 0
    for low in range(0, count, _STRIP):
        high = min(low + _STRIP, count)
        while True:
            if joint:  # a constant, so that each loop is compiled without a test in it
                done = _add_moments(block, True, keys, done, high, pending)
            else:
                done = _add_moments(block, False, keys, done, high, pending)
            if done == high:
                break
            if pending[keys[done], _ROWS] >= _MOST_ROWS:
                _flush(pending[keys[done]], terms, joint, first_lane, table[keys[done]])
            _move_pivots(address_of(pending, keys[done] * width), joint, block, done)
        for lane in range(0, len(lanes), LANES):
            _add_terms(block, lanes[lane:], keys, low, high, address_of(pending, first_lane + lane), width)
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
def _add_moments(block: Floats2, joint: bool, keys: Ints, first: int, end: int, pending: OutFloats2) -> int:
    """Stops at a row whose group must first be flushed or get new pivots, and returns its number."""
    ws, ys, ps, width = block[W], block[Y], block[P], pending.shape[1]
    fetches_until = len(keys) - _AHEAD if pending.size > _CACHED_FLOATS else 0
    for row in range(first, end):
        if row < fetches_until:
            coming = keys[np.uint64(row + _AHEAD)] * width
            prefetch(pending, coming)
            prefetch(pending, coming + width - 1)
        i = np.uint64(row)
        w, sums = ws[i], address_of(pending, keys[i] * width)
        if sums[_ROWS] >= _MOST_ROWS or sums[_WEIGHT] + w > sums[_LIMIT]:
            return row
        dy = ys[i] - sums[_Y_PIVOT]
        add_lanes(sums, _ROWS, 1.0, w, w * dy, w * dy * dy)
        if joint:
            dp = ps[i] - sums[_P_PIVOT]
            add_lanes(sums, _P, w * dp, w * dp * dp, w * dy * dp, 0.0)
    return end


@inner
def _add_terms(block: Floats2, rows: Ints, keys: Ints, first: int, end: int, sums: Pointer, width: int) -> None:
    """Add one vector of terms, which are in these rows of the block. `sums` are their lanes in the first group."""
    a, b = address_of(block, rows[0] * STRIDE), address_of(block, rows[1] * STRIDE)
    c, d = address_of(block, rows[2] * STRIDE), address_of(block, rows[3] * STRIDE)
    whole = end - (end - first) % LANES
    for i in range(first, whole, LANES):
        k0, k1, k2, k3 = keys[np.uint64(i)], keys[np.uint64(i + 1)], keys[np.uint64(i + 2)], keys[np.uint64(i + 3)]
        add_columns(a, b, c, d, i, sums, k0 * width, k1 * width, k2 * width, k3 * width)
    for i in range(whole, end):
        add_lanes(sums, keys[i] * width, a[i], b[i], c[i], d[i])


@inner
def _move_pivots(sums: Pointer, joint: bool, block: Floats2, row: int) -> None:
    """To the mean so far, or to a row that outweighs all before it."""
    held, w = sums[_WEIGHT], block[W, row]
    if held + w > 0:
        y_pivot = block[Y, row] if w > held else sums[_Y_PIVOT] + sums[_Y] / held
        p_pivot = block[P, row] if w > held or not joint else sums[_P_PIVOT] + sums[_P] / held
        _shift(sums, joint, y_pivot - sums[_Y_PIVOT], p_pivot - sums[_P_PIVOT])
        sums[_LIMIT], sums[_Y_PIVOT], sums[_P_PIVOT] = _LEVERAGE * max(held, w), y_pivot, p_pivot


@inner
def _shift(sums: Pointer, joint: bool, y_step: float, p_step: float) -> None:
    """Make the sums what they would be had the pivots been further by these steps."""
    y_before = sums[_Y]
    sums[_Y] -= y_step * sums[_WEIGHT]
    sums[_YY] -= y_step * (y_before + sums[_Y])
    if joint:
        p_before = sums[_P]
        sums[_P] -= p_step * sums[_WEIGHT]
        sums[_PP] -= p_step * (p_before + sums[_P])
        sums[_YP] -= y_step * sums[_P] + p_step * y_before


@kernel
def flush_pending(pending: OutFloats2, terms: Ints2, lanes: Ints, joint: bool, table: OutFloats2) -> None:
    for group in range(len(table)):
        if pending[group, _ROWS]:
            _flush(pending[group], terms, joint, pending.shape[1] - len(lanes), table[group])


@kernel
def flush_into(
    pending: OutFloats2,
    table: Floats2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    groups: Ints,
    targets: Ints,
    out: OutFloats2,
) -> None:
    """Add each of these groups, with its pending sums, to its row of another table. It is quickest if those ascend."""
    width = out.shape[1]
    for i in range(len(groups)):
        coming = groups[min(i + LINE, len(groups) - 1)]
        for line in range(0, width, LINE):
            prefetch(table, coming * width + line)
            prefetch(pending, coming * pending.shape[1] + min(line, pending.shape[1] - 1))
        own, target = table[groups[i]], out[targets[i]]
        if not _is_blank(own):  # as it mostly is, where groups are many
            add_moments(target, own, joint)
            for term in range(len(terms)):
                at = width - 2 * (len(terms) - term)
                if terms[term, KIND] == MAXIMUM:
                    target[at] = max(target[at], own[at])
                else:
                    add_sum(target, own, at)
        if pending[groups[i], _ROWS]:
            _flush(pending[groups[i]], terms, joint, pending.shape[1] - len(lanes), target)


@inner
def _is_blank(row: Floats) -> bool:
    bits = 0
    for at in range(len(row)):
        bits |= bits_of(row[at])
    return not bits


@inner
def _flush(row: OutFloats, terms: Ints2, joint: bool, first_lane: int, target: OutFloats) -> None:
    first_at, sums = len(target) - 2 * len(terms), address_of(row, 0)
    weight = sums[_WEIGHT]
    if weight > 0:
        y_offset = sums[_Y] / weight
        p_offset = sums[_P] / weight if joint else 0.0
        _shift(sums, joint, y_offset, p_offset)
        add_centre(target, joint, weight, sums[_Y_PIVOT], y_offset, sums[_P_PIVOT], p_offset)
        add(target, TRUTH_SPREAD, sums[_YY])
        if joint:
            add(target, PREDICTION_SPREAD, sums[_PP])
            add(target, JOINT_SPREAD, sums[_YP])
    for term in range(len(terms)):
        if terms[term, LANE] != NO_LANE:
            add(target, first_at + 2 * term, row[first_lane + terms[term, LANE]])
    for at in range(len(row)):
        row[at] = 0.0

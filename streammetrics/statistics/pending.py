"""A group's pending sums.

A table's row is wide, and its compensated sums are slow. So each group also has a pending row of plain sums, which is
flushed into the table when it has gathered enough rows. It holds sums for the moments, and then the terms.
"""

import functools
from typing import Any

from streammetrics.kernels.compiling import Floats, Floats2, Ints, Ints2, OutFloats, OutFloats2, Pointer, inner, kernel
from streammetrics.kernels.intrinsics import LANES, LINE, Vectors, add_lanes, address_of, bits_of, operation, prefetch
from streammetrics.statistics.moments import JOINT_SPREAD, PREDICTION_SPREAD, TRUTH_SPREAD, add_centre, add_moments
from streammetrics.statistics.program import KIND, LANE, MAXIMUM, NO_LANE, P, W, Y
from streammetrics.statistics.sums import add, add_sum

# A vector of the sums of 1, w, w dy and w dy², where dy is the truth less a pivot.
_ROWS, _WEIGHT, _Y, _YY = range(4)
# Then, lane for lane, the limits of the first two and the pivot of the others.
_ROWS_LIMIT, _WEIGHT_LIMIT, _Y_PIVOT, _YY_PIVOT = range(4, 8)
# Joint moments add a vector for the prediction.
_P, _PP, _YP, _P_PIVOT = range(8, 12)

_MOST_ROWS = 512  # for a plain sum over them to err by under 1e-13

# A pivot is the mean of some rows. It moves before the others outweigh those this many times, so
# the sum of squares is never more than 17 times the spread, and centring it costs four bits.
_LEVERAGE = 16


def pending_width(lanes: int, joint: bool) -> int:
    return LANES * (3 if joint else 2) + lanes


@operation(bool)
def add_truth(ir: Any, builder: Any, w: Any, y: Any, *groups: Any) -> Any:
    """Adds 1, w, w dy and w dy² to each of these groups, as one product of vectors.

    If that would take any past a limit, it adds to none and returns False. The limits of a blank group are 0.
    """
    vectors = Vectors(ir, builder, LANES)
    ones, weights, truths = vectors.of(1.0, 1.0, 1.0, 1.0), vectors.of(1.0, w, w, w), vectors.of(y, y, y, y)
    totals, excesses = [], []
    for sums in groups:
        limits_and_pivots = vectors.load(sums, _ROWS_LIMIT)
        dy = builder.fsub(truths, limits_and_pivots)
        first_powers = builder.fmul(weights, vectors.picked(ones, dy, 0, 1, 6, 7))
        added = builder.fmul(first_powers, vectors.picked(ones, dy, 0, 1, 2, 7), flags=["contract"])
        totals.append(builder.fadd(vectors.load(sums, _ROWS), added, flags=["contract"]))
        excesses.append(builder.fcmp_ordered(">", totals[-1], limits_and_pivots))
    fits = vectors.none(functools.reduce(builder.or_, excesses), _ROWS, _WEIGHT)
    with builder.if_then(fits, likely=True):
        for sums, total in zip(groups, totals, strict=True):
            vectors.store(sums, _ROWS, total)
    return fits


@inner
def add_prediction(sums: Pointer, w: float, y: float, p: float) -> None:
    dy, dp = y - sums[_Y_PIVOT], p - sums[_P_PIVOT]
    add_lanes(sums, _P, w * dp, w * dp * dp, w * dy * dp, 0.0)


@inner
def make_room(
    block: Floats2, row: int, terms: Ints2, joint: bool, first_lane: int, pending: OutFloats, target: OutFloats
) -> None:
    """For this row of the block in a group, whose rows are `pending` and `target`, if it is full."""
    if pending[_ROWS] >= _MOST_ROWS:
        _flush(pending, terms, joint, first_lane, target)
    if pending[_ROWS] + 1 > pending[_ROWS_LIMIT] or pending[_WEIGHT] + block[W, row] > pending[_WEIGHT_LIMIT]:
        _move_pivots(address_of(pending, 0), joint, block, row)


@inner
def _move_pivots(sums: Pointer, joint: bool, block: Floats2, row: int) -> None:
    """To the mean so far, or to a row that outweighs all before it."""
    held, w = sums[_WEIGHT], block[W, row]
    sums[_ROWS_LIMIT], sums[_WEIGHT_LIMIT] = _MOST_ROWS, _LEVERAGE * max(held, w)
    if held + w > 0:
        y_pivot, p_step = block[Y, row] if w > held else sums[_Y_PIVOT] + sums[_Y] / held, 0.0
        if joint:
            p_pivot = block[P, row] if w > held else sums[_P_PIVOT] + sums[_P] / held
            p_step, sums[_P_PIVOT] = p_pivot - sums[_P_PIVOT], p_pivot
        _shift(sums, joint, y_pivot - sums[_Y_PIVOT], p_step)
        sums[_Y_PIVOT] = sums[_YY_PIVOT] = y_pivot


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
        p_pivot, p_offset = (sums[_P_PIVOT], sums[_P] / weight) if joint else (0.0, 0.0)
        _shift(sums, joint, y_offset, p_offset)
        add_centre(target, joint, weight, sums[_Y_PIVOT], y_offset, p_pivot, p_offset)
        add(target, TRUTH_SPREAD, sums[_YY])
        if joint:
            add(target, PREDICTION_SPREAD, sums[_PP])
            add(target, JOINT_SPREAD, sums[_YP])
    for term in range(len(terms)):
        if terms[term, LANE] != NO_LANE:
            add(target, first_at + 2 * term, row[first_lane + terms[term, LANE]])
    for at in range(len(row)):
        row[at] = 0.0

"""Adding a run of a block's rows that share a group. Every loop vectorises."""

import math

from streammetrics.kernels.compiling import Floats, Floats2, Ints2, OutFloats, inner, reordering
from streammetrics.kernels.intrinsics import bits_of, float_from
from streammetrics.statistics.moments import JOINT_SPREAD, PREDICTION_SPREAD, TRUTH_SPREAD, add_centre
from streammetrics.statistics.program import KIND, LANE, MAXIMUM, NO_LANE, ROW, TOTAL, P, W, Y, plus
from streammetrics.statistics.sums import add


@inner
def reduce(
    block: Floats2, terms: Ints2, joint: bool, low: int, high: int, whole: bool, weighted: bool, row: OutFloats
) -> None:
    """Add the rows from `low` to `high` to a group's row. If they are the `whole` block, their totals are known."""
    first_at = len(row) - 2 * len(terms)
    _add_moments(row, joint, weighted, block[W, low:high], block[Y, low:high], block[P, low:high])
    for term in range(len(terms)):
        values, at = block[terms[term, ROW]], first_at + 2 * term
        if terms[term, KIND] == MAXIMUM:
            row[at] = max(row[at], _largest(values[low:high]))
        elif values[TOTAL] or terms[term, LANE] != NO_LANE:
            add(row, at, values[TOTAL] if whole else _total(values[low:high]))


@inner
def _add_moments(row: OutFloats, joint: bool, weighted: bool, w: Floats, y: Floats, p: Floats) -> None:
    """Around the heaviest row, which cannot lie far from the mean unless the spread is wide."""
    heaviest, pivot = _largest(w) if weighted else 1.0, 0
    while pivot < len(w) and w[pivot] != heaviest:
        pivot += 1
    if pivot == len(w) or heaviest == 0:
        return
    weight, y_offset, y_spread = _moments(w, y, y[pivot])
    p_offset = 0.0
    if joint:
        _, p_offset, p_spread = _moments(w, p, p[pivot])
        add(row, PREDICTION_SPREAD, p_spread)
        add(row, JOINT_SPREAD, _spread(w, y, y[pivot], y_offset, p, p[pivot], p_offset))
    add_centre(row, joint, weight, y[pivot], y_offset, p[pivot], p_offset)
    add(row, TRUTH_SPREAD, y_spread)


@inner
def _moments(w: Floats, values: Floats, pivot: float) -> tuple[float, float, float]:
    """The weight, the mean less the pivot, and the spread. One pass does, unless centring would cost over four bits."""
    weight = first = second = 0.0
    for i in range(len(w)):
        deviation = values[i] - pivot
        weight, first = plus(weight, w[i]), plus(first, w[i] * deviation)
        second = plus(second, w[i] * deviation * deviation)
    offset = first / weight
    spread = second - first * offset
    if not second <= 16 * spread < math.inf:
        spread = _spread(w, values, pivot, offset, values, pivot, offset)
    return weight, offset, spread


@inner
def _spread(w: Floats, a: Floats, a_pivot: float, a_offset: float, b: Floats, b_pivot: float, b_offset: float) -> float:
    total = 0.0
    for i in range(len(w)):
        total = plus(total, w[i] * (a[i] - a_pivot - a_offset) * (b[i] - b_pivot - b_offset))
    return total


@reordering
def _total(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@inner
def _largest(values: Floats) -> float:
    """Floats that are not negative sort like their bits, and integer maxima vectorise."""
    largest = 0
    for i in range(len(values)):
        largest = max(largest, bits_of(values[i]))
    return float(float_from(largest))

"""Centred moments, merged by Chan's formula so that nothing cancels."""

from streammetrics.kernels.compiling import Floats, Floats2, Ints, OutFloats, OutFloats2, inner, kernel
from streammetrics.statistics.sums import Fixed, add, add_sum

# Each is two floats side by side, like a sum, and these are their offsets. Spreads are sums of squared deviations.
WEIGHT, TRUTH_MEAN, TRUTH_SPREAD, PREDICTION_MEAN, PREDICTION_SPREAD, JOINT_SPREAD = range(0, 12, 2)


class Moments(Fixed):
    """The weight, and the mean and spread of the truth."""

    WIDTH, JOINT = 6, False

    def moment(self, offset: int) -> Floats:
        return self.floats[:, offset] + self.floats[:, offset + 1]

    def _fold(self, rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
        _fold_moments(rows, sources, targets, self.JOINT, out)


class JointMoments(Moments):
    """Also the mean and spread of the prediction, and how it varies with the truth."""

    WIDTH, JOINT = 12, True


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
def add_moments(row: OutFloats, other: Floats, joint: bool) -> None:
    weight, y, y_offset = other[WEIGHT] + other[WEIGHT + 1], other[TRUTH_MEAN], other[TRUTH_MEAN + 1]
    p, p_offset = (other[PREDICTION_MEAN], other[PREDICTION_MEAN + 1]) if joint else (0.0, 0.0)
    add_centre(row, joint, weight, y, y_offset, p, p_offset)
    add_sum(row, other, TRUTH_SPREAD)
    if joint:
        add_sum(row, other, PREDICTION_SPREAD)
        add_sum(row, other, JOINT_SPREAD)


@kernel
def _fold_moments(rows: Floats2, sources: Ints, targets: Ints, joint: bool, out: OutFloats2) -> None:
    for i in range(len(sources)):
        add_moments(out[targets[i]], rows[sources[i]], joint)

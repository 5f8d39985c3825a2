"""The terms of point metrics. Each formula is compiled into a vectorised loop.

w is the weight, y the truth and p the prediction. A row that is not scored arrives with w = 0 and y = p = 1.
"""

import math

from streammetrics.kernels.compiling import inner
from streammetrics.statistics.logarithms import exp, expm1, log_argument, log_of_any, log_ratio
from streammetrics.statistics.term import NO_PREDICTION, NO_TRUTH, SCORED, WEIGHTLESS, Term, count, maximum, term

_TOLERANCE_ROUNDING = 1 + 2.0**-51


@count
def weighted_rows(status: float) -> float:
    return 1.0 if status == SCORED else 0.0


@count
def weightless_rows(status: float) -> float:
    return 1.0 if status == WEIGHTLESS else 0.0


@count
def missing_true(status: float) -> float:
    return 1.0 if status == NO_TRUTH else 0.0


@count
def missing_pred(status: float) -> float:
    return 1.0 if status == NO_PREDICTION else 0.0


@term
def weight(w: float) -> float:
    return w


@term
def error(w: float, y: float, p: float) -> float:
    return w * (p - y)


@term
def squared_error(w: float, y: float, p: float) -> float:
    return w * (p - y) * (p - y)


@term
def absolute_error(w: float, y: float, p: float) -> float:
    return w * abs(p - y)


@maximum
def worst_error(y: float, p: float) -> float:
    return abs(p - y)


@term
def absolute_truth(w: float, y: float) -> float:
    return w * abs(y)


@term
def relative_error(w: float, y: float, p: float) -> float:
    return w * abs((p - y) / y) if y != 0 else 0.0


@term
def nonzero_weight(w: float, y: float) -> float:
    return w if y != 0 else 0.0


@count
def zero_truths(y: float) -> float:
    return 1.0 if y == 0 else 0.0


@term
def symmetric_error(w: float, y: float, p: float) -> float:
    return w * (2 * abs(p - y) / (abs(y) + abs(p))) if p != y else 0.0


@term
def _log_argument(y: float, p: float) -> float:
    """In a loop of its own, since the processor overlaps two short chains of operations better than a long one."""
    return log_argument(1 + p, 1 + y, p - y)


@term
def _squared_log_error(w: float, y: float, p: float, s: float) -> float:
    logarithm = log_ratio(1 + p, 1 + y, s)
    return w * logarithm * logarithm if min(y, p) > -1 else 0.0


squared_log_error = _squared_log_error.named("squared_log_error").given(s=_log_argument)


@count
def outside_log_domain(y: float, p: float) -> float:
    return 1.0 if min(y, p) <= -1 else 0.0


@term
def pinball(w: float, y: float, quantile: float, level: float) -> float:
    return w * max(level * (y - quantile), (1 - level) * (quantile - y))


@term
def huber(w: float, y: float, p: float, delta: float) -> float:
    capped = min(abs(p - y), delta)
    return w * capped * (abs(p - y) - capped / 2)


@term
def within(w: float, y: float, p: float, rounding: float, tolerance: float) -> float:
    return w if _is_within(abs(p - y), tolerance, rounding) else 0.0


@term
def within_percent(w: float, y: float, p: float, rounding: float, tolerance: float) -> float:
    share = tolerance / 100
    return w if _is_within(abs(p - y), share * abs(y), (1 + share) * rounding) else 0.0


@inner
def _is_within(error: float, tolerance: float, rounding: float) -> bool:
    """1.1 - 1.0 is a little over 0.1 in floats. But floats that differ were never equal, so 0 allows for nothing."""
    return error <= tolerance * _TOLERANCE_ROUNDING + min(rounding, tolerance)


def deviance(power: float) -> Term:
    formula = {1.0: _poisson, 2.0: _gamma}.get(power, _tweedie)
    return formula.named("deviance").given(power, power=power, log_quotient=_log_quotient)


def potential(power: float) -> Term:
    """The convex function φ(y) whose Bregman divergence is half the deviance."""
    formula = {1.0: _poisson_potential, 2.0: _gamma_potential}.get(power, _tweedie_potential)
    return formula.named("potential").given(power, power=power)


@term
def _poisson_potential(w: float, y: float) -> float:
    return w * y * log_of_any(y, 1.0) if y > 0 else 0.0


@term
def _gamma_potential(w: float, y: float) -> float:
    return -w * log_of_any(y, 1.0) if y > 0 else 0.0


@term
def _tweedie_potential(w: float, y: float, power: float) -> float:
    return w * math.pow(y, 2 - power) / ((1 - power) * (2 - power)) if y > 0 else 0.0


@term
def _log_quotient(y: float, p: float) -> float:
    return log_of_any(y, p)


@term
def _poisson(w: float, y: float, p: float, log_quotient: float) -> float:
    own = y * log_quotient
    return 2 * w * ((own if y > 0 else 0.0) + (p - y)) if _has_deviance(y, p, 1.0) else 0.0


@term
def _gamma(w: float, y: float, p: float, log_quotient: float) -> float:
    value = 2 * w * ((y - p) / p - log_quotient)
    return value if _has_deviance(y, p, 2.0) else 0.0


@term
def _tweedie(w: float, y: float, p: float, log_quotient: float, power: float) -> float:
    """With a = 2 - power, it is 2 ((y^a - p^a) / a - p^(a - 1) (y - p)) / (a - 1), in which little cancels."""
    a, log_p = 2 - power, log_of_any(p, 1.0)
    log_gap = a * log_quotient if y > 0 else -math.inf  # ln(y^a / p^a), where a negative truth counts as 0
    larger = exp(a * log_p + (log_gap if log_gap > 0 else 0.0))
    gap = math.copysign(larger * expm1(-abs(log_gap)), log_gap)
    value = 2 * w * (gap / a - exp((a - 1) * log_p) * (y - p)) / (a - 1)
    return value if (y != p) & _has_deviance(y, p, power) else 0.0


@count
def outside_deviance_domain(y: float, p: float, power: float) -> float:
    return 0.0 if _has_deviance(y, p, power) else 1.0


@inner
def _has_deviance(y: float, p: float, power: float) -> bool:
    return (p > 0) & ((power < 0) | (y > 0) | ((y == 0) & (power < 2)))


# A scale that is zero or unknown is not above zero.


@term
def scaled_absolute_error(w: float, y: float, p: float, scale: float) -> float:
    return w * abs(p - y) / scale if scale > 0 else 0.0


@term
def scaled_squared_error(w: float, y: float, p: float, scale: float) -> float:
    return w * (p - y) * (p - y) / scale if scale > 0 else 0.0


@count
def unscaled_rows(scale: float) -> float:
    return 0.0 if scale > 0 else 1.0


@count
def rows_without(value: float) -> float:
    return 1.0 if math.isnan(value) else 0.0


@term
def column_sum(w: float, value: float) -> float:
    return 0.0 if math.isnan(value) else w * value


@term
def column_weight(w: float, value: float) -> float:
    return 0.0 if math.isnan(value) else w


@count
def column_rows(w: float, value: float) -> float:
    return 1.0 if w > 0 and not math.isnan(value) else 0.0

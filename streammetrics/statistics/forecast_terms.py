"""The terms of probabilistic forecasts, and what binds each to a forecast's quantiles."""

import math

from streammetrics.options.models import Input, Role, central_levels
from streammetrics.statistics import terms
from streammetrics.statistics.logarithms import log_of_any
from streammetrics.statistics.term import P, Term, count, term

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@term
def _crps(w: float, value: float) -> float:
    return w * value


@term
def at_or_below(w: float, y: float, quantile: float) -> float:
    return w if y <= quantile else 0.0


@term
def below(w: float, y: float, quantile: float) -> float:
    return w if y < quantile else 0.0


@term
def covered(w: float, y: float, low: float, high: float) -> float:
    return w if (low <= y) & (y <= high) else 0.0


@term
def width(w: float, low: float, high: float) -> float:
    return w * (high - low)


@term
def winkler(w: float, y: float, low: float, high: float, penalty: float) -> float:
    return w * (high - low + penalty * (max(low - y, 0.0) + max(y - high, 0.0)))


@term
def _normal_log_loss(w: float, y: float, p: float, sd: float) -> float:
    z = (y - p) / sd
    return w * (_LOG_ROOT_TWO_PI + log_of_any(sd, 1.0) + z * z / 2) if sd > 0 else 0.0


@count
def _crossed_rows(w: float, crossed: float) -> float:
    return 1.0 if w > 0 and crossed > 0 else 0.0


crps = _crps.named("crps").given(value=Input(Role.CRPS))
normal_log_loss = _normal_log_loss.named("normal_log_loss").given(sd=Input(Role.SD))
certain_rows = terms.unscaled_rows.named("certain_rows").given(scale=Input(Role.SD))
crossed_rows = _crossed_rows.named("crossed_rows").given(crossed=Input(Role.CROSSED))

# Where each row is one quantile, these are kept for each level, and the others follow from them.
own_pinball = terms.pinball.given("own", quantile=P, level=Input(Role.LEVEL))
own_at_or_below, own_below = at_or_below.given("own", quantile=P), below.given("own", quantile=P)
OF_EACH_LEVEL = (own_pinball, own_at_or_below, own_below, terms.error)


def of_quantile(unbound: Term, level: float) -> Term:
    return unbound.given(level, quantile=Input(Role.QUANTILE, level), level=level)


def of_interval(unbound: Term, percent: float) -> Term:
    low, high = central_levels(percent)
    return unbound.given(percent, low=Input(Role.QUANTILE, low), high=Input(Role.QUANTILE, high), penalty=1 / low)

"""Per-row terms. A statistic is the sum, or the maximum, of one term over a group's rows.

A formula takes the weight w, truth y, prediction p, one more input x and a parameter a. Rows that
are not scored arrive with w = 0 and y = p = 1. The names of the terms are part of the state format.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from streammetrics.kernels.compiling import fusing, inner
from streammetrics.kernels.intrinsics import bits_of, float_from

Formula = Callable[[float, float, float, float, float], float]

# What became of a row. Every row has exactly one status.
SCORED, WEIGHTLESS, NO_TRUTH, NO_PREDICTION = 0.0, 1.0, 2.0, 3.0


class Kind(IntEnum):
    SUM = 0
    COUNT = 1  # a sum of ones and zeros
    MAXIMUM = 2  # of values that are not negative


@dataclass(frozen=True)
class Term:
    name: str
    formula: Formula
    kind: Kind = Kind.SUM
    a: float = 0.0
    x: str | Term | None = None  # "status", "baseline", "column:NAME" or another term
    w: Term | None = None  # another term, in place of the weight

    def at(self, parameter: float) -> Term:
        return replace(self, name=f"{self.name}@{parameter!r}", a=parameter)

    def of(self, column: str) -> Term:
        return replace(self, name=f"{self.name}@{column}", x=f"column:{column}")

    def times(self, other: Term) -> Term:
        return Term(f"({self.name})*({other.name})", _product, w=self, x=other)

    def largest(self) -> Term:
        return Term(f"max({self.name})", _magnitude, Kind.MAXIMUM, x=self)


def _term(kind: Kind = Kind.SUM, x: str | None = None) -> Callable[[Formula], Term]:
    return lambda formula: Term(formula.__name__, formula, kind, x=x)


def _product(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * x


def _magnitude(w: float, y: float, p: float, x: float, a: float) -> float:
    return abs(x)


@_term(Kind.COUNT, x="status")
def weighted_rows(w: float, y: float, p: float, x: float, a: float) -> float:
    return 1.0 if x == SCORED else 0.0


@_term(Kind.COUNT, x="status")
def weightless_rows(w: float, y: float, p: float, x: float, a: float) -> float:
    return 1.0 if x == WEIGHTLESS else 0.0


@_term(Kind.COUNT, x="status")
def missing_true(w: float, y: float, p: float, x: float, a: float) -> float:
    return 1.0 if x == NO_TRUTH else 0.0


@_term(Kind.COUNT, x="status")
def missing_pred(w: float, y: float, p: float, x: float, a: float) -> float:
    return 1.0 if x == NO_PREDICTION else 0.0


@_term()
def weight(w: float, y: float, p: float, x: float, a: float) -> float:
    return w


@_term()
def error(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * (p - y)


@_term()
def squared_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * (p - y) * (p - y)


@_term()
def absolute_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * abs(p - y)


@_term(Kind.MAXIMUM)
def worst_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return abs(p - y)


@_term()
def absolute_truth(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * abs(y)


@_term()
def relative_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * abs((p - y) / y) if y != 0 else 0.0


@_term()
def nonzero_weight(w: float, y: float, p: float, x: float, a: float) -> float:
    return w if y != 0 else 0.0


@_term(Kind.COUNT)
def zero_truths(w: float, y: float, p: float, x: float, a: float) -> float:
    return 1.0 if y == 0 else 0.0


@_term()
def symmetric_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * (2 * abs(p - y) / (abs(y) + abs(p))) if p != y else 0.0


@_term()
def squared_log_error(w: float, y: float, p: float, x: float, a: float) -> float:
    logarithm = _log_ratio(1 + p, 1 + y, p - y)
    return w * logarithm * logarithm if min(y, p) > -1 else 0.0


@_term(Kind.COUNT)
def outside_log_domain(w: float, y: float, p: float, x: float, a: float) -> float:
    return 1.0 if min(y, p) <= -1 else 0.0


@_term()
def pinball(w: float, y: float, p: float, x: float, a: float) -> float:
    return w * max(a * (y - p), (1 - a) * (p - y))


@_term()
def huber(w: float, y: float, p: float, x: float, a: float) -> float:
    capped = min(abs(p - y), a)
    return w * capped * (abs(p - y) - capped / 2)


@_term()
def within(w: float, y: float, p: float, x: float, a: float) -> float:
    return w if abs(p - y) <= a else 0.0


@_term()
def within_percent(w: float, y: float, p: float, x: float, a: float) -> float:
    return w if 100 * abs(p - y) <= a * abs(y) else 0.0


def deviance(power: float) -> Term:
    return Term("deviance", {1.0: _poisson, 2.0: _gamma}.get(power, _tweedie)).at(power)


def _poisson(w: float, y: float, p: float, x: float, a: float) -> float:
    own = y * _log_of_any(y, p)
    return 2 * w * ((own if y > 0 else 0.0) + (p - y)) if _has_deviance(y, p, 1.0) else 0.0


def _gamma(w: float, y: float, p: float, x: float, a: float) -> float:
    value = 2 * w * (_log_of_any(p, y) + (y - p) / p)
    return value if _has_deviance(y, p, 2.0) else 0.0


def _tweedie(w: float, y: float, p: float, x: float, a: float) -> float:
    if y == p or not _has_deviance(y, p, a):
        return 0.0
    own = math.pow(max(y, 0.0), 2 - a) / ((1 - a) * (2 - a))
    return 2 * w * (own - math.pow(p, 1 - a) * (y / (1 - a) - p / (2 - a)))


@_term(Kind.COUNT)
def outside_deviance_domain(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if _has_deviance(y, p, a) else 1.0


@_term()
def column_sum(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w * x


@_term()
def column_weight(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w


@_term(Kind.COUNT)
def column_rows(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else 1.0


# A model meets its baseline x only on the rows that have both.


@_term(x="baseline")
def shared_weight(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w


@_term(Kind.COUNT, x="baseline")
def shared_rows(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else 1.0


@_term(x="baseline")
def shared_absolute_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w * abs(p - y)


@_term(x="baseline")
def baseline_absolute_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w * abs(x - y)


@_term(x="baseline")
def baseline_squared_error(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w * (x - y) * (x - y)


@_term(x="baseline")
def absolute_difference(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w * (abs(p - y) - abs(x - y))


@_term(x="baseline")
def squared_difference(w: float, y: float, p: float, x: float, a: float) -> float:
    return 0.0 if math.isnan(x) else w * (p - x) * ((p - y) + (x - y))


@inner
def _has_deviance(y: float, p: float, power: float) -> bool:
    return (p > 0) & ((power < 0) | (y > 0) | ((y == 0) & (power < 2)))


@inner
def _log_of_any(top: float, bottom: float) -> float:
    """ln(top / bottom) for any positive floats. `_log_ratio` fails on those at either end of the range."""
    (top, top_lift), (bottom, bottom_lift) = _lifted(top), _lifted(bottom)
    return _log_ratio(top, bottom, top - bottom) + (bottom_lift - top_lift)


@inner
def _lifted(value: float) -> tuple[float, float]:
    """The value times a factor that takes it away from the ends, and the factor's logarithm."""
    low, high, lift = value < 1e-290, value > 1e290, 64 * math.log(2.0)
    return value * (2.0**64 if low else 2.0**-64 if high else 1.0), lift if low else -lift if high else 0.0


@fusing
def _log_ratio(top: float, bottom: float, difference: float) -> float:
    """ln(top / bottom), given their exact difference. Free of branches and calls, so it vectorises.

    With top / bottom = 2^k (1 + s) / (1 - s), it is k ln 2 + 2 atanh(s). The gap between the bit
    patterns gives a k for which |s| < 0.2, where ten terms of the series reach 5e-16.
    """
    shift = (bits_of(top) - bits_of(bottom) + (1 << 51)) & -(1 << 52)
    scaled = float_from(bits_of(top) - shift)
    s = (difference if shift == 0 else scaled - bottom) / (scaled + bottom)
    t = s * s
    u = t * t
    even = 2 + u * (2 / 5 + u * (2 / 9 + u * (2 / 13 + u * (2 / 17))))
    odd = 2 / 3 + u * (2 / 7 + u * (2 / 11 + u * (2 / 15 + u * (2 / 19))))
    # Adding k to the bits of 1.5 * 2^52 converts it to a float without a scalar instruction.
    k = float_from(bits_of(1.5 * 2.0**52) + (shift >> 52)) - 1.5 * 2.0**52
    return float(k * math.log(2.0) + s * (even + t * odd))

"""ROUND, TRUNC, FLOOR and CEIL. A half goes away from zero."""

import functools
from collections.abc import Callable

import polars as pl

from streammetrics.sources.sql.arithmetic import divide
from streammetrics.sources.sql.coercion import convert
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import DECIMAL_DIGITS, DOUBLE, HUGE, Need, Value, function, literal, quotient


@function("round", Need.NUMBER, Need.INTEGER)
def rounded(value: Value, places: Value | None = None) -> Value:
    digits = _digits(places)
    if not value.kind.is_float():
        return _exact_to_places(value, digits, nearest=True)
    number = convert(value, DOUBLE).expr

    def to_whole(scaled: pl.Expr) -> pl.Expr:
        if digits <= 0:
            return _nearest(scaled)
        # The float 2.55 is a little less than that, although ten times it comes out as 25.5.
        short_of_half = (scaled.abs() % 1 == 0.5) & (_product_error(number, 10.0**digits) * number.sign() < 0)
        return pl.when(short_of_half).then(_toward_zero(scaled)).otherwise(_nearest(scaled))

    return _float_to_places(value, digits, to_whole)


@function("trunc", Need.NUMBER, Need.INTEGER)
def truncated(value: Value, places: Value | None = None) -> Value:
    if value.kind.is_float():
        return _float_to_places(value, _digits(places), _toward_zero)
    return _exact_to_places(value, _digits(places), nearest=False)


def rounded_by_cast(value: Value, digits: int) -> Value:
    """Unlike ROUND, a cast takes the float 2.55 for a half."""
    if value.kind.is_float():
        return _float_to_places(convert(value, DOUBLE), digits, _nearest)
    return _exact_to_places(value, digits, nearest=True)


def _digits(places: Value | None) -> int:
    digits = 0 if places is None else int(places.fixed("The number of decimal places"))
    if abs(digits) > 18:
        raise RefusalError("The number of decimal places must lie between -18 and 18.")
    return digits


def _nearest(expr: pl.Expr) -> pl.Expr:
    return expr.round(0, mode="half_away_from_zero")


def _toward_zero(expr: pl.Expr) -> pl.Expr:
    return pl.when(expr < 0).then(expr.ceil()).otherwise(expr.floor())


def _product_error(number: pl.Expr, factor: float) -> pl.Expr:
    """The exact product less the rounded one, by Dekker's method: halves of 26 bits multiply exactly."""

    def halves(whole: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
        spread = whole * (2.0**27 + 1)
        high = spread - (spread - whole)
        return high, whole - high

    (high, low), (factor_high, factor_low) = halves(number), halves(pl.lit(factor))
    return high * factor_high - number * factor + high * factor_low + low * factor_high + low * factor_low


def _float_to_places(value: Value, digits: int, to_whole: Callable[[pl.Expr], pl.Expr]) -> Value:
    number, power = convert(value, DOUBLE), literal(10.0 ** abs(digits))
    if digits == 0:
        return Value(to_whole(value.expr), value.kind)
    if digits < 0:
        scaled = divide(number, power).expr
        result = to_whole(scaled) * power.expr
    else:
        scaled = number.expr * power.expr
        result = divide(Value(to_whole(scaled), DOUBLE), power).expr
    return Value(pl.when(scaled.is_finite()).then(result).otherwise(number.expr).cast(value.kind), value.kind)


def _exact_to_places(value: Value, digits: int, nearest: bool) -> Value:
    """Whole numbers and decimals are rounded as counts of their last place."""
    if digits >= value.scale:
        return value
    units, step = value.expr.to_physical().cast(HUGE), 10 ** (value.scale - digits)
    steps = quotient(units + units.sign() * (step // 2) if nearest else units, step)
    if digits <= 0:
        kind = HUGE if value.kind.is_integer() else pl.Decimal(DECIMAL_DIGITS, 0)
        return Value((steps * 10**-digits).cast(kind), kind)
    kind = pl.Decimal(DECIMAL_DIGITS, digits)
    return Value(steps.cast(kind) / pl.lit(10**digits).cast(kind), kind)


def _to_whole(operation: Callable[[pl.Expr], pl.Expr], value: Value) -> Value:
    if value.kind.is_integer():
        return convert(value, DOUBLE)
    kind = pl.Decimal(DECIMAL_DIGITS, 0) if value.kind.is_decimal() else value.kind
    return Value(operation(value.expr).cast(kind), kind)


function("floor", Need.NUMBER)(functools.partial(_to_whole, pl.Expr.floor))
function("ceil, ceiling", Need.NUMBER)(functools.partial(_to_whole, pl.Expr.ceil))

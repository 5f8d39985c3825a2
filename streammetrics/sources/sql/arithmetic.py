"""Operators and functions on numbers. Whole numbers widen, where DuckDB would stop at an overflow."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from streammetrics.sources.sql import durations
from streammetrics.sources.sql.coercion import common_kind, convert, meet, own
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import (
    BOOLEAN,
    DECIMAL_DIGITS,
    DOUBLE,
    DURATION,
    HUGE,
    NOTHING,
    NULL,
    SINGLE,
    SMALL,
    TEXT,
    WHOLE,
    Need,
    Value,
    checked,
    function,
    literal,
    quotient,
    range_of,
    remainder,
)

Operation = Callable[..., pl.Expr]
_BY_ZERO = "It divides by zero. Write NULLIF(divisor, 0) to make such rows null."


def _by_numpy(ufunc: np.ufunc, *operands: Value) -> Value:
    """Where Polars is off in the last digit, as when it divides by a constant by multiplying."""
    kind = operands[0].kind

    def apply(columns: Sequence[pl.Series]) -> pl.Series:
        with np.errstate(all="ignore"):
            return pl.Series(ufunc(*(column.fill_null(np.nan).to_numpy() for column in columns)))

    return Value(pl.map_batches([value.expr for value in operands], apply, kind, is_elementwise=True), kind)


def _numbers(*values: Value) -> list[Value]:
    numbers = [meet(value, Need.NUMBER) for value in values]
    kind = common_kind(numbers)
    return [convert(number, kind) for number in numbers]


def _combine(operation: Operation, left: Value, right: Value) -> Value:
    left, right = meet(left, Need.NUMBER), meet(right, Need.NUMBER)
    kind = common_kind([left, right])
    if kind.is_integer():
        return _whole(operation, left, right)
    if kind.is_decimal():
        scale = left.scale + right.scale if operation is operator.mul else max(left.scale, right.scale)
        if scale > DECIMAL_DIGITS:
            raise RefusalError("The product has too many decimal places. CAST a factor AS DOUBLE.")
        kind = pl.Decimal(DECIMAL_DIGITS, scale)
    return Value(operation(convert(left, kind).expr, convert(right, kind).expr), kind)


def _whole(operation: Operation, left: Value, right: Value) -> Value:
    """In a type that holds any result, or else checked."""
    sizes = [left.magnitude(), right.magnitude()]
    largest = math.prod(sizes) if operation is operator.mul else sum(sizes)
    kind = next((kind for kind in (SMALL, WHOLE) if max(largest, *sizes) in range_of(kind)), HUGE)
    result = operation(left.expr.cast(kind), right.expr.cast(kind))
    if largest in range_of(HUGE):
        return Value(result, kind, largest=largest)
    estimate = operation(left.expr.cast(DOUBLE), right.expr.cast(DOUBLE))
    return checked(result, kind, estimate.abs() > 1e38, "A whole number overflows. CAST an operand AS DOUBLE.")


def _terms(left: Value, right: Value) -> list[Value]:
    """Of a sum or a difference. A cell that spells no number, time or duration is read as its partner suggests."""
    if any(value.kind.is_float() for value in (left, right)):
        return [meet(left, Need.NUMBER), meet(right, Need.NUMBER)]
    terms = [own(left), own(right)]
    for i, (value, partner) in enumerate([(left, terms[1]), (right, terms[0])]):
        if not value.reread or terms[i].kind.is_temporal() or terms[i].kind == NOTHING:
            continue
        is_word = terms[i].kind == TEXT
        beside_time = partner.is_time and (is_word or value.is_time_column)
        both_stored_as_text = is_word and not value.is_untyped and partner.kind == TEXT
        is_time = partner.kind == DURATION or beside_time or both_stored_as_text
        terms[i] = meet(value, Need.TIME if is_time else Need.NUMBER)
    return terms


def _sum(operation: Operation, on_times: Callable[[Value, Value], Value], left: Value, right: Value) -> Value:
    left, right = _terms(left, right)
    if NOTHING in (left.kind, right.kind):
        return NULL
    if left.kind.is_temporal() or right.kind.is_temporal():
        return on_times(left, right)
    return _combine(operation, left, right)


function("+, date_add")(functools.partial(_sum, operator.add, durations.add))
function("-")(functools.partial(_sum, operator.sub, durations.subtract))


@function("*")
def multiply(left: Value, right: Value) -> Value:
    if any(value.kind.is_float() for value in (left, right)) and DURATION not in (left.kind, right.kind):
        return _combine(operator.mul, left, right)
    for length, factor in ((left, right), (right, left)):
        if own(length).kind == DURATION:
            return durations.multiply(own(length), meet(factor, Need.INTEGER))
    return NULL if NOTHING in (own(left).kind, own(right).kind) else _combine(operator.mul, left, right)


@function("NEGATE")
def negate(value: Value) -> Value:
    return multiply(value, literal(-1))


@function("/")
def divide(left: Value, right: Value) -> Value:
    if DURATION in (left.kind, right.kind):
        raise RefusalError("A duration cannot be divided. Take its seconds first, as in EPOCH(b - a) / 3600.")
    numbers = [meet(value, Need.FLOAT if value.is_untyped else Need.NUMBER) for value in (left, right)]
    kind = SINGLE if common_kind(numbers) == SINGLE else DOUBLE
    dividend, divisor = (convert(number, kind) for number in numbers)
    if divisor.expr.meta.root_names():  # it varies
        return Value(dividend.expr / divisor.expr, kind)
    return _by_numpy(np.divide, dividend, divisor)


@function("//", Need.NUMBER)
def divide_whole(left: Value, right: Value) -> Value:
    if not (left.kind.is_integer() and right.kind.is_integer()):
        raise RefusalError("// rounds only whole numbers. For others, write FLOOR(a / b).")
    whole = _whole(quotient, left, right)
    return checked(whole.expr, whole.kind, right.expr == 0, _BY_ZERO)


@function("%, mod")
def modulo(left: Value, right: Value) -> Value:
    left, right = _numbers(left, right)
    if left.kind.is_float():
        return _by_numpy(np.fmod, left, right)
    if left.kind.is_integer():
        rest = remainder(left.expr, right.expr)
    else:
        size = left.expr.abs() % right.expr.abs()
        rest = pl.when(left.expr < 0).then(-size).otherwise(size)
    return checked(rest, left.kind, right.expr == 0, _BY_ZERO)


def _bitwise(operation: Operation, left: Value, right: Value) -> Value:
    if BOOLEAN in (left.kind, right.kind):
        raise RefusalError("In SQL, & and | work on the bits of whole numbers. Write AND and OR.")
    left, right = _numbers(meet(left, Need.INTEGER), meet(right, Need.INTEGER))
    return Value(operation(left.expr, right.expr), left.kind)


function("&")(functools.partial(_bitwise, operator.and_))
function("|")(functools.partial(_bitwise, operator.or_))


@function("abs", Need.NUMBER)
def absolute(value: Value) -> Value:
    if not value.kind.is_integer():
        return Value(value.expr.abs(), value.kind)
    opposite = negate(value)
    return Value(value.expr.cast(opposite.kind).abs(), opposite.kind, largest=opposite.largest)


@function("sign", Need.FLOAT)
def sign(value: Value) -> Value:
    return Value(value.expr.sign().cast(SMALL), SMALL)


def _enter_real(names: str, operation: Operation) -> None:
    function(names, Need.FLOAT)(lambda value: Value(operation(value.expr), DOUBLE))


for _name in ("sqrt", "cbrt", "exp", "sin", "cos", "tan", "cot", "sinh", "cosh", "tanh", "degrees", "radians"):
    _enter_real(_name, getattr(pl.Expr, _name))
for _name in ("sin", "cos", "tan"):
    _enter_real(f"a{_name}", getattr(pl.Expr, f"arc{_name}"))
function("ln", Need.FLOAT)(lambda value: _by_numpy(np.log, value))
function("log2", Need.FLOAT)(lambda value: _by_numpy(np.log2, value))
function("log10", Need.FLOAT)(lambda value: _by_numpy(np.log10, value))
function("atan2", Need.FLOAT)(lambda y, x: _by_numpy(np.arctan2, y, x))
function("pi")(lambda: literal(math.pi))
function("isfinite", Need.FLOAT)(lambda value: Value(value.expr.is_finite(), BOOLEAN))
function("isinf", Need.FLOAT)(lambda value: Value(value.expr.is_infinite(), BOOLEAN))


@function("log", Need.FLOAT)
def logarithm(first: Value, second: Value | None = None) -> Value:
    """LOG(x) is to base 10, and LOG(base, x) to any."""
    if second is None:
        return _by_numpy(np.log10, first)
    return divide(_by_numpy(np.log10, second), _by_numpy(np.log10, first))


@function("pow, power", Need.FLOAT)
def power(base: Value, exponent: Value) -> Value:
    if exponent.constant == 2:
        return Value(base.expr * base.expr, DOUBLE)
    known = base.is_present() & exponent.is_present()  # a null reaches NumPy as NaN, and NaN ** 0 is 1
    return Value(pl.when(known).then(_by_numpy(np.float_power, base, exponent).expr), DOUBLE)

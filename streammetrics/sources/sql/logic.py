"""Comparisons, and choices among values."""

import datetime as dt
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from streammetrics.sources.sql import literals
from streammetrics.sources.sql.coercion import meet, own, readings_of, unify, wall_clock
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import (
    BOOLEAN,
    DATE,
    DOUBLE,
    DURATION,
    NOTHING,
    NULL,
    TEXT,
    TIME_OF_DAY,
    TIMESTAMP,
    UNTYPED,
    Fault,
    Need,
    Value,
    function,
    literal,
)

_EVERY_ROW = pl.lit(True)
_DIGITS_IN_A_FLOAT = 15


def _test(values: Sequence[Value], holds: Callable[..., pl.Expr], ranked: bool) -> Value:
    """Whether something holds of values, once they are in one type."""
    values = _fast_floats(_flags(values, ranked))
    if any(value.kind == TIME_OF_DAY for value in values):
        values = [_time_of_day(value) if value.is_untyped else value for value in values]
    alike = unify(values, ranked)
    if alike[0].kind == NOTHING:
        alike = [literal(None, BOOLEAN)] * len(alike)
    answer = holds(*_by_wall_clock(values, alike))
    if other := _other_reading(values, alike, ranked):
        operands, problem = other
        return Value(answer, BOOLEAN, faults=(Fault(answer != holds(*(v.expr for v in operands)), problem),))
    return Value(answer, BOOLEAN)


def _flags(values: Sequence[Value], ranked: bool) -> Sequence[Value]:
    """A boolean meets a whole number as 0 or 1, so the cell true equals 1, and the cell 2 does not equal true."""
    if any(value.kind == BOOLEAN for value in values):
        return [own(v) if v.is_untyped and own(v).kind.is_integer() else v for v in values]
    if not ranked and any(value.kind.is_integer() and value.constant in (0, 1) for value in values):
        return [own(v) if v.is_untyped and own(v).kind == BOOLEAN else v for v in values]
    return values


def _fast_floats(values: Sequence[Value]) -> Sequence[Value]:
    """Beside short constants, whole numbers compare as floats do. That spares spellings and decimal arithmetic."""
    first, *others = values if values[-1].is_constant else values[::-1]
    if not all(other.kind.is_numeric() and other.is_constant and _is_short(other.constant) for other in others):
        return values
    if first.is_untyped or (first.kind.is_integer() and any(other.kind.is_decimal() for other in others)):
        return [meet(value, Need.FLOAT) for value in values]
    return values


def _is_short(number: object) -> bool:
    return isinstance(number, float) or (len(str(number)) <= _DIGITS_IN_A_FLOAT and "E" not in str(number))


def _time_of_day(cells: Value) -> Value:
    return Value(meet(cells, Need.DURATION).expr.dt.total_nanoseconds().cast(TIME_OF_DAY, strict=False), TIME_OF_DAY)


def _written_time(value: Value) -> dt.date | None:
    written = literals.time_in(value.constant) if isinstance(value.constant, str) else value
    return written.constant if written and isinstance(written.constant, dt.date) else None


def _by_wall_clock(values: Sequence[Value], alike: Sequence[Value]) -> list[pl.Expr]:
    """A literal means the wall clock. That is one instant, and quick to compare, unless the clocks change then."""
    zone, walls = alike[0].zone, [_written_time(value) for value in values]
    unclear = [
        zone and wall and not getattr(wall, "tzinfo", None) and len(readings_of(wall, zone)) > 1 for wall in walls
    ]
    if not any(unclear):
        return [value.expr for value in alike]
    return [
        pl.lit(wall).cast(TIMESTAMP) if is_unclear else wall_clock(value)
        for value, wall, is_unclear in zip(alike, walls, unclear, strict=True)
    ]


def _other_reading(values: Sequence[Value], alike: Sequence[Value], ranked: bool) -> tuple[list[Value], str] | None:
    """What else quoted text might mean. Where that changes the answer, the row is refused."""
    quoted = [value for value in values if isinstance(value.constant, str)]
    others = [value for value in values if not isinstance(value.constant, str) and value.kind != NOTHING]
    if not (quoted and others):
        return None
    if alike[0].kind == TIMESTAMP and all(own(other).kind == DATE for other in others):  # DuckDB drops the clock
        problem = "A date meets a quoted time on the same day. Write the date alone, or TIMESTAMP before the quotes."
        return [Value(value.expr.cast(DATE), DATE) for value in alike], problem
    cells = alike[0].kind == TEXT and all(other.is_untyped for other in others)
    if cells and ranked and all(literals.number_in(value.constant) for value in quoted):
        problem = "The order differs for numbers and for text. Drop the quotes, or CAST the column AS VARCHAR."
        return [Value(value.expr.cast(DOUBLE, strict=False), DOUBLE) for value in alike], problem
    return None


def _among_codes(value: Value, members: Sequence[Value]) -> Value | None:
    texts = [member.constant for member in members]
    if not (value.coded and all(isinstance(text, str) for text in texts)):
        return None
    return Value(value.coded(texts), BOOLEAN) if unify([value, *members])[0].kind == TEXT else None


@function("=")
def equal(left: Value, right: Value) -> Value:
    return _among_codes(left, [right]) or _among_codes(right, [left]) or _test([left, right], operator.eq, False)


@function("<>")
def unequal(left: Value, right: Value) -> Value:
    same = equal(left, right)
    return replace(same, expr=~same.expr)


def _enter_comparison(name: str, holds: Callable[..., pl.Expr], ranked: bool) -> None:
    function(name)(lambda left, right: _test([left, right], holds, ranked))


for _name, _holds in {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}.items():
    _enter_comparison(_name, _holds, ranked=True)
_enter_comparison("IS NOT DISTINCT FROM", pl.Expr.eq_missing, ranked=False)
_enter_comparison("IS DISTINCT FROM", pl.Expr.ne_missing, ranked=False)


@function("BETWEEN")
def between(value: Value, low: Value, high: Value) -> Value:
    return _test([value, low, high], lambda value, low, high: (value >= low) & (value <= high), True)


@function("IN")
def among(value: Value, *members: Value) -> Value:
    def holds(value: pl.Expr, *candidates: pl.Expr) -> pl.Expr:
        if len(members) > 8 and all(member.is_constant and member.constant is not None for member in members):
            return value.is_in(pl.select(pl.concat_list(candidates)).to_series())
        return pl.any_horizontal(value == candidate for candidate in candidates)

    return _among_codes(value, members) or _test([value, *members], holds, False)


@function("IS NULL")
def is_null(value: Value) -> Value:
    return Value(~value.is_present(), BOOLEAN)


@function("IS", Need.BOOLEAN)
def is_truth(value: Value, truth: Value) -> Value:
    return Value(value.expr.eq_missing(truth.expr), BOOLEAN)


@function("NOT", Need.BOOLEAN)
def negation(value: Value) -> Value:
    return Value(~value.expr, BOOLEAN)


def _undecided(deciding: bool, *conditions: Value) -> list[pl.Expr]:
    decided = pl.any_horizontal(condition.expr.eq_missing(deciding) for condition in conditions)
    return [~decided | condition.expr.eq_missing(deciding) for condition in conditions]


@function("AND", Need.BOOLEAN, reaches=functools.partial(_undecided, False))
def conjunction(*conditions: Value) -> Value:
    return Value(pl.all_horizontal(condition.expr for condition in conditions), BOOLEAN)


@function("OR", Need.BOOLEAN, reaches=functools.partial(_undecided, True))
def disjunction(*conditions: Value) -> Value:
    return Value(pl.any_horizontal(condition.expr for condition in conditions), BOOLEAN)


def _choose(conditions: Sequence[pl.Expr], options: Sequence[Value]) -> Value:
    """The option of the first true condition, or else the last. A choice among cells is a cell."""

    def pick(exprs: Sequence[pl.Expr]) -> pl.Expr:
        chosen = exprs[-1]
        for condition, expr in zip(reversed(conditions), reversed(exprs[:-1]), strict=True):
            chosen = pl.when(condition).then(expr).otherwise(chosen)
        return chosen

    def typed(options: Sequence[Value]) -> Value:
        options = unify(options)
        has_days = any(option.days is not None for option in options)
        days = pick([pl.lit(0) if option.days is None else option.days for option in options]) if has_days else None
        return Value(pick([option.expr for option in options]), options[0].kind, days=days)

    def reread(need: Need) -> Value:
        if need == Need.OWN:
            return typed(options)
        return typed([option.reread(need) if option.reread else option for option in options])

    given = [option for option in options if option.kind != NOTHING]
    if not (given and all(option.is_untyped for option in given)):
        return typed(options)
    text, present = pick([option.expr for option in options]), pick([option.is_present() for option in options])
    return Value(text, UNTYPED, reread=reread, present=present)


def _reached_in_turn(conditions: Sequence[pl.Expr]) -> list[pl.Expr]:
    """For each condition, and for what follows the last, the rows for which none before it is true."""
    reached = [_EVERY_ROW]
    for condition in conditions:
        reached.append(reached[-1] & ~condition.fill_null(False))
    return reached


def _case_conditions(arguments: Sequence[Value]) -> list[pl.Expr]:
    return [meet(condition, Need.BOOLEAN).expr for condition in arguments[:-1:2]]


def _case_reaches(*arguments: Value) -> list[pl.Expr]:
    conditions = _case_conditions(arguments)
    *tested, otherwise = _reached_in_turn(conditions)
    pairs = ((rows, rows & condition) for rows, condition in zip(tested, conditions, strict=True))
    return [*(*pair for pair in pairs), otherwise]


@function("CASE", reaches=_case_reaches)
def case(*arguments: Value) -> Value:
    """Each condition and its result, then the default."""
    return _choose(_case_conditions(arguments), [*arguments[1::2], arguments[-1]])


@function("if", reaches=_case_reaches)
def if_else(condition: Value, then: Value, otherwise: Value) -> Value:
    return case(condition, then, otherwise)


@function("coalesce, ifnull", reaches=lambda *options: _reached_in_turn([o.is_present() for o in options[:-1]]))
def coalesce(first: Value, *others: Value) -> Value:
    options = [first, *others]
    return _choose([option.is_present() for option in options[:-1]], options)


@function("nullif")
def null_if(value: Value, unwanted: Value) -> Value:
    same = equal(value, unwanted)
    return replace(_choose([same.expr], [NULL, value]), faults=same.faults)


@function("[]", Need.ANY, Need.INTEGER)
def element(values: Value, position: Value) -> Value:
    """Of a list, counting from 1, or back from -1."""
    index, kind = position.fixed("The position in a list"), values.kind
    if kind == NOTHING or index == 0:
        return NULL
    if not (isinstance(kind, pl.List | pl.Array) and (kind.inner.is_numeric() or kind.inner in (TEXT, BOOLEAN))):
        raise RefusalError("Only a list of numbers, text or booleans has positions.")
    items = values.expr.list if isinstance(kind, pl.List) else values.expr.arr
    chosen = items.get(index - 1 if index > 0 else index, null_on_oob=True)
    return Value(chosen, kind.inner if isinstance(kind.inner, pl.DataType) else kind.inner())


def _extreme(pick: Callable[..., pl.Expr], first: Value, *others: Value) -> Value:
    options = unify([first, *others], ranked=True)
    if options[0].kind == NOTHING:
        return NULL
    if options[0].kind == DURATION:  # DuckDB ranks 1 day above 36 hours here
        raise RefusalError("GREATEST and LEAST cannot rank durations. Use CASE, or rank their EPOCH.")
    return Value(pick(option.expr for option in options), options[0].kind)


function("greatest")(functools.partial(_extreme, pl.max_horizontal))
function("least")(functools.partial(_extreme, pl.min_horizontal))

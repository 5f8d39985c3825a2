"""Intervals, and the sums and differences of times."""

from dataclasses import replace

import polars as pl

from streammetrics.sources.sql.coercion import convert, localize, meet, unify, wall_clock
from streammetrics.sources.sql.literals import DAY, UNITS, duration_in, time_in
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import (
    DATE,
    DOUBLE,
    DURATION,
    SMALL,
    TIME_OF_DAY,
    TIMESTAMP,
    WHOLE,
    Need,
    Value,
    checked,
    function,
    literal,
    quotient,
)

_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # years 1 to 9999
_OUT_OF_RANGE = "A time falls outside the years 1 to 9999."
_TOO_LONG = "A duration is too long."
_LONGEST = 9e18  # microseconds, in 64 bits


def ticks(value: Value) -> pl.Expr:
    """Days for a date, and microseconds for a timestamp or a duration."""
    return value.expr.to_physical().cast(WHOLE)


def days_of(length: Value) -> pl.Expr:
    return pl.lit(0, WHOLE) if length.days is None else length.days


def within_calendar(time: pl.Expr, kind: pl.DataType, day: pl.Expr) -> Value:
    """`day` counts from 1970, and need only be near."""
    return checked(time, kind, ~day.is_between(_FIRST_DAY, _LAST_DAY + 1, closed="left"), _OUT_OF_RANGE)


@function("INTERVAL")
def interval(amount: Value, unit: Value | None = None) -> Value:
    if isinstance(amount.constant, str):
        text = amount.constant if unit is None else f"{amount.constant} {unit.constant}"
        if length := duration_in(text):
            return length
        raise RefusalError(f"{text!r} is not an interval. Write whole numbers with units, as in '1 hour 30 minutes'.")
    if unit is None or unit.constant.lower() not in UNITS:
        raise RefusalError("An interval needs a unit, as in INTERVAL (n) DAY.")
    return multiply(meet(literal(f"1 {unit.constant}"), Need.DURATION), meet(amount, Need.INTEGER))


def _enter_unit(unit: str) -> None:
    function(f"to_{unit}", Need.INTEGER)(lambda count: interval(count, literal(unit)))


for _unit in ("years", "months", "weeks", "days", "hours", "minutes", "seconds", "milliseconds"):
    _enter_unit(_unit)


def multiply(length: Value, factor: Value) -> Value:
    count = factor.expr.cast(WHOLE, strict=False)
    size = ticks(length).cast(DOUBLE).abs() + (0 if length.months is None else length.months.abs() * 31.0 * DAY)
    too_long = size * factor.expr.cast(DOUBLE).abs() > _LONGEST
    return replace(
        checked((ticks(length) * count).cast(DURATION), DURATION, too_long, _TOO_LONG),
        months=None if length.months is None else length.months * count,
        days=None if length.days is None else length.days * count,
    )


def add(left: Value, right: Value) -> Value:
    if isinstance(left.constant, str) and right.kind == DURATION:
        left = meet(left, Need.TIME)
    if right.is_time and not left.is_time:
        left, right = right, left
    if left.kind == DATE and right.kind.is_integer():
        day = ticks(left).cast(DOUBLE) + right.expr.cast(DOUBLE)
        return within_calendar(day.cast(SMALL, strict=False).cast(DATE), DATE, day)
    if left.kind == DATE and right.kind == TIME_OF_DAY:
        return _shift(left, Value((ticks(right) // 1000).cast(DURATION), DURATION))
    if left.is_time and right.kind == DURATION:
        return _shift(left, right)
    if left.kind == right.kind == DURATION:
        too_long = (ticks(left).cast(DOUBLE) + ticks(right).cast(DOUBLE)).abs() > _LONGEST
        total = checked(left.expr + right.expr, DURATION, too_long, _TOO_LONG)
        return replace(total, months=_total(left.months, right.months), days=_total(left.days, right.days))
    raise _no_sum(left, right)


def _total(left: pl.Expr | None, right: pl.Expr | None) -> pl.Expr | None:
    if left is None or right is None:
        return right if left is None else left
    return left + right


def subtract(left: Value, right: Value) -> Value:
    left, right = _unquoted_time(left), _unquoted_time(right)
    if left.is_time and right.is_time:
        return _difference(*unify([left, right]))
    if right.kind == DURATION:
        return add(left, multiply(right, literal(-1)))
    if left.kind == DATE and right.kind.is_integer():
        return add(left, Value((0 - right.expr.cast(DOUBLE)), WHOLE))
    raise _no_sum(left, right)


def _unquoted_time(value: Value) -> Value:
    written = time_in(value.constant) if isinstance(value.constant, str) else None
    return written or value


def _no_sum(left: Value, right: Value) -> RefusalError:
    return RefusalError(
        f"It cannot add or subtract {left.describe()} and {right.describe()}. "
        "Write a length of time with its unit, as in INTERVAL 7 DAY."
    )


def _shift(time: Value, length: Value) -> Value:
    time = convert(time, TIMESTAMP) if time.kind == DATE else time
    zone, months = time.zone, length.months
    day = (ticks(time).cast(DOUBLE) + ticks(length).cast(DOUBLE)) / DAY + (0 if months is None else months * 30.44)
    days = days_of(length).clip(-_LAST_DAY, _LAST_DAY) * DAY
    clock = ticks(length) - days

    def add_months(start: pl.Expr) -> pl.Expr:
        if months is None:
            return start
        wall = wall_clock(Value(start, time.kind)).dt.offset_by(pl.format("{}mo", months.clip(-120_000, 120_000)))
        return pl.when(months == 0).then(start).otherwise(localize(wall, zone)) if zone else wall

    def add_days(start: pl.Expr) -> pl.Expr:
        return start + days.cast(DURATION) if length.days is None else _days_later(start, days, zone)

    moved = add_days(add_months(time.expr)) + clock.cast(DURATION)
    if zone and length.days is not None:  # to go back, DuckDB moves the clock first
        backward = (days < 0) | (clock < 0) | (False if months is None else months < 0)
        moved = pl.when(backward).then(add_days(add_months(time.expr + clock.cast(DURATION)))).otherwise(moved)
    return within_calendar(moved, time.kind, day)


def _days_later(start: pl.Expr, microseconds: pl.Expr, zone: str | None) -> pl.Expr:
    """At the same time on the wall clock. Where that is repeated, the offset stays as it was."""
    length = microseconds.cast(DURATION)
    if zone is None or zone == "UTC":
        return start + length
    wall = start.dt.replace_time_zone(None) + length
    same_offset = (start + length).dt.replace_time_zone(None) == wall
    return pl.when(same_offset).then(start + length).otherwise(localize(wall, zone))


def _difference(end: Value, start: Value) -> Value:
    if end.kind == DATE:
        return Value((ticks(end) - ticks(start)).cast(SMALL), SMALL)
    passed = ticks(end) - ticks(start)
    if end.zone in (None, "UTC"):
        return Value(passed.cast(DURATION), DURATION, days=quotient(passed, DAY))

    # As many whole days of the wall clock as fit, then the time that passes. A day is within hours of 24.
    early = pl.min_horizontal(start.expr, end.expr)
    late = pl.max_horizontal(start.expr, end.expr)
    days, rest = pl.lit(0, WHOLE), passed.abs()
    for more in (-1, 0, 1):
        count = passed.abs() // DAY + more
        left_over = (late - _days_later(early, count * DAY, end.zone)).to_physical()
        fits = (count > 0) & (left_over >= 0)
        days, rest = pl.when(fits).then(count).otherwise(days), pl.when(fits).then(left_over).otherwise(rest)
    return Value(((days * DAY + rest) * passed.sign()).cast(DURATION), DURATION, days=days * passed.sign())

"""The parts of times, and times made from parts."""

from collections.abc import Callable
from zoneinfo import ZoneInfo

import polars as pl

from streammetrics.errors import suggestion
from streammetrics.sources.sql.arithmetic import divide
from streammetrics.sources.sql.coercion import localize, meet, own, unify, wall_clock
from streammetrics.sources.sql.durations import days_of, ticks, within_calendar
from streammetrics.sources.sql.literals import DAY, MICROSECONDS, MONTHS, UNITS
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import (
    DATE,
    DOUBLE,
    DURATION,
    INSTANT,
    SMALL,
    TEXT,
    TIME_OF_DAY,
    TIMESTAMP,
    WHOLE,
    Need,
    Value,
    checked,
    function,
    literal,
    quotient,
    remainder,
)

_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "millennium": lambda wall: wall.dt.millennium(),
    "century": lambda wall: wall.dt.century(),
    "decade": lambda wall: wall.dt.year() // 10,
    "year": lambda wall: wall.dt.year(),
    "isoyear": lambda wall: wall.dt.iso_year(),
    "quarter": lambda wall: wall.dt.quarter(),
    "month": lambda wall: wall.dt.month(),
    "week": lambda wall: wall.dt.week(),
    "yearweek": lambda wall: wall.dt.iso_year() * 100 + wall.dt.week(),
    "day": lambda wall: wall.dt.day(),
    "dayofyear": lambda wall: wall.dt.ordinal_day(),
    "dayofweek": lambda wall: wall.dt.weekday() % 7,
    "isodow": lambda wall: wall.dt.weekday(),
    "hour": lambda wall: wall.dt.hour(),
    "minute": lambda wall: wall.dt.minute(),
    "second": lambda wall: wall.dt.second(),
    "millisecond": lambda wall: wall.dt.second().cast(SMALL) * 10**3 + wall.dt.millisecond(),
    "microsecond": lambda wall: wall.dt.second().cast(SMALL) * 10**6 + wall.dt.microsecond(),
}
_SYNONYMS = {"dayofmonth": "day", "weekday": "dayofweek", "weekofyear": "week"}
_PART_NAMES = {**{name: name for name in (*_PARTS, "epoch")}, **UNITS, **_SYNONYMS}
_PART_NAMES |= {"dow": "dayofweek", "doy": "dayofyear"}
_STEP_NAMES = {name: unit for name, unit in UNITS.items() if unit != "decade"}
_WALL_STEPS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}

# The codes that DuckDB and Polars share, and those that Polars spells another way.
_READ_CODES = {code: f"%{code}" for code in "YmdHMSbB%"}
_WRITE_CODES = _READ_CODES | {code: f"%{code}" for code in [*"aAGIjpuUVwWy", "-d", "-m", "-H", "-I", "-M", "-S", "-j"]}
_WRITE_CODES |= {"f": "%6f", "g": "%3f", "F": "%F", "T": "%T", "x": "%F", "X": "%T", "c": "%F %T"}


def _named(name: Value, known: dict[str, str]) -> str:
    text = name.fixed("The part of a time").lower()
    if text not in known:
        raise RefusalError(f"{text!r} is not a part of a time that it can use.{suggestion(text, known)}")
    return known[text]


@function("date_part, datepart", Need.TEXT, Need.ANY)
def date_part(name: Value, value: Value) -> Value:
    part = _named(name, _PART_NAMES)
    if value.kind == TIME_OF_DAY:
        value = Value((ticks(value) // 1000).cast(DURATION), DURATION)
    if own(value).kind == DURATION:
        return _duration_part(part, own(value))
    time = meet(value, Need.TIME)
    if part == "epoch":
        return _seconds(_since_1970(time))
    return Value(_PARTS[part](wall_clock(time)).cast(SMALL), SMALL)


def _enter_part(name: str) -> None:
    function(name)(lambda value: date_part(literal(name), value))


for _name in (*_PARTS, *_SYNONYMS, "epoch"):
    _enter_part(_name)


def _since_1970(time: Value) -> pl.Expr:
    return ticks(time) * DAY if time.kind == DATE else ticks(time)


def _seconds(microseconds: pl.Expr) -> Value:
    return divide(Value(microseconds, WHOLE), literal(1e6))


def _duration_part(part: str, length: Value) -> Value:
    if length.months is not None or part not in ("epoch", "day", "hour", "minute", "second"):
        raise RefusalError(f"It cannot take the {part} of that duration. Count with DATE_DIFF, or EPOCH for seconds.")
    if part == "epoch":
        return _seconds(ticks(length))
    clock = ticks(length) - days_of(length) * DAY
    days = pl.when(clock.is_not_null()).then(days_of(length))
    count = days if part == "day" else quotient(clock, MICROSECONDS[part])
    if part in ("minute", "second"):
        return Value(remainder(count, 60), WHOLE)
    if length.days is not None:
        return Value(count, WHOLE)
    problem = "A stored duration does not say whether 24 hours are a day. Divide its seconds, as in EPOCH(x) / 3600."
    return checked(count, WHOLE, clock.abs() >= DAY, problem)


@function("date_trunc, datetrunc", Need.TEXT, Need.TIME)
def date_trunc(name: Value, time: Value) -> Value:
    unit = _named(name, _STEP_NAMES)
    wall, kind = wall_clock(time), time.kind if time.zone else TIMESTAMP
    if unit in _WALL_STEPS:
        start = wall.dt.truncate(_WALL_STEPS[unit])
        return Value(localize(start, time.zone) if time.zone else start, kind)
    return Value(time.expr.cast(kind) - (wall.to_physical() % MICROSECONDS[unit]).cast(DURATION), kind)


@function("date_diff, datediff", Need.TEXT, Need.TIME)
def date_diff(name: Value, start: Value, end: Value) -> Value:
    """How many boundaries lie between two times. Weeks alone are counted whole."""
    unit = _named(name, _STEP_NAMES)

    def count(time: Value) -> pl.Expr:
        wall = wall_clock(time)
        if unit in MONTHS:
            return (wall.dt.year().cast(WHOLE) * 12 + wall.dt.month() - 1) // MONTHS[unit]
        return wall.to_physical() // DAY if unit in ("day", "week") else ticks(date_trunc(name, time))

    start, end = unify([start, end])
    size = 1 if unit in MONTHS else {"day": 1, "week": 7}.get(unit, MICROSECONDS[unit])  # in what `count` counts
    return Value(quotient(count(end) - count(start), size), WHOLE)


@function("last_day", Need.TIME)
def last_day(time: Value) -> Value:
    return Value(wall_clock(time).cast(DATE).dt.month_end(), DATE)


@function("make_date", Need.INTEGER)
def make_date(year: Value, month: Value, day: Value) -> Value:
    return _read(pl.format("{}-{}-{}", year.expr, month.expr, day.expr), "%Y-%m-%d", DATE, "There is no such date.")


@function("to_timestamp", Need.FLOAT)
def to_timestamp(seconds: Value) -> Value:
    microseconds = (seconds.expr * 1e6).round().cast(WHOLE, strict=False)
    return within_calendar(microseconds.cast(INSTANT), INSTANT, seconds.expr / 86_400)


@function("epoch_ms")
def epoch_ms(value: Value) -> Value:
    """From a time to milliseconds, or back."""
    if own(value).kind.is_integer():
        count = own(value).expr
        timestamp = (count.cast(WHOLE, strict=False) * 1000).cast(TIMESTAMP)
        return within_calendar(timestamp, TIMESTAMP, count.cast(DOUBLE) / 86_400_000)
    time = meet(value, Need.TIME)
    if time.constant is None:
        return literal(None)
    microseconds = _since_1970(time)
    return Value(quotient(microseconds + microseconds.sign() * 500, 1000), WHOLE)


@function("timezone", Need.TEXT, Need.TIME)
def at_time_zone(name: Value, time: Value) -> Value:
    """The wall clock of an instant, or the instant of a wall clock."""
    zone = name.fixed("A time zone")
    try:
        ZoneInfo(zone)
    except KeyError, ValueError, OSError:
        raise RefusalError(f"{zone!r} is not a time zone. Give a name such as 'Europe/Paris'.") from None
    if time.zone:
        return Value(time.expr.dt.convert_time_zone(zone).dt.replace_time_zone(None), TIMESTAMP)
    return Value(localize(wall_clock(time), zone), pl.Datetime("us", zone))


def _format(form: Value, codes: dict[str, str]) -> str:
    written, characters = "", iter(form.fixed("A time's format"))
    for character in characters:
        if character != "%":
            written += character
            continue
        code = next(characters, "")
        code += next(characters, "") if code == "-" else ""
        if code not in codes:
            raise RefusalError(f"%{code} is not supported here. Use {' '.join(f'%{known}' for known in codes)}.")
        written += codes[code]
    return written


@function("strftime")
def strftime(time: Value, form: Value) -> Value:
    if isinstance(time.constant, str) and not isinstance(form.constant, str):  # DuckDB takes either order
        time, form = form, time
    return Value(wall_clock(meet(time, Need.TIME)).dt.strftime(_format(meet(form, Need.TEXT), _WRITE_CODES)), TEXT)


function("dayname")(lambda time: strftime(time, literal("%A")))
function("monthname")(lambda time: strftime(time, literal("%B")))


@function("strptime", Need.TEXT)
def strptime(text: Value, form: Value) -> Value:
    return _read(text.expr, _format(form, _READ_CODES), TIMESTAMP, f"A time does not match {form.constant!r}.")


def _read(text: pl.Expr, form: str, kind: pl.Date | pl.Datetime, problem: str) -> Value:
    time = text.str.strptime(kind, form, strict=False)
    time = pl.when(time.dt.year().is_between(1, 9999)).then(time)
    return checked(time, kind, text.is_not_null() & time.is_null(), problem)

"""How a value becomes what a use needs, and how values of different types meet."""

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl

from streammetrics.sources.sql import literals
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import (
    BOOLEAN,
    DATE,
    DECIMAL_DIGITS,
    DOUBLE,
    DURATION,
    HUGE,
    NOTHING,
    SINGLE,
    SMALL,
    TEXT,
    TIME_OF_DAY,
    TIMESTAMP,
    WHOLE,
    Need,
    Value,
    literal,
    range_of,
)

# For each need: its name in a message, the type of a null, and the types that meet it.
_NEEDS: dict[Need, tuple[str, pl.DataType, Callable[[Value], bool]]] = {
    Need.TEXT: ("text", TEXT, lambda value: value.kind == TEXT),
    Need.NUMBER: ("a number", SMALL, lambda value: value.kind.is_numeric()),
    Need.FLOAT: ("a number", DOUBLE, lambda value: value.kind.is_numeric()),
    Need.INTEGER: ("a whole number", SMALL, lambda value: value.kind.is_integer()),
    Need.BOOLEAN: ("true or false", BOOLEAN, lambda value: value.kind == BOOLEAN or value.kind.is_integer()),
    Need.TIME: ("a date or a timestamp", TIMESTAMP, lambda value: value.is_time),
    Need.DURATION: ("a duration", DURATION, lambda value: value.kind == DURATION),
}
_QUOTED = {Need.TIME: literals.time_in, Need.DURATION: literals.duration_in, Need.FLOAT: literals.number_in}


def meet(value: Value, need: Need) -> Value:
    if need == Need.ANY:
        return value
    if value.reread and (value.is_untyped or need == Need.TIME):
        value = value.reread(need)
    if need == Need.OWN:
        return value
    noun, null_kind, suits = _NEEDS[need]
    if value.kind == NOTHING:
        return literal(None, null_kind)
    if isinstance(value.constant, str) and need in _QUOTED:
        value = _QUOTED[need](value.constant) or value
    if not suits(value):
        advice = "Compare it with something." if need == Need.BOOLEAN else "Convert it with CAST."
        raise RefusalError(f"It has {value.describe()}, not {noun}. {advice}")
    return convert(value, null_kind) if need in (Need.FLOAT, Need.BOOLEAN) else value


def own(value: Value) -> Value:
    return meet(value, Need.OWN)


def convert(value: Value, kind: pl.DataType) -> Value:
    """To a type that holds every value of its own, or rounds it as floats do."""
    if value.kind == kind:
        return value
    if value.constant is None:
        return literal(None, kind)
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        if value.zone:
            return Value(value.expr.dt.convert_time_zone(kind.time_zone), kind, value.constant)
        return Value(localize(value.expr.cast(TIMESTAMP), kind.time_zone), kind)
    if kind.is_float() and isinstance(value.constant, int | Decimal):
        return literal(float(value.constant), kind)
    return Value(value.expr.cast(kind), kind, value.constant if kind.is_numeric() else _constant_as(value, kind))


def _constant_as(value: Value, kind: pl.DataType) -> object:
    if value.is_constant and kind == TIMESTAMP:
        return dt.datetime.combine(value.constant, dt.time())
    return bool(value.constant) if value.is_constant and kind == BOOLEAN else value.constant


def localize(wall: pl.Expr, zone: str) -> pl.Expr:
    """As in DuckDB, a repeated time is the later one, and a skipped time keeps the offset from before."""
    if zone == "UTC":
        return wall.dt.replace_time_zone(zone)
    day = pl.duration(hours=24)
    now, day_before = (
        t.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null") for t in (wall, wall - day)
    )
    return pl.coalesce(now, day_before + day)


def wall_clock(time: Value) -> pl.Expr:
    return time.expr.dt.replace_time_zone(None) if time.zone else time.expr.cast(TIMESTAMP)


def readings_of(wall: dt.date, zone: str) -> set[dt.datetime]:
    """The instants that a time on the wall clock may stand for: two, where the clocks change."""
    if not isinstance(wall, dt.datetime):
        wall = dt.datetime.combine(wall, dt.time())
    return {wall.replace(tzinfo=ZoneInfo(zone), fold=fold).astimezone(dt.UTC) for fold in (0, 1)}


def unify(values: Sequence[Value], ranked: bool = False) -> list[Value]:
    """In one type, to be compared or chosen among. If `ranked`, their order matters."""
    values = _typed(values, ranked)
    values = [meet(v, Need.TIME) if v.reread and _is_meant_as_time(v, values) else v for v in values]
    leaders = [value for value in values if value.kind != NOTHING and not isinstance(value.constant, str)]
    if leaders:
        values = [_unquoted(value, leaders[0]) if isinstance(value.constant, str) else value for value in values]
    if any(value.months is not None for value in values):
        raise RefusalError("Months and years have no fixed length. Add them to a time, or count in days.")
    kind = common_kind([value for value in values if value.kind != NOTHING])
    return [convert(value, kind) for value in values]


def _is_meant_as_time(stored: Value, values: Sequence[Value]) -> bool:
    quoted_time = any(isinstance(value.constant, str) and literals.time_in(value.constant) for value in values)
    return any(value.is_time for value in values) or (stored.is_time_column and quoted_time)


def _typed(values: Sequence[Value], ranked: bool) -> list[Value]:
    """Cells take the type of what they meet."""
    if not any(value.is_untyped for value in values):
        return list(values)
    others = [value for value in values if not value.is_untyped and value.kind != NOTHING]
    need = _need_beside(others, ranked) or _need_among([own(v) for v in values if v.is_untyped], others, ranked)
    beside_quoted_text = any(isinstance(other.constant, str) for other in others)  # then NA is what it spells
    if need == Need.TEXT and not beside_quoted_text:
        return [_text_unless_missing(value) if value.is_untyped else value for value in values]
    return [value.reread(need) if value.is_untyped and value.reread else value for value in values]


def _text_unless_missing(cells: Value) -> Value:
    return Value(pl.when(cells.is_present()).then(cells.expr), TEXT)


def _need_beside(others: Sequence[Value], ranked: bool) -> Need | None:
    """What typed values ask of the cells beside them, if that does not depend on the cells."""
    if typed := [other for other in others if not isinstance(other.constant, str)]:
        kind = typed[0].kind
        if kind.is_numeric():
            return Need.FLOAT if kind.is_float() else Need.NUMBER
        if typed[0].is_time:
            return Need.TIME
        return {BOOLEAN: Need.BOOLEAN, DURATION: Need.DURATION, TIME_OF_DAY: Need.DURATION}.get(kind, Need.TEXT)
    if not others:
        return None
    if all(literals.time_in(other.constant) for other in others):
        return Need.TIME if ranked else None
    return None if all(literals.duration_in(other.constant) for other in others) else Need.TEXT


def _need_among(cells: Sequence[Value], quoted: Sequence[Value], ranked: bool) -> Need:
    """In `a < b`, text beside a number is a fault to locate. In `a = b`, both are codes."""
    cells = [cell for cell in cells if cell.kind != NOTHING]
    if quoted:
        return Need.OWN if all(cell.kind.is_temporal() for cell in cells) else Need.TEXT
    numbers = [cell.kind.is_numeric() or (ranked and cell.reread is not None) for cell in cells]
    times = [cell.is_time for cell in cells]
    enough = any if ranked else all
    if enough(numbers):
        return Need.NUMBER
    if enough(times):
        return Need.TIME
    return Need.OWN if len({cell.kind for cell in cells}) == 1 and cells[0].kind != TEXT else Need.TEXT


def _unquoted(quoted: Value, leader: Value) -> Value:
    """Quoted text takes the type of what it meets, if it can without being rounded."""
    text, kind = quoted.constant, leader.kind
    if quoted.is_computed and not kind.is_temporal():
        return quoted
    if kind.is_numeric() and (number := literals.number_in(text)):
        if kind.is_float():
            return convert(number, kind)
        return number if not number.kind.is_float() and number.scale <= leader.scale else quoted
    if kind == BOOLEAN and text.lower() in literals.BOOLEANS:
        return literal(literals.BOOLEANS[text.lower()])
    return (literals.temporal_in(text, kind) if kind.is_temporal() else None) or quoted


def common_kind(values: Sequence[Value]) -> pl.DataType:
    kinds = {value.kind for value in values}
    if any(kind.is_nested() or isinstance(kind, pl.Binary | pl.Object | pl.Extension) for kind in kinds):
        raise _mismatch(values)
    if len(kinds) <= 1:
        return kinds.pop() if kinds else NOTHING
    if all(value.is_time for value in values):
        return _common_time(values)
    if all(kind.is_integer() or kind == BOOLEAN for kind in kinds):
        return _common_integer([value for value in values if value.kind != BOOLEAN])
    if not all(kind.is_numeric() for kind in kinds):
        raise _mismatch(values)
    if DOUBLE in kinds or SINGLE in kinds:
        return DOUBLE if DOUBLE in kinds else SINGLE
    return pl.Decimal(DECIMAL_DIGITS, max(value.scale for value in values))


def _common_integer(values: Sequence[Value]) -> pl.DataType:
    """A column's own type if that will do, which spares converting it."""
    ends: list[int] = []
    for value in values:
        span = range_of(value.kind)
        ends += [value.constant or 0] if value.is_constant else [span.start, span.stop - 1]
    candidates = [*(value.kind for value in values if not value.is_constant), SMALL, WHOLE]
    return next((kind for kind in candidates if min(ends) in range_of(kind) and max(ends) in range_of(kind)), HUGE)


def _common_time(values: Sequence[Value]) -> pl.DataType:
    zoned = sorted((value for value in values if value.zone), key=lambda value: value.is_constant)
    if not zoned:
        return TIMESTAMP
    if zoned[0].is_constant and not all(value.is_constant for value in values):
        raise RefusalError(
            "A time without a zone meets one with a UTC offset. Leave the offset out, or name the zone, "
            "as in ts AT TIME ZONE 'UTC'."
        )
    return zoned[0].kind


def _mismatch(values: Sequence[Value]) -> RefusalError:
    kinds = {value.kind for value in values}
    advice = "Convert one with CAST."
    if DURATION in kinds and any(kind.is_numeric() for kind in kinds):
        advice = "Give the number a unit, as in INTERVAL 7 DAY, or count with DATE_DIFF('day', start, end)."
    elif DATE in kinds or any(value.is_time for value in values):
        advice = "Write a time as '2024-03-01' or '2024-03-01 12:00:00'."
    nouns = list(dict.fromkeys(value.describe() for value in values))
    return RefusalError(f"It cannot compare or mix {' and '.join(nouns[:3])}. {advice}")

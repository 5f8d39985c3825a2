"""CAST and TRY_CAST."""

import functools
from dataclasses import replace

import polars as pl

from streammetrics.sources.sql import literals
from streammetrics.sources.sql.coercion import convert, meet, own, wall_clock
from streammetrics.sources.sql.rounding import rounded_by_cast
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import (
    BOOLEAN,
    DATE,
    DECIMAL_DIGITS,
    DOUBLE,
    DURATION,
    HUGE,
    INSTANT,
    NOTHING,
    NULL,
    SINGLE,
    TEXT,
    TIME_OF_DAY,
    TIMESTAMP,
    Fault,
    Need,
    Value,
    checked,
    function,
    literal,
)

# By sqlglot's name for each type.
_KINDS: dict[str, pl.DataType] = {
    "BOOLEAN": BOOLEAN,
    "TINYINT": pl.Int8(),
    "SMALLINT": pl.Int16(),
    "INT": pl.Int32(),
    "BIGINT": pl.Int64(),
    "INT128": HUGE,
    "UTINYINT": pl.UInt8(),
    "USMALLINT": pl.UInt16(),
    "UINT": pl.UInt32(),
    "UBIGINT": pl.UInt64(),
    "FLOAT": SINGLE,
    "DOUBLE": DOUBLE,
    "TEXT": TEXT,
    "VARCHAR": TEXT,
    "DATE": DATE,
    "TIME": TIME_OF_DAY,
    "TIMESTAMP": TIMESTAMP,
    "TIMESTAMPNTZ": TIMESTAMP,
    "TIMESTAMPTZ": INSTANT,
    "INTERVAL": DURATION,
}
# Text that DuckDB may read although Polars does not, so that TRY_CAST cannot call it null.
_MAY_BE_NUMBER = r"(?i)^\s*[+-]?(0[xb]|[\d.]+_\d|[\d.]+e[+-]?\d*\s*$|\d{20})"
_MAY_BE_TIME = r"(?i)^\s*-?(\d+[-/\\ ]\d|inf|epoch)"


def _cast(forgiving: bool, value: Value, name: Value, *sizes: Value, tz: str | None = None) -> Value:
    kind = _kind_named(name.constant, [size.constant for size in sizes])
    if kind == TEXT:
        return as_text(value)
    if kind.is_temporal():
        source = _time_source(value, kind, forgiving)
        if source.kind == NOTHING:
            return NULL
        if isinstance(source.constant, str) and (written := _written(source.constant, kind, forgiving)):
            source = written
        if kind == INSTANT and tz and source.is_time:
            return convert(source, pl.Datetime("us", tz))
        result, unclear = _to_time(source, kind), _MAY_BE_TIME
    else:
        source = own(value)
        if source.kind == NOTHING:
            return literal(None, kind)
        result, unclear = Value(_to_number(source, kind), kind), _MAY_BE_NUMBER
    if result is source or (forgiving and source.kind != TEXT):
        return result
    failed = source.is_present() & result.expr.is_null()
    if forgiving:
        failed &= source.expr.str.contains(unclear)
    problem = f"A value cannot be cast to {name.constant}." + ("" if forgiving else " TRY_CAST would make it null.")
    return replace(result, faults=(Fault(failed, problem),))


function("CAST")(functools.partial(_cast, False))
function("TRY_CAST")(functools.partial(_cast, True))
function("date")(lambda value: _cast(False, value, literal("DATE")))


def _kind_named(name: str, sizes: list[int]) -> pl.DataType:
    if name == "DECIMAL":
        digits, scale = [*sizes, 0][:2] if sizes else (18, 3)
        if 0 <= scale <= digits and 0 < digits <= DECIMAL_DIGITS:
            return pl.Decimal(digits, scale)
    elif name in _KINDS and not sizes:
        return _KINDS[name]
    raise RefusalError(f"It cannot cast to {name}{tuple(sizes) or ''}. docs/sql.md lists the types.")


def _impossible(value: Value, noun: str) -> RefusalError:
    advice = " For seconds since 1970, use EPOCH and TO_TIMESTAMP." if noun != "text" else ""
    return RefusalError(f"It cannot cast {value.describe()} to {noun}.{advice}")


def _to_number(value: Value, kind: pl.DataType) -> pl.Expr:
    """Or to a boolean. Null where it fails."""
    if value.kind == TEXT:
        return _text_to_number(value.expr, kind)
    if value.kind == BOOLEAN:
        return value.expr.cast(pl.Int8).cast(kind, strict=False)
    if not value.kind.is_numeric():
        raise _impossible(value, "a number")
    if kind == BOOLEAN:
        return convert(value, DOUBLE).expr != 0
    if kind.is_float():
        nearest = convert(value, kind).expr
        return (
            pl.when(nearest.is_finite() | value.expr.is_infinite()).then(nearest) if value.kind == DOUBLE else nearest
        )
    if value.kind.is_float() and kind.is_integer():
        return value.expr.round(0, mode="half_to_even").cast(kind, strict=False)
    return rounded_by_cast(value, kind.scale if isinstance(kind, pl.Decimal) else 0).expr.cast(kind, strict=False)


def _text_to_number(text: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind == BOOLEAN:
        return text.str.to_lowercase().replace_strict(literals.BOOLEANS, default=None, return_dtype=BOOLEAN)
    text = text.str.strip_chars(" \t\r\n")
    if kind.is_float():
        return text.cast(kind, strict=False)
    exact = pl.Decimal(DECIMAL_DIGITS, 18)
    by_rounding = _to_number(Value(text.cast(exact, strict=False), exact), kind)
    return pl.coalesce(text.cast(kind, strict=False), by_rounding) if kind.is_integer() else by_rounding


def _time_source(value: Value, kind: pl.DataType, forgiving: bool) -> Value:
    if not value.reread:
        return value
    if kind in (DURATION, TIME_OF_DAY) or (forgiving and not value.is_time_column):
        return own(value)
    return value.reread(Need.TIME)


def _written(text: str, kind: pl.DataType, forgiving: bool) -> Value | None:
    written = literals.temporal_in(text, kind)
    if written is None and not forgiving:
        raise RefusalError(f"{text!r} is not a time of that type. Write it as in '2024-03-01 12:00:00'.")
    if written and written.zone and kind == DATE:  # the date as it is written, not in UTC
        return literals.time_in(text.strip()[:10])
    return written


def _to_time(value: Value, kind: pl.DataType) -> Value:
    if value.kind == kind:
        return value
    if value.kind == TEXT and kind in (DATE, TIMESTAMP):
        text = value.expr.str.strip_chars().str.replace("T", " ", literal=True)
        forms = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S%.f")
        return Value(pl.coalesce(text.str.strptime(TIMESTAMP, form, strict=False) for form in forms).cast(kind), kind)
    if value.kind == DURATION and kind == TIME_OF_DAY:  # how a cell such as 06:30:00 is read
        return Value(value.expr.dt.total_nanoseconds().cast(kind, strict=False), kind)
    if not value.is_time or kind == DURATION or (value.kind, kind) == (DATE, TIME_OF_DAY):
        raise _impossible(value, Value(value.expr, kind).describe())
    if kind == INSTANT and not (value.zone or value.is_constant):
        raise RefusalError("A time without a zone needs one, as in ts AT TIME ZONE 'UTC'.")
    if kind == INSTANT or (kind == TIMESTAMP and value.zone and value.is_constant):  # a literal keeps its meaning
        return value
    return Value(wall_clock(value).cast(kind), kind)


def as_text(value: Value) -> Value:
    """As DuckDB writes it. A cell stays as it was written."""
    kind = value.kind
    if value.is_untyped or kind in (TEXT, NOTHING):
        return Value(meet(value, Need.TEXT).expr, TEXT)
    if kind.is_float():
        size, largest = value.expr.abs(), 1e16 if kind == DOUBLE else 1e7
        unusual = (size > 0) & (size < 1e-4) | (size >= largest) & size.is_finite()
        problem = "A very large or small number has no one spelling as text. ROUND it, or CAST it AS DECIMAL first."
        return checked(value.expr.cast(TEXT), TEXT, unusual, problem)
    if kind.is_numeric() or kind in (BOOLEAN, DATE):
        return Value(value.expr.cast(TEXT), TEXT)
    if not (value.is_time or kind == TIME_OF_DAY):
        raise _impossible(value, "text")
    text = value.expr.dt.strftime("%F %T%.6f" if value.is_time else "%T%.6f").str.replace(r"\.?0*$", "")
    if value.zone:
        text += value.expr.dt.strftime("%:z").str.strip_suffix(":00")
    return Value(text, TEXT)

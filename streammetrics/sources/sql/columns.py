"""A batch's columns, as an expression needs them.

Text from a file has no type, and one judged from a batch would depend on where batches end. So each use of a column
says what it needs, and where that leaves a choice, as in `a - b`, each cell's own spelling decides.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.keys.buckets import zone_of
from streammetrics.keys.values import is_text
from streammetrics.sources.batch import Batch
from streammetrics.sources.dates import TIME_SPELLING
from streammetrics.sources.numbers import MISSING, number_column, parse_numbers
from streammetrics.sources.sql.literals import DAY, MICROSECONDS
from streammetrics.sources.sql.values import (
    BOOLEAN,
    DATE,
    DOUBLE,
    DURATION,
    HUGE,
    NOTHING,
    NULL,
    SINGLE,
    TEXT,
    TIMESTAMP,
    UNTYPED,
    WHOLE,
    Need,
    Value,
)
from streammetrics.sources.times import time_column


class Spelling(IntEnum):
    MISSING = 0  # empty, or such as NA
    WHOLE = 1
    HUGE = 2
    FLOAT = 3
    PADDED = 4  # such as 007
    BOOLEAN = 5
    DATE = 6
    TIMESTAMP = 7
    INSTANT = 8
    DURATION = 9
    TEXT = 10


_ISO_DATE, _ISO_CLOCK = "^[0-9]{4}-[0-9]{2}-[0-9]{2}", "[ T][0-9]{2}:[0-9:.]+"
_ISO_TIMES = {
    Spelling.DATE: f"{_ISO_DATE}$",
    Spelling.TIMESTAMP: f"{_ISO_DATE}{_ISO_CLOCK}$",
    Spelling.INSTANT: f"{_ISO_DATE}{_ISO_CLOCK}(Z|[+-][0-9:]+)$",
}
_DURATION = r"^(?:(?<days>-?\d+) days?,? ?)?(?:(?<sign>[+-]?)(?<hour>\d+):(?<minute>\d\d)(?::(?<second>[\d.]+))?)?$"
_MISSING = f"(?i)^({'|'.join(map(pl.escape_regex, MISSING))})$"
_PATTERNS = {
    **_ISO_TIMES,
    Spelling.MISSING: _MISSING,
    Spelling.BOOLEAN: "(?i)^(true|false)$",
    Spelling.DURATION: _DURATION,
}
_OWN_NEEDS = {
    **dict.fromkeys([Spelling.WHOLE, Spelling.HUGE, Spelling.FLOAT], Need.NUMBER),
    **dict.fromkeys([Spelling.DATE, Spelling.TIMESTAMP, Spelling.INSTANT], Need.TIME),
    Spelling.BOOLEAN: Need.BOOLEAN,
    Spelling.DURATION: Need.DURATION,
}


class SpellingNeededError(Exception):
    """The expression cannot be compiled until this column's cells are told apart."""

    def __init__(self, column: str) -> None:
        self.column = column


class Stored(NamedTuple):
    """What is known of a column in some rows."""

    name: str
    kind: pl.DataType
    untyped: bool
    spelling: Spelling | None = None
    largest: int | None = None  # a bound on whole numbers, which lets their arithmetic stay in 64 bits


class ColumnAs(NamedTuple):
    """One reading of a column."""

    name: str
    kind: pl.DataType  # UNTYPED for the column as it is


@dataclass(frozen=True)
class Columns:
    time_formats: Mapping[str, str | None]
    tz: str | None
    keys: Collection[str]  # rows are grouped by these, so NA is a value

    def value(self, column: Stored, refer: Callable[[ColumnAs], pl.Expr]) -> Value:
        """`refer` names a reading, which `read` must then supply."""
        name, kind = column.name, column.kind

        def reading(kind: pl.DataType) -> Value:
            return Value(refer(ColumnAs(name, kind)), kind)

        def reread(need: Need) -> Value:
            if need == Need.TEXT:
                return replace(value, kind=TEXT, reread=None, present=None)
            if need == Need.OWN and column.spelling == Spelling.PADDED:  # a code, which can be ranked as a number
                return Value(value.expr, TEXT, reread=reread)
            wanted = self._kind_for(column, need)
            if wanted == TEXT:
                return reread(Need.TEXT)
            return NULL if wanted == NOTHING else reading(wanted)

        if kind == NOTHING:
            return NULL
        if not is_text(kind):
            value = replace(reading(self._working_kind(kind)), largest=column.largest)
            if kind.is_numeric() and self.time_formats.get(name):
                value = replace(value, reread=reread, is_time_column=True)
            return value
        raw = refer(ColumnAs(name, UNTYPED))
        value = Value(raw.cast(TEXT), TEXT, reread=reread, is_time_column=name in self.time_formats)
        if kind != TEXT:
            value = replace(value, coded=lambda texts: _among_codes(raw, kind, texts))
        if column.untyped:
            present = None if name in self.keys else ~value.expr.str.contains(_MISSING).fill_null(True)
            value = replace(value, kind=UNTYPED, present=present)
        return value

    def _working_kind(self, kind: pl.DataType) -> pl.DataType:
        if isinstance(kind, pl.Datetime):
            return pl.Datetime("us", kind.time_zone and (self.tz or kind.time_zone))
        return {pl.Duration: DURATION, pl.Float16: SINGLE, pl.UInt128: HUGE}.get(type(kind), kind)

    def _kind_for(self, column: Stored, need: Need) -> pl.DataType:
        if plain := {Need.FLOAT: DOUBLE, Need.BOOLEAN: BOOLEAN, Need.DURATION: DURATION}.get(need):
            return plain
        instant = pl.Datetime("us", self.tz or "UTC")
        if need == Need.TIME and (form := self.time_formats.get(column.name)):
            if any(code in form for code in ("epoch", "%z", "%:z", "%#z", "%+")):
                return instant
            return TIMESTAMP if any(f"%{code}" in form.replace("%-", "%") for code in "HIklTRXrcs") else DATE
        spelling = column.spelling
        if spelling is None:
            raise SpellingNeededError(column.name)
        if spelling == Spelling.MISSING:
            return TEXT if need == Need.OWN and column.name in self.keys else NOTHING
        if need == Need.OWN:
            is_formatted = self.time_formats.get(column.name) and spelling > Spelling.BOOLEAN
            need = Need.TIME if is_formatted else _OWN_NEEDS.get(spelling, Need.TEXT)
            return TEXT if need == Need.TEXT else self._kind_for(column, need)
        if need == Need.TIME:
            return {Spelling.DATE: DATE, Spelling.INSTANT: instant}.get(spelling, TIMESTAMP)
        return {Spelling.WHOLE: WHOLE, Spelling.PADDED: HUGE, Spelling.HUGE: HUGE}.get(spelling, DOUBLE)

    def read(self, batch: Batch, reading: ColumnAs) -> pl.Series:
        """Or an error that locates the first cell that is not of the kind."""
        name, kind = reading
        column = batch.frame.get_column(name)
        if isinstance(kind, pl.Unknown):
            return column
        if isinstance(kind, pl.Date | pl.Datetime) and column.dtype != DATE:
            return self._times(batch, name, kind)
        if is_text(column.dtype):
            if kind == DURATION:
                return _durations(batch, name)
            if kind.is_integer():
                return (column.cast(TEXT).str.strip_chars() if kind == HUGE else column.cast(TEXT)).cast(kind)
            column = nan_to_null(number_column(batch, name, booleans=kind == BOOLEAN))
        return nan_to_null(column if column.dtype == kind else column.cast(kind))

    def _times(self, batch: Batch, name: str, kind: pl.Date | pl.Datetime) -> pl.Series:
        times = time_column(batch, name, self.time_formats.get(name))
        zone = kind.time_zone if isinstance(kind, pl.Datetime) else None
        if times.dtype != NOTHING and bool(zone_of(times)) != bool(zone):
            raise batch.fault(0, name, "may or may not have a UTC offset. Write it in ISO 8601.")
        return times if times.dtype == kind else times.cast(kind)


def spellings(batch: Batch, name: str) -> NDArray[np.uint8]:
    """Of each cell. Every test looks only at the cells that those before it left."""
    text = batch.frame.get_column(name).cast(TEXT)
    decimal_comma = batch.untyped.get(name, False)
    found = np.full(len(text), Spelling.MISSING, np.uint8)
    rows, text = text.is_not_null().arg_true(), text.drop_nulls()

    def claim(spelling: Spelling, matches: pl.Series) -> None:
        nonlocal rows, text
        if matches.any():
            found[rows.filter(matches).to_numpy()] = spelling
            rows, text = rows.filter(~matches), text.filter(~matches)

    for spelling, pattern in _ISO_TIMES.items():  # most cells are like the first
        if text.head(1).str.contains(pattern).any():
            claim(spelling, text.str.contains(pattern))
    if text.head(1).str.contains(".", literal=True).any() and not decimal_comma:
        claim(Spelling.FLOAT, text.str.contains(".", literal=True) & text.cast(DOUBLE, strict=False).is_not_null())
    whole = text.cast(WHOLE, strict=False).is_not_null()
    claim(Spelling.WHOLE, whole & ~(text.str.starts_with("0") & (text != "0")))
    claim(Spelling.PADDED, text.str.contains("^0[0-9]{1,37}$"))
    claim(Spelling.HUGE, text.str.contains(r"^\s*[+-]?[0-9]{1,38}\s*$"))
    claim(Spelling.FLOAT, parse_numbers(text, decimal_comma)[0].is_not_nan().fill_null(False))
    for spelling, pattern in _PATTERNS.items():
        claim(spelling, text.str.contains(pattern))
    if (is_time := text.str.strip_chars().str.contains(TIME_SPELLING)).any():
        parts = text.filter(is_time).str.strip_chars().str.extract_groups(TIME_SPELLING).struct.unnest()
        zoned = parts["utc"].is_not_null() | parts["sign"].is_not_null()
        kinds = np.select([zoned, parts["hour"].is_null()], [Spelling.INSTANT, Spelling.DATE], Spelling.TIMESTAMP)
        found[rows.filter(is_time).to_numpy()] = kinds
    found[rows.filter(~is_time).to_numpy()] = Spelling.TEXT
    return found


def nan_to_null(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() and column.is_nan().any() else column


def _among_codes(column: pl.Expr, kind: pl.DataType, texts: list[str]) -> pl.Expr:
    if isinstance(kind, pl.Enum):
        return column.is_in([text for text in texts if text in kind.categories])
    return column == texts[0] if len(texts) == 1 else column.is_in(texts)


def _durations(batch: Batch, name: str) -> pl.Series:
    """As DuckDB, pandas and Python write them, such as 2 days 06:30:00."""
    text = batch.frame.get_column(name).cast(TEXT)
    missing = text.str.contains(f"{_MISSING}|^NaT$").fill_null(True)
    if len(wrong := (~missing & ~text.str.contains(_DURATION)).arg_true()):
        raise batch.fault(wrong[0], name, "is not a duration, such as 2 days 06:30:00.")

    def count(unit: str, size: int) -> pl.Expr:
        return (pl.col(unit).cast(DOUBLE).fill_null(0) * size).round().cast(WHOLE)

    clock = pl.sum_horizontal(count(unit, MICROSECONDS[unit]) for unit in ("hour", "minute", "second"))
    length = count("days", DAY) + pl.when(pl.col("sign") == "-").then(-clock).otherwise(clock)
    parts = text.str.extract_groups(_DURATION).struct.unnest()
    return parts.select(pl.when(~missing).then(length).cast(DURATION)).to_series()

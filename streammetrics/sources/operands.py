"""The types that a column can take in SQL.

Text from a file has no type, and one judged from a batch would depend on where batches end. So
each cell is typed by its own spelling, and offers other readings in case that makes no sense in
the expression: `horizon > 9` compares numbers, while `location = '12'` compares text.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.keys.buckets import zone_of
from streammetrics.keys.values import is_text
from streammetrics.sources.batch import Batch
from streammetrics.sources.numbers import MISSING, number_column, parse_numbers
from streammetrics.sources.times import time_column

TEXT, FLOAT, WHOLE, LONG, BOOLEAN = pl.String(), pl.Float64(), pl.Int64(), pl.Int128(), pl.Boolean()
TIME, ZONED = pl.Datetime("us"), pl.Datetime("us", "UTC")  # a wall clock; an instant

_EXACT_DIGITS = 15  # in a float64
_ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d|$)"


class Spelling(IntEnum):
    EMPTY = 0
    MISSING = 1  # such as NA
    WHOLE = 2
    LONG = 3
    FLOAT = 4
    PADDED = 5  # such as 007
    BOOLEAN = 6
    TIME = 7
    TEXT = 8


_READINGS: dict[Spelling, tuple[pl.DataType, ...]] = {
    Spelling.EMPTY: (FLOAT, TEXT, TIME, BOOLEAN),
    Spelling.MISSING: (FLOAT, TEXT, TIME, BOOLEAN),
    Spelling.WHOLE: (WHOLE, TEXT, TIME),
    Spelling.LONG: (LONG, TEXT),
    Spelling.FLOAT: (FLOAT, TEXT, TIME),
    Spelling.PADDED: (TEXT, FLOAT, TIME),
    Spelling.BOOLEAN: (BOOLEAN, TEXT),
    Spelling.TIME: (TIME, TEXT, FLOAT),
    # Reading text as anything else fails, with a message that locates the cell.
    Spelling.TEXT: (TEXT, FLOAT, TIME),
}


@dataclass(frozen=True)
class Operand:
    """A column, and what an expression shows of its use beyond what a check of types would."""

    name: str
    time_format: str | None
    tz: str | None
    key: bool  # rows are grouped by it, so NA is a value
    dated: bool  # ranked against a time, or cast to one
    measured: bool  # ranked against a number, which a time would accept too
    ranked: bool  # beside <, > or +, which text would accept too
    spelled: bool  # its spelling matters, as in a || b
    multiplied: bool  # integers might wrap
    instant: bool  # a literal has a UTC offset

    def spellings(self, batch: Batch) -> NDArray[np.uint8] | None:
        """Each cell's spelling, or None if the column has a type."""
        column = batch.frame.get_column(self.name)
        if column.dtype == pl.Null:
            return np.full(len(column), Spelling.EMPTY, np.uint8)
        if self.name not in batch.untyped:
            return None
        text = column.cast(TEXT)
        if self.spelled or self.dated:  # every cell is read alike
            return np.full(len(text), Spelling.TEXT, np.uint8)
        if text.str.contains(_ISO_TIME).all(ignore_nulls=False):
            return np.full(len(text), Spelling.TIME, np.uint8)
        numbers = parse_numbers(text, batch.untyped[self.name])[0].fill_nan(None)
        cell, number = pl.col("cell"), pl.col("number").is_not_null()
        tests = {Spelling.EMPTY: cell.is_null()}
        if numbers.count():
            whole = number & cell.cast(LONG, strict=False).is_not_null()
            tests[Spelling.PADDED] = number & cell.str.contains(r"^0\d")
            tests[Spelling.LONG] = whole & (cell.str.len_bytes() > _EXACT_DIGITS)
            tests[Spelling.WHOLE] = whole
            tests[Spelling.FLOAT] = number
        if numbers.count() < text.count():
            tests[Spelling.MISSING] = cell.str.contains(f"(?i)^({'|'.join(MISSING)})$")
            tests[Spelling.BOOLEAN] = cell.str.contains("(?i)^(true|false)$")
            tests[Spelling.TIME] = cell.str.contains(_ISO_TIME)
        first_true = pl.coalesce(*(pl.when(test).then(int(k)) for k, test in tests.items()), int(Spelling.TEXT))
        return pl.DataFrame({"cell": text, "number": numbers}).select(first_true.cast(pl.UInt8)).to_series().to_numpy()

    def types(self, kind: pl.DataType, spelling: Spelling | None) -> tuple[pl.DataType, ...]:
        """The types that such cells can take, likeliest first."""
        time = ZONED if self.instant else TIME
        if self.dated or kind == pl.Datetime:
            return (time, TIME) if self.instant and not self.dated else (time,)
        if spelling is None:
            return self._stored_types(kind)
        if self.measured and spelling in (Spelling.TIME, Spelling.BOOLEAN):
            return (FLOAT,)
        types = _READINGS[spelling]
        if spelling == Spelling.TEXT and self.time_format:
            types = (TIME, *types)
        if self.spelled or (self.key and spelling == Spelling.MISSING):
            types = (TEXT, *types)
        elif (self.ranked and spelling == Spelling.PADDED) or (self.multiplied and spelling == Spelling.WHOLE):
            types = (FLOAT, *types)
        return tuple(dict.fromkeys(time if kind == TIME else kind for kind in types))

    def _stored_types(self, kind: pl.DataType) -> tuple[pl.DataType, ...]:
        if is_text(kind):
            return TEXT, TIME
        if not kind.is_numeric():
            return (kind,)
        wide = LONG if kind in (pl.UInt64, pl.Int128, pl.UInt128) else WHOLE if kind.is_integer() else FLOAT
        return (wide, TIME) if self.time_format else (wide,)

    def read(self, batch: Batch, kind: pl.DataType) -> pl.Series:
        column = batch.frame.get_column(self.name)
        if kind == pl.Datetime:
            times = time_column(batch, self.name, self.time_format)
            if times.dtype == pl.Null:
                return times.cast(kind)
            times = times.dt.convert_time_zone(self.tz) if self.tz and zone_of(times) else times
            return times.dt.cast_time_unit("us")
        if kind in (FLOAT, BOOLEAN) and column.dtype != pl.Boolean:
            return nan_to_null(number_column(batch, self.name, booleans=kind == BOOLEAN)).cast(kind)
        return (column.cast(TEXT) if is_text(column.dtype) else column).cast(kind)

    def reluctance(self, spelling: Spelling | None) -> int:
        """Where types clash, the least reluctant cell is read another way.

        In `a < b`, text beside a number is a fault to report. In `a = b`, both are codes.
        """
        if spelling in (Spelling.EMPTY, Spelling.MISSING):
            return 0
        if spelling in (Spelling.TEXT, Spelling.PADDED, None):
            return 1 if self.ranked else 3
        return 2


def nan_to_null(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() and column.is_nan().any() else column

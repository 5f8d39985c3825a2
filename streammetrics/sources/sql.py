"""`where` and `derive`: Polars SQL on single rows.

A column from a text file has no type. Each takes the first of its plausible types under which the
expression makes sense, so `horizon > 9` compares numbers while `location = '01'` compares text.
"""

import functools
import itertools
import re
from collections.abc import Callable

import polars as pl

from streammetrics.buckets import zone_of
from streammetrics.errors import InputError, OptionError, reason
from streammetrics.keys import frame_of
from streammetrics.sources.batch import Batch
from streammetrics.sources.numbers import number_column, parse_numbers
from streammetrics.sources.times import time_column

# One way to read a column: its type, and how to get it.
Candidate = tuple[pl.DataType, Callable[[], pl.Series]]

_TIME_LITERAL = re.compile(r"(?i)(?:(DATE|TIMESTAMP)\s+)?'(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:[\d.]+)?)?'")
_MOST_ATTEMPTS = 4096


class Expression:
    def __init__(self, option: str, sql: str, time_formats: dict[str, str | None], tz: str | None) -> None:
        self._option, self._sql, self._time_formats, self._tz = option, sql, time_formats, tz
        try:
            self.columns = tuple(dict.fromkeys(pl.sql_expr(sql).meta.root_names()))
        except pl.exceptions.PolarsError as error:
            raise OptionError(f"`{option}` {sql!r} is not valid SQL: {reason(error)}.") from None

    def evaluate(self, batch: Batch) -> pl.Series:
        candidates = {name: self._candidates(batch, name) for name in self.columns}
        # Columns that surely are numbers change type last: the fault is more likely in the others.
        names = sorted(candidates, key=lambda name: not candidates[name][0][0].is_numeric())
        problems = []
        for choice in itertools.islice(itertools.product(*(candidates[name] for name in names)), _MOST_ATTEMPTS):
            schema = tuple((name, kind) for name, (kind, _) in zip(names, choice, strict=True))
            if isinstance(expression := _typed(self._option, self._sql, schema), str):
                problems.append(expression)
                continue
            inputs = frame_of([read() for _, read in choice], batch.frame.height)
            try:
                return _nan_to_null(inputs.with_columns(expression.alias("")).get_column(""))
            except pl.exceptions.PolarsError as error:
                problems = [reason(error)]
                break
        raise InputError(f"{batch.place(0)} onwards: `{self._option}` {self._sql!r} fails: {problems[0]}.")

    def _candidates(self, batch: Batch, name: str) -> list[Candidate]:
        column = batch.frame.get_column(name)
        kind = column.dtype
        if kind in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        elif kind.is_integer():
            column = column.cast(pl.Int128 if kind in (pl.UInt64, pl.Int128, pl.UInt128) else pl.Int64)
        elif kind.is_numeric():
            column = _nan_to_null(column.cast(pl.Float64))
        elif kind == pl.Datetime:
            return self._as_time(column)
        if column.dtype != pl.String and kind != pl.Null:
            return [_ready(column)]

        text = column.cast(pl.String)
        others: list[Candidate] = [(pl.Datetime("us"), lambda: self._as_time(self._times(batch, name))[-1][1]())]
        if name not in batch.untyped and kind != pl.Null:
            return [_ready(text), *others]
        others.insert(0, (pl.Float64(), lambda: _nan_to_null(number_column(batch, name))))
        if text.null_count() == len(text):
            return [_ready(text), *others, _ready(text.cast(pl.Null).cast(pl.Boolean))]
        sample = text.drop_nulls().head(1)
        if self._time_formats.get(name) or sample.str.contains(r"^\d{4}-\d\d-\d\d([ T]\d|$)").all():
            # Where the expression also makes sense on text, it must not depend on a failed parse.
            try:
                return [*self._as_time(self._times(batch, name)), _ready(text), others[0]]
            except InputError:
                return [_ready(text), *others] if not _TIME_LITERAL.search(self._sql) else others[::-1]
        if sample.str.contains("^(?i)(true|false)$").all() and not re.search("(?i)'(true|false)'", self._sql):
            return [
                (pl.Boolean(), lambda: number_column(batch, name, booleans=True).cast(pl.Boolean).alias(name)),
                _ready(text),
            ]
        if parse_numbers(sample, batch.untyped[name])[1] is None:
            numbers, wrong = parse_numbers(text, batch.untyped[name])
            if wrong is None and not text.str.contains(r"^0\d").any():
                whole = text.cast(pl.Int64, strict=False)
                whole = whole if whole.null_count() == numbers.null_count() else text.cast(pl.Int128, strict=False)
                return [
                    _ready(whole if whole.null_count() == numbers.null_count() else _nan_to_null(numbers)),
                    _ready(text),
                ]
        return [_ready(text), *others]

    def _times(self, batch: Batch, name: str) -> pl.Series:
        times = time_column(batch, name, self._time_formats.get(name))
        return times.cast(pl.Datetime("us")) if times.dtype == pl.Null else times

    def _as_time(self, times: pl.Series) -> list[Candidate]:
        """Zoned times are read in `tz`, and meet a literal by their wall clock."""
        if zone_of(times) and self._tz:
            times = times.dt.convert_time_zone(self._tz)
        wall: Candidate = (pl.Datetime("us"), lambda: times.dt.replace_time_zone(None).dt.cast_time_unit("us"))
        return [wall] if _TIME_LITERAL.search(self._sql) else [_ready(times), wall]


@functools.lru_cache(maxsize=_MOST_ATTEMPTS)
def _typed(option: str, sql: str, schema: tuple[tuple[str, pl.DataType], ...]) -> pl.Expr | str:
    """The expression, if it makes sense on columns of these types, or else why it does not."""
    problem = ""
    spellings = [sql]
    if any(kind.is_temporal() for _, kind in schema):
        spellings.insert(0, _TIME_LITERAL.sub(_as_timestamp, sql))
    for spelling in spellings:
        try:
            expression = pl.sql_expr(spelling)
            pl.DataFrame(schema=dict(schema)).clear(1).select(expression)
        except pl.exceptions.PolarsError as error:
            problem = reason(error)
            continue
        meta, types = expression.meta, dict(schema)
        if not (meta.is_row_separable(schema=types) and (not schema or meta.is_length_preserving(schema=types))):
            raise OptionError(
                f"`{option}` {sql!r} looks at more than one row, so its result would depend on batching. "
                "Aggregates and windows are not allowed; compute the column beforehand."
            )
        return expression
    return problem


def _as_timestamp(literal: re.Match[str]) -> str:
    keyword, day, minute, second = literal.groups()
    return literal[0] if keyword else f"TIMESTAMP '{day} {minute or '00:00'}{second or ':00'}'"


def _ready(column: pl.Series) -> Candidate:
    return column.dtype, lambda: column


def _nan_to_null(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() and column.is_nan().any() else column

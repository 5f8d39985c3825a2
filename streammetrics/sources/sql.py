"""`where` and `derive`: Polars SQL on single rows."""

import datetime as dt
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.errors import InputError, OptionError, reason
from streammetrics.keys.buckets import zone_of
from streammetrics.keys.values import frame_of
from streammetrics.sources.batch import Batch
from streammetrics.sources.operands import FLOAT, LONG, TEXT, Operand, Spelling, nan_to_null

Schema = tuple[tuple[str, pl.DataType], ...]

_TIME_LITERAL = re.compile(
    r"(?i)(?:(DATE|TIMESTAMP)\s+)?'(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:[\d.]+)?(Z|[+-]\d\d(?::?\d\d)?)?)?'"
)
_QUOTED = r"""'[^']*'|"[^"]*\""""
_RANK = r"(?:[<>]=|(?<!<)>|<(?![>=])|(?:NOT\s+)?BETWEEN)"
_MOST_ATTEMPTS = 4096

# What Polars would get silently wrong, and a safe spelling. Group 1 is taken by quoted text.
_TRAPS = {
    r"(?<![\w.])(\d+\.\d*|\.\d+)(?![\w.])": r"\2e0",  # a decimal, whose quotients are rounded
    r"\bPOW(?:ER)?\s*\(": "POWER(1e0 * ",  # integers wrap
    r'\b(DATE|TIMESTAMP|DATETIME)\(\s*(\w+|"[^"]*")\s*\)': r"CAST(\3 AS \2)",  # day and month are guessed
}


class Expression:
    def __init__(
        self, option: str, sql: str, time_formats: dict[str, str | None], tz: str | None, keys: Collection[str] = ()
    ) -> None:
        self._option, self._label = option, f"`{option}` {sql!r}"
        try:
            parsed = pl.sql_expr(sql).meta
            self.columns = tuple(dict.fromkeys(parsed.root_names()))
            self._sql, self._instants = _bind_instants(_without_traps(sql))
        except (pl.exceptions.PolarsError, ValueError) as error:
            raise OptionError(f"{self._label} is not valid SQL: {reason(error)}.") from None
        self.copies = self.columns[0] if parsed.is_column() else None  # the column, if it is nothing more
        self._operands = [
            _operand(name, _without_traps(sql), time_formats.get(name), tz, name in keys) for name in self.columns
        ]

    def evaluate(self, batch: Batch) -> pl.Series:
        if self.copies and self._option == "derive":
            return nan_to_null(batch.frame.get_column(self.copies))
        if not self.columns:
            return self._run(batch, self._schema(batch, {}))
        batch = replace(batch, frame=pl.DataFrame([batch.frame.get_column(name) for name in self.columns]))
        found = {operand.name: operand.spellings(batch) for operand in self._operands}
        spellings = {name: codes for name, codes in found.items() if codes is not None}
        if all(codes.min() == codes.max() for codes in spellings.values()):
            return self._run(batch, self._schema(batch, {name: codes[0] for name, codes in spellings.items()}))

        # Rows whose cells are spelled alike take the same types, and are evaluated together.
        cells = pl.DataFrame(list(spellings.values()), orient="col")
        alike = cells.with_row_index("rows").group_by(cells.columns, maintain_order=True).agg("rows")
        rows = alike.drop_in_place("rows")
        pieces = [
            self._run(batch.take(own.to_numpy()), self._schema(batch, dict(zip(spellings, codes, strict=True))))
            for own, codes in zip(rows, alike.iter_rows(), strict=True)
        ]
        order = np.empty(batch.frame.height, np.int64)
        order[np.concatenate([own.to_numpy() for own in rows])] = np.arange(len(order))
        return _in_one_type(pieces).gather(order)

    def keeps(self, batch: Batch) -> pl.Series:
        """As a filter: true or false for each row."""
        keep = self.evaluate(batch)
        if not keep.count():
            return pl.repeat(False, len(keep), eager=True)
        if keep.dtype != pl.Boolean:
            raise OptionError(f"{self._label} gives {keep.dtype}, not true or false.")
        return keep.fill_null(False) if keep.has_nulls() else keep

    def _schema(self, batch: Batch, codes: dict[str, int]) -> Schema:
        """The likeliest types under which the expression makes sense, or else the likeliest of all."""
        spellings = {name: Spelling(code) for name, code in codes.items()}
        operands = sorted(self._operands, key=lambda operand: operand.reluctance(spellings.get(operand.name)))
        choices = tuple(
            (o.name, o.types(batch.frame.get_column(o.name).dtype, spellings.get(o.name))) for o in operands
        )
        instants = tuple((name, (pl.Datetime("us", "UTC"),)) for name in self._instants)
        return _likeliest(self._label, self._sql, choices + instants)

    def _run(self, batch: Batch, schema: Schema) -> pl.Series:
        types = dict(schema)
        try:
            columns = [operand.read(batch, types[operand.name]) for operand in self._operands]
            if self._instants:
                zone = next((zone for c in columns if c.dtype == pl.Datetime and (zone := zone_of(c))), "UTC")
                instants = {name: pl.lit(at).dt.convert_time_zone(zone) for name, at in self._instants.items()}
                columns = frame_of(columns, batch.frame.height).with_columns(**instants).get_columns()
            elif _TIME_LITERAL.search(self._sql):  # without an offset, it means the wall clock
                columns = [c.dt.replace_time_zone(None) if c.dtype == pl.Datetime else c for c in columns]
            expression = _checked(self._label, self._sql, tuple((column.name, column.dtype) for column in columns))
            if isinstance(expression, pl.Expr):
                return nan_to_null(frame_of(columns, batch.frame.height).with_columns(expression.alias(""))[""])
            problem = expression
        except pl.exceptions.PolarsError as error:
            problem = reason(error)
        raise InputError(f"{batch.place(0)} onwards: {self._label} fails: {problem}.")


def _without_traps(sql: str) -> str:
    for trap, spelling in _TRAPS.items():
        sql = re.sub(rf"(?i)({_QUOTED})|{trap}", functools.partial(_respell, spelling), sql)
    return sql


def _respell(spelling: str, match: re.Match[str]) -> str:
    return match[1] or match.expand(spelling)


def _bind_instants(sql: str) -> tuple[str, dict[str, dt.datetime]]:
    """Polars has no literal for a time with an offset, so each becomes a column."""
    instants: dict[str, dt.datetime] = {}

    def bind(literal: re.Match[str]) -> str:
        if not literal[5]:
            return literal[0]
        name = f"__instant_{len(instants)}__"
        instants[name] = dt.datetime.fromisoformat(literal[0].split("'")[1].upper()).astimezone(dt.UTC)
        return f'"{name}"'

    return _TIME_LITERAL.sub(bind, sql), instants


def _operand(name: str, sql: str, time_format: str | None, tz: str | None, key: bool) -> Operand:
    def shows(pattern: str, text: str = re.sub("'[^']*'", "''", sql)) -> bool:
        return bool(re.search(pattern, text, re.IGNORECASE))

    column = rf'(?<!\w)"?{re.escape(name)}"?(?!\w)'
    typed_time, time = r"(DATE|TIMESTAMP)\s+'", r"((DATE|TIMESTAMP)\s+)?'\d{4}-\d\d-\d\d"
    ranked = shows(rf"{column}\s*({_RANK}|\+)|({_RANK}|\+|BETWEEN\s+\S+\s+AND|(GREATEST|LEAST)\([^()]*)\s*{column}")
    return Operand(
        name,
        time_format,
        tz,
        key,
        dated=shows(rf"{column}\s*{_RANK}\s*{time}|{time}[^']*'\s*{_RANK}\s*{column}", sql)
        or shows(rf"{column}\s*((=|<>|!=|IN\s*\()\s*{typed_time}|(::|AS)\s*(DATE|TIMESTAMP))"),
        measured=shows(rf"{column}\s*{_RANK}\s*-?\.?\d"),
        ranked=ranked,
        spelled=shows(
            rf"{column}\s*(\|\||(NOT\s+)?I?LIKE|(::|AS)\s*(VARCHAR|TEXT|STRING|CHAR))|(\|\|\s*|CONCAT\w*\([^()]*){column}"
        )
        or shows(rf"{column}\s*(=|<>|!=|(NOT\s+)?IN\s*\()\s*'(?!\d{{4}}-\d\d-\d\d)", sql),
        multiplied=shows(r"\*"),
        instant=any(literal[5] for literal in _TIME_LITERAL.finditer(sql)),
    )


@functools.lru_cache(maxsize=1024)
def _likeliest(label: str, sql: str, choices: tuple[tuple[str, tuple[pl.DataType, ...]], ...]) -> Schema:
    first = {name: types[0] for name, types in choices}

    def schemas() -> Iterator[Schema]:
        """Those that depart least from the first choices come first."""
        departures = [[(name, kind) for kind in types[1:]] for name, types in choices if types[1:]]
        for count in range(len(departures) + 1):
            for columns in itertools.combinations(departures, count):
                for changes in itertools.product(*columns):
                    yield tuple((first | dict(changes)).items())

    attempts = itertools.islice(schemas(), _MOST_ATTEMPTS)
    return next((s for s in attempts if isinstance(_checked(label, sql, s), pl.Expr)), tuple(first.items()))


@functools.lru_cache(maxsize=_MOST_ATTEMPTS)
def _checked(label: str, sql: str, schema: Schema) -> pl.Expr | str:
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
                f"{label} looks at more than one row, so its result would depend on batching. "
                "Aggregates and windows are not allowed; compute the column beforehand."
            )
        return expression
    return problem


def _as_timestamp(literal: re.Match[str]) -> str:
    keyword, day, minute, second, _ = literal.groups()
    return literal[0] if keyword else f"TIMESTAMP '{day} {minute or '00:00'}{second or ':00'}'"


def _in_one_type(pieces: Sequence[pl.Series]) -> pl.Series:
    """End to end. Where types differ, floats hold small integers, and text holds anything."""
    kinds = {piece.dtype for piece in pieces if piece.count()} or {pl.Null()}
    if len(kinds) == 1:
        kind = kinds.pop()
    elif all(kind.is_integer() for kind in kinds):
        kind = LONG
    else:
        kind = FLOAT if all(kind.is_numeric() and kind != LONG for kind in kinds) else TEXT
    return pl.concat([p.cast(kind) if p.count() else pl.repeat(None, len(p), dtype=kind, eager=True) for p in pieces])

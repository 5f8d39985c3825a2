"""An option's SQL, run on batches."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import InputError, OptionError, StreamMetricsError, excerpt, reason
from streammetrics.keys.values import frame_of, is_text
from streammetrics.sources.batch import Batch
from streammetrics.sources.sql.bounds import Cells, Judge, Known
from streammetrics.sources.sql.columns import Columns, Spelling, SpellingNeededError, Stored, nan_to_null, spellings
from streammetrics.sources.sql.compiler import FUNCTIONS, Program
from streammetrics.sources.sql.tree import Call, Column, Node, RefusalError, columns_in, walk
from streammetrics.sources.sql.values import DOUBLE, HUGE, NOTHING, TEXT, TIMESTAMP, VARIES, WHOLE, Need
lazy from streammetrics.sources.sql.syntax import parse  # sqlglot takes 0.1 s to import

Schema = tuple[Stored, ...]

_WIDENING = {"+", "-", "*", "//", "abs", "NEGATE"}
_MODEST = 2**31


class Outcome(NamedTuple):
    values: pl.Series
    decimal_comma: bool | None = None  # given only if the values are cells, as in `Batch.untyped`


class Expression:
    def __init__(
        self,
        option: str,
        sql: str,
        time_formats: Mapping[str, str | None],
        tz: str | None,
        keys: Collection[str] = (),
    ) -> None:
        self._arguments = (option, sql, dict(time_formats), tz, tuple(keys))
        self._option, self._label = option, f"`{option}` {sql!r}"
        self._columns = Columns(time_formats, tz, keys)
        self._program = functools.lru_cache(maxsize=1024)(self._compile)
        self._judge = Judge(self._columns, self._value_for)
        try:
            self._tree = parse(sql, FUNCTIONS)
            self.columns = tuple(columns_in(self._tree))
            self._computes = any(isinstance(part, Call) and part.name in _WIDENING for part in walk(self._tree))
            # A null suits every use, so whatever is refused here would be for any data.
            need = Need.BOOLEAN if option == "where" else Need.ANY
            self._program(self._tree, need, tuple(Stored(name, NOTHING, False) for name in self.columns))
        except RefusalError as error:
            raise OptionError(f"{self._label} is refused. {error}") from None
        except pl.exceptions.PolarsError as error:
            raise OptionError(f"{self._label} fails: {reason(error)}.") from None
        except RecursionError:
            raise OptionError(f"`{option}` is nested too deeply. Compute a part of it with `derive`.") from None
        self.copies = self._tree.name if isinstance(self._tree, Column) else None  # the column, if it is nothing more

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, self._arguments

    def evaluate(self, batch: Batch) -> pl.Series:
        return self._outcome(batch, exact=False).values

    def derive(self, batch: Batch, name: str, reused: bool = False) -> Batch:
        """With the result as a column. If other SQL reads that, each row keeps its type, whatever the others have."""
        values, decimal_comma = self._outcome(batch, exact=reused)
        untyped = {other: comma for other, comma in batch.untyped.items() if other != name}
        if decimal_comma is not None:
            untyped[name] = decimal_comma
        return replace(batch, frame=batch.frame.with_columns(values.alias(name)), untyped=untyped)

    def keeps(self, batch: Batch) -> pl.Series:
        """As a filter: true or false for each row."""
        keep = self._run(self._tree, Need.BOOLEAN, batch, self._schema(batch, self.columns)).values
        return keep.fill_null(False) if keep.has_nulls() else keep

    def may_keep(self, bounds: Known) -> bool:
        """False only if no row can pass. A column maps to its Bounds, or to the text of its folder, or is left out."""
        return self._judge.may_be(True, self._tree, bounds)

    def keeps_all(self, bounds: Known) -> bool:
        """True only if every row passes."""
        return self._judge.must_be(True, self._tree, bounds)

    def _outcome(self, batch: Batch, exact: bool) -> Outcome:
        if self.copies:
            return Outcome(nan_to_null(batch.frame.get_column(self.copies)), batch.untyped.get(self.copies))
        return self._run(self._tree, Need.ANY, batch, self._schema(batch, self.columns), exact)

    def _schema(self, batch: Batch, names: Sequence[str]) -> Schema:
        schema = []
        for column in map(batch.frame.get_column, names):
            untyped = column.name in batch.untyped and is_text(column.dtype)
            modest = self._computes and column.dtype.is_integer() and _lies_within(column, _MODEST)
            schema.append(Stored(column.name, column.dtype, untyped, largest=_MODEST if modest else None))
        return tuple(schema)

    def _compile(self, tree: Node, need: Need, schema: Schema) -> Program | str:
        """Or the name of a column whose spelling matters."""
        try:
            return Program(tree, need, self._columns, schema)
        except SpellingNeededError as needed:
            return needed.column

    def _run(self, tree: Node, need: Need, batch: Batch, schema: Schema, exact: bool = False) -> Outcome:
        try:
            program = self._program(tree, need, schema)
            if isinstance(program, Program):
                return self._execute(program, batch, schema)
        except RefusalError as error:
            raise self._refusal(batch, 0, schema, str(error)) from None
        except pl.exceptions.PolarsError as error:
            place = batch.place(0)
            raise InputError(f"{place} onwards: {self._label} fails: {reason(error)}.", place) from None

        # Rows whose cells are spelled alike take the same types, and are evaluated together.
        codes = spellings(batch, program)
        found = np.flatnonzero(np.bincount(codes)).tolist() or [Spelling.MISSING]
        schemas = [
            tuple(c._replace(spelling=Spelling(code)) if c.name == program else c for c in schema) for code in found
        ]
        if len(found) == 1:
            return self._run(tree, need, batch, schemas[0], exact)
        batch = replace(batch, frame=pl.DataFrame([batch.frame.get_column(column.name) for column in schema]))
        groups = [np.flatnonzero(codes == code) for code in found]
        pieces = [
            self._run(tree, need, batch.take(rows), own, exact) for rows, own in zip(groups, schemas, strict=True)
        ]
        order = np.empty(len(codes), np.int64)
        order[np.concatenate(groups)] = np.arange(len(codes))
        joined = _in_one_type(pieces, exact)
        return joined._replace(values=joined.values.gather(order))

    def _execute(self, program: Program, batch: Batch, schema: Schema) -> Outcome:
        columns = [self._columns.read(batch, reading).alias(name) for reading, name in program.readings.items()]
        frame = frame_of(columns, batch.frame.height)
        for step in program.steps:
            frame = frame.with_columns(step)
            if (last := frame.to_series(-1)).dtype.is_float():
                frame.replace_column(-1, nan_to_null(last))
        faults = {f"fault {i}": fault.rows for i, fault in enumerate(program.faults)}
        frame = frame.with_columns(result=program.result.expr, **faults)
        for name, fault in zip(faults, program.faults, strict=True):
            if len(rows := frame[name].arg_true()):
                raise self._refusal(batch, rows[0], schema, fault.problem)
        values = nan_to_null(frame["result"])
        if program.result.is_untyped:
            return Outcome(values, any(batch.untyped.get(column.name) for column in schema))
        if values.dtype.is_decimal() and not any(column.kind.is_decimal() for column in schema):
            return Outcome(values.cast(DOUBLE))  # only a literal such as 0.5 made it a decimal
        if values.dtype.is_integer():
            narrow = values.cast(WHOLE, strict=False)
            return Outcome(narrow if narrow.null_count() == values.null_count() else values)
        return Outcome(values)

    def _refusal(self, batch: Batch, row: int, schema: Schema, problem: str) -> StreamMetricsError:
        if not batch.frame.height:
            return OptionError(f"{self._label} is refused. {problem}")
        cells = ", ".join(
            f"{column.name} is {excerpt(_shown(batch.frame[column.name].slice(row, 1).to_list()[0]))}"
            for column in schema[:4]
        )
        place = batch.place(row)
        return InputError(f"{place}: {self._label} is refused{cells and f' where {cells}'}. {problem}", place)

    def _value_for(self, tree: Node, need: Need, cells: Cells) -> Any:
        frame = frame_of([pl.Series(name, [cell], TEXT) for name, cell in cells], 1)
        batch = Batch(frame, [self._option], 1, dict.fromkeys(frame.columns, False))
        try:
            if not cells and isinstance(program := self._program(tree, need, ()), Program) and not program.faults:
                return program.result.constant
            return self._run(tree, need, batch, self._schema(batch, frame.columns)).values.item()
        except StreamMetricsError, RefusalError:
            return VARIES


def _shown(value: object) -> object:
    return value if isinstance(value, int | float | str | None) else str(value)


def _in_one_type(pieces: Sequence[Outcome], exact: bool) -> Outcome:
    """End to end. Where types differ, floats hold modest whole numbers, and cells hold anything."""
    filled = [piece for piece in pieces if piece.values.count()] or pieces[:1]
    kinds = {piece.values.dtype for piece in filled}
    comma = next((piece.decimal_comma for piece in filled if piece.decimal_comma is not None), None)
    if len(kinds) == 1:
        kind = kinds.pop()
    elif all(kind.is_integer() for kind in kinds):
        kind = HUGE
    elif not exact and all(_fits_a_float(piece.values) for piece in filled):
        kind = DOUBLE
    elif not exact and kinds == {pl.Date(), TIMESTAMP}:
        kind = TIMESTAMP
    else:
        return Outcome(pl.concat([_as_cells(piece.values) for piece in pieces]), bool(comma))
    parts = (piece.values for piece in pieces)
    return Outcome(
        pl.concat(p.cast(kind) if p.count() else pl.repeat(None, len(p), dtype=kind, eager=True) for p in parts), comma
    )


def _lies_within(whole: pl.Series, largest: int) -> bool:
    ends: list[Any] = [whole.min() or 0, whole.max() or 0]
    return all(abs(end) <= largest for end in ends)


def _fits_a_float(values: pl.Series) -> bool:
    return values.dtype.is_float() or (values.dtype.is_integer() and _lies_within(values, 2**53))


def _as_cells(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Duration and values.count():
        raise InputError(
            "A result is a duration in some rows and not in others, as when dates are mixed with timestamps. "
            "CAST the columns to one type."
        )
    return values.cast(TEXT) if values.count() else pl.Series([None] * len(values), dtype=TEXT)

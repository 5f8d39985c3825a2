"""From a tree, and what is known of its columns, to Polars expressions."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl

from streammetrics.sources.sql import arithmetic, calendar, casts, durations, logic, patterns, rounding, strings  # noqa: F401
from streammetrics.sources.sql.coercion import convert, meet
from streammetrics.sources.sql.columns import ColumnAs, Columns, Stored, nan_to_null
from streammetrics.sources.sql.tree import Call, Column, Literal, Node, RefusalError
from streammetrics.sources.sql.values import BOOLEAN, FUNCTIONS, NOTHING, NULL, Fault, Need, Value, literal

__all__ = ["FUNCTIONS", "Program"]  # importing the modules above fills the table


class Program:
    """Read the `readings`, add each of the `steps` as a column, look for the `faults`, and select the `result`."""

    def __init__(self, tree: Node, need: Need, columns: Columns, stored: Iterable[Stored]) -> None:
        self.readings: dict[ColumnAs, str] = {}
        self.steps: list[pl.Expr] = []
        self._columns, self._stored = columns, {column.name: column for column in stored}
        value = self._compile(tree)
        self.faults, self.result = value.faults, meet(value, need)
        if self.result.is_untyped:
            self.result = replace(self.result, expr=pl.when(self.result.is_present()).then(self.result.expr))
        if self.result.months is not None:
            raise RefusalError("Months and years have no fixed length. Add them to a time, or count in days.")

    def _refer(self, reading: ColumnAs) -> pl.Expr:
        return pl.col(self.readings.setdefault(reading, f"reading {len(self.readings)}"))

    def _compile(self, node: Node) -> Value:
        if isinstance(node, Literal):
            return literal(node.value)
        if isinstance(node, Column):
            return self._columns.value(self._stored[node.name], self._refer)
        return self._call(node)

    def _call(self, call: Call) -> Value:
        build, needs, reaches = FUNCTIONS[call.name]
        signature = inspect.signature(build)
        settings = {"tz": self._columns.tz} if "tz" in signature.parameters else {}
        try:
            signature.bind(*call.arguments)
        except TypeError:
            raise RefusalError(f"{call.name.upper()} has the wrong number of arguments.") from None
        given = [self._compile(argument) for argument in call.arguments]
        arguments = [
            replace(meet(self._computed_once(value), needs[min(i, len(needs) - 1)]), faults=())
            for i, value in enumerate(given)
        ]
        result = build(*arguments, **settings)

        inherited = [value.faults for value in given]
        if reaches and any(inherited):
            inherited = [_within(faults, rows) for faults, rows in zip(inherited, reaches(*arguments), strict=True)]
        faults = (*(*faults for faults in inherited), *result.faults)
        if result.is_time and _lost_its_type(arguments, needs):
            result = NULL
        elif result.zone and self._columns.tz:
            result = convert(result, pl.Datetime("us", self._columns.tz))
        if all(value.is_constant for value in given):
            result = _folded(result)
        return replace(result, faults=faults)

    def _computed_once(self, value: Value) -> Value:
        """A function may name its argument many times, and nested ones would multiply the work. NaN ends here too."""
        if value.is_constant or value.reread or value.kind in (BOOLEAN, NOTHING) or value.expr.meta.is_column():
            return value
        return replace(value, expr=self._step(value.expr), days=None if value.days is None else self._step(value.days))

    def _step(self, expr: pl.Expr) -> pl.Expr:
        name = f"step {len(self.steps)}"
        self.steps.append(expr.alias(name))
        return pl.col(name)


def _within(faults: Sequence[Fault], rows: pl.Expr) -> tuple[Fault, ...]:
    return tuple(Fault(fault.rows & rows, fault.problem) for fault in faults)


def _lost_its_type(arguments: Sequence[Value], needs: Sequence[Need]) -> bool:
    """A null that stood in for a time says nothing of whether the result has a zone."""
    return Need.TIME in needs and any(argument.constant is None for argument in arguments)


def _folded(value: Value) -> Value:
    constant = nan_to_null(pl.select(value.expr).to_series()).item()
    return replace(literal(constant, value.kind), months=value.months, days=value.days, is_computed=True)

"""The columns that are read from a history. `derive` applies to them too, so that scales are in the errors' unit."""

from dataclasses import replace
from typing import NamedTuple

from streammetrics.errors import InputError
from streammetrics.options import Reading, Spec
from streammetrics.sources.batch import Batch
from streammetrics.sources.request import Request
lazy from streammetrics.sources.sql import Expression


class _Derivation(NamedTuple):
    steps: list[tuple[str, Expression]]
    inputs: set[str]  # the stored columns that it starts from


class HistoryColumns:
    def __init__(self, spec: Spec, reading: Reading, time: str) -> None:
        wanted = [*spec.series, time, *spec.y_true]
        self._derived = {name: _derivation(name, spec, reading) for name in wanted if name in dict(spec.derive)}
        inputs = {*each.inputs for each in self._derived.values()}
        self.request = Request(
            tuple(dict.fromkeys([*wanted, *sorted(inputs)])),
            numbers=frozenset(spec.y_true) - inputs,
            keys=frozenset(spec.series) - inputs,
            optional=frozenset([*self._derived, *inputs.difference(wanted)]),
        )

    def of(self, batch: Batch) -> Batch:
        """A history may hold a derived column ready made, in place of what it is derived from."""
        stored, result = set(batch.frame.columns), batch
        for name, (steps, inputs) in self._derived.items():
            if inputs <= stored:
                made = batch
                for step, expression in steps:
                    made = expression.derive(made, step, reused=step != name)
                untyped = {other: comma for other, comma in result.untyped.items() if other != name}
                untyped |= {name: made.untyped[name]} if name in made.untyped else {}
                result = replace(result, frame=result.frame.with_columns(made.frame[name]), untyped=untyped)
            elif name not in stored or name in inputs:
                place = batch.place(0)._replace(row=None)
                raise InputError(
                    f"{place} has no column {min(inputs - stored)!r}, which `derive` needs to give the history's "
                    f"{name!r}. Add it, or else a column that has the derived values under a name of their own.",
                    place,
                )
        return result


def _derivation(column: str, spec: Spec, reading: Reading) -> _Derivation:
    time_formats = {spec.time: reading.time_format} if spec.time else {}
    steps: list[tuple[str, Expression]] = []
    needed = {column}
    for name, sql in reversed(spec.derive):
        if name in needed:
            expression = Expression("derive", sql, time_formats, spec.tz, spec.by)
            steps.insert(0, (name, expression))
            needed = (needed - {name}) | set(expression.columns)
    return _Derivation(steps, needed)

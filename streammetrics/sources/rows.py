"""From a batch as it was read to the numbers and keys that are scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, OptionError
from streammetrics.keys.buckets import localize, zone_of
from streammetrics.keys.values import frame_of
from streammetrics.options import Reading, Spec
from streammetrics.options.models import Input, Model, Role
from streammetrics.sources.batch import Batch
from streammetrics.sources.keys import key_column
from streammetrics.sources.numbers import INFINITE, floats
from streammetrics.sources.request import Request
from streammetrics.sources.times import Clock, time_column

if TYPE_CHECKING:
    from streammetrics.sources.sql import Expression

FILE_KEY = "__file__"  # as a `by` key, the number of the file that a row came from


def label_column(name: str) -> str:
    """Where a join puts the truth, since the predictions may have a column of the same name."""
    return f"{name} (labels)"


# What `missing` means for arrays, unless it is given: there, a missing prediction means that a model diverged.
RAISE_FOR_PREDICTIONS = "raise for predictions"

# The most by which storing a number in these types changes it, as a share of its size.
_ROUNDING: dict[pl.DataType, float] = {pl.Float32(): 2.0**-24, pl.Float16(): 2.0**-11}
_FLOAT64_ROUNDING = 2.0**-53


@dataclass(frozen=True)
class Rows:
    batch: Batch
    numbers: dict[str, NDArray[np.float64]]  # by column; NaN is missing
    keys: list[pl.Series]
    times: pl.Series | None  # each row's own


class Preparation:
    """The columns that a spec needs, and the steps that prepare them."""

    def __init__(self, spec: Spec, reading: Reading, inputs: Sequence[Input]) -> None:
        self._spec, self._reading = spec, reading
        averaged = self._averaged = [str(each.detail) for each in inputs if each.role == Role.COLUMN]
        self._where = self._expression("where", reading.where) if reading.where else None
        self._derive = {name: self._expression("derive", sql) for name, sql in spec.derive}
        self._clock = Clock(spec.every, spec.tz, reading.input_tz) if spec.every else None
        if not spec.time and (reading.time_format or reading.input_tz):
            raise OptionError("`time_format` and `input_tz` need `time`, the column that holds each row's time.")

        self.labelled = [name for name in spec.y_true if reading.joins and name not in self._derive]
        self.predictions = spec.y_pred
        others = [*spec.y_pred, *spec.baseline, *filter(None, [spec.weight])]
        self._numbers = list(dict.fromkeys([*map(self.truth_of, spec.models), *others]))

        expressions = [*self._derive.values(), *filter(None, [self._where])]
        self._in_sql = {name for expression in expressions for name in expression.columns}
        in_sql: list[str] = []  # those that are read, and not made by an earlier step
        for step, expression in enumerate(expressions):
            in_sql += [name for name in expression.columns if name not in list(self._derive)[:step]]
        made = {*self._derive, *map(label_column, self.labelled), FILE_KEY}
        read = [name for name in (*self._numbers, *averaged, *spec.keys) if name not in made]
        self._used = {*self._numbers, *averaged, *spec.keys, *(n for e in self._derive.values() for n in e.columns)}
        # Filtering first, where it can, spares `derive` the rows that it might fail on.
        self._early = None
        if self._where and not self._derive.keys() & self._where.columns:
            self._early = self._where
        self.request = Request(
            columns=tuple(dict.fromkeys([*read, *in_sql])),
            numbers=frozenset(self._numbers) - made - set(spec.keys),
            keys=frozenset(spec.by) - {*in_sql, *self._numbers, *averaged},
            times=frozenset([spec.time] if spec.time else []) - made,
            where=self._early,
            clock=self._clock if self._needs_only_latest_times() else None,
        )

    def prepare(self, batch: Batch) -> Rows | None:
        """None if no row is left."""
        if self._early:
            batch = self._filter(batch)
        if not batch.frame.height:
            return None
        for name, expression in self._derive.items():
            batch = expression.derive(batch, name, reused=name in self._in_sql)
        if not self._early:
            batch = self._filter(batch)
        if not batch.frame.height:
            return None

        numbers = {name: floats(batch, name, booleans=name == self._spec.weight) for name in self._numbers}
        numbers |= {name: floats(batch, name, booleans=True) for name in self._averaged if name not in numbers}
        self._refuse_missing(batch, numbers)
        keys, times = [_key(batch, name) for name in self._spec.by], None
        if self._clock and self._spec.time:
            times = time_column(batch, self._spec.time, self._reading.time_format)
            keys.append(self._clock.buckets(batch, times))
            times = self._in_zone(times)
        return Rows(batch, numbers, keys, times)

    def truth_of(self, model: Model) -> str:
        return label_column(model.truth) if model.truth in self.labelled else model.truth

    def input_of(self, rows: Rows, model: Model, wanted: Input) -> NDArray[np.float64]:
        forecast = model.baseline if wanted.of_baseline else model.name
        assert forecast
        match wanted.role:
            case Role.COLUMN:
                return rows.numbers[str(wanted.detail)]
            case Role.PREDICTION:
                return rows.numbers[forecast]
            case Role.ROUNDING:
                return _rounding(rows, self.truth_of(model)) + _rounding(rows, forecast)

    def wrong_value(self, rows: Rows) -> InputError:
        """Locate what the kernel refused."""
        batch, numbers = rows.batch, rows.numbers
        for name, values in numbers.items():
            if (infinite := np.isinf(values)).any():
                return batch.fault(int(infinite.argmax()), name, INFINITE)
        assert self._spec.weight
        weights = numbers[self._spec.weight]
        scored = [~np.isnan(numbers[self.truth_of(model)] + numbers[model.name]) for model in self._spec.models]
        wrong = (weights < 0) | (np.isnan(weights) & np.any(scored, axis=0))
        return batch.fault(
            int(wrong.argmax()), self._spec.weight, "is not a weight, which cannot be negative or missing."
        )

    def _needs_only_latest_times(self) -> bool:
        """Whether, of rows that share a bucket and are all scored, only the latest time matters."""
        spec, reading = self._spec, self._reading
        has_other_use = spec.time in (*self._numbers, *self._averaged) or spec.explain
        return not (has_other_use or spec.by or spec.derive or reading.where or reading.joins)

    def _expression(self, option: str, sql: str) -> "Expression":
        from streammetrics.sources.sql import Expression

        spec = self._spec
        return Expression(option, sql, {spec.time: self._reading.time_format} if spec.time else {}, spec.tz, spec.by)

    def _refuse_missing(self, batch: Batch, numbers: dict[str, NDArray[np.float64]]) -> None:
        def refuse(name: str, absent: NDArray[np.bool_], problem: str) -> None:
            if absent.any():
                place = batch.place(int(absent.argmax()))._replace(column=name)
                raise InputError(f"{place}: {problem}.", place)

        for model in self._spec.models:
            truth = self.truth_of(model)
            if self._reading.missing == "raise":
                for name in (truth, model.name):
                    refuse(name, np.isnan(numbers[name]), "the value is missing, and `missing` is 'raise'")
            elif self._reading.missing == RAISE_FOR_PREDICTIONS:
                problem = (
                    "the prediction is missing, as when a model diverges. To leave such rows out, pass missing='skip'"
                )
                refuse(model.name, np.isnan(numbers[model.name]) & ~np.isnan(numbers[truth]), problem)

    def _in_zone(self, times: pl.Series) -> pl.Series:
        """Times without a zone as the instants that they are in `input_tz`, if that is given."""
        if self._reading.input_tz and times.dtype == pl.Datetime and not zone_of(times):
            return localize(times, self._reading.input_tz)
        return times

    def _filter(self, batch: Batch) -> Batch:
        if self._where is None or not batch.frame.height:
            return batch
        keep = self._where.keeps(batch)
        kept = [column for column in batch.frame if column.name in self._used]
        return replace(batch, frame=frame_of(kept, len(keep))).filter(keep)


def _rounding(rows: Rows, name: str) -> NDArray[np.float64]:
    return abs(rows.numbers[name]) * _ROUNDING.get(rows.batch.frame.schema[name], _FLOAT64_ROUNDING)


def _key(batch: Batch, name: str) -> pl.Series:
    if name == FILE_KEY:
        return pl.Series(name, batch.file_numbers())
    return key_column(batch, name)

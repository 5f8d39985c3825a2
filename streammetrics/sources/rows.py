"""From a batch as it was read to the rows that are scored: filtered, with their derived columns and their keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.kernels.compiling import Floats, Ints
from streammetrics.keys.buckets import localize, zone_of
from streammetrics.keys.values import frame_of
from streammetrics.options import Reading, Spec
from streammetrics.options.models import Input, Model, Role
from streammetrics.options.spec import EVERY_COLUMN
from streammetrics.sources.batch import Batch
from streammetrics.sources.keys import key_column
from streammetrics.sources.numbers import floats
from streammetrics.sources.request import Request
from streammetrics.sources.times import Clock, time_column
lazy from streammetrics.sources.sql import Expression

FILE_KEY = "__file__"  # as a `by` key, the number of the file that a row came from
PAIR = ("y_true", "y_pred")  # in a loss, these stand for each model's own columns


def label_column(name: str) -> str:
    """Where a join puts the truth, since the predictions may have a column of the same name."""
    return f"{name} (labels)"


@dataclass(frozen=True)
class Rows:
    batch: Batch
    keys: list[pl.Series] = field(default_factory=list)
    times: pl.Series | None = None  # each row's own
    run_starts: Ints | None = None  # where the times ascend, `keys` may have only these rows, each for a run of them
    converted: dict[str, Floats] = field(default_factory=dict)

    def numbers(self, name: str, booleans: bool = False) -> Floats:
        """NaN is missing."""
        if name not in self.converted:
            self.converted[name] = floats(self.batch, name, booleans)
        return self.converted[name]

    def narrow_numbers(self, name: str) -> np.ndarray:
        """The same, but float32 stays so."""
        column = self.batch.frame.get_column(name)
        return column.to_numpy() if column.dtype == pl.Float32 and not column.has_nulls() else self.numbers(name)


class Preparation:
    """The columns that a spec needs, and the steps that prepare them."""

    def __init__(self, spec: Spec, reading: Reading, inputs: Sequence[Input]) -> None:
        self._spec, self._reading = spec, reading
        self.is_scaled = any(each.role == Role.SCALE for each in inputs)
        _check(spec, reading, self.is_scaled)
        self._where = self._expression("where", reading.where) if reading.where else None
        self._derive = {name: self._expression("derive", sql) for name, sql in spec.derive}
        self.losses = {name: self._expression("loss", sql) for name, sql in spec.loss}
        self._clock = Clock(spec.every, spec.tz, reading.input_tz) if spec.every else None
        # Filtering first, where it can, spares `derive` the rows that it might fail on.
        self._filters_first = self._where is not None and not self._derive.keys() & self._where.columns

        forecasts = [each for model in spec.models for each in (model.forecast, model.rival) if each]
        self.labelled = [name for name in spec.y_true if reading.joins and name not in self._derive]
        self.predictions = [name for model in spec.models for name in (model.name, *model.forecast.spread)]
        lists = [each.samples for each in forecasts if each.samples]
        numbers = [self.truth_of(model) for model in spec.models]
        numbers += [name for each in forecasts for name in (each.point, *each.spread) if name not in lists]
        numbers += filter(None, [spec.weight, spec.quantile_column])
        others = [*lists, *(str(each.detail) for each in inputs if each.role == Role.COLUMN)]
        others += [name for loss in self.losses.values() for name in loss.columns if name not in PAIR]
        features = [name for name in spec.slices if name != EVERY_COLUMN and name not in self.labelled]
        optional = {*each.optional for each in forecasts}
        if self.is_scaled:
            placing = spec.cutoff or spec.history_time or spec.time or ""
            optional |= set() if spec.cutoff else {placing}
            others.append(placing)
        keys = [*spec.by, *(spec.series if self.is_scaled else ())]

        in_sql = self._read_by_sql()
        self._in_sql = {*sql.columns for sql in (*self._steps(), *self.losses.values())}
        self._used = {
            *numbers,
            *others,
            *keys,
            *features,
            spec.time,
            *(*sql.columns for sql in self._derive.values()),
        }
        made = {*self._derive, *map(label_column, self.labelled), FILE_KEY}
        read = [name for name in (*numbers, *others, *keys, *features, *spec.keys) if name not in made]
        only_latest_times = not (
            keys or features or self._steps() or reading.joins or spec.explain or spec.time in (*numbers, *others)
        )
        only_sliced = frozenset(features) - {*self._in_sql, *numbers, *others, *keys, *spec.keys}
        self.request = Request(
            columns=tuple(dict.fromkeys([*read, *in_sql])),
            numbers=frozenset(numbers) - made - set(spec.keys),
            keys=frozenset([*keys, *features]) - {*in_sql, *numbers, *others},
            times=frozenset([spec.time] if spec.time else []) - made,
            optional=frozenset(optional) - {*spec.keys, *in_sql},
            postponable=frozenset() if reading.joins else only_sliced - made,
            clock=self._clock if only_latest_times and not spec.is_probabilistic else None,
        )
        if (where := self._where) and self._filters_first:
            where_only = frozenset(where.columns) - self._used - {*spec.keys}
            self.request = replace(self.request, where=where, keeps_all=where.keeps_all, where_only=where_only)

    def prepare(self, batch: Batch) -> Rows | None:
        """None if no row is left."""
        if self._filters_first:
            batch = self._filter(batch)
        for name, expression in self._derive.items() if batch.frame.height else ():
            batch = expression.derive(batch, name, reused=name in self._in_sql)
        if not self._filters_first:
            batch = self._filter(batch)
        if not batch.frame.height:
            return None

        spec, times, run_starts = self._spec, None, None
        keys = [_levels(batch, spec.quantile_column)] if spec.quantile_column else []
        keys += [
            pl.Series(name, batch.file_numbers()) if name == FILE_KEY else key_column(batch, name) for name in spec.by
        ]
        if self._clock and spec.time:
            times = time_column(batch, spec.time, self._reading.time_format)
            run_starts = None if keys or spec.slices else self._clock.long_runs(times)
            if run_starts is None:
                keys.append(self._clock.buckets(batch, times))
            else:
                keys.append(self._clock.buckets(batch.take(run_starts), times[run_starts]))
            if self._reading.input_tz and times.dtype == pl.Datetime and not zone_of(times):
                times = localize(times, self._reading.input_tz)
        return Rows(batch, keys, times, run_starts)

    def truth_of(self, model: Model) -> str:
        return label_column(model.truth) if model.truth in self.labelled else model.truth

    def _steps(self) -> list[Expression]:
        return [*self._derive.values(), *filter(None, [self._where])]

    def _read_by_sql(self) -> list[str]:
        """The columns that an expression uses, and that no earlier one has made."""
        derived = list(self._derive)
        return [name for step, sql in enumerate(self._steps()) for name in sql.columns if name not in derived[:step]]

    def _expression(self, option: str, sql: str) -> Expression:
        spec = self._spec
        return Expression(option, sql, {spec.time: self._reading.time_format} if spec.time else {}, spec.tz, spec.by)

    def _filter(self, batch: Batch) -> Batch:
        if self._where is None or batch.passes_where or not batch.frame.height:
            return batch
        keep = self._where.keeps(batch)
        kept = [column for column in batch.frame if column.name in self._used]
        return replace(batch, frame=frame_of(kept, len(keep))).filter(keep)


def _check(spec: Spec, reading: Reading, is_scaled: bool) -> None:
    if is_scaled and reading.history is None:
        raise OptionError("mase, msse and rmsse need `history`: the past of each series, by which errors are scaled.")
    if not is_scaled and (reading.history is not None or spec.series or spec.cutoff or spec.history_time):
        raise OptionError("`history` and its options serve mase, msse and rmsse. Name one of those in `metrics`.")
    if is_scaled and not (spec.history_time or spec.time):
        raise OptionError("`history` needs `history_time`, the column that puts its rows in order.")
    if not (spec.time or is_scaled) and (reading.input_tz or reading.time_format):
        raise OptionError("`time_format` and `input_tz` need `time`, the column that holds each row's time.")


def _levels(batch: Batch, name: str) -> pl.Series:
    """Rounded, so that 1 - 0.9 and a float32's 0.1 are the level 0.1."""
    levels = floats(batch, name).round(7)
    if (outside := (levels <= 0) | (levels >= 1)).any():
        raise batch.fault(int(np.argmax(outside)), name, "is not a quantile's level, which lies between 0 and 1.")
    return pl.Series(name, levels, nan_to_null=True)

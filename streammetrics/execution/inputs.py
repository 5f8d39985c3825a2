"""Each model's numbers in some prepared rows, as the kernels take them."""

import functools
from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.execution.rounding import rounding_of
from streammetrics.kernels.compiling import Floats, Ints
from streammetrics.keys.values import as_text, canonical
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Reading, Spec
from streammetrics.options.models import Input, Model, Role
from streammetrics.sources.batch import Batch
from streammetrics.sources.forecasts import ForecastReader
from streammetrics.sources.forecasts.point import Point
from streammetrics.sources.numbers import INFINITE, floats
from streammetrics.sources.rows import FILE_KEY, PAIR, Preparation, Rows
from streammetrics.statistics.collectors import NO_TIMES, ModelRows, Origin, Times
from streammetrics.statistics.contract import NO_FLOATS
lazy from streammetrics.sources.history import History

# What `missing` means for arrays, unless it is given: there, a missing prediction means that a model diverged.
RAISE_FOR_PREDICTIONS = "raise for predictions"

_MICROSECONDS = {"ms": 1e3, "us": 1.0, "ns": 1e-3}


class Inputs:
    def __init__(self, spec: Spec, reading: Reading, preparation: Preparation, history: History | None) -> None:
        self._spec, self._missing, self._preparation, self._history = spec, reading.missing, preparation, history
        layout = layout_for(spec)
        self._wanted = layout.inputs
        self._needs_doubles = bool(layout.inputs or layout.collected or spec.is_probabilistic)
        levels = sorted({float(each.detail) for each in self._wanted if each.role == Role.QUANTILE})
        forecasts = (each for model in spec.models for each in (model.forecast, model.rival) if each)
        self._readers = {forecast: ForecastReader(forecast, levels) for forecast in forecasts}

    def by_model(self, rows: Rows, narrow: bool = False) -> list[ModelRows]:
        """With `narrow`, float32 is left for the scoring kernel to widen, if nothing else computes with it."""
        spec, history = self._spec, self._history
        numbers = rows.narrow_numbers if narrow and not self._needs_doubles else rows.numbers
        weights = rows.numbers(spec.weight, booleans=True) if spec.weight else NO_FLOATS
        times, origins = _ticks(rows.times), functools.partial(self._origins, rows.batch)
        scales = {truth: history.scales(rows.batch, truth) for truth in set(spec.y_true)} if history else {}
        rivals: dict[tuple[str, str], Point] = {}
        found = []
        for model in spec.models:
            y = numbers(self._preparation.truth_of(model))
            own = rival = self._readers[model.forecast].read(rows.batch, numbers, y)
            if model.rival:
                pair = model.truth, model.rival.point
                rival = rivals[pair] = rivals.get(pair) or self._readers[model.rival].read(rows.batch, numbers, y)
            self._refuse_missing(rows.batch, model, own)
            values = [
                scales[model.truth][str(wanted.detail)]
                if wanted.role == Role.SCALE
                else self._input(wanted, rows, model, rival if wanted.of_baseline else own)
                for wanted in self._wanted
            ]
            medians = np.where(rows.keys[0].to_numpy() == 0.5, own.p, np.nan) if spec.quantile_column else None
            inputs = [np.ascontiguousarray(own, dtype=np.float64) for own in values]
            found.append(ModelRows(y, own.p, weights, inputs, times, origins, medians))
        return found

    def wrong_value(self, rows: Rows) -> InputError:
        """Locate what the kernel refused."""
        models = self.by_model(rows)
        for name, values in rows.converted.items():
            if (infinite := np.isinf(values)).any():
                return rows.batch.fault(int(infinite.argmax()), name, INFINITE)
        weights, scored = models[0].w, np.any([~np.isnan(own.y) & ~np.isnan(own.p) for own in models], axis=0)
        if self._spec.weight and (wrong := (weights < 0) | (np.isnan(weights) & scored)).any():
            problem = "is not a weight, which cannot be negative or missing."
            return rows.batch.fault(int(wrong.argmax()), self._spec.weight, problem)
        overflows = np.any([np.isinf(values) for own in models for values in own.inputs], axis=0)
        place = rows.batch.place(int(overflows.argmax()))
        return InputError(f"{place}: its forecast's score overflows float64. Rescale it with `derive`.", place)

    def _input(self, wanted: Input, rows: Rows, model: Model, forecast: Point) -> Floats:
        match wanted.role:
            case Role.COLUMN:
                return rows.numbers(str(wanted.detail), booleans=True)
            case Role.LEVEL:
                return rows.keys[0].fill_null(0.5).to_numpy()
            case Role.ROUNDING:
                types, column = rows.batch.frame.schema, model.baseline if wanted.of_baseline else model.name
                truth_type = types.get(self._preparation.truth_of(model))
                return rounding_of(forecast.y, forecast.p, truth_type, types.get(column or ""))
            case Role.LOSS:
                return self._loss(rows.batch, str(wanted.detail), forecast)
            case Role.QUANTILE:
                return forecast.quantile(float(wanted.detail))
            case Role.CRPS:
                return forecast.crps()
            case Role.SD:
                return forecast.sd()
            case Role.CROSSED:
                return forecast.crossed()
        return forecast.p

    def _loss(self, batch: Batch, name: str, forecast: Point) -> Floats:
        """NaN where the formula gives no finite value."""
        pair = (
            pl.Series(own, values, nan_to_null=True) for own, values in zip(PAIR, (forecast.y, forecast.p), strict=True)
        )
        untyped = {column: comma for column, comma in batch.untyped.items() if column not in PAIR}
        paired = replace(batch, frame=batch.frame.with_columns(pair), untyped=untyped)
        values = floats(self._preparation.losses[name].derive(paired, name), name, booleans=True)
        return np.where(np.isinf(values), np.nan, values)

    def _refuse_missing(self, batch: Batch, model: Model, forecast: Point) -> None:
        def refuse(name: str, absent: np.ndarray, problem: str) -> None:
            if absent.any():
                place = batch.place(int(absent.argmax()))._replace(column=name)
                raise InputError(f"{place}: {problem}.", place)

        if self._missing == "raise":
            for name, values in ((self._preparation.truth_of(model), forecast.y), (model.name, forecast.p)):
                refuse(name, np.isnan(values), "the value is missing, and `missing` is 'raise'")
        elif self._missing == RAISE_FOR_PREDICTIONS and np.isnan(forecast.p.min()):
            problem = "the prediction is missing, as when a model diverges. To leave such rows out, pass missing='skip'"
            refuse(model.name, np.isnan(forecast.p) & ~np.isnan(forecast.y), problem)

    def _origins(self, batch: Batch, rows: Ints) -> list[Origin]:
        chosen = batch.take(rows)
        keys = {name: as_text(canonical(chosen.frame[name])) for name in self._spec.keys if name != FILE_KEY}
        return [Origin({name: key[i] for name, key in keys.items()}, str(chosen.place(i))) for i in range(len(rows))]


def _ticks(times: pl.Series | None) -> Times:
    if times is None or not isinstance(times.dtype, pl.Datetime):
        return NO_TIMES
    ticks = times.cast(pl.Int64)
    filled = ticks.fill_null(np.iinfo(np.int64).min) if ticks.has_nulls() else ticks
    return Times(filled.to_numpy(), _MICROSECONDS[times.dtype.time_unit])

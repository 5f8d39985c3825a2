"""Arrays given by keyword: how they fill a spec's columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import InputError, OptionError
from streammetrics.options import Reading, Spec
from streammetrics.sources.arrays import as_array, outputs
from streammetrics.sources.source import Source, as_paths
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.contract import NO_FLOATS
lazy from streammetrics.sources.npy import unnamed_outputs

_UNNAMED = Spec()


class Shape(NamedTuple):
    truths: int
    predictions: int
    weighted: bool

    @classmethod
    def of(cls, spec: Spec) -> Shape:
        return cls(len(spec.y_true), len(spec.y_pred), spec.weight is not None)

    def __str__(self) -> str:
        return f"{self.truths} `y_true`, {self.predictions} `y_pred` and {'a' if self.weighted else 'no'} `weight`"


class Arrays:
    def __init__(self, y_true: Any, y_pred: Any, weight: Any, spread: Mapping[str, Any]) -> None:
        """`spread` may hold `samples`, `sd` or `quantiles`."""
        self._form = options_for_arrays({**spread, "y_pred": y_pred}) if spread else {}
        self._spread = _spread_columns(spread, self._form) if spread else {}
        if y_true is None or (y_pred is None and not self._spread):
            raise OptionError("Give a source, or both `y_true` and `y_pred` as arrays.")
        self._given = y_true, y_pred
        self._truths, self._predictions = outputs(y_true, "y_true"), [] if y_pred is None else outputs(y_pred, "y_pred")
        self._weights = [] if weight is None else outputs(weight, "weight")
        self.rows = len(self._truths[0])
        named = [("y_pred", self._predictions), ("weight", self._weights)]
        for name, columns in (*named, *((name, [column]) for name, column in self._spread.items())):
            if columns and len(columns[0]) != self.rows:
                raise InputError(
                    f"The arrays differ in length: `y_true` has {self.rows:,} rows and `{name}` {len(columns[0]):,}."
                )
        if len(self._weights) > 1:
            raise InputError("`weight` must have one value for each row.")

    def fit(self, spec: Spec, may_adapt: bool) -> Spec:
        """The spec for these arrays. One that has no rows yet takes its outputs and weights from them."""
        names = self._pair_by_name(spec) if hasattr(self._given[1], "columns") else ()
        shape = Shape(len(self._truths), len(self._predictions) or 1, bool(self._weights))
        if self._form or spec.is_probabilistic:
            spec = self._with_form(spec, may_adapt)
        if shape == Shape.of(spec):
            return spec
        if may_adapt and Shape.of(adapted := with_shape(spec, shape, names)) == shape:
            return Spec.of(adapted.as_options())
        raise OptionError(f"These arrays have {shape}, but the accumulator has {Shape.of(spec)}.")

    def by_model(self) -> list[ModelRows]:
        weights = self._weights[0] if self._weights else NO_FLOATS
        truths = [np.asarray(y, np.float64) for y in self._truths] * (len(self._predictions) // len(self._truths))
        return [
            ModelRows(y, np.asarray(p, np.float64), weights) for y, p in zip(truths, self._predictions, strict=True)
        ]

    def source(self, spec: Spec) -> pl.DataFrame:
        spread = spec.models[0].forecast.spread
        names = [*spec.y_true, *spec.y_pred[: len(self._predictions)], *filter(None, [spec.weight]), *spread]
        if len(set(names)) < len(names):
            raise OptionError("For arrays, `y_true`, `y_pred` and `weight` need names that differ.")
        columns = [*self._truths, *self._predictions, *self._weights, *self._spread.values()]
        return pl.DataFrame(dict(zip(names, columns, strict=True)))

    def _with_form(self, spec: Spec, may_adapt: bool) -> Spec:
        if len(self._predictions) > 1:
            raise OptionError("Arrays of `samples`, `sd` or `quantiles` are one model's. For several, give a table.")
        if may_adapt and not spec.is_probabilistic:
            named = {} if spec.y_pred == _UNNAMED.y_pred else {"y_pred": spec.y_pred}
            return Spec.of({**spec.as_options(), "y_pred": None, **self._form, **named})
        levels = [level for level, _ in self._form.get("quantiles", ())]
        if (levels, "sd" in self._form, "samples" in self._form) != (
            spec.quantile_levels,
            bool(spec.sd),
            bool(spec.samples),
        ):
            raise OptionError("These arrays and the accumulator differ in their `samples`, `sd` or `quantiles`.")
        return spec

    def _pair_by_name(self, spec: Spec) -> tuple[str, ...]:
        """Put a frame's columns in the order of the spec, or else of the truth's frame, if they have those names."""
        truths, predictions = (_column_names(given) for given in self._given)
        orders = (order for order in (list(spec.y_pred), truths) if _same_names(order, predictions))
        order = next(orders, predictions)
        if _same_names(order, predictions):
            self._predictions = [self._predictions[predictions.index(name)] for name in order]
        if _same_names(order, truths):
            self._truths = [self._truths[truths.index(name)] for name in order]
        usable = all(isinstance(name, str) for name in order) and _same_names(order, order)
        return tuple(order) if usable and not {*spec.y_true, "weight"} & {*order} else ()


def options_for_arrays(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that arrays of a probabilistic forecast stand for."""
    form = {option: option for option in ("sd", "samples") if given.get(option) is not None}
    if (quantiles := given.get("quantiles")) is None:
        return form if given.get("y_pred") is None or not form else {**form, "y_pred": "y_pred"}
    if not isinstance(quantiles, Mapping):
        raise OptionError("With no source, `quantiles` takes an array for each level: {0.1: low, 0.9: high}.")
    return {**form, **Spec.checked({"quantiles": {level: f"quantile {level}" for level in quantiles}})}


def _spread_columns(given: Mapping[str, Any], form: Mapping[str, Any]) -> dict[str, Any]:
    by_name = {f"quantile {level}": values for level, values in given.get("quantiles", {}).items()}
    columns: dict[str, Any] = {name: outputs(by_name[name], name)[0] for _, name in form.get("quantiles", ())}
    if "sd" in form:
        columns["sd"] = outputs(given["sd"], "sd")[0]
    if "samples" in form:
        samples = given["samples"]
        if isinstance(samples, list | tuple) and all(isinstance(own, list | tuple | None) for own in samples):
            samples = pl.Series(samples, dtype=pl.List(pl.Float64))  # the lists may differ in length
        columns["samples"] = samples if isinstance(samples, pl.Series) else as_array(samples, "samples")
    return columns


def with_shape(spec: Spec, shape: Shape, prediction_names: tuple[str, ...] = ()) -> Spec:
    """Columns that the user has not named are numbered."""
    changes: dict[str, Any] = {"weight": spec.weight or ("weight" if shape.weighted else None)}
    if shape.truths > 1 and spec.y_true == _UNNAMED.y_true:
        changes["y_true"] = tuple(f"y_true_{i}" for i in range(shape.truths))
    if shape.predictions > 1 and spec.y_pred == _UNNAMED.y_pred:
        changes["y_pred"] = prediction_names or tuple(f"y_pred_{i}" for i in range(shape.predictions))
    return replace(spec, **changes)


def fitted(spec: Spec, other: Spec) -> Spec:
    """What `spec` would have become, had it seen the arrays that `other` has."""
    if not spec.is_probabilistic and other.is_probabilistic:
        spec = replace(spec, quantiles=other.quantiles, sd=other.sd, samples=other.samples)
        spec = replace(spec, y_pred=other.y_pred) if other.y_pred == (other.samples,) else spec
    return with_shape(spec, Shape.of(other), other.y_pred)


def fitted_to_files(spec: Spec, source: Source, reading: Reading) -> Spec:
    """NumPy's files have outputs, as arrays do, and no names for them."""
    if not reading.positional or as_paths(reading.labels) is None:
        return spec
    truths, predictions = (unnamed_outputs(each) or 1 for each in (Source.of(reading.labels, reading), source))
    return Spec.of(with_shape(spec, Shape(truths, predictions, False)).as_options())


def _same_names(names: list[Any], others: list[Any]) -> bool:
    return len(names) == len(others) == len(set(names)) and set(names) == set(others)


def _column_names(given: Any) -> list[Any]:
    return list(getattr(given, "column_names" if hasattr(given, "num_columns") else "columns", ()))

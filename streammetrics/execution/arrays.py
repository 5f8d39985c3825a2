"""Arrays given by keyword: how they fill a spec's columns, and the short way to score a few."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import InputError, OptionError
from streammetrics.options import Spec
from streammetrics.sources.arrays import outputs
from streammetrics.sources.batch import BATCH_ROWS
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.scoring import NO_EXTRAS, NO_WEIGHTS
from streammetrics.statistics.table import Table
from streammetrics.statistics.tally import Pair, Tally

_UNNAMED = Spec()


class Arrays:
    def __init__(self, y_true: Any, y_pred: Any, weight: Any) -> None:
        if y_true is None or y_pred is None:
            raise OptionError("Give a source, or both `y_true` and `y_pred` as arrays.")
        self._truths, self._predictions = outputs(y_true, "y_true"), outputs(y_pred, "y_pred")
        self._weights = [] if weight is None else outputs(weight, "weight")
        self.rows = len(self._truths[0])
        for name, columns in (("y_pred", self._predictions), ("weight", self._weights)):
            if columns and len(columns[0]) != self.rows:
                raise InputError(
                    f"The arrays differ in length: `y_true` has {self.rows:,} rows and `{name}` {len(columns[0]):,}."
                )
        if len(self._weights) > 1:
            raise InputError("`weight` must have one value for each row.")

    def spec(self, spec: Spec, may_adapt: bool) -> Spec:
        """An accumulator that has no rows yet takes its outputs and weights from the first arrays."""
        shape = len(self._truths), len(self._predictions), bool(self._weights)
        if shape == _shape(spec):
            return spec
        if may_adapt and _shape(adapted := _with_shape(spec, *shape)) == shape:
            return Spec.of(adapted.as_options())
        raise OptionError(f"These arrays have {_describe(*shape)}, but the accumulator has {_describe(*_shape(spec))}.")

    def quick_table(self, spec: Spec, layout: Layout) -> Table | None:
        """None if the arrays need a full scan: for threads, for options, or to locate a wrong value."""
        if self.rows > BATCH_ROWS or spec.by or spec.time or spec.derive or layout.extras or layout.histograms:
            return None
        truths = self._truths * (len(self._predictions) // len(self._truths))
        pairs = [Pair(y, p, NO_EXTRAS) for y, p in zip(truths, self._predictions, strict=True)]
        tally = Tally(layout, len(pairs), 0)
        return tally.table() if tally.add((), pairs, self._weights[0] if self._weights else NO_WEIGHTS) else None

    def source(self, spec: Spec) -> pl.DataFrame:
        names = [*spec.y_true, *spec.y_pred, *filter(None, [spec.weight])]
        if len(set(names)) < len(names):
            raise OptionError("For arrays, `y_true`, `y_pred` and `weight` need names that differ.")
        columns: list[np.ndarray] = [*self._truths, *self._predictions, *self._weights]
        return pl.DataFrame(dict(zip(names, columns, strict=True)))


def fitted(spec: Spec, other: Spec) -> Spec:
    """What `spec` would have become, had it seen the arrays that `other` has."""
    return _with_shape(spec, *_shape(other))


def _shape(spec: Spec) -> tuple[int, int, bool]:
    return len(spec.y_true), len(spec.y_pred), spec.weight is not None


def _with_shape(spec: Spec, truths: int, predictions: int, weighted: bool) -> Spec:
    changes: dict[str, Any] = {"weight": spec.weight or ("weight" if weighted else None)}
    for option, count in (("y_true", truths), ("y_pred", predictions)):
        if count > 1 and getattr(spec, option) == getattr(_UNNAMED, option):
            changes[option] = tuple(f"{option}_{i}" for i in range(count))
    return replace(spec, **changes)


def _describe(truths: int, predictions: int, weighted: bool) -> str:
    return f"{truths} `y_true`, {predictions} `y_pred` and {'a' if weighted else 'no'} `weight`"

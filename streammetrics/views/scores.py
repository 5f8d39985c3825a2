"""A view of a state, worked out: the output rows and their notes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.metrics.calculation import Values
from streammetrics.metrics.definition import Metric
from streammetrics.metrics.intervals import Estimate
from streammetrics.options import View
from streammetrics.resources.forks import refuse_lost_pools
from streammetrics.state.state import State
from streammetrics.statistics import terms
from streammetrics.views.estimates import Estimator
from streammetrics.views.grouping import Grouping, as_times
from streammetrics.views.levels import with_whole_forecasts
from streammetrics.views.notes import Notes
from streammetrics.views.periods import Period
from streammetrics.views.plan import (
    COUNTS,
    GROUP_COUNT,
    Bound,
    Column,
    ColumnRole,
    Plan,
    can_give,
    keys_not_in_reference,
)
from streammetrics.views.reference import Reference, with_reference_opened
from streammetrics.views.selection import Rollups, Selection


@dataclass(frozen=True)
class Scores:
    state: State
    view: View
    plan: Plan
    estimator: Estimator
    reference: Reference | None
    frame: pl.DataFrame  # a row for each result, in the order of the keys
    notes: list[str]

    @classmethod
    def of(cls, state: State, view: View, known: Rollups | None = None) -> Scores:
        if state.spec.keys or view.sort:
            refuse_lost_pools()
        state, view = with_whole_forecasts(state), with_reference_opened(view)
        plan, period = Plan.of(state, view), Period.of(state, view)
        estimator = Estimator(state, plan, period, view.window, known)
        reference = None if view.reference is None else Reference(estimator, view, period)
        totals, labels = estimator.totals, _labels(estimator)
        notes = Notes(estimator, pl.DataFrame(labels), overlapping=view.window is not None)
        counts = (totals.n, totals[terms.missing_true], totals[terms.missing_pred])
        columns = [pl.Series(name, values.astype(np.int64)) for name, values in zip(COUNTS, counts, strict=True)]
        if (groups := estimator.group_counts) is not None:
            columns.append(pl.Series(GROUP_COUNT, groups.astype(np.int64)))
        for each in plan.metrics:
            estimate = estimator.estimate(each.calculation)
            notes.on_estimate(each.name, estimate)
            columns += _series(plan, each, ColumnRole.VALUE, estimate)
            if reference:
                theirs = reference.estimator.estimate(each.calculation)
                change = reference.change(each.calculation, estimate, theirs)
                notes.on_comparison(each.name, reference, theirs, change)
                columns += _series(
                    plan, each, ColumnRole.REFERENCE, Estimate(reference.matched(theirs.values), [], None)
                )
                columns += _series(plan, each, ColumnRole.CHANGE, change)
        return cls(state, view, plan, estimator, reference, pl.DataFrame(labels + columns), notes.sentences(reference))

    @property
    def selection(self) -> Selection:
        return self.estimator.selection

    def is_approximate(self, metric: Metric) -> bool:
        estimators = [self.estimator, *([self.reference.estimator] if self.reference else [])]
        return any(estimator.is_approximate(metric.calculation) for estimator in estimators)

    def possible_range(self, column: Column) -> tuple[Values, Values]:
        """The least and the most that a metric's column could hold, had every sketch stayed exact."""
        assert column.metric
        calculation, reference = column.metric.calculation, self.reference
        estimates = self.estimator.extremes(calculation)
        if reference and column.role != ColumnRole.VALUE:
            theirs = reference.estimator.extremes(calculation)
            if column.role == ColumnRole.REFERENCE:
                estimates = [Estimate(reference.matched(each.values), [], None) for each in theirs]
            else:
                estimates = [reference.change(calculation, own, other) for own in estimates for other in theirs]
        candidates = [_values(each, column.bound) for each in estimates]
        least, most = np.min(candidates, axis=0), np.max(candidates, axis=0)
        if reference and column.role == ColumnRole.CHANGE:  # from a reference that may be zero, any change is possible
            may_be_zero = reference.applies(np.sign(theirs[0].values) != np.sign(theirs[-1].values))
            least[may_be_zero], most[may_be_zero] = -np.inf, np.inf
        return least, most

    def with_view(self, **changes: Any) -> Scores:
        """The same state and range of time, seen another way. A reference that lacks the new keys is left out."""
        changes.setdefault("sort", None)  # its column may be gone
        view = replace(self.view, **changes)
        if keys_not_in_reference(view, Grouping.of(self.state.spec, view)):
            view = replace(view, reference=None)
        return Scores.of(self.state, view, self.selection.rollups)

    def inner_keys(self, without: str | None = None) -> list[tuple[str, ...]]:
        """Those that bound an average's groups, and those that bound totals. The keys that are shown do so too."""
        both = ((*own, *self.plan.grouping.names) if own else () for own in (self.view.average, self.view.sum_to))
        return [tuple(name for name in dict.fromkeys(keys) if name != without) for keys in both]

    def overall(self, **changes: Any) -> Scores:
        """One row for each model. Totals and an average's groups stay what they were."""
        average, sum_to = self.inner_keys()
        every = self.view.every if self.state.spec.time in (*average, *sum_to) else None
        whole = {"overall": True, "by": None, "every": every, "window": None, "limit": None}
        return self.with_view(**{**whole, "average": average, "sum_to": sum_to, **changes})

    def pooled(self) -> Scores:
        """The same rows, neither totalled nor averaged."""
        if not (self.view.average or self.view.sum_to):
            return self
        spec, view = self.state.spec, self.view
        metrics = tuple(
            own.name for own in self.plan.metrics if not own.calculation.contest and can_give(self.state, own)
        )
        state = replace(self.state, spec=replace(spec, ci=None))
        same_rows = View(y_pred=view.y_pred, since=view.since, until=view.until, last=view.last)
        return Scores.of(state, replace(same_rows, metrics=metrics or ("bias",)), self.selection.rollups)


def _labels(estimator: Estimator) -> list[pl.Series]:
    """The keys of each result, and the names of its model."""
    keys, models = estimator.selection.table.keys, estimator.plan.models
    columns = [_typed(key, estimator.plan.grouping.time) for key in keys]
    if len(models) > 1:
        columns = [key.gather(np.repeat(np.arange(keys.height), len(models))) for key in columns]
    names = [
        pl.Series("y_true", [model.truth for model in models]),
        pl.Series("y_pred", [model.name for model in models]),
    ]
    if keys.height != 1:
        names = [own.gather(np.tile(np.arange(len(models)), keys.height)) for own in names]
    return columns + names


def _typed(key: pl.Series, time: str | None) -> pl.Series:
    """A key with no values has no type of its own."""
    if key.name == time:
        return as_times(key)
    return key.cast(pl.String) if key.dtype == pl.Null else key


def _series(plan: Plan, metric: Metric, role: ColumnRole, estimate: Estimate) -> Iterator[pl.Series]:
    column = plan.column(metric, role)
    assert column
    for own in plan.with_bounds(column):
        yield pl.Series(own.name, _values(estimate, own.bound), nan_to_null=True)


def _values(estimate: Estimate, bound: Bound | None) -> Values:
    if bound is None:
        return estimate.values
    if estimate.interval is None:
        return np.full(len(estimate.values), np.nan)
    return estimate.interval.low if bound == Bound.LOW else estimate.interval.high

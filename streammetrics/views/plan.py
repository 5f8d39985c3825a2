"""What a view's rows will hold. It needs no rows, so options can be checked before a scan."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from streammetrics.errors import OptionError, listing, suggestion
from streammetrics.metrics.definition import Metric
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import check_meaning, layout_for, metrics_shown
from streammetrics.options import Spec, View
from streammetrics.options.models import Forecast, Model
from streammetrics.state.state import State
from streammetrics.statistics.layout import name_of
from streammetrics.views.grouping import OUTPUTS, Grouping
from streammetrics.views.levels import with_whole_forecasts
lazy from streammetrics.views.totals import can_be_totalled, check_totals

COUNTS = ("n", "n_missing_true", "n_missing_pred")
GROUP_COUNT = "n_groups"


class ColumnRole(Enum):
    KEY = "key"
    MODEL = "model"  # the name of its truth or of its predictions
    COUNT = "count"
    # The others belong to a metric, and their values are the endings of their columns' names.
    VALUE = ""
    REFERENCE = "_ref"
    CHANGE = "_change"


class Bound(Enum):
    LOW = "_low"
    HIGH = "_high"


@dataclass(frozen=True)
class Column:
    name: str
    role: ColumnRole
    metric: Metric | None = None
    bound: Bound | None = None

    @property
    def percent(self) -> bool:
        return self.role == ColumnRole.CHANGE or (self.metric is not None and self.metric.percent)

    @property
    def ending(self) -> str:
        """What follows its metric's name."""
        return self.role.value + (self.bound.value if self.bound else "")


@dataclass(frozen=True)
class Plan:
    grouping: Grouping
    models: list[Model]  # of the results; an average over outputs is one
    outputs: list[str]  # the predictions in view
    metrics: list[Metric]
    level: float | None
    cluster: str | None
    average_weight: str | None
    skip_undefined: bool
    columns: Mapping[str, Column]

    @classmethod
    def of(cls, state: State, view: View) -> Plan:
        state = with_whole_forecasts(state)
        spec, level, grouping = state.spec, view.ci or state.spec.ci, Grouping.of(state.spec, view)
        models, metrics = _models(spec, view), _metrics(state, view)
        _check_intervals(spec, view, level)
        _check_rankings(metrics, models, view)
        _check_reference(spec, view, grouping)
        weight = (view.average_weight or spec.average_weight) if view.average else None
        if weight and (view.sum_to or not can_give(state, metric(f"mean@{weight}"))):
            raise OptionError(
                f"`average_weight` needs a state accumulated with {weight!r} as that, and rows that are not totals."
            )
        columns = _columns(grouping, tuple(metrics), level is not None, view.reference is not None)
        if view.sort and view.sort not in columns and view.sort.removeprefix("-") not in columns:
            raise OptionError(
                f"`sort` {view.sort!r} is not an output column.{suggestion(view.sort, columns)} "
                f"There are {', '.join(columns)}."
            )
        outputs = [model.name for model in models]
        if OUTPUTS in grouping.averaged:
            truths = listing(list(dict.fromkeys(model.truth for model in models)), 3)
            rival = Forecast(listing(spec.baseline, 3)) if spec.baseline else None
            models = [Model(0, truths, Forecast("average"), rival)]
        return cls(grouping, models, outputs, metrics, level, view.cluster, weight, view.skip_undefined, columns)

    @property
    def has_one_truth(self) -> bool:
        return len({model.truth for model in self.models}) == 1

    @property
    def numeric_columns(self) -> dict[str, Column]:
        return {name: own for name, own in self.columns.items() if own.role not in (ColumnRole.KEY, ColumnRole.MODEL)}

    def column(self, of: Metric, role: ColumnRole = ColumnRole.VALUE, bound: Bound | None = None) -> Column | None:
        return self._by_meaning.get((of.name, role, bound))

    def with_bounds(self, column: Column) -> list[Column]:
        """A column, then its low and high bounds if it has them."""
        assert column.metric
        bounds = (self.column(column.metric, column.role, bound) for bound in Bound) if self.level else ()
        return [column, *filter(None, bounds)]

    @functools.cached_property
    def _by_meaning(self) -> dict[tuple[str, ColumnRole, Bound | None], Column]:
        return {(own.metric.name, own.role, own.bound): own for own in self.columns.values() if own.metric}


def can_give(state: State, wanted: Metric) -> bool:
    return all(name_of(need) in state.table.statistics for need in wanted.calculation.needs())


def pool_after_scan(accumulated: dict[str, Any], viewed: dict[str, Any]) -> None:
    """`every` is a scan's option, but its value 'all' is the view's, and so is moved there."""
    if accumulated.get("every") == "all":
        viewed["every"] = accumulated.pop("every")


def check_slices_are_shown(accumulated: Mapping[str, Any], view: View) -> None:
    """For a scan whose state is not kept."""
    if accumulated.get("slices") and (view.since or view.until or view.last):
        raise OptionError(
            "Slices cover all the rows that are read. Choose them by `where`, not `since`, `until` or `last`."
        )


def with_keys_for(view: View, accumulated: Mapping[str, Any]) -> dict[str, Any]:
    """The options for a scan, with the keys that this view of it needs and does not show."""
    given = Spec.checked(accumulated)
    by, hidden = given.get("by", ()), [*view.sum_to, *view.average, view.cluster]
    needed = [name for name in hidden if name not in (None, OUTPUTS, *by, given.get("time"))]
    return {**accumulated, "by": (*by, *dict.fromkeys(needed))} if needed else dict(accumulated)


def showing_given_keys(view: View, accumulated: Mapping[str, Any]) -> View:
    """A key that is named in `by` is shown, even if it also bounds an average or a total."""
    by = Spec.checked(accumulated).get("by")
    if not by or view.overall or view.by is not None:
        return view
    if set(by).isdisjoint([*view.average, *view.sum_to]):
        return view
    return replace(view, by=tuple(name for name in by if name != view.cluster))


@functools.lru_cache(maxsize=64)
def check_key_names(spec: Spec) -> None:
    layout_for(spec)
    _columns(Grouping.of(spec, View()), metrics_named(spec, None), spec.ci is not None, reference=False)


@functools.lru_cache(maxsize=64)
def metrics_named(spec: Spec, names: tuple[str, ...] | None) -> tuple[Metric, ...]:
    named = [metric(name, spec) for name in names or metrics_shown(spec)]
    for each in named:
        check_meaning(each, spec)
    return tuple({each.name: each for each in named}.values())  # synonyms count once


def _metrics(state: State, view: View) -> list[Metric]:
    spec = state.spec
    metrics = list(metrics_named(spec, view.metrics))
    are_defaults = not (view.metrics or spec.metrics)
    if view.sum_to:  # the totals are scored afresh
        metrics = [each for each in metrics if not are_defaults or can_be_totalled(each, spec)]
        check_totals(spec, state.table, metrics)
    if view.sum_to or (spec.quantile_column and not spec.quantiles):  # the levels are yet to be seen
        return metrics
    if are_defaults:  # a state from another release may have had others
        return [each for each in metrics if can_give(state, each)]
    for each in metrics if view.metrics else ():
        if not can_give(state, each):
            raise OptionError(f"The state does not hold what {each.name} needs. Evaluate again, with it in `metrics`.")
    return metrics


def _check_intervals(spec: Spec, view: View, level: float | None) -> None:
    if view.cluster and not level:
        raise OptionError("`cluster` shapes confidence intervals, so it needs `ci`, such as 0.95.")
    if not level or view.cluster or view.average or view.sum_to:
        return
    if spec.quantile_column:
        raise OptionError(
            "A forecast's quantiles are not independent rows, so with `quantile_column`, `ci` needs `cluster`."
        )
    if not spec.ci:
        raise OptionError(
            "Intervals over rows need a state accumulated with `ci`. This one can give them only with `cluster`."
        )


def _check_rankings(metrics: list[Metric], models: list[Model], view: View) -> None:
    for each in (each for each in metrics if each.calculation.contest):
        if not view.average or OUTPUTS in view.average:
            raise OptionError(f"{each.name} ranks models within groups, so it needs `average`, with the groups' keys.")
        if len(models) < 2 or len({model.truth for model in models}) > 1:
            raise OptionError(f"{each.name} needs several `y_pred` for one `y_true`.")


def _models(spec: Spec, view: View) -> list[Model]:
    for name in view.y_pred or ():
        if name not in spec.y_pred:
            raise OptionError(
                f"`y_pred` {name!r} is not in the state, which has "
                f"{listing(spec.y_pred, 20)}.{suggestion(name, spec.y_pred)}"
            )
    return [model for model in spec.models if not view.y_pred or model.name in view.y_pred]


@functools.lru_cache(maxsize=64)
def _columns(grouping: Grouping, metrics: tuple[Metric, ...], intervals: bool, reference: bool) -> Mapping[str, Column]:
    columns = [Column(name, ColumnRole.MODEL) for name in ("y_true", "y_pred")]
    columns += [Column(name, ColumnRole.COUNT) for name in (*COUNTS, *([GROUP_COUNT] if grouping.averaged else []))]
    taken = {each.name for each in metrics}
    for each in metrics:
        has_interval = intervals and bool(each.calculation.ratio or grouping.averaged)
        for column in _columns_of(each, has_interval, reference):
            # The low bound of mean@q would have the name of the metric mean@q_low, and so becomes mean_low@q.
            clashes = column.ending and column.name in taken
            columns.append(replace(column, name=each.name_with(column.ending)) if clashes else column)
    by_name = {column.name: column for column in columns}
    for key in grouping.names:
        if key in by_name:
            raise OptionError(f"The key {key!r} has the name of an output column. Give it another with `derive`.")
    return frozendict({key: Column(key, ColumnRole.KEY) for key in grouping.names} | by_name)


def _columns_of(own: Metric, intervals: bool, reference: bool) -> Iterator[Column]:
    for role in (ColumnRole.VALUE, ColumnRole.REFERENCE, ColumnRole.CHANGE) if reference else (ColumnRole.VALUE,):
        for bound in (None, *Bound) if intervals and role != ColumnRole.REFERENCE else (None,):
            column = Column("", role, own, bound)
            yield replace(column, name=own.name + column.ending)


def keys_not_in_reference(view: View, grouping: Grouping) -> list[str]:
    """Of those that the view's rows would be matched by."""
    if not isinstance(view.reference, State):
        return []
    needed = (*grouping.by, *grouping.averaged, *grouping.summed, view.cluster)
    return [name for name in needed if name and name not in (OUTPUTS, *view.reference.spec.keys)]


def _check_reference(spec: Spec, view: View, grouping: Grouping) -> None:
    reference = view.reference
    if absent := keys_not_in_reference(view, grouping):
        raise OptionError(
            f"The `reference` was not accumulated by {absent[0]!r}, so its rows cannot be matched. "
            "Pool over that key, as `overall` does, or evaluate the reference again."
        )
    if isinstance(reference, State):
        if bool(spec.weight) != bool(reference.spec.weight):
            raise OptionError("Only one of the state and its `reference` has a `weight`, so they cannot be compared.")
        several = len(spec.models) > 1 or len(reference.spec.models) > 1
        if several and not set(view.y_pred or spec.y_pred) & set(reference.spec.y_pred):
            raise OptionError(
                f"Several models are matched by name, and the `reference` has only {listing(reference.spec.y_pred)}."
            )
    elif reference is not None and not spec.time:
        raise OptionError("A `reference` that is a range of time needs a state accumulated with `time`.")
    elif reference == "previous" and not (view.last or view.since):
        raise OptionError("`reference` previous is the range before the view, so the view needs `last` or `since`.")

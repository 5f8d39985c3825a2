"""What a view's rows will hold. It needs no rows, so options can be checked before a scan."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from streammetrics.errors import OptionError, listing, suggestion
from streammetrics.metrics.definition import Metric
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import default_metrics
from streammetrics.options import Spec, View
from streammetrics.options.models import Model
from streammetrics.state.state import State
from streammetrics.statistics.layout import name_of
from streammetrics.views.grouping import Grouping

COUNTS = ("n", "n_missing_true", "n_missing_pred")


class Role(Enum):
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
    role: Role
    metric: Metric | None = None
    bound: Bound | None = None

    @property
    def percent(self) -> bool:
        return self.role == Role.CHANGE or (self.metric is not None and self.metric.percent)

    @property
    def ending(self) -> str:
        """What follows its metric's name."""
        return self.role.value + (self.bound.value if self.bound else "")


@dataclass(frozen=True)
class Plan:
    grouping: Grouping
    models: list[Model]
    metrics: list[Metric]
    level: float | None
    cluster: str | None
    columns: dict[str, Column]

    @classmethod
    def of(cls, state: State, view: View) -> Plan:
        spec, level = state.spec, view.ci or state.spec.ci
        if view.cluster and not level:
            raise OptionError("`cluster` shapes confidence intervals, so it needs `ci`, such as 0.95.")
        if level and not (spec.ci or view.cluster):
            raise OptionError(
                "Intervals over rows need a state accumulated with `ci`. This one can give them only with `cluster`."
            )
        grouping, metrics = Grouping.of(spec, view), _metrics(state, view)
        columns = _columns(grouping.names, metrics, level is not None, view.reference is not None)
        if view.sort and view.sort not in columns and view.sort.removeprefix("-") not in columns:
            raise OptionError(
                f"`sort` {view.sort!r} is not an output column.{suggestion(view.sort, columns)} "
                f"There are {', '.join(columns)}."
            )
        _check_reference(spec, view, grouping)
        return cls(grouping, _models(spec, view), metrics, level, view.cluster, columns)

    def column(self, of: Metric, role: Role = Role.VALUE, bound: Bound | None = None) -> Column | None:
        return self._by_meaning.get((of.name, role, bound))

    def with_bounds(self, column: Column) -> list[Column]:
        """A column, then its low and high bounds if it has them."""
        assert column.metric
        return [column, *filter(None, (self.column(column.metric, column.role, bound) for bound in Bound))]

    @functools.cached_property
    def _by_meaning(self) -> dict[tuple[str, Role, Bound | None], Column]:
        return {(own.metric.name, own.role, own.bound): own for own in self.columns.values() if own.metric}


def can_give(state: State, wanted: Metric) -> bool:
    return all(name_of(need) in state.table.statistics for need in wanted.calculation.needs())


def with_keys_for(view: View, accumulated: Mapping[str, Any]) -> dict[str, Any]:
    """The options for a scan, with the keys that this view of it needs and does not show."""
    given = Spec.checked(accumulated)
    by = given.get("by", ())
    needed = [name for name in filter(None, [view.cluster]) if name not in (*by, given.get("time"))]
    return {**accumulated, "by": (*by, *dict.fromkeys(needed))} if needed else dict(accumulated)


@functools.lru_cache(maxsize=64)
def check_key_names(spec: Spec) -> None:
    Plan.of(State.empty(spec), View())


def _metrics(state: State, view: View) -> list[Metric]:
    names = view.metrics or state.spec.metrics
    metrics = list({each.name: each for each in map(metric, names or default_metrics(state.spec))}.values())
    if not names:  # a state from another release may have had other defaults
        return [each for each in metrics if can_give(state, each)]
    for each in metrics if view.metrics else ():
        if not can_give(state, each):
            raise OptionError(f"The state does not hold what {each.name} needs. Evaluate again, with it in `metrics`.")
    return metrics


def _models(spec: Spec, view: View) -> list[Model]:
    for name in view.y_pred or ():
        if name not in spec.y_pred:
            raise OptionError(
                f"`y_pred` {name!r} is not in the state, which has "
                f"{listing(spec.y_pred, 20)}.{suggestion(name, spec.y_pred)}"
            )
    return [model for model in spec.models if not view.y_pred or model.name in view.y_pred]


def _columns(keys: Sequence[str], metrics: list[Metric], intervals: bool, reference: bool) -> dict[str, Column]:
    columns = [Column(name, Role.MODEL) for name in ("y_true", "y_pred")]
    columns += [Column(name, Role.COUNT) for name in COUNTS]
    taken = {each.name for each in metrics}
    for each in metrics:
        for column in _columns_of(each, intervals and each.calculation.ratio is not None, reference):
            # The low bound of mean@q would have the name of the metric mean@q_low, and so becomes mean_low@q.
            clashes = column.ending and column.name in taken
            columns.append(replace(column, name=each.name_with(column.ending)) if clashes else column)
    by_name = {column.name: column for column in columns}
    for key in keys:
        if key in by_name:
            raise OptionError(f"The key {key!r} has the name of an output column. Give it another with `derive`.")
    return {key: Column(key, Role.KEY) for key in keys} | by_name


def _columns_of(own: Metric, intervals: bool, reference: bool) -> Iterator[Column]:
    for role in (Role.VALUE, Role.REFERENCE, Role.CHANGE) if reference else (Role.VALUE,):
        for bound in (None, *Bound) if intervals and role != Role.REFERENCE else (None,):
            column = Column("", role, own, bound)
            yield replace(column, name=own.name + column.ending)


def _check_reference(spec: Spec, view: View, grouping: Grouping) -> None:
    reference = view.reference
    if isinstance(reference, State):
        for name in (*grouping.by, *filter(None, [view.cluster])):
            if name not in reference.spec.keys:
                raise OptionError(
                    f"The `reference` was not accumulated by {name!r}, so its rows cannot be matched. "
                    "Pool over that key, as `overall` does, or evaluate the reference again."
                )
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

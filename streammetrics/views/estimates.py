"""Metrics for the results of a view: a result is one model in one of its groups."""

from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.buckets import bucket_starts
from streammetrics.keys.values import frame_of
from streammetrics.metrics import approximation
from streammetrics.metrics.calculation import Calculation, Values
from streammetrics.metrics.finishing import Totals, finish
from streammetrics.metrics.intervals import Estimate, Units, interval
from streammetrics.options.spans import Span
from streammetrics.state.state import State
from streammetrics.statistics.histograms import ranges
from streammetrics.statistics.table import GROUPS, Table, group
from streammetrics.views.grouping import OUTPUTS
from streammetrics.views.periods import Period
from streammetrics.views.plan import Plan
from streammetrics.views.selection import Rollups, select
lazy from streammetrics.views.averages import Averages
lazy from streammetrics.views.totals import scored_totals

_RESULT = "__result__"


class Estimator:
    """It pools the rows of each result, or averages over its groups. The rows may be totals."""

    def __init__(
        self, state: State, plan: Plan, period: Period, window: Span | None = None, known: Rollups | None = None
    ) -> None:
        self.plan, self.given = plan, state
        if plan.grouping.summed:
            state, period = _totalled(state, plan, period, window)
        if OUTPUTS in plan.grouping.averaged:
            state = _with_outputs_as_key(state, plan)
        self.state, self.selection = state, select(state, period, plan.grouping, window, known)
        self.totals = self.totals_of(self.selection.table)
        self._averages = self._averaged() if plan.grouping.averaged else None
        self._clusters = self._clustered(plan.cluster) if plan.cluster and not self._averages else None

    @property
    def group_counts(self) -> Values | None:
        return self._averages.counts if self._averages else None

    def totals_of(self, table: Table) -> Totals:
        return Totals(table, [model.number for model in self.plan.models], self.state.spec.weight is not None)

    def is_approximate(self, calculation: Calculation) -> bool:
        return self.totals.is_approximate(calculation)

    def estimate(self, calculation: Calculation) -> Estimate:
        estimate = (
            self._averages.estimate(calculation, self.plan.level) if self._averages else self._pooled(calculation)
        )
        if estimate.interval:
            undefined = np.isnan(estimate.values)
            estimate.interval.low[undefined] = estimate.interval.high[undefined] = np.nan
            for results in estimate.interval.uncertainty.doubts.values():
                results &= ~undefined
        return estimate

    def extremes(self, calculation: Calculation) -> list[Estimate]:
        """Estimates between which the true values lie. If they are exact, there is one."""
        calculations = approximation.extremes(calculation) if self.is_approximate(calculation) else [calculation]
        return [self.estimate(each) for each in calculations]

    def _pooled(self, calculation: Calculation) -> Estimate:
        values, gaps = finish(calculation, self.totals)
        if not (self.plan.level and calculation.ratio and self.totals.holds(calculation.needs())):
            return Estimate(values, gaps, None)
        return Estimate(values, gaps, interval(calculation.ratio, self.totals, self._clusters, self.plan.level))

    def _clustered(self, cluster: str) -> tuple[Units, Totals]:
        clusters = self._within_results([cluster])
        return self._units(clusters.keys, [cluster], "cluster"), self.totals_of(clusters)

    def _averaged(self) -> Averages:
        plan, keys = self.plan, list(self.plan.grouping.averaged)
        groups = self._within_results([*keys, *filter(None, [plan.cluster])])
        if plan.cluster:
            _require_nested(groups, [_RESULT, *keys], plan.cluster, "average")
            numbers, clusters = group([groups.keys.select(_RESULT, plan.cluster)])
            units = self._units(clusters, [plan.cluster], "cluster")
        else:
            numbers, units = np.arange(groups.height), self._units(groups.keys, keys, "group")
        totals = self.totals_of(groups)
        return Averages(
            totals, units, self._by_model(numbers), len(self.totals), plan.average_weight, plan.skip_undefined
        )

    def _within_results(self, names: list[str]) -> Table:
        """The rows of each of the view's groups, by these keys. A row lies in every window that reaches it."""
        selection, grouping, spec = self.selection, self.plan.grouping, self.state.spec
        rows = selection.reached
        firsts, counts = selection.groups_of_reached(grouping.keys_of(rows, spec))
        sources = np.arange(rows.height).repeat(counts)
        keys = [grouping.key_of(rows, name, spec).gather(sources) for name in dict.fromkeys(names)]
        targets, distinct = group([pl.DataFrame([pl.Series(_RESULT, ranges(firsts, counts)), *keys])])
        return rows.regrouped(sources, targets, distinct)

    def _units(self, keys: pl.DataFrame, names: list[str], noun: str) -> Units:
        results = keys.get_column(_RESULT).cast(pl.Int64).to_numpy()
        return Units(frame_of([keys.get_column(name) for name in names], keys.height), self._by_model(results), noun)

    def _by_model(self, groups: Ints) -> Ints:
        models = len(self.plan.models)
        return (groups[:, None] * models + np.arange(models)).ravel()


def _totalled(state: State, plan: Plan, period: Period, window: Span | None) -> tuple[State, Period]:
    """A state of the totals in the period, and what is left of the period to apply to it."""
    spec, grouping = state.spec, plan.grouping
    rows = (Period(until=period.until) if window else period).rows_of(state.table, spec.time)
    kept = [name for name in (*grouping.names, *grouping.averaged, plan.cluster) if name and name != OUTPUTS]
    within = list(dict.fromkeys([*grouping.summed, *kept]))
    table = rows.rekeyed(pl.DataFrame([grouping.key_of(rows, name, spec) for name in within]))
    if plan.cluster:
        _require_nested(table, [*grouping.summed, *grouping.names, *grouping.averaged], plan.cluster, "sum_to")
    by = tuple(dict.fromkeys(name for name in kept if name != spec.time))
    totalled = replace(spec, by=by, time=spec.time if spec.time in kept else None, every=grouping.grain, weight=None)
    scored = scored_totals(table, list(totalled.keys), spec, plan.metrics, plan.level)
    since = None
    if window and grouping.grain and period.since is not None:
        since = bucket_starts(period.since, grouping.grain)
    return State(totalled, {GROUPS: scored}, provenance=state.provenance), Period(since=since)


def _with_outputs_as_key(state: State, plan: Plan) -> State:
    """One model, whose groups are each of the outputs in each of the old groups."""
    table, outputs = state.table, [model for model in state.spec.models if model.name in plan.outputs]
    groups = np.arange(table.height).repeat(table.models)
    numbers = pl.Series(OUTPUTS, np.tile(np.arange(table.models), table.height))
    as_key = Table(pl.DataFrame([numbers, *(key.gather(groups) for key in table.keys)]), 1, table.statistics)
    chosen = as_key.take(np.flatnonzero(np.isin(numbers.to_numpy(), [model.number for model in outputs])))
    return replace(state, spec=replace(state.spec, by=(OUTPUTS, *state.spec.by)), tables={GROUPS: chosen})


def _require_nested(table: Table, keys: list[str], cluster: str, option: str) -> None:
    own = [table.keys.get_column(name) for name in dict.fromkeys(keys) if name in table.keys.columns]
    if group([frame_of(own, table.height)])[1].height < table.height:
        raise OptionError(f"Each group of `{option}` must lie within one `cluster`, and {cluster!r} cuts through some.")

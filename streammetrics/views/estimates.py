"""Metrics for the results of a view: a result is one model in one of its groups."""

from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.keys.values import frame_of
from streammetrics.metrics.calculation import Calculation, Values
from streammetrics.metrics.finishing import Gap, Totals, finish
from streammetrics.metrics.intervals import Interval, Units, interval
from streammetrics.options.spans import Span
from streammetrics.state.state import State
from streammetrics.statistics.table import Table, group
from streammetrics.views.periods import Period
from streammetrics.views.plan import Plan
from streammetrics.views.selection import select


class Estimate(NamedTuple):
    values: Values  # NaN where there is none
    gaps: list[Gap]
    interval: Interval | None


class Estimator:
    def __init__(self, state: State, plan: Plan, period: Period, window: Span | None = None) -> None:
        self.state, self.plan = state, plan
        self.selection = select(state, period, plan.grouping, window)
        self.totals = self.totals_of(self.selection.table)
        self._clusters = self._clustered(plan.cluster) if plan.cluster else None

    def totals_of(self, table: Table) -> Totals:
        return Totals(table, [model.number for model in self.plan.models], self.state.spec.weight is not None)

    def estimate(self, calculation: Calculation) -> Estimate:
        values, gaps = finish(calculation, self.totals)
        if not (self.plan.level and calculation.ratio and self.totals.holds(calculation.needs())):
            return Estimate(values, gaps, None)
        low, high, uncertainty = interval(calculation.ratio, self.totals, self._clusters, self.plan.level)
        undefined = np.isnan(values)
        low[undefined] = high[undefined] = np.nan
        for results in uncertainty.doubts.values():
            results &= ~undefined
        return Estimate(values, gaps, Interval(low, high, uncertainty))

    def _clustered(self, cluster: str) -> tuple[Units, Totals]:
        rows, results = self.selection.included, self.selection.table
        keys = self.plan.grouping.keys_of(rows, self.state.spec)
        clusters = rows.rekeyed(keys.with_columns(rows.keys.get_column(cluster).alias("__cluster__")))
        # The view's own keys come first, so they get the numbers of their rows.
        own = frame_of([clusters.keys.get_column(name) for name in keys.columns], clusters.height)
        groups, models = group([results.keys, own])[0][results.height :], len(self.plan.models)
        units = Units(
            pl.DataFrame(clusters.keys.get_column("__cluster__")),
            (groups[:, None] * models + np.arange(models)).ravel(),
            "cluster",
        )
        return units, self.totals_of(clusters)

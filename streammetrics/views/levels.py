"""Forecasts whose rows were one quantile each, put together.

Such a state has the level as one more key. Every score of a whole forecast is a weighted sum over its levels, so the
table becomes one with the very statistics that a column for each quantile would have given.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.keys.values import frame_of
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.plan import intervals_on_offer, layout_for
from streammetrics.options.models import central_levels
from streammetrics.state.state import Provenance, State
from streammetrics.statistics import forecast_terms as f
from streammetrics.statistics import layout, terms
from streammetrics.statistics.contract import Statistic
from streammetrics.statistics.histograms import BIN_BITS, Histogram
from streammetrics.statistics.pairing import depends_on_forecast, difference, of_baseline, shared
from streammetrics.statistics.sums import Sum
from streammetrics.statistics.table import GROUPS, Table, group, lacking
from streammetrics.statistics.term import Term

_NO_ROW = -1
_SUMS_AGREE = 1e-11  # beyond this share, two sums of truths are not of the same rows


def with_whole_forecasts(state: State) -> State:
    spec, column = state.spec, state.spec.quantile_column
    if column not in state.table.keys.columns:
        return state
    table, notes = state.table, []
    unlevelled = table.keys.get_column(column).is_null().to_numpy()
    if unlevelled.any():
        rows = sum(table.values(count.name)[unlevelled, 0].sum() for count in layout.COUNTS)
        notes.append(f"Left out {counted(rows, 'row')} with no level in {column!r}.")
        table = table.take(np.flatnonzero(~unlevelled))
    forecasts = _Forecasts(table, column)
    whole = replace(spec, quantiles=tuple((level, column) for level in forecasts.levels))
    statistics = forecasts.of_points([term for term in layout_for(spec).terms if depends_on_forecast(term)])
    for side in (_own, shared, of_baseline, difference) if spec.baseline else (_own,):
        statistics |= forecasts.of_distributions(side, intervals_on_offer(whole))
    tables = {**state.tables, GROUPS: Table(forecasts.keys, table.models, statistics)}
    return State(whole, tables, state.parts, state.provenance + Provenance(notes=tuple(notes)))


def _own(term: Term) -> Term:
    return term


class _Forecasts:
    def __init__(self, table: Table, column: str) -> None:
        levels, places = np.unique(table.keys.get_column(column).cast(pl.Float64).to_numpy(), return_inverse=True)
        groups, self.keys = group([frame_of([key for key in table.keys if key.name != column], table.height)])
        self.levels: list[float] = levels.tolist()
        self._table = table
        # For each group and level, the table's row.
        self._rows = np.full((self.keys.height, len(levels)), _NO_ROW)
        self._rows[groups, places] = np.arange(table.height)
        self._present = self._rows != _NO_ROW

    def of_points(self, predicted: list[Term]) -> dict[str, Statistic]:
        """The median's rows stand for the forecasts. Without them another level's do, and point metrics are unknown."""
        preference = self._present * np.where(np.equal(self.levels, 0.5), 2, 1)
        groups = np.flatnonzero(self._present.any(axis=1))
        chosen = self._rows[groups, preference[groups].argmax(axis=1)] if len(groups) else groups
        points = self._table.regrouped(chosen, groups, self.keys)
        statistics = dict(points.statistics)
        statistics[terms.missing_pred.name] = Sum.of(self._missing(points).ravel())
        statistics[layout.LEVEL_SETS] = self._level_sets()
        self._forecasts = points.values(terms.weighted_rows.name)
        names = [*(term.name for term in predicted), layout.JOINT_MOMENTS, layout.ERROR_SKETCH]
        for name in (name for name in names if name in statistics):
            statistics |= self._lacking(name, [0.5], statistics)
        return statistics

    def of_distributions(self, side: Callable[[Term], Term], intervals: list[float]) -> dict[str, Statistic]:
        pinball, at_or_below = self._by_level(side(f.own_pinball)), self._by_level(side(f.own_at_or_below))
        error = self._by_level(side(terms.error))
        levels_of_each = np.maximum(self._present.sum(axis=1), 1)[:, None]
        sums: list[tuple[Term, Values, list[float]]] = [(f.crps, 2 * pinball.sum(axis=1) / levels_of_each, [])]
        for i, level in enumerate(self.levels):
            sums.append((f.of_quantile(terms.pinball, level), pinball[:, i], [level]))
            sums.append((f.of_quantile(f.at_or_below, level), at_or_below[:, i], [level]))
        for percent in intervals:
            ends = list(central_levels(percent))
            low, high = map(self.levels.index, ends)
            sums.append((f.of_interval(f.covered, percent), self._covered(side, low, high), ends))
            sums.append((f.of_interval(f.width, percent), error[:, high] - error[:, low], ends))
            sums.append((f.of_interval(f.winkler, percent), (pinball[:, low] + pinball[:, high]) / ends[0], ends))
        statistics: dict[str, Statistic] = {}
        for term, values, levels in sums:
            statistics[side(term).name] = Sum.of(values.ravel())
            statistics |= self._lacking(side(term).name, levels, statistics)
        return statistics

    def _missing(self, points: Table) -> Values:
        """The fewest forecasts that can be incomplete: a level's value is missing, or the median has no row at all."""
        scored, lacking_a_value = (terms.weighted_rows, terms.weightless_rows), self._by_level(terms.missing_pred)
        with_a_truth = (lacking_a_value + sum(map(self._by_level, scored))).max(axis=1, initial=0)
        lacking_a_row = with_a_truth - sum(points.values(count.name) for count in scored)
        missing: Values = np.maximum(lacking_a_value.max(axis=1, initial=0), lacking_a_row)
        return missing

    def _covered(self, side: Callable[[Term], Term], low: int, high: int) -> Values:
        """A truth between ends that cross counts as -1, as its forecast's rows are not known. No share is below 0."""
        if side is difference:
            return self._covered(shared, low, high) - self._covered(of_baseline, low, high)
        at_or_below, below = self._by_level(side(f.own_at_or_below)), self._by_level(side(f.own_below))
        return np.maximum(at_or_below[:, high] - below[:, low], 0)

    def _by_level(self, term: Term) -> Values:
        """By group, level and model."""
        values = self._table.values(term.name)
        with_blank_row: Values = np.vstack([values, np.zeros(self._table.models)])
        return with_blank_row.take(self._rows, axis=0)

    def _lacking(self, name: str, levels: list[float], held: dict[str, Statistic]) -> dict[str, Statistic]:
        has_all = self._present[:, np.isin(self.levels, levels)].sum(axis=1) == len(levels)
        if has_all.all():
            return {}
        rows = Sum.of((self._forecasts * ~has_all[:, None]).ravel())
        earlier = held.get(lacking(name))
        return {lacking(name): Sum.of(rows.values + earlier.values) if isinstance(earlier, Sum) else rows}

    def _level_sets(self) -> Histogram:
        """A bin for each set of levels. A group whose levels differ in their counts or truths gets a second one."""
        counted_rows = [terms.weighted_rows, shared(terms.weighted_rows)]
        counts = np.stack([self._by_level(term) for term in counted_rows if term.name in self._table.statistics])
        below_the_most = counts < counts.max(axis=2, keepdims=True, initial=0)
        truths = self._by_level(terms.absolute_truth)
        other_truths = truths < truths.max(axis=1, keepdims=True, initial=0) * (1 - _SUMS_AGREE)
        is_uneven = np.ravel(((below_the_most.any(axis=0) | other_truths) & self._present[:, :, None]).any(axis=1))
        sets = 1 + np.unique(self._present, axis=0, return_inverse=True)[1].ravel()
        occupied = np.flatnonzero(counts[0].any(axis=1))
        own_sets = occupied << BIN_BITS | sets[occupied // self._table.models]
        entries = np.append(own_sets, np.flatnonzero(is_uneven) << BIN_BITS)
        return Histogram.of(entries, np.ones(len(entries)), len(is_uneven))

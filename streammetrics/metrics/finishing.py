"""Metric values from a table, with NaN and a reason wherever one is undefined."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.metrics.calculation import Calculation, Extract, Flags, Total, Undefined, Values, no
from streammetrics.statistics import terms
from streammetrics.statistics.layout import Need, name_of
from streammetrics.statistics.sketches import Sketch
from streammetrics.statistics.table import Table, lacking

NO_ROWS = no(terms.weighted_rows, "no row has a truth, a prediction and a weight above zero")
UNKNOWN = Undefined((), bool, "some of its rows were accumulated without it")
_OVERFLOW = Undefined((), bool, "its arithmetic overflows float64", "a rescaled column (see `derive`)")


class Totals:
    """A table's statistics, each as one value for every group and chosen model."""

    def __init__(self, table: Table, models: Sequence[int], weighted: bool) -> None:
        self.table, self.models, self._weighted = table, list(models), weighted
        self._has_every_model = self.models == list(range(table.models))
        self._known: dict[Total, Values] = {}

    def __len__(self) -> int:
        return self.table.height * len(self.models)

    def __getitem__(self, total: Total) -> Values:
        if (values := self._known.get(total)) is None:
            if isinstance(total, Extract):
                values = total.read(self.table.statistics[total.statistic], self._weighted)
            else:
                values = self.table.values(total.name)
            values = self._known[total] = self._chosen(values)
        return values

    @functools.cached_property
    def lack_rows(self) -> Flags:
        return np.equal(self[terms.weighted_rows], 0)

    @property
    def n(self) -> Values:
        return self[terms.weighted_rows] + self[terms.weightless_rows]

    def holds(self, needs: Iterable[Need]) -> bool:
        return all(name_of(need) in self.table.statistics for need in needs)

    def unknown(self, needs: Iterable[Need]) -> Flags:
        """Where one of these statistics has not seen all the rows."""
        unknown = np.zeros(len(self), dtype=np.bool_)
        for name in map(name_of, needs):
            if name not in self.table.statistics:
                return ~np.zeros_like(unknown)
            if lacking(name) in self.table.statistics:
                unknown |= self._chosen(self.table.values(lacking(name))) > 0
        return unknown

    def is_approximate(self, calculation: Calculation) -> bool:
        statistics = (self.table.statistics.get(name_of(need)) for need in calculation.needs())
        return any(isinstance(statistic, Sketch) and not statistic.exact for statistic in statistics)

    def _chosen(self, values: Any) -> Values:
        by_model: Values = values.reshape(-1, self.table.models)
        return (by_model if self._has_every_model else by_model[:, self.models]).ravel()


class Gap(NamedTuple):
    """Results in which a metric has no value, for one reason."""

    case: Undefined
    results: Flags
    counts: Values  # of the rows or groups at fault, in each result
    noun: str = "row"
    skipped: bool = False  # those groups were left out of an average, which still has a value


def finish(calculation: Calculation, totals: Totals) -> tuple[Values, list[Gap]]:
    gaps: list[Gap] = []
    defined = np.ones(len(totals), dtype=np.bool_)

    def rule_out(case: Undefined, applies: Any) -> None:
        if np.count_nonzero(applies) and np.count_nonzero(results := defined & applies):
            left_out = totals[terms.missing_true] + totals[terms.missing_pred] if case is NO_ROWS else 0
            gaps.append(Gap(case, results, totals[case.rows] if case.rows else totals.n + left_out))
            defined[results] = False

    rule_out(NO_ROWS, totals.lack_rows)
    rule_out(UNKNOWN, totals.unknown(calculation.needs()))
    if not totals.holds(calculation.needs()):
        return np.full(len(totals), np.nan), gaps
    with np.errstate(all="ignore"):
        sums = [totals[total] for total in calculation.totals]
        values = np.array(calculation.finish(*sums))
        for case in calculation.undefined:
            rule_out(case, case.test(*(totals[total] for total in case.totals)))
    rule_out(_OVERFLOW, ~functools.reduce(np.logical_and, map(np.isfinite, [values, *sums])))
    if gaps:
        values[~defined] = np.nan
    return values, gaps

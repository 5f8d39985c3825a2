"""Metric values from a table, with NaN and a note wherever one is undefined."""

import numpy as np
from numpy.typing import NDArray

from streammetrics.errors import counted
from streammetrics.metrics.calculation import Input, Quantile, Undefined, Values, no
from streammetrics.metrics.catalogue import Metric
from streammetrics.statistics import terms
from streammetrics.statistics.table import Table

_NO_WEIGHT = no(terms.weighted_rows, "no row has a truth, a prediction and a weight above zero")


class Totals:
    """A table's statistics, each as one value for every group and chosen pair."""

    def __init__(self, table: Table, pairs: list[int], weighted: bool) -> None:
        self._table, self._pairs, self._weighted = table, pairs, weighted
        self._known: dict[Input, Values] = {}

    def __getitem__(self, item: Input) -> Values:
        if item not in self._known:
            table = self._table
            if isinstance(item, Quantile):
                flat = table.sketch.quantiles(len(table.values) * table.pairs, item.level, not self._weighted)
                values = flat.reshape(-1, table.pairs)
            else:
                values = table.statistic(item if isinstance(item, str) else item.name)
            self._known[item] = (values if self._pairs == list(range(table.pairs)) else values[:, self._pairs]).ravel()
        return self._known[item]

    @property
    def n(self) -> Values:
        return self[terms.weighted_rows] + self[terms.weightless_rows]


def finish(metric: Metric, totals: Totals, notes: list[str]) -> Values:
    calculation = metric.calculation
    with np.errstate(all="ignore"):
        inputs = [totals[item] for item in calculation.inputs]
        values = np.array(calculation.finish(*inputs))
        defined = np.ones(len(values), dtype=np.bool_)
        for case in (_NO_WEIGHT, *calculation.undefined):
            hit = defined & case.test(*(totals[item] for item in case.inputs))
            _explain("Every metric" if case is _NO_WEIGHT else metric.name, case, hit, totals, notes)
            defined &= ~hit
    overflow = defined & ~np.isfinite([values, *inputs]).all(axis=0)
    too_large = Undefined((), bool, "its arithmetic overflows float64", "a rescaled column (see `derive`)")
    _explain(metric.name, too_large, overflow, totals, notes)
    values[overflow | ~defined] = np.nan
    return values


def _explain(subject: str, case: Undefined, hit: NDArray[np.bool_], totals: Totals, notes: list[str]) -> None:
    if not hit.any():
        return
    left_out = totals[terms.missing_true] + totals[terms.missing_pred] if case is _NO_WEIGHT else 0
    rows = (totals[case.rows] if case.rows else totals.n + left_out)[hit].sum()
    scope = f" in {hit.sum():,} of {len(hit):,} results" if len(hit) > 1 else ""
    advice = f" Use {case.instead} instead." if case.instead else ""
    note = f"{subject} is undefined{scope}, because {case.cause} ({counted(rows, 'row')}).{advice}"
    if note not in notes:
        notes.append(note)

"""All that is known of one pair of columns over the rows in view."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streammetrics.explain.finding import Finding, plain
from streammetrics.explain.histograms import Histograms
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.catalogue import ALSO_IN_DEFAULT_STATE, DEFAULTS, metric
from streammetrics.metrics.finishing import Totals, finish
from streammetrics.statistics import terms
from streammetrics.statistics.table import Table
from streammetrics.statistics.worst import WorstRow
from streammetrics.text import printable
from streammetrics.views.sheet import Sheet

FEW_ROWS = 30  # fewer are too few to judge
# A state does not know how uneven its weights are, so this many weighted rows count as one when ruling out chance.
_WEIGHTED_ROWS_TO_ONE = 4


@dataclass(frozen=True)
class Profile:
    pair: int
    truth: str
    model: str
    alone: bool  # the only pair in view
    weighted: bool
    shown: frozenset[str]  # the metrics that the user sees
    rows: int  # with weight
    weight: float
    zero_truths: int
    truth_spread: float  # the standard deviation
    scores: dict[str, float]  # NaN if undefined or not held
    histograms: Histograms | None
    worst: list[WorstRow]

    def __getitem__(self, name: str) -> float:
        return self.scores[name]

    def independent(self, rows: Any) -> Any:
        """How many equal rows these are worth."""
        return rows / _WEIGHTED_ROWS_TO_ONE if self.weighted else rows

    def finding(
        self, kind: str, title: str, message: str, *, alarm: bool = False, of_truth: bool = False, **evidence: Any
    ) -> Finding:
        """A finding about this model, or about its truth."""
        subject = {"y_true": self.truth} if of_truth else {"y_true": self.truth, "y_pred": self.model}
        lead = "" if self.alone or of_truth else f"{self.model}: "
        return Finding(kind, title, printable(lead + message), plain(subject | evidence), alarm)


def profiles(sheet: Sheet) -> list[Profile]:
    """One for each pair in view that has a scored row."""
    spec, pairs, rows = sheet.state.spec, sheet.outline.pairs, sheet.selection.included
    if not len(rows.values):
        return []
    table, weighted = rows.rekeyed(pl.DataFrame()), spec.weight is not None
    totals, values = Totals(table, pairs, weighted), scores(sheet, table, DEFAULTS + ALSO_IN_DEFAULT_STATE)
    zeros = totals[terms.zero_truths] if terms.zero_truths in table.layout.needs else np.zeros(len(pairs))
    return [
        Profile(
            pair,
            *spec.pairs[pair],
            alone=len(pairs) == 1,
            weighted=weighted,
            shown=frozenset(each.name for each in sheet.outline.metrics),
            rows=int(totals[terms.weighted_rows][i]),
            weight=totals[terms.weight][i],
            zero_truths=int(zeros[i]),
            truth_spread=np.sqrt(totals["truth_spread"][i] / totals[terms.weight][i]),
            scores={name: column[i] for name, column in values.items()},
            histograms=Histograms.of(table.histograms, pair),
            worst=[row for row in table.worst if row.pair == pair],
        )
        for i, pair in enumerate(pairs)
        if totals[terms.weighted_rows][i]
    ]


def scores(sheet: Sheet, table: Table, names: Iterable[str]) -> dict[str, Values]:
    """Metrics for each of a table's groups and each pair in view. NaN where undefined, or not held."""
    pairs = sheet.outline.pairs
    totals = Totals(table, pairs, sheet.state.spec.weight is not None)
    return {
        each.name: finish(each, totals, [])
        if table.layout.needs.issuperset(each.calculation.needs(False))
        else np.full(len(table.values) * len(pairs), np.nan)
        for each in map(metric, names)
    }

"""All that is known of one model over the rows in view."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streammetrics.explain.finding import Finding, as_strict_json
from streammetrics.explain.histograms import Histograms
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.catalogue import ALSO_IN_DEFAULT_STATE, DEFAULTS, TRUTH_SPREAD
from streammetrics.metrics.finishing import finish
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import first_loss
from streammetrics.statistics import terms
from streammetrics.statistics.layout import WORST_ROWS
from streammetrics.statistics.table import ALL_ROWS, Table
from streammetrics.statistics.worst import WorstRow
from streammetrics.text import printable
from streammetrics.views.grouping import Grouping
from streammetrics.views.scores import Scores

FEW_ROWS = 30  # fewer are too few to judge
# A state does not know how uneven its weights are, so this many weighted rows count as one when ruling out chance.
_WEIGHTED_ROWS_TO_ONE = 4


@dataclass(frozen=True)
class Profile:
    number: int  # the model's
    truth: str
    model: str
    alone: bool  # the only model in view
    grouped: bool  # the table has no row for all the rows in view
    pooled: bool  # the table has averages or totals, which these figures are not
    probabilistic: bool
    quantile_loss: str | None  # the pinball loss that was asked for, if the model is meant to aim off the middle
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
        self,
        kind: str,
        title: str,
        message: str,
        *,
        alarm: bool = False,
        of_truth: bool = False,
        overall: bool = True,
        **evidence: Any,
    ) -> Finding:
        """A finding about this model, or about its truth. It is not `overall` if it names its own rows."""
        subject = {"y_true": self.truth} if of_truth else {"y_true": self.truth, "y_pred": self.model}
        whose = "" if self.alone or of_truth else self.model
        scope = "over all rows" if overall and self.grouped else ""
        if self.pooled and kind != "recommendation":
            scope = "with all rows pooled" if overall else "with rows pooled"
        if lead := ", ".join(filter(None, [whose, scope if whose else scope.capitalize()])):
            message = f"{lead}: {message}"
        return Finding(kind, title, printable(message), as_strict_json(subject | evidence), alarm)


def profiles(scores: Scores, pooled: bool = False) -> list[Profile]:
    """One for each model in view that has a scored row. The scores are `pooled` if the user's view is not."""
    state, rows, models = scores.state, scores.selection.included, scores.plan.models
    if not rows.height:
        return []
    table = scores.selection.rollups.by(Grouping(()))
    totals, values = scores.estimator.totals_of(table), measure(scores, table, DEFAULTS + ALSO_IN_DEFAULT_STATE)
    zeros = totals[terms.zero_truths] if totals.holds([terms.zero_truths]) else np.zeros(len(models))
    whole = state.tables.get(ALL_ROWS) if rows.height == state.table.height else None
    worst: Any = whole and whole.statistics[WORST_ROWS]
    return [
        Profile(
            model.number,
            model.truth,
            model.name,
            alone=len(models) == 1,
            grouped=bool(scores.plan.grouping.names),
            pooled=pooled,
            probabilistic=state.spec.is_probabilistic,
            quantile_loss=_quantile_loss(scores),
            weighted=state.spec.weight is not None,
            shown=frozenset(each.name for each in scores.plan.metrics),
            rows=int(totals[terms.weighted_rows][i]),
            weight=totals[terms.weight][i],
            zero_truths=int(zeros[i]),
            truth_spread=np.sqrt(totals[TRUTH_SPREAD][i] / totals[terms.weight][i]),
            scores={name: column[i] for name, column in values.items()},
            histograms=Histograms.of(whole, model.number) if whole else None,
            worst=worst.cells[model.number] if whole else [],
        )
        for i, model in enumerate(models)
        if totals[terms.weighted_rows][i]
    ]


def _quantile_loss(scores: Scores) -> str | None:
    spec = scores.state.spec
    loss = None if spec.is_probabilistic else first_loss(scores.plan.metrics, spec)
    return loss.name if loss and loss.definition.stem == "pinball" and float(loss.argument) != 0.5 else None


def measure(scores: Scores, table: Table, names: Iterable[str]) -> dict[str, Values]:
    """Metrics for each of a table's groups and each model in view. NaN where undefined, or not held."""
    totals = scores.estimator.totals_of(table)
    return {name: finish(metric(name).calculation, totals)[0] for name in names}

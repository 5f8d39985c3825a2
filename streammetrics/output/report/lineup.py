"""Which models and metrics lead the page, and in what order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.definition import HIGHER, LOWER, Metric
from streammetrics.metrics.differences import baseline_of, can_be_paired
from streammetrics.metrics.plan import first_loss
from streammetrics.views.notes import lacking_baseline, share_their_rows
from streammetrics.views.scores import Scores

_HEADLINES = 4
# The defaults that lead, with a meaning for readers who do not know them.
_MEANINGS = {
    "mae": "average miss",
    "rmse": "large misses count more",
    "r2": "share of variance explained",
    "bias": "average over-prediction",
    "wape": "miss as a share of the truth",
    "mape": "average percentage miss",
}


@dataclass(frozen=True)
class Lineup:
    """A model is known by its place among those in view, which is its row of `overall`."""

    overall: Scores
    headlines: list[Metric]  # the first is the lead, by which things are ranked
    names: list[str]
    order: list[int]  # best first, if they are ranked
    ranked: bool

    @classmethod
    def of(cls, scores: Scores) -> Lineup:
        overall, models = scores.overall(), scores.plan.models
        headlines = _headlines(overall)
        one_truth = len({model.truth for model in models}) == 1
        names = [model.name if one_truth else f"{model.name} for {model.truth}" for model in models]
        # Different outputs have different units, and are not rivals.
        rivals = len(models) > 1 and one_truth and share_their_rows(scores.selection.included, models)
        losses = badness(headlines[0], values_of(overall, headlines[0]))
        ranked = rivals and not np.isnan(losses).all()
        order = np.argsort(losses, kind="stable").tolist() if ranked else list(range(len(models)))
        return cls(overall, headlines, names, order, ranked)

    @property
    def lead(self) -> Metric:
        return self.headlines[0]

    @property
    def first(self) -> int:
        return self.order[0]

    @property
    def has_one_baseline(self) -> bool:
        """Whether the baseline was scored on just the rows of every model, and so can stand in line with them."""
        if not (self.overall.state.spec.baseline and (self.ranked or len(self.order) == 1)):
            return False
        return not lacking_baseline(self.overall.estimator.totals).any()

    def rows_of(self, scores: Scores, place: int) -> Ints:
        """The rows of a view's frame that belong to one model."""
        return np.arange(place, scores.frame.height, len(self.names))


def has_chosen_metrics(scores: Scores) -> bool:
    return bool(scores.view.metrics or scores.state.spec.metrics)


def meaning(metric: Metric) -> str:
    better = metric.definition.better
    return _MEANINGS.get(metric.name, f"{better} is better" if better in (LOWER, HIGHER) else "")


def values_of(scores: Scores, metric: Metric) -> Values:
    values: Values = scores.frame[metric.name].to_numpy()
    return values


def baseline_values(scores: Scores, metric: Metric) -> Values | None:
    """The baseline's own score in each result, on the rows that it shares with the model."""
    if not (scores.state.spec.baseline and can_be_paired(metric.calculation)):
        return None
    values = scores.estimator.estimate(baseline_of(metric.calculation)).values
    return None if np.isnan(values).all() else values


def badness(metric: Metric, values: Values) -> Values:
    """Larger is worse. NaN throughout, for a metric that is neither good nor bad."""
    by_direction = {LOWER: values, HIGHER: -values, "nearer zero": np.abs(values)}
    return by_direction.get(metric.definition.better, np.full(len(values), np.nan))


def _headlines(overall: Scores) -> list[Metric]:
    """The user's first metrics, or the most telling of the defaults. The verdict's loss leads."""
    metrics = overall.plan.metrics
    if not has_chosen_metrics(overall):
        metrics = [each for name in _MEANINGS for each in metrics if each.name == name] or metrics
    defined = [each for each in metrics if overall.frame[each.name].is_not_null().any()] or metrics
    loss = first_loss(defined)
    directed = [each for each in defined if each.definition.better in (LOWER, HIGHER)]
    lead = next((each for each in defined if loss and each.name == loss.name), (directed or defined)[0])
    return [lead, *(each for each in defined if each is not lead)][:_HEADLINES]

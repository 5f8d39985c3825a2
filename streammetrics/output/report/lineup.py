"""Which models and metrics lead the page, and in what order."""

from dataclasses import dataclass, replace

import numpy as np

from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.definition import HIGHER, LOWER, Metric
from streammetrics.metrics.differences import baseline_of, can_be_paired
from streammetrics.metrics.ranking import as_loss, can_be_ranked
from streammetrics.views.notes import lacking_baseline
from streammetrics.views.scores import Scores
from streammetrics.views.standings import standings
from streammetrics.views.verdict import asked_loss

_HEADLINES = 4
# The defaults that lead, with a meaning for readers who do not know them.
_MEANINGS = {
    "mae": "average miss",
    "crps": "average miss of the whole forecast",
    "coverage": "share of truths in the interval",
    "rmse": "large misses count more",
    "r2": "share of variance explained",
    "bias": "average over-prediction",
    "wape": "miss as a share of the truth",
    "mape": "average percentage miss",
    "mase": "miss beside the naive forecast's",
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
        names = [model.name if scores.plan.has_one_truth else f"{model.name} for {model.truth}" for model in models]
        if not (found := standings(scores)):
            return cls(overall, _headlines(overall, asked_loss(scores)), names, list(range(len(models))), False)
        order = [models.index(model) for tied in found[0].places for model in tied]
        return cls(overall, _headlines(overall, found[0].metric), names, order, True)

    def for_rows(self, pooled: Scores) -> Lineup:
        """For the same rows, neither totalled nor averaged. The models keep their order, and so their colours."""
        own = Lineup.of(pooled)
        return replace(own, order=self.order) if own.names == self.names else own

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
    return _MEANINGS.get(metric.definition.stem, f"{better} is better" if better in (LOWER, HIGHER) else "")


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
    return as_loss(metric, values) if can_be_ranked(metric) else np.abs(values - aim_of(metric))


def aim_of(metric: Metric) -> float:
    """The share that a calibrated forecast would give, or NaN for other metrics."""
    if metric.definition.stem == "coverage":
        return float(metric.argument.removesuffix("%")) / 100
    return float(metric.argument) if metric.definition.stem == "calibration" else np.nan


def _headlines(overall: Scores, deciding: Metric | None) -> list[Metric]:
    """The user's first metrics, or the most telling of the defaults. That which decides the verdict leads."""
    shown = overall.plan.metrics
    metrics = shown if has_chosen_metrics(overall) else list(filter(None, map(_by_stem(shown).get, _MEANINGS)))
    metrics = [each for each in shown if deciding and each.name == deciding.name] + (metrics or shown)
    defined = {each.name: each for each in metrics if overall.frame[each.name].is_not_null().any()}
    metrics = list(defined.values()) or metrics[:1]
    lead = next((each for each in metrics if each.definition.better in (LOWER, HIGHER)), metrics[0])
    return [lead, *(each for each in metrics if each is not lead)][:_HEADLINES]


def _by_stem(metrics: list[Metric]) -> dict[str, Metric]:
    """Of several intervals, the nearest to 80% stands for all."""
    farthest_first = sorted(metrics, key=lambda each: -np.nan_to_num(abs(aim_of(each) - 0.8)))
    return {each.definition.stem: each for each in farthest_first}

"""Whether each model beats the baseline, over all the rows in view."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from streammetrics.errors import counted
from streammetrics.metrics.definition import Metric
from streammetrics.metrics.differences import baseline_of
from streammetrics.metrics.names import difference_metric, metric
from streammetrics.metrics.plan import USUAL_LOSSES, first_loss
from streammetrics.options.models import Model
from streammetrics.statistics import terms
from streammetrics.text import printable
from streammetrics.views.notes import lacking_baseline
from streammetrics.views.plan import can_give
from streammetrics.views.scores import Scores
from streammetrics.views.wording import number, percent

BETTER, WORSE, MIXED, UNCLEAR, NO_VERDICT = "better", "worse", "mixed", "no clear difference", "no verdict"


class Verdict(NamedTuple):
    model: Model
    word: str
    sentence: str


class _Effect(NamedTuple):
    """One model against its baseline, on one loss. NaN is unknown."""

    loss: Metric
    difference: float
    baseline: float
    low: float
    high: float
    doubts: list[str]
    gap: str  # why there is no difference, if there is none


def verdicts(scores: Scores) -> list[Verdict]:
    if not scores.state.spec.baseline:
        return []
    losses = _losses(scores)
    overall = scores.overall(metrics=tuple(difference_metric(loss).name for loss in losses), reference=None)
    totals = overall.estimator.totals
    with_truth = totals.n + totals[terms.missing_pred]
    covered = totals.n - lacking_baseline(totals)
    found, noun = [], "total" if scores.view.sum_to else "row"
    by_model = zip(*(_effects(overall, loss) for loss in losses), strict=True)
    for i, (model, effects) in enumerate(zip(overall.plan.models, by_model, strict=True)):
        word, said = _judged(effects, overall.plan.level, covered[i], with_truth[i], noun)
        found.append(Verdict(model, word, printable(f"{model.name} against {model.baseline}: {said}")))
    return found


def asked_loss(scores: Scores) -> Metric | None:
    """The first loss among the metrics that the user chose, or wrote."""
    spec, metrics = scores.state.spec, scores.plan.metrics
    chosen = metrics if scores.view.metrics or spec.metrics else [own for own in metrics if own.name in dict(spec.loss)]
    return first_loss(chosen, spec)


def _losses(scores: Scores) -> list[Metric]:
    """The first loss that was asked for, or else mae and mse together."""
    state = scores.estimator.state
    asked = asked_loss(scores)
    if asked and can_give(state, difference_metric(asked)):
        return [asked]
    return [loss for loss in map(metric, USUAL_LOSSES) if can_give(state, difference_metric(loss))]


def _effects(overall: Scores, loss: Metric) -> Iterator[_Effect]:
    difference = overall.estimator.estimate(difference_metric(loss).calculation)
    baselines, interval = overall.estimator.estimate(baseline_of(loss.calculation)).values, difference.interval
    for i, value in enumerate(difference.values):
        low, high = (interval.low[i], interval.high[i]) if interval else (math.nan, math.nan)
        doubts = [cause for cause, results in interval.uncertainty.doubts.items() if results[i]] if interval else []
        gap = next((gap.case.cause for gap in difference.gaps if gap.results[i] and not gap.skipped), "")
        yield _Effect(loss, value, baselines[i], low, high, doubts, gap)


def _judged(
    effects: tuple[_Effect, ...], level: float | None, covered: float, with_truth: float, noun: str
) -> tuple[str, str]:
    known = [effect for effect in effects if not math.isnan(effect.difference)]
    if not known:
        return NO_VERDICT, f"there is no verdict on {effects[0].loss.name}, because {effects[0].gap}."
    sure = not any(math.isnan(effect.low) for effect in known)
    better = any((effect.high if sure else effect.difference) < 0 for effect in known)
    worse = any((effect.low if sure else effect.difference) > 0 for effect in known)
    word = {(True, True): MIXED, (True, False): BETTER, (False, True): WORSE, (False, False): UNCLEAR}[better, worse]
    opening = f"{word}." if sure else f"{'no difference' if word == UNCLEAR else word} on these rows."
    if sure and covered < with_truth:
        opening = f"{word} on the {noun}s that both predict."
    sentences = [opening, *(_size(effect, level if sure else None) for effect in known)]
    sentences.append(_coverage(covered, with_truth, noun))
    if not level:
        sentences.append("With `ci`, an interval shows whether that could be chance.")
    sentences += [f"Take care: {cause}." for cause in dict.fromkeys(*e.doubts for e in known)]
    return word, " ".join(sentences)


def _size(effect: _Effect, level: float | None) -> str:
    def spell(value: float) -> str:
        return f"{number(100 * value, 4)} points" if effect.loss.percent else number(value, 4)

    share = f" ({percent(abs(effect.difference / effect.baseline))})" if effect.baseline else ""
    size = f"{spell(abs(effect.difference))}{share} {'higher' if effect.difference > 0 else 'lower'}"
    said = f"Its {effect.loss.name} is {size if effect.difference else 'the same'}"
    if level:
        said += f"; the {100 * level:g}% interval of the difference is {spell(effect.low)} to {spell(effect.high)}"
    return f"{said}."


def _coverage(covered: float, with_truth: float, noun: str) -> str:
    if covered == with_truth:
        return f"This covers all {noun}s with a truth ({with_truth:,.0f}, or 100%)."
    share = percent(covered / with_truth)
    return f"This covers only {covered:,.0f} of the {counted(with_truth, noun)} with a truth ({share})."

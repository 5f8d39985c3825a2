"""Several models in order, over all the rows in view."""

from typing import NamedTuple

import numpy as np

from streammetrics.metrics.definition import Metric
from streammetrics.metrics.plan import USUAL_LOSSES
from streammetrics.metrics.ranking import can_be_ranked, ranks
from streammetrics.options.models import Model
from streammetrics.views.rivals import share_their_rows
from streammetrics.views.scores import Scores
from streammetrics.views.verdict import asked_loss


class Standing(NamedTuple):
    metric: Metric
    places: list[list[Model]]  # best first; those that tie share a place

    @property
    def order(self) -> str:
        return ", ".join(" = ".join(model.name for model in tied) for tied in self.places)


def standings(scores: Scores) -> list[Standing]:
    """By the loss that a verdict would be on. Empty unless the models share a truth and their rows."""
    models = scores.plan.models
    if len(models) < 2 or not scores.plan.has_one_truth:
        return []
    if not share_their_rows(scores.selection.included, models):
        return []
    metrics = _deciding(scores)
    if not metrics:
        return []
    overall, found = scores.overall(metrics=tuple(own.name for own in metrics), reference=None), []
    for own in metrics:
        values = overall.frame[own.name].to_numpy()
        if not np.isnan(values).any():
            places = ranks(own, values[None])[0]
            tied = [[models[i] for i in np.flatnonzero(places == place)] for place in sorted(set(places))]
            found.append(Standing(own, tied))
    return found


def in_words(found: list[Standing]) -> list[str]:
    by_order: dict[str, list[str]] = {}
    for standing in found:
        by_order.setdefault(standing.order, []).append(standing.metric.name)
    return [
        f"Best first, by {' and '.join(names)} over all rows in view: {order}." for order, names in by_order.items()
    ]


def _deciding(scores: Scores) -> list[Metric]:
    shown, loss = scores.plan.metrics, asked_loss(scores)
    if loss and any(own.name == loss.name for own in shown):
        return [loss]
    usual = [own for name in USUAL_LOSSES for own in shown if own.name == name]
    return usual or [own for own in shown if can_be_ranked(own)][:1]

"""Models set against each other within each group."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streammetrics.errors import OptionError
from streammetrics.metrics.calculation import Calculation, Values
from streammetrics.metrics.definition import HIGHER, LOWER, NEARER_ZERO, Metric

_AS_LOSS: dict[str, Callable[[Values], Values]] = {LOWER: np.positive, HIGHER: np.negative, NEARER_ZERO: np.abs}
_TIE = 1e-12  # the accuracy of a metric


def can_be_ranked(metric: Metric) -> bool:
    return metric.definition.better in _AS_LOSS


def as_loss(metric: Metric, values: Values) -> Values:
    """So that lower is better."""
    return _AS_LOSS[metric.definition.better](values)


def ranks(metric: Metric, values: Values) -> Values:
    """With a column for each model. The best is 1, and ties share the mean of their ranks."""
    losses = as_loss(metric, values)
    found = np.full(losses.shape, 0.5)  # a model ties with itself
    for rival in losses.T:
        tied = np.isclose(losses, rival[:, None], rtol=_TIE, atol=0)
        found += np.where(tied, 0.5, losses > rival[:, None])
    return found


def mean_rank(metric: Metric) -> Calculation:
    if not can_be_ranked(metric) or metric.calculation.contest:
        raise OptionError(f"Models cannot be ranked by {metric.name}. Choose a loss or a score, such as mae.")
    return replace(metric.calculation, ratio=None, contest=lambda values: ranks(metric, values))


def win_rate(metric: Metric) -> Calculation:
    def share_won(values: Values) -> Values:
        models: int = values.shape[1]
        return (models - ranks(metric, values)) / (models - 1)

    return replace(mean_rank(metric), contest=share_won)

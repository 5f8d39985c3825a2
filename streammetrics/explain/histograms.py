"""What the overall histograms say. A bin stands for its middle, so all of it is approximate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streammetrics.metrics.calculation import Values
from streammetrics.statistics.binning import residuals_of, truths_and_errors_of
from streammetrics.statistics.layout import RESIDUALS, TRUTHS_BY_ERRORS
from streammetrics.statistics.table import Table


class Band(NamedTuple):
    """The rows whose truth lies in a range."""

    low: float
    high: float
    share: float  # of all weight
    mae: float
    wape: float


@dataclass(frozen=True)
class Histograms:
    errors: Values
    error_weights: Values
    # The joint histogram has coarser errors. Both kinds of weight add up to 1.
    truths: Values
    truth_errors: Values
    truth_weights: Values

    @classmethod
    def of(cls, table: Table, model: int) -> Histograms | None:
        kept: Any = table.statistics
        (bins, weights), (joint_bins, joint) = kept[RESIDUALS].of_cell(model), kept[TRUTHS_BY_ERRORS].of_cell(model)
        errors, (truths, coarse) = residuals_of(bins), truths_and_errors_of(joint_bins)
        if not (len(errors) and np.isfinite(errors).all() and np.isfinite(weights.sum())):
            return None
        return cls(errors, weights / weights.sum(), truths, coarse, joint / joint.sum())

    def tail_share(self, fraction: float) -> float:
        """The share of squared error in the worst fraction of the weight."""
        order = np.argsort(-np.abs(self.errors))
        weights, squares = self.error_weights[order], (self.errors[order] / self.errors[order[0]]) ** 2
        inside = np.clip(fraction - (weights.cumsum() - weights), 0, weights)
        return float(inside @ squares / (weights @ squares))

    def below(self, size: float) -> tuple[float, float]:
        """The shares of weight and of percentage error in the truths that are nearer zero than this, but not zero."""
        nonzero = self.truths != 0
        sizes, weights = np.abs(self.truths[nonzero]), self.truth_weights[nonzero]
        relative = weights * np.abs(self.truth_errors[nonzero]) / sizes
        return float(weights[sizes < size].sum() / weights.sum()), float(relative[sizes < size].sum() / relative.sum())

    def positive_range(self, tail: float) -> tuple[float, float] | None:
        """The range of the positive truths without both tails. None if any truth is negative, or all are zero."""
        positive = self.truths > 0
        if not positive.any() or self.truths.min() < 0:
            return None
        low, high = quantiles(self.truths[positive], self.truth_weights[positive], [tail, 1 - tail])
        return float(low), float(high)

    def bands(self, most: int) -> list[Band]:
        """Ranges of the truth with about equal weight. Fewer, where a few bins hold it all."""
        cuts = np.unique(quantiles(self.truths, self.truth_weights, np.arange(1, most) / most))
        numbers, bands = cuts.searchsorted(self.truths), []
        for band in np.unique(numbers):
            truths, errors, weights = (x[numbers == band] for x in (self.truths, self.truth_errors, self.truth_weights))
            reach, error, size = half_widths(truths), weights @ np.abs(errors), weights @ np.abs(truths)
            low, high, weight = (truths - reach).min(), (truths + reach).max(), weights.sum()
            bands.append(Band(low, high, weight, error / weight, error / size if size else np.nan))
        return bands


def quantiles(values: Values, weights: Values, levels: Values | list[float]) -> Values:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    # The allowance keeps an exact tie on one side, whatever the order in which weights were summed.
    found: Values = values[order][reached.searchsorted(np.asarray(levels) * reached[-1] * (1 - 1e-9))]
    return found


def half_widths(middles: Values) -> Values:
    """How far each bin reaches from its middle, which is the worth of the middle's lowest set bit."""
    bits = np.abs(middles).view(np.int64)
    reach: Values = np.abs(middles) - (bits & (bits - 1)).view(np.float64)
    return reach

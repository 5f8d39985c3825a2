"""What the overall histograms say. All of it is approximate.

A bin stands for the roundest number in it, so that counts, ratings and prices come out as they went in.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streammetrics.metrics.calculation import Values
from streammetrics.statistics.binning import residuals_of, truths_and_errors_of
from streammetrics.statistics.layout import RESIDUALS, TRUTHS_BY_ERRORS
from streammetrics.statistics.table import Table

_MUCH = 0.2
_DIGITS = 3  # every bin is wide enough to hold a number of this many


class Bins(NamedTuple):
    """A bin holds its end that is nearer zero, and not the other."""

    values: Values  # what each stands for
    lows: Values
    highs: Values

    @classmethod
    def around(cls, middles: Values) -> Bins:
        # A bin reaches from its middle by the worth of the middle's lowest set bit.
        sizes = np.abs(middles)
        bits = sizes.view(np.int64)
        reach = sizes - (bits & (bits - 1)).view(np.float64)
        return cls(np.copysign(_roundest(sizes, reach), middles), middles - reach, middles + reach)


class Band(NamedTuple):
    """The rows whose truth lies in a range. Bands that meet share an end, which belongs to the one farther from 0."""

    low: float
    high: float
    share: float  # of all weight
    mae: float
    wape: float


@dataclass(frozen=True)
class Histograms:
    errors: Bins
    error_weights: Values
    # The joint histogram has coarser errors. Both kinds of weight add up to 1.
    truths: Bins
    truth_errors: Bins
    truth_weights: Values

    @classmethod
    def of(cls, table: Table, model: int) -> Histograms | None:
        kept: Any = table.statistics
        (bins, weights), (joint_bins, joint) = kept[RESIDUALS].of_cell(model), kept[TRUTHS_BY_ERRORS].of_cell(model)
        middles = residuals_of(bins)
        if not (len(middles) and np.isfinite(middles).all() and np.isfinite(weights.sum())):
            return None
        errors, weights = Bins.around(middles), weights / weights.sum()
        truths, coarse = map(Bins.around, truths_and_errors_of(joint_bins))
        return cls(errors, weights, truths, _refined(coarse, errors, weights), joint / joint.sum())

    def tail_share(self, fraction: float) -> float:
        """The share of squared error in the worst fraction of the weight."""
        errors = self.errors.values
        order = np.argsort(-np.abs(errors))
        weights, squares = self.error_weights[order], (errors[order] / errors[order[0]]) ** 2
        weight_before = weights.cumsum() - weights
        inside = np.clip(fraction - weight_before, 0, weights)
        return float(inside @ squares / (weights @ squares))

    def below(self, size: float) -> tuple[float, float]:
        """The shares of weight and of percentage error in the truths that are nearer zero than this, but not zero."""
        nonzero = self.truths.values != 0
        sizes, weights = np.abs(self.truths.values[nonzero]), self.truth_weights[nonzero]
        relative = weights * np.abs(self.truth_errors.values[nonzero]) / sizes
        return float(weights[sizes < size].sum() / weights.sum()), float(relative[sizes < size].sum() / relative.sum())

    def positive_range(self, tail: float) -> tuple[float, float] | None:
        """The range of the positive truths without both tails. None if any truth is negative, or all are zero."""
        truths = self.truths.values
        positive = truths > 0
        if not positive.any() or truths.min() < 0:
            return None
        low, high = quantiles(truths[positive], self.truth_weights[positive], [tail, 1 - tail])
        return float(low), float(high)

    def has_few_truths(self) -> bool:
        """Whether much of the weight lies in bins with empty neighbours, as that of small counts and ratings does."""
        truths = self.truths
        alone = ~np.isin(truths.lows, truths.highs) & ~np.isin(truths.highs, truths.lows)
        return bool(self.truth_weights[alone].sum() >= _MUCH)

    def bands(self, most: int) -> list[Band]:
        """Ranges of the truth with about equal weight. Fewer, where a few bins hold it all."""
        truths, lows, highs = self.truths
        cuts = np.unique(quantiles(truths, self.truth_weights, np.arange(1, most) / most))
        numbers, bands = cuts.searchsorted(truths), []
        for number in np.unique(numbers):
            inside = numbers == number
            weights = self.truth_weights[inside]
            error, size = weights @ np.abs(self.truth_errors.values[inside]), weights @ np.abs(truths[inside])
            # The edge of a bin is a truth that the data can have only if the bin beyond it holds rows too.
            low, high = lows[inside].min(), highs[inside].max()
            low = low if low in highs else truths[inside].min()
            high = high if high in lows else truths[inside].max()
            bands.append(Band(low, high, weights.sum(), error / weights.sum(), error / size if size else np.nan))
        return bands


def quantiles(values: Values, weights: Values, levels: Values | list[float]) -> Values:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    # The allowance keeps an exact tie on one side, whatever the order in which weights were summed.
    found: Values = values[order][reached.searchsorted(np.asarray(levels) * reached[-1] * (1 - 1e-9))]
    return found


def _roundest(middles: Values, reach: Values) -> Values:
    """The number with the fewest digits in each bin of sizes; of several, the nearest to its middle."""
    distinct, first, places = np.unique(middles, return_index=True, return_inverse=True)
    lows, highs, roundest = distinct - reach[first], distinct + reach[first], distinct
    for digits in range(_DIGITS, 0, -1):
        for near in (lows, distinct):
            rounded = np.array([float(f"{value:.{digits}g}") for value in near])
            roundest = np.where((lows <= rounded) & (rounded < highs), rounded, roundest)
    found: Values = roundest[places]
    return found


def _refined(coarse: Bins, fine: Bins, weights: Values) -> Bins:
    """Each coarse bin stands for the mean of the fine ones that it holds."""
    lows, places = np.unique(coarse.lows, return_inverse=True)
    holders = lows.searchsorted(fine.lows, side="right") - 1
    totals = np.bincount(holders, weights, len(lows))
    means = np.bincount(holders, weights / totals[holders] * fine.values, len(lows))
    return coarse._replace(values=means[places].astype(np.float64))

"""Confidence intervals, all from how much each independent unit pulls an estimate.

For R = ΣA / ΣB, a unit's influence is (A - R·B) / ΣB, and over G units var(R) = G / (G - 1) · Σ influence². The units
are rows, or clusters of rows. Weights are inside A and B, and so act as sampling weights.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.calculation import Flags, Ratio, Values
from streammetrics.metrics.finishing import Gap, Totals
from streammetrics.metrics.student import student_t

FEW_UNITS = 30
HEAVY_SHARE = 0.25  # of ΣA² in one unit, beyond which the variance is mostly a guess


class Units(NamedTuple):
    """Groups of rows that are taken as independent. Each has a value for every model in view."""

    keys: pl.DataFrame  # which cluster each is
    results: Ints  # for each value, the result that it belongs to
    noun: str

    def total(self, values: Values | Flags, results: int) -> Values:
        return np.bincount(self.results, values, results).astype(np.float64)


@dataclass(frozen=True)
class Uncertainty:
    """Of each result of one metric."""

    error: Values  # the standard error
    units: Values  # how many
    # Each reason to distrust the interval, and the results that it applies to.
    doubts: dict[str, Flags] = field(default_factory=dict)
    # Unless the units are rows: which they are, and their influences, whose squares add up to the variance.
    influences: tuple[Units, Values] | None = None

    def margin(self, level: float) -> Values:
        margin = student_t(level, np.floor(self.units - 1)) * self.error
        return np.where(np.isfinite(margin), margin, np.nan)

    def scaled(self, slope: Values | float) -> Uncertainty:
        """Of a function of the estimate, which has this slope."""
        slopes = np.broadcast_to(slope, self.error.shape)
        if not self.influences:
            return replace(self, error=abs(slopes) * self.error)
        units, influences = self.influences
        return replace(self, error=abs(slopes) * self.error, influences=(units, slopes[units.results] * influences))


class Interval(NamedTuple):
    low: Values
    high: Values
    uncertainty: Uncertainty


class Estimate(NamedTuple):
    values: Values  # NaN where there is none
    gaps: list[Gap]
    interval: Interval | None


@np.errstate(all="ignore")
def interval(ratio: Ratio, totals: Totals, clusters: tuple[Units, Totals] | None, level: float) -> Interval:
    """It is found around the ratio, kept inside its range, and only then given the ratio's link."""
    sums = [totals[term] for term in ratio.terms]
    estimate, gradient = ratio.estimate(*sums), ratio.gradient(*sums)
    if clusters:
        units, own = clusters
        influences = sum(slope[units.results] * own[term] for slope, term in zip(gradient, ratio.terms, strict=True))
        uncertainty = over_units(units, np.asarray(influences), own[ratio.rows] > 0, own[ratio.top], len(totals))
    else:
        uncertainty = _over_rows(ratio, totals, gradient)
    margin = uncertainty.margin(level)
    ends = [ratio.link.apply(np.clip(estimate + sign * margin, *ratio.bounds)) for sign in (-1, 1)]
    return Interval(np.minimum(*ends), np.maximum(*ends), uncertainty.scaled(ratio.link.slope(estimate)))


def over_units(units: Units, influences: Values, occupied: Flags, amounts: Values, results: int) -> Uncertainty:
    """`amounts` are what each unit adds to the top of the estimate."""
    count, largest = units.total(occupied, results), np.zeros(results)
    np.maximum.at(largest, units.results, abs(amounts))
    influences = influences * np.sqrt(count / (count - 1))[units.results]
    doubts = _doubts(units.noun, count, largest, units.total(amounts**2, results))
    return Uncertainty(np.sqrt(units.total(influences**2, results)), count, doubts, (units, influences))


def _over_rows(ratio: Ratio, totals: Totals, gradient: tuple[Values, ...]) -> Uncertainty:
    products, rows = ratio.products(), totals[ratio.rows]
    needs = [*products.values(), ratio.top.largest()]
    unknown = totals.unknown(needs)
    doubts = {"some rows were accumulated without `ci`": unknown}
    if not totals.holds(needs):
        return Uncertainty(np.full(len(totals), np.nan), rows, doubts)
    squares = sum((1 if i == j else 2) * gradient[i] * gradient[j] * totals[term] for (i, j), term in products.items())
    error = np.where(unknown, np.nan, np.sqrt(rows / (rows - 1) * np.maximum(squares, 0)))
    return Uncertainty(error, rows, doubts | _doubts("row", rows, totals[ratio.top.largest()], totals[products[0, 0]]))


def _doubts(noun: str, count: Values, largest: Values, squares: Values) -> dict[str, Flags]:
    few = count < FEW_UNITS
    return {
        f"there are fewer than {FEW_UNITS} {noun}s": few,
        f"the tail is so heavy that one {noun} dominates": ~few & (largest**2 > HEAVY_SHARE * squares),
    }

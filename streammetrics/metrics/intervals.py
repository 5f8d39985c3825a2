"""Confidence intervals, all from the variance of a ratio of sums.

For R = ΣA / ΣB over G independent units, var(R) = G / (G - 1) · Σ(A - R·B)² / (ΣB)². The units are
rows, or clusters of rows. Weights are inside A and B, and so act as sampling weights.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streammetrics.metrics.calculation import Ratio, Values
from streammetrics.metrics.finishing import Totals

FEW_UNITS = 30
HEAVY_SHARE = 0.25  # of ΣA² in one unit, beyond which the variance is mostly a guess
_EXACT_BELOW = 300  # degrees of freedom


class Clusters(NamedTuple):
    totals: Totals
    owners: NDArray[np.int64]  # for each of their values, the result that it belongs to


# Each reason to distrust an interval, and the results that it applies to.
Doubts = dict[str, NDArray[np.bool_]]


def interval(
    ratio: Ratio, values: Values, totals: Totals, clusters: Clusters | None, level: float
) -> tuple[Values, Values, Doubts]:
    """The lower and upper bounds around a metric's `values`; NaN where those are."""
    with np.errstate(all="ignore"):
        bottom = totals[ratio.bottom]
        estimate = totals[ratio.top] / bottom
        if clusters is None:
            units = totals[ratio.rows]
            squares, cross, bottoms, largest = (totals[term] for term in ratio.products())
            scatter = np.maximum(squares - 2 * estimate * cross + estimate**2 * bottoms, 0)
        else:
            owners, top = clusters.owners, clusters.totals[ratio.top]
            residuals = top - estimate[owners] * clusters.totals[ratio.bottom]
            units, squares, scatter = (
                np.bincount(owners, sums, len(bottom)).astype(np.float64)
                for sums in (clusters.totals[ratio.rows] > 0, top**2, residuals**2)
            )
            largest = np.zeros(len(bottom))
            np.maximum.at(largest, owners, abs(top))
        margin = student_t(level, units - 1) * np.sqrt(units / (units - 1) * scatter) / bottom
        margin[~np.isfinite(margin) | np.isnan(values)] = np.nan
        ends = [ratio.then(np.clip(estimate + sign * margin, *ratio.bounds)) for sign in (-1, 1)]
        unit, few, heavy = "cluster" if clusters else "row", units < FEW_UNITS, largest**2 > HEAVY_SHARE * squares
    doubts = {
        f"there are fewer than {FEW_UNITS} {unit}s": few & ~np.isnan(values),
        f"the tail is so heavy that one {unit} dominates": heavy & ~few & ~np.isnan(values),
    }
    return np.minimum(*ends), np.maximum(*ends), doubts


def student_t(level: float, freedom: Values) -> Values:
    """The t for which ±t holds `level` of Student's distribution. Spares users a dependency on SciPy."""
    z = NormalDist().inv_cdf((1 + level) / 2)
    # Fisher's expansion in 1 / freedom.
    series: list[Any] = [
        np.polyval([79, 776, 1482, -1920, -945], z * z) / 92160,
        np.polyval([3, 19, 17, -15], z * z) / 384,
        np.polyval([5, 16, 3], z * z) / 96,
        np.polyval([1, 1], z * z) / 4,
        1,
    ]
    t = np.asarray(z * np.polyval(series, 1 / np.where(freedom >= 1, freedom, np.nan)), dtype=np.float64)
    for small in np.unique(freedom[(freedom >= 1) & (freedom < _EXACT_BELOW)]):
        t[freedom == small] = _exact_t(level, int(small))
    return t


def _exact_t(level: float, freedom: int) -> float:
    """Bisect the closed form in the angle atan(t / √freedom), which is a finite sum of cosine powers."""
    powers = np.arange(freedom % 2, freedom - 1, 2)
    factors = np.cumprod(np.where(powers > 1, (powers - 1) / np.maximum(powers, 1), 1.0))
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        total = math.sin(angle) * float(factors @ math.cos(angle) ** powers)
        covered = (angle + total) * 2 / math.pi if freedom % 2 else total
        low, high = (angle, high) if covered < level else (low, angle)
    return math.sqrt(freedom) * math.tan(low)

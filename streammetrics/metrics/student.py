"""Quantiles of Student's distribution, which spare users a dependency on SciPy."""

import math
from typing import Any
lazy from statistics import NormalDist

import numpy as np

from streammetrics.metrics.calculation import Values

_EXACT_BELOW = 300  # degrees of freedom


def student_t(level: float, freedom: Values) -> Values:
    """The t for which ±t holds `level` of Student's distribution."""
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

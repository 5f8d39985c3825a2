"""Normal forecasts: a mean and a standard deviation."""

import functools
import math
lazy from statistics import NormalDist

import numpy as np

from streammetrics.kernels.compiling import Floats, Floats2, OutFloats, kernel
from streammetrics.sources.batch import Batch
from streammetrics.sources.forecasts.point import Point, refuse_infinite

# Past this many standard deviations, the tail adds less than 1e-18 of one.
_REACH = 9
_STEPS, _TERMS = 64, 7  # series to a standard deviation, and terms in each, which leaves an error under 1e-16
_SPREAD_TERM = 1 / math.sqrt(math.pi)


class Normal(Point):
    def __init__(self, batch: Batch, column: str, y: Floats, mean: Floats, sd: Floats) -> None:
        self._sd = sd
        if not 0 <= sd.min() <= sd.max() < np.inf:  # a NaN fails this too
            refuse_infinite(batch, column, sd)
            if (negative := sd < 0).any():
                raise batch.fault(int(negative.argmax()), column, "is not a standard deviation, being negative.")
            mean = np.where(np.isnan(sd), np.nan, mean)
        super().__init__(y, mean)

    def quantile(self, level: float) -> Floats:
        return self.p + NormalDist().inv_cdf(level) * self._sd

    def crps(self) -> Floats:
        out = np.empty(len(self.y))
        _crps(self.y, self.p, self._sd, _tail_series(), out)
        return out

    def sd(self) -> Floats:
        return self._sd


@functools.cache
def _tail_series() -> Floats2:
    """Taylor's series of L(z) = φ(z) - z (1 - Φ(z)) at each step, which is five times as quick as erf and exp.

    L' = Φ - 1 and L'' = φ, whose own derivatives follow from φ⁽ⁿ⁺¹⁾ = -z φ⁽ⁿ⁾ - n φ⁽ⁿ⁻¹⁾.
    """
    z = np.arange(_REACH * _STEPS + 1) / _STEPS
    upper, density = np.array([math.erfc(x / math.sqrt(2)) / 2 for x in z]), np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    derivatives = [density - z * upper, -upper, density, -z * density]
    for n in range(1, _TERMS - 3):
        derivatives.append(-z * derivatives[-1] - n * derivatives[-2])
    series = np.column_stack([derivative / math.factorial(n) for n, derivative in enumerate(derivatives)])
    series[-1] = 0
    return series


@kernel
def _crps(y: Floats, mean: Floats, sd: Floats, series: Floats2, out: OutFloats) -> None:
    """|e| + sd (2 L(|e| / sd) - 1 / √π)"""
    for i in range(len(y)):
        error = abs(mean[i] - y[i])
        z = error / sd[i]
        z = z if z < _REACH else _REACH  # also where it is NaN
        step = np.uint64(np.int64(z * _STEPS + 0.5))
        offset, tail = z - step / _STEPS, 0.0
        for n in range(_TERMS - 1, -1, -1):
            tail = tail * offset + series[step, n]
        out[i] = error + sd[i] * (2 * tail - _SPREAD_TERM)

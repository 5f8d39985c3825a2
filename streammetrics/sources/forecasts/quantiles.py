"""Forecasts with a column for each quantile."""

import math

import numpy as np

from streammetrics.kernels.compiling import Floats, OutFloats, kernel
from streammetrics.sources.batch import Batch
from streammetrics.sources.forecasts.point import Numbers, Point, refuse_infinite


class Quantiles(Point):
    def __init__(
        self, batch: Batch, columns: dict[float, str], y: Floats, point: Floats | None, numbers: Numbers
    ) -> None:
        self._quantiles = {level: numbers(column) for level, column in columns.items()}
        self._crps, self._crossed = np.zeros(len(y)), np.zeros(len(y))
        lower, incomplete = next(iter(self._quantiles.values())), False
        for level, values in self._quantiles.items():
            if not _add_level(y, values, lower, level, 2 / len(columns), self._crps, self._crossed):
                refuse_infinite(batch, columns[level], values)
                incomplete = True
            lower = values
        p = self._quantiles[0.5] if point is None else point
        if incomplete:
            p = np.where(np.any([np.isnan(values) for values in self._quantiles.values()], axis=0), np.nan, p)
        super().__init__(y, p)

    def quantile(self, level: float) -> Floats:
        return self._quantiles[level]

    def crps(self) -> Floats:
        return self._crps

    def crossed(self) -> Floats:
        return self._crossed


@kernel
def _add_level(
    y: Floats, quantile: Floats, lower: Floats, level: float, share: float, crps: OutFloats, crossed: OutFloats
) -> bool:
    """Returns whether every value is finite."""
    finite = True
    for i in range(len(y)):
        error = quantile[i] - y[i]
        crps[i] += share * (error * (1 - level) if error > 0 else -error * level)
        crossed[i] = 1.0 if quantile[i] < lower[i] else crossed[i]
        finite &= abs(quantile[i]) < math.inf
    return finite

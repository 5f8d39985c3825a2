"""Forecasts with a column for each quantile."""

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutFloats, addresses_of, kernel
from streammetrics.kernels.intrinsics import LARGEST, floats_at
from streammetrics.sources.batch import Batch
from streammetrics.sources.forecasts.point import Numbers, Point, refuse_infinite

_STRIP = 4096  # rows, which stay in the cache from one level to the next


class Quantiles(Point):
    def __init__(
        self, batch: Batch, columns: dict[float, str], y: Floats, point: Floats | None, numbers: Numbers
    ) -> None:
        self._quantiles = {level: np.ascontiguousarray(numbers(column)) for level, column in columns.items()}
        self._crps, self._crossed = np.empty(len(y)), np.empty(len(y))
        addresses, levels = addresses_of(list(self._quantiles.values()), len(y)), np.array(list(columns))
        p = self._quantiles[0.5] if point is None else point
        if not _score_levels(y, addresses, levels, self._crps, self._crossed):
            for level, values in self._quantiles.items():
                refuse_infinite(batch, columns[level], values)
            p = np.where(np.any([np.isnan(values) for values in self._quantiles.values()], axis=0), np.nan, p)
        super().__init__(y, p)

    def quantile(self, level: float) -> Floats:
        return self._quantiles[level]

    def crps(self) -> Floats:
        return self._crps

    def crossed(self) -> Floats:
        return self._crossed


@kernel
def _score_levels(y: Floats, quantiles: Ints, levels: Floats, crps: OutFloats, crossed: OutFloats) -> bool:
    """Twice the mean pinball loss, and whether any quantile is below the one before. Returns whether all are finite."""
    odd = 0
    for start in range(0, len(y), _STRIP):
        truths, losses, flags = y[start : start + _STRIP], crps[start:], crossed[start:]
        for i in range(len(truths)):
            losses[i] = flags[i] = 0.0
        for number in range(len(levels)):
            own, lower = floats_at(quantiles[number], start), floats_at(quantiles[max(number - 1, 0)], start)
            above, below = 2 * (1 - levels[number]) / len(levels), 2 * levels[number] / len(levels)
            crossings = 0
            for i in range(len(truths)):
                quantile = own[i]
                error = quantile - truths[i]
                odd += 0 if abs(quantile) <= LARGEST else 1
                crossings += quantile < lower[i]
                losses[i] += error * above if error > 0 else -error * below
            for i in range(len(truths) if crossings else 0):
                flags[i] = 1.0 if own[i] < lower[i] else flags[i]
    return not odd

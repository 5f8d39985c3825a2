"""A model's forecast in a batch, whatever its form, as the numbers that terms ask for."""

import threading

import numpy as np

from streammetrics.errors import InputError
from streammetrics.options.models import Forecast
from streammetrics.sources.batch import Batch
from streammetrics.sources.forecasts.point import Numbers, Point
lazy from streammetrics.sources.forecasts.normal import Normal
lazy from streammetrics.sources.forecasts.quantiles import Quantiles
lazy from streammetrics.sources.forecasts.samples import Samples


class ForecastReader:
    """Which of a forecast's optional columns there are is settled by the first batch, and must then stay so."""

    def __init__(self, forecast: Forecast, levels: list[float]) -> None:
        """`levels` are those of the quantiles that will be asked for."""
        self._forecast, self._levels = forecast, levels
        self._absent: frozenset[str] | None = None
        self._lock = threading.Lock()

    def read(self, batch: Batch, numbers: Numbers, y: np.ndarray) -> Point:
        forecast, absent = self._forecast, self._absent_from(batch)
        point = None if forecast.point in (*absent, forecast.samples) else numbers(forecast.point)
        quantiles = {level: column for level, column in forecast.quantiles if column not in absent}
        if point is None and not (0.5 in quantiles or forecast.samples not in (None, *absent)):
            fix = " Name its point forecast with `y_pred`, or give it a median." if quantiles else ""
            raise self._lacking(batch, forecast.point, fix)
        if absent.issuperset(forecast.spread):
            assert point is not None
            return Point(y, point)
        if forecast.samples:
            return Samples(batch, forecast.samples, y, point, self._levels)
        if forecast.sd:
            assert point is not None
            return Normal(batch, forecast.sd, y, point, numbers(forecast.sd))
        for level, column in forecast.quantiles:
            if column in absent and (level != 0.5 or level in self._levels):
                raise self._lacking(batch, column)
        return Quantiles(batch, quantiles, y, point, numbers)

    def _absent_from(self, batch: Batch) -> frozenset[str]:
        absent = self._forecast.optional.difference(batch.frame.columns) if self._forecast.optional else frozenset()
        with self._lock:
            self._absent = absent if self._absent is None else self._absent
        if absent != self._absent:
            place, column = batch.place(0), min(absent ^ self._absent)
            raise InputError(f"{place}: only some of the input has column {column!r}. Give it to all or none.", place)
        return absent

    def _lacking(self, batch: Batch, column: str, fix: str = "") -> InputError:
        place = batch.place(0)._replace(row=None)
        return InputError(
            f"{place} has no column {column!r}, which the forecast {self._forecast.point!r} needs.{fix}", place
        )

"""Series and their times as numbers that agree between a history and the predictions, however each stores them."""

import datetime as dt
import threading

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.buckets import localize, zone_of
from streammetrics.keys.groups import Grouper
from streammetrics.keys.index import examples_of
from streammetrics.keys.values import as_text, canonical, is_text
from streammetrics.sources.batch import Batch
from streammetrics.sources.keys import key_column
from streammetrics.sources.times import time_column

_STEPS, _CLOCK_TIMES, _INSTANTS = "whole numbers", "times with no zone", "times with a zone"
_MICROSECONDS_A_DAY = 86_400 * 10**6


class SeriesNumbers:
    """With no keys, all rows are one series."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys, self._known, self._lock = keys, Grouper(max(len(keys), 1)), threading.Lock()

    def __len__(self) -> int:
        return self._known.index.size if self._keys else 1

    def of(self, batch: Batch) -> Ints:
        if not self._keys:
            return np.zeros(batch.frame.height, dtype=np.int64)
        keys, own = [key_column(batch, name) for name in self._keys], Grouper(len(self._keys))
        numbers = own.number([key.to_physical() if isinstance(key.dtype, pl.Categorical) else key for key in keys])
        examples = examples_of(numbers, own.index.size)
        texts = [as_text(canonical(key.gather(examples))).cast(pl.String) for key in keys]
        with self._lock:
            return self._known.number(texts).take(numbers)

    def keys(self, number: int) -> dict[str, str | None]:
        with self._lock:
            return self._known.keys().row(number, named=True) if self._keys else {}


class Timeline:
    """The first column that it reads decides what kind of time all the others must hold."""

    def __init__(self, time_format: str | None, input_tz: str | None) -> None:
        self._time_format, self._input_tz = time_format, input_tz
        self._kind: str | None = None

    def ticks(self, batch: Batch, name: str) -> Ints:
        ticks, kind = self._read(batch, name)
        if ticks.has_nulls():
            raise batch.fault(ticks.is_null().arg_true()[0], name, "is no time, so the row has no place in its series.")
        self._kind = self._kind or kind
        if kind != self._kind:
            place = batch.place(0)
            fix = "Write both alike." if _STEPS in (kind, self._kind) else "Name the missing zone with `input_tz`."
            raise InputError(f"{place}: column {name!r} holds {kind}, but the history has {self._kind}. {fix}", place)
        return np.ascontiguousarray(ticks.to_numpy())

    def _read(self, batch: Batch, name: str) -> tuple[pl.Series, str]:
        """Steps or microseconds, and their kind."""
        column = batch.frame.get_column(name)
        if not self._time_format and (steps := _whole_numbers(column)) is not None:
            return steps, _STEPS
        if column.dtype == pl.Date and self._kind != _INSTANTS and not column.has_nulls():
            days = column.to_physical().to_numpy()  # much quicker than by way of a Datetime
            return pl.Series(np.multiply(days, _MICROSECONDS_A_DAY, dtype=np.int64)), _CLOCK_TIMES
        times = time_column(batch, name, self._time_format)
        if times.dtype == pl.Null:
            return times.cast(pl.Int64), _CLOCK_TIMES
        if self._input_tz and self._kind == _INSTANTS and not zone_of(times):
            times = localize(times, self._input_tz)
        elif self._input_tz and self._kind == _CLOCK_TIMES and zone_of(times):
            times = times.dt.convert_time_zone(self._input_tz).dt.replace_time_zone(None)
        return times.dt.cast_time_unit("us").cast(pl.Int64), _INSTANTS if zone_of(times) else _CLOCK_TIMES

    def show(self, tick: int) -> str:
        if self._kind == _STEPS:
            return str(tick)
        time = dt.datetime(1970, 1, 1) + dt.timedelta(microseconds=tick)
        return f"{time.isoformat()}Z" if self._kind == _INSTANTS else time.isoformat().removesuffix("T00:00:00")


def _whole_numbers(column: pl.Series) -> pl.Series | None:
    if is_text(column.dtype) and column.head(1).cast(pl.String).cast(pl.Float64, strict=False).count():
        numbers = as_text(column).cast(pl.Int64, strict=False)
        return numbers if numbers.null_count() == column.null_count() else None
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Int64, strict=False)
        return numbers if column.dtype.is_integer() or (numbers == column).all() else None
    return None

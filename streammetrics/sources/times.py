"""Time columns of any type, as the starts of their buckets."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streammetrics.errors import InputError, OptionError, reason
from streammetrics.kernels.compiling import Ints, OutInts, kernel
from streammetrics.keys.buckets import bucket_starts, zone_of
from streammetrics.keys.values import as_text, is_text
from streammetrics.options.spans import DAY, Span
from streammetrics.sources.batch import Batch
from streammetrics.sources.numbers import MISSING, number_column

_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCHS = {"epoch_s": 10**6, "epoch_ms": 10**3}
_OFFSET = r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$"
_FIRST_SECOND, _LAST_SECOND = -62_135_510_400, 253_402_300_800  # years 1 to 9999
_NO_BUCKET = np.iinfo(np.int64).min
_PAGE = 4096  # slots by which a table of buckets is rounded out, so that batches share it


def time_column(batch: Batch, name: str, time_format: str | None) -> pl.Series:
    """A Datetime column, or a Null one if it has no values and so no zone."""
    column = batch.frame.get_column(name)
    if column.dtype == pl.Datetime:
        return column
    if column.dtype == pl.Date:
        return column.cast(pl.Datetime("ms"))
    if column.null_count() == len(column):
        return column.cast(pl.Null)
    if time_format in _EPOCHS:
        micros = (number_column(batch, name).fill_nan(None) * _EPOCHS[time_format]).floor()
        # Milliseconds read as seconds land thousands of years from now.
        if len(wrong := (micros.abs() >= _LAST_SECOND * 10**6).arg_true()):
            raise batch.fault(wrong[0], name, f"is out of range for `time_format` {time_format}.")
        return micros.cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    if column.dtype.is_numeric() and not time_format:
        raise batch.fault(
            column.is_not_null().arg_max() or 0,
            name,
            "is a number. Say with `time_format` whether it is epoch_s, epoch_ms or a pattern such as %Y%m%d.",
        )
    if not (column.dtype.is_numeric() or is_text(column.dtype)):
        raise InputError(f"{batch.place(0)}: column {name!r} is {column.dtype}, not a time.")
    # With a gap in it, pandas holds 20240201 as a float.
    return _parse(batch, as_text(column) if column.dtype.is_float() else column.cast(pl.String), time_format)


def _parse(batch: Batch, text: pl.Series, time_format: str | None) -> pl.Series:
    if not time_format and (times := _parse_iso(text)) is not None:
        return times
    text = text.str.strip_chars()
    text = text.set(text.str.to_lowercase().is_in([*MISSING, "nat"]).fill_null(False), None)
    if text.null_count() == len(text):
        return text.cast(pl.Null)
    if time_format:
        try:
            times = text.str.to_datetime(time_format, time_unit="us", strict=False)
        except pl.exceptions.PolarsError as error:
            raise OptionError(f"`time_format` is {time_format!r}: {reason(error)}.") from None
        unmatched = times.is_null() & text.is_not_null()
        if "%Y" in time_format:  # Polars would take 24 for the year 24
            unmatched |= (times.dt.year() < 100) & ~text.str.contains(r"00\d\d")
        if len(wrong := unmatched.arg_true()):
            raise batch.fault(wrong[0], text.name, f"does not match `time_format` {time_format!r}.")
        return times
    text = text.str.replace(r"([.,]\d{1,6})\d*", "${1}").str.replace(",", ".").str.replace(r" (UTC|GMT)$", "Z")
    text = text.str.replace(r" ([+-]\d\d:?\d\d)$", "${1}")
    if (times := _parse_iso(text)) is not None:
        return times
    good, bad = 0, len(text)  # the lengths of a head that parses, and of one that does not
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if _parse_iso(text[:middle]) is None else (middle, bad)
    if _parse_iso(text[good:bad]) is not None:
        raise batch.fault(good, text.name, "mixes times with and without a UTC offset. Write them all one way.")
    raise batch.fault(
        good,
        text.name,
        "is not an ISO 8601 time. Give its pattern with `time_format`, such as '%d/%m/%Y %H:%M' or epoch_s.",
    )


def _parse_iso(text: pl.Series) -> pl.Series | None:
    """Arrow parses ISO 8601 six times faster than Polars, and never guesses."""
    zone = "UTC" if text.drop_nulls().head(1).str.contains(_OFFSET).any() else None
    try:
        return pl.Series(text.name, text.to_arrow().cast(pa.timestamp("us", zone)))
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class Clock:
    """How times become buckets."""

    every: Span
    tz: str | None
    input_tz: str | None

    def buckets(self, batch: Batch, times: pl.Series) -> pl.Series:
        """Calendar arithmetic is slow, so it runs once for each slot of time that no bucket edge can cut."""
        if times.null_count() == len(times):
            return times.cast(pl.Null)
        own_zone = zone_of(times)
        if self.tz and not own_zone and not self.input_tz:
            raise InputError(
                f"{batch.place(0)}: column {times.name!r} has no time zone, so `tz` could mean relabel or convert. "
                "Name the zone that its times were written in with `input_tz`."
            )
        zone = self.tz or own_zone or self.input_tz
        assert isinstance(times.dtype, pl.Datetime)
        per_second = _PER_SECOND[times.dtype.time_unit]
        physical = times.cast(pl.Int64)
        ticks = (physical.fill_null(strategy="min") if times.has_nulls() else physical).to_numpy()
        low, high = int(ticks.min()) // per_second, int(ticks.max()) // per_second
        if low < _FIRST_SECOND or high >= _LAST_SECOND:
            row = int(ticks.argmin() if low < _FIRST_SECOND else ticks.argmax())
            raise InputError(f"{batch.place(row)}, column {times.name!r}: the time is outside the years 1 to 9999.")

        grain = math.gcd(self.every.seconds, _zone_grain(low) if zone else DAY)
        first, last = low // grain // _PAGE * _PAGE, (high // grain // _PAGE + 1) * _PAGE
        if last - first <= max(4 * len(ticks), 16 * _PAGE):
            starts, table = np.empty_like(ticks), _slot_range(self, first, last, grain, own_zone is not None, zone)
            _look_up(ticks, grain * per_second, first, table, starts)
        else:
            distinct, slots = np.unique(ticks // (grain * per_second), return_inverse=True)
            starts = self._starts(distinct * grain, own_zone is not None, zone)[slots]
        if self.input_tz and starts.min() == _NO_BUCKET:
            problem = f"is skipped or repeated by the clocks in {self.input_tz}. Write times with their UTC offset."
            raise batch.fault(
                int(((pl.Series(starts) == _NO_BUCKET) & times.is_not_null()).arg_max() or 0), times.name, problem
            )
        buckets = pl.Series(times.name, starts).cast(pl.Datetime("us", zone))
        return buckets.scatter(times.is_null().arg_true(), None) if times.has_nulls() else buckets

    def _starts(self, seconds: NDArray[np.int64], zoned: bool, zone: str | None) -> NDArray[np.int64]:
        times = pl.Series(seconds * 10**6).cast(pl.Datetime("us", zone if zoned else None))
        if zoned or zone is None:
            return bucket_starts(times, self.every).to_physical().to_numpy()
        # A time that the clocks repeat is a problem only if its two readings fall in different buckets.
        readings = (
            times.dt.replace_time_zone(self.input_tz, ambiguous=which, non_existent="null")
            for which in ("earliest", "latest")
        )
        early, late = (
            bucket_starts(t.dt.convert_time_zone(zone), self.every).to_physical().fill_null(_NO_BUCKET).to_numpy()
            for t in readings
        )
        return np.where(early == late, early, _NO_BUCKET)


def _zone_grain(earliest_second: int) -> int:
    """Clocks have changed only on quarter hours since 2012, and on whole minutes since 1973."""
    return 900 if earliest_second >= 1_325_376_000 else 60 if earliest_second >= 94_694_400 else 1


@functools.lru_cache(maxsize=8)
def _slot_range(clock: Clock, first: int, last: int, grain: int, zoned: bool, zone: str | None) -> NDArray[np.int64]:
    return clock._starts(np.arange(first, last) * grain, zoned, zone)


@kernel
def _look_up(ticks: Ints, slot_size: int, first_slot: int, table: Ints, out: OutInts) -> None:
    """Sorted times stay in one slot for long, which spares the division."""
    slot = ticks[0] // slot_size
    for i in range(len(ticks)):
        if np.uint64(ticks[i] - slot * slot_size) >= np.uint64(slot_size):
            slot = ticks[i] // slot_size
        out[i] = table[np.uint64(slot - first_slot)]

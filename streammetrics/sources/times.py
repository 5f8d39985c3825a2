"""Time columns of any type, as the starts of their buckets."""

import functools
import math
import re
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
from streammetrics.sources.batch import SMALL_ROWS, Batch
from streammetrics.sources.conversions import parsed
from streammetrics.sources.numbers import MISSING, Mark, number_column, read_numbers
lazy from streammetrics.sources.dates import Order, is_either_way, order_question, shown_order, written_times

_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCHS = {"epoch_s": 10**6, "epoch_ms": 10**3}
_OFFSET = r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$"
# A pattern with any of the first letters and none of the second gets this field and value.
_DEFAULT_FIELDS = (
    ("Yy", "mbBhjUWV", "%m", "01"),
    ("Yy", "dejUWV", "%d", "01"),
    ("UWV", "uwaA", "%u", "1"),
    ("HIkl", "M", "%M", "00"),
)
_A_NUMBER = (
    "is a number. Say with `time_format` whether it is epoch_s, epoch_ms or a pattern such as %Y%m%d. "
    "If it is a spreadsheet's serial number, format the column as dates there."
)
_FIRST_SECOND, _LAST_SECOND = -62_135_510_400, 253_402_300_800  # years 1 to 9999
_NO_BUCKET = np.iinfo(np.int64).min
_STRIP = 256  # times that are tested at once
_LONG_RUN = 64  # rows in a slot, on average, from which it pays to take them together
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
        raise batch.fault(column.is_not_null().arg_max() or 0, name, _A_NUMBER)
    if not (column.dtype.is_numeric() or is_text(column.dtype)):
        raise InputError(f"{batch.place(0)}: column {name!r} is {column.dtype}, not a time.", batch.place(0))
    # With a gap in it, pandas holds 20240201 as a float.
    return _parse(batch, as_text(column) if column.dtype.is_float() else column.cast(pl.String), time_format)


def unreadable_times(batch: Batch, name: str, time_format: str | None) -> pl.Series:
    """The rows of a text column that hold no time, however the order of day and month is settled."""
    text = batch.frame.get_column(name)
    if text.dtype != pl.String or (not time_format and _parse_iso(text) is not None):
        return pl.Series(dtype=pl.UInt32)
    text = _tidied(text)
    if time_format in _EPOCHS:
        return read_numbers(text, Mark.COMMA if batch.untyped.get(name) else Mark.POINT)[1]
    if time_format:
        unread = _by_pattern(text, time_format).is_null()
    else:
        day_first, month_first = (written_times(text, order)["time"].is_null() for order in Order)
        unread = day_first & month_first & text.cast(pl.Float64, strict=False).is_null()  # a number needs `time_format`
    return (unread & text.is_not_null()).arg_true()


def _tidied(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in([*MISSING, "nat"]).fill_null(False), None)


def _parse(batch: Batch, text: pl.Series, time_format: str | None) -> pl.Series:
    if not time_format and (times := _parse_iso(text)) is not None:
        return times
    text = _tidied(text)
    if text.null_count() == len(text):
        return text.cast(pl.Null)
    if time_format:
        times = _by_pattern(text, time_format)
        if len(wrong := (times.is_null() & text.is_not_null()).arg_true()):
            raise batch.fault(wrong[0], text.name, f"does not match `time_format` {time_format!r}.")
        return times
    if (times := _parse_iso(text)) is not None:
        return times
    if is_either_way(text).any():
        written = batch.read_as_settled(text, order_question(text.name), shown_order, _written)
    else:
        written = _written(batch, text, None)
    times, zoned = written.struct.field("time").alias(text.name), written.struct.field("zoned")
    is_zoned = zoned.filter(times.is_not_null())[0]
    if len(wrong := ((zoned != is_zoned) & times.is_not_null()).arg_true()):
        raise batch.fault(wrong[0], text.name, "mixes times with and without a UTC offset. Write them all one way.")
    return times.dt.replace_time_zone("UTC") if is_zoned else times


def _written(batch: Batch, text: pl.Series, order: Order | None) -> pl.Series:
    written = written_times(text, order)
    wrong = (written["time"].is_null() & text.is_not_null()).arg_true()
    if not len(wrong):
        return written.to_struct(text.name)
    cell = text.slice(wrong[0], 1)
    other_orders = [other for other in Order if other != order and written_times(cell, other)["time"].count()]
    if other_orders and order:
        first = "day" if order == Order.DAY_FIRST else "month"
        problem = f"is no date with the {first} first, as others in its file have it. Write them all one way."
    elif other_orders:
        problem = (
            "is ambiguous, and no date in its file shows which number is the day. "
            "Give the pattern with `time_format`, such as '%d/%m/%Y' or '%m/%d/%y %H:%M'."
        )
    elif cell.cast(pl.Float64, strict=False).count():
        problem = _A_NUMBER
    else:
        problem = "is not a time. If it is one, give its pattern with `time_format`, such as '%Y%m%d %H'."
    raise batch.fault(wrong[0], text.name, problem)


def _by_pattern(text: pl.Series, time_format: str) -> pl.Series:
    """Null where it does not match. What the pattern leaves out is the start of the year, month, week or hour."""
    given = set(re.findall(r"%[-_0.:#\d]*(.)", time_format))
    pattern, filled = time_format.replace(".%f", "%.f"), text  # Python's %f is a fraction, and Polars' a count
    for present, absent, field, value in _DEFAULT_FIELDS:
        if given.intersection(present) and not given.intersection(absent):
            pattern, filled = f"{pattern}|{field}", filled + f"|{value}"
    try:
        times = filled.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise OptionError(f"`time_format` is {time_format!r}: {reason(error)}.") from None
    if "Y" in given:  # Polars would take 24 for the year 24
        times = times.set(((times.dt.year() < 1000) & ~text.str.contains(r"0\d{3}")).fill_null(False), None)
    return times


def _parse_iso(text: pl.Series) -> pl.Series | None:
    """Arrow parses ISO 8601 six times faster than Polars, and never guesses."""
    first = text.first(ignore_nulls=True)
    kind = pa.timestamp("us", "UTC" if re.search(_OFFSET, str(first)) else None)
    return parsed(text.name, text.to_arrow(), kind)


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
                "Name the zone that its times were written in with `input_tz`.",
                batch.place(0),
            )
        zone = self.tz or own_zone or self.input_tz
        assert isinstance(times.dtype, pl.Datetime)
        per_second = _PER_SECOND[times.dtype.time_unit]
        physical = times.cast(pl.Int64)
        ticks = (physical.fill_null(strategy="min") if times.has_nulls() else physical).to_numpy()
        low, high = (tick // per_second for tick in _extremes(ticks))
        if low < _FIRST_SECOND or high >= _LAST_SECOND:
            row = int(ticks.argmin() if low < _FIRST_SECOND else ticks.argmax())
            place = batch.place(row)._replace(column=times.name)
            raise InputError(f"{place}: the time is outside the years 1 to 9999.", place)

        grain = self._grain(times, low)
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

    def long_runs(self, times: pl.Series) -> Ints | None:
        """If the times ascend slowly: the rows that start a slot of time, which no bucket edge can cut."""
        if len(times) < SMALL_ROWS or times.has_nulls() or not isinstance(times.dtype, pl.Datetime):
            return None
        ticks, per_second = times.cast(pl.Int64).to_numpy(), _PER_SECOND[times.dtype.time_unit]
        earliest, latest = int(ticks[0]), int(ticks[-1])
        slot = self._grain(times, earliest // per_second) * per_second
        # A fresh series, since Polars would trust a flag that the user may have set wrongly.
        if latest - earliest > slot * len(ticks) // _LONG_RUN or not pl.Series(ticks).is_sorted():
            return None
        edges = np.arange(earliest // slot + 1, latest // slot + 1) * slot
        return np.unique(np.append(0, ticks.searchsorted(edges)))

    def _grain(self, times: pl.Series, earliest_second: int) -> int:
        """The length of a slot, in seconds."""
        is_zoned = self.tz or zone_of(times) or self.input_tz
        return math.gcd(self.every.seconds, _zone_grain(earliest_second) if is_zoned else DAY)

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
def _extremes(values: Ints) -> tuple[int, int]:
    low = high = values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@kernel
def _look_up(ticks: Ints, slot_size: int, first_slot: int, table: Ints, out: OutInts) -> None:
    """Sorted times stay in one slot for long, which spares the divisions."""
    for start in range(0, len(ticks), _STRIP):
        strip, starts = ticks[start : start + _STRIP], out[start:]
        slot, others = strip[0] // slot_size, 0
        bucket = table[slot - first_slot]
        for i in range(len(strip)):
            others += 1 if np.uint64(strip[i] - slot * slot_size) >= np.uint64(slot_size) else 0
            starts[i] = bucket
        for i in range(len(strip) if others else 0):
            starts[i] = table[np.uint64(strip[i] // slot_size - first_slot)]

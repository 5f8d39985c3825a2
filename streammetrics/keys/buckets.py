"""Calendar arithmetic. A bucket is named by the instant at which it starts.

Buckets follow the local clock, so that hours nest into days in every zone. A repeated hour is two
buckets when they are an hour or shorter, and part of one bucket otherwise.
"""

import datetime as dt
from typing import Literal

import polars as pl

from streammetrics.options.spans import HOUR, Span


def zone_of(times: pl.Series) -> str | None:
    return times.dtype.time_zone if isinstance(times.dtype, pl.Datetime) else None


def bucket_starts(times: pl.Series, every: Span) -> pl.Series:
    zone, wall = zone_of(times), _wall_starts(times, every)
    first = localize(wall, zone)
    if zone is None or every.seconds > HOUR:
        return first
    second = localize(wall, zone, "latest")
    return second.zip_with((second <= times).fill_null(False), first)


def before_end(starts: pl.Series, every: Span, length: Span | None = None) -> pl.Series:
    """The instant that lies `length` before the end of each bucket."""
    length = length or Span(0, "s")
    if every.seconds <= HOUR and length.unit == "s":
        return starts.dt.offset_by(f"{every.seconds - length.seconds}s")
    wall = _wall_starts(starts, every).dt.offset_by(str(every)).dt.offset_by(f"-{length}")
    return localize(wall, zone_of(starts))


def localize(wall: pl.Series, zone: str | None, ambiguous: Literal["earliest", "latest"] = "earliest") -> pl.Series:
    """The instants at which a zone's clocks show these times. A skipped time moves to the gap's end."""
    instants = wall.dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null")
    while instants.null_count() > wall.null_count():
        wall = wall.dt.truncate("15m") + dt.timedelta(minutes=15)
        instants = instants.fill_null(wall.dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null"))
    return instants


def _wall_starts(times: pl.Series, every: Span) -> pl.Series:
    return times.dt.replace_time_zone(None).dt.truncate(str(every))

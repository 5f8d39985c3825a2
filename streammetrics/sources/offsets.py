"""Times in a fixed zone such as +05:30. Polars knows only named zones, and offsets of whole hours."""

import datetime as dt
from typing import Any

import polars as pl
import pyarrow as pa

_ZONES = {
    "-09:30": "Pacific/Marquesas",
    "-04:30": "America/Caracas",
    "-03:30": "America/St_Johns",
    "-02:30": "America/St_Johns",
    "+03:30": "Asia/Tehran",
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+08:45": "Australia/Eucla",
    "+09:30": "Australia/Darwin",
    "+10:30": "Australia/Adelaide",
    "+12:45": "Pacific/Chatham",
    "+13:45": "Pacific/Chatham",
}


def has_odd_offset(kind: Any) -> bool:
    zone = getattr(kind, "tz", None) or ""
    return zone.startswith(("+", "-")) and not zone.endswith(":00")


def on_own_calendar(name: str, column: Any) -> pl.Series:
    """In the named zone that had this offset at these times. If none had, they are the clock's times, with no zone."""
    offset = dt.datetime.strptime(column.type.tz, "%z").utcoffset()
    instants = pl.Series(name, column.cast(pa.timestamp(column.type.unit, "UTC")))
    if zone := _ZONES.get(column.type.tz):
        quarters = instants.dt.truncate("15m").unique()  # clocks change on quarter hours
        # The zone database is not reliable before 1970, where placeholders such as 1900-01-01 lie.
        local = quarters.filter(quarters.dt.year() >= 1970).dt.convert_time_zone(zone)
        if (local.dt.base_utc_offset() + local.dt.dst_offset() == offset).all():
            return instants.dt.convert_time_zone(zone)
    return instants.dt.replace_time_zone(None) + offset

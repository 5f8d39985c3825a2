"""What quoted text means where a number, a time or a duration is needed. None means that it is no such thing."""

import contextlib
import datetime as dt
from decimal import Decimal

import polars as pl

from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import DURATION, WHOLE, Value, literal

MICROSECONDS = {
    "microsecond": 1,
    "millisecond": 10**3,
    "second": 10**6,
    "minute": 60 * 10**6,
    "hour": 3600 * 10**6,
    "day": 86_400 * 10**6,
    "week": 7 * 86_400 * 10**6,
}
MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
DAY = MICROSECONDS["day"]
BOOLEANS = {"true": True, "t": True, "yes": True, "y": True, "1": True}
BOOLEANS |= {"false": False, "f": False, "no": False, "n": False, "0": False}
_SHORT_UNITS = {
    "microsecond": ["us", "usec", "usecs"],
    "millisecond": ["ms", "msec", "msecs"],
    "second": ["s", "sec", "secs"],
    "minute": ["m", "min", "mins"],
    "hour": ["h", "hr", "hrs"],
    "day": ["d"],
    "week": ["w"],
    "month": ["mon", "mons"],
    "quarter": [],
    "year": ["y", "yr", "yrs"],
    "decade": [],
}
UNITS = {name: unit for unit, short in _SHORT_UNITS.items() for name in (unit, f"{unit}s", *short)}


def number_in(text: str) -> Value | None:
    with contextlib.suppress(ArithmeticError):
        number = Decimal(text)
        if text.isascii() and number.is_finite():
            if "e" in text.lower() or len(text) > 38:
                return literal(float(number))
            return literal(number if "." in text else int(number))
    return None


def time_in(text: str) -> Value | None:
    """ISO 8601 with its hyphens, since 20240301 is as likely a code."""
    day, _, clock = text.strip().upper().replace(" UTC", "Z").replace("T", " ").partition(" ")
    with contextlib.suppress(ValueError):
        date = dt.datetime.strptime(day, "%Y-%m-%d").date()
        if not clock:
            return literal(date)
        if ":" in clock[:3]:
            return literal(dt.datetime.combine(date, _clock(clock)))
    return None


def time_of_day_in(text: str) -> Value | None:
    with contextlib.suppress(ValueError):
        if ":" in text[:3] and not (clock := _clock(text)).tzinfo:
            return literal(clock)
    return None


def _clock(text: str) -> dt.time:
    return dt.time.fromisoformat(f"0{text}" if text[1] == ":" else text)


def duration_in(text: str) -> Value | None:
    """Such as '1 day 6 hours' or '2 days 06:30:00'."""
    words = text.lower().split()
    months = days = microseconds = 0
    try:
        if words and ":" in words[-1]:
            microseconds = _clock_length(words.pop())
        elif not words:
            return None
        for written, name in zip(words[::2], words[1::2], strict=True):
            count, unit = int(written), UNITS[name]
            if unit in MONTHS:
                months += count * MONTHS[unit]
            elif MICROSECONDS[unit] >= DAY:
                days += count * MICROSECONDS[unit] // DAY
            else:
                microseconds += count * MICROSECONDS[unit]
    except ValueError, KeyError, ArithmeticError:
        return None
    microseconds += days * DAY
    if max(abs(microseconds), abs(months) * 31 * DAY) >= 2**63:
        raise RefusalError(f"The interval {text!r} is too long.")
    return Value(
        pl.lit(microseconds, WHOLE).cast(DURATION),
        DURATION,
        dt.timedelta(microseconds=microseconds),
        months=pl.lit(months, WHOLE) if months else None,
        days=pl.lit(days, WHOLE),
    )


def temporal_in(text: str, kind: pl.DataType) -> Value | None:
    if kind == DURATION:
        return duration_in(text)
    return time_of_day_in(text) if kind == pl.Time else time_in(text)


def _clock_length(clock: str) -> int:
    hours, minutes, seconds = (clock if clock.count(":") > 1 else f"{clock}:0").removeprefix("-").split(":")
    length = int((int(hours) * 3600 + int(minutes) * 60 + Decimal(seconds)) * 10**6)
    return -length if clock.startswith("-") else length

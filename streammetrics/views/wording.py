"""Values as people read them."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any

from streammetrics.metrics.calculation import TOLERANCE
from streammetrics.text import printable, shortened
from streammetrics.views.plan import Column, ColumnRole

UNDEFINED = "undefined"
APPROXIMATE = f"Values marked ~ are approximate, to within {TOLERANCE:.1%} before rounding."
NAMED = 3  # of many things that a sentence is about
TABLE_DIGITS = 4
_DIGITS, _MOST_DIGITS = 6, 9
_LONGEST_KEY = 60  # in a sentence


def number(value: float | None, digits: int = _DIGITS) -> str:
    """Rounded for reading. A score just short of 1 keeps the digits that show it."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if 0.99 < value < 1:
        digits = min(max(digits, 1 - math.floor(math.log10(1 - value))), 15)
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"


def percent(value: float | None) -> str:
    if value is None or math.isnan(value):
        return UNDEFINED
    return f"{value:,.2%}" if value == 0 or 1e-4 <= abs(value) < 1e9 else f"{100 * value:.3g}%"


def column_value(column: Column, value: float | None, approximate: bool = False, digits: int = _DIGITS) -> str:
    if value is None or math.isnan(value):
        return UNDEFINED
    mark = "~" if approximate else ""
    if column.percent:
        return f"{mark}{'+' if column.role == ColumnRole.CHANGE and value > 0 else ''}{percent(value)}"
    return mark + number(value, 3 if approximate else digits)


def told_apart(column: Column, values: Sequence[float], approximate: bool) -> list[str]:
    """A value and its bounds, with as few digits as keep them apart."""
    for digits in range(TABLE_DIGITS, _MOST_DIGITS + 1):
        texts = [column_value(column, value, approximate, digits) for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts


def first_few(phrases: Sequence[str], count: int) -> str:
    """These phrases, and how many of the `count` things they leave out."""
    more = f"; and {count - len(phrases):,} more" if count > len(phrases) else ""
    return "; ".join(phrases) + more


def label(keys: dict[str, Any]) -> str:
    return ", ".join(f"{name}={shortened(key_value(value), _LONGEST_KEY)}" for name, value in keys.items())


def series_of_words(words: Sequence[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def duration(value: dt.timedelta) -> str:
    """Such as 1d6h, as a length of time is written in options."""
    days, rest = abs(value).days, abs(value).seconds
    seconds = f"{rest % 60}.{abs(value).microseconds:06}".rstrip("0").rstrip(".")
    pieces = zip((str(days), str(rest // 3600), str(rest // 60 % 60), seconds), "dhms", strict=True)
    text = "".join(count + unit for count, unit in pieces if count != "0") or "0s"
    return f"-{text}" if value < dt.timedelta() else text


def key_value(value: Any) -> str:
    if value is None:
        return "(null)"
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "auto" if value.second or value.microsecond else "minutes")
    if isinstance(value, dt.timedelta):
        return duration(value)
    return str(value).lower() if isinstance(value, bool) else printable(str(value))

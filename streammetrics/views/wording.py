"""Values as people read them."""

import datetime as dt
import math
from typing import Any

from streammetrics.metrics.catalogue import Metric
from streammetrics.text import printable

UNDEFINED = "undefined"
_DIGITS = 6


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


def metric_value(metric: Metric, value: float | None, digits: int = _DIGITS) -> str:
    if metric.percent:
        return percent(value)
    return f"~{number(value, 3)}" if metric.approximate and value is not None else number(value, digits)


def key_value(value: Any) -> str:
    if value is None:
        return "(null)"
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "auto" if value.second or value.microsecond else "minutes")
    return str(value).lower() if isinstance(value, bool) else printable(str(value))

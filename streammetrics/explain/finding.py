"""One thing worth knowing about a result."""

import datetime as dt
import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from streammetrics.options.spans import DAY, Span
from streammetrics.views.wording import key_value, number


@dataclass(frozen=True)
class Finding:
    kind: str  # for programs
    title: str
    message: str
    evidence: dict[str, Any]  # the numbers behind the message
    alarm: bool = False  # true if something is wrong or misleads; false for context and advice


def as_strict_json(evidence: Any) -> Any:
    """Evidence as strict JSON can hold it: an undefined number is None."""
    if isinstance(evidence, dict):
        return {name: as_strict_json(value) for name, value in evidence.items()}
    if isinstance(evidence, list):
        return [as_strict_json(value) for value in evidence]
    if isinstance(evidence, float):
        return float(evidence) if math.isfinite(evidence) else None
    return evidence


def rough(value: float) -> str:
    """Three digits, or all of those before the point."""
    return number(value, 3)


def about(value: float, digits: int = 2) -> float:
    """With no more digits than a histogram can vouch for: two of a mean, and three of a bin's edge."""
    return float(f"{value:.{digits}g}")


def share(value: float) -> str:
    """A percentage of two digits, or all of those before the point."""
    if 0.995 <= value < 1:
        return "over 99%"
    return f"{number(100 * value, 2)}%" if math.isfinite(value) else number(None)


def period_name(start: dt.datetime | None, every: Span) -> str:
    """A bucket, by its date alone unless it is shorter than a day."""
    return key_value(start.date() if start and every.seconds % DAY == 0 else start)


def keys_at(keys: pl.DataFrame, row: int) -> dict[str, Any]:
    """One group's keys, with times and dates as text."""
    return {
        key.name: key_value(key[row]) if key.dtype.is_temporal() and key[row] is not None else key[row] for key in keys
    }

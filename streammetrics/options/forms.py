"""The forms that an option can take. Each checks a user's value, and returns it in one shape."""

import codecs
import datetime as dt
import math
import numbers
import re
import zoneinfo
from collections.abc import Mapping
from typing import Any

from streammetrics.errors import OptionError, suggestion
from streammetrics.options.spans import Span


def text(value: Any, option: str) -> str:
    if not isinstance(value, str) or not value:
        raise OptionError(f"`{option}` must be text that is not empty.")
    return value


def names(value: Any, option: str) -> tuple[str, ...]:
    given = _several(value)
    if not all(isinstance(name, str) for name in given):
        raise OptionError(
            f"`{option}` takes column names here. For arrays, pass a dict of them as the source, and name its keys."
        )
    for name in given:
        if name.startswith("^") and name.endswith("$"):
            raise OptionError(f"`{option}` {name!r} is a pattern to Polars. Name each column, or rename this one.")
    return given


def metric_names(value: Any, option: str) -> tuple[str, ...]:
    given = value.split(",") if isinstance(value, str) else names(value, option)
    return tuple(dict.fromkeys(name.strip() for name in given if name.strip()))


def assignments(value: Any, option: str) -> tuple[tuple[str, str], ...]:
    """Names and their expressions, from a mapping or from texts such as 'a=b'."""
    pairs = _pairs(value, option)
    if any(len(pair) != 2 for pair in pairs):
        raise OptionError(f"`{option}` takes a name and an SQL expression, as in 'double=2 * y_pred'.")
    return tuple((name, expression) for name, expression in pairs)


def join_keys(value: Any, option: str) -> tuple[tuple[str, str], ...]:
    """A lone name stands for both sides."""
    return tuple((pair[0], pair[-1]) for pair in _pairs(value, option))


def _pairs(value: Any, option: str) -> list[list[str]]:
    items = value.items() if isinstance(value, Mapping) else _several(value)
    pairs = [item.split("=", 1) if isinstance(item, str) else _several(item) for item in items]
    return [[text(side, option).strip() for side in pair] for pair in pairs]


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if hasattr(value, "__len__") and not isinstance(value, str) else (value,)


def settings(value: Any, option: str) -> dict[str, Any]:
    """Values are never quoted in a message, since they may be credentials."""
    if isinstance(value, Mapping):
        return dict(value)
    if not all(isinstance(pair, str) and "=" in pair for pair in _several(value)):
        raise OptionError(f"`{option}` takes KEY=VALUE.")
    return dict(pair.split("=", 1) for pair in _several(value))


def texts(value: Any, option: str) -> tuple[str, ...]:
    return tuple(text(item, option) for item in _several(value))


def switch(value: Any, option: str) -> bool:
    if value not in (True, False):
        raise OptionError(f"`{option}` is {value!r}. Give True or False.")
    return bool(value)


def anything(value: Any, option: str) -> Any:
    """For sources and executors, which are checked where they are used."""
    return value


def span_or_all(value: Any, option: str) -> Span | str:
    return "all" if value == "all" else Span.parse(value, option)


def zone(value: Any, option: str) -> str:
    try:
        return zoneinfo.ZoneInfo(str(value)).key
    except KeyError, ValueError, OSError:
        hint = suggestion(str(value), zoneinfo.available_timezones())
        raise OptionError(f"`{option}` is {value!r}, not a time zone such as UTC or Europe/Berlin.{hint}") from None


def instant(value: Any, option: str) -> dt.datetime:
    try:
        return value if isinstance(value, dt.datetime) else dt.datetime.fromisoformat(str(value))
    except ValueError:
        raise OptionError(f"`{option}` is {value!r}. Write it as 2024-10-27 or 2024-10-27T06:00.") from None


def level(value: Any, option: str) -> float:
    if not isinstance(value, float) or not 0 < value < 1:
        raise OptionError(f"`{option}` is {value!r}. Give a level between 0 and 1, such as 0.95.")
    return value


def positive(value: Any, option: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise OptionError(f"`{option}` must be a whole number, 1 or more.")
    return int(value)


def separator(value: Any, option: str) -> str:
    mark = "\t" if value in ("tab", "\\t") else text(value, option)
    if len(mark.encode()) != 1 or mark in '"\r\n':
        raise OptionError(f"`{option}` is {value!r}. Give one ASCII character, or 'tab'.")
    return mark


def encoding(value: Any, option: str) -> str:
    try:
        "".encode(value)
    except LookupError, TypeError:
        raise OptionError(f"`{option}` is {value!r}, not an encoding such as cp1252 or utf-16.") from None
    return codecs.lookup(value).name


def percentages(value: Any, option: str) -> tuple[float, ...]:
    items = [piece for item in _several(value) for piece in (item.split(",") if isinstance(item, str) else [item])]
    given = [_number(str(item).removesuffix("%")) for item in items]
    if not all(1 <= each < 100 for each in given):
        raise OptionError(f"`{option}` is {value!r}. Give percentages from 1 up to 100, such as 80 and 95.")
    return tuple(sorted({int(each) if each.is_integer() else each for each in given}))


def columns_by_level(value: Any, option: str) -> tuple[tuple[float, str], ...]:
    items = value.items() if isinstance(value, Mapping) else _several(value)
    pairs = [item.split("=", 1) if isinstance(item, str) else _several(item) for item in items]
    if any(len(pair) != 2 for pair in pairs):
        raise OptionError(f"`{option}` takes a level and a column, as in '0.1={{model}}_q10'.")
    by_level = {}
    for given, column in pairs:
        if not 0 < (own := round(_number(given), 7)) < 1:
            raise OptionError(f"`{option}` has the level {given!r}. A level lies between 0 and 1, as 0.9 does.")
        if own in by_level:
            raise OptionError(f"`{option}` has the level {given!r} twice.")
        by_level[own] = text(column, option).strip()
    return tuple(sorted(by_level.items()))


def _number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError:
        return math.nan


def count(value: Any, option: str) -> int:
    return 0 if value == 0 else positive(value, option)


def seconds(value: Any, option: str) -> float:
    if not isinstance(value, int | float) or not 0 < value <= 1e6:
        raise OptionError(f"`{option}` is {value!r}. Give a number of seconds above 0, and up to a million.")
    return float(value)


def reference(value: Any, option: str) -> Any:
    """A range of time becomes its two ends. Anything else is 'previous', a path, or an object that holds a state."""
    if isinstance(value, str) and re.fullmatch(r"(\d{4}-\d\d-[^/\\]*)?\.\.(\d{4}-\d\d-[^/\\]*)?", value):
        value = tuple(value.split("..", 1))
    if isinstance(value, tuple | list) and len(value) == 2:
        if not all(value):
            raise OptionError(f"`{option}` needs both ends of its range, as in 2024-01-01..2024-02-01.")
        start, end = instant(value[0], option), instant(value[1], option)
        if (start.tzinfo is None) == (end.tzinfo is None) and end <= start:
            raise OptionError(f"`{option}` ends at {value[1]}, which is not after its start, {value[0]}.")
        return start, end
    return value

"""The three kinds of option: what is accumulated, how input is read, and how a state is viewed.

Each kind is a frozen dataclass that travels through the package, and a TypedDict that shows the
same keywords to editors.
"""

from __future__ import annotations

import codecs
import datetime as dt
import functools
import zoneinfo
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

from streammetrics.errors import OptionError, suggestion
from streammetrics.options.spans import Span

Names = str | Sequence[str]
Instant = str | dt.date | dt.datetime
INPUT_FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl", "json", "npy")
CHOICES = {
    "missing": ("skip", "raise"),
    "bad_rows": ("error", "skip"),
    "duplicate_labels": ("error", "first", "last"),
    "input_format": INPUT_FORMATS,
    "on_removed": ("keep", "drop"),
    "on_rewritten": ("replace", "add"),
}


class SpecOptions(TypedDict, total=False):
    baseline: Names | None
    by: Names | None
    time: str | None
    every: str | None
    tz: str | None
    metrics: Names | None
    derive: Mapping[str, str] | None
    ci: float | None
    explain: bool


class ColumnOptions(SpecOptions, total=False):
    y_true: Names
    y_pred: Names
    weight: str | None


class ReadingOptions(TypedDict, total=False):
    where: str | None
    missing: Literal["skip", "raise"]
    labels: Any
    on: Names | Mapping[str, str] | None
    positional: bool
    bad_rows: Literal["error", "skip"]
    duplicate_labels: Literal["error", "first", "last"]
    input_format: Literal["parquet", "arrow", "csv", "tsv", "jsonl", "json", "npy"] | None
    separator: str | None
    decimal_comma: bool | None
    encoding: str
    no_header: bool
    time_format: str | None
    input_tz: str | None
    storage_options: Mapping[str, Any] | None
    part: str | None
    executor: Any
    threads: int | None
    progress: bool


class SelectionOptions(TypedDict, total=False):
    overall: bool
    window: str | None
    since: Instant | None
    until: Instant | None
    last: str | None
    cluster: str | None


class ViewOptions(SelectionOptions, total=False):
    y_pred: Names | None
    by: Names | None
    every: str | None
    metrics: Names | None
    ci: float | None


class EvaluateOptions(SpecOptions, ReadingOptions, SelectionOptions, total=False):
    pass


class MonitorOptions(ColumnOptions, ReadingOptions, total=False):
    on_removed: Literal["keep", "drop"] | None
    on_rewritten: Literal["replace", "add"] | None


@dataclass(frozen=True)
class Spec:
    """What is accumulated. It is saved in the state, and must agree to merge."""

    y_true: tuple[str, ...] = ("y_true",)
    y_pred: tuple[str, ...] = ("y_pred",)
    weight: str | None = None
    baseline: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    time: str | None = None
    every: Span | None = None
    tz: str | None = None
    metrics: tuple[str, ...] = ()  # none means the defaults
    derive: tuple[tuple[str, str], ...] = ()
    ci: float | None = None
    explain: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Spec:
        spec = cls(**clean(options, option_names(cls)))
        if not spec.y_pred or len(spec.y_true) not in (1, len(spec.y_pred)):
            raise OptionError(
                f"There are {len(spec.y_true)} `y_true` and {len(spec.y_pred)} `y_pred` columns. "
                "Give one truth for several models, or equally many of each for paired outputs."
            )
        if len(spec.baseline) not in (0, len(spec.y_true)):
            raise OptionError("Give one `baseline` column for each `y_true` column.")
        if not spec.time and (spec.every or spec.tz):
            raise OptionError("`every` and `tz` need `time`, the column that holds each row's time.")
        if spec.every and spec.every.seconds % 60:
            raise OptionError("`every` must be a whole number of minutes.")
        for things, problem in ((spec.keys, "`by` and `time`"), (spec.pairs, "`y_pred`")):
            if len(set(things)) < len(things):
                raise OptionError(f"A column is named twice in {problem}.")
        return replace(spec, every=spec.every or Span(1, "d")) if spec.time else spec

    @functools.cached_property
    def pairs(self) -> tuple[tuple[str, str], ...]:
        """The truth and prediction of each thing that is scored."""
        return tuple((self.y_true[i % len(self.y_true)], name) for i, name in enumerate(self.y_pred))

    @functools.cached_property
    def keys(self) -> tuple[str, ...]:
        return (*self.by, self.time) if self.time else self.by

    def as_options(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in option_names(Spec)}

    def differences(self, other: Spec) -> list[str]:
        mine, theirs = (replace(s, metrics=tuple(sorted(s.metrics))).as_options() for s in (self, other))
        return [f"`{name}` ({mine[name]!r} against {theirs[name]!r})" for name in mine if mine[name] != theirs[name]]


@dataclass(frozen=True)
class Reading:
    """How input is read."""

    where: str | None = None
    missing: str = "skip"
    labels: Any = None
    on: tuple[tuple[str, str], ...] = ()  # the predictions' column and the labels'
    positional: bool = False
    bad_rows: str = "error"
    duplicate_labels: str = "error"
    input_format: str | None = None
    separator: str | None = None
    decimal_comma: bool | None = None
    encoding: str = "utf-8"
    no_header: bool = False
    time_format: str | None = None
    input_tz: str | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    part: str | None = None
    executor: Any = None
    threads: int | None = None
    progress: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Reading:
        reading = cls(**clean(options, option_names(cls)))
        if reading.on and reading.positional:
            raise OptionError("`on` matches rows by key, and `positional` by their order. Give one.")
        if reading.joins != bool(reading.on or reading.positional):
            raise OptionError(
                "`labels` and `on` go together: the truth's files, and the key to match rows by. "
                "`positional` can stand in for `on`, to match them by their order."
            )
        return reading

    @property
    def joins(self) -> bool:
        return self.labels is not None


@dataclass(frozen=True)
class View:
    """How a state is viewed. None means as accumulated."""

    overall: bool = False
    window: Span | None = None
    since: dt.datetime | None = None
    until: dt.datetime | None = None
    last: Span | None = None
    cluster: str | None = None
    y_pred: tuple[str, ...] | None = None
    by: tuple[str, ...] | None = None
    every: Span | Literal["all"] | None = None
    metrics: tuple[str, ...] | None = None
    ci: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> View:
        if options.get("every") == "all":
            return replace(cls.of({**options, "every": None}), every="all")
        return cls(**clean(options, option_names(cls)))


def option_names(kind: type) -> tuple[str, ...]:
    return tuple(kind.__annotations__)


def split(options: Mapping[str, Any], *kinds: type) -> list[dict[str, Any]]:
    """Deal options out, each to the first kind that has it."""
    rest = dict(options)
    dealt = [{name: rest.pop(name) for name in option_names(kind) if name in rest} for kind in kinds]
    clean(rest, [name for kind in kinds for name in option_names(kind)])
    return dealt


def clean(options: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Check options one by one, and give each its one form. None means not given."""
    cleaned = {}
    for name, value in options.items():
        if name not in known:
            raise OptionError(f"There is no option {name!r} here.{suggestion(name, known)}")
        if value is None:
            continue
        if name in CHOICES and value not in CHOICES[name]:
            raise OptionError(f"`{name}` is {value!r}. Choose from {', '.join(CHOICES[name])}.")
        cleaned[name] = _FORMS[name](value, name) if name in _FORMS else value
    return cleaned


def plain(value: Any) -> Any:
    """An option as JSON would give it back. `clean` accepts this form too."""
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Span) else value


def _text(value: Any, option: str) -> str:
    if not isinstance(value, str) or not value:
        raise OptionError(f"`{option}` must be text that is not empty.")
    return value


def _names(value: Any, option: str) -> tuple[str, ...]:
    names = tuple(value) if hasattr(value, "__len__") and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise OptionError(
            f"`{option}` takes column names here. For arrays, pass a dict of them as the source, and name its keys."
        )
    for name in names:
        if name.startswith("^") and name.endswith("$"):
            raise OptionError(f"`{option}` {name!r} is a pattern to Polars. Name each column, or rename this one.")
    return names


def _metrics(value: Any, option: str) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else _names(value, option)
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def _assignments(value: Any, option: str) -> tuple[tuple[str, str], ...]:
    """Pairs from a mapping, or from text such as 'a=b'. For `on`, a lone name stands for both sides."""
    items = value.items() if isinstance(value, Mapping) else [value] if isinstance(value, str) else value
    pairs = [item.split("=", 1) if isinstance(item, str) else item for item in items]
    if option == "derive" and any(len(pair) != 2 for pair in pairs):
        raise OptionError("`derive` takes a name and an SQL expression, as in 'hour=EXTRACT(hour FROM ts)'.")
    return tuple((_text(pair[0], option).strip(), _text(pair[-1], option).strip()) for pair in pairs)


def _zone(value: Any, option: str) -> str:
    try:
        return zoneinfo.ZoneInfo(str(value)).key
    except (KeyError, ValueError, OSError):
        hint = suggestion(str(value), zoneinfo.available_timezones())
        raise OptionError(f"`{option}` is {value!r}, not a time zone such as UTC or Europe/Berlin.{hint}") from None


def _instant(value: Any, option: str) -> dt.datetime:
    try:
        return value if isinstance(value, dt.datetime) else dt.datetime.fromisoformat(str(value))
    except ValueError:
        raise OptionError(f"`{option}` is {value!r}. Write it as 2024-10-27 or 2024-10-27T06:00.") from None


def _level(value: Any, option: str) -> float:
    if not isinstance(value, float) or not 0 < value < 1:
        raise OptionError(f"`{option}` is {value!r}. Give a level between 0 and 1, such as 0.95.")
    return value


def _positive(value: Any, option: str) -> int:
    if not isinstance(value, int) or value < 1:
        raise OptionError(f"`{option}` must be a whole number, 1 or more.")
    return value


def _separator(value: Any, option: str) -> str:
    separator = "\t" if value in ("tab", "\\t") else _text(value, option)
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise OptionError(f"`{option}` is {value!r}. Give one ASCII character, or 'tab'.")
    return separator


def _encoding(value: Any, option: str) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError):
        raise OptionError(f"`{option}` is {value!r}, not an encoding such as cp1252 or utf-16.") from None
    return codecs.lookup(value).name


_FORMS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("y_true", "y_pred", "baseline", "by"), _names),
    **dict.fromkeys(("weight", "time", "where", "part", "cluster", "time_format"), _text),
    **dict.fromkeys(("every", "window", "last"), Span.parse),
    **dict.fromkeys(("derive", "on"), _assignments),
    **dict.fromkeys(("tz", "input_tz"), _zone),
    **dict.fromkeys(("since", "until"), _instant),
    "metrics": _metrics,
    "ci": _level,
    "threads": _positive,
    "separator": _separator,
    "encoding": _encoding,
}

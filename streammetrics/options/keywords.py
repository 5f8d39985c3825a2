"""The options as editors see them, in the signatures of the public functions. A test holds them to the declarations."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

Names = str | Sequence[str]
Instant = str | dt.date | dt.datetime


class _SpecOptions(TypedDict, total=False):
    baseline: Names | None
    derive: Mapping[str, str] | None
    by: Names | None
    time: str | None
    every: str | None
    tz: str | None
    metrics: Names | None
    ci: float | None
    explain: bool
    slices: Names | None
    loss: Mapping[str, str] | None
    series: Names | None
    history_time: str | None
    season: int
    cutoff: str | None
    average_weight: str | None
    level: float | Sequence[float] | None
    quantile_column: str | None


class SpecOptions(_SpecOptions, total=False):
    y_true: Names
    y_pred: Names
    weight: str | None
    quantiles: Mapping[float, str] | None
    sd: str | None
    samples: str | None


class ReadingOptions(TypedDict, total=False):
    where: str | None
    missing: Literal["skip", "raise"]
    labels: Any
    on: Names | Mapping[str, str] | None
    positional: bool
    duplicate_labels: Literal["error", "first", "last"]
    bad_rows: Literal["error", "skip"]
    history: Any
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


class _ViewOptions(TypedDict, total=False):
    overall: bool
    window: str | None
    since: Instant | None
    until: Instant | None
    last: str | None
    cluster: str | None
    average: Names | None
    skip_undefined: bool
    sum_to: Names | None
    reference: Any
    sort: str | None
    limit: int | None


class ViewOptions(_ViewOptions, total=False):
    y_pred: Names | None
    by: Names | None
    every: str | None
    metrics: Names | None
    ci: float | None
    average_weight: str | None
    input_tz: str | None


class EvaluateOptions(_SpecOptions, ReadingOptions, _ViewOptions, total=False):
    pass


class MonitorOptions(SpecOptions, ReadingOptions, total=False):
    on_removed: Literal["keep", "drop"] | None
    on_rewritten: Literal["replace", "add"] | None

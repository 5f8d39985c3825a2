"""The keys of a view's rows."""

from dataclasses import dataclass

import polars as pl

from streammetrics.errors import OptionError, suggestion
from streammetrics.keys.buckets import bucket_starts
from streammetrics.keys.values import frame_of
from streammetrics.options import Spec, View
from streammetrics.options.spans import DAY, Span
from streammetrics.statistics.table import Table

_PERIODS = {"1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}
OUTPUTS = "y_pred"  # as a key of `average`


@dataclass(frozen=True)
class Grouping:
    by: tuple[str, ...]
    time: str | None = None
    every: Span | None = None
    # Keys that the rows of a result are split by, but that are not shown.
    averaged: tuple[str, ...] = ()
    summed: tuple[str, ...] = ()
    grain: Span | None = None  # what the time column's name stands for among those

    @classmethod
    def of(cls, spec: Spec, view: View) -> Grouping:
        """Also refuses a view that this spec cannot give, which needs no data."""
        _check_keys(spec, view)
        inner = {*view.average, *view.sum_to}
        hidden = {*inner, view.cluster}
        by = tuple(name for name in spec.by if name not in hidden) if view.by is None else tuple(dict.fromkeys(view.by))
        chosen = view.every if isinstance(view.every, Span) else None
        pooled = view.overall or view.every == "all" or spec.time in inner or (spec.time in hidden and not chosen)
        if view.overall and (view.by or (chosen and spec.time not in inner)):
            raise OptionError("`overall` gives one row over all keys and times, so it excludes `by` and `every`.")
        every = None if pooled else chosen or spec.every
        _check_times(spec, view, every)
        time = spec.time if every else None
        # The output's keys bound a total, and still do in a reference, which pools over time.
        summed = tuple(dict.fromkeys([*view.sum_to, *filter(None, [time])])) if view.sum_to else ()
        return cls(
            () if view.overall else by, time, every, tuple(dict.fromkeys(view.average)), summed, chosen or spec.every
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.by, self.time) if self.time else self.by

    @property
    def words(self) -> list[str]:
        """What a reader calls the keys, such as store and day."""
        return [*self.by, _PERIODS.get(str(self.every), f"{self.every} bucket")] if self.time else list(self.by)

    def readable(self, key: pl.Series) -> pl.Series:
        """A bucket of whole days is named by its date."""
        is_days = key.name == self.time and self.every is not None and self.every.seconds % DAY == 0
        return key.dt.date() if is_days else key

    def keys_of(self, table: Table, spec: Spec) -> pl.DataFrame:
        """For each row of a state's table, the view's key."""
        columns = [table.keys.get_column(name) for name in self.by]
        if self.time and self.every:
            columns.append(_buckets(table.keys.get_column(self.time), self.every, spec))
        return frame_of(columns, table.height)

    def key_of(self, table: Table, name: str, spec: Spec) -> pl.Series:
        """One of the keys that are not shown. As a cluster, the time column stays the state's own buckets."""
        key = table.keys.get_column(name)
        is_grain = name == spec.time and name in (*self.averaged, *self.summed)
        return _buckets(key, self.grain, spec) if is_grain and self.grain else key


def _buckets(times: pl.Series, every: Span, spec: Spec) -> pl.Series:
    return times if every == spec.every else bucket_starts(as_times(times), every)


def _check_keys(spec: Spec, view: View) -> None:
    offered = {"by": spec.by, "average": (*spec.keys, OUTPUTS), "sum_to": spec.keys}
    for option, keys in offered.items():
        for name in getattr(view, option) or ():
            if name not in keys:
                have = ", ".join(spec.keys if option != "by" else spec.by) or "no keys"
                raise OptionError(
                    f"`{option}` {name!r} was not accumulated: the state has {have}.{suggestion(name, keys)}"
                )
    if view.cluster and (view.cluster not in spec.keys or view.cluster in (view.by or ())):
        raise OptionError(
            f"`cluster` {view.cluster!r} must be the `time` column or a `by` key that the view sums over."
        )
    if not view.average and (view.skip_undefined or view.average_weight):
        raise OptionError("`skip_undefined` and `average_weight` shape an average, so they need `average`.")


def _check_times(spec: Spec, view: View, every: Span | None) -> None:
    if spec.every is None:
        if isinstance(view.every, Span) or any((view.window, view.since, view.until, view.last)):
            raise OptionError("`every`, `window`, `since`, `until` and `last` need a state accumulated with `time`.")
        return
    if isinstance(view.every, Span) and not spec.every.nests_in(view.every):
        raise OptionError(
            f"`every` cannot be {view.every}: the state's {spec.every} buckets do not nest in it, and cannot be split."
        )
    if view.last and view.since:
        raise OptionError("`last` and `since` both say where the view starts. Give one.")
    if view.last and not spec.every.divides(view.last):
        raise OptionError(f"`last` {view.last} is not a whole number of the state's {spec.every} buckets.")
    if view.window:
        if not every:
            raise OptionError(
                "`window` needs a row for each bucket, so it excludes `overall` and other pooling over time. "
                "For one recent total, use `last`."
            )
        if not every.divides(view.window):
            raise OptionError(f"`window` {view.window} is not a whole number of {every} buckets.")


def as_times(key: pl.Series) -> pl.Series:
    """A key with no values has no type of its own."""
    return key if key.dtype == pl.Datetime else key.cast(pl.Null).cast(pl.Datetime("us"))

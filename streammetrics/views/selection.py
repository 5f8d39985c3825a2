"""The groups of a view: a range of time, fewer keys, coarser buckets, rolling windows."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import polars as pl

from streammetrics.errors import OptionError, suggestion
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.buckets import before_end, bucket_starts, localize, zone_of
from streammetrics.keys.values import frame_of, sort_order
from streammetrics.options import Spec, View
from streammetrics.options.spans import Span
from streammetrics.statistics.table import Table, group

# A time without a zone may have been written on a clock this far ahead of UTC.
_FARTHEST_EAST = dt.timedelta(hours=14)


@dataclass(frozen=True)
class Grouping:
    """The keys of a view's rows."""

    by: tuple[str, ...]
    time: str | None
    every: Span | None

    @classmethod
    def of(cls, spec: Spec, view: View) -> "Grouping":
        """Also refuses a view that this spec cannot give, which needs no data."""
        for name in view.by or ():
            if name not in spec.by:
                have = ", ".join(spec.by) or "no keys"
                raise OptionError(
                    f"`by` {name!r} was not accumulated: the state has {have}.{suggestion(name, spec.by)}"
                )
        if view.overall and (view.by or isinstance(view.every, Span)):
            raise OptionError("`overall` gives one row over all keys and times, so it excludes `by` and `every`.")
        if view.cluster and (view.cluster not in spec.keys or view.cluster in (view.by or ())):
            raise OptionError(
                f"`cluster` {view.cluster!r} must be the `time` column or a `by` key that the view sums over."
            )
        by = () if view.overall else spec.by if view.by is None else tuple(dict.fromkeys(view.by))
        summed = view.overall or view.every == "all" or (view.cluster == spec.time and view.every is None)
        every = None if summed else view.every if isinstance(view.every, Span) else spec.every
        _check_times(spec, view, every)
        return cls(tuple(name for name in by if name != view.cluster), spec.time if every else None, every)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.by, self.time) if self.time else self.by

    def keys_of(self, table: Table, spec: Spec) -> pl.DataFrame:
        """For each row of a state's table, the view's key."""
        columns = [table.keys.get_column(name) for name in self.names]
        if self.every and self.every != spec.every:
            columns[-1] = bucket_starts(as_times(columns[-1]), self.every)
        return frame_of(columns, len(table.values))


def _check_times(spec: Spec, view: View, every: Span | None) -> None:
    if spec.every is None:
        if isinstance(view.every, Span) or any((view.window, view.since, view.until, view.last)):
            raise OptionError("`every`, `window`, `since`, `until` and `last` need a state accumulated with `time`.")
        return
    if every and not spec.every.nests_in(every):
        raise OptionError(
            f"`every` cannot be {every}: the state's {spec.every} buckets do not nest in it, and none can be split."
        )
    if view.last and view.since:
        raise OptionError("`last` and `since` both say where the view starts. Give one.")
    if view.last and not spec.every.divides(view.last):
        raise OptionError(f"`last` {view.last} is not a whole number of the state's {spec.every} buckets.")
    if view.window:
        if view.cluster or not every:
            raise OptionError(
                "`window` needs a row for each bucket, so it excludes `overall`, `cluster` and `every` all. "
                "For one recent total, use `last`."
            )
        if not every.divides(view.window):
            raise OptionError(f"`window` {view.window} is not a whole number of {every} buckets.")


@dataclass(frozen=True)
class Selection:
    table: Table  # a row for each of the view's groups, in order
    included: Table  # the rows of the state's table that lie in the view's range of time
    newest: pl.Series  # the start of the newest scored bucket that is not in the future; may be null


def select(spec: Spec, table: Table, view: View, grouping: Grouping) -> Selection:
    included, since, newest = table, None, pl.Series([None], dtype=pl.Datetime("us"))
    if spec.time and spec.every:
        times = as_times(table.keys.get_column(spec.time))
        if view.until:
            table = _where(table, times < _edge(view.until, times, spec.every, "until"))
            times = as_times(table.keys.get_column(spec.time))
        newest = _newest(table, times)
        if view.since:
            since = _edge(view.since, times, spec.every, "since")
        elif view.last:
            since = before_end(newest, spec.every, view.last)
            table = _where(table, times <= newest)
            times = as_times(table.keys.get_column(spec.time))
        included = table if since is None else _where(table, times >= since)

    # Windows at the start of the range reach back before it.
    rows = table if view.window else included
    if (grouping.names, grouping.every) != (spec.keys, spec.every):
        rows = rows.rekeyed(grouping.keys_of(rows, spec))
    rows = rows.take(sort_order(rows.keys).to_numpy())
    if view.window and grouping.time and grouping.every and len(rows.values):
        rows = rows.windows(_window_starts(rows.keys, grouping, view.window))
        if since is not None:
            rows = _where(rows, as_times(rows.keys.get_column(grouping.time)) >= bucket_starts(since, grouping.every))
    if not grouping.names and not len(rows.values):
        rows = Table.empty(table.layout, table.pairs, ())
    return Selection(rows, included, newest)


def as_times(key: pl.Series) -> pl.Series:
    """A key with no values has no type of its own."""
    return key if key.dtype == pl.Datetime else key.cast(pl.Null).cast(pl.Datetime("us"))


def _where(table: Table, keep: pl.Series) -> Table:
    rows = keep.fill_null(False).arg_true().to_numpy().astype(np.int64)
    return table if len(rows) == len(keep) else table.take(rows)


def _edge(instant: dt.datetime, times: pl.Series, every: Span, option: str) -> pl.Series:
    """An instant in the state's zone. Cutting through a bucket would give a wrong total, so it is refused."""
    zone = zone_of(times)
    if instant.tzinfo is None:
        edge = localize(pl.Series([instant]), zone)
    elif zone:
        edge = pl.Series([instant.astimezone(dt.UTC)]).dt.convert_time_zone(zone)
    elif times.null_count() == len(times):
        return pl.Series([None], dtype=times.dtype)
    else:
        raise OptionError(f"`{option}` has a UTC offset, but the state's times have no zone. Leave the offset out.")
    start = bucket_starts(edge, every)
    if not start.equals(edge):
        nearest = " or ".join(time.item().isoformat() for time in (start, before_end(start, every)))
        raise OptionError(
            f"`{option}` {instant.isoformat()} falls inside a {every} bucket, which cannot be split. Use {nearest}."
        )
    return edge


def _newest(table: Table, times: pl.Series) -> pl.Series:
    now = dt.datetime.now(dt.UTC) + (dt.timedelta() if zone_of(times) else _FARTHEST_EAST)
    scored = table.rows_scored().sum(axis=1) > 0
    ticks = times.to_physical()
    return pl.Series([ticks.filter(pl.Series(scored) & (ticks <= now.timestamp() * 1e6)).max()], dtype=pl.Int64).cast(
        times.dtype
    )


def _window_starts(keys: pl.DataFrame, grouping: Grouping, window: Span) -> Ints:
    """For each row of sorted keys, the first row of its series that lies in its window."""
    assert grouping.time and grouping.every  # noqa: PT018
    series = group([frame_of([keys[name] for name in grouping.by], keys.height)])[0]
    times, never = as_times(keys.get_column(grouping.time)), np.iinfo(np.int64).max
    ticks, ranks = np.unique(times.to_physical().fill_null(never).to_numpy(), return_inverse=True)
    starts = pl.Series(ticks).replace(never, None).cast(times.dtype)
    reach = ticks.searchsorted(before_end(starts, grouping.every, window).to_physical().fill_null(never).to_numpy())
    firsts = (series * len(ticks) + ranks).searchsorted(series * len(ticks) + reach[ranks])
    ordered: Ints = np.maximum.accumulate(np.minimum(firsts, np.arange(len(firsts))))
    return ordered

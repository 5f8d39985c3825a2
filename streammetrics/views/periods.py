"""The range of time that a view covers."""

import datetime as dt
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.keys.buckets import before_end, bucket_starts, localize, zone_of
from streammetrics.metrics.calculation import Values
from streammetrics.options import View
from streammetrics.options.spans import DAY, Span
from streammetrics.state.state import State
from streammetrics.statistics import terms
from streammetrics.statistics.table import Table
from streammetrics.views.grouping import as_times
from streammetrics.views.wording import key_value

# A time without a zone may have been written on a clock this far ahead of UTC.
_FARTHEST_EAST = dt.timedelta(hours=14)


class Period(NamedTuple):
    """Each end is one time in the state's zone, or None if it is open. An end that is null leaves nothing in."""

    since: pl.Series | None = None
    until: pl.Series | None = None  # the first time that is left out

    @classmethod
    def of(cls, state: State, view: View) -> Period:
        period, every = cls.between(state, view.since, view.until), state.spec.every
        if not (view.last and every):
            return period
        newest = _newest_with_truth(state, period)
        return cls(before_end(newest, every, view.last), before_end(newest, every))

    @classmethod
    def between(
        cls, state: State, since: dt.datetime | None, until: dt.datetime | None, option: str | None = None
    ) -> Period:
        if not (state.spec.time and state.spec.every):
            return cls()
        times = as_times(state.table.keys.get_column(state.spec.time))
        return cls(
            _edge(since, times, state.spec.every, option or "since") if since else None,
            _edge(until, times, state.spec.every, option or "until") if until else None,
        )

    def reached(self, every: Span | None, window: Span | None) -> Period:
        """With the earlier time that the first of its windows holds."""
        if self.since is None or not (every and window):
            return self
        return Period(before_end(bucket_starts(self.since, every), every, window), self.until)

    def in_words(self) -> str:
        """Empty unless it has both ends."""
        if self.since is None or self.until is None or self.since.has_nulls() or self.until.has_nulls():
            return ""
        return f"the time from {key_value(self.since.item())} up to {key_value(self.until.item())}"

    def previous(self, state: State, last: Span | None) -> Period:
        """The range of the same length that ends where this one starts."""
        every = state.spec.every
        assert every is not None
        assert self.since is not None
        until = before_end(_newest_with_truth(state, self), every) if self.until is None else self.until
        if self.since.has_nulls() or until.has_nulls():
            return Period(until, until)
        length = last or _length(self.since, until, every)
        if length.unit == "s":
            return Period(self.since.dt.offset_by(f"-{length.count}s"), self.since)
        wall = self.since.dt.replace_time_zone(None).dt.offset_by(f"-{length}")
        return Period(localize(wall, zone_of(self.since)), self.since)

    def rows_of(self, table: Table, time: str | None) -> Table:
        """Rows with no time lie in no range that has an end."""
        if time is None or (self.since is None and self.until is None):
            return table
        times = as_times(table.keys.get_column(time))
        inside = times.is_not_null()
        if inside.any() and self.since is not None:
            inside &= times >= self.since
        if inside.any() and self.until is not None:
            inside &= times < self.until
        rows = np.flatnonzero(inside.fill_null(False).to_numpy())
        return table if len(rows) == table.height else table.take(rows)


def rows_with_truth(table: Table) -> Values:
    """For each of the table's rows. With several truths, it is the most that any has."""
    rows: Values = (table.rows_scored() + table.values(terms.missing_pred.name)).max(axis=1)
    return rows


def misdated_rows(table: Table, time: str) -> tuple[float, float]:
    """Of the rows with a truth: how many have no time, and how many lie in a bucket that has not begun."""
    times, rows = as_times(table.keys.get_column(time)), rows_with_truth(table)
    return rows[times.is_null().to_numpy()].sum(), rows[_in_future(times).fill_null(False).to_numpy()].sum()


def _in_future(times: pl.Series) -> pl.Series:
    now = dt.datetime.now(dt.UTC) + (dt.timedelta() if zone_of(times) else _FARTHEST_EAST)
    return times.to_physical() > now.timestamp() * 1e6


def _length(since: pl.Series, until: pl.Series, every: Span) -> Span:
    """In the buckets' own unit, so that a long or short day counts as a day."""
    start, end = (edge.dt.replace_time_zone(None).item() for edge in (since, until))
    if every.unit == "mo":
        return Span(max(12 * (end.year - start.year) + end.month - start.month, 0), "mo")
    if every.unit != "s":
        return Span(max(round((end - start).total_seconds() / DAY), 0), "d")
    return Span(max(int((until - since).dt.total_seconds().item()), 0), "s")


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


def _newest_with_truth(state: State, period: Period) -> pl.Series:
    """The start of that bucket, or null. A row dated in the future hides nothing, and nor do missing predictions."""
    assert state.spec.time
    table = state.table
    times = as_times(table.keys.get_column(state.spec.time))
    ticks = times.to_physical()
    counts = pl.Series(rows_with_truth(table) > 0) & ~_in_future(times)
    if period.until is not None:
        counts &= ticks < period.until.to_physical()
    return pl.Series([ticks.filter(counts).max()], dtype=pl.Int64).cast(times.dtype)

"""The groups of a view: a range of time, fewer keys, coarser buckets, rolling windows."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints
from streammetrics.keys.buckets import before_end, bucket_starts
from streammetrics.keys.order import sort_order
from streammetrics.keys.values import frame_of
from streammetrics.options.spans import Span
from streammetrics.state.state import State
from streammetrics.statistics.table import Table, group
from streammetrics.views.grouping import Grouping, as_times
from streammetrics.views.periods import Period


class Rollups:
    """The rows of a state that lie in a range of time, under any keys. Views of those rows share each roll-up."""

    def __init__(self, state: State, period: Period) -> None:
        self._whole, self._spec = state.table, state.spec
        self.rows = period.rows_of(state.table, state.spec.time)
        self._made: dict[tuple[tuple[str, ...], Span | None], Table] = {}

    def are_of(self, state: State) -> bool:
        return self._whole is state.table

    def by(self, grouping: Grouping, only: Collection[str] = ()) -> Table:
        """A row for each group, in order, with all the statistics or `only` these."""
        key = grouping.names, grouping.every
        if only:
            return self._made[key].only(only) if key in self._made else self._in_order(self.rows.only(only), grouping)
        if key not in self._made:
            self._made[key] = self._in_order(self.rows, grouping)
        return self._made[key]

    def _in_order(self, rows: Table, grouping: Grouping) -> Table:
        if (grouping.names, grouping.every) != (self._spec.keys, self._spec.every):
            rows = rows.rekeyed(grouping.keys_of(rows, self._spec))
        if rows.height > 1 and not (order := sort_order(rows.keys)).is_sorted():
            rows = rows.take(order.to_numpy())
        return rows


@dataclass(frozen=True)
class Selection:
    table: Table  # a row for each of the view's groups, in order
    rollups: Rollups
    reached: Table  # the included rows, and the earlier ones that the view's windows reach back to
    # With windows: the keys of every bucket that is reached, and the range of the view's groups that hold it.
    _windows: tuple[pl.DataFrame, Ints, Ints] | None = None

    @property
    def included(self) -> Table:
        """The rows of the state's table that lie in the view's range of time."""
        return self.rollups.rows

    def groups_of_reached(self, keys: pl.DataFrame) -> tuple[Ints, Ints]:
        """Given the view's key for each reached row: the first of the view's groups that hold it, and how many do."""
        known = self._windows[0] if self._windows else self.table.keys
        # The known keys come first, so they get the numbers of their rows.
        places = group([known, keys])[0][known.height :]
        if not self._windows:
            return places, np.ones(len(places), dtype=np.int64)
        _, firsts, ends = self._windows
        return firsts[places], (ends - firsts)[places]


def select(state: State, period: Period, grouping: Grouping, window: Span | None, known: Rollups | None) -> Selection:
    """The `known` roll-ups are those of another view with the same range of time."""
    included = known if known and known.are_of(state) else Rollups(state, period)
    reached = Rollups(state, Period(until=period.until)) if window else included
    rows = reached.by(grouping)
    if not (window and grouping.time and grouping.every and rows.height):
        return Selection(rows, included, reached.rows)

    starts, shown = _window_starts(rows.keys, grouping, window), np.arange(rows.height)
    if period.since is not None:
        times = as_times(rows.keys.get_column(grouping.time))
        shown = np.flatnonzero((times >= bucket_starts(period.since, grouping.every)).fill_null(False).to_numpy())
    buckets = np.arange(rows.height)
    holders = shown.searchsorted(buckets), starts[shown].searchsorted(buckets, side="right")
    return Selection(rows.windows(starts).take(shown), included, reached.rows, (rows.keys, *holders))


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

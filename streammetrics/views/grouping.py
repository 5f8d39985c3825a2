"""The keys of a view's rows."""

from dataclasses import dataclass

import polars as pl

from streammetrics.errors import OptionError, suggestion
from streammetrics.keys.buckets import bucket_starts
from streammetrics.keys.values import frame_of
from streammetrics.options import Spec, View
from streammetrics.options.spans import Span
from streammetrics.statistics.table import Table

_PERIODS = {"1m": "minute", "1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}


@dataclass(frozen=True)
class Grouping:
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

    @property
    def words(self) -> list[str]:
        """What a reader calls the keys, such as store and day."""
        return [*self.by, _PERIODS.get(str(self.every), f"{self.every} bucket")] if self.time else list(self.by)

    def keys_of(self, table: Table, spec: Spec) -> pl.DataFrame:
        """For each row of a state's table, the view's key."""
        columns = [table.keys.get_column(name) for name in self.names]
        if self.every and self.every != spec.every:
            columns[-1] = bucket_starts(as_times(columns[-1]), self.every)
        return frame_of(columns, table.height)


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


def as_times(key: pl.Series) -> pl.Series:
    """A key with no values has no type of its own."""
    return key if key.dtype == pl.Datetime else key.cast(pl.Null).cast(pl.Datetime("us"))

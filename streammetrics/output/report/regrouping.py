"""The rows in view, broken down in other ways."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streammetrics.keys.buckets import before_end, bucket_starts
from streammetrics.metrics.calculation import Values
from streammetrics.options.spans import Span
from streammetrics.state.state import State
from streammetrics.views.grouping import as_times
from streammetrics.views.scores import Scores

_COARSER = ("5m", "15m", "1h", "3h", "6h", "12h", "1d", "2d", "1w", "2w", "1mo", "1q", "1y", "10y")


@dataclass(frozen=True)
class Timeline:
    """Where a view's results lie in time."""

    times: Values  # in milliseconds, as clock times, so that the zone of this machine plays no part; NaN for none
    ends: Values

    @classmethod
    def of(cls, scores: Scores) -> "Timeline":
        grouping = scores.plan.grouping
        assert grouping.time and grouping.every  # noqa: PT018
        starts = scores.frame[grouping.time]
        return cls(_on_the_clock(starts), _on_the_clock(before_end(starts, grouping.every)))

    def line(self, rows: Any, *columns: Values) -> list[Values]:
        """The times of one series' results, then its values, with a NaN wherever buckets are absent."""
        rows = rows[~np.isnan(self.times[rows])]
        times, ends = self.times[rows], self.ends[rows]
        gaps = np.flatnonzero(ends[:-1] < times[1:])
        return [np.insert(times, gaps + 1, ends[gaps]), *(np.insert(own[rows], gaps + 1, np.nan) for own in columns)]


def regrouped(scores: Scores, by: tuple[str, ...], every: Span | None = None, **changes: Any) -> Scores:
    """A result for each value of these keys, and for each bucket if there is `every`."""
    cluster, reference = scores.view.cluster, scores.view.reference
    if cluster in by or (every and cluster == scores.state.spec.time):  # each result would be one cluster
        changes |= {"cluster": None, "ci": None}
    if isinstance(reference, State) and not set(by) <= set(reference.spec.keys):
        changes["reference"] = None
    changes.setdefault("window", None)
    return scores.with_view(by=by, every=every or "all", overall=False, limit=None, **changes)


def has_intervals(own: Scores, asked: Scores) -> bool:
    """Intervals over rows are too narrow for one who said that rows come in clusters."""
    return own.plan.level is not None and own.plan.cluster == asked.plan.cluster


def segment_keys(scores: Scores) -> tuple[str, ...]:
    return scores.plan.grouping.by or scores.state.spec.by


def buckets_in(scores: Scores) -> pl.Series:
    """The distinct starts of the state's buckets in view."""
    time = scores.state.spec.time
    keys = scores.selection.included.keys.get_column(time) if time else pl.Series()
    return as_times(keys).drop_nulls().unique().sort()


def finest_bucket(scores: Scores) -> Span | None:
    """The size of the view's buckets, or else the state's. None unless there are several."""
    every = scores.plan.grouping.every or scores.state.spec.every
    return every if every and bucket_starts(buckets_in(scores), every).n_unique() > 1 else None


def bucket_for(scores: Scores, most: int) -> Span | None:
    """The finest size of bucket that gives about this many points at most."""
    if not (finest := finest_bucket(scores)):
        return None
    spans = (Span.parse(text, "every") for text in _COARSER)
    sizes = [finest, *(span for span in spans if span.seconds > finest.seconds and finest.nests_in(span))]
    starts = buckets_in(scores)
    return next((size for size in sizes if bucket_starts(starts, size).n_unique() <= most), sizes[-1])


def _on_the_clock(times: pl.Series) -> Values:
    milliseconds: Values = times.dt.replace_time_zone(None).dt.epoch("ms").cast(pl.Float64).to_numpy()
    return milliseconds

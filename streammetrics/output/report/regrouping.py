"""The rows in view, broken down in other ways."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streammetrics.keys.buckets import before_end, bucket_starts
from streammetrics.metrics.calculation import Values
from streammetrics.options.spans import Span
from streammetrics.views.grouping import as_times
from streammetrics.views.periods import Period
from streammetrics.views.scores import Scores

_MOST_UNJOINED = 120
_COARSER = ("5m", "15m", "1h", "3h", "6h", "12h", "1d", "2d", "1w", "2w", "1mo", "1q", "1y", "10y")


@dataclass(frozen=True)
class Timeline:
    """Where a view's results lie in time."""

    times: Values  # in milliseconds, as clock times, so that the zone of this machine plays no part; NaN for none
    ends: Values

    @classmethod
    def of(cls, scores: Scores) -> Timeline:
        grouping = scores.plan.grouping
        assert grouping.time and grouping.every  # noqa: PT018
        starts = scores.frame[grouping.time]
        return cls(_on_the_clock(starts), _on_the_clock(before_end(starts, grouping.every)))

    def line(self, rows: Any, *columns: Values) -> list[Values]:
        """The times of one series' results, then its values, with a NaN wherever buckets are absent."""
        rows = rows[~np.isnan(self.times[rows])]
        times, ends = self.times[rows], self.ends[rows]
        gaps = np.flatnonzero(ends[:-1] < times[1:])
        if not len(gaps):
            return [times, *(own[rows] for own in columns)]
        return [np.insert(times, gaps + 1, ends[gaps]), *(np.insert(own[rows], gaps + 1, np.nan) for own in columns)]


def regrouped(scores: Scores, by: tuple[str, ...], every: Span | None = None, **changes: Any) -> Scores:
    """A result for each value of these keys, and for each bucket if there is `every`."""
    view, time = scores.view, scores.state.spec.time
    if view.cluster in by or (every and view.cluster == time):  # each result would be one cluster
        changes |= {"cluster": None, "ci": None}
    changes.setdefault("window", None)
    # Totals and an average's groups stay what they were, so the keys that bounded them go on doing so.
    average, sum_to = scores.inner_keys(without=time if every else None)
    if not every and time in (*average, *sum_to):
        every = scores.plan.grouping.grain
    return scores.with_view(
        by=by, every=every or "all", average=average, sum_to=sum_to, overall=False, limit=None, **changes
    )


def has_second_stage(scores: Scores) -> bool:
    """Whether its figures are averages over groups or scores of totals, and not of the rows pooled."""
    return bool(scores.view.average or scores.view.sum_to)


def unit_of(scores: Scores) -> str:
    """What n counts."""
    if scores.view.sum_to:
        return "total"
    return "forecast" if scores.state.spec.quantile_column else "row"


def _can_be_split_by(scores: Scores, key: str) -> bool:
    """Only a key that bounds them already leaves totals and an average's groups whole."""
    return all(key in keys for keys in scores.inner_keys() if keys)


def has_intervals(own: Scores, asked: Scores) -> bool:
    """Intervals over rows are too narrow for one who said that rows come in clusters."""
    return own.plan.level is not None and own.plan.cluster == asked.plan.cluster


def segment_keys(scores: Scores) -> tuple[str, ...]:
    return scores.plan.grouping.by or tuple(key for key in scores.state.spec.by if _can_be_split_by(scores, key))


def buckets_in(scores: Scores) -> pl.Series:
    """The distinct starts of the state's buckets in view."""
    state = scores.state
    if not state.spec.time:
        return as_times(pl.Series())
    rows = Period.of(state, scores.view).rows_of(state.table.only([]), state.spec.time)
    return as_times(rows.keys.get_column(state.spec.time)).drop_nulls().unique().sort()


def finest_bucket(scores: Scores) -> Span | None:
    """The size of the view's buckets, or else the state's. None unless there are several."""
    time, every = scores.state.spec.time, scores.plan.grouping.grain
    # With time as its only key, an average or a total would have none left.
    if not (time and every and _can_be_split_by(scores, time)) or (time,) in scores.inner_keys():
        return None
    return every if bucket_starts(buckets_in(scores), every).n_unique() > 1 else None


def bucket_for(scores: Scores, most: int) -> Span | None:
    """The finest size of bucket that gives this many points at most. Averages and totals have only their own size."""
    if not (finest := finest_bucket(scores)):
        return None
    if has_second_stage(scores):
        return finest if bucket_starts(buckets_in(scores), finest).n_unique() <= _MOST_UNJOINED else None
    spans = (Span.parse(text, "every") for text in _COARSER)
    sizes = [finest, *(span for span in spans if span.seconds > finest.seconds and finest.nests_in(span))]
    starts = buckets_in(scores)
    return next((size for size in sizes if bucket_starts(starts, size).n_unique() <= most), sizes[-1])


def _on_the_clock(times: pl.Series) -> Values:
    milliseconds: Values = times.dt.replace_time_zone(None).dt.epoch("ms").cast(pl.Float64).to_numpy()
    return milliseconds

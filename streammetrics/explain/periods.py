"""Findings about time: bad periods, and errors that rose and stayed up."""

import datetime as dt
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, keys_at, period_name, rough
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.explain.segments import (
    LISTED,
    SUMMED,
    TIMES_THE_REST,
    against_the_rest,
    can_be_judged,
    key_sets,
    luckiest,
    relative_variance,
    segments_of,
)
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.values import frame_of
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.finishing import Totals
from streammetrics.statistics.table import Table, group
from streammetrics.views.grouping import Grouping
from streammetrics.views.scores import Scores
from streammetrics.views.wording import NAMED, first_few, label

_FEWEST_ROWS = 10  # on each side of a rise


class Rise(NamedTuple):
    keys: pl.DataFrame  # the segment's, in one row
    since: dt.datetime
    before: float  # mae
    after: float
    rows: int  # since then


class _Sums(NamedTuple):
    rows: Values
    weight: Values
    error: Values  # absolute
    squared: Values
    truth: Values  # absolute
    usual: Values  # the absolute error that these rows would have at the other segments' rate, bucket by bucket

    @property
    def mae(self) -> Values:
        return self.error / self.weight

    def variance(self, profile: Profile) -> Values:
        return relative_variance(self.rows, self.weight, self.error, self.squared, profile)


def about_time(scores: Scores, profiles: list[Profile]) -> Iterator[Finding]:
    spec = scores.state.spec
    if not (spec.time and can_be_judged(scores)):
        return
    periods = Grouping((), spec.time, scores.plan.grouping.every or spec.every)
    by_period = in_time_order(scores, periods)
    if by_period.height < 2:
        return
    names = scores.plan.grouping.by or spec.by
    by_segment = [in_time_order(scores, Grouping(by, periods.time, periods.every)) for by in key_sets(names)]
    for profile in profiles:
        # The coarsest keys that show a rise are the simplest account of it, unless all rows rose together.
        found = next(filter(None, (rises(table, profile) for table in [*by_segment, by_period])), [])
        yield from _bad_periods(by_period, periods, profile)
        if found:
            yield _rose(found, periods, profile)


def in_time_order(scores: Scores, grouping: Grouping) -> Table:
    """The rows in view that have a time, by segment and then by bucket, with only the sums that are needed here."""
    table = scores.selection.rollups.by(grouping, only=[term.name for term in SUMMED])
    times = table.keys.to_series(-1)
    return table.take(np.flatnonzero(times.is_not_null().to_numpy())) if times.has_nulls() else table


@np.errstate(all="ignore")
def rises(table: Table, profile: Profile) -> list[Rise]:
    """The segments of a table in time order whose error rose at some bucket and stayed up, steepest first."""
    if table.height < 3:
        return []
    keys, times = frame_of(table.keys.get_columns()[:-1], table.height), table.keys.to_series(-1)
    segments = group([keys])[0]
    buckets = _by_bucket(table, profile, shared=bool(segments.any()))
    edges = segments.searchsorted(np.arange(segments[-1] + 2))
    before, after = _before_and_after(buckets, edges)

    # It must be up in the truth's unit, in percent, and beside the other segments.
    steepness = after.mae / before.mae
    for base_before, base_after in ((before.truth, after.truth), (before.usual, after.usual)):
        steepness = np.fmin(steepness, (after.error / base_after) / (before.error / base_before))
    standard_errors = np.log(steepness) / np.sqrt(before.variance(profile) + after.variance(profile))
    # One bad spell is no lasting rise, so the later half of the buckets since then must be up too.
    places, ends = np.arange(table.height), edges[segments + 1]
    halfway = (places + ends) // 2
    lasts = (halfway > places) & (after.mae[halfway] >= TIMES_THE_REST * before.mae)
    judged = np.minimum(before.rows, after.rows) >= _FEWEST_ROWS
    risen = judged & lasts & (steepness >= TIMES_THE_REST) & (standard_errors > luckiest(table.height))

    surest_first = np.flatnonzero(risen)[np.argsort(-standard_errors[risen], kind="stable")]
    starts = surest_first[np.unique(segments[surest_first], return_index=True)[1]]
    earlier, later = before.mae, after.mae
    return [
        Rise(keys.slice(i, 1), times[i], earlier[i], later[i], int(after.rows[i]))
        for i in starts[np.argsort(-steepness[starts], kind="stable")].tolist()
    ]


def _before_and_after(buckets: _Sums, edges: Ints) -> tuple[_Sums, _Sums]:
    """For each bucket, the sums over its segment's earlier buckets, and over itself and the later ones."""
    sums, lengths = np.array(buckets), np.diff(edges)
    before, after = np.full(sums.shape, np.nan), np.empty(sums.shape)
    for length in np.unique(lengths):  # segments of one length are summed together, as the rows of a block
        places = edges[:-1][lengths == length, None] + np.arange(length)
        for own, earlier, later in zip(sums, before, after, strict=True):
            block = own[places]
            earlier[places[:, 1:]] = block[:, :-1].cumsum(axis=1)
            later[places] = block[:, ::-1].cumsum(axis=1)[:, ::-1]
    return _Sums(*before), _Sums(*after)


def _by_bucket(table: Table, profile: Profile, shared: bool) -> _Sums:
    """Buckets are `shared` if there are several segments."""
    totals = Totals(table, [profile.number], profile.weighted)
    rows, weight, error, squared, truth = (totals[term] for term in SUMMED)
    usual = weight
    if shared:
        buckets = group([table.keys[:, -1:]])[0]
        others_error = np.bincount(buckets, error)[buckets] - error
        others_weight = np.bincount(buckets, weight)[buckets] - weight
        usual = weight * np.where(others_weight > 0, others_error / others_weight, profile["mae"])
    return _Sums(rows, weight, error, squared, truth, usual)


def _rose(found: list[Rise], periods: Grouping, profile: Profile) -> Finding:
    assert periods.every
    listed: list[dict[str, Any]] = []
    phrases = []
    for rise in found[:LISTED]:
        keys, since = keys_at(rise.keys, 0), period_name(rise.since, periods.every)
        listed.append({"keys": keys, "since": since, "mae_before": rise.before, "mae": rise.after, "n": rise.rows})
        caution = f", though on only {counted(rise.rows, 'row')}" if rise.rows < FEW_ROWS else ""
        where = f"for {label(keys)}" if keys else "over all rows"
        phrases.append(
            f"{where}, mae is {rough(rise.after)} since {since}, against {rough(rise.before)} before{caution}"
        )
    message = f"The error rose and stayed up: {first_few(phrases[:NAMED], len(found))}."
    title = "The error has risen"
    return profile.finding("error_rose", title, message, alarm=True, overall=False, count=len(found), rises=listed)


def _bad_periods(table: Table, periods: Grouping, profile: Profile) -> Iterator[Finding]:
    assert periods.every
    names = [period_name(start, periods.every) for start in table.keys.to_series()]
    named = Table(pl.DataFrame({str(periods.time): names}), table.models, table.statistics)
    buckets = segments_of(named, profile)
    bad = buckets.stands_out["mae"] & buckets.alarming
    if not (count := int(bad.sum())):
        return
    worst, word = buckets.worst("mae", bad, LISTED), periods.words[-1]
    phrases = [f"{each['keys'][periods.time]} has {against_the_rest(each, 'mae')}" for each in worst[:NAMED]]
    message = (
        f"{counted(count, word)} of {table.height:,} {'stands' if count == 1 else 'stand'} out: "
        f"{first_few(phrases, count)}."
    )
    title = "Periods with high error"
    yield profile.finding("bad_periods", title, message, alarm=True, overall=False, count=count, periods=worst)

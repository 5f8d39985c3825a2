"""How long each group has gone without a scored row."""

import datetime as dt
import time

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.keys.buckets import localize, zone_of
from streammetrics.keys.order import sort_order
from streammetrics.keys.values import frame_of
from streammetrics.statistics.layout import NEWEST_TIME
from streammetrics.statistics.sums import Maximum
from streammetrics.statistics.table import Table
from streammetrics.views.grouping import as_times
from streammetrics.views.periods import Period
from streammetrics.views.scores import Scores

AGE, IN_FUTURE = "age_seconds", "__in_future__"
_CLOCK_SKEW = dt.timedelta(minutes=5)  # by which a row may be dated ahead of this machine's clock


def ages(scores: Scores, input_tz: str | None) -> pl.DataFrame:
    """The `by` keys, `y_pred`, the age, and whether a scored row is dated in the future.

    The age is null if no row was ever scored. Only `until` narrows the rows.
    """
    state, plan, now = scores.state, scores.plan, time.time() * 1e6
    assert state.spec.time
    models = [model for model in state.spec.models if model.name in plan.outputs]
    table = Period.between(state, None, scores.view.until).rows_of(state.table.only([NEWEST_TIME]), state.spec.time)
    buckets = as_times(table.keys.get_column(state.spec.time))
    zone = None if zone_of(buckets) or not buckets.count() else _required(input_tz, state.spec.time)
    starts = _instants(buckets.cast(pl.Int64).cast(pl.Float64).to_numpy(), zone).repeat(table.models)
    newest = _instants(table.values(NEWEST_TIME).ravel(), zone)

    # A row that is dated in the future hides the true newest, of which only its bucket's start is then known.
    horizon, scored = now + _CLOCK_SKEW.total_seconds() * 1e6, ~np.isnan(newest)
    in_future = (newest > horizon).astype(np.float64)
    newest = np.where(newest <= horizon, newest, starts)
    newest = np.where(scored & (starts <= horizon), newest, Maximum.BLANK)

    keys = frame_of([table.keys.get_column(name) for name in plan.grouping.by], table.height)
    statistics = {NEWEST_TIME: Maximum(newest[:, None]), IN_FUTURE: Maximum(in_future[:, None])}
    pooled = Table(keys, table.models, dict(statistics)).rekeyed(keys)
    pooled = pooled.take(sort_order(pooled.keys).to_numpy())
    numbers = [model.number for model in models]
    seconds = np.maximum(now - pooled.values(NEWEST_TIME)[:, numbers], 0) / 1e6
    groups = np.arange(pooled.height).repeat(len(models))
    names = pl.Series("y_pred", [model.name for model in models] * pooled.height, pl.String)
    age = pl.Series(AGE, np.where(np.isinf(seconds), np.nan, seconds).ravel(), nan_to_null=True)
    ahead = pl.Series(IN_FUTURE, pooled.values(IN_FUTURE)[:, numbers].ravel() > 0)
    return pl.DataFrame([*(key.gather(groups) for key in pooled.keys), names, age, ahead])


def _required(input_tz: str | None, column: str) -> str:
    if not input_tz:
        raise OptionError(
            f"The times in {column!r} have no zone, so their age is unknown. "
            "Name the zone that they were written in with `input_tz`."
        )
    return input_tz


def _instants(microseconds: np.ndarray, zone: str | None) -> np.ndarray:
    """NaN where there is no time. Those on a zone's wall clock become instants."""
    known = np.where(abs(microseconds) < 1e18, microseconds, np.nan)
    if zone is None:
        return known
    wall = pl.Series(known, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
    return localize(wall, zone).cast(pl.Int64).cast(pl.Float64).to_numpy()

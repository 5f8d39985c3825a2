"""Ascending times are scored in runs. The same rows in another order take the general way, and must agree."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.statistics.layout import NEWEST_TIME

ROWS = 60_000
AUTUMN = dt.datetime(2024, 10, 26, 21, 50)  # Europe's clocks go back within these eight hours


def rows_from(start, zone="UTC", unit="us"):
    random = np.random.default_rng(0)
    y, p, w = random.gamma(2, 5, (3, ROWS))
    y[random.random(ROWS) < 0.01], p[20_000:30_000], p[-3:], w[:500] = np.nan, np.nan, np.nan, 0
    times = np.datetime64(start, "ms") + np.sort(random.integers(0, 8 * 3_600_000, ROWS))
    frame = pl.DataFrame({"y_true": y, "y_pred": p, "w": w, "t": times})
    return frame.cast({"t": pl.Datetime(unit, zone)})


def newest(accumulator):
    table = accumulator.state().table
    return dict(zip(table.keys["t"], table.values(NEWEST_TIME).ravel(), strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {"every": "1h"},
        {"every": "15m", "weight": "w"},
        {"every": "1h", "tz": "Europe/Berlin", "metrics": "max_error,pearson,median_ae"},
        {"every": "1d", "tz": "Asia/Kathmandu", "baseline": "w"},
        {"every": "1mo", "explain": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_they_score_as_shuffled_times_do(options, unit):
    frame = rows_from(AUTUMN, unit=unit)
    ours, shuffled = (
        sm.Accumulator(time="t", **options).update(rows) for rows in (frame, frame.sample(ROWS, shuffle=True, seed=0))
    )
    assert_frame_equal(ours.finalize().to_polars(), shuffled.finalize().to_polars(), rel_tol=1e-11, abs_tol=0)
    assert newest(ours) == newest(shuffled)


@pytest.mark.parametrize("start", [AUTUMN, dt.datetime(1969, 12, 31, 20, 10)], ids=str)
@pytest.mark.parametrize("late_row", [None, 255, 256, 257, ROWS - 5])
@pytest.mark.parametrize("shared", [False, True])
def test_hours_equal_polars(monkeypatch, start, late_row, shared):
    if shared:
        monkeypatch.setattr("streammetrics.execution.scorer._MOST_PRIVATE_BYTES", 1)
    frame = rows_from(start, zone=None).fill_nan(None)
    if late_row:
        frame[late_row, "t"] = start + dt.timedelta(hours=1)
    error = (pl.col("y_true") - pl.col("y_pred")).abs()
    expected = frame.group_by(pl.col("t").dt.truncate("1h")).agg(n=error.count(), mae=error.mean()).sort("t")
    result = sm.evaluate(frame, time="t", every="1h", metrics="mae", threads=3).to_polars()
    assert_frame_equal(result.select(expected.columns), expected, check_dtypes=False)


def test_a_time_that_the_clocks_repeat_is_located():
    frame = rows_from(AUTUMN, zone=None)
    row = (frame["t"] < dt.datetime(2024, 10, 27, 2)).sum() + 1
    with pytest.raises(sm.InputError, match=rf"row {row}\b.*skipped or repeated"):
        sm.Accumulator(time="t", every="1h").update(frame, input_tz="Europe/Berlin")


def test_an_infinite_value_is_located():
    frame = rows_from(AUTUMN)
    frame[41_234, "y_pred"] = np.inf
    with pytest.raises(sm.InputError, match=r"row 41235\b.*infinite"):
        sm.evaluate(frame, time="t", every="1h")

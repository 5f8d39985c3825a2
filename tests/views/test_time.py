"""Buckets, roll-ups and windows, against the standard library's calendar and direct evaluation."""

import datetime as dt
from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_same_rows

import streammetrics as sm

METRICS = "mse,mae,r2,max_error,pearson,median_ae"
CHANGES = [
    ("Europe/Berlin", "2024-10-27"),
    ("Europe/Berlin", "2024-03-31"),
    ("America/Havana", "2023-11-05"),  # midnight happens twice
    ("America/Sao_Paulo", "2018-11-04"),  # midnight does not happen
    ("Asia/Kolkata", "2024-01-01"),
    ("Asia/Kathmandu", "2024-02-29"),
    ("Australia/Lord_Howe", "2024-10-06"),  # by half an hour
    ("America/St_Johns", "2009-03-08"),  # at a minute past midnight
]


def rows_around(day, seed, days=3, count=400):
    random = np.random.default_rng(seed)
    middle = dt.datetime.fromisoformat(day).replace(tzinfo=dt.UTC)
    times = [middle + dt.timedelta(seconds=int(s)) for s in random.uniform(-days, days, count) * 86400]
    keys = {"a": random.integers(0, 3, count), "b": random.choice(["x", "y"], count)}
    return pl.DataFrame(
        {"ts": times, **keys, "y_true": random.normal(9, 2, count), "y_pred": random.normal(9, 2, count)}
    )


def daily(errors, start=dt.date(2024, 1, 1), **options):
    days = [start + dt.timedelta(day) for day in errors]
    rows = {"ts": days, "y_true": [0.0] * len(days), "y_pred": [float(e) for e in errors.values()]}
    return sm.Accumulator(time="ts", **options).update(rows)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("every", ["1h", "6h", "1d", "1w", "1mo"])
def test_buckets_follow_the_local_clock(zone, day, every):
    def label(time):
        local = time.astimezone(ZoneInfo(zone))
        return {
            "1h": (local.date(), local.hour, local.fold),
            "6h": (local.date(), local.hour // 6),
            "1d": local.date(),
            "1w": local.isocalendar()[:2],
            "1mo": (local.year, local.month),
        }[every]

    rows = rows_around(day, 0, count=3000)
    result = sm.evaluate(rows, time="ts", every=every, tz=zone).to_polars()
    assert {label(start): n for start, n in result.select("ts", "n").rows()} == Counter(map(label, rows["ts"]))


def test_the_long_day_has_25_hours():
    times = [dt.datetime(2024, 10, 26, 22, tzinfo=dt.UTC) + dt.timedelta(hours=i) for i in range(26)]
    rows = {"ts": times, "y_true": [0] * 26, "y_pred": list(range(26))}
    first = sm.evaluate(rows, time="ts", every="1d", tz="Europe/Berlin").to_dicts()[0]
    assert (first["ts"].isoformat(), first["n"], first["mae"]) == ("2024-10-27T00:00:00+02:00", 25, 12)


@given(
    st.sampled_from(CHANGES),
    st.sampled_from(
        [
            ("15m", "1h"),
            ("1h", "6h"),
            ("1h", "1d"),
            ("30m", "1w"),
            ("1d", "1mo"),
            ("1d", "3d"),
            ("1w", "2w"),
            ("1mo", "1y"),
            ("1q", "1y"),
        ]
    ),
    st.sampled_from([[], ["a"], ["b", "a"]]),
    st.integers(0, 99),
)
def test_a_roll_up_equals_a_direct_evaluation(change, sizes, by, seed):
    (zone, day), (fine, coarse) = change, sizes
    rows, options = rows_around(day, seed, days=2 if seed % 2 else 300), {"time": "ts", "tz": zone, "metrics": METRICS}
    rolled = sm.Accumulator(by=["a", "b"], every=fine, **options).update(rows).finalize(by=by, every=coarse)
    assert_same_rows(rolled, sm.evaluate(rows, by=by, every=coarse, **options))


@given(
    st.sampled_from(CHANGES),
    st.sampled_from([("1d", 1), ("1d", 2), ("1d", 7), ("1h", 5), ("1h", 24)]),
    st.integers(0, 99),
)
def test_a_window_equals_a_direct_evaluation(change, size, seed):
    (zone, day), (every, length) = change, size
    rows = rows_around(day, seed, days=12 if every == "1d" else 1, count=30)
    result = sm.evaluate(rows, by="b", time="ts", every=every, tz=zone, window=f"{length}{every[1]}", metrics=METRICS)
    local = rows.with_columns(day=pl.col("ts").dt.convert_time_zone(zone).dt.date())
    for row in result.to_dicts():
        if every == "1d":
            inside = (row["ts"].date() - pl.col("day")).dt.total_days().is_between(0, length - 1)
        elif zone == "Australia/Lord_Howe":  # its half-hour bucket makes "hours before" ambiguous
            continue
        else:
            end = row["ts"].astimezone(dt.UTC) + dt.timedelta(hours=1)
            inside = pl.col("ts").is_between(end - dt.timedelta(hours=length), end, closed="left")
        direct = sm.evaluate(local.filter(inside, b=row["b"]), metrics=METRICS).to_dicts()[0]
        for name in ("n", *METRICS.split(",")):
            assert row[name] == (direct[name] and pytest.approx(direct[name], rel=1e-11))


def test_a_window_forgets_a_huge_error_completely():
    result = daily(dict(enumerate([1e9, 3, 0, 0, 0]))).finalize(window="2d")
    assert result.to_polars()["mse"].to_list()[2:] == [4.5, 0, 0]


def test_a_window_spans_calendar_time_and_reaches_back_before_since():
    state = daily({0: 1, 1: 3, 9: 5, 31: 7, 32: 9})
    assert state.finalize(window="3d", since="2024-01-02").to_polars()["mae"].to_list() == [2, 5, 7, 8]
    assert state.finalize(window="1mo").to_polars()["n"].to_list() == [1, 2, 3, 3, 3]


def test_since_is_inclusive_and_until_exclusive():
    assert (
        daily({0: 1, 1: 2, 2: 4, 3: 8}).finalize(since="2024-01-02", until=dt.date(2024, 1, 4), overall=True)["mae"]
        == 3
    )


def test_last_ignores_the_future_and_buckets_with_no_truth():
    state = daily({0: 1, 1: 2, 2: 4, 40_000: 9}).update({"ts": [dt.date(2024, 1, 6)], "y_true": [None], "y_pred": [1]})
    assert state.finalize(last="2d").to_polars()["mae"].to_list() == [2, 4]


def test_rows_without_a_time_form_their_own_bucket():
    state = sm.Accumulator(time="ts").update({"ts": [None, "2024-01-01"], "y_true": [0, 0], "y_pred": [1, 3]})
    for view in ({}, {"window": "7d"}, {"every": "1mo"}):
        assert state.finalize(**view).to_polars().select("ts", "mae").rows() == [
            (dt.datetime(2024, 1, 1), 3),
            (None, 1),
        ]
    assert state.finalize(last="1d")["mae"] == 3


@pytest.mark.parametrize(
    "view", [{}, {"last": "2d"}, {"window": "2d"}, {"since": "2024-01-01T00:00Z"}, {"every": "1w", "by": []}]
)
def test_an_empty_state_has_empty_views(view):
    result = sm.Accumulator(by="a", time="ts", metrics=METRICS).finalize(**view)
    assert len(result) == 0
    assert "ts" in repr(result)


def test_a_view_with_no_times_in_it_still_prints():
    beyond = daily({0: 1}).finalize(since="2025-01-01", every="1mo")
    timeless = sm.Accumulator(time="ts").update({"ts": [None], "y_true": [0], "y_pred": [1]})
    for result in (beyond, timeless.finalize(last="3d"), timeless.finalize(every="1w", window="2w")):
        assert repr(result).startswith("ts")


@pytest.mark.parametrize(
    ("every", "view", "message"),
    [
        ("1w", {"every": "1mo"}, "do not nest"),
        ("1d", {"every": "1h"}, "do not nest"),
        ("2d", {"every": "1w"}, "do not nest"),
        ("1d", {"window": "36h"}, "whole number"),
        ("1d", {"last": "36h"}, "whole number"),
        ("1d", {"since": "2024-01-01T06:00"}, "2024-01-01T00:00:00 or 2024-01-02T00:00:00"),
        ("1d", {"by": "store"}, "was not accumulated"),
        ("1d", {"metrics": "smape"}, "does not hold"),
        ("1d", {"ci": 0.9}, "accumulated with `ci`"),
        ("1d", {"window": "7d", "overall": True}, "use `last`"),
    ],
)
def test_a_view_that_the_state_cannot_give_is_refused(every, view, message):
    with pytest.raises(sm.OptionError, match=message):
        daily({0: 1}, every=every).finalize(**view)

import datetime as dt
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streammetrics as sm

NOON = dt.datetime(2024, 1, 2, 12)
SAME = {
    "seven": [pl.Series([7], dtype=pl.Int32), [7], [7.0], ["7"], ["7.0"], [Decimal("7.00")]],
    "tenth": [pl.Series([0.1], dtype=pl.Float32), [0.1], ["0.1"], [Decimal("0.10")]],
    "tiny": [[1e-5], ["1e-05"], ["0.00001"]],
    "tinier": [[1e-7], ["1e-07"], ["0.0000001"]],
    "huge": [pl.Series([2**63], dtype=pl.UInt64), [str(2**63)]],
    "accent": [["\u00e9"], ["e\u0301"], pl.Series(["\u00e9"], dtype=pl.Categorical)],
    "true": [[True], ["True"], ["TRUE"], ["true"]],
    "day": [[NOON.date()], ["2024-01-02"], [dt.datetime(2024, 1, 2)]],
    "time": [[NOON], pl.Series([NOON], dtype=pl.Datetime("ns")), ["2024-01-02T12:00:00"], ["2024-01-02 12:00:00.000"]],
    "instant": [[NOON.replace(tzinfo=dt.UTC)], ["2024-01-02T12:00:00Z"], ["2024-01-02 12:00:00+00:00"]],
    "offset": [
        [NOON.replace(tzinfo=dt.UTC)],
        ["2024-01-02 13:00:00+01:00"],
        ["2024-01-02T17:30+0530"],
        ["2024-01-01 23:00:00.000 -13"],
        ["2024-01-02 12:00:00 UTC"],
    ],
    "fraction": [["2024-01-02T12:00:00.1234567890Z"], ["2024-01-02 13:00:00.123456789+01:00"]],
    "R's number": [["1e+05"], [100000], ["100000"], [1e5]],
    "R's fraction": [["-1.25e+08"], [-125_000_000]],
    "past int64": [["1e+20"], [1e20], [str(10**20)]],
    "duration": [pl.Series([dt.timedelta(hours=1)], dtype=pl.Duration(unit)) for unit in ("ms", "us", "ns")],
    "null": [[None], [float("nan")], pl.Series([None], dtype=pl.String)],
    "zero": [[0.0], [-0.0], [0]],
}


def frames(keys):
    return [pl.DataFrame({"k": key, "y": [0], "p": [1]}) for key in keys]


@pytest.mark.parametrize("keys", SAME.values(), ids=SAME)
def test_keys_stored_differently_meet_in_a_scan_and_in_a_merge(score, keys):
    assert score(frames(keys), by="k")["n"] == len(keys)
    states = [sm.Accumulator(y_true="y", y_pred="p", by="k").update(frame).to_bytes() for frame in frames(keys)]
    assert sum(map(sm.Accumulator.from_bytes, reversed(states))).finalize()["n"] == len(keys)


def test_different_keys_stay_apart(groups):
    keys = [["007"], [7], ["1e5"], [100000], ["1.10"], [1.1], [2**53 + 1], [float(2**53)], ["NA"], [None], ["a"], ["A"]]
    keys += [["12e3"], [12000], ["1.55e+01"], [15], ["2024-01-02 12:00:00"], ["2024-01-02 12:00:00Z"]]
    keys += [["2024-13-45 12:00:00+01:00"], ["2024-13-46 12:00:00+01:00"]]
    assert len(groups(frames(keys))) == len(keys)


def test_zero_has_no_sign_among_fractions(groups):
    assert groups({"k": [0.0, -0.0, 0.5], "y": [0, 0, 0], "p": [1, 3, 5]}) == {0: 2, 0.5: 5}


def test_times_of_day_keep_their_fractions(groups):
    keys = [dt.time(1), dt.time(1, 0, 0, 1000), None]
    assert groups({"k": keys, "y": [0, 0, 0], "p": [1, 2, 3]}) == {"01:00:00": 1, "01:00:00.001": 2, None: 3}


def test_a_number_in_parquet_meets_its_text_in_csv(groups, write):
    files = [write(pl.DataFrame({"k": [7], "y": [0], "p": [1]}), "a.parquet"), write("k,y,p\n7,0,3\n007,0,5\n")]
    assert groups(files) == {"7": 2, "007": 5}


def test_categories_meet_by_value_not_by_code(groups):
    kinds = [pl.Enum(["a", "b"]), pl.Enum(["b", "a"])]
    tables = [pl.DataFrame({"k": pl.Series(["a", "b"], dtype=kind), "y": 0, "p": [1, 2]}) for kind in kinds]
    assert groups(tables) == {"a": 1, "b": 2}


def test_numbers_held_as_text_sort_as_numbers(groups, write):
    assert list(groups(write("k,y,p\n10,0,1\n,0,1\nb,0,1\n9,0,1\n-1.5,0,1\n"))) == ["-1.5", "9", "10", "b", None]


def test_a_list_cannot_be_a_key(refusal):
    assert "cannot be a key" in refusal(frames([[[1, 2]]]), by="k")


def merged_keys(*tables):
    first, *rest = (sm.Accumulator(y_true="y", y_pred="p", by="k").update(table) for table in tables)
    return [(row["k"], row["n"]) for row in sum(rest, first).finalize().to_dicts()]


def test_durations_group_sort_and_survive_saving():
    hours = [dt.timedelta(hours=count) for count in (10, -1, 2, 10)]
    tables = [pl.DataFrame({"k": pl.Series(hours, dtype=pl.Duration(unit)), "y": 0, "p": 1}) for unit in ("ms", "ns")]
    assert merged_keys(*tables) == [(hours[1], 2), (hours[2], 2), (hours[0], 4)]
    saved = sm.Accumulator(y_true="y", y_pred="p", by="k").update(tables[0]).to_bytes()
    assert [row["k"] for row in sm.Accumulator.from_bytes(saved).finalize().to_dicts()] == sorted(set(hours))


def test_durations_keep_their_nanoseconds():
    table = pl.DataFrame({"k": pl.Series([1, 2, 1000]).cast(pl.Duration("ns")), "y": 0, "p": 1})
    assert [n for _, n in merged_keys(table, table[2:].cast({"k": pl.Duration("us")}))] == [1, 1, 2]


def ordered(values, order):
    return pd.DataFrame({"k": pd.Categorical(values, order, ordered=True), "y": 0, "p": 1})


LEVELS = ["low", "mid", "high"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: {name: frame[name].array for name in frame},
        pa.table,
        lambda frame: pa.table(frame).to_reader(1),
        lambda frame: pl.DataFrame(frame).cast({"k": pl.Enum(LEVELS)}),
    ],
)
def test_ordered_categories_sort_in_their_own_order(groups, convert):
    assert list(groups(convert(ordered(["high", None, "low", "mid", "low"], LEVELS)))) == [*LEVELS, None]


def test_ordered_categories_keep_their_order_in_parquet(groups, here):
    ordered(["high", "mid", "low"], LEVELS).to_parquet("a.parquet", row_group_size=1)
    assert list(groups("a.parquet")) == LEVELS


def test_ordered_numbers_and_bins(groups):
    assert list(groups(ordered([2, 10], [2, 10]))) == [2, 10]
    assert list(groups(ordered([2, 10], [10, 2]))) == ["10", "2"]
    assert list(groups(pd.DataFrame({"k": pd.cut([11, 3], [2, 10, 20]), "y": 0, "p": 1}))) == ["(2, 10]", "(10, 20]"]


def test_orders_merge_while_they_agree():
    lower, upper = ordered(["mid", "low"], LEVELS[:2]), ordered(["high", "mid"], LEVELS[1:])
    assert merged_keys(lower, upper) == merged_keys(upper, lower) == [("low", 1), ("mid", 2), ("high", 1)]
    assert merged_keys(upper, {"k": ["high"], "y": [0], "p": [1]}) == [("mid", 1), ("high", 2)]
    assert merged_keys(upper, {"k": ["other"], "y": [0], "p": [1]}) == [("high", 1), ("mid", 1), ("other", 1)]
    assert merged_keys(upper, ordered(["mid"], ["high", "mid"])) == [("high", 1), ("mid", 2)]

import datetime as dt
from decimal import Decimal

import polars as pl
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

"""The laws of merging, on one state that holds every kind of statistic."""

import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_same_rows

import streammetrics as sm
from streammetrics.metrics.catalogue import CATALOGUE
from streammetrics.statistics import combining, table

EVERYTHING = {
    "y_pred": ["p", "q"],
    "weight": "w",
    "baseline": "b",
    "metrics": [entry.example for entry in CATALOGUE],
    "ci": 0.95,
    "explain": True,
}
KEYS = st.sampled_from([{}, {"by": "key"}, {"by": "key", "time": "ts", "every": "1d"}])
NUMBER = st.none() | st.integers(-2, 400).map(lambda n: n / 4)
ROW = st.fixed_dictionaries(
    {
        **dict.fromkeys(("y_true", "p", "q", "b", "covered"), NUMBER),
        "w": st.sampled_from([0.0, 0.5, 1.0, 7.0]),
        "key": st.sampled_from([None, "a", "b", "7"]),
        "ts": st.none() | st.dates(dt.date(2024, 1, 1), dt.date(2024, 1, 3)),
    }
)
SCHEMA = {**dict.fromkeys(("y_true", "p", "q", "b", "covered", "w"), pl.Float64), "key": pl.String, "ts": pl.Date}
SHARD = st.lists(ROW, max_size=12).map(lambda rows: pl.DataFrame(rows, SCHEMA))


def state_of(rows, keys):
    return sm.Accumulator(**EVERYTHING, **keys).update(rows)


def assert_same_statistics(one, other):
    mine, theirs = (each.finalize()._sheet.selection.table for each in (one, other))
    assert mine.keys.rows() == theirs.keys.rows()
    for name in mine.layout.names:
        np.testing.assert_allclose(mine.statistic(name), theirs.statistic(name), rtol=1e-12, atol=1e-9, err_msg=name)
    for bins in ("sketch", "histograms"):
        left, right = getattr(mine, bins).sorted(), getattr(theirs, bins).sorted()
        assert (left.cells.tolist(), left.weights.tolist()) == (right.cells.tolist(), right.weights.tolist())
    assert [row[:3] for row in mine.worst] == [row[:3] for row in theirs.worst]


@given(SHARD, KEYS)
def test_an_empty_state_is_the_identity(rows, keys):
    empty, state = sm.Accumulator(**EVERYTHING, **keys), state_of(rows, keys)
    for merged in (empty + empty + state, state + empty):
        assert_same_rows(merged.finalize(), state.finalize(), bound=1e-12)


@given(st.lists(SHARD, min_size=1, max_size=5), KEYS, st.randoms())
def test_any_split_merged_in_any_order_equals_one_pass(shards, keys, random):
    states = [state_of(shard, keys) for shard in shards]
    while len(states) > 1:
        random.shuffle(states)
        states.append(states.pop() + states.pop())
    assert_same_statistics(states[0], state_of(pl.concat(shards), keys))


@given(SHARD, SHARD, KEYS)
def test_operands_are_left_unchanged(left, right, keys):
    one, other = state_of(left, keys), state_of(right, keys)
    before = one.to_bytes(), other.to_bytes()
    (one + other).update(left).finalize(overall=True)
    sum([one, other]).finalize()
    one.finalize(by=[])
    assert (one.to_bytes(), other.to_bytes()) == before


@given(rows=SHARD, keys=KEYS)
def test_a_round_trip_loses_nothing(rows, keys, tmp_path):
    state = state_of(rows, keys)
    state.save(tmp_path / "a.state")
    for copy in (sm.load(tmp_path / "a.state"), pickle.loads(pickle.dumps(state))):
        assert copy.to_bytes() == state.to_bytes()
        assert copy.finalize().to_dicts() == state.finalize().to_dicts()


def test_the_laws_notice_a_broken_merge(monkeypatch):
    def plain_sum(rows, sources, targets, kinds, width, out):
        np.add.at(out, targets, rows[sources])

    shards = [pl.DataFrame([dict.fromkeys(list(SCHEMA)[:6], value)], SCHEMA) for value in (1.0, 5.0)]
    whole = state_of(pl.concat(shards), {})
    assert table.fold is combining.fold
    monkeypatch.setattr(table, "fold", plain_sum)
    with pytest.raises(AssertionError, match="truth_mean"):
        assert_same_statistics(state_of(shards[0], {}) + state_of(shards[1], {}), whole)

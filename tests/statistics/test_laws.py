"""The laws of merging, on every kind of statistic and on a state that holds them all."""

import dataclasses
import datetime as dt
import functools
import json
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import BACKTESTS, assert_same_rows

import streammetrics as sm
from streammetrics.keys.order import sort_order
from streammetrics.metrics.catalogue import CATALOGUE
from streammetrics.statistics.contract import Saved
from streammetrics.statistics.kinds import KINDS
from streammetrics.statistics.moments import Moments
from streammetrics.statistics.packing import Pack, Packed
from streammetrics.statistics.sums import Sum
from streammetrics.statistics.table import combine
from streammetrics.statistics.worst import WorstRows

EVERYTHING = {
    "y_pred": ["p", "q"],
    "weight": "w",
    "baseline": "b",
    "metrics": [each.example for each in CATALOGUE if each.example not in (*BACKTESTS, "wis")],
    "sd": "{model}_sd",
    "loss": {"under": "GREATEST(y_true - y_pred, 0)"},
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
    return sm.Accumulator(**EVERYTHING, **keys).update(with_spread(rows))


def with_spread(rows):
    return rows.with_columns(p_sd=2.0, q_sd=pl.col("w"))


def assert_same(one, other, name=""):
    """Through the contract alone. A value and its correction may be split in any way, so those are added first."""
    assert (type(one), len(one)) == (type(other), len(other)), name
    mine, theirs = one.saved(), other.saved()
    if isinstance(one, WorstRows):  # a row's place in a frame depends on the split
        mine, theirs = (Saved(details=[[row[:2] for row in rows] for rows in each.details]) for each in (mine, theirs))
    if isinstance(one, Sum | Moments):
        mine, theirs = (Saved(each.floats[::2] + each.floats[1::2]) for each in (mine, theirs))
    np.testing.assert_allclose(mine.floats, theirs.floats, rtol=1e-12, atol=1e-9, err_msg=name)
    assert (mine.integers.tolist(), mine.details) == (theirs.integers.tolist(), theirs.details), name


def assert_same_statistics(one, other):
    mine, theirs = one.state().tables, other.state().tables
    assert mine.keys() == theirs.keys()
    for grouping in mine:
        left, right = (table.take(sort_order(table.keys).to_numpy()) for table in (mine[grouping], theirs[grouping]))
        assert (left.keys.rows(), left.statistics.keys()) == (right.keys.rows(), right.statistics.keys())
        for name in left.statistics:
            assert_same(left.statistics[name], right.statistics[name], name)


def example_of(kind, rows):
    """A statistic of that kind, with a cell for each model."""
    tables = state_of(rows, {}).state().tables.values()
    found = {name: each for table in tables for name, each in table.statistics.items() if type(each) is KINDS[kind]}
    return found[min(found)]


def pooled(parts):
    cells = np.arange(sum(map(len, parts)))
    return parts[0].stacked(parts).regrouped(cells, cells % len(parts[0]), len(parts[0]))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(st.lists(SHARD, min_size=1, max_size=4), st.randoms())
def test_every_kind_of_statistic_keeps_the_contract(kind, shards, random):
    whole, parts = example_of(kind, pl.concat(shards)), [example_of(kind, shard) for shard in shards]
    assert_same(pooled([whole, whole.blank(len(whole))]), whole, "identity")
    assert_same(pooled(parts), whole, "any split")
    random.shuffle(parts)
    assert_same(functools.reduce(lambda left, right: pooled([right, left]), parts), whole, "any order")
    saved = whole.saved()
    assert_same(whole.restored(saved._replace(details=json.loads(json.dumps(saved.details))), len(whole)), whole)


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
    (one + other).update(with_spread(left)).finalize(overall=True)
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


@given(SHARD, SHARD, KEYS)
def test_packed_statistics_merge_as_they_do_one_by_one(left, right, keys):
    states = [sm.Accumulator.from_bytes(state_of(rows, keys).to_bytes()).state() for rows in (left, right)]
    packed = combine([state.table for state in states])
    apart = combine([dataclasses.replace(state.table, statistics=dict(state.table.statistics)) for state in states])
    assert isinstance(packed.statistics, Packed)
    for name, statistic in apart.statistics.items():
        assert_same(packed.statistics[name], statistic, name)


def test_the_laws_notice_a_broken_merge(monkeypatch):
    def plain_sum(self, rows, sources, targets, out):
        np.add.at(out, targets, rows[sources])

    shards = [pl.DataFrame([dict.fromkeys(list(SCHEMA)[:6], value)], SCHEMA) for value in (1.0, 5.0)]
    whole = state_of(pl.concat(shards), {})
    for kind in (Moments, Pack):
        monkeypatch.setattr(kind, "_fold", plain_sum)
    with pytest.raises(AssertionError, match=r"moments|max|worst"):
        assert_same_statistics(state_of(shards[0], {}) + state_of(shards[1], {}), whole)

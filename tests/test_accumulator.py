import copy
import dataclasses
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.state import total


def errors(*values, **accumulated):
    return sm.Accumulator(**accumulated).update(y_true=[0] * len(values), y_pred=values)


def write(path, *values):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("y_true,y_pred\n" + "".join(f"0,{value}\n" for value in values))
    return path


def test_models_are_each_scored_on_their_own_rows():
    result = sm.evaluate({"y_true": [1, 2], "a": [2, 4], "b": [4, None]}, y_pred=["a", "b"], metrics="mae")
    assert result.to_polars().rows() == [("y_true", "a", 2, 0, 0, 1.5), ("y_true", "b", 1, 0, 1, 3.0)]
    assert "The models differ in n (a 2, b 1)" in result.notes[-1]
    with pytest.raises(sm.StreamMetricsError, match=r"to_polars\(\)"):
        result["mae"]


def test_columns_of_arrays_are_paired_outputs_and_merge_with_a_fresh_accumulator():
    filled = sm.Accumulator().update(y_true=[[1, 10], [2, 20]], y_pred=[[2, 13], [3, 23]], weight=[1, 2])
    for merged in (sm.Accumulator() + filled, filled + sm.Accumulator()):
        assert merged.finalize().to_polars().select("y_true", "mae").rows() == [("y_true_0", 1), ("y_true_1", 3)]
    with pytest.raises(sm.OptionError, match="the accumulator has 2 `y_true`"):
        filled.update(y_true=[1], y_pred=[1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y_true": [1, 2, np.inf], "y_pred": [1, 2, 3]}, "row 3, column 'y_true': inf is infinite"),
        ({"y_true": [np.nan], "y_pred": [-np.inf]}, "row 1, column 'y_pred'"),
        ({"y_true": [1, 2], "y_pred": np.float32([1, np.inf])}, "row 2, column 'y_pred': inf is infinite"),
        ({"y_true": [1, 2], "y_pred": [1]}, "differ in length"),
        ({"y_true": [1, "x"], "y_pred": [1, 2]}, "row 2, column 'y_true': 'x' is not a number"),
        ({"y_true": [1, 2], "y_pred": [1, 2], "weight": [1, -1]}, "row 2, column 'weight'"),
        ({"y_true": [1, 2], "y_pred": [1, 2], "weight": [np.nan, 1]}, "row 1, column 'weight'"),
        ({"y_true": [1, None], "y_pred": [1, 2], "missing": "raise"}, "row 2, column 'y_true': the value is missing"),
    ],
)
def test_a_wrong_value_is_located_and_changes_nothing(arrays, message):
    accumulator = sm.Accumulator().update(y_true=[1], y_pred=[3], weight=[1] if "weight" in arrays else None)
    before = accumulator.to_bytes()
    with pytest.raises(sm.InputError, match=message):
        accumulator.update(**arrays)
    assert accumulator.to_bytes() == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_update_changes_nothing(failure):
    def batches():
        yield from [pl.DataFrame({"y_true": np.zeros(100_000), "y_pred": 5.0})] * 5
        raise failure

    accumulator = errors(2)
    with pytest.raises(failure):
        accumulator.update(batches())
    assert (accumulator.finalize()["n"], accumulator.finalize()["mae"]) == (1, 2)


def test_a_file_that_fails_midway_changes_nothing_and_can_be_retried(here):
    accumulator, good, bad = errors(2), write(here / "a.csv", 2), write(here / "b.csv", *[2] * 1_500_000, "oops")
    with pytest.raises(sm.InputError, match=r"b\.csv, row 1500002"):
        accumulator.update([good, bad])
    assert accumulator.update(good).finalize()["n"] == 2


def test_evaluate_refuses_to_score_nothing():
    with pytest.raises(sm.InputError, match="No row was scored: 0 have no truth and 2 no prediction"):
        sm.evaluate(y_true=[1, 2], y_pred=[None, None], missing="skip")


def test_counts_stay_exact_past_32_bits():
    state = errors(1, 1).state()
    table, twice = state.table, np.zeros(2, dtype=np.int64)
    for _ in range(32):
        table = table.regrouped(twice, twice, table.keys)
    many = sm.Accumulator.from_state(dataclasses.replace(state, tables={"groups": table}))
    assert (many + errors(1)).finalize()["n"] == 2**33 + 1


def test_a_retried_task_counts_once():
    a, b = errors(1, 1), errors(4)
    total = a + b
    with pytest.raises(sm.DuplicatePartError, match="skip_duplicates"):
        total.merge(b)
    result = total.merge(b, skip_duplicates=True).finalize()
    assert (result["n"], result["mse"]) == (3, 6)


def test_equal_numbers_are_not_a_duplicate():
    assert (errors(1) + errors(1)).finalize()["n"] == 2


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_copies_of_a_template_both_count(duplicate):
    template = sm.Accumulator()
    workers = [duplicate(template).update(y_true=[0], y_pred=[error]) for error in (1, 3)]
    assert sum(workers).finalize()["mae"] == 2


def test_a_state_that_grew_after_a_save_is_not_mistaken_for_a_repeat():
    growing = errors(1)
    checkpoint = copy.copy(growing)
    growing.update(y_true=[0], y_pred=[3])
    with pytest.raises(sm.DuplicatePartError):
        checkpoint.merge(growing, skip_duplicates=True)
    assert growing.merge(checkpoint, skip_duplicates=True).finalize()["n"] == 2


def test_a_named_part_counts_once():
    accumulator = sm.Accumulator().update(y_true=[0], y_pred=[1], part="shard-17")
    with pytest.raises(sm.DuplicatePartError, match="'shard-17' is already counted"):
        accumulator.update(y_true=[0], y_pred=[1], part="shard-17")
    with pytest.raises(sm.DuplicatePartError, match="other content"):
        accumulator.merge(sm.Accumulator().update(y_true=[0, 0], y_pred=[1, 1], part="shard-17"), skip_duplicates=True)


def test_a_file_counts_once_however_it_is_named(here):
    accumulator = sm.Accumulator().update(write(here / "data" / "a.csv", 1, 5))
    os.symlink(here / "data", here / "link")
    for again in ("data/a.csv", "link/../data", "link/a.csv"):
        with pytest.raises(sm.DuplicatePartError, match=r"a\.csv is already counted"):
            accumulator.update(again)
    with pytest.raises(sm.DuplicatePartError):
        accumulator.update("data", where="y_pred > 2")


def test_different_filters_are_different_parts(here):
    path = write(here / "a.csv", 1, 5)
    assert sm.Accumulator().update(path, where="y_pred > 2").update(path, where="y_pred <= 2").finalize()["n"] == 2


def test_spaces_do_not_make_another_filter(here):
    with pytest.raises(sm.DuplicatePartError):
        sm.Accumulator().update(write(here / "a.csv", 5), where="y_pred>2").update("a.csv", where="y_pred > 2")


def test_half_matches_are_refused_even_when_skipping(here):
    first = sm.Accumulator().update(write(here / "one" / "a.csv", 1))
    shutil.copytree("one", "two")
    write(here / "one" / "a.csv", 2)
    for source, message in (("two", "name and content"), ("one", "other content")):
        with pytest.raises(sm.DuplicatePartError, match=f"{message}.*`part`"):
            first.merge(sm.Accumulator().update(source), skip_duplicates=True)
    assert first.update("two", part="second").finalize()["n"] == 2


def test_a_file_without_rows_is_no_part(here):
    assert sm.Accumulator().update(write(here / "a.csv")).update("a.csv").parts == ()


def test_states_of_different_columns_do_not_merge():
    with pytest.raises(sm.StateError, match=r"different options: `y_pred` \(a against b\)"):
        errors(1, y_pred="a").merge(errors(1, y_pred="b"))


def test_states_with_different_metrics_merge_and_know_what_they_lack():
    def state(metrics, keys, **options):
        rows = {"k": list(keys), "y_true": [0] * 4, "y_pred": [1, 3, 5, 7]}
        return sm.Accumulator(by="k", metrics=metrics, **options).update(rows)

    one, other = state("mae,median_ae", "aabb", ci=0.9), state("mae,max_error", "bbcc", explain=True)
    for merged in (one + other, other + one, sm.Accumulator.from_bytes((one + other).to_bytes())):
        result = merged.finalize()
        rows = result.to_polars().select("mae", "median_ae", "max_error", pl.col("mae_low").is_null()).rows()
        assert rows == [(2, 2, None, False), (4, None, None, True), (6, None, 7, True)]
        assert "max_error is unknown in 2 of 3 results" in " ".join(result.notes)
        assert not result.check("max_error<99")
        assert "partial_view" in [finding.kind for finding in result.findings]
    assert (sm.Accumulator(metrics="mse") + errors(3, metrics="mae")).finalize()["mae"] == 3


def test_states_in_different_zones_do_not_merge():
    naive, zoned = (
        sm.Accumulator(time="t").update({"t": [t], "y_true": [1], "y_pred": [1]})
        for t in ("2024-01-01", "2024-01-01T00:00Z")
    )
    with pytest.raises(sm.StateError, match="input_tz"):
        naive.merge(zoned)
    assert naive.finalize()["n"] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y_true": ["a", "b"], "y_pred": ["a", "b", "c"]}, "equally many"),
        ({"metric": "mae"}, "Did you mean 'metrics'"),
        ({"every": "1d"}, "need `time`"),
        ({"time": "t", "every": "1 day"}, "such as 15m"),
        ({"time": "t", "tz": "Europe/Berln"}, "Europe/Berlin"),
        ({"by": "n"}, "name of an output column"),
        ({"explain": "false"}, "True or False"),
        ({"ci": 95}, "such as 0.95"),
    ],
)
def test_wrong_options_are_refused(given, message):
    with pytest.raises(sm.OptionError, match=message):
        sm.Accumulator(**given)


def test_a_missing_prediction_in_arrays_is_an_error_unless_allowed():
    with pytest.raises(sm.InputError, match=r"row 3, column 'y_pred': the prediction is missing.*missing='skip'"):
        sm.evaluate(y_true=[1, 2, 3], y_pred=[1, 2, np.nan])
    assert sm.evaluate(y_true=[1, 2, 3], y_pred=[1, 3, np.nan], missing="skip")["mae"] == 0.5
    assert sm.evaluate(y_true=[1, 2, None], y_pred=[1, 3, np.nan])["n_missing_true"] == 1


@pytest.mark.parametrize("make", [pl.DataFrame, pd.DataFrame, pa.table])
def test_two_frames_pair_by_name_and_the_predictions_keep_theirs(make):
    truths, crossed = make({"a": [1.0, 2.0], "b": [10.0, 20.0]}), make({"b": [12.0, 22.0], "a": [2.0, 3.0]})
    accumulator = sm.Accumulator().update(y_true=truths, y_pred=crossed)
    accumulator.update(y_true=make({"b": [0.0], "a": [5.0]}), y_pred=make({"b": [2.0], "a": [6.0]}))
    assert accumulator.finalize().to_polars().select("y_pred", "mae").rows() == [("a", 1), ("b", 2)]
    others = sm.evaluate(y_true=truths, y_pred=make({"p": [1.0, 2.0], "q": [13.0, 23.0]}))
    assert others.to_polars().select("y_pred", "mae").rows() == [("p", 0), ("q", 3)]


@pytest.mark.parametrize("by", [None, "key"])
def test_threads_may_share_an_accumulator(by):
    accumulator = sm.Accumulator(by=by)

    def work(thread):
        for step in range(40):
            if by:
                accumulator.update({"y_true": [0] * 50, "y_pred": [thread] * 50, "key": [step] * 50})
            else:
                accumulator.update(y_true=np.zeros(50), y_pred=np.full(50, float(thread)))
            if step % 10 == 0:
                accumulator.to_bytes()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    result = accumulator.finalize(overall=True)
    assert (result["n"], result["mae"]) == (8 * 40 * 50, 3.5)


def test_a_sum_of_many_states_combines_few_times(monkeypatch):
    parts = [sm.Accumulator(by="k").update({"k": [i], "y_true": [0], "y_pred": [i]}) for i in range(300)]
    rows_combined, combine = [], total.combine
    monkeypatch.setattr(total, "combine", lambda own: rows_combined.append(sum(t.height for t in own)) or combine(own))
    assert sum(parts).finalize(overall=True)["mae"] == pytest.approx(149.5)
    assert sum(rows_combined) < 4 * len(parts)


def test_reset_forgets_rows_and_parts():
    accumulator = sm.Accumulator(metrics="mae").update(y_true=[[0, 0]], y_pred=[[9, 9]], part="a")
    assert accumulator.reset().update(y_true=[0], y_pred=[2], part="a").finalize().to_dicts()[0]["mae"] == 2


def test_small_keyed_batches_equal_one_table_whatever_happens_between_them():
    random, rows = np.random.default_rng(0), 30_000
    frame = pl.DataFrame(
        {"k": random.integers(0, 20_000, rows), "y_true": random.random(rows), "y_pred": random.random(rows)}
    )
    accumulator, buffers = sm.Accumulator(by="k"), [np.empty(100, dtype=kind) for kind in (np.int64, float, float)]
    for number, piece in enumerate(frame.iter_slices(100)):
        for buffer, column in zip(buffers, piece, strict=True):
            buffer[:] = column.to_numpy()
        accumulator.update(pa.record_batch(buffers, frame.columns))
        if number == 7:
            copied = sum([accumulator])
            with pytest.raises(sm.InputError, match="row 100"):
                accumulator.update(piece.with_columns(piece["y_pred"].clone().scatter(99, np.inf)))
    assert_frame_equal(accumulator.finalize().to_polars(), sm.evaluate(frame, by="k").to_polars())
    assert copied.finalize(overall=True)["n"] == 800


@pytest.mark.parametrize("options", [{}, {"metrics": "mae,median_ae"}, {"y_pred": ["y_pred", "other"]}])
def test_small_batches_without_keys_equal_one_table(options):
    frame = pl.DataFrame(np.random.default_rng(0).random((120_000, 3)), ["y_true", "y_pred", "other"])
    accumulator, predictions = sm.Accumulator(**options), options.get("y_pred", ["y_pred"])
    buffer = np.empty(1000)
    for piece in frame[:40_000].iter_slices(1000):
        buffer[:] = piece["y_true"].to_numpy()
        accumulator.update(y_true=buffer, y_pred=piece[predictions])
    for piece in frame[40_000:80_000].iter_slices(1000):
        accumulator.update(piece)
    accumulator.update(y_true=frame[80_000:]["y_true"], y_pred=frame[80_000:][predictions])
    assert_frame_equal(accumulator.finalize().to_polars(), sm.evaluate(frame, **options).to_polars(), rel_tol=1e-12)


def test_small_batches_that_would_outgrow_the_budget_are_refused_whole(monkeypatch):
    monkeypatch.setenv("STREAMMETRICS_MEMORY_LIMIT", "20MB")
    accumulator, taken = sm.Accumulator(by="k"), 0
    frame = pl.DataFrame({"k": np.arange(100_000), "y_true": 1.0, "y_pred": 2.0})
    with pytest.raises(sm.MemoryLimitError):  # noqa: PT012
        for piece in frame.iter_slices(1000):
            accumulator.update(piece)
            taken += 1000
    assert accumulator.finalize(overall=True)["n"] == taken > 0

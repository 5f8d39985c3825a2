import collections
import datetime as dt
import random
import tempfile

import numpy as np
import polars as pl
import pytest

import streammetrics as sm
from streammetrics.sources import batch, labels
from streammetrics.sources.join import spill


@pytest.fixture(autouse=True, params=["in memory", "spilled"])
def budget(request, monkeypatch):
    if request.param == "spilled":
        monkeypatch.setattr(labels, "memory_budget", lambda: 0)
        monkeypatch.setattr(labels, "_DEEPEST", 2)
        monkeypatch.setattr(spill, "_CROWDED", 2)
        for module in (spill, labels):
            monkeypatch.setattr(module, "PARTITIONS", 3)


KINDS = [pl.Int32, pl.UInt64, pl.Float64, pl.String, pl.Categorical, pl.Decimal(10, 2), "csv", "jsonl"]


@pytest.mark.parametrize("seed", range(6))
def test_the_join_agrees_with_a_dictionary(score, write, seed):
    rng = random.Random(seed)
    days = [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]
    truth = {(i, day): rng.randint(1, 99) for i in range(60) for day in days if rng.random() < 0.8}
    predictions = [(rng.randrange(70), rng.choice(days), rng.randint(1, 99)) for _ in range(150)]

    def save(rows, names, folder):
        rng.shuffle(rows)
        for part in range(4):
            frame, kind = pl.DataFrame(rows[part::4], names, orient="row"), rng.choice(KINDS)
            if isinstance(kind, str):
                write(frame.write_csv() if kind == "csv" else frame.write_ndjson(), f"{folder}/{part}.{kind}")
            else:
                key = frame["id"].cast(pl.String) if kind == pl.Categorical else frame["id"]
                day = frame[names[1]].cast(rng.choice([pl.Date, pl.String, pl.Datetime("ns")]))
                write(frame.with_columns(key.cast(kind), day), f"{folder}/{part}.parquet")
        return folder

    source = save(predictions, ["id", "target", "p"], "predictions")
    held = save([(*key, y) for key, y in truth.items()], ["id", "date", "y"], "labels")
    result = score(source, labels=held, on=["id", "target=date"])
    errors = [p - truth[i, day] for i, day, p in predictions if (i, day) in truth]
    assert (result["n"], result["n_missing_true"]) == (len(errors), 150 - len(errors))
    assert result["ssr"] == sum(e * e for e in errors)
    assert f"{len(truth.keys() - {row[:2] for row in predictions})} labels had no prediction." in result.notes


def test_padded_null_and_missing_word_keys(score, write):
    held = write("id,y\n007,10\n7,20\nNA,30\n,40\n,50\n", "labels.csv")
    result = score(write("id,p\n7.0,21\n007,12\nNA,34\n,0\n07,0\n"), labels=held, on="id")
    assert (result["ssr"], result["n_missing_true"]) == (1 + 4 + 16, 2)
    assert "2 labels had no prediction." in result.notes


def test_truth_comes_from_the_labels_and_the_rest_from_either(score, groups, write):
    held = write("id;value;k;w;t\n1;10,5;a;1;2024-01-01\n2;20;b;0,5;2024-01-02\n", "labels.csv")
    source = write("id,value\n1,11\n2,24\n")
    options = {"labels": held, "on": "id", "y_true": "value", "y_pred": "value"}
    assert groups(source, **options) == {"a": 0.5, "b": 4}
    assert groups(source, "id", **options) in ({1: 0.5, 2: 4}, {"1": 0.5, "2": 4})
    assert groups(source, time="t", **options) == {dt.datetime(2024, 1, 1): 0.5, dt.datetime(2024, 1, 2): 4}
    assert score(source, weight="w", **options)["mae"] == pytest.approx(2.5 / 1.5)
    assert score(source, where="value = 11", **options)["mae"] == 0.5
    assert score(source, where="w < 0.75 AND k = 'b'", **options)["mae"] == 4


def test_an_unmatched_prediction_needs_no_weight(score):
    held = {"id": [1], "y": [1], "w": [2]}
    assert score({"id": [1, 2, 3], "p": [3, 3, 3]}, labels=held, on="id", weight="w")["n_missing_true"] == 2


def test_a_key_that_occurs_twice(score, refusal, write):
    held = [write("id,y\n1,10\n2,20\n", "a.csv"), write(pl.DataFrame({"id": [2.0], "y": [30]}), "b.parquet")]
    source, options = {"id": [2], "p": [0]}, {"labels": held, "on": "id"}
    assert "id='2' occurs twice: a.csv, row 3 and b.parquet, row 1" in refusal(source, **options)
    assert score(source, duplicate_labels="first", **options)["mae"] == 20
    assert score(source, duplicate_labels="last", **options)["mae"] == 30


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ("id,y\nA1,1\n", "keys such as id='1'; the labels, id='A1'"),
        ("id,y\n", "No prediction matches a label"),
        ("id,y\n1,high\n", "labels.csv, row 2, column 'y': 'high' is not a number"),
        ("id,y\n1,inf\n", "labels.csv, row 2, column 'y': inf is infinite"),
        ("key,y\n1,1\n", "labels.csv has no column 'id'"),
    ],
)
def test_faults_in_the_labels(refusal, write, held, message):
    assert message in refusal(write("id,p\n1,1\n"), labels=write(held, "labels.csv"), on="id")


def test_a_fault_in_a_prediction_keeps_its_row(refusal, write):
    source = write("id,p\n3,1\n2,oops\n1,1\n")
    assert refusal(source, labels={"id": [1, 2, 3], "y": [1, 2, 3]}, on="id").startswith("data.csv, row 3, column 'p'")


def test_borrowed_columns_may_differ_in_type_between_files(groups, refusal, write):
    def held(*values):
        frames = [pl.DataFrame({"id": [i], "y": [0], "k": [value]}) for i, value in enumerate(values)]
        return {"labels": [write(frame, f"{i}.parquet") for i, frame in enumerate(frames)], "on": "id"}

    source, noon = {"id": [0, 1], "p": [1, 3]}, dt.datetime(2024, 1, 1, 12)
    assert groups(source, **held(7.0, "7")) in ({"7": 2}, {7: 2})
    assert len(groups(source, **held(2**53 + 1, float(2**53)))) == 2
    assert len(groups(source, **held(True, 1))) == 2
    mixed = refusal(source, time="k", **held(noon, noon.replace(tzinfo=dt.UTC)))
    assert "zone" in mixed or "UTC offset" in mixed


def test_a_column_comes_from_one_side_whatever_the_order_of_files(refusal, write):
    files = [write("id,p,k\n1,1,a\n", "a.csv"), write("id,p\n1,1\n", "b.csv")]
    for source in (files, files[::-1]):
        assert "column 'k'" in refusal(source, labels={"id": [1], "y": [0], "k": ["z"]}, on="id", by="k")


def test_keys_match_in_any_spelling(score, write):
    held = write("n,t,y\n100000,2024-07-01T12:00:00Z,1\n12000,2024-07-01T12:00:00Z,1\n", "labels.csv")
    source = write("n,t,p\n1e+05,2024-07-01 13:00:00+01:00,3\n12e3,2024-07-01T12:00:00Z,9\n")
    result = score(source, labels=held, on=["n", "t"])
    assert (result["n"], result["mae"]) == (1, 2)


def test_durations_match_and_borrowed_categories_keep_their_order(groups):
    ahead = pl.Series("h", [dt.timedelta(hours=1), dt.timedelta(days=1)])
    held = pl.DataFrame({"h": ahead, "y": [1, 2], "k": pl.Series(["high", "low"], dtype=pl.Enum(["low", "high"]))})
    source = pl.DataFrame({"h": ahead.reverse().cast(pl.Duration("ms")), "p": [5, 5]})
    assert list(groups(source, labels=held, on="h").items()) == [("low", 3), ("high", 4)]


ROWS = 120_000
IDS = {
    "rising": np.arange(ROWS) * 3,
    "scattered": np.random.default_rng(0).permutation(ROWS) * 3,
    "rising at first": np.concatenate([np.arange(ROWS // 2, ROWS), np.arange(ROWS // 2)]) * 3,
}
CHANGES = {
    "none": lambda p, y: (p, y),
    "the last labels are late": lambda p, y: (p, y[:-1000]),
    "the last predictions are absent": lambda p, y: (p[:-1000], y),
    "gaps on both sides": lambda p, y: (p[p % 7 != 3], y[y % 11 != 5]),
    "several predictions for each label": lambda p, y: (np.repeat(p[: ROWS // 2], 2), y),
    "a second round of predictions": lambda p, y: (np.concatenate([p, p[:500], [1]]), y),
    "an early label comes last": lambda p, y: (p, np.concatenate([y[:50_000], y[50_001:], y[50_000:50_001]])),
    "the order is lost halfway": lambda p, y: (np.concatenate([p[:90_000], p[:90_000:-1]]), y),
}


def in_files(write, name, ids, rows=35_000):
    """Each truth is its id, and each prediction twice that."""
    frame = pl.DataFrame({"id": ids, name: ids * (2 if name == "p" else 1)})
    return [write(part, f"{name}/{i}.parquet") for i, part in enumerate(frame.iter_slices(rows))]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_rows_that_start_in_the_same_order_agree_with_a_set(score, write, ids, change):
    predicted, labelled = change(ids, ids)
    source, held = in_files(write, "p", predicted, 41_000), in_files(write, "y", labelled)
    matched, unused = predicted[np.isin(predicted, labelled)], len(np.setdiff1d(labelled, predicted))
    for given, threads in ((held, 2), (map(pl.read_parquet, held), 1)):
        result = score(source, labels=given, on="id", threads=threads)
        assert (result["n"], result["n_missing_true"]) == (len(matched), len(predicted) - len(matched))
        assert result["ssr"] == pytest.approx(float(np.sum(matched**2)), rel=1e-13)
        notes = [note for note in result.notes if "no prediction" in note]
        assert notes == ([f"{unused:,} label{'s' * (unused > 1)} had no prediction."] if unused else [])


@pytest.mark.parametrize("predicted_twice", [False, True])
@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_a_repeated_label_is_found_however_far_apart(score, refusal, write, ids, predicted_twice):
    repeated = np.append(ids, ids[5])
    source, held = in_files(write, "p", repeated if predicted_twice else ids), in_files(write, "y", repeated)
    message = refusal(source, labels=held, on="id")
    assert f"id='{ids[5]}' occurs twice: y/0.parquet, row 6 and y/3.parquet, row 15001" in message


def test_rising_keys_need_no_disk(score, refusal, write, monkeypatch):
    ids = IDS["rising"]
    source, held = in_files(write, "p", np.repeat(ids[9:], 2)), in_files(write, "y", ids[ids % 500 != 30][:-20_000])
    monkeypatch.setattr(labels, "memory_budget", lambda: 1 << 20)
    monkeypatch.setattr(tempfile, "tempdir", "nowhere")
    assert score(source, labels=held, on="id")["n"] == 2 * (ROWS - 20_000 - ROWS // 500 - 9)
    assert "Point TMPDIR at a disk with room" in refusal(source, labels=held[::-1], on="id")


@pytest.mark.parametrize(("choice", "truth"), [("first", 0), ("last", ROWS - 1)])
def test_most_labels_may_share_a_key(score, choice, truth):
    rows = np.arange(ROWS)
    held = pl.DataFrame({"id": np.where(rows % 20 == 1, rows, 0), "y": rows})
    result = score({"id": [0, 21], "p": [0, 21]}, labels=held.iter_slices(40_000), on="id", duplicate_labels=choice)
    assert (result["n"], result["mae"]) == (2, truth / 2)
    assert f"{ROWS // 20 - 1:,} labels had no prediction." in result.notes


def test_positional_pairs_rows_across_files_of_other_sizes(score, write):
    source, held = in_files(write, "p", IDS["scattered"], 41_000), in_files(write, "y", IDS["scattered"])
    result = score(source, labels=held, positional=True, where="p >= 600")
    assert (result["n"], result["mae"]) == (ROWS - 100, pytest.approx((300 + 3 * (ROWS - 1)) / 2))


def test_positional_takes_other_columns_from_either_side(groups, write, cli):
    held, source = write("v,k\n1,a\n2,b\n,b\n", "labels.csv"), write("v\n2\n5\n9\n")
    assert groups(source, labels=held, positional=True, y_true="v", y_pred="v") == {"a": 1, "b": 3}
    cli("evaluate", source, "--labels", held, "--positional", "--y-true", "v", "--y-pred", "v", "--check", "mae<=2")


@pytest.mark.parametrize(
    ("predictions", "truths", "message"),
    [(3, 2, "3 predictions and 2 labels"), (1, 70_000, "1 prediction and 70,000 labels"), (0, 1, "0 predictions")],
)
def test_positional_needs_equal_counts(predictions, truths, message):
    accumulator = sm.Accumulator(y_true="y", y_pred="p")
    with pytest.raises(sm.InputError, match=message):
        accumulator.update({"p": np.ones(predictions)}, labels={"y": np.ones(truths)}, positional=True)
    assert accumulator.finalize()["n"] == 0


@pytest.mark.parametrize(("option", "value"), [("bad_rows", "skip"), ("duplicate_labels", "last")])
def test_positional_is_refused_where_it_has_no_meaning(refusal, option, value):
    assert f"`{option}`" in refusal({"p": [1]}, labels={"y": [1]}, positional=True, **{option: value})


@pytest.mark.parametrize("seed", range(25))
def test_nearly_sorted_sides_agree_with_a_dictionary(score, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(batch, "BATCH_ROWS", rng.choice([2, 5, 9]))
    keys = [(i, dt.date(2024, 1, day)) for i in range(-3, 9) for day in (1, 2, 3)]
    labelled = [key for key in keys if rng.random() < 0.85]
    predicted = [key for key in keys for _ in range(rng.choice([0, 1, 1, 1, 1, 2]))]
    for side in (labelled, predicted):
        if rng.random() < 0.4:
            side.insert(rng.randrange(len(side)), side.pop(rng.randrange(len(side))))
    held = pl.DataFrame(labelled, ["id", "day"], orient="row").with_row_index("y").with_columns(k="y")
    source = pl.DataFrame(predicted, ["id", "day"], orient="row").with_columns(pl.col("day").cast(pl.String), p=0)
    result = score(source, labels=held, on=["id", "day"], by="k")
    expected = collections.Counter(labelled.index(key) if key in labelled else None for key in predicted)
    assert {row["k"]: row["n"] + row["n_missing_true"] for row in result.to_dicts()} == expected
    assert all(row["mae"] == row["k"] for row in result.to_dicts())
    unused = len(set(labelled) - set(predicted))
    assert [int(note.split()[0]) for note in result.notes if "had no prediction" in note] == [unused][:unused]


def test_where_skips_predictions_without_miscounting_labels(score, write):
    ids = IDS["rising"]
    source, held = in_files(write, "p", ids), in_files(write, "y", ids[:-1000])
    result = score(source, labels=held, on="id", where=f"id >= {ids[-3000]}")
    assert (result["n"], result["n_missing_true"], result["mae"]) == (2000, 1000, ids[-3000:-1000].mean())
    assert not [note for note in result.notes if "label" in note]
    assert score(source, labels=held, on="id", where=f"id >= {ids[-1000]} OR y < 7")["n"] == 3
    late = sm.Accumulator(y_true="y", y_pred="p").update(source, labels=held[0], on="id", where=f"id >= {ids[-9]}")
    assert late.finalize()["n_missing_true"] == 9


def test_the_labels_own_file_settles_their_dates_and_numbers(groups, write):
    held = write('id,y,t,w\n1,0,01/03/2024,"1,200"\n2,0,25/03/2024,"1,200.5"\n', "labels.csv")
    assert groups({"id": [1], "p": [2]}, labels=held, on="id", time="t", weight="w") == {dt.datetime(2024, 3, 1): 2}


def test_labels_with_no_rows_may_lend_columns(refusal, write):
    held = write("id,y,k\n", "labels.csv")
    assert "No prediction matches" in refusal({"id": [2, 1], "p": [0, 0]}, labels=held, on="id", by="k")

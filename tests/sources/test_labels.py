import datetime as dt
import random

import polars as pl
import pytest

from streammetrics.sources import labels, spill


@pytest.fixture(autouse=True, params=["in memory", "spilled"])
def budget(request, monkeypatch):
    if request.param == "spilled":
        monkeypatch.setattr(spill, "_HELD_BYTES", 0)
        for module in (spill, labels):
            monkeypatch.setattr(module, "PARTITIONS", 4)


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

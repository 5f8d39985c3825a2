import os
import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from histories import append, compress, held_ids, predicted

import streammetrics as sm


@pytest.fixture(autouse=True)
def hours(here):
    for hour in range(5):
        append(f"in/h{hour}.csv", range(100 * hour, 100 * hour + 100))
    held_ids(on_removed="keep")


def compacted(name, rows):
    rows = random.Random(0).sample(list(rows), len(rows))
    frame = pl.DataFrame({"y_pred": map(predicted, rows), "y_true": 0.0, "id": rows})
    frame.cast({"y_pred": pl.Float32}).write_parquet(f"in/{name}.parquet")


def remove(*hours):
    for hour in hours:
        os.remove(f"in/h{hour}.csv")


def test_a_compressed_file_counts_once():
    compress("in/h1.csv")
    assert held_ids() == list(range(500))


def test_a_compaction_counts_once_while_other_files_expire_and_arrive():
    compacted("day", range(100, 400))
    remove(0, 1, 2, 3)
    append("in/h5.csv", range(500, 600))
    assert held_ids() == list(range(600))
    os.remove("in/day.parquet")
    assert held_ids() == list(range(600))


def test_a_compaction_may_take_in_files_that_were_never_seen():
    compacted("day", range(400, 5000))
    remove(4)
    assert held_ids() == list(range(5000))


def test_a_compaction_may_share_the_rows_among_many_files():
    for share in range(40):
        compacted(share, range(share, 500, 40))
    remove(*range(5))
    assert held_ids() == list(range(500))


def test_a_run_may_come_before_the_inputs_are_deleted():
    compacted("day", range(300))
    held_ids()
    for hour in range(3):
        remove(hour)
        held = held_ids()
    assert held == list(range(500))


def test_a_run_may_come_before_the_output_appears():
    remove(0, 1, 2)
    assert held_ids() == list(range(500))
    compacted("day", range(300))
    assert held_ids() == list(range(500))


def test_a_day_that_is_rewritten_with_more_hours_counts_once_even_with_add():
    compacted("day", range(200))
    remove(0, 1)
    held_ids(on_rewritten="add")
    compacted("day", range(400))
    remove(2, 3)
    assert held_ids() == list(range(500))


@pytest.mark.parametrize("was_compacted", [True, False])
def test_it_stops_where_it_cannot_tell_and_either_answer_works(was_compacted):
    compacted("half", range(100, 200, 2))
    remove(0, 1)
    with pytest.raises(sm.StateError, match=r"h1\.csv, which went away, are also in .*half.* cannot be told"):
        held_ids()
    assert sm.load("m.db").finalize(overall=True)["n"] == 500
    if was_compacted:
        assert held_ids(on_removed="drop") == [*range(100), *range(100, 200, 2), *range(200, 500)]
    else:
        os.rename("in/half.parquet", "half.parquet")
        held_ids()
        os.rename("half.parquet", "in/half.parquet")
        assert held_ids() == sorted([*range(500), *range(100, 200, 2)])


@pytest.mark.parametrize("values", [1, 2, 5, 30, 100, 1000])
def test_rows_that_repeat_by_chance_are_not_taken_for_a_compaction(values):
    Path("alike").mkdir()
    monitor, chance, frames = sm.Monitor("alike.db", on_removed="keep"), np.random.default_rng(values), []

    def arrive():
        frames.append(pl.DataFrame(chance.integers(values, size=(2, 1000)), ["y_true", "y_pred"], orient="col"))
        frames[-1].write_parquet(f"alike/{len(frames) - 1:02}.parquet")

    for _ in range(20):
        arrive()
    for hour in range(15):
        monitor.run("alike")
        arrive()
        os.remove(f"alike/{hour:02}.parquet")
        if values == 1:  # or the new file would be the old one, renamed
            frames[-1].write_parquet(f"alike/{len(frames) - 1:02}.parquet", metadata={"hour": str(hour)})
    monitor.run("alike")
    assert monitor.finalize()["n"] == 35_000

    pl.concat(frames[17:20]).write_parquet("alike/day.parquet")
    for hour in range(15, 20):
        os.remove(f"alike/{hour:02}.parquet")
    monitor.run("alike")
    assert monitor.finalize()["n"] == 35_000
    assert monitor.finalize()["mae"] == pytest.approx(sm.evaluate(pl.concat(frames))["mae"])


def test_files_of_one_row_are_known_by_their_sum():
    for row in (500, 501, 502, 503):
        append(f"in/h{row}.csv", [row])
    held_ids()
    compacted("day", [500, 502, 503])
    remove(500, 501, 502, 503)
    assert held_ids() == list(range(504))

import json
import os
import shutil
import sqlite3
from pathlib import Path

import polars as pl
import pytest
from oracles import assert_same_rows

import streammetrics as sm
from streammetrics.state import store


@pytest.fixture(autouse=True)
def landing(here):
    Path("in").mkdir()


def write(name, *errors, mode="w"):
    path = Path("in", name)
    path.parent.mkdir(exist_ok=True)
    with path.open(mode) as file:
        file.write("y_true,y_pred\n" * (mode == "w") + "".join(f"0,{error}\n" for error in errors))


def held(source="in", **options):
    """Run, and give the count and the sum of the errors."""
    monitor = sm.Monitor("m.db", **options)
    assert monitor.run(source).problems == []
    result = monitor.finalize(overall=True)
    return result["n"], round(result["n"] * result["mae"], 9) if result["n"] else 0


def test_touched_renamed_and_moved_files_are_not_read_again():
    write("a.csv", 1, 2)
    assert held() == (2, 3)
    os.utime("in/a.csv", (1, 1))
    assert held() == (2, 3)
    os.rename("in/a.csv", "in/b.csv")
    shutil.move("in", "elsewhere")
    assert str(sm.Monitor("m.db").run("elsewhere")) == "Files: nothing new."
    assert [Path(part.identity).name for part in sm.load("m.db").parts] == ["b.csv"]


def test_a_half_written_line_does_not_stay():
    Path("in/a.csv").write_text("y_true,y_pred\n0,1\n0,2")
    assert held() == (2, 3)
    write("a.csv", mode="a")
    with open("in/a.csv", "a") as file:
        file.write("5\n")
    assert held() == (2, 26)


def test_a_rotated_log_is_followed():
    write("log.csv", 1)
    held()
    write("log.csv", 2, mode="a")
    os.rename("in/log.csv", "in/log.1.csv")
    write("log.csv", 4)
    assert held() == (3, 7)


def test_an_unreadable_file_is_left_out_and_tried_again(cli):
    for i in range(9):
        write(f"{i}.csv", 1)
    write("4.csv", 1, "oops")
    Path("in/late.parquet").touch()
    result = cli("monitor", "in", "--store", "m.db", "--format", "json", status=2)
    assert "4.csv, row 3" in result.stderr
    assert "late.parquet" in result.stderr
    assert "--on-removed keep|drop or --on-rewritten replace|add" in result.stderr
    assert json.loads(result.stdout)["rows"][0]["n"] == 8
    write("4.csv", 1, 1)
    pl.DataFrame({"y_true": [0], "y_pred": [1]}).write_parquet("in/late.parquet")
    assert held() == (11, 11)


@pytest.mark.parametrize(
    ("option", "answer", "expected"),
    [
        ("on_removed", "keep", (2, 5)),
        ("on_removed", "drop", (1, 4)),
        ("on_rewritten", "replace", (2, 6)),
        ("on_rewritten", "add", (3, 7)),
    ],
)
def test_a_gone_or_rewritten_file_waits_for_an_answer(option, answer, expected):
    write("a.csv", 1)
    held()
    os.remove("in/a.csv") if option == "on_removed" else write("a.csv", 2)
    write("b.csv", 4)
    before = Path("m.db").read_bytes()
    with pytest.raises(sm.StateError, match=f"a.csv. Say `{option}`"):
        held()
    assert Path("m.db").read_bytes() == before
    sm.Monitor("m.db", **{option: answer})
    assert held() == expected
    assert sm.load("m.db").finalize()["n"] == expected[0]


def test_a_kept_file_that_comes_back_is_not_new():
    write("a.csv", 1)
    held(on_removed="keep")
    os.remove("in/a.csv")
    held()
    write("a.csv", 1)
    assert held() == (1, 1)


def test_a_file_moved_to_another_partition_takes_its_new_key():
    write("site=1/a.csv", 1)
    held(by="site")
    os.rename("in/site=1", "in/site=2")
    held()
    assert sm.Monitor("m.db").finalize()["site"] == "2"


def test_the_cached_total_survives_replacements_and_drops():
    options = {"by": "key", "metrics": "mae,r2,median_ae"}
    monitor = sm.Monitor("m.db", on_removed="drop", **options)
    for i in range(150):
        Path(f"in/{i:03}.csv").write_text(f"key,y_true,y_pred\n{i % 7},{i},{i * i % 11}\n{i % 3},1,{i}\n")
    for change in (lambda: None, lambda: os.remove("in/003.csv"), lambda: write("005.csv", "1,2", mode="a")):
        change()
        monitor.run("in")
        assert_same_rows(monitor.finalize(), sm.evaluate("in", **options))
    assert sqlite3.connect("m.db").execute("SELECT sum(in_total) FROM entries").fetchone()[0] > 100


def test_options_are_remembered_and_conflicts_refused():
    write("a.csv", 1, 5)
    assert sm.Monitor("m.db", y_pred="typo").run("in").problems
    assert held(y_pred="y_pred", where="y_pred > 2") == held() == (1, 5)
    for conflict in ({"by": "store"}, {"where": "y_pred > 0"}):
        with pytest.raises(sm.OptionError, match=f"conflict.*`{next(iter(conflict))}`"):
            sm.Monitor("m.db", **conflict)


def test_a_file_in_another_zone_cannot_poison_the_store():
    monitor = sm.Monitor("m.db", time="ts")
    for name, time in (("a", "2024-01-01T00:00Z"), ("b", "2024-01-01T00:00")):
        Path(f"in/{name}.csv").write_text(f"ts,y_true,y_pred\n{time},1,2\n")
    (problem,) = monitor.run("in").problems
    assert "b.csv" in problem
    assert monitor.finalize()["n"] == 1


def test_late_labels_are_scored_and_stay_scored_when_they_expire():
    Path("labels").mkdir()
    Path("in/a.csv").write_text("id,y_pred\n1,11\n2,22\n3,34\n")
    assert held(labels="labels", on="id") == (0, 0)
    Path("labels/1.csv").write_text("id,y_true\n1,10\n")
    assert held() == (1, 1)
    assert not sm.Monitor("m.db").run("in").replaced
    os.remove("labels/1.csv")
    pl.DataFrame({"id": [2, 3, 4], "y_true": [20, 30, 40]}).write_parquet("labels/2.parquet")
    assert held() == (3, 7)
    os.rename("labels/2.parquet", "2.parquet")
    with open("in/a.csv", "a") as file:
        file.write("4,48\n")
    assert held() == (3, 7)
    os.rename("2.parquet", "labels/2.parquet")
    Path("labels/3.parquet").write_bytes(b"PAR1")
    (problem,) = sm.Monitor("m.db").run("in").problems
    assert problem.startswith(os.path.abspath("labels/3.parquet"))
    assert sm.load("m.db").finalize()["mae"] == 15 / 4


def test_a_streamed_part_counts_once():
    batch = pl.DataFrame({"y_true": [0], "y_pred": [1]})
    assert [sm.Monitor("m.db").update(batch, part=part) for part in ("t:1", "t:2", "t:1")] == [True, True, False]
    assert held() == (2, 2)


def test_a_store_can_be_shown_during_a_run_and_exported(cli, monkeypatch):
    write("a.csv", 3)
    held()
    monkeypatch.setattr(store, "_WAIT_SECONDS", 0.05)
    with store.Store.writing("m.db") as running:
        running.set("run", "another")
        assert json.loads(cli("show", "m.db", "--format", "json").stdout)["rows"][0]["mae"] == 3
        assert "is busy" in cli("monitor", "in", "--store", "m.db", status=2).stderr
    cli("merge", "m.db", "--output", "m.state")
    with pytest.raises(sm.DuplicatePartError):
        sm.load("m.state").update("in")


def test_other_databases_and_newer_stores_are_left_alone():
    sqlite3.connect("other.db").execute("CREATE TABLE precious (x)")
    with pytest.raises(sm.StateError, match="not a monitor store"):
        sm.Monitor("other.db")
    held()
    sqlite3.connect("m.db").execute("PRAGMA user_version = 2")
    with pytest.raises(sm.StateError, match="Upgrade"):
        sm.load("m.db")


@pytest.mark.parametrize("option", ["--output", "--store"])
def test_a_monitor_overwrites_no_input(cli, option):
    write("a.csv", 1)
    cli("monitor", "in", "--store", "m.db", option, "in/a.csv", status=2)
    assert Path("in/a.csv").read_text() == "y_true,y_pred\n0,1\n"


def test_a_half_written_label_does_not_stay():
    Path("in/a.csv").write_text("id,y_pred\n1,100\n2,250\n")
    Path("labels.csv").write_text("id,y_true\n1,100\n2,2")
    assert held(labels="labels.csv", on="id") == (2, 248)
    Path("labels.csv").write_text("id,y_true\n1,100\n2,250\n")
    assert held() == (2, 0)


def test_a_kept_file_that_comes_back_has_its_labels_still():
    Path("in/a.csv").write_text("id,y_pred\n1,1\n2,2\n")
    Path("labels.csv").write_text("id,y_true\n1,0\n")
    held(labels="labels.csv", on="id", on_removed="keep")
    os.rename("in/a.csv", "a.csv")
    assert "still had no label" in sm.Monitor("m.db").run("in").notes[0]
    os.rename("a.csv", "in/a.csv")
    Path("labels.csv").write_text("id,y_true\n2,0\n")
    assert held() == (2, 3)


def test_a_log_that_grew_and_was_copied_then_truncated_counts_once():
    write("log.csv", 1)
    held(on_rewritten="add")
    write("log.csv", 2, mode="a")
    shutil.copy("in/log.csv", "in/old.csv")
    write("log.csv", 4)
    assert held() == (3, 7)


def test_a_zone_goes_with_the_rows_that_set_it():
    for ending in ("", "Z\n"):
        Path("in/a.csv").write_text(f"y_true,y_pred,ts\n1,2,2024-01-01T10:00:00{ending}")
        assert held(time="ts") == (1, 1)


def test_a_mistyped_pattern_drops_nothing():
    write("a.csv", 1)
    held("in/*.csv", on_removed="drop")
    with pytest.raises(sm.InputError, match="inn"):
        held("inn/*.csv")
    assert sm.load("m.db").finalize()["n"] == 1


def test_a_monitor_does_not_read_its_own_files(cli):
    write("a.csv", 1)
    assert "would be read" in cli("monitor", "in", "--store", "m.db", "-o", "in/out.csv", status=2).stderr
    cli("monitor", "in/*", "--store", "in/m.db")
    assert "monitor store" in cli("evaluate", "in/a.csv", "--save", "in/m.db", status=2).stderr

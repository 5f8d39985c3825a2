import json
import os
import shutil
import sqlite3
from pathlib import Path

import polars as pl
import pytest
from oracles import assert_same_rows

import streammetrics as sm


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
    assert "--on-removed keep|drop" in result.stderr
    assert "--on-removed" not in cli("monitor", "in/0.csv", "--store", "n.db", "--on-removed", "keep").stderr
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
    assert sqlite3.connect("m.db").execute("SELECT count(bundle) FROM segments").fetchone()[0] > 64


def test_a_file_in_another_zone_cannot_poison_the_store():
    monitor = sm.Monitor("m.db", time="ts")
    for name, time in (("a", "2024-01-01T00:00Z"), ("b", "2024-01-01T00:00")):
        Path(f"in/{name}.csv").write_text(f"ts,y_true,y_pred\n{time},1,2\n")
    (problem,) = monitor.run("in").problems
    assert "b.csv" in problem
    assert monitor.finalize()["n"] == 1


def test_a_streamed_part_counts_once():
    batch = pl.DataFrame({"y_true": [0], "y_pred": [1]})
    assert [sm.Monitor("m.db").update(batch, part=part) for part in ("t:1", "t:2", "t:1")] == [True, True, False]
    assert held() == (2, 2)


def test_a_streamed_part_with_other_rows_is_refused():
    monitor = sm.Monitor("m.db")
    monitor.update({"y_true": [0], "y_pred": [1]}, part="t:1")
    with pytest.raises(sm.DuplicatePartError, match="1 row where this has 2"):
        monitor.update({"y_true": [0, 0], "y_pred": [1, 5]}, part="t:1")
    assert monitor.finalize()["n"] == 1


@pytest.mark.parametrize("option", ["--output", "--store"])
def test_a_monitor_overwrites_no_input(cli, option):
    write("a.csv", 1)
    cli("monitor", "in", "--store", "m.db", option, "in/a.csv", status=2)
    assert Path("in/a.csv").read_text() == "y_true,y_pred\n0,1\n"


def test_an_empty_log_is_not_made_into_a_store():
    Path("in/log.csv").touch()
    with pytest.raises(sm.OptionError, match="is a data file"):
        sm.Monitor("in/log.csv")


def test_a_log_that_grew_and_was_copied_then_truncated_counts_once():
    write("log.csv", 1)
    held(on_rewritten="add")
    write("log.csv", 2, mode="a")
    shutil.copy("in/log.csv", "in/old.csv")
    write("log.csv", 4)
    assert held() == (3, 7)


def test_a_zone_goes_with_the_rows_that_set_it():
    for ending in ("\n", "Z\n"):
        Path("in/a.csv").write_text(f"y_true,y_pred,ts\n1,2,2024-01-01T10:00:00{ending}")
        assert held(time="ts", on_rewritten="replace") == (1, 1)


@pytest.mark.parametrize("slip", ["inn/*.csv", "in/*.cvs", "in/b.csv"])
def test_a_mistyped_source_drops_nothing(slip):
    write("a.csv", 1)
    held("in/*.csv", on_removed="drop")
    with pytest.raises(sm.InputError, match="in"):
        held(slip)
    assert sm.load("m.db").finalize()["n"] == 1
    os.remove("in/a.csv")
    assert held("in/*.csv") == (0, 0)


def test_a_monitor_does_not_read_its_own_files(cli):
    write("a.csv", 1)
    assert "would be read" in cli("monitor", "in", "--store", "m.db", "-o", "in/out.csv", status=2).stderr
    assert "would be read" in cli("monitor", "in/**/*.csv", "--store", "m.db", "-o", "in/out.csv", status=2).stderr
    assert not Path("m.db").exists()
    cli("monitor", "in/*", "--store", "in/m.db")
    assert "monitor store" in cli("evaluate", "in/a.csv", "--save", "in/m.db", status=2).stderr

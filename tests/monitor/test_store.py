import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from histories import append, compress, held_ids
from oracles import assert_same_rows

import streammetrics as sm
from streammetrics.monitor import records, scoring
from streammetrics.resources.threads import ordered_map
from streammetrics.state import database
from streammetrics.state.database import transaction
from streammetrics.state.store import Store

pytestmark = pytest.mark.usefixtures("here")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_the_size_follows_the_groups_and_not_the_files():
    monitor, sizes = sm.Monitor("m.db", on_removed="keep"), []
    for day in range(8):
        shutil.rmtree("in", ignore_errors=True)
        for hour in range(100 * day, 100 * day + 100):
            append(f"in/{hour}.csv", range(50 * hour, 50 * hour + 50))
        monitor.run("in")
        sizes.append(os.path.getsize("m.db"))
    assert monitor.finalize()["n"] == 40_000
    assert sizes[-1] - sizes[3] < 60 * 400  # all that stays of a file is what knows it if it comes back


def test_a_file_that_comes_back_from_history_is_not_new(monkeypatch):
    monkeypatch.setattr(records, "_KEPT_APART", 1)
    for hour in range(6):
        append(f"in/{hour}.csv", range(1000 * hour, 1000 * hour + 400))
    expected = held_ids(on_removed="keep")
    os.rename("in", "away")
    for row in (9000, 9001):
        append(f"in/{row}.csv", [row])
        held_ids()
    assert sqlite3.connect("m.db").execute("SELECT count(*) FROM folded").fetchone() == (5,)
    with pytest.raises(sm.DuplicatePartError):
        sm.load("m.db") + sm.load("m.db")
    append("away/0.csv", [9002])
    compress("away/1.csv")
    shutil.copytree("away", "in", dirs_exist_ok=True)
    assert held_ids() == held_ids(metrics="mae,max_error") == [*expected, 9000, 9001, 9002]


def test_readers_do_not_wait_for_a_scan_and_writers_do(cli, monkeypatch):
    Path("in").mkdir()
    ids = pl.int_range(600_000, eager=True)
    pl.DataFrame({"id": ids, "y_true": ids.hash().cast(pl.Float64)}).write_parquet("labels.parquet")
    pl.DataFrame({"id": ids.hash() // 4, "y_pred": 1.0}).write_parquet("in/a.parquet")
    monitor, read, seen = sm.Monitor("m.db", labels="labels.parquet", on="id"), scoring.Scoring.read, []
    monkeypatch.setattr(database, "_WAIT_SECONDS", 0.05)

    def read_then_look(self, portions):
        takings = read(self, portions)
        seen.append(json.loads(cli("show", "m.db", "--format", "json").stdout)["rows"][0]["n_missing_true"])
        seen.append(sm.Monitor("m.db", on="id").finalize()["n_missing_true"])
        assert "is busy" in cli("monitor", "in", "--store", "m.db", status=2).stderr
        return takings

    monkeypatch.setattr(scoring.Scoring, "read", read_then_look)
    monitor.run("in")
    assert (seen, monitor.finalize()["n_missing_true"]) == ([0, 0], 600_000)


def test_loading_a_store_does_not_undo_a_writers_lock():
    append("in/a.csv", [1])
    held_ids()
    other_writer = "import sqlite3; sqlite3.connect('m.db', timeout=0).execute('BEGIN IMMEDIATE')"
    with Store.writing("m.db"):
        assert sm.load("m.db").finalize()["n"] == 1
        assert b"locked" in subprocess.run([sys.executable, "-c", other_writer], capture_output=True).stderr


def test_an_exported_state_knows_its_files(cli):
    append("in/a.csv", [1])
    held_ids()
    cli("merge", "m.db", "--output", "m.state")
    with pytest.raises(sm.DuplicatePartError):
        sm.load("m.state").update("in")


def test_other_databases_and_newer_stores_are_left_alone():
    sqlite3.connect("other.db").execute("CREATE TABLE precious (x)")
    with pytest.raises(sm.StateError, match="not a monitor store"):
        sm.Monitor("other.db")
    sm.Monitor("m.db")
    sqlite3.connect("m.db").execute("PRAGMA user_version = 3")
    with pytest.raises(sm.StateError, match="Upgrade"):
        sm.load("m.db")


def test_a_store_of_format_1_is_not_changed_by_being_read(cli):
    shutil.copy(FORMAT_1 / "gone.db", "m.db")
    os.chmod("m.db", 0o444)
    assert_same_rows(sm.Monitor("m.db").finalize(), sm.load("m.db").finalize())
    cli("show", "m.db")
    cli("info", "m.db")
    assert (os.listdir(), Path("m.db").read_bytes()) == (["m.db"], (FORMAT_1 / "gone.db").read_bytes())


def test_a_store_of_format_1_carries_on():
    shutil.copy(FORMAT_1 / "gone.db", "m.db")
    shutil.copytree(FORMAT_1 / "gone", "in")
    before, monitor = sm.load("m.db").finalize(), sm.Monitor("m.db")
    compress("in/70.csv")
    os.rename("in/71.csv", "in/71.csv.1")
    os.remove("in/72.csv")
    for _ in range(2):
        assert monitor.run("in").problems == []
        assert_same_rows(monitor.finalize(), before)
    assert sqlite3.connect("m.db").execute("PRAGMA user_version").fetchone() == (2,)
    assert not monitor.update(pl.read_csv("in/73.csv").sample(4, with_replacement=True), part="topic-3:0-4")

    shutil.copy(FORMAT_1 / "gone" / "72.csv", "in")
    with open("in/73.csv", "a") as file:
        file.write("999,west,2024-10-25T00:00:00.000000+0000,20,21,0,0,1,true\n")
    monitor.run("in")
    assert monitor.finalize(overall=True)["n"] == before.to_polars()["n"].sum() + 1


def test_a_compaction_just_before_the_upgrade_counts_once():
    shutil.copy(FORMAT_1 / "gone.db", "m.db")
    shutil.copytree(FORMAT_1 / "gone", "in")
    before = sm.load("m.db").finalize()
    pl.read_csv("in/7[2-5].csv").write_parquet("in/all.parquet")
    for hour in range(71, 76):
        os.remove(f"in/{hour}.csv")
    assert sm.Monitor("m.db").run("in").problems == []
    assert_same_rows(sm.load("m.db").finalize(), before)


def test_a_store_of_format_1_keeps_its_expired_labels_and_takes_late_ones():
    shutil.copy(FORMAT_1 / "waiting.db", "m.db")
    shutil.copytree(FORMAT_1 / "waiting", "in")
    shutil.copytree(FORMAT_1 / "labels", "labels")
    before, monitor = sm.load("m.db").finalize(), sm.Monitor("m.db", labels="labels")
    assert monitor.run("in").problems == []
    assert_same_rows(monitor.finalize(), before)

    shutil.copy(FORMAT_1 / "late-labels.csv", "labels")
    assert monitor.run("in").problems == []
    late = sm.evaluate("in", labels="labels/late-labels.csv", on="id")
    assert monitor.finalize()["n"] == before["n"] + late["n"]
    assert monitor.finalize()["ssr"] == pytest.approx(before["ssr"] + late["ssr"])


def test_the_threads_of_a_scan_can_share_a_transaction(here):
    with transaction("m.db", write=True) as database:
        database.execute("CREATE TABLE pairs (number INTEGER PRIMARY KEY, twice INTEGER)")

        def write_and_read(number):
            database.execute("INSERT INTO pairs VALUES (?, ?)", number, 2 * number)
            return database.one("SELECT twice FROM pairs WHERE number = ?", number)

        assert list(ordered_map(write_and_read, range(5000), 8)) == list(range(0, 10_000, 2))

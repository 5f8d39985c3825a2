import os
import sqlite3
from pathlib import Path

import polars as pl
import pytest
from histories import age
from oracles import assert_same_rows

import streammetrics as sm
from streammetrics.monitor import hashes, labels, portions, scoring, settings

JOIN = {"labels": "labels", "on": "id"}


@pytest.fixture(autouse=True)
def folders(here):
    Path("in").mkdir()
    Path("labels").mkdir()


def write(name, rows, mode="w"):
    header = "id,y_true\n" if name.startswith("labels") else "id,y_pred\n"
    with open(name, mode) as file:
        file.write(header * (mode == "w") + "".join(f"{key},{value}\n" for key, value in rows.items()))


def held(**options):
    """Run, and give the count and the sum of the errors."""
    monitor = sm.Monitor("m.db", **JOIN, **options)
    assert monitor.run("in").problems == []
    result = monitor.finalize(overall=True)
    return result["n"], round(result["n"] * result["mae"], 9) if result["n"] else 0


def test_late_labels_are_scored_and_stay_scored_when_they_expire():
    write("in/a.csv", {1: 11, 2: 22, 3: 34})
    assert held() == (0, 0)
    write("labels/1.csv", {1: 10})
    assert held() == (1, 1)
    os.remove("labels/1.csv")
    pl.DataFrame({"id": [2, 3, 4], "y_true": [20, 30, 40]}).write_parquet("labels/2.parquet")
    assert held() == (3, 7)
    write("in/a.csv", {4: 48}, "a")
    Path("labels/3.parquet").write_bytes(b"PAR1")
    (problem,) = sm.Monitor("m.db").run("in").problems
    assert problem.startswith(os.path.abspath("labels/3.parquet"))
    assert sm.load("m.db").finalize()["mae"] == 15 / 4


@pytest.mark.parametrize("key", [str, "request-{}".format])
def test_a_change_to_the_labels_has_only_its_own_predictions_read(scans, key):
    truths = {key(row): 0 for row in range(200) if row % 10}
    for hour in range(20):
        write(f"in/{hour:02}.csv", {key(row): 1 for row in range(10 * hour, 10 * hour + 10)})
    write("labels/all.csv", truths)
    assert held() == (180, 180)
    changes = [
        (lambda: write("labels/all.csv", truths | {key(77): 5}), ["in/07.csv"], (180, 183)),
        (lambda: write("labels/all.csv", {key(30): 0}, "a"), ["in/03.csv"], (181, 184)),
        (lambda: write("labels/late.csv", {key(150): 0, key(999): 0}), ["in/15.csv"], (182, 185)),
        (lambda: os.remove("labels/all.csv"), [], (182, 185)),
        (lambda: write("labels/fix.csv", {key(77): 1}), ["in/07.csv"], (182, 181)),
        (lambda: write("labels/fix.csv", {key(77): ""}), ["in/07.csv"], (181, 181)),
    ]
    for change, read, expected in changes:
        scans.clear()
        change()
        assert held() == expected
        assert [name for name, _, _ in scans] == read


def test_a_late_label_has_only_part_of_a_long_log_read(scans, monkeypatch):
    monkeypatch.setattr(portions, "_SEGMENT_BYTES", 1000)
    Path("in/log.csv").write_text("id,y_pred,note\n" + "".join(f'{row},1,"a\nb"\n' for row in range(5000)))
    write("labels/a.csv", dict.fromkeys(range(4990), 0))
    assert held() == (4990, 4990)
    scans.clear()
    write("labels/a.csv", {4995: 0}, "a")
    assert held() == (4991, 4991)
    ((_, start, stop),) = scans
    assert stop - start < 1100


def test_a_second_label_is_reported_until_it_is_said_which_counts():
    write("in/a.csv", {1: 10})
    write("in/b.csv", {2: 20})
    write("labels/1.csv", {1: 9})
    held()
    write("labels/2.csv", {2: 18, 1: 5})
    monitor = sm.Monitor("m.db")
    for _ in range(2):
        (problem,) = monitor.run("in").problems
        assert "1.csv, row 2 and" in problem
        assert "2.csv, row 3" in problem
    assert monitor.finalize()["mae"] == 1.5
    assert held(duplicate_labels="last") == (2, 7)
    assert held(duplicate_labels="first") == (2, 3)
    os.rename("labels/1.csv", "labels/3.csv")
    assert held() == (2, 7)


@pytest.mark.parametrize(("rule", "error"), [("first", 1), ("last", 4)])
def test_labels_that_expire_together_keep_their_order(rule, error):
    write("in/a.csv", {1: 10})
    Path("labels/1.csv").write_text("id,y_true\n1,9\n1,8\n")
    Path("labels/2.csv").write_text("id,y_true\n1,7\n1,6\n")
    held(duplicate_labels=rule)
    os.remove("labels/1.csv")
    os.remove("labels/2.csv")
    write("in/a.csv", {1: 10, 2: 0})
    os.rename("in/a.csv", "in/b.csv")
    assert held(metrics="mae,max_error") == (1, error)


@pytest.mark.parametrize("on_removed", ["keep", "drop"])
@pytest.mark.parametrize("pause", [False, True])
def test_a_compaction_keeps_the_labels_that_have_expired(on_removed, pause):
    write("in/a.csv", {1: 11, 3: 0, 4: 0})
    write("in/b.csv", {2: 22, 5: 0, 6: 0})
    write("labels/1.csv", {1: 10, 2: 20})
    held(on_removed=on_removed)
    os.remove("labels/1.csv")
    held()
    whole = pl.read_csv("in/*.csv")
    os.remove("in/a.csv")
    os.remove("in/b.csv")
    if pause:
        held()
    whole.write_parquet("in/all.parquet")
    assert held() == (2, 3)


def test_a_half_written_label_waits():
    write("in/a.csv", {1: 100, 2: 250})
    Path("labels/a.csv").write_text("id,y_true\n1,100\n2,2")
    assert held() == (1, 0)
    age("labels/a.csv")
    assert held() == (2, 248)
    Path("labels/a.csv").write_text("id,y_true\n1,100\n2,250\n")
    assert held() == (2, 0)


def test_a_kept_file_that_comes_back_has_its_labels_still():
    write("in/a.csv", {1: 1, 2: 2})
    write("labels/a.csv", {1: 0})
    held(on_removed="keep")
    os.rename("in/a.csv", "a.csv")
    assert "still had no label" in sm.Monitor("m.db").run("in").notes[0]
    write("labels/a.csv", {2: 0})
    assert held() == (1, 1)
    os.rename("a.csv", "in/a.csv")
    assert held() == (2, 3)


@pytest.mark.parametrize("room", [1, 1 << 28])
def test_other_columns_and_several_keys_give_what_evaluate_does(monkeypatch, room):
    monkeypatch.setattr(scoring, "_MOST_AHEAD", room)
    options = {"labels": "labels", "on": ["site", "day=date"], "by": "kind", "weight": "w", "time": "seen"}
    options |= {"where": "w < 9", "y_true": "value", "y_pred": "value"}
    Path("in/a.csv").write_text("site,day,value\nx,2024-03-01,1\ny,2024-03-01,2\nx,2024-03-02,4\n,2024-03-02,4\n")
    header = "site;date;value;w;kind;seen\n"
    monitor = sm.Monitor("m.db", **options)
    for name, rows in (
        ("1", "x;2024-03-01;1,5;2,5;007;25.03.2024\nz;2024-03-01;1;1;b;01.04.2024\n"),
        ("2", "y;2024-03-01;7;1,5;b;26.03.2024\nx;2024-03-02;0;9,5;b;26.03.2024\n"),
    ):
        Path(f"labels/{name}.csv").write_text(header + rows)
        assert monitor.run("in").problems == []
        assert_same_rows(monitor.finalize(), sm.evaluate("in", **options))


def test_a_column_that_neither_side_has_is_named():
    write("in/a.csv", {1: 1})
    write("labels/a.csv", {1: 0})
    (problem,) = sm.Monitor("m.db", by="site", **JOIN).run("in").problems
    assert "no column 'site'" in problem


def test_rewritten_labels_do_not_pile_up():
    write("in/a.csv", dict.fromkeys(range(100), 1))
    for day in range(10):
        write("labels/window.csv", dict.fromkeys([*range(10 * day, 10 * day + 20), 1000 + day], day))
        held()
    chunks = sqlite3.connect("m.db").execute("SELECT labels FROM chunks WHERE labels IS NOT NULL").fetchall()
    assert sum(pl.read_ipc(data).height for (data,) in chunks) == 111


def test_a_release_of_polars_that_hashes_text_anew_loses_nothing(monkeypatch):
    write("in/a.csv", {"x": 1, "y": 2, "z": 4})
    write("labels/1.csv", {"x": 0})
    write("labels/2.csv", {"y": 0})
    held()
    os.remove("labels/1.csv")
    held()
    old_hash = pl.Series.hash
    monkeypatch.setattr(pl.Series, "hash", lambda self, seed: old_hash(self, seed + 7))
    for module in (labels, settings):
        monkeypatch.setattr(module, "hashing_version", hashes.hashing_version.__wrapped__)
    write("labels/3.csv", {"z": 0})
    assert held() == (3, 7)


def test_rows_in_order_are_refused():
    with pytest.raises(sm.OptionError, match="no order to follow"):
        sm.Monitor("m.db", labels="labels", positional=True)

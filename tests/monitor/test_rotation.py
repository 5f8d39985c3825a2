import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from histories import age, append, compress, counted_ids, held_ids

import streammetrics as sm

pytestmark = pytest.mark.usefixtures("here")


def copy_and_truncate(old, new):
    shutil.copy(old, new)
    os.truncate(old, 0)


@pytest.mark.parametrize("source", ["in", "in/*.jsonl", "in/p.jsonl"])
@pytest.mark.parametrize("rotate", [os.rename, copy_and_truncate])
@pytest.mark.parametrize("name", ["p.jsonl.1", "p.jsonl-20240301", "p.jsonl.2024-03-01_10", "p-20240301.jsonl"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_rotated_log_is_followed_with_no_question(source, rotate, name, zipped):
    append("in/p.jsonl", range(100))
    held_ids(source)
    append("in/p.jsonl", range(100, 150))
    rotate("in/p.jsonl", f"in/{name}")
    if zipped:
        compress(f"in/{name}")
    append("in/p.jsonl", range(150, 160))
    assert held_ids(source) == held_ids(source) == list(range(160))


def test_rows_that_are_all_alike_are_followed_too():
    monitor, line = sm.Monitor("m.db"), '{"y_true": 1, "y_pred": 2}\n'
    Path("p.jsonl").write_text(line * 100)
    monitor.run("p.jsonl")
    Path("p.jsonl").write_text(line * 150)
    os.rename("p.jsonl", "p.jsonl.1")
    Path("p.jsonl").write_text(line * 200)
    monitor.run("p.jsonl")
    assert monitor.finalize()["n"] == 350


def test_a_file_that_the_source_never_meant_is_not_taken_for_a_rotated_one():
    append("in/p.jsonl", range(5))
    append("in/p-2.jsonl", range(5, 9))
    append("in/old.jsonl", range(9, 12))
    compress("in/old.jsonl")
    assert held_ids("in/p.jsonl") == list(range(5))
    assert held_ids("in/*.jsonl") == list(range(9))


@pytest.mark.parametrize(
    "make_copy", [lambda: shutil.copy("in/p.csv", "in/p.csv.1"), lambda: compress("in/p.csv", True)]
)
def test_rows_under_two_names_for_a_while_count_once(make_copy):
    append("in/p.csv", range(10))
    held_ids()
    append("in/p.csv", range(10, 20))
    make_copy()
    age(*Path("in").iterdir())
    assert held_ids() == held_ids() == list(range(20))
    os.remove("in/p.csv")
    assert held_ids() == list(range(20))


def test_a_half_written_archive_beside_its_source_is_no_problem():
    append("in/p.csv", range(1000))
    compress("in/p.csv", keep=True)
    os.truncate("in/p.csv.gz", 3000)
    assert held_ids() == list(range(1000))


@pytest.mark.parametrize("rotate", [os.rename, copy_and_truncate])
@pytest.mark.parametrize("is_still", [False, True])
def test_a_rotation_at_any_moment_of_a_run_counts_nothing_twice(here, monkeypatch, interruptions, rotate, is_still):
    def rotation():
        os.rename("in/p.jsonl.1", "in/p.jsonl.2")
        rotate("in/p.jsonl", "in/p.jsonl.1")
        append("in/p.jsonl", range(40, 90))

    for moment in itertools.count():
        (here / str(moment)).mkdir()
        monkeypatch.chdir(here / str(moment))
        append("in/p.jsonl.1", range(10))
        append("in/p.jsonl", range(10, 20))
        if is_still:
            age("in/p.jsonl")
        held_ids()
        append("in/a.jsonl", range(20, 30))
        append("in/a.jsonl" if is_still else "in/p.jsonl", range(30, 40))
        interruptions.at(moment, rotation)
        meanwhile = held_ids()
        if interruptions.cancel():
            break
        assert meanwhile in (list(range(40)), list(range(90)))
        assert held_ids() == list(range(90))
    assert moment > 8


@pytest.mark.parametrize(
    "directives",
    [
        "create",
        "copytruncate\ncompress",
        "create\ncompress\ndelaycompress",
        "create\ncompress\ndateext",
        "extension .csv",
    ],
)
def test_logrotate(here, program, directives):
    logrotate, monitor = program("logrotate"), sm.Monitor("m.db", by="id", on_removed="keep")
    numbers = itertools.count()
    for night in range(8):
        append("in/p.csv", itertools.islice(numbers, 30))
        if night % 3 != 1:  # some files are never seen under their first name
            assert monitor.run("in").problems == []
        append("in/p.csv", itertools.islice(numbers, 7))
        Path("in").chmod(0o755)
        Path("rules").write_text(f"{here}/in/p.csv {{\nrotate 3\n{directives}\ndateformat -%Y%m%d0{night}\n}}\n")
        Path("rules").chmod(0o644)
        subprocess.run([logrotate, "--force", "--state", "status", "rules"], check=True)
    assert monitor.run("in").problems == []
    assert counted_ids(monitor) == list(range(8 * 37))

import json
import os
from pathlib import Path

import pytest
from histories import age, append, counted_ids, held_ids

import streammetrics as sm
from streammetrics.monitor import content

pytestmark = pytest.mark.usefixtures("here")


def add(name, text):
    with open(name, "a", newline="") as file:
        file.write(text)


def run(source="p.csv", **options):
    monitor = sm.Monitor("m.db", **options)
    done, result = monitor.run(source), monitor.finalize()
    return done, (result["n"], result["mae"])


@pytest.mark.parametrize("name", ["in/p.csv", "in/p.jsonl"])
def test_only_the_new_rows_are_parsed(scans, name):
    append(name, range(1000))
    held_ids()
    before = os.path.getsize(name)
    append(name, range(1000, 1010))
    assert held_ids() == held_ids() == list(range(1010))
    assert scans == [(name, 0, before), (name, before, os.path.getsize(name))]


def test_a_change_to_earlier_bytes_is_noticed(monkeypatch):
    monkeypatch.setattr(content, "_MARK_EVERY", 1 << 14)  # so that threads share the checksum
    add("p.csv", "y_true,y_pred\n" + "0,1\n" * 50_000)
    run()
    add("p.csv", "0,1\n")
    assert run()[1] == (50_001, 1)
    with open("p.csv", "r+") as file:
        file.seek(14 + 4 * 25_000)
        file.write("0,9")
    add("p.csv", "0,1\n")
    with pytest.raises(sm.StateError, match="changed content"):
        run()
    assert run(on_rewritten="replace")[1] == (50_002, pytest.approx(50_010 / 50_002))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_open_line_waits_for_its_end(end):
    add("p.csv", f"y_true,y_pred{end}1000,1001{end}1000,1")
    done, held = run()
    assert (held, done.problems) == ((1, 1), [])
    assert "unfinished" in done.notes[0]
    add("p.csv", f"003{end}")
    assert run()[1] == (2, 2)


def test_an_open_line_counts_once_the_file_is_still_and_is_corrected_if_it_goes_on():
    add("p.csv", "y_true,y_pred\n0,1\n0,3")
    age("p.csv")
    assert run()[1] == (2, 2)
    os.utime("p.csv")
    assert run()[1] == (2, 2)
    add("p.csv", "1\n0,1")
    assert run()[1] == (2, 16)


@pytest.mark.parametrize(
    ("name", "start", "rest"),
    [
        ("p.csv", "y_true,y_p", "red\n0,1\n"),
        ("p.csv", 'y_true,y_pred,note\n0,1,"two\n', 'lines"\n'),
        ("p.jsonl", '{"y_true": 0, "y_p', 'red": 1}\n'),
    ],
)
def test_an_unfinished_first_row_waits(name, start, rest):
    add(name, start)
    done, held = run(name)
    assert (held[0], done.problems) == (0, [])
    add(name, rest)
    assert run(name)[1] == (1, 1)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_document_has_no_open_line(indent):
    Path("p.json").write_text(json.dumps([{"y_true": 0, "y_pred": 1}] * 3, indent=indent))
    assert run("p.json")[1] == (3, 1)


def test_a_log_in_utf_16_is_read_again_whole():
    for text in ("0,1\n", "0,1\n0,3\n"):
        Path("p.csv").write_text(f"y_true,y_pred\n{text}", encoding="utf-16")
        held = run(encoding="utf-16")[1]
    assert held == (2, 2)


@pytest.mark.parametrize(("name", "torn"), [("in/p.csv", "7,0"), ("in/p.jsonl", '{"id": 7, "y_')])
@pytest.mark.parametrize("was_known", [False, True])
def test_rows_before_a_torn_line_count_and_bad_rows_goes_past_it(name, torn, was_known):
    monitor = sm.Monitor("m.db", by="id")
    append(name, range(5))
    if was_known:
        monitor.run("in")
    append(name, range(5, 10))
    add(name, torn)
    append(name, range(10, 15))
    for _ in range(2):
        (problem,) = monitor.run("in").problems
        assert problem.startswith(f"{name}, row {11 + name.endswith('csv')}")
        assert counted_ids(monitor) == list(range(10))
    assert held_ids(bad_rows="skip") == [*range(10), *range(11, 15)]
    append(name, [15])
    held_ids()
    assert any("Left out 1 row that cannot be parsed" in note for note in sm.load("m.db").finalize().notes)

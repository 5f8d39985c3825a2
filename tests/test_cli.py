import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "streammetrics"]


@pytest.fixture(autouse=True)
def shards(here):
    Path("a.csv").write_text("store,y_true,y_pred\n10,0,1\n9,0,1\n")
    Path("b.csv").write_text("store,y_true,y_pred\nx,0,4\n")


def rows(result):
    return json.loads(result.stdout)["rows"]


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "evaluate", "--help"], capture_output=True, text=True
    )
    assert "--y-true" in imports.stdout
    assert not {"polars", "numpy", "numba", "pyarrow"} & {
        line.split("|")[-1].strip() for line in imports.stderr.splitlines()
    }


def test_shards_are_saved_merged_and_shown(cli):
    for name in "ab":
        cli("evaluate", f"{name}.csv", "--by", "store", "--save", f"{name}.state")
    assert "--skip-duplicates" in cli("merge", "a.state", "b.state", "b.state", "-o", "all.state", status=2).stderr
    assert "hold 2 parts" in cli("merge", "?.state", "-o", "all.state", "--expect-parts", 3, status=2).stderr
    assert not Path("all.state").exists()
    cli("merge", "?.state", "b.state", "-o", "all.state", "--skip-duplicates", "--expect-parts", 2)
    assert [row["store"] for row in rows(cli("show", "all.state", "--format", "json"))] == ["9", "10", "x"]
    assert rows(cli("show", "a.state", "b.state", "--overall", "--format", "json"))[0]["mse"] == 6


def test_a_check_sees_rows_that_limit_hides(cli):
    result = cli(
        "evaluate",
        "*.csv",
        "--by",
        "store",
        "--sort",
        "mae",
        "--limit",
        1,
        "--check",
        "mae<2",
        "--format",
        "json",
        status=1,
    )
    assert [row["store"] for row in rows(result)] == ["9"]
    assert "store=x (4)" in result.stderr
    assert rows(cli("evaluate", "*.csv", "--by", "store", "--sort", "-mae", "--format", "json"))[0]["store"] == "x"


def test_scoring_nothing_is_an_error_unless_a_state_is_saved(cli):
    assert "--where leaves none" in cli("evaluate", "a.csv", "--where", "y_pred > 9", status=2).stderr
    cli("evaluate", "a.csv", "--where", "y_pred > 9", "--save", "empty.state")
    assert rows(cli("show", "empty.state", "--format", "json"))[0]["n"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "./a.csv"], "would be overwritten"),
        (["--save", "out.json", "--output", "out.json"], "would be overwritten"),
        (["--output", "nowhere/out.json"], "does not exist"),
        (["--output", "out.xlsx"], "--format"),
        (["--sort", "rsme"], "Did you mean 'rmse'"),
        (["--check", "mape<5"], "% sign"),
        (["--window", "7d"], "--time"),
        (["--labels", "b.csv"], "--labels and --on go together"),
    ],
)
def test_options_are_checked_before_the_scan(cli, options, message):
    Path("a.csv").write_text("this would fail too")
    result = cli("evaluate", "a.csv", *options, status=2)
    assert message in result.stderr
    assert (result.stdout, Path("a.csv").read_text()) == ("", "this would fail too")


def test_bad_input_leaves_outputs_as_they_were(cli):
    Path("b.csv").write_text("y_true,y_pred\n1,oops\n")
    Path("out.json").write_text("old")
    result = cli("evaluate", "*.csv", "--output", "out.json", "--save", "out.state", status=2)
    assert result.stderr.startswith("Error: b.csv, row 2, column 'y_pred': 'oops' is not a number.")
    assert (Path("out.json").read_text(), Path("out.state").exists()) == ("old", False)


def test_ctrl_c_leaves_outputs_as_they_were():
    Path("out.json").write_text("old")
    with subprocess.Popen(
        [*COMMAND, "evaluate", "-", "-o", "out.json"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdin.write(b"y_true,y_pred\n" + b"1,2\n" * 4_000_000)  # returns once the scan is under way
        run.send_signal(signal.SIGINT)
        errors = run.communicate()[1]
    assert (run.returncode, errors.strip()) == (130, b"Interrupted. No partial result was written.")
    assert Path("out.json").read_text() == "old"


def test_a_terminal_shows_progress():
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "evaluate", "a.csv"], stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"})
    assert b"rows/s" in os.read(ours, 1 << 16)


def test_metrics_are_described(cli):
    assert "pinball@α" in cli("metrics").stdout
    assert "Undefined: when a truth is zero" in cli("metrics", "mape").stdout
    assert "Did you mean 'mae'" in cli("metrics", "mean_absolut_error", status=2).stderr


@pytest.mark.parametrize(
    ("failure", "message"),
    [(MemoryError(), "out of memory"), (OSError(5, "Input/output error"), "Input/output"), (KeyError("x"), "KeyError")],
)
def test_no_failure_but_a_check_gives_status_1(cli, monkeypatch, failure, message):
    def fail(*_, **__):
        raise failure

    Path("a.csv").write_text("y_true,y_pred\n1,2\n")
    monkeypatch.setattr("streammetrics.accumulator.scan_anywhere", fail)
    assert message in cli("evaluate", "a.csv", status=2).stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["evaluate", "a.csv", "--check", "mae<5"], ["metrics"], ["--help"]])
def test_a_full_disk_gives_status_2_and_no_traceback(here, arguments):
    Path("a.csv").write_text("y_true,y_pred\n1,2\n")
    with open("/dev/full", "w") as full:
        run = subprocess.run([sys.executable, "-m", "streammetrics", *arguments], stdout=full, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr.count(b"\n"), b"No space left" in run.stderr) == (2, 1, True)


@pytest.mark.parametrize(
    ("ending", "status"), [("a.csv >&-", 2), ("a.csv -o out.txt >&- 2>&- <&-", 0), ("a.csv 2>&-", 0), ("- <&-", 2)]
)
def test_a_closed_stream_is_a_failure_only_if_it_is_needed(here, program, ending, status):
    Path("a.csv").write_text("y_true,y_pred\n1,2\n")
    command = f'"$0" -m streammetrics evaluate --check "mae<5" {ending}'
    run = subprocess.run([program("bash"), "-c", command, sys.executable], capture_output=True, text=True)
    assert run.returncode == status
    assert "Traceback" not in run.stderr
    assert "unexpected" not in run.stderr


def test_evaluate_pools_over_time_and_says_when_it_cannot_show_slices(cli):
    Path("a.csv").write_text("k,t,y_true,y_pred\na,2024-01-01,0,1\nb,2024-01-09,0,3\n")
    job = ("evaluate", "a.csv", "--time", "t", "--metrics", "mae", "--format", "csv")
    assert cli(*job, "--every", "all").stdout.endswith("\ny_true,y_pred,2,0,0,2.0\n")
    assert "csv has no place for slices" in cli(*job, "--slices", "k").stderr
    assert "Choose them by --where" in cli(*job, "--slices", "k", "--last", "1d", status=2).stderr


def test_no_by_pools_over_keys_and_info_describes_a_state(cli):
    Path("a.csv").write_text("k,t,y_true,y_pred\na,2024-01-01,0,1\nb,2024-01-01,0,3\nb,2024-01-09,0,9\n")
    cli("evaluate", "a.csv", "--by", "k", "--time", "t", "--metrics", "mae", "--where", "y_pred<5", "--save", "a.state")
    assert cli("show", "a.state", "--no-by", "--format", "csv").stdout.endswith("T00:00:00,y_true,y_pred,2,0,0,2.0\n")
    said = " ".join(cli("info", "a.state").stdout.split())
    for fact in ("by k", "sources a.csv", "filters y_pred<5", "parts 1 file", "from 2024-01-01", "can give mae, bias"):
        assert fact in said


def test_a_configured_source_may_be_the_folder_above(cli):
    Path("_jobs").mkdir()
    Path("_jobs/job.toml").write_text('sources = [".."]\nformat = "json"\n')
    assert rows(cli("evaluate", "--config", "_jobs/job.toml"))[0]["mae"] == 2

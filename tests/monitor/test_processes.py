"""Real runs that are killed, that overlap, and that run out of disk."""

import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from oracles import assert_same_rows

import streammetrics as sm

OPTIONS = {"by": "key", "metrics": "mae,r2,median_ae"}
ARGUMENTS = ["monitor", "in", "--store", "m.db"]
COMMAND = [sys.executable, "-m", "streammetrics", *ARGUMENTS]

# The command, but already warm and with short steps, so that kills land in its work and not in its imports.
WARM_COMMAND = f"""
import streammetrics as sm
from streammetrics.cli import main
from streammetrics.monitor import intake
intake._STEP_FILES = 4
sm.evaluate("in/0.csv", **{OPTIONS!r})
print(flush=True)
main({[*ARGUMENTS, "--watch", "0.001"]!r})
"""


@pytest.fixture
def arrive(here):
    Path("in").mkdir()
    sm.Monitor("m.db", **OPTIONS)
    chance = random.Random(0)

    def add(new, grown=0):
        known = len(list(Path("in").iterdir()))
        for number in [*range(known, known + new), *chance.sample(range(known), grown)]:
            with open(f"in/{number}.csv", "a") as file:
                file.write("key,y_true,y_pred\n" * (number >= known))
                file.writelines(f"{chance.randrange(9)},{chance.random()},{chance.random()}\n" for _ in range(20))

    add(5)
    return add


def assert_complete():
    subprocess.run(COMMAND, check=True, capture_output=True)
    assert_same_rows(sm.load("m.db").finalize(), sm.evaluate("in", **OPTIONS))


def test_dozens_of_kills_lose_nothing_and_count_nothing_twice(arrive):
    chance, cut_short = random.Random(1), 0
    for _ in range(30):
        arrive(12, grown=2)
        with subprocess.Popen(
            [sys.executable, "-c", WARM_COMMAND], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as run:
            run.stdout.readline()
            arrive(2, grown=2)
            time.sleep(chance.uniform(0, 0.2))
            run.kill()
        assert run.returncode == -signal.SIGKILL
        cut_short += len(sm.load("m.db").parts) < len(list(Path("in").iterdir()))
    assert cut_short
    assert_complete()


def test_runs_at_the_same_time_count_nothing_twice(arrive):
    arrive(1500)
    runs = [subprocess.Popen(COMMAND, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    for run in runs:
        errors = run.communicate()[1]
        assert run.returncode == 0 or "is busy" in errors
    assert_same_rows(sm.load("m.db").finalize(), sm.evaluate("in", **OPTIONS))


def test_a_full_disk_loses_nothing(arrive):
    assert_complete()
    before, room = sm.load("m.db").finalize(), Path("m.db").stat().st_size + 20_000
    arrive(50, grown=3)
    full = subprocess.run(
        COMMAND,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (full.returncode, full.stderr.startswith("Error: The monitor store m.db cannot be written")) == (2, True)
    assert_same_rows(sm.load("m.db").finalize(), before)
    assert_complete()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_watch_carries_on_past_a_bad_file_and_ends_cleanly(arrive, stop):
    Path("in/bad.parquet").touch()
    with subprocess.Popen(
        [*COMMAND, "--watch", "0.05"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "5 new, 1 left out" in line)
        Path("late.csv").write_text("key,y_true,y_pred\n1,2,3\n")
        Path("late.csv").rename("in/late.csv")
        next(line for line in run.stderr if "1 new" in line)
        run.send_signal(stop)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 0

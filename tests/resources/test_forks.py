import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

SCRIPT = """
import os, signal
import numpy as np, polars as pl, streammetrics as sm
sm.Accumulator().update(y_true=np.ones(3), y_pred=np.ones(3))
{parent}
if os.fork() == 0:
    signal.alarm(100)
    try:
        print({child}, flush=True)
    except sm.StreamMetricsError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
SCAN = "sm.evaluate('in.csv', by='store').to_polars()['mae'].max()"
USE_POLARS = "pl.read_csv('in.csv').group_by('store').len()"


def in_child(parent, child):
    Path("in.csv").write_text("store,y_true,y_pred\na,1,2\nb,1,4\n")
    script = SCRIPT.format(parent=parent, child=child)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.strip()


def test_a_scan_in_a_fork_that_lost_polars_threads_names_the_cause_and_the_fix(here):
    message = in_child(f"{SCAN}; {USE_POLARS}", SCAN)
    assert "forked" in message
    assert "spawn" in message


def test_a_fork_scans_if_polars_was_only_imported(here):
    assert in_child("", SCAN) == "3.0"


def test_small_arrays_are_scored_in_any_fork(here):
    child = "sm.Accumulator().update(y_true=np.ones(3), y_pred=np.zeros(3)).finalize()['mae']"
    assert in_child(USE_POLARS, child) == "1.0"

"""The Spark example runs in test_spark.py, which has a session to lend it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def printed(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "PATH": path})
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("name", ["process_pool.py", "dask_cluster.py"])
def test_an_example_program_runs(name, request):
    if "dask" in name:
        request.getfixturevalue("needs_dask")
    assert re.search(r"40,?000", printed(sys.executable, ROOT / "examples" / name))


def test_the_job_array_runs(program):
    assert re.search(r"rmse +2\b", printed(program("bash"), ROOT / "examples" / "job_array.sh"))


def test_the_benchmarks_contenders_agree(needs_dask):
    script = ROOT / "scripts" / "benchmark_cluster.py"
    lines = printed(sys.executable, script, "dask", "--rows=2000", "--repeats=1", "--workers=1").splitlines()
    assert [line.endswith("x") for line in lines] == [True] * 3

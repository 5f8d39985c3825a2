"""The Spark example runs in test_spark.py, which has a session to lend it."""

import datetime as dt
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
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


def test_the_training_loop_counts_every_shard_and_reaches_the_noise():
    last = printed(sys.executable, ROOT / "examples" / "training_loop.py").splitlines()[-1]
    n, rmse = re.match(r"epoch 2: n (\d+), rmse ([\d.]+)", last).groups()
    assert (int(n), float(rmse)) == (10_000, pytest.approx(1, abs=0.02))


def test_mlflow_stores_what_the_example_logs(here, monkeypatch, require):
    require(importlib.util.find_spec("mlflow"), "mlflow")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (here / "mlruns").as_uri())
    printed(sys.executable, ROOT / "examples" / "make_predictions.py", "predictions.parquet", "1000")
    run = printed(sys.executable, ROOT / "examples" / "log_to_mlflow.py").split()[-1]

    import mlflow

    logged = mlflow.get_run(run).data.metrics
    north = pl.read_parquet("predictions.parquet").filter(store="north")
    errors = (north["v2"] - north["price"]).abs()
    assert logged["v2/north/mae"] == pytest.approx(errors.mean(), rel=1e-12)
    assert logged["v2/north/quantile_ae_0.95"] == pytest.approx(errors.quantile(0.95, "linear"), rel=1e-12)


def test_the_scheduled_monitor_passes_until_the_model_drifts(cli, here):
    landing = here / "job" / "landing"
    landing.mkdir(parents=True)
    config = shutil.copy(ROOT / "examples" / "monitor.toml", landing.parent)
    now = dt.datetime.now(dt.UTC)

    pl.DataFrame({"ts": [now], "price": 100, "v2": 110}).write_parquet(landing / "first.parquet")
    cli("monitor", "--config", config)
    (landing / "first.parquet").unlink()
    pl.DataFrame({"ts": [now], "price": 100, "v2": 130}).write_parquet(landing / "second.parquet")
    cli("monitor", "--config", config, status=1)
    assert re.search(r"streammetrics_mae\{.*\} 20.0", (landing.parent / "model.prom").read_text())


def test_the_benchmarks_contenders_agree(needs_dask):
    script = ROOT / "scripts" / "benchmark_cluster.py"
    lines = printed(sys.executable, script, "dask", "--rows=2000", "--repeats=1", "--workers=1").splitlines()
    assert [line.endswith("x") for line in lines] == [True] * 3

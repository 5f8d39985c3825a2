"""Real engines on 127.0.0.1, and data on which any of them must equal a single process."""

import datetime as dt
import importlib.util
import os
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.execution import jobs


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    """So that a few thousand rows make many tasks."""
    monkeypatch.setattr(jobs, "SMALLEST_TASK", 1)
    monkeypatch.setattr(jobs, "_OPENING", 1000)


@pytest.fixture(scope="session")
def rows():
    random, n = np.random.default_rng(6), 12_000
    truth = 1e6 + random.normal(size=n)  # an offset that naive moments would not survive
    return pl.DataFrame(
        {
            "id": np.arange(n),
            "y_true": truth,
            "y_pred": truth + random.normal(0.2, 0.5, n),
            "w": random.integers(0, 4, n) / 2,
            "store": random.choice(["007", "7", "north", ""], n),
            "ts": pl.Series(np.sort(random.integers(0, 6 * 86_400 * 10**6, n))).cast(pl.Duration("us")),
        }
    ).with_columns(
        pl.col("ts") + dt.datetime(2024, 3, 28, tzinfo=dt.UTC),  # Europe's clocks change on the 31st
        pl.col("store").replace("", None),
        pl.when(pl.col("id") % 97 > 0).then("y_pred"),
    )


@pytest.fixture(scope="session")
def folder(rows, tmp_path_factory):
    """Uneven files: one with many row groups, one empty, and several small."""
    folder = tmp_path_factory.mktemp("predictions")
    for number, (start, length) in enumerate([(0, 9000), (0, 0), (9000, 1), (9001, 999), (10_000, 2000)]):
        rows.slice(start, length).write_parquet(folder / f"{number}.parquet", row_group_size=500)
    return folder


@pytest.fixture(scope="session")
def bad_folder(rows, tmp_path_factory):
    """Row 7,001 of the second file is infinite."""
    folder = tmp_path_factory.mktemp("bad")
    rows.head(3000).write_parquet(folder / "0.parquet")
    spoiled = rows.with_columns(y_pred=pl.when(pl.col("id") == 7000).then(np.inf).otherwise("y_pred"))
    spoiled.write_parquet(folder / "1.parquet", row_group_size=500)
    return folder


_QUESTIONS = {
    "plain": {},
    "everything": {
        "by": "store",
        "weight": "w",
        "time": "ts",
        "every": "1d",
        "tz": "Europe/Berlin",
        "window": "3d",
        "where": "id >= 1200",  # leaves some tasks nothing
        "derive": {"over": "y_pred > y_true"},
        "metrics": "rmse,mae,bias,r2,pearson,max_error,median_ae,quantile_ae@0.9,mean@over",
    },
}


@pytest.fixture(params=_QUESTIONS)
def question(request):
    return _QUESTIONS[request.param]


@pytest.fixture(scope="session")
def assert_same():
    def check(result, expected):
        assert_frame_equal(result.to_polars(), expected.to_polars(), rel_tol=1e-12, abs_tol=1e-13)
        assert result.notes == expected.notes

    return check


@pytest.fixture(scope="session")
def error_of():
    def message(source, **options):
        with pytest.raises(sm.InputError) as caught:
            sm.evaluate(source, **options)
        return str(caught.value)

    return message


@pytest.fixture(scope="session")
def needs_dask(require):
    require(importlib.util.find_spec("distributed"), "the dask extra")


@pytest.fixture(scope="session")
def needs_spark(require, program):
    require(importlib.util.find_spec("pyspark"), "the spark extra")
    program("java")


@pytest.fixture(scope="module")
def client(needs_dask):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def spark(needs_spark):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SPARK_LOCAL_IP", "127.0.0.1")
        patch.setitem(os.environ, "PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.master": "local[2,2]",  # two cores, and two attempts at each task
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session

import re
import runpy
import sys
from pathlib import Path

import polars as pl
import pytest

import streammetrics as sm


def test_a_dataframe_equals_one_process(spark, folder, question, assert_same):
    frame = spark.read.parquet(str(folder)).repartition(6, "store")  # four keys, so some partitions are empty
    assert_same(sm.evaluate(frame, **question), sm.evaluate(folder, **question))


def test_files_on_a_session_equal_one_process(spark, folder, question, assert_same):
    assert_same(sm.evaluate(folder, executor=spark, **question), sm.evaluate(folder, **question))


def test_files_on_a_session_are_the_parts(spark, folder):
    assert sm.Accumulator().update(folder, executor=spark).parts == sm.Accumulator().update(folder).parts


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "GMT+05:45"])
def test_buckets_do_not_depend_on_the_sessions_zone(spark, rows, here, assert_same, zone):
    rows.with_columns(wall=pl.col("ts").dt.replace_time_zone(None), day=pl.col("ts").dt.date()).write_parquet(
        "a.parquet"
    )
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        frame = spark.read.parquet(str(here / "a.parquet"))
        assert {("ts", "timestamp"), ("wall", "timestamp_ntz")} <= set(frame.dtypes)
        for options in (
            {"time": "ts", "derive": {"h": "EXTRACT(hour FROM ts)"}, "by": "h"},
            {"time": "wall", "by": "day"},
        ):
            assert_same(sm.evaluate(frame, **options), sm.evaluate("a.parquet", **options))
    finally:
        spark.conf.unset("spark.sql.session.timeZone")


def test_any_column_name_works_and_other_columns_are_never_computed(spark, rows, folder):
    frame = spark.read.parquet(str(folder)).selectExpr(
        "y_true AS `sale.price`", "y_pred AS `model ``a`` 1`", "raise_error('shipped') AS other"
    )
    result = sm.evaluate(frame, y_true="sale.price", y_pred="model `a` 1")
    assert result["rmse"] == pytest.approx(sm.evaluate(rows)["rmse"], rel=1e-12)


def test_an_empty_dataframe_adds_nothing(spark, folder):
    assert sm.Accumulator(by="store").update(spark.read.parquet(str(folder)).limit(0)).parts == ()


def test_a_task_that_fails_once_and_is_retried_changes_nothing(spark, folder, tmp_path, assert_same):
    failed = tmp_path / "failed"

    def fail_once(batches):
        from pyspark import TaskContext

        yield from batches  # so that the first attempt has passed rows on
        if (TaskContext.get().partitionId(), TaskContext.get().attemptNumber()) == (0, 0):
            failed.touch()
            raise OSError("lost, on purpose")

    frame = spark.read.parquet(str(folder))
    options = {"by": "store", "metrics": "rmse,r2,median_ae"}
    assert_same(sm.evaluate(frame.mapInArrow(fail_once, frame.schema), **options), sm.evaluate(folder, **options))
    assert failed.exists()


def test_a_bad_row_is_the_same_error(spark, bad_folder, error_of):
    file, local = str(bad_folder / "1.parquet"), error_of(bad_folder)
    assert error_of(bad_folder, executor=spark) == local
    assert error_of(spark.read.parquet(file)) == local.replace(file, "Partition 0 of the data")


def test_a_missing_column_lists_them_all(spark, rows, folder, error_of):
    assert error_of(spark.read.parquet(str(folder)), y_pred="pred") == error_of(rows, y_pred="pred")


def test_streams_and_other_executors_are_refused(spark, folder):
    with pytest.raises(sm.InputError, match="foreachBatch"):
        sm.evaluate(spark.readStream.format("rate").load())
    with pytest.raises(sm.OptionError, match="its own session"):
        sm.evaluate(spark.read.parquet(str(folder)), executor=object())


def test_without_pandas_the_message_says_what_to_install(spark, folder, monkeypatch):
    frame = spark.read.parquet(str(folder))

    def refuse(*_):
        raise ImportError("pandas must be installed")

    monkeypatch.setattr(sys.modules[type(frame).__module__].DataFrame, "mapInArrow", refuse)
    with pytest.raises(sm.StreamMetricsError, match=r"pip install '/path/to/streammetrics\[spark\]'"):
        sm.evaluate(frame)


def test_the_example_runs(spark, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "spark_cluster.py")
    assert re.search(r"40,?000", capsys.readouterr().out)

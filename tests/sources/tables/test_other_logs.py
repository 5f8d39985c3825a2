import datetime as dt
import importlib.util
import shutil
from pathlib import Path

import polars as pl
import pytest


@pytest.fixture(scope="module")
def spark(require, program):
    require(importlib.util.find_spec("pyspark"), "the spark extra")
    program("java")
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.master": "local[1]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.streaming.fileSink.log.compactInterval": "3",
            "spark.sql.streaming.fileSink.log.cleanupDelay": "0",
            "spark.sql.streaming.minBatchesToRetain": "1",
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


def test_a_streaming_sink_counts_only_what_its_log_names(spark, agrees, score, refusal, write, here):
    for i in range(5):
        write(pl.DataFrame({"k": ["a b%", "c"], "y": [0.0, 0.0], "p": [1.0 * i, 10.0 * i]}), f"in/{i}.parquet")
    stream = (
        spark.readStream.schema("k string, y double, p double").option("maxFilesPerTrigger", 1).parquet(f"{here}/in")
    )
    writer = stream.writeStream.partitionBy("k").option("checkpointLocation", f"{here}/checkpoint")
    writer.trigger(availableNow=True).start(f"{here}/sink").awaitTermination()
    assert Path("sink/_spark_metadata/2.compact").exists()
    committed = next(Path("sink/k=c").glob("*.parquet"))
    shutil.copy(committed, "sink/k=c/part-00000-orphan.parquet")

    own = [row.asDict() for row in spark.read.parquet(f"{here}/sink").collect()]
    assert len(own) == 10
    agrees("sink", own, by="k")
    assert score("sink/k=c")["n"] == score("sink/k=c/*.parquet")["n"] == 5
    agrees(shutil.move("sink", "moved"), own, by="k")
    Path("moved/k=c", committed.name).unlink()
    assert "is in the Spark streaming sink" in refusal("moved")
    Path("moved/_spark_metadata/3").unlink()
    assert "lacks batch 3" in refusal("moved")


def test_the_times_that_spark_writes_are_instants(spark, groups, here):
    spark.sql("SELECT 0 y, 1 p, TIMESTAMP '2024-03-02 03:00:00Z' t").write.parquet(f"{here}/out")
    [day] = groups("out", time="t", tz="America/New_York")
    assert day.date() == dt.date(2024, 3, 1)


@pytest.mark.parametrize(
    ("log", "format"),
    [(".hoodie/hoodie.properties", "Hudi"), ("snapshot/snapshot-1", "Paimon"), ("_versions/1.manifest", "Lance")],
)
def test_a_log_that_cannot_be_read_is_refused_by_name(score, refusal, write, log, format):
    write("x", f"lake/t/{log}")
    file = write(pl.DataFrame({"y": [0], "p": [1]}), "lake/t/day=1/a.parquet")
    for path in ("lake", "lake/t", "lake/t/day=1", "lake/t/*/*.parquet"):
        assert f"is a {format} table" in refusal(path)
    assert score(file)["n"] == 1
    write("y,p\n0,1\n", "lake/other/b.csv")
    assert score("lake/**/*.csv")["n"] == 1  # nothing in the table could match


def test_ordinary_folders_may_share_a_logs_name(score, write):
    for folder in ("metadata", "snapshot"):
        write("y,p\n0,1\n", f"t/{folder}/a.csv")
    assert score("t")["n"] == 2

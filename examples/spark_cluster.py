"""Score files, and a Spark DataFrame, on Spark. Needs the spark extra, and Java 17 or later."""

import os
import sys
import tempfile

from pyspark.sql import SparkSession

import streammetrics as sm

# For a real cluster, use your own session, and a folder or URL that every executor can read.
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
LOCAL = {"spark.master": "local[2]", "spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.config(map=LOCAL).getOrCreate()

frame = spark.range(40_000).selectExpr("id % 4 AS store", "10 + id % 90 AS price", "12 + id % 90 AS predicted")
print(sm.evaluate(frame, y_true="price", y_pred="predicted", by="store"))

# Faster, when the rows are in files already: the executors read them without the JVM.
with tempfile.TemporaryDirectory() as folder:
    frame.write.parquet(folder, mode="overwrite")
    print(sm.evaluate(folder, y_true="price", y_pred="predicted", executor=spark))

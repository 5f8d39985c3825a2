"""Time streammetrics beside Dask and Spark, on the same local cluster and Parquet files.

    python scripts/benchmark_cluster.py                     both engines, 100 million rows
    python scripts/benchmark_cluster.py dask --rows 1e6     a quick look at one

Each contender gives MSE, RMSE, MAE and R², which is what all of them have; their answers must agree.
Contenders take turns, on a warm cluster and page cache; each figure is a median.
"""

import argparse
import math
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import race
from benchmarks.rows import amount

import streammetrics as sm

METRICS = ("mse", "rmse", "mae", "r2")
FILES = 20


def write_files(path, rows):
    # Imported here, since Dask's workers run this script's imports and should start as a real cluster's do.
    from benchmarks.columns import frame

    path.mkdir()
    step = math.ceil(rows / FILES)
    for start in range(0, rows, step):
        piece = frame(["y", "p", "store"], start, min(step, rows - start), rows)
        piece.write_parquet(path / f"{start:012}.parquet", compression="snappy", row_group_size=1_000_000)


def ours(source, **options):
    result = sm.evaluate(source, y_true="y", y_pred="p", metrics=METRICS, **options)
    return [result[name] for name in METRICS]


def on_dask(folder, workers, repeats):
    import dask
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    def aggregations():
        frame = dd.read_parquet(folder, columns=["y", "p"])
        error = frame.p - frame.y
        mse, mae, variance = dask.compute((error**2).mean(), error.abs().mean(), frame.y.var(ddof=0))
        return [mse, math.sqrt(mse), mae, 1 - mse / variance]

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        contenders = {
            "Dask DataFrame aggregations": aggregations,
            "ours, files with executor=client": lambda: ours(folder, executor=client),
            "ours, Dask DataFrame": lambda: ours(dd.read_parquet(folder)),
        }
        return race(contenders, repeats)


def on_spark(folder, workers, repeats):
    from pyspark.sql import SparkSession

    def mllib():
        # The JVM's own class on a DataFrame. PySpark's wrapper would first pass every row through Python.
        frame = spark.read.parquet(folder).select("p", "y")
        found = spark._jvm.org.apache.spark.mllib.evaluation.RegressionMetrics(frame._jdf)
        return [found.meanSquaredError(), found.rootMeanSquaredError(), found.meanAbsoluteError(), found.r2()]

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": f"local[{workers}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as spark:
        contenders = {
            "MLlib RegressionMetrics": mllib,
            "ours, files with executor=spark": lambda: ours(folder, executor=spark),
            "ours, Spark DataFrame": lambda: ours(spark.read.parquet(folder)),
        }
        return race(contenders, repeats)


ENGINES = {"dask": on_dask, "spark": on_spark}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", nargs="?", choices=ENGINES)
    parser.add_argument("--rows", type=float, default=100e6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=os.process_cpu_count())
    parser.add_argument("--data", type=Path, help="keep the generated files here, for later runs")
    arguments = parser.parse_args()

    from benchmarks.data import Data

    with tempfile.TemporaryDirectory() as scratch:
        data = Data(arguments.data or Path(scratch), int(arguments.rows))
        folder = data.made(f"cluster-{data.rows}", lambda path: write_files(path, data.rows))
        for engine in [arguments.engine] if arguments.engine else ENGINES:
            seconds, answers = ENGINES[engine](folder, arguments.workers, arguments.repeats)
            peer = next(iter(seconds))
            for name, taken in seconds.items():
                if not all(
                    math.isclose(*pair, rel_tol=1e-9) for pair in zip(answers[name], answers[peer], strict=True)
                ):
                    raise SystemExit(f"{name} gives {answers[name]}, but {peer} gives {answers[peer]}")
                print(f"{engine:<7}{name:<36}{amount(taken, 's'):>9}{seconds[peer] / taken:>8.2f}x", flush=True)


if __name__ == "__main__":
    main()

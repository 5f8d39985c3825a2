"""Scans that run on an executor, on Dask or on Spark. Workers return states, never rows."""

import contextlib
from collections.abc import Iterator
from typing import Any

from streammetrics.errors import OptionError, needing, reason
from streammetrics.execution.scan import Scan, for_source, scan
from streammetrics.options import Reading, Spec
from streammetrics.resources.progress import progress_bar
from streammetrics.sources.conversions import is_a
from streammetrics.sources.source import Source
lazy from streammetrics.execution import executors, on_dask, on_spark
lazy from streammetrics.execution.jobs import Job
lazy from streammetrics.execution.outcomes import Total


def scan_anywhere(spec: Spec, reading: Reading, source: Source) -> Scan:
    """In this process, unless the source or `executor` belongs to an engine."""
    if reading.executor is None and not _engine_of(source.tables) and not _engine_of(reading.labels):
        return scan(spec, reading, source)
    return _scan_elsewhere(spec, reading, source)


def _scan_elsewhere(spec: Spec, reading: Reading, source: Source) -> Scan:
    spec = for_source(spec, reading, source)
    job, executor, engine = Job.of(spec, reading), reading.executor, _engine_of(source.tables)
    with progress_bar(reading.progress) as advance:
        total = Total(spec, advance)
        if engine == "dask":
            on_dask.scan_frame(job, source.tables, executor, total)
        elif engine == "spark":
            if executor is not None and not _is_spark_session(executor):
                raise OptionError("A Spark DataFrame is scored by its own session. Leave out `executor`.")
            on_spark.scan_frame(job, source.tables, total)
        elif source.tables is not None:
            raise OptionError(
                "`executor` shares out files, and this source is in this process, where it is scored fastest. "
                "Give paths, or leave out `executor`."
            )
        elif is_a(executor, "distributed", "Client"):
            on_dask.scan_files(job, source.files, executor, total)
        elif _is_spark_session(executor):
            on_spark.scan_files(job, source.files, executor, total)
        else:
            executors.scan_files(job, source.files, executor, total)
    return total.scan()


@contextlib.contextmanager
def dask_client(address: str) -> Iterator[Any]:
    with needing("dask"):
        from distributed import Client
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"No Dask scheduler answers at {address}: {reason(error)}. Give its address as tcp://HOST:8786."
        ) from None
    with client:
        yield client


def _engine_of(table: Any) -> str | None:
    if is_a(table, "dask.dataframe", "DataFrame"):
        return "dask"
    if is_a(table, "pyspark.sql", "DataFrame") or is_a(table, "pyspark.sql.connect.dataframe", "DataFrame"):
        return "spark"
    return None


def _is_spark_session(value: Any) -> bool:
    return is_a(value, "pyspark.sql", "SparkSession") or is_a(value, "pyspark.sql.connect.session", "SparkSession")

"""Scans that run on an executor, on Dask or on Spark. Workers return states, never rows.

A worker imports this module before it has sized Polars' thread pool, so nothing heavy is imported here.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from streammetrics.errors import OptionError, needing, reason
from streammetrics.resources.progress import progress_bar

if TYPE_CHECKING:
    from streammetrics.execution.scan import Scan
    from streammetrics.options import Reading, Spec
    from streammetrics.sources.source import Source


def scan_anywhere(spec: Spec, reading: Reading, source: Source) -> Scan:
    """In this process, unless the source or `executor` belongs to an engine."""
    from streammetrics.execution.scan import scan

    here = reading.executor is None and not any(map(_engine_of, (source.tables, reading.labels)))
    return (scan if here else _scan_elsewhere)(spec, reading, source)


def _scan_elsewhere(spec: Spec, reading: Reading, source: Source) -> Scan:
    from streammetrics.execution import executors, on_dask, on_spark
    from streammetrics.execution.jobs import Job
    from streammetrics.execution.outcomes import Total
    from streammetrics.execution.scan import for_source

    spec = for_source(spec, reading, source)
    job, executor, engine = Job.of(spec, reading), reading.executor, _engine_of(source.tables)
    with progress_bar(reading.progress) as advance:
        total = Total(spec, advance)
        if engine == "dask":
            on_dask.scan_frame(job, source.tables, executor, total)
        elif engine == "spark":
            if executor is not None and not _is(executor, "pyspark.sql", "SparkSession"):
                raise OptionError("A Spark DataFrame is scored by its own session. Leave out `executor`.")
            on_spark.scan_frame(job, source.tables, total)
        elif source.tables is not None:
            raise OptionError(
                "`executor` shares out files, and this source is in this process, where it is scored fastest. "
                "Give paths, or leave out `executor`."
            )
        elif _is(executor, "distributed", "Client"):
            on_dask.scan_files(job, source.files, executor, total)
        elif _is(executor, "pyspark.sql", "SparkSession"):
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
    if _is(table, "dask.dataframe", "DataFrame"):
        return "dask"
    return "spark" if _is(table, "pyspark.sql", "DataFrame") else None


def _is(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing an engine. Spark Connect has classes of its own, under the same names."""
    homes = (module, f"{module}.connect.{name.lower().removeprefix('spark')}")
    return any(isinstance(value, getattr(sys.modules.get(home), name, ())) for home in homes)

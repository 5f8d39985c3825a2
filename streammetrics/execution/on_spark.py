"""Spark DataFrames, and files on a Spark cluster. Only the DataFrame API is used, so Spark Connect works too.

Executors import this module before they have sized Polars' thread pool, so heavy imports wait.
"""

import functools
import itertools
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
lazy from pyspark import TaskContext

from streammetrics import errors
from streammetrics.execution import worker
lazy from streammetrics.execution.executors import ASSUMED_SLOTS
lazy from streammetrics.execution.jobs import Job
lazy from streammetrics.execution.outcomes import Total, encoded, perform
lazy from streammetrics.sources.files import File

# From a partition's number and Arrow batches to its outcome.
Step = Callable[[int, Iterator[Any]], bytes | None]

_BRANCHES = 16  # the most states that reach the driver
_SCHEMA = "branch int, outcome binary"


def scan_frame(job: Job, frame: Any, total: Total) -> None:
    if frame.isStreaming:
        raise errors.InputError("A streaming DataFrame never ends. Call update() on each batch, in foreachBatch.")
    present = frame.columns
    needed = job.columns(present)
    # Columns travel under their positions, since Spark would parse the dots and backticks in a name.
    narrow = frame.toDF(*(f"c{i}" for i in range(len(present)))).select([f"c{i}" for i in needed])
    _collect(job, narrow, functools.partial(_score_rows, worker.Task(job), [present[i] for i in needed]), total)


def scan_files(job: Job, files: Sequence[File], session: Any, total: Total) -> None:
    """Workers read the files themselves, which spares the JVM turning every row into Arrow."""
    context = getattr(session, "_sc", None)  # Spark Connect has none
    tasks = [
        worker.Task(share) for share in job.divided(files, context.defaultParallelism if context else ASSUMED_SLOTS)
    ]
    _collect(job, session.range(0, len(tasks), 1, len(tasks)), functools.partial(_score_files, tasks), total)


def _collect(job: Job, frame: Any, step: Step, total: Total) -> None:
    """Outcomes are rows, so Spark itself sees to it that a retried task counts once."""
    merge = functools.partial(_merge, worker.Task(job))
    try:
        with errors.needing("spark"):
            outcomes = frame.mapInArrow(functools.partial(_run, step), _SCHEMA)
            rows = outcomes.repartition("branch").mapInArrow(functools.partial(_run, merge), _SCHEMA).collect()
    except Exception as failure:
        if found := re.search(r"<streammetrics (\w+) ([0-9a-f]+)>", str(failure)):
            raise getattr(errors, found[1])(bytes.fromhex(found[2]).decode(errors="replace")) from None
        raise
    for row in rows:
        total.add(bytes(row.outcome))


def _run(step: Step, batches: Iterator[Any]) -> Iterator[Any]:
    context = TaskContext.get()
    worker.claim(max(int(context.cpus()), 1))
    try:
        outcome = step(context.partitionId(), batches)
    except errors.StreamMetricsError as error:
        # Only a failure stops the other tasks, and only its text reaches the driver.
        text = str(error).encode(errors="replace").hex()
        raise RuntimeError(f"{error} <streammetrics {type(error).__name__} {text}>") from None
    if outcome:
        branch = pa.array([context.partitionId() % _BRANCHES], pa.int32())
        yield pa.record_batch({"branch": branch, "outcome": pa.array([outcome])})


def _score_rows(task: worker.Task, names: list[str], partition: int, batches: Iterator[Any]) -> bytes | None:
    if (first := next(batches, None)) is None:
        return None
    # A Spark timestamp is an instant, which Spark labels with the session's zone. timestamp_ntz has no label.
    kinds = [pa.timestamp(kind.unit, "UTC") if getattr(kind, "tz", None) else kind for kind in first.schema.types]
    schema = pa.schema(zip(names, kinds, strict=True))
    relabelled = (pa.RecordBatch.from_arrays(b.columns, schema=schema) for b in itertools.chain([first], batches))
    reader = pa.RecordBatchReader.from_batches(schema, relabelled)
    return perform(pickle.loads(task.work), reader, f"Partition {partition} of the data")


def _score_files(tasks: list[worker.Task], partition: int, batches: Iterator[Any]) -> bytes:
    (number,) = (*batch["id"].to_pylist() for batch in batches)
    return perform(pickle.loads(tasks[number].work))


def _merge(task: worker.Task, partition: int, batches: Iterator[Any]) -> bytes | None:
    spec = pickle.loads(task.work).spec
    total = Total(spec)
    for batch in batches:
        for outcome in batch["outcome"]:
            total.add(outcome.as_py())
    done = total.scan()
    return encoded(spec, done, "The data") if done.rows else None

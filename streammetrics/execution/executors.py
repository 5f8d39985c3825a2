"""Files on anything with the interface of `concurrent.futures.Executor`."""

import itertools
import os
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from typing import Any

from streammetrics.errors import OptionError, StreamMetricsError, excerpt, reason
from streammetrics.execution import worker
from streammetrics.execution.jobs import Job
from streammetrics.execution.outcomes import Total
from streammetrics.sources.files import File

ASSUMED_SLOTS = 32  # for an engine that does not say, or has yet to scale up


def scan_files(job: Job, files: Sequence[File], executor: Any, total: Total) -> None:
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise OptionError(
            f"`executor` is {excerpt(executor)}. Give a concurrent.futures.Executor, a Dask Client or a SparkSession."
        )
    slots = getattr(executor, "_max_workers", None) or ASSUMED_SLOTS
    cores = max((os.process_cpu_count() or 1) // slots, 1) if isinstance(executor, ProcessPoolExecutor) else 1
    share_out(job, files, executor, total, slots, cores)


def share_out(job: Job, files: Sequence[File], executor: Any, total: Total, slots: int, cores: int) -> None:
    """Two tasks for each slot are in flight: one runs, and one waits so that the slot is never idle."""
    worker.trust_this_process()
    jobs = job.divided(files, slots)
    pending: dict[Future[bytes], Job] = {}
    try:
        while True:
            for share in itertools.islice(jobs, 2 * slots - len(pending)):
                pending[executor.submit(worker.run, worker.Task(share, cores))] = share
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                total.add(_outcome(future, pending.pop(future)))
    finally:
        for future in pending:
            future.cancel()


def _outcome(future: Future[bytes], job: Job) -> bytes:
    try:
        return future.result()
    except Exception as error:
        name = next(iter(job.files.values())).name
        raise StreamMetricsError(
            f"A worker failed on the task that starts with {name} ({type(error).__name__}: {reason(error)}). "
            "Check that workers have enough memory, and the same release of streammetrics."
        ) from error

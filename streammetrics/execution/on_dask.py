"""Files on a Dask cluster, and Dask DataFrames on whichever scheduler is in use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

lazy import dask
lazy from distributed import as_completed

from streammetrics.execution import worker
from streammetrics.execution.executors import ASSUMED_SLOTS, share_out
from streammetrics.execution.jobs import Job
from streammetrics.execution.outcomes import Total
from streammetrics.sources.files import File


def scan_files(job: Job, files: Sequence[File], client: Any, total: Total) -> None:
    slots, cores = _capacity(client)
    share_out(job, files, client.get_executor(pure=False), total, slots, cores)


def scan_frame(job: Job, frame: Any, executor: Any, total: Total) -> None:
    index = [name for name in [frame.index.name] if name is not None and name not in frame.columns]
    needed = job.columns([*map(str, frame.columns), *map(str, index)])
    # Tuning would join partitions, and messages would then number them differently from the user.
    with dask.config.set({"optimization.tune.active": False}):
        partitions = frame[[name for i, name in enumerate(frame.columns) if i in needed]].to_delayed()

    # Of Dask's schedulers, only a client's is a method.
    owner = getattr(dask.base.get_scheduler(scheduler=executor, collections=[frame]), "__self__", None)
    client = owner if hasattr(owner, "nthreads") else None
    task = worker.Task(replace(job, share=1 / max(len(partitions), 1)), _capacity(client)[1] if client else 1)
    run = dask.delayed(worker.run, pure=False)
    outcomes = [run(task, partition, f"Partition {i} of the data") for i, partition in enumerate(partitions)]
    worker.trust_this_process()
    if client:
        _on_cluster(outcomes, client, total)
    else:
        _on_this_machine(outcomes, executor, total)


def _on_cluster(outcomes: list[Any], client: Any, total: Total) -> None:
    """One graph, so that work which partitions share is done once. Outcomes wait on the workers."""
    pending = set(client.compute(outcomes))
    try:
        for future in as_completed(pending, loop=client.loop):
            total.add(future.result())
            pending.remove(future)
            future.release()
    finally:
        client.cancel(list(pending))


def _on_this_machine(outcomes: list[Any], executor: Any, total: Total) -> None:
    keys = {outcome.key for outcome in outcomes}

    def after_task(key: Any, result: Any, *_: Any) -> None:
        if key in keys:
            total.add(result)

    # Dask keeps what it is asked for until the end, so it is asked only for each outcome's length.
    lengths = [dask.delayed(len)(outcome) for outcome in outcomes]
    callbacks = [(None, None, None, after_task, None)]
    dask.compute(lengths, scheduler=executor, optimize_graph=False, callbacks=callbacks)


def _capacity(client: Any) -> tuple[int, int]:
    """The tasks that can run at once, and the cores of a worker."""
    threads = client.nthreads().values()
    return sum(threads) or ASSUMED_SLOTS, min(threads, default=1)

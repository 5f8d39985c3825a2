"""Where a task enters a worker process, and finds a Polars that is safe to use and of the right size.

Polars fixes its thread count as it starts, so this module imports nothing heavy, and a task stays
pickled until the count is set.
"""

import contextlib
import multiprocessing.context
import os
import pickle
import signal
import subprocess
import sys
import threading
from typing import Any

lazy import polars as pl

lazy from streammetrics.execution.outcomes import attempt

_safe_in: int | None = None  # the process whose Polars is known to work; a fork has another id
_deputies = threading.local()


class Task:
    """Has no repr of its content, since engines log the tasks that fail, and it may hold credentials."""

    def __init__(self, work: Any, cores: int = 1) -> None:
        self.work, self.cores = pickle.dumps(work), cores


def trust_this_process() -> None:
    """For a driver, whose threads may serve as workers."""
    global _safe_in
    _safe_in = os.getpid()


def claim(cores: int) -> None:
    """Size Polars to this worker's share of the machine, unless it has started or the user has chosen."""
    for variable in ("POLARS_MAX_THREADS", "OMP_NUM_THREADS"):  # the second is pyarrow's and OpenBLAS's
        os.environ.setdefault(variable, str(cores))
    trust_this_process()


def run(task: Task, table: Any = None, place: str = "") -> bytes:
    """The outcome of a task, which reads its own files unless it is given a table."""
    if _safe_in != os.getpid():
        if "polars" not in sys.modules:
            claim(task.cores)
        elif _may_be_forked() or (table is None and _oversized(task.cores)):  # a table costs too much to pass on
            return _delegate(task, table, place)
    return attempt(pickle.loads(task.work), table, place)


def _may_be_forked() -> bool:
    """A fork inherits Polars' thread pool without its threads, and would wait on them for ever."""
    return not isinstance(multiprocessing.current_process(), multiprocessing.context.SpawnProcess)


def _oversized(cores: int) -> bool:
    """As when a spawned worker runs the imports of the user's script again."""
    return "POLARS_MAX_THREADS" not in os.environ and pl.thread_pool_size() > cores


def _delegate(task: Task, table: Any, place: str) -> bytes:
    """Hand a task to a fresh interpreter, which lasts until the end of this worker closes its input."""
    if getattr(_deputies, "owner", None) != os.getpid():
        # In a worker with several threads, each has a deputy.
        cores = task.cores if threading.current_thread() is threading.main_thread() else 1
        _deputies.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({cores})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        _deputies.owner = os.getpid()
    deputy = _deputies.process
    try:
        pickle.dump((task, table, place), deputy.stdin)
        deputy.stdin.flush()
        return bytes(pickle.load(deputy.stdout))
    except BaseException as error:
        # After an interruption it would answer the next task with this one's outcome.
        _deputies.owner = None
        deputy.kill()
        deputy.communicate()
        if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            raise ChildProcessError(f"its scanning process ended with status {deputy.returncode}") from None
        raise


def serve(cores: int) -> None:
    claim(cores)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the driver's to report
    answers = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    with contextlib.suppress(EOFError, BrokenPipeError), open(answers, "wb") as stream:
        while True:
            pickle.dump(run(*pickle.load(sys.stdin.buffer)), stream)
            stream.flush()

"""A forked child inherits Polars' thread pools without their threads, and would wait on them for ever."""

import contextlib
import os
import re
import sys

from streammetrics.errors import StreamMetricsError

_THREADS = "/proc/self/task"

_pools_started = False  # as seen at the latest fork, here or in an ancestor
_pools_lost = False


def refuse_lost_pools() -> None:
    """Call this before work that may need Polars' threads."""
    if _pools_lost:
        raise StreamMetricsError(
            "This process was forked from one that had used Polars, whose threads do not survive a fork. "
            "Start processes with multiprocessing.get_context('spawn'), or pass your pool as `executor`."
        )


def _before_fork() -> None:
    global _pools_started
    _pools_started = _pools_started or ("polars" in sys.modules and _may_have_pools())


def _in_child() -> None:
    global _pools_lost
    _pools_lost = _pools_started


def _may_have_pools() -> bool:
    """Importing Polars starts none. Only Linux lists threads by name; elsewhere, assume the worst."""
    if not os.path.isdir(_THREADS):
        return True
    for thread in os.listdir(_THREADS):
        with contextlib.suppress(OSError), open(f"{_THREADS}/{thread}/comm", "rb") as name:  # it may have ended
            if re.match(rb"polars-\d|async-executor", name.read()):
                return True
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)

"""The one limit on a state's memory."""

import contextlib
import functools
import os
import re
from pathlib import Path

lazy import psutil

from streammetrics.errors import OptionError

VARIABLE = "STREAMMETRICS_MEMORY_LIMIT"

# Combining needs the operands, the result and an index at once.
WORKING_COPIES = 3


def memory_budget() -> int:
    """Bytes for groups and sketch buckets, working copies included."""
    text = os.environ.get(VARIABLE)
    if not text:
        return _available() // 2
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])i?B?", text.strip().upper().replace("I", "i"))
    if not match:
        raise OptionError(f"{VARIABLE} is {text!r}. Give a size such as 500MB or 8GB.")
    return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2])))


@functools.cache
def _available() -> int:
    """The machine's free memory, or the tightest control group limit above this process."""
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().splitlines()[-1].split(":", 2)[2])
        names = [f"{folder}/memory.max" for folder in (own, *own.parents)] + ["/memory/memory.limit_in_bytes"]
        for name in names:
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(Path(f"/sys/fs/cgroup{name}").read_text()))
    return int(min(limits))

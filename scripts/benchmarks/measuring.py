"""Time and memory."""

import contextlib
import multiprocessing
import os
import re
import statistics
import subprocess
import sysconfig
import time
from pathlib import Path

from benchmarks.rows import NOT_PEERS

COMMAND = [str(Path(sysconfig.get_path("scripts"), "streammetrics"))]

_LONG_ROUND = 1  # seconds
_SLOW_PEER, _VERY_SLOW_PEER = 0.5, 10  # seconds, beside which a cold start is small
_CLEARLY_SLOWER = 1.5


def process(*arguments, **variables):
    """A function that runs a command and gives its output. Python keeps bytecode, as it does for users."""
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run():
        done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(f"{Path(arguments[0]).name} exited with {done.returncode}: {done.stderr[-500:]}")
        return done.stdout

    return run


def timed(run):
    start = time.perf_counter()
    answer = run()
    return time.perf_counter() - start, answer


def race(contenders, repeats):
    """Each contender's median seconds, and its answer. They take turns, so the first warms the page cache.

    The first round is only a warm-up, unless it is long and there are enough repeats for the median to set a cold
    start aside. A peer that is clearly out of the running is timed in that round alone.
    """
    first, answers = {}, {}
    for name, run in contenders.items():
        first[name], answers[name] = timed(run)
    settled = {name: first[name] for name in _out_of_the_running(first)} if "ours" in first else {}
    first_counts = repeats >= 3 and sum(first.values()) > _LONG_ROUND
    seconds = {name: [first[name]] if first_counts else [] for name in contenders if name not in settled}
    for _ in range(repeats - 1 if first_counts else repeats):
        for name, times in seconds.items():
            times.append(timed(contenders[name])[0])
    return {name: settled.get(name) or statistics.median(seconds[name]) for name in contenders}, answers


def _out_of_the_running(seconds):
    peers = {name: taken for name, taken in seconds.items() if name not in NOT_PEERS}
    best = min(peers.values(), default=0)
    too_slow = min(max(_SLOW_PEER, _CLEARLY_SLOWER * best), _VERY_SLOW_PEER)
    return [name for name, taken in peers.items() if taken > too_slow]


def peak_memory(function, *arguments, **keywords):
    """The most anonymous memory that a fresh process holds during a call, in MB. Mapped files do not count."""
    child = multiprocessing.get_context("spawn").Process(target=function, args=arguments, kwargs=keywords)
    child.start()
    status, peak = Path(f"/proc/{child.pid}/status"), 0
    while child.is_alive():
        found = re.search(r"RssAnon:\s+(\d+)", status.read_text()) if status.exists() else None
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.004)
    if child.exitcode:
        raise RuntimeError(f"{function.__name__} exited with {child.exitcode}")
    return peak / 1024 or None  # only Linux says


@contextlib.contextmanager
def variables(**values):
    """Sets environment variables, for the processes that start meanwhile."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)

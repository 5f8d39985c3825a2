"""Time and memory."""

import multiprocessing
import os
import re
import statistics
import subprocess
import sysconfig
import time
from pathlib import Path

COMMAND = [str(Path(sysconfig.get_path("scripts"), "streammetrics"))]


def process(*arguments, **variables):
    environment = os.environ | variables
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return lambda: subprocess.run(arguments, check=True, capture_output=True, text=True, env=environment).stdout


def race(contenders, repeats):
    """Each contender's median seconds, and its answer. The first round warms up, and is not timed."""
    answers = {name: run() for name, run in contenders.items()}
    seconds = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}, answers


def summary(seconds, calls=1):
    """Our time, the others', and the ratios to the best peer and to merely reading."""
    ours = seconds["ours"]
    peers = [time for name, time in seconds.items() if name not in ("ours", "read")]
    parts = [f"{name} {duration(time / calls)}" for name, time in seconds.items()]
    parts += [f"= {min(peers) / ours:.2f}x the best peer"] if peers else []
    parts += [f"{ours / seconds['read']:.2f}x read"] if "read" in seconds else []
    return "  ".join(parts)


def duration(seconds):
    return (
        f"{seconds:.3g} s"
        if seconds >= 0.1
        else f"{seconds * 1e3:.3g} ms"
        if seconds >= 1e-3
        else f"{seconds * 1e6:.3g} µs"
    )


def peak_memory(function, *arguments, **keywords):
    """The most anonymous memory that a fresh process holds during a call. Mapped files do not count."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments, kwargs=keywords)
    process.start()
    status, peak = Path(f"/proc/{process.pid}/status"), 0
    while process.is_alive():
        found = re.search(r"RssAnon:\s+(\d+)", status.read_text()) if status.exists() else None
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.004)
    if process.exitcode:
        raise SystemExit(f"{function.__name__} failed")
    return f"{peak / 1024:,.0f} MB" if peak else "memory unknown"

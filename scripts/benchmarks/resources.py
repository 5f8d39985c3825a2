"""Peak memory, the share of a scan that more cores would not shorten, and compile times. These need Linux."""

import functools
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile

from benchmarks import files
from benchmarks.data import File, needs
from benchmarks.files import KEYED_CSV, LONG_CSV, NARROW, WIDE
from benchmarks.measuring import COMMAND, peak_memory, process, timed, variables
from benchmarks.rows import Figure
from benchmarks.scans import PAIR, PAIR_FLAGS, evaluate

FEW_GROUPS_MB, MANY_GROUPS_MB, JOIN_BUDGET_MB = 512, 1024, 500
FLAT = 1.25  # peaks vary by a quarter between runs
SAMPLES_A_SECOND, SAMPLED_SECONDS = 200, 3

# Reports the cores that it keeps busy, then scans on for the profiler until it is stopped.
SCAN_FOR_EVER = """
import os, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import streammetrics as sm
scan = lambda: sm.evaluate({path!r}, **{options!r})
scan()
wall, processor = time.perf_counter(), time.process_time()
while time.perf_counter() < wall + 1.5:
    scan()
print((time.process_time() - processor) / (time.perf_counter() - wall), flush=True)
while True:
    scan()
"""


@functools.cache
def _compile_kernels():
    """A process that compiles holds Numba too, which only the first use does."""
    process(*COMMAND, "compile")()


def our_peak(source, **options):
    _compile_kernels()
    return peak_memory(evaluate, source, **options)


@needs(NARROW, WIDE, KEYED_CSV)
def peaks(data, repeats, narrow, wide, csv):
    by_text = PAIR | {"by": "city", "metrics": "mae,median_ae"}
    for what, path, options in (
        (f"Parquet, {NARROW.size(data)}", narrow, PAIR),
        (f"Parquet by a text key, with a quantile, {WIDE.size(data)}", wide, by_text),
        (f"CSV, {KEYED_CSV.size(data)}", csv, PAIR),
    ):
        once, tenfold = our_peak(path, **options), our_peak(data.repeated(path, 10), **options)
        yield Figure(what, once, "MB", FEW_GROUPS_MB)
        yield Figure(f"{what}, ten times over", tenfold, "MB", min(FEW_GROUPS_MB, FLAT * once))


@needs(WIDE)
def million_groups(data, repeats, path):
    for threads in (2, 16):
        peak = our_peak(path, **PAIR, by="user", threads=threads)
        yield Figure(f"1M groups on {threads} threads, {WIDE.size(data)}", peak, "MB", MANY_GROUPS_MB)


@needs(files.PREDICTIONS, files.SHUFFLED_LABELS, files.TEXT_PREDICTIONS, files.TEXT_LABELS)
def join_budget(data, repeats, predictions, labels, text_predictions, text_labels):
    """The whole process is held to the budget, with its interpreter and libraries."""
    for ids, key, left, right in (
        ("integer", "id", predictions, labels),
        ("text", "text_id", text_predictions, text_labels),
    ):
        with variables(STREAMMETRICS_MEMORY_LIMIT=f"{JOIN_BUDGET_MB}MB"):
            peak = our_peak(left, **PAIR, labels=right, on=key)
        what = f"Shuffled {ids} ids with a budget of {JOIN_BUDGET_MB} MB, {files.PREDICTIONS.size(data)}"
        yield Figure(what, peak, "MB", JOIN_BUDGET_MB)


@needs(NARROW, LONG_CSV)
def serial_share(data, repeats, parquet, csv):
    """The two shares overlap, since a thread that waits for the GIL leaves its core idle. Their sum is a bound.

    Its share of the time grows with the cores. Its share of the work, which is what Amdahl's law takes, does not.
    """
    for what, path in ((f"Parquet, {NARROW.size(data)}", parquet), (f"CSV, {LONG_CSV.size(data)}", csv)):
        script = SCAN_FOR_EVER.format(path=path, options=PAIR)
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as child:
            try:
                busy_cores = float(child.stdout.readline())
                one_thread = 100 * min(max(2 - busy_cores, 0), 1)
                yield Figure(f"{what}: one of two cores is idle", one_thread, "%")
                gil = _gil_share(child.pid)
            finally:
                child.kill()
        yield Figure(f"{what}: the GIL is held", gil, "%")
        yield Figure(f"{what}: either, as a share of the time, at most", min(one_thread + gil, 100), "%", 10)
        yield Figure(f"{what}: the same, as a share of the work", min(one_thread + gil, 100) / busy_cores, "%", 10)


def _gil_share(pid):
    """py-spy records a sample only when a thread holds the GIL. One that it fails to read counts as held."""
    profiler = shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    if not profiler:
        raise RuntimeError("py-spy is not installed")
    with tempfile.TemporaryDirectory() as scratch:
        flags = f"--gil --nonblocking --format raw --pid {pid} --rate {SAMPLES_A_SECOND} --duration {SAMPLED_SECONDS}"
        printed = process(profiler, "record", *flags.split(), "--output", f"{scratch}/stacks")()
    held, failed = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", printed).groups())
    return 100 * (held + failed) / (SAMPLES_A_SECOND * SAMPLED_SECONDS)


@needs(File(files.PAIR, 0))
def compile_times(data, repeats, path):
    for what, arguments, limit in (
        ("The first default run, which compiles", ["evaluate", path, *PAIR_FLAGS], 8),
        ("`streammetrics compile`", ["compile"], 15),
    ):
        with tempfile.TemporaryDirectory() as cache:
            yield Figure(what, timed(process(*COMMAND, *arguments, NUMBA_CACHE_DIR=cache))[0], "s", limit)


WORKLOADS = {
    "peaks": peaks,
    "million-groups": million_groups,
    "join-budget": join_budget,
    "serial-share": serial_share,
    "compile": compile_times,
}

"""Workloads that are more than one scan: small updates, start-up, states, joins, monitors and scaling."""

import functools
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import streammetrics as sm
from benchmarks import peers
from benchmarks.data import frame
from benchmarks.measuring import duration, peak_memory, race, summary
from benchmarks.scans import evaluate

PAIR = {"y_true": "y", "y_pred": ["p"]}
COMMAND = [sys.executable, "-m", "streammetrics"]
PAIR_FLAGS = ["--y-true", "y", "--y-pred", "p"]
WITH_SCIKIT_LEARN = """
import sys, pandas as pd
from sklearn import metrics as m
d = pd.read_csv(sys.argv[1])
for f in (m.mean_squared_error, m.mean_absolute_error, m.r2_score, m.mean_absolute_percentage_error,
          m.mean_squared_log_error):
    print(f(d.y, d.p))
"""


def process(*arguments, **variables):
    return lambda: (
        subprocess.run(arguments, check=True, capture_output=True, text=True, env=os.environ | variables).stdout
    )


def times(contenders, repeats):
    return "  ".join(f"{name} {duration(seconds)}" for name, seconds in race(contenders, repeats)[0].items())


def partial_sums():
    y, p = pl.col("y"), pl.col("p")
    e = p - y
    terms = (e * e, e.abs(), e, (e / y).abs(), ((1 + p) / (1 + y)).log() ** 2, y, y * y)
    return [pl.len(), *(term.sum().alias(str(i)) for i, term in enumerate(terms))]


def small_updates(data, repeats):
    (y, p), sums, calls = (column.to_numpy() for column in frame(["y", "p"], 0, 1000, 1000)), partial_sums(), 5000

    def ours():
        accumulator = sm.Accumulator()
        for _ in range(calls):
            accumulator.update(y_true=y, y_pred=p)
        return accumulator.finalize()

    def polars():
        return [pl.DataFrame({"y": y, "p": p}).select(sums).row(0) for _ in range(calls)]

    yield summary(race({"ours": ours, "Polars": polars}, repeats)[0], calls)


def small_batches(data, repeats):
    """1,000-row Arrow batches into 100,000 groups. The peer sums each batch, and regroups once at the end."""
    rows, sums = frame(["y", "p", "user"], 0, 2_000_000, 1).with_columns(pl.col("user") % 100_000), partial_sums()
    batches = rows[1_000_000:].to_arrow().to_batches(1000)
    held, summed = (
        sm.Accumulator(**PAIR, by="user").update(rows[:1_000_000]),
        rows[:1_000_000].group_by("user").agg(sums),
    )

    def ours():
        return functools.reduce(sm.Accumulator.update, batches, sum([held])).finalize()

    def polars():
        return (
            pl.concat([summed, *(pl.DataFrame(batch).group_by("user").agg(sums) for batch in batches)])
            .group_by("user")
            .sum()
        )

    yield summary(race({"ours": ours, "Polars": polars}, repeats)[0], len(batches))


def sources(data, repeats):
    """The same rows through each kind of source."""
    import duckdb
    import pyarrow.dataset

    for count in (1000, max(data.rows // 10, 1000)):
        path = data.file(["y", "p"], rows=count)
        rows = pl.read_parquet(path)
        table, pandas = rows.to_arrow(), rows.to_pandas()
        kinds = {
            "Polars": lambda rows=rows: rows,
            "pandas": lambda pandas=pandas: pandas,
            "Arrow": lambda table=table: table,
            "batches": lambda table=table: iter(table.to_batches(10_000)),
            "path": lambda path=path: path,
            "lazy": functools.partial(pl.scan_parquet, path),
            "dataset": functools.partial(pyarrow.dataset.dataset, path),
            "DuckDB": functools.partial(duckdb.read_parquet, path),
        }
        contenders = {name: lambda make=make: sm.evaluate(make(), **PAIR) for name, make in kinds.items()}
        contenders["arrays"] = functools.partial(
            sm.evaluate, y_true=pandas["y"].to_numpy(), y_pred=pandas["p"].to_numpy()
        )
        yield f"{count:,} rows: {times(contenders, repeats)}"


def start_up(data, repeats):
    path = data.file(["y", "p"], "csv", 1000)
    ours = [*COMMAND, "evaluate", path, *PAIR_FLAGS]
    yield summary(
        race({"ours": process(*ours), "pandas": process(sys.executable, "-c", WITH_SCIKIT_LEARN, path)}, 3 * repeats)[0]
    )
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        process(*ours, NUMBA_CACHE_DIR=cache)()
        yield f"first use, with compiling: {duration(time.perf_counter() - start)}"
    large = process(*COMMAND, "evaluate", data.file(["y", "p"]), *PAIR_FLAGS)
    yield times({"--help": process(*COMMAND, "--help"), f"{data.rows:,} rows": large}, repeats)


def _slowly(source, **options):
    from streammetrics.statistics.tally import Tally

    add = Tally.add
    Tally.add = lambda *arguments: time.sleep(0.05) or add(*arguments)
    evaluate(source, **options)


def memory(data, repeats):
    """Ten times the rows (one file under ten names), many Polars threads, and a slow consumer."""
    for columns, kind, share, options in (
        (["y", "p"], "parquet", 1, {}),
        (["y", "p", "region"], "parquet", 1, {"by": "region", "metrics": "mae,median_ae"}),
        (["y", "p", "store", "region", "ts", "w"], "csv", 0.2, {}),
    ):
        path, options = data.file(columns, kind, int(data.rows * share)), PAIR | options
        with tempfile.TemporaryDirectory(dir=data.folder) as tenfold:
            for number in range(10):
                os.link(path, f"{tenfold}/{number}.{kind}")
            figures = [
                f"{name} {peak_memory(evaluate, source, **options)}"
                for name, source in (("1x", path), ("10x", tenfold))
            ]
        figures.append(f"slow consumer {peak_memory(_slowly, path, **options)}")
        os.environ["POLARS_MAX_THREADS"] = "32"
        figures.append(f"32 Polars threads {peak_memory(evaluate, path, **options)}")
        del os.environ["POLARS_MAX_THREADS"]
        yield f"{kind}{' by text key' if 'by' in options else ''}: {'  '.join(figures)}"


def _timed_on(cores, path, options):
    code = (
        f"import os, time; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}]); import streammetrics "
        "as sm\n"
        "def run(): "
        f"start = time.perf_counter(); sm.evaluate({path!r}, **{options!r}); return time.perf_counter() - start\n"
        "print(sorted(run() for _ in range(3))[1])"
    )
    return float(process(sys.executable, "-c", code)())


def cores(data, repeats):
    for columns, kind, share, by in (
        (["y", "p"], "parquet", 1, []),
        (["y", "p", "store"], "parquet", 1, ["store"]),
        (["y", "p", "store", "region", "ts", "w"], "csv", 0.2, []),
    ):
        path = data.file(columns, kind, int(data.rows * share))
        turns = [[_timed_on(count, path, PAIR | {"by": by}) for count in (1, 2)] for _ in range(repeats)]
        one, two = map(statistics.median, zip(*turns, strict=True))
        yield f"{kind}{' by store' if by else ''}: one core {duration(one)}  two {duration(two)}  = {one / two:.2f}x"


def large_state(data, repeats):
    for groups in (data.rows // 1000, data.rows // 100):
        rows = frame(["y", "p"], 0, groups, groups).with_row_index("key")
        one, other = (sm.Accumulator(**PAIR, by="key").update(rows.sample(fraction=1, shuffle=True)) for _ in range(2))
        path = data.folder / "large.state"
        steps = {
            "save": functools.partial(one.save, path),
            "load": functools.partial(sm.load, path),
            "merge": lambda one=one, other=other: (one + other).state(),
            "finalize": one.finalize,
            "show": process(*COMMAND, "show", str(path), "--sort", "-mae", "--limit", "10"),
        }
        yield f"{groups:,} groups: {times(steps, repeats)}  {path.stat().st_size / 2**20:,.0f} MB"


def many_states(data, repeats):
    rows = frame(["y", "p", "region"], 0, 1000, 1000)
    for count in (data.rows // 100_000, data.rows // 10_000):

        def make(folder, count=count):
            folder.mkdir()
            for number in range(count):
                (folder / f"{number}.state").write_bytes(sm.Accumulator(**PAIR, by="region").update(rows).to_bytes())

        merge = process(*COMMAND, "merge", data.made(f"states-{count}", make), "-o", str(data.folder / "merged.state"))
        yield times({f"{count:,} states of 50 groups, whole process": merge}, repeats)


def join(data, repeats):
    """DuckDB gets a budget of 500 MB, under which it spills as we do."""
    predictions, labels = (data.file(["id", name], "shuffled.parquet", data.rows // 2) for name in ("p", "y"))
    ours = PAIR | {"labels": labels, "on": "id"}
    theirs = PAIR | {
        "table": f"'{predictions}' JOIN '{labels}' USING (id)",
        "settings": ["memory_limit = '500MB'", f"temp_directory = '{data.folder}/spill'"],
    }
    contenders = {"ours": lambda: evaluate(predictions, **ours), "DuckDB": lambda: peers.with_duckdb(None, **theirs)}
    seconds, answers = race(contenders, repeats)
    peers.check_agreement(answers["ours"], answers["DuckDB"], "DuckDB")
    peaks = peak_memory(evaluate, predictions, **ours), peak_memory(peers.with_duckdb, None, **theirs)
    yield "{}  ours {}  DuckDB {}".format(summary(seconds), *peaks)


def monitor(data, repeats):
    """Whole processes, as cron would start them."""
    small, numbers = data.file(["y", "p"], "files", max(data.rows // 20, 5000)), itertools.count()
    with tempfile.TemporaryDirectory(dir=data.folder) as scratch:

        def run(folder, store):
            return process(*COMMAND, "monitor", folder, "--store", f"{scratch}/{store}.db", *PAIR_FLAGS)()

        first = {
            "monitor": lambda: run(small, next(numbers)),
            "evaluate": process(*COMMAND, "evaluate", small, *PAIR_FLAGS),
        }
        yield f"first run over 5,000 files: {times(first, repeats)}"
        for known in (100, 10_000):
            folder, files = Path(scratch, str(known)), itertools.cycle(sorted(Path(small).iterdir()))
            folder.mkdir()

            def arrive(folder=folder, files=files):
                shutil.copy2(next(files), folder / f"{next(numbers)}.parquet")

            for _ in range(known):
                arrive()
            idle = functools.partial(run, str(folder), f"known-{known}")
            runs = {"nothing new": idle, "one new": lambda idle=idle, arrive=arrive: arrive() or idle()}
            yield f"{known:,} known: {times(runs, repeats)}"


def report(data, repeats):
    for count in (1000, data.rows):
        path = data.file(["y", "p", "store", "ts"], rows=count)
        result = sm.evaluate(path, **PAIR, by="store", time="ts", explain=True)
        yield f"{count:,} rows in {len(result):,} groups: {times({'to_html': result.to_html}, repeats)}"


WORKLOADS = {
    job.__name__.replace("_", "-"): job
    for job in (
        small_updates,
        small_batches,
        sources,
        start_up,
        memory,
        cores,
        large_state,
        many_states,
        join,
        monitor,
        report,
    )
}

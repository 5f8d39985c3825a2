"""Workloads that are more than one scan: small updates, start-up, states, joins, monitors and scaling."""

import functools
import itertools
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import streammetrics as sm
from benchmarks import peers
from benchmarks.columns import frame
from benchmarks.data import in_words
from benchmarks.measuring import COMMAND, peak_memory, process, race, variables
from benchmarks.others import CSV, MAIN, SMALL_FILES, WHOLE
from benchmarks.rows import Figure, Timing
from benchmarks.scans import PAIR, PAIR_FLAGS, compare, evaluate

WITH_SCIKIT_LEARN = """
import sys, pandas as pd
from sklearn import metrics as m
d = pd.read_csv(sys.argv[1])
for f in (m.mean_squared_error, m.mean_absolute_error, m.r2_score, m.mean_absolute_percentage_error,
          m.mean_squared_log_error):
    print(f(d.y, d.p))
"""


def times(what, steps, repeats):
    for name, seconds in race(steps, repeats)[0].items():
        yield Figure(f"{what}: {name}", seconds, "s")


def for_each_call(what, contenders, repeats, calls):
    return Timing(what, {name: seconds / calls for name, seconds in race(contenders, repeats)[0].items()})


def partial_sums():
    y = pl.col("y")
    terms = (*peers.losses(y, pl.col("p")).values(), y, y * y)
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

    yield for_each_call("`update` on arrays of 1,000 rows", {"ours": ours, "Polars": polars}, repeats, calls)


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

    what = "`update` on 1,000-row Arrow batches, into 100,000 groups"
    yield for_each_call(what, {"ours": ours, "Polars": polars}, repeats, len(batches))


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
        yield from times(f"`evaluate` on {in_words(count)}", contenders, repeats)


def start_up(data, repeats):
    path = data.file(["y", "p"], "csv", 1000)
    contenders = {
        "ours": process(*COMMAND, "evaluate", path, *PAIR_FLAGS),
        "pandas": process(sys.executable, "-c", WITH_SCIKIT_LEARN, path),
    }
    yield Timing("The whole command on a 1,000-row CSV", race(contenders, 3 * repeats)[0])
    large = process(*COMMAND, "evaluate", WHOLE(data), *PAIR_FLAGS)
    yield from times("The whole command", {"`--help`": process(*COMMAND, "--help"), WHOLE.size(data): large}, repeats)


def _slowly(source, **options):
    from streammetrics.statistics.tally import Tally

    add = Tally.add
    Tally.add = lambda *arguments, **keywords: time.sleep(0.05) or add(*arguments, **keywords)
    evaluate(source, **options)


def back_pressure(data, repeats):
    """Reading must not run far ahead of a slow consumer, nor when Polars has many threads."""
    for what, file, options in (
        ("Parquet", WHOLE, PAIR),
        ("Parquet by a text key, with a quantile", MAIN, PAIR | {"by": "region", "metrics": "mae,median_ae"}),
        ("CSV", CSV, PAIR),
    ):
        yield Figure(f"{what}: a slow consumer", peak_memory(_slowly, file(data), **options), "MB")
        with variables(POLARS_MAX_THREADS="32"):
            peak = peak_memory(evaluate, file(data), **options)
        yield Figure(f"{what}: `POLARS_MAX_THREADS=32`", peak, "MB")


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
    for what, file, by in (("Parquet", WHOLE, []), ("1,000 groups", MAIN, ["store"]), ("CSV", CSV, [])):
        turns = [[_timed_on(count, file(data), PAIR | {"by": by}) for count in (1, 2)] for _ in range(repeats)]
        one, two = map(statistics.median, zip(*turns, strict=True))
        yield Figure(f"The gain from a second core: {what}", one / two, "x")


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
        yield from times(f"{groups:,} groups", steps, repeats)
        yield Figure(f"{groups:,} groups: size", path.stat().st_size / 2**20, "MB")
        path.unlink()


def many_states(data, repeats):
    rows = frame(["y", "p", "region"], 0, 1000, 1000)
    for count in (max(data.rows // 100_000, 1), data.rows // 10_000):

        def make(folder, count=count):
            folder.mkdir()
            for number in range(count):
                (folder / f"{number}.state").write_bytes(sm.Accumulator(**PAIR, by="region").update(rows).to_bytes())

        merge = process(*COMMAND, "merge", data.made(f"states-{count}", make), "-o", str(data.folder / "merged.state"))
        yield from times("The `merge` command", {f"{count:,} states of 50 groups": merge}, repeats)


def join(data, repeats):
    """Both get a budget of 500 MB, under which they spill."""
    predictions, labels = (data.file(["id", name], "shuffled.parquet", data.rows // 2) for name in ("p", "y"))
    ours = PAIR | {"labels": labels, "on": "id"}
    theirs = PAIR | {
        "table": f"'{predictions}' JOIN '{labels}' USING (id)",
        "settings": ["memory_limit = '500MB'", f"temp_directory = '{data.folder}/spill'"],
    }
    contenders = {"ours": lambda: evaluate(predictions, **ours), "DuckDB": lambda: peers.with_duckdb(None, **theirs)}
    with variables(STREAMMETRICS_MEMORY_LIMIT="500MB"):
        timing = compare(f"Shuffled labels with a budget of 500 MB, {in_words(data.rows // 2)}", contenders, repeats)
        peak = peak_memory(evaluate, predictions, **ours)
    yield timing
    yield Figure("Peak memory", peak, "MB")
    yield Figure("DuckDB's peak memory", peak_memory(peers.with_duckdb, None, **theirs), "MB")


def monitor(data, repeats):
    """Whole processes, as cron would start them."""
    small, numbers = SMALL_FILES(data), itertools.count()
    with tempfile.TemporaryDirectory(dir=data.folder) as scratch:

        def run(folder, store):
            return process(*COMMAND, "monitor", folder, "--store", f"{scratch}/{store}.db", *PAIR_FLAGS)()

        first = {
            "monitor": lambda: run(small, next(numbers)),
            "evaluate": process(*COMMAND, "evaluate", small, *PAIR_FLAGS),
        }
        yield from times("The first run over 5,000 files", first, repeats)
        for known in (100, 10_000):
            folder, files = Path(scratch, str(known)), itertools.cycle(sorted(Path(small).iterdir()))
            folder.mkdir()

            def arrive(folder=folder, files=files):
                shutil.copy2(next(files), folder / f"{next(numbers)}.parquet")

            for _ in range(known):
                arrive()
            idle = functools.partial(run, str(folder), f"known-{known}")
            runs = {"nothing new": idle, "one new": lambda idle=idle, arrive=arrive: arrive() or idle()}
            yield from times(f"{known:,} files known", runs, repeats)


def report(data, repeats):
    for path in (data.file(["y", "p", "store", "ts"], rows=1000), MAIN(data)):
        result = sm.evaluate(path, **PAIR, by="store", time="ts", explain=True)
        yield from times(f"{len(result):,} groups", {"`to_html`": result.to_html}, repeats)


WORKLOADS = {
    job.__name__.replace("_", "-"): job
    for job in (
        small_updates,
        small_batches,
        sources,
        start_up,
        back_pressure,
        cores,
        large_state,
        many_states,
        join,
        monitor,
        report,
    )
}

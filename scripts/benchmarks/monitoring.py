"""A monitor over time: a large log that grows a little, and a year of hourly files with late labels."""

import contextlib
import datetime as dt
import itertools
import math
import os
import shutil
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import streammetrics as sm
from benchmarks.data import FULL_SIZE, File, needs
from benchmarks.measuring import COMMAND, process, timed
from benchmarks.rows import Figure, Timing

LOG = File(("y", "p", "store", "region", "ts", "w"), 12.5e6, "csv")
LOG_OPTIONS = {"y_true": "y", "y_pred": "p", "by": "store", "time": "ts"}

HOURS, EARLY_HOUR, RETENTION = 8760, 1000, 720
SEGMENTS, ROWS_AN_HOUR, LABEL_DELAY = 20, 500, 6
YEAR_OPTIONS = {"by": "segment", "time": "ts", "every": "1h", "on": "id"}
_AROUND = 32  # runs that stand for one, so that each figure includes its share of the occasional folding


@needs(LOG)
def growing_log(data, repeats, original):
    """The log was written a moment ago, as a live one always has been."""
    with open(original, "rb") as stream:
        stream.readline()
        more = b"".join(stream.readlines(os.path.getsize(original) // 100))
    flags = [word for name, value in LOG_OPTIONS.items() for word in (f"--{name.replace('_', '-')}", value)]
    with tempfile.TemporaryDirectory(dir=data.folder) as scratch:
        log, stores = shutil.copy(original, f"{scratch}/log.csv"), (f"{scratch}/{n}.db" for n in itertools.count())
        ways = {
            "in one process": lambda store: sm.Monitor(store, **LOG_OPTIONS).run(log),
            "the whole command": lambda store: process(
                *COMMAND, "monitor", log, "--store", store, "--overall", *flags
            )(),
        }
        for way, run in ways.items():
            first, later = [], []
            for store in itertools.islice(stores, repeats):
                first.append(timed(lambda run=run, store=store: run(store))[0])
                with open(log, "ab") as stream:
                    stream.write(more)
                later.append(timed(lambda run=run, store=store: run(store))[0])
            _require_agreement(sm.load(store).finalize(overall=True), sm.evaluate(log, overall=True, **LOG_OPTIONS))
            seconds = {"ours": statistics.median(later), "first run": statistics.median(first)}
            what = f"1% more rows in a log of {os.path.getsize(original) / 1e9:.2g} GB, {way}"
            yield Timing(what, seconds, target=4 if way == "in one process" else None)


def year(data, repeats):
    """Each hour brings a file and the labels of an earlier one, and both kinds are deleted after 30 days."""
    hours, early, retention = (
        max(n * min(data.rows, FULL_SIZE) // FULL_SIZE, 8) for n in (HOURS, EARLY_HOUR, RETENTION)
    )
    with tempfile.TemporaryDirectory(dir=data.folder) as scratch:
        landing, labels, store = Path(scratch, "landing"), Path(scratch, "labels"), Path(scratch, "year.db")
        landing.mkdir()
        labels.mkdir()
        monitor = sm.Monitor(store, labels=labels, on_removed="keep", **YEAR_OPTIONS)
        command = process(*COMMAND, "monitor", landing, "--store", store, "--last", "24h", "--overall")
        seconds, whole_command, errors = [], {}, []
        for hour in range(hours):
            _arrive(_rows_of(hour).drop("y_true"), landing / f"{hour:04}.parquet")
            if hour >= LABEL_DELAY:
                labelled = _rows_of(hour - LABEL_DELAY).head(ROWS_AN_HOUR - 5)  # a few labels never come
                _arrive(labelled.select("id", "y_true"), labels / f"{hour:04}.parquet")
                errors.append((labelled["y_pred"] - labelled["y_true"]).abs().to_numpy())
            for folder in (landing, labels):
                (folder / f"{hour - retention:04}.parquet").unlink(missing_ok=True)
            taken, run = timed(lambda: monitor.run(landing))
            if run.problems:
                raise RuntimeError(run.problems[0])
            seconds.append(taken)
            if hour + 1 in (early, hours):
                whole_command[hour + 1] = statistics.median(timed(command)[0] for _ in range(repeats))

        every_error = np.concatenate(errors)
        _require_agreement(monitor.finalize(overall=True), {"n": len(every_error), "mae": every_error.mean()})
        at_first, at_last = (statistics.mean(seconds[max(0, end - _AROUND) : end]) for end in (early, hours))
        yield Figure(f"run {early:,} of a simulated year", at_first, "s")
        yield Figure(f"run {hours:,}, against run {early:,}", at_last / at_first, "x", limit=1.5)
        yield Figure(
            "the same for the whole command, with a view", whole_command[hours] / whole_command[early], "x", 1.5
        )
        needed = 2 * len(sm.load(store).to_bytes()) + _label_bytes(store)
        yield Figure("its store, against twice its saved state and its labels", store.stat().st_size / needed, "x", 1)
        yield Figure("its store", store.stat().st_size / 1e6, "MB")


def _rows_of(hour):
    random, rows = np.random.default_rng(hour), np.arange(ROWS_AN_HOUR)
    truths = random.gamma(2, 50, ROWS_AN_HOUR)
    columns = {
        "id": hour * ROWS_AN_HOUR + rows,
        "segment": [f"segment-{row % SEGMENTS}" for row in rows],
        "ts": dt.datetime(2024, 1, 1, tzinfo=dt.UTC) + dt.timedelta(hours=hour),
        "y_true": truths,
        "y_pred": truths * random.normal(1, 0.1, ROWS_AN_HOUR),
    }
    return pl.DataFrame(columns)


def _arrive(rows, path):
    """A while before the run, as it would if the hours were real."""
    rows.write_parquet(path)
    os.utime(path, (time.time() - 600,) * 2)


def _label_bytes(store):
    with contextlib.closing(sqlite3.connect(store)) as sql:
        return sql.execute("SELECT total(length(labels)) FROM chunks").fetchone()[0]


def _require_agreement(held, expected):
    if held["n"] != expected["n"] or not math.isclose(held["mae"], expected["mae"], rel_tol=1e-9):
        raise RuntimeError(
            f"The monitor has n {held['n']} and mae {held['mae']}, not {expected['n']} and {expected['mae']}."
        )


WORKLOADS = {"monitor-log": growing_log, "monitor-year": year}

"""Everyday jobs, on files as common writers make them, each with the ratio that it should reach."""

import io
import sys

import numpy as np
import polars as pl

from benchmarks import files, floors, peers
from benchmarks.columns import times
from benchmarks.data import File, needs
from benchmarks.files import KEYED_CSV, WIDE
from benchmarks.measuring import COMMAND, process, race
from benchmarks.rows import Timing
from benchmarks.scans import PAIR, PAIR_FLAGS, compare, contenders_for, evaluate, scan

POLARS_SCRIPT = """
import polars as pl
y, p = pl.col("y"), pl.col("p"); e = p - y; mse = (e * e).mean()
metrics = [(e * e).sum(), mse, mse.sqrt(), e.abs().mean(), e.mean(), 1 - mse / y.var(0), (e / y).abs().mean()]
metrics.append((((1 + p) / (1 + y)).log() ** 2).mean())
print(*pl.{scan}({path!r}).select(m.alias(str(i)) for i, m in enumerate(metrics)).collect(engine="streaming").row(0))
"""
DUCKDB_SCRIPT = """
import duckdb
duckdb.execute("SET enable_progress_bar = false")
print(*duckdb.execute({query!r}).fetchone())
"""
IMPORTS = "import numpy, polars, pyarrow.parquet"


def command(what, file, target):
    """The timed command prints its usual table, which is rounded, so a run before it gives the answer."""

    @needs(file)
    def run(data, repeats, path):
        ours, pattern = [*COMMAND, "evaluate", path, *PAIR_FLAGS], peers.pattern(path)
        answer = pl.read_csv(io.StringIO(process(*ours, "--format", "csv")()))
        scripts = {
            "Polars": POLARS_SCRIPT.format(scan="scan_csv" if file.kind == "csv" else "scan_parquet", path=pattern),
            "DuckDB": DUCKDB_SCRIPT.format(query=peers.query(f"'{pattern}'", **PAIR)),
        }
        contenders = {name: process(sys.executable, "-c", script) for name, script in scripts.items()}
        seconds, printed = race({"ours": process(*ours), **contenders}, repeats)
        peers.check_agreement({"ours": answer} | {name: _as_frame(printed[name]) for name in scripts})
        yield Timing(f"{what}, {file.size(data)}", seconds, target)

    return run


def _as_frame(printed):
    values = map(float, printed.split())
    return pl.DataFrame({f"{metric} p": value for metric, value in zip(peers.METRICS, values, strict=True)})


@needs(File(files.PAIR, 0))
def tiny_command(data, repeats, path):
    ours, imports = process(*COMMAND, "evaluate", path, *PAIR_FLAGS), process(sys.executable, "-c", IMPORTS)
    seconds, _ = race({"ours": ours, "imports": imports}, 3 * repeats)
    yield Timing(f"The whole command on 1,000 rows, against `{IMPORTS}`", seconds, 0.7)


@needs(WIDE)
def recent_rows(data, repeats, path):
    since = times(np.array([0.95]), data.data_set)[0]
    contenders = contenders_for(path, PAIR | {"where": f"ts >= '{since:%Y-%m-%d %H:%M:%S}'"})
    contenders["Polars"] = lambda: peers.with_polars(path, **PAIR, where=pl.col("ts") >= since)
    yield compare(f"`where` on the last 5% of sorted times, {WIDE.size(data)}", contenders, repeats, 0.8)


def join(what, predictions_file, labels_file, target):
    """The peers may use all the memory there is, and do not look for a label that occurs twice."""
    key = predictions_file.columns[0]

    @needs(predictions_file, labels_file)
    def run(data, repeats, predictions, labels):
        def with_polars(sorted_keys=False):
            sides = [pl.scan_parquet(predictions).select(key, "p"), pl.scan_parquet(labels).select(key, "y")]
            left, right = (side.set_sorted(key) if sorted_keys else side for side in sides)
            return peers.with_polars(left.join(right, on=key), **PAIR)

        contenders = {
            "ours": lambda: evaluate(predictions, **PAIR, labels=labels, on=key),
            "Polars": with_polars,
            "DuckDB": lambda: peers.with_duckdb(None, table=f"'{predictions}' JOIN '{labels}' USING ({key})", **PAIR),
        }
        if labels_file == files.ORDERED_LABELS:
            sides = floors.reading(predictions, [key, "p"]), floors.reading(labels, [key, "y"])
            contenders["read"] = lambda: [read() for read in sides]
        if labels_file == files.ORDERED_LABELS and data.data_set.rising_ids:
            contenders["Polars told that ids are sorted"] = lambda: with_polars(sorted_keys=True)
        yield compare(f"{what}, {labels_file.size(data)}", contenders, repeats, target)

    return run


def _sorted_hours(path):
    """Polars is told that the times are sorted."""
    hours = pl.col("ts").dt.truncate("1h")
    return peers.with_polars(pl.scan_parquet(path).with_columns(hours).set_sorted("ts"), **PAIR, by=["ts"])


def _hours_as_text(path):
    """Polars parses no time: it groups by the first characters of each, which name its hour."""
    hours = pl.col("ts").str.head(len("2024-01-01T00"))
    return peers.with_polars(pl.scan_csv(path).with_columns(hours), **PAIR, by=["city", "ts"])


def _written_by(writer):
    return scan(f"A whole file from {writer}", File(files.PAIR, 40e6, f"{writer.lower()}.parquet"), 2.2)


_HOURLY = {"time": "ts", "every": "1h"}

WORKLOADS = {
    "command-parquet": command("The whole command on Parquet", File(files.PAIR, 40e6, times=3), 1.3),
    "command-csv": command("The whole command on CSV", files.LONG_CSV, 1.1),
    "command-tiny": tiny_command,
    **{f"file-{writer.lower()}": _written_by(writer) for writer in ("pyarrow", "Polars", "DuckDB", "Spark")},
    "float32": scan("float32", WIDE, 2.2, y_true="y_float32", y_pred=["p_float32"]),
    "few-nulls": scan("3% nulls in each column", WIDE, 2, y_true="y_few_nulls", y_pred=["p_few_nulls"]),
    "where-43": scan("`where` that keeps 43%", WIDE, 1.3, where="store < 430"),
    "where-recent": recent_rows,
    "3000-files": scan("3,000 small files", File(files.PAIR, 6e6, "3000-files"), 1),
    "700-ids": scan("700 sparse ids", WIDE, 2, by=["seller"]),
    "80-texts": scan("80 text keys", WIDE, 2, by=["city"]),
    "skewed-ids": scan("100,000 skewed keys", WIDE, 2, by=["zipf"]),
    "key-pairs": scan("700 ids by 80 text keys", WIDE, 2, by=["seller", "city"]),
    "by-hour": scan("Hourly", WIDE, 1.8, _sorted_hours, **_HOURLY),
    "text-by-hour": scan("80 text keys by hour", WIDE, 1.8, by=["city"], **_HOURLY),
    "800k-ids": scan("800,000 sparse ids", WIDE, 1.8, by=["customer"]),
    "csv-plain": scan("CSV", KEYED_CSV, 1.4),
    "csv-quoted": scan("CSV, quoted, with CRLF", File(KEYED_CSV.columns, 8e6, "quoted.csv"), 1.4),
    "csv-by-hour": scan("CSV by 80 text keys and hour", KEYED_CSV, 1.4, _hours_as_text, by=["city"], **_HOURLY),
    "jsonl": scan("JSON Lines", File(KEYED_CSV.columns, 5e6, "jsonl"), 1.3),
    "labels-ordered": join("Labels in the predictions' order", files.PREDICTIONS, files.ORDERED_LABELS, 2.5),
    "labels-shuffled": join("Labels shuffled", files.PREDICTIONS, files.SHUFFLED_LABELS, 1.5),
    "labels-text": join("Labels shuffled, with text ids", files.TEXT_PREDICTIONS, files.TEXT_LABELS, 1.2),
}

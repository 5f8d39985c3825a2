"""A workload that is one scan, against the same metrics in Polars and DuckDB."""

import functools

import polars as pl

import streammetrics as sm
from benchmarks import floors, peers
from benchmarks.data import needs
from benchmarks.measuring import peak_memory, race
from benchmarks.rows import Figure, Timing

PAIR = {"y_true": "y", "y_pred": ["p"]}
PAIR_FLAGS = ["--y-true", "y", "--y-pred", "p"]


def evaluate(source, **options):
    return sm.evaluate(source, **options).to_polars()


def compare(what, contenders, repeats, target=None):
    seconds, answers = race(contenders, repeats)
    peers.check_agreement(answers)
    return Timing(what, seconds, target)


def contenders_for(source, options):
    return {
        "ours": functools.partial(evaluate, source, **options),
        "Polars": functools.partial(peers.with_polars, source, **options),
        "DuckDB": functools.partial(peers.with_duckdb, source, **options),
    }


def scan(what, file, target, shortcut=None, **given):
    """`shortcut` takes the path, and is a faster Polars query than the general one."""

    @needs(file)
    def run(data, repeats, path):
        contenders = contenders_for(path, PAIR | given)
        if shortcut:
            contenders["Polars"] = functools.partial(shortcut, path)
        if read := floors.reading(path, _columns_used(PAIR | given)):
            contenders["read"] = read
        yield compare(f"{what}, {file.size(data)}", contenders, repeats, target)

    return run


def scan_in_detail(what, file, in_memory=False, extra=None, with_pandas=False, textbook=False, **given):
    """Adds the time that merely reading takes, and our memory. `extra` are options that the peers do not match."""
    options = PAIR | given
    ours = options | (extra or {})
    used = _columns_used(options)

    @needs(file)
    def run(data, repeats, path):
        source = pl.read_parquet(path, columns=used) if in_memory else path
        contenders = contenders_for(source, options) | {"ours": functools.partial(evaluate, source, **ours)}
        if textbook:
            contenders["textbook"] = functools.partial(peers.with_polars, source, **options, textbook=True)
        if with_pandas:
            contenders["pandas"] = functools.partial(peers.with_pandas, source, **options)
        if not in_memory and (read := floors.reading(path, used)):
            contenders["read"] = read
        yield compare(f"{what}, {file.size(data)}", contenders, repeats)
        if not in_memory and (peak := peak_memory(evaluate, source, **ours)):
            yield Figure(f"Peak memory, {file.size(data)}", peak, "MB")

    return run


def _columns_used(options):
    used = [options["y_true"], *options["y_pred"], *options.get("by", ())]
    used += [options[name] for name in ("weight", "time") if name in options]
    return used + (pl.sql_expr(options["where"]).meta.root_names() if "where" in options else [])

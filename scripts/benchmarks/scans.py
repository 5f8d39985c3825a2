"""Workloads that are one scan, against the same metrics in Polars and DuckDB."""

import functools

import polars as pl

import streammetrics as sm
from benchmarks import peers
from benchmarks.measuring import peak_memory, race, summary
from streammetrics.metrics.catalogue import CATALOGUE

CSV_COLUMNS = ("store", "region", "ts", "w")


def evaluate(source, **options):
    return sm.evaluate(source, **options).to_polars()


def read_only(source, columns):
    """The limit for a reader that stands on Polars: pull the batches, and do nothing with them."""
    for _ in peers.scan(source).select(columns).collect_batches():
        pass


def scan(kind="parquet", share=1.0, also=(), extra=None, with_pandas=False, textbook=False, **given):
    """`share` scales the row count. `also` are unused columns. `extra` are options that peers do not match."""
    options = {"y_true": "y", "y_pred": ["p"], **given}
    used = [options["y_true"], *options["y_pred"], *options.get("by", ())]
    used += [options[name] for name in ("weight", "time") if name in options]

    def run(data, repeats):
        source = data.file([*used, *also], "parquet" if kind == "memory" else kind, max(int(data.rows * share), 1000))
        source = pl.read_parquet(source) if kind == "memory" else source
        ours = options | (extra or {})
        contenders = {
            "ours": functools.partial(evaluate, source, **ours),
            "Polars": functools.partial(peers.with_polars, source, **options),
            "DuckDB": functools.partial(peers.with_duckdb, source, **options),
        }
        if textbook:
            contenders["textbook"] = functools.partial(peers.with_polars, source, **options, textbook=True)
        if with_pandas:
            contenders["pandas"] = functools.partial(peers.with_pandas, source, **options)
        if kind != "memory":
            contenders["read"] = functools.partial(read_only, source, used)
        seconds, answers = race(contenders, repeats)
        for peer in answers.keys() - {"ours", "read"}:
            peers.check_agreement(answers["ours"], answers[peer], peer)
        yield summary(seconds) + ("" if kind == "memory" else f"  {peak_memory(evaluate, source, **ours)}")

    return run


WORKLOADS = {
    "whole": scan(with_pandas=True, textbook=True),
    "zstd": scan("zstd.parquet", textbook=True),
    "1000-groups": scan(by=["store"], textbook=True),
    "text-groups": scan(by=["region"], textbook=True),
    "hourly": scan(time="ts", every="1h", textbook=True),
    "1m-groups": scan(by=["user"]),
    "quantiles": scan(metrics=list(peers.QUANTILES)),
    "csv": scan("csv", 0.2, also=CSV_COLUMNS),
    "in-memory": scan("memory", 0.1, textbook=True),
    "two-keys": scan(by=["store", "region"]),
    "sparse-ids": scan(by=["sparse"]),
    "skewed-keys": scan(by=["zipf"]),
    "long-text-keys": scan(by=["url"]),
    "time-zone": scan(time="ts", every="1h", tz="Asia/Kolkata"),
    "shuffled-times": scan(time="shuffled_ts", every="1h"),
    "keys-by-days": scan(by=["store"], time="ts", every="1d"),
    "text-times": scan(share=0.2, time="text_ts", every="1h"),
    "narrow-types": scan(y_true="y_int", y_pred=["p_float32"]),
    "nulls": scan(y_true="y_nulls", y_pred=["p_nulls"]),
    "weights": scan(weight="w"),
    "where": scan(also=["store"], where="store < 500"),
    "8-models": scan(share=0.2, y_pred=["p", *(f"p{i}" for i in range(2, 9))]),
    "wide": scan(share=0.2, also=[f"unused{i}" for i in range(200)]),
    "giant-row-group": scan("giant.parquet", 0.5),
    "small-files": scan("files", 0.05),
    "small-csv-files": scan("csv-files", 0.05),
    "csv-groups": scan("csv", 0.2, by=["region"], also=["store", "ts", "w"]),
    "gzip": scan("csv.gz", 0.05, also=CSV_COLUMNS),
    "json-lines": scan("jsonl", 0.1, also=CSV_COLUMNS),
    "in-memory-text": scan("memory", 0.1, by=["region"]),
    "1000-rows": scan(share=0),
    "explain": scan(extra={"explain": True}, textbook=True),
    "intervals": scan(extra={"ci": 0.95}),
    "every-metric": scan(
        also=["p2", "w"],
        extra={"baseline": "p2", "metrics": [entry.example.replace("covered", "w") for entry in CATALOGUE]},
    ),
}

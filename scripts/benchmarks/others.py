"""Scans of many shapes, on the plain data set."""

from benchmarks import peers
from benchmarks.data import File
from benchmarks.files import PAIR
from benchmarks.scans import scan_in_detail as scan

_VARIANTS = ("p2", "w", "y_int", "p_float32", "y_nulls", "p_nulls")
_KEYS = ("store", "region", "user", "sparse", "zipf", "url", "ts", "shuffled_ts")
_IN_TEXT = (*PAIR, "store", "region", "ts", "w")
_MODELS = ["p", *(f"p{i}" for i in range(2, 9))]

WHOLE = File(PAIR, 100e6)
MAIN = File((*PAIR, *_VARIANTS, *_KEYS), 100e6)
CSV = File(_IN_TEXT, 20e6, "csv")
SMALL_FILES = File(PAIR, 5e6, "files")
_FRAME = File((*PAIR, "region"), 10e6)

_MANY_METRICS = (
    "ssr,mse,rmse,mae,bias,r2,mape,mape_nonzero,msle,rmsle,wape,smape,max_error,explained_variance,"
    "pinball@0.9,tweedie@1.5,poisson_deviance,gamma_deviance,nrmse,adjusted_r2@5,pearson,huber@1,within@5,"
    "within@10%,median_ae,quantile_ae@0.95,skill,relative_mae,mse_diff,mae_diff,mean@w"
)

WORKLOADS = {
    "whole": scan("One Snappy Parquet file", WHOLE, with_pandas=True, textbook=True),
    "zstd": scan("The same in Zstandard", File(PAIR, 100e6, "polars.parquet"), textbook=True),
    "1000-groups": scan("1,000 integer groups", MAIN, by=["store"], textbook=True),
    "text-groups": scan("50 text groups", MAIN, by=["region"], textbook=True),
    "hourly": scan("Hourly buckets", MAIN, time="ts", every="1h", textbook=True),
    "1m-groups": scan("1M groups", MAIN, by=["user"]),
    "quantiles": scan("Median and 95th percentile (the peers' are exact)", WHOLE, metrics=list(peers.QUANTILES)),
    "csv": scan("CSV of 6 columns", CSV),
    "in-memory": scan("A Polars frame", _FRAME, in_memory=True, textbook=True),
    "two-keys": scan("1,000 by 50 keys", MAIN, by=["store", "region"]),
    "sparse-ids": scan("10,000 64-bit ids", MAIN, by=["sparse"]),
    "skewed-keys": scan("Zipf, 100,000 keys", MAIN, by=["zipf"]),
    "long-text-keys": scan("5,000 keys of 44 bytes, Zipf", MAIN, by=["url"]),
    "time-zone": scan("Hourly in Asia/Kolkata", MAIN, time="ts", every="1h", tz="Asia/Kolkata"),
    "shuffled-times": scan("Hourly, in random order", MAIN, time="shuffled_ts", every="1h"),
    "keys-by-days": scan("1,000 keys by 365 days", MAIN, by=["store"], time="ts", every="1d"),
    "text-times": scan("ISO times, hourly", File((*PAIR, "text_ts"), 20e6), time="text_ts", every="1h"),
    "narrow-types": scan("int32 and float32", MAIN, y_true="y_int", y_pred=["p_float32"]),
    "nulls": scan("5% nulls in each column", MAIN, y_true="y_nulls", y_pred=["p_nulls"]),
    "weights": scan("Weighted", MAIN, weight="w"),
    "where": scan("A filter that keeps half", MAIN, where="store < 500"),
    "8-models": scan("Eight models", File(("y", *_MODELS), 20e6), y_pred=_MODELS),
    "wide": scan("200 unused columns", File((*PAIR, *(f"unused{i}" for i in range(200))), 20e6)),
    "giant-row-group": scan("One row group", File(PAIR, 50e6, "giant.parquet")),
    "small-files": scan("5,000 Parquet files", SMALL_FILES),
    "small-csv-files": scan("5,000 CSV files", File(PAIR, 5e6, "csv-files")),
    "csv-groups": scan("CSV by 50 text keys", CSV, by=["region"]),
    "gzip": scan("Gzipped CSV", File(_IN_TEXT, 5e6, "csv.gz")),
    "json-lines": scan("JSON Lines", File(_IN_TEXT, 10e6, "jsonl")),
    "in-memory-text": scan("A Polars frame by 50 text keys", _FRAME, in_memory=True, by=["region"]),
    "1000-rows": scan("One tiny Parquet file", File(PAIR, 0)),
    "explain": scan("With `explain`; the peers give only the metrics", WHOLE, extra={"explain": True}, textbook=True),
    "intervals": scan("With `ci`; the peers give none", WHOLE, extra={"ci": 0.95}),
    "every-metric": scan(
        "31 metrics; the peers give the 8 defaults", MAIN, extra={"baseline": "p2", "metrics": _MANY_METRICS}
    ),
}

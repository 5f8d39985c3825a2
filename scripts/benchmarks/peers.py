"""The default metrics as a careful user would write them in Polars, DuckDB, and pandas with scikit-learn.

Each takes streammetrics' options, and returns a frame of groups with a column per metric and model.
"""

import functools
import glob
import os

import duckdb
import polars as pl

METRICS = ("ssr", "mse", "rmse", "mae", "bias", "r2", "mape", "msle")
QUANTILES = {"median_ae": 0.5, "quantile_ae@0.95": 0.95}
_UNITS = {"1h": ("hour", 3600 * 10**6), "1d": ("day", 86400 * 10**6)}


def pattern(path):
    """A file's path, or a pattern for the data files in a folder."""
    if not os.path.isdir(path):
        return path
    return f"{path}/*{os.path.splitext(next(glob.iglob(f'{path}/[!_]*')))[1]}"


def scan(source):
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    files = pattern(source)
    if files.endswith("parquet"):
        return pl.scan_parquet(files)
    if files.endswith("jsonl"):
        return pl.scan_ndjson(files, schema={"y": pl.Float64, "p": pl.Float64})
    return pl.scan_csv(files)


def losses(y, p, textbook=False):
    """The textbook form takes two logarithms for msle, as scikit-learn does. The tuned one takes one, of the ratio."""
    e = p - y
    log_ratio = p.log1p() - y.log1p() if textbook else ((1 + p) / (1 + y)).log()
    return {"mse": e * e, "mae": e.abs(), "bias": e, "mape": (e / y).abs(), "msle": log_ratio**2}


def with_polars(
    source, y_true, y_pred, weight=None, by=(), time=None, every=None, tz=None, metrics=None, where=None, textbook=False
):
    """`where` is SQL, or an expression."""
    plan, keys = scan(source), [pl.col(name) for name in by]
    if where is not None:
        plan = plan.filter(pl.sql_expr(where) if isinstance(where, str) else where)
    if time:
        times = pl.col(time).str.to_datetime("%Y-%m-%dT%H:%M:%SZ") if time == "text_ts" else pl.col(time)
        keys.append((times.dt.convert_time_zone(tz) if tz else times).dt.truncate(every))
    if y_true.endswith("nulls"):
        plan = plan.drop_nulls([y_true, *y_pred])
    sums, finished = [], []
    for name in y_pred:
        y, p = pl.col(y_true).cast(pl.Float64), pl.col(name).cast(pl.Float64)
        if metrics == list(QUANTILES):
            sums += [(p - y).abs().quantile(q, "linear").alias(f"{metric} {name}") for metric, q in QUANTILES.items()]
            continue
        terms = losses(y, p, textbook)
        if weight:
            w = pl.col(weight)
            sums += [((w * loss).sum() / w.sum()).alias(f"{metric} {name}") for metric, loss in terms.items()]
            total, variance = w.sum(), (w * y * y).sum() / w.sum() - ((w * y).sum() / w.sum()) ** 2
        else:
            sums += [loss.mean().alias(f"{metric} {name}") for metric, loss in terms.items()]
            total, variance = pl.len(), y.var(ddof=0)
        mse = pl.col(f"mse {name}")
        finished += [(mse * pl.col("total")).alias(f"ssr {name}"), mse.sqrt().alias(f"rmse {name}")]
        finished.append((1 - mse / pl.col("variance")).alias(f"r2 {name}"))
    sums += [total.alias("total"), variance.alias("variance")] if finished else []
    plan = plan.group_by(keys).agg(sums) if keys else plan.select(sums)
    return plan.with_columns(finished).collect(engine="streaming")


@functools.cache
def _connection(*settings):
    """Connecting is left out of the timing, as importing is."""
    connection = duckdb.connect()
    for setting in ("enable_progress_bar = false", *settings):
        connection.execute(f"SET {setting}")
    return connection


def with_duckdb(source, tz=None, settings=(), table=None, **options):
    connection = _connection(f"TimeZone = '{tz or 'UTC'}'", *settings)
    if isinstance(source, pl.DataFrame):
        connection.register(table := "predictions", source.to_arrow())
    elif source and source.endswith("jsonl"):
        table = f"read_ndjson('{source}', columns = {{y: 'DOUBLE', p: 'DOUBLE'}})"
    return connection.sql(query(table or f"'{pattern(source)}'", tz=tz, **options)).pl()


def query(table, y_true, y_pred, weight=None, by=(), time=None, every=None, tz=None, metrics=None, where=None):
    keys, columns = [f'"{name}"' for name in by], []
    if time:
        unit, microseconds = _UNITS[every]
        instant = f"{time}::TIMESTAMP" if time == "text_ts" else time
        # Dividing is several times as fast as date_trunc, which consults a calendar for each row.
        keys.append(
            f"date_trunc('{unit}', {time}) AS bucket" if tz else f"epoch_us({instant}) // {microseconds} AS bucket"
        )
    for name in y_pred:
        y, p = f"{y_true}::DOUBLE", f"{name}::DOUBLE"
        e = f"({p} - {y})"
        if metrics == list(QUANTILES):
            both = f"quantile_cont(abs({e}), {list(QUANTILES.values())})"
            columns += [f'{both}[{i}] AS "{metric} {name}"' for i, metric in enumerate(QUANTILES, 1)]
            continue

        def mean(loss):
            return f"(sum({weight} * {loss}) / sum({weight}))" if weight else f"avg({loss})"

        mse, variance = mean(f"{e} * {e}"), f"({mean(f'{y} * {y}')} - {mean(y)} ** 2)" if weight else f"var_pop({y})"
        formulas = (
            f"{mse} * {f'sum({weight})' if weight else 'count(*)'}",
            mse,
            f"sqrt({mse})",
            mean(f"abs({e})"),
            mean(e),
            f"1 - {mse} / {variance}",
            mean(f"abs({e} / {y})"),
            mean(f"ln((1 + {p}) / (1 + {y})) * ln((1 + {p}) / (1 + {y}))"),
        )
        columns += [f'{formula} AS "{metric} {name}"' for metric, formula in zip(METRICS, formulas, strict=True)]
    where = f"{y_true} IS NOT NULL AND {y_pred[0]} IS NOT NULL" if y_true.endswith("nulls") else where
    clauses = f"{f'WHERE {where}' if where else ''} {'GROUP BY ALL' if keys else ''}"
    return f"SELECT {', '.join(keys + columns)} FROM {table} {clauses}"


def with_pandas(source, y_true, y_pred):
    import pandas as pd
    from sklearn import metrics

    (name,) = y_pred
    frame = pd.read_parquet(source, columns=[y_true, name])
    y, p = frame[y_true], frame[name]
    mse = metrics.mean_squared_error(y, p)
    others = (metrics.r2_score, metrics.mean_absolute_percentage_error, metrics.mean_squared_log_error)
    values = (
        mse * len(y),
        mse,
        mse**0.5,
        metrics.mean_absolute_error(y, p),
        (p - y).mean(),
        *(f(y, p) for f in others),
    )
    return pl.DataFrame({f"{metric} {name}": value for metric, value in zip(METRICS, values, strict=True)})


def check_agreement(answers):
    """Compares each peer's "METRIC MODEL" columns with our frame, by their sorted values over the groups."""
    for peer in answers.keys() - {"ours", "read"}:
        compared = [column for column in answers[peer].columns if column.count(" ") == 1]
        if not compared:
            raise ValueError(f"{peer} gave no metric")
        for column in compared:
            metric, model = column.split()
            mine = answers["ours"].filter(y_pred=model)[metric].drop_nulls().sort()
            other = answers[peer][column].filter(answers[peer][column].is_finite()).sort()
            tolerance = 0.005 if metric in QUANTILES else 1e-7
            if len(mine) != len(other) or not mine.is_close(other, rel_tol=tolerance, abs_tol=1e-9).all():
                raise ValueError(f"{peer} disagrees on {column}: {list(other[:3])} against our {list(mine[:3])}")

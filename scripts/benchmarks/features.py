"""Backtests, probabilistic forecasts, slices and tables, against the libraries that people use for them."""

import functools

import numpy as np
import polars as pl

import streammetrics as sm
from benchmarks import backtests, files, peers
from benchmarks.columns import FEATURES, LEVELS, NOISE, frame
from benchmarks.data import File, in_words, needs
from benchmarks.measuring import race
from benchmarks.rows import Timing
from benchmarks.scans import PAIR, compare, evaluate

QUANTILE_COLUMNS = File((*files.PAIR, *LEVELS.values()), 10e6)
MEDIAN = LEVELS[0.5]
DELTA = File(files.PAIR, 40e6, "delta")


def _quantile_scores(percents):
    y = pl.col("y")
    # The pinball loss of a gap d = y - q is |d| / 2 + (level - 1/2) d, which needs no branch.
    pinball = [
        (y - pl.col(name)).abs().mean() / 2 + (level - 0.5) * (y.mean() - pl.col(name).mean())
        for level, name in LEVELS.items()
    ]
    ends = {percent: (pl.col(f"p_q{50 - percent // 2}"), pl.col(f"p_q{50 + percent // 2}")) for percent in percents}
    coverage = {f"coverage@{percent}% {MEDIAN}": y.is_between(*own).mean() for percent, own in ends.items()}
    return 2 * sum(pinball) / len(LEVELS), coverage


@needs(QUANTILE_COLUMNS)
def quantile_scores(data, repeats, path):
    """Two scores alone, and then all that a forecast gets when no metric is named."""
    rows, y, size = pl.scan_parquet(path), pl.col("y"), QUANTILE_COLUMNS.size(data)
    ours = functools.partial(evaluate, path, y_true="y", y_pred=MEDIAN, quantiles=LEVELS)

    wis, coverage = _quantile_scores([80])
    query = rows.select(wis.alias(f"wis {MEDIAN}"), **coverage)
    contenders = {"ours": lambda: ours(metrics="wis,coverage@80%"), "Polars": lambda: query.collect(engine="streaming")}
    yield compare(f"wis and coverage from 9 quantiles, {size}", contenders, repeats, 2)

    crps, coverage = _quantile_scores([20, 40, 60, 80])
    means = {f"{name} {MEDIAN}": loss.mean() for name, loss in peers.losses(y, pl.col(MEDIAN)).items()}
    r2 = (1 - means[f"mse {MEDIAN}"] / y.var(ddof=0)).alias(f"r2 {MEDIAN}")
    query = rows.select(crps.alias(f"crps {MEDIAN}"), r2, **means, **coverage)
    contenders = {"ours": ours, "Polars": lambda: query.collect(engine="streaming")}
    yield compare(f"The default metrics from 9 quantiles, {size}", contenders, repeats, 2)


def _against_scoringrules(what, ours, score, repeats):
    import scoringrules

    def peer(numba):
        with scoringrules.config_context(numba=numba):
            return pl.DataFrame({"crps p": score().mean()})

    contenders = {
        "ours": lambda: ours().to_polars().with_columns(y_pred=pl.lit("p")),
        "scoringrules": lambda: peer(numba=True),
        "scoringrules on NumPy": lambda: peer(numba=False),
    }
    contenders["scoringrules"]()  # it compiles
    return compare(what, contenders, repeats, 1.5)


def crps_samples(data, repeats):
    import scoringrules

    count = data.scaled(1e6)
    y, p = (column.to_numpy() for column in frame(files.PAIR, 0, count, count, data.data_set))
    samples = p[:, None] * np.random.default_rng(0).lognormal(0, NOISE, (count, 50))
    ours = functools.partial(sm.evaluate, y_true=y, samples=samples, metrics="crps")
    theirs = functools.partial(scoringrules.crps_ensemble, y, samples)
    yield _against_scoringrules(f"crps from 50 samples, {in_words(count)} in memory", ours, theirs, repeats)


def crps_normal(data, repeats):
    import scoringrules

    count = data.scaled(10e6)
    arrays = {column.name: column.to_numpy() for column in frame(["y", "p", "p_sd"], 0, count, count, data.data_set)}
    ours = functools.partial(sm.evaluate, arrays, **PAIR, sd="p_sd", metrics="crps")
    theirs = functools.partial(scoringrules.crps_normal, *arrays.values())
    yield _against_scoringrules(f"crps of normals, {in_words(count)} in memory", ours, theirs, repeats)


def _deciles_with_polars(path):
    """The losses are computed once. Finding nine edges and counting those below a value is faster than `qcut`."""
    y = pl.col("y")
    losses = peers.losses(y, pl.col("p"))
    rows = pl.scan_parquet(path).select(*FEATURES, y, **losses).collect()
    edges = rows.select(pl.col(FEATURES).quantile([tenth / 10 for tenth in range(1, 10)])).row(0, named=True)
    metrics = [pl.len().alias("n"), pl.col(list(losses)).mean(), y.var(ddof=0).alias("variance")]

    def deciles(name):
        decile = sum((pl.col(name) >= edge).cast(pl.UInt8) for edge in edges[name])
        return rows.lazy().group_by(decile.alias("decile")).agg(metrics).with_columns(column=pl.lit(name))

    return pl.concat(pl.collect_all(map(deciles, FEATURES), engine="streaming"))


def _check_slices(ours, theirs, path):
    """The two choose different edges. So each column's totals are compared, and our first slice is recomputed."""

    def totals(slices):
        means = [(pl.col(name) * pl.col("n")).sum() for name in ("mae", "mse", "mape", "msle")]
        return slices.group_by("column").agg(pl.col("n").sum(), *means).sort("column").drop("column").to_numpy()

    np.testing.assert_allclose(totals(ours), totals(theirs), rtol=1e-9)
    first = ours.filter(column=FEATURES[0]).drop_nulls(["low", "high"]).row(0, named=True)
    within = pl.col(FEATURES[0]).is_between(float(first["low"]), float(first["high"]), closed="left")
    exact = peers.with_polars(path, **PAIR, where=within)
    np.testing.assert_allclose([first["n"], first["mae"]], exact.select("total", "mae p").row(0), rtol=1e-9)


def slices(rows):
    file = File((*files.PAIR, *FEATURES), rows)

    @needs(file)
    def run(data, repeats, path):
        contenders = {
            "ours": lambda: sm.evaluate(path, **PAIR, slices=FEATURES).slices,
            "Polars": lambda: _deciles_with_polars(path),
        }
        seconds, answers = race(contenders, repeats)
        _check_slices(answers["ours"], answers["Polars"], path)
        yield Timing(f"Slices of 20 numeric columns, {file.size(data)}", seconds, 3)

    return run


@needs(DELTA)
def delta(data, repeats, path):
    import deltalake  # noqa: F401 (imports are not timed)

    contenders = {
        "ours": lambda: evaluate(path, **PAIR),
        "Polars": lambda: peers.with_polars(pl.scan_delta(path), **PAIR),
    }
    yield compare(f"A Delta table, {DELTA.size(data)}", contenders, repeats, 2)


WORKLOADS = {
    "backtest": backtests.backtest,
    "quantile-scores": quantile_scores,
    "crps-samples": crps_samples,
    "crps-normal": crps_normal,
    "slices-1m": slices(1e6),
    "slices-20m": slices(20e6),
    "delta": delta,
}

"""mase and rmsse on a backtest the size of M5's: 30,000 daily series, 4 models, and 3 cutoffs 28 days apart."""

import datetime as dt
import functools

import numpy as np
import polars as pl

from benchmarks import peers
from benchmarks.columns import NOISE, names
from benchmarks.data import in_words, needs
from benchmarks.measuring import race
from benchmarks.resources import MANY_GROUPS_MB, our_peak
from benchmarks.rows import Figure, Timing
from benchmarks.scans import evaluate
from benchmarks.writers import PARQUET, PIECE

DAYS, HORIZON, SEASON = 1000, 28, 7
FIRST_DAY = dt.date(2022, 1, 1)
CUTOFFS = [FIRST_DAY + dt.timedelta(DAYS - 1 - windows * HORIZON) for windows in (3, 2, 1)]
MODELS = ["ets", "arima", "lgbm", "naive"]
SERIES, KEYS = pl.col("unique_id"), ["unique_id", "cutoff"]


def _series_count(data):
    return max(data.scaled(30.49e6) // DAYS, 2)


def history_file(data):
    def make(path):
        series, day = np.divmod(np.arange(_series_count(data) * DAYS), DAYS)
        days = pl.date_range(FIRST_DAY, FIRST_DAY + dt.timedelta(DAYS - 1), eager=True)
        y = data.data_set.truths(np.random.default_rng(0), len(series))
        rows = pl.DataFrame({"unique_id": names("item_{:05}", series), "ds": days.gather(day), "y": y})
        PARQUET[data.data_set.writer](rows.iter_slices(PIECE), path)

    return data.made(f"history-{_series_count(data)}.parquet", make)


def forecasts_file(data):
    def make(path):
        history, random = pl.scan_parquet(history_file(data)), np.random.default_rng(1)
        windows = [
            history.filter(pl.col("ds") > cutoff, pl.col("ds") <= cutoff + dt.timedelta(HORIZON)).with_columns(
                cutoff=cutoff
            )
            for cutoff in CUTOFFS
        ]
        rows = pl.concat(windows).sort(*KEYS, "ds").collect()
        rows = rows.with_columns(**{name: rows["y"] * random.lognormal(0, NOISE, len(rows)) for name in MODELS})
        PARQUET[data.data_set.writer](rows.iter_slices(PIECE), path)

    return data.made(f"forecasts-{_series_count(data)}.parquet", make)


def with_utilsforecast(forecasts, history):
    from utilsforecast import evaluation, losses

    metrics = [functools.partial(loss, seasonality=SEASON) for loss in (losses.mase, losses.rmsse)]
    scores = evaluation.evaluate(pl.read_parquet(forecasts), metrics, MODELS, pl.read_parquet(history))
    means = scores.group_by("metric").agg(pl.col(MODELS).mean())
    return pl.DataFrame({f"{row['metric']} {name}": row[name] for row in means.to_dicts() for name in MODELS})


def with_polars(forecasts, history):
    """It trusts the history to be sorted by series and time, and knows the cutoffs. We are told neither."""
    step = pl.col("step")
    # Each step falls in the window of the first cutoff that includes it, and later cutoffs add up those windows.
    window = sum((pl.col("ds") > cutoff).cast(pl.UInt8) for cutoff in CUTOFFS)
    scales = (
        pl.scan_parquet(history)
        .with_columns(step=pl.col("y").diff(SEASON), continues=SERIES.shift(SEASON) == SERIES)
        .filter("continues", pl.col("ds") <= CUTOFFS[-1])
        .group_by(SERIES, window.alias("window"))
        .agg(absolute=step.abs().sum(), squared=(step * step).sum(), steps=pl.len())
        .sort(SERIES, "window")
        .with_columns(pl.col("absolute", "squared", "steps").cum_sum().over(SERIES))
        .with_columns(cutoff=pl.lit(pl.Series(CUTOFFS)).gather("window"))
    )
    errors, means = {}, {}
    for name in MODELS:
        error = pl.col(name) - pl.col("y")
        errors |= {f"mae {name}": error.abs().mean(), f"mse {name}": (error * error).mean()}
        means[f"mase {name}"] = (pl.col(f"mae {name}") * pl.col("steps") / pl.col("absolute")).mean()
        means[f"rmsse {name}"] = (pl.col(f"mse {name}") * pl.col("steps") / pl.col("squared")).sqrt().mean()
    plan = pl.scan_parquet(forecasts).group_by(KEYS).agg(**errors).join(scales, on=KEYS).select(**means)
    return plan.collect(engine="streaming")


@needs(forecasts_file, history_file)
def backtest(data, repeats, forecasts, history):
    import utilsforecast.evaluation  # noqa: F401 (imports are not timed)

    options = {"y_true": "y", "y_pred": MODELS, "metrics": "mase,rmsse", "average": KEYS, "season": SEASON}
    options |= {"history": history, "series": "unique_id", "history_time": "ds", "cutoff": "cutoff"}
    contenders = {
        "ours": lambda: evaluate(forecasts, **options),
        "Polars": lambda: with_polars(forecasts, history),
        "utilsforecast": lambda: with_utilsforecast(forecasts, history),
    }
    seconds, answers = race(contenders, repeats)
    peers.check_agreement(answers)
    what = f"mase and rmsse of 4 models at 3 cutoffs, {in_words(_series_count(data) * DAYS)} of history"
    for peer, target in (("utilsforecast", 10), ("Polars", None)):
        yield Timing(f"{what}, against {peer}", {"ours": seconds["ours"], peer: seconds[peer]}, target)
    yield Figure(f"{what}: peak memory", our_peak(forecasts, **options), "MB", MANY_GROUPS_MB)

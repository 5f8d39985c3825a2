"""Findings about one model's errors: their size, their centre and their tail."""

from collections.abc import Iterator

import numpy as np

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, rough, share
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.statistics.worst import WorstRow
from streammetrics.views.wording import label, number

_TAIL = 0.01
_TAIL_SHARE = 0.3  # normal errors give 0.08, and Laplace errors 0.16
_RMSE_TO_MAE = 2  # normal errors give 1.25
_BIAS_TO_RMSE = 0.25
_STANDARD_ERRORS = 4
_FAR_BELOW_ZERO = -0.5  # shuffled predictions give an r2 of -1; a weak model stays near 0
_ROUNDING = 1e-9  # predicting exactly the mean can leave r2 just below zero


def about_errors(profile: Profile) -> Iterator[Finding]:
    yield from _size(profile)
    if not profile.quantile_loss:  # a forecast of a high or low quantile is biased on purpose
        yield from _worse_than_mean(profile)
        yield from _bias(profile)
    yield from _outliers(profile)


def _size(profile: Profile) -> Iterator[Finding]:
    mae, rmse, r2, spread = profile["mae"], profile["rmse"], profile["r2"], profile.truth_spread
    if np.isnan(rmse):
        return
    message = f"Predictions miss {profile.truth} by {rough(mae)} on average (mae), in its own unit."
    if not mae:
        message = f"Every prediction equals {profile.truth}. Check that the truth has not leaked into the model."
    elif profile.rows < FEW_ROWS:
        message += f" That rests on only {counted(profile.rows, 'row')}, too few to judge a model by."
    elif r2 > 0:
        message += (
            f" The r2 of {rough(r2)} stands for an rmse of {rough(rmse)}, "
            f"where always predicting the mean would give {rough(spread)}."
        )
    yield profile.finding("error_size", "The size of the error", message, mae=mae, rmse=rmse, r2=r2, truth_std=spread)


def _worse_than_mean(profile: Profile) -> Iterator[Finding]:
    rmse, r2, spread = profile["rmse"], profile["r2"], profile.truth_spread
    if r2 < -_ROUNDING:
        message = (
            f"Always predicting the mean of {profile.truth} would give a lower rmse: {rough(spread)} "
            f"against {rough(rmse)} (r2 is {rough(r2)})."
        )
        if r2 < _FAR_BELOW_ZERO:
            message += " Check units, and that rows line up with their predictions."
        title = "Worse than predicting the mean"
        yield profile.finding("worse_than_mean", title, message, alarm=True, r2=r2, rmse=rmse, truth_std=spread)


def _bias(profile: Profile) -> Iterator[Finding]:
    bias, rmse, r2 = profile["bias"], profile["rmse"], profile["r2"]
    size = abs(bias) / rmse
    # The errors' standard deviation, like `size` as a share of rmse.
    scatter = np.sqrt(max(1 - size**2, 0))
    beyond_chance = size > _STANDARD_ERRORS * scatter / np.sqrt(profile.independent(profile.rows))
    if profile.rows < FEW_ROWS or not (size >= _BIAS_TO_RMSE and beyond_chance):
        return
    side = "high" if bias > 0 else "low"
    hidden = f", which an r2 of {rough(r2)} does not show" if r2 >= 0.5 else ""
    message = (
        f"Predictions are too {side} by {rough(abs(bias))} on average{hidden}. "
        f"Removing that offset would cut rmse from {rough(rmse)} to {rough(round(scatter, 6) * rmse)}."
    )
    evidence = {"bias": bias, "rmse": rmse, "r2": r2, "rmse_without_bias": scatter * rmse}
    yield profile.finding("bias", f"Predictions run {side}", message, alarm=True, **evidence)


def _outliers(profile: Profile) -> Iterator[Finding]:
    rmse, mae, tail = profile["rmse"], profile["mae"], max(_TAIL, 1 / profile.rows)
    if profile.rows < FEW_ROWS or not rmse > 0:
        return
    if profile.histograms:
        carried = profile.histograms.tail_share(tail)
        # In a small sample the tail is a row or two, and its share is mostly luck.
        found = carried >= _TAIL_SHARE + 10 / profile.independent(profile.rows)
        rows = "the weight" if profile.weighted else "rows"
        lead = f"The worst {share(tail)} of {rows} carry about {share(carried)} of the squared error"
    else:
        carried, found = np.nan, rmse >= _RMSE_TO_MAE * mae
        lead = "The largest errors carry most of the squared error"
    if not found:
        return
    message = (
        f"{lead}, so mse, rmse and r2 say more about them than about a typical row: "
        f"rmse is {rough(rmse)}, but mae is {rough(mae)}."
    )
    if profile.worst:
        message += f" The worst prediction is {_describe(profile.worst[0])}."
    yield profile.finding(
        "outliers",
        "A few outliers dominate",
        message,
        alarm=True,
        worst_fraction=tail,
        share_of_squared_error=carried,
        rmse=rmse,
        mae=mae,
        worst_rows=[
            {"place": row.place, "keys": dict(row.keys), "truth": row.truth, "prediction": row.prediction}
            for row in profile.worst
        ],
    )


def _describe(row: WorstRow) -> str:
    where = "; ".join(filter(None, [row.place, label(row.keys)]))
    return f"{number(row.prediction)} for a truth of {number(row.truth)} ({where})"

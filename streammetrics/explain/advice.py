"""The two or three metrics that suit the data."""

from collections.abc import Collection

import numpy as np

from streammetrics.explain.finding import Finding
from streammetrics.explain.profile import Profile
from streammetrics.explain.truths import MAPE_TO_WAPE, is_mostly_zero
from streammetrics.views.wording import series_of_words


def recommendation(profile: Profile, kinds: Collection[str]) -> Finding:
    """`kinds` are those of the findings about this truth and its models."""
    if profile.probabilistic:
        reasons = {
            "crps": "it scores the whole forecast, and not just its middle",
            "coverage": "it shows whether the intervals hold what they state",
        }
    elif profile.quantile_loss:
        reasons = {profile.quantile_loss: "it rewards the quantile that you asked about, which mae and rmse do not"}
    elif is_mostly_zero(profile):
        reasons = {
            "rmse": "unlike mae and wape, it does not reward predicting zero throughout",
            "bias": "it shows whether the total comes out right",
        }
    else:
        reasons = _for_ordinary_truths(profile, kinds)
    message = f"For {profile.truth}, report {series_of_words([f'{name} ({why})' for name, why in reasons.items()])}."
    title = "Metrics that suit this data"
    return profile.finding("recommendation", title, message, of_truth=True, overall=False, metrics=[*reasons])


def _for_ordinary_truths(profile: Profile, kinds: Collection[str]) -> dict[str, str]:
    if "outliers" in kinds:
        reasons = {"mae": "outliers sway it far less than rmse"}
    else:
        reasons = {"rmse": "it is in the truth's unit, and counts large misses more"}

    histograms = profile.histograms
    # Far below 1, ln(1 + y) is just y, and rmsle is no longer relative.
    logarithmic = not np.isnan(profile["rmsle"]) and histograms and histograms.below(1)[0] < 0.25
    if "wide_range" in kinds and logarithmic:
        reasons["rmsle"] = "it weighs small and large truths alike"
    elif "near_zero_truths" not in kinds and profile["mape"] <= MAPE_TO_WAPE * profile["wape"]:
        reasons["mape"] = "it is free of scale, and no truths near zero distort it"
    elif not np.isnan(profile["wape"]):
        reasons["wape"] = "it is a percentage that small or zero truths do not distort"

    if "bias" in kinds or np.isnan(profile["r2"]):
        reasons["bias"] = "it shows the direction of the error, which the others hide"
    elif "outliers" in kinds:
        reasons["rmse"] = "it shows whether the large misses are shrinking"
    elif "wide_range" not in kinds:
        reasons["r2"] = "it compares the model with predicting the mean"
    if len(reasons) < 2:
        reasons["mae"] = "it is the average miss"
    return reasons

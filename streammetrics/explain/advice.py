"""The two or three metrics that suit the data."""

from collections.abc import Collection

import numpy as np

from streammetrics.explain.finding import Finding
from streammetrics.explain.profile import Profile
from streammetrics.explain.truths import MAPE_TO_WAPE


def recommendation(profile: Profile, kinds: Collection[str]) -> Finding:
    """`kinds` are those of the findings about this truth and its models."""
    if "outliers" in kinds:
        reasons = {"mae": "outliers sway it far less than rmse"}
    else:
        reasons = {"rmse": "it is in the truth's unit, and no few rows dominate it"}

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
        reasons["mae"] = "it is the typical error"

    *first, last = (f"{name} ({reason})" for name, reason in reasons.items())
    message = f"For {profile.truth}, report {', '.join(first)} and {last}."
    return profile.finding("recommendation", "Metrics that suit this data", message, of_truth=True, metrics=[*reasons])

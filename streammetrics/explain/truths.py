"""Findings about the sizes of the truths, which decide whether percentages mean anything."""

from collections.abc import Iterator

import numpy as np

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, about, rough, share
from streammetrics.explain.histograms import Band
from streammetrics.explain.profile import FEW_ROWS, Profile

MAPE_TO_WAPE = 2
_NEAR_ZERO = 0.1  # of the mean magnitude
_NEAR_ZERO_SHARE = 0.25  # of mape
_OUT_OF_PROPORTION = 1.5
_INFLATED = 0.5  # a percentage error, below which small truths are just predicted less well
_MANY_ZEROS = 0.4
_WIDE = 100  # from the 5th percentile to the 95th
_BANDS = 5
_STEEP = 3  # from the first band to the last


def about_truth(profile: Profile) -> Iterator[Finding]:
    for check in (_zeros, _near_zeros, _wide_range):
        yield from check(profile)


def is_mostly_zero(profile: Profile) -> bool:
    """The median, which mae and wape reward, is then zero for many of the rows."""
    return _MANY_ZEROS * profile.rows <= profile.zero_truths < profile.rows


def _zeros(profile: Profile) -> Iterator[Finding]:
    if not (zeros := profile.zero_truths):
        return
    if np.isnan(profile["wape"]):
        advice = "Use mae, which counts the errors on those rows too."
    elif is_mostly_zero(profile):
        advice = "Use rmse: with so many zeros, mae and wape can favour a forecast of all zeros."
    else:
        advice = "Use wape, which counts the errors on those rows too."
    message = (
        f"{profile.truth} is zero in {counted(zeros, 'row')} ({share(zeros / profile.rows)}), "
        f"so mape is undefined for any result that holds one. {advice}"
    )
    title, alarm = "Zero truths break mape", "mape" in profile.shown
    yield profile.finding("zero_truths", title, message, alarm=alarm, of_truth=True, rows=zeros, n=profile.rows)


def _near_zeros(profile: Profile) -> Iterator[Finding]:
    mape, wape = profile["mape_nonzero"], profile["wape"]
    if profile.rows < FEW_ROWS or not mape >= MAPE_TO_WAPE * wape > 0:
        return
    mean_magnitude = profile["mae"] / wape
    limit = _NEAR_ZERO * mean_magnitude
    rows, carried, detail = np.nan, np.nan, ""
    if profile.histograms:
        rows, carried = profile.histograms.below(limit)
        dominate = carried >= max(_NEAR_ZERO_SHARE, _OUT_OF_PROPORTION * rows)
        their_mape = np.divide(carried * mape, rows)
        if not (dominate and their_mape >= _INFLATED):
            return
        detail = (
            f" About {share(rows)} of the nonzero truths lie within {rough(about(limit))} of zero, "
            f"and make up {share(carried)} of it."
        )
    elif mape < _INFLATED / 2:
        return
    name = "mape_nonzero" if profile.zero_truths else "mape"
    whose = "" if profile.alone else f" for {profile.model}"
    yield profile.finding(
        "near_zero_truths",
        "Truths near zero inflate mape",
        f"Values of {profile.truth} near zero make {name} unreliable: it is {share(mape)}{whose}, "
        f"while wape is {share(wape)}.{detail}",
        alarm=bool(profile.shown & {"mape", name}),
        of_truth=True,
        y_pred=profile.model,
        mape_nonzero=mape,
        wape=wape,
        near_zero=limit,
        share_of_rows=rows,
        share_of_mape=carried,
    )


def _wide_range(profile: Profile) -> Iterator[Finding]:
    histograms = profile.histograms
    if not histograms or profile.rows < FEW_ROWS or not (ends := histograms.positive_range(0.05)):
        return
    low, high = ends
    bands = histograms.bands(_BANDS)
    # Where errors do not grow with the truth, the largest truths decide nothing, and percentages would mislead.
    if high >= _WIDE * low and bands[-1].mae > _STEEP * bands[0].mae:
        message = (
            f"The middle 90% of positive {profile.truth} values run from about {rough(about(low))} to "
            f"{rough(about(high))}. The largest decide rmse, mae and r2, so judge the rest by a relative metric."
        )
        title = "Truths span orders of magnitude"
        yield profile.finding("wide_range", title, message, of_truth=True, percentile_5=low, percentile_95=high)


def by_size(profile: Profile) -> Iterator[Finding]:
    """Where the truth changes sign, its order is not an order of size."""
    histograms = profile.histograms
    if not histograms or histograms.truths.values.min() < 0:
        return
    bands = histograms.bands(_BANDS)
    small, large = bands[0], bands[-1]
    if profile.independent(profile.rows) * min(small.share, large.share) < FEW_ROWS:
        return
    mae_differs, wape_differs = _differ(small.mae, large.mae), _differ(small.wape, large.wape)
    if not (mae_differs or wape_differs):
        return
    smallest = f"up to about {rough(about(small.high, 3))}" if small.high else "zero"
    figure = "percentage" if not mae_differs else "number" if wape_differs else "mae"
    message = (
        f"The smallest truths ({smallest}) are missed by about {_miss(small)} on average, "
        f"and the largest (from about {rough(about(large.low, 3))}) by {_miss(large)}. "
        f"No single {figure} describes both."
    )
    title = "Error depends on the size of the truth"
    yield profile.finding("error_by_size", title, message, bands=[band._asdict() for band in bands])


def _differ(one: float, other: float) -> bool:
    return one > _STEEP * other or other > _STEEP * one


def _miss(band: Band) -> str:
    size = rough(about(band.mae))
    return size if np.isnan(band.wape) else f"{size} ({share(about(band.wape))})"

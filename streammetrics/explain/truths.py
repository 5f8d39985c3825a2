"""Findings about the sizes of the truths, which decide whether percentages mean anything."""

from collections.abc import Iterator

import numpy as np

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, rough, share
from streammetrics.explain.profile import FEW_ROWS, Profile

MAPE_TO_WAPE = 2
_NEAR_ZERO = 0.1  # of the mean magnitude
_NEAR_ZERO_SHARE = 0.25  # of mape
_OUT_OF_PROPORTION = 1.5
_INFLATED = 0.5  # a percentage error, below which small truths are just predicted less well
_WIDE = 100  # from the 5th percentile to the 95th
_BANDS = 5
_STEEP = 3  # from the first band to the last


def about_truth(profile: Profile) -> Iterator[Finding]:
    for check in (_zeros, _near_zeros, _wide_range):
        yield from check(profile)


def _zeros(profile: Profile) -> Iterator[Finding]:
    if not (zeros := profile.zero_truths):
        return
    wape = profile["wape"]
    message = (
        f"{profile.truth} is zero in {counted(zeros, 'row')} ({share(zeros / profile.rows)}), so mape is undefined. "
        f"Use {'mae' if np.isnan(wape) else 'wape'}, which counts the errors on those rows too."
    )
    title, alarm = "Zero truths break mape", "mape" in profile.shown
    yield profile.finding("zero_truths", title, message, alarm=alarm, of_truth=True, rows=zeros, n=profile.rows)


def _near_zeros(profile: Profile) -> Iterator[Finding]:
    mape, wape = profile["mape_nonzero"], profile["wape"]
    if profile.rows < FEW_ROWS or not mape >= MAPE_TO_WAPE * wape > 0:
        return
    limit, rows, carried = _NEAR_ZERO * profile["mae"] / wape, np.nan, np.nan
    detail = ""
    if profile.histograms:
        rows, carried = profile.histograms.below(limit)
        if not carried >= max(_NEAR_ZERO_SHARE, _OUT_OF_PROPORTION * rows, _INFLATED * rows / mape):
            return
        detail = f" The {share(rows)} of truths within {rough(limit)} of zero make up {share(carried)} of it."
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
    ends = profile.histograms.positive_range(0.05) if profile.histograms and profile.rows >= FEW_ROWS else None
    if ends and ends[1] >= _WIDE * ends[0]:
        low, high = ends
        message = (
            f"The middle 90% of positive {profile.truth} values run from about {rough(low)} to {rough(high)}. "
            "The largest decide rmse, mae and r2, so judge the rest by a relative metric."
        )
        title = "Truths span orders of magnitude"
        yield profile.finding("wide_range", title, message, of_truth=True, percentile_5=low, percentile_95=high)


def by_size(profile: Profile) -> Iterator[Finding]:
    """Where the truth changes sign, its order is not an order of size."""
    histograms = profile.histograms
    if not histograms or histograms.truths.min() < 0:
        return
    bands = histograms.bands(_BANDS)
    small, large = bands[0], bands[-1]
    if profile.independent(profile.rows) * min(small.share, large.share) < FEW_ROWS:
        return
    if not any(a > _STEEP * b or b > _STEEP * a for a, b in ((small.mae, large.mae), (small.wape, large.wape))):
        return
    misses = [rough(band.mae) + ("" if np.isnan(band.wape) else f" ({share(band.wape)})") for band in (small, large)]
    message = (
        f"The smallest truths (up to {rough(small.high)}) are missed by about {misses[0]} on average, and the largest "
        f"(from {rough(large.low)}) by {misses[1]}. No one number describes both."
    )
    title = "Error depends on the size of the truth"
    yield profile.finding("error_by_size", title, message, bands=[band._asdict() for band in bands])

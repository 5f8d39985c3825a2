"""Figures from one pair's histograms."""

import altair as alt
import numpy as np

from streammetrics.explain.finding import about, rough, share
from streammetrics.explain.histograms import Band, Histograms, quantiles
from streammetrics.explain.profile import Profile
from streammetrics.metrics.calculation import Values
from streammetrics.output.report.cells import Cell
from streammetrics.output.report.drawing import COLOURS, Figure, axis, chart, draw, records, rule
from streammetrics.output.report.listing import Listing, Row, bar

BLUE, ORANGE = COLOURS[:2]
_BARS, _CELLS, _BANDS = 51, 44, 6
_POINTS = 1 << 20  # among which the joint histogram's weight is spread
_SKEWED = 40  # from the 5th percentile to the 95th, beyond which a linear axis crowds most rows into a corner
_GOLDEN = (5**0.5 - 1) / 2


def figures(profile: Profile, histograms: Histograms) -> list[Figure | Listing]:
    residuals = _residuals(histograms)
    step = (histograms.truths.highs - histograms.truths.lows).min()
    if step >= 3 * profile.truth_spread:
        cause = "varies too little, for its size, to be told apart in the histogram"
        caption = f"Not drawn: the truth {cause if profile.truth_spread else 'is constant'}."
        return [residuals, Figure("Predicted against actual, and error by size of truth", caption)]
    bands = histograms.bands(_BANDS)
    return [residuals, _density(profile, histograms, step), *(_by_size(bands, name) for name in ("mae", "wape"))]


def _residuals(histograms: Histograms) -> Figure:
    errors, weights, title = histograms.errors.values, histograms.error_weights, "Residual distribution"
    if not errors.any():
        return Figure(title, "Not drawn: every residual is zero.")
    low, first, last, high = quantiles(errors, weights, [0.005, 0.05, 0.95, 0.995])
    # Far outliers would squeeze all else into one bar. Zero stays in view, so that a bias shows.
    reach = 2 * (last - first) or np.inf
    low, high = min(max(low, first - reach), 0), max(min(high, last + reach), 0)
    width = (high - low or np.abs(errors).max()) / _BARS
    edges = (np.arange(np.floor(low / width) - 2, np.ceil(high / width) + 2) + 0.5) * width
    # Each bin's weight is spread over its width, or the two grids would beat against each other.
    order = np.argsort(errors)
    ends = np.column_stack([histograms.errors.lows, histograms.errors.highs])[order]
    up_to_high = weights[order].cumsum()
    up_to_ends = np.column_stack([up_to_high - weights[order], up_to_high])
    heights = np.diff(np.interp(edges, ends.ravel(), up_to_ends.ravel()))
    bars = chart().mark_rect(color=BLUE, stroke="var(--page)", strokeWidth=0.5)
    bars = bars.encode(
        alt.X("low:Q", title="prediction − truth", axis=axis(edges), scale=alt.Scale(nice=False)),
        alt.X2("high"),
        alt.Y("share:Q", title="share of rows", axis=axis(heights, percent=True)),
        y2=alt.datum(0),
    )
    caption = (
        "Right of the dashed line, the model predicts too much. "
        f"90% lie from about {rough(about(first))} to {rough(about(last))}."
    )
    svg = draw(bars + rule(ORANGE, x=0), records(low=edges[:-1], high=edges[1:], share=heights))
    return Figure(title, caption + _outside(1 - heights.sum()), svg)


def _density(profile: Profile, histograms: Histograms, step: float) -> Figure:
    truths, predictions, weights = _points(histograms)
    span = histograms.positive_range(0.05)
    logarithmic = (
        span is not None and span[1] > _SKEWED * span[0] and weights[(truths <= 0) | (predictions <= 0)].sum() < 0.02
    )
    if logarithmic:
        kept = (truths > 0) & (predictions > 0)
        truths, predictions, weights = np.log(truths[kept]), np.log(predictions[kept]), weights[kept]
    of_truths = quantiles(truths, weights, [0.002, 0.998])
    lowest, low, high, highest = quantiles(predictions, weights, [0.002, 0.05, 0.95, 0.998])
    # A few wild predictions must not shrink the rest to a dot.
    inner = np.append(of_truths, [low, high])
    reach = np.ptp(inner) / 4
    ends = np.append(of_truths, [lowest, highest]).clip(inner.min() - reach, inner.max() + reach)
    margin = (np.ptp(ends) or profile.truth_spread) / _CELLS
    edges = np.linspace(ends.min() - margin, ends.max() + margin, _CELLS + 1)
    grid = np.histogram2d(truths, predictions, [edges, edges], weights=weights)[0]
    edges = np.exp(edges) if logarithmic else edges
    across, up = np.nonzero(grid > 1e-5 * grid.max())
    scale = alt.Scale(type="log" if logarithmic else "linear", domain=edges[[0, -1]].tolist(), nice=False, zero=False)
    ticks, suffix = axis(edges), " (log scale)" if logarithmic else ""
    if logarithmic:
        powers = np.arange(np.ceil(np.log10(edges[0])), np.log10(edges[-1]))
        ticks = alt.Axis(values=(10 ** powers[:: len(powers) // 6 + 1]).tolist(), format=",~g")
    cells = (
        chart()
        .mark_rect(color=BLUE)
        .encode(
            alt.X("x:Q", title=f"actual{suffix}", scale=scale, axis=ticks),
            alt.X2("x2"),
            alt.Y("y:Q", title=f"predicted{suffix}", scale=scale, axis=ticks),
            alt.Y2("y2"),
            opacity=alt.Opacity("strength:Q", scale=None),
        )
    )
    diagonal = rule(ORANGE, x=edges[0], y=edges[0], x2=edges[-1], y2=edges[-1])
    columns = {"x": edges[across], "x2": edges[across + 1], "y": edges[up], "y2": edges[up + 1]}
    caption = "Stronger cells hold more rows. Perfect predictions lie on the dashed line." + _outside(1 - grid.sum())
    if step > 0.25 * profile.truth_spread:
        caption += f" Truths of this size are kept only in steps of {rough(step)}, so the picture is blurred."
    strength = np.round(0.1 + 0.9 * (grid[across, up] / grid.max()) ** 0.45, 2)
    return Figure("Predicted against actual", caption, draw(cells + diagonal, records(**columns, strength=strength)))


def _points(histograms: Histograms) -> tuple[Values, Values, Values]:
    """Truths, predictions and weights that cover each cell evenly, on a golden-ratio lattice."""
    each = int(np.clip(_POINTS // len(histograms.truth_weights), 1, 2048))
    steps = np.arange(each) + 0.5
    truths, errors = (
        (bins.lows[:, None] + (bins.highs - bins.lows)[:, None] * offsets).ravel()
        for bins, offsets in ((histograms.truths, steps / each), (histograms.truth_errors, steps * _GOLDEN % 1))
    )
    return truths, truths + errors, histograms.truth_weights.repeat(each) / each


def _by_size(bands: list[Band], name: str) -> Listing:
    percent = name == "wape"
    values = np.array([band.wape if percent else band.mae for band in bands])
    rows = []
    for band, value in zip(bands, values, strict=True):
        ends = dict.fromkeys(rough(about(end, 3)) for end in (band.low, band.high))
        text = share(about(value)) if percent else rough(about(value))
        cells = [Cell(" to ".join(ends)), Cell(text), Cell(share(band.share))]
        rows.append(Row(cells, bar(value / np.nanmax(values, initial=0))))
    title = f"{'Percentage' if percent else 'Absolute'} error by size of truth"
    caption = "Absolute error as a share of the truth." if percent else "The average miss."
    caption += " Approximate." + (" It is undefined where every truth is zero." if np.isnan(values).any() else "")
    return Listing(title, ["truth", name, "rows"], picture="", caption=caption).filled(rows)


def _outside(weight: float) -> str:
    return f" {share(weight)} of rows lie beyond the axes." if weight > 1e-4 else ""

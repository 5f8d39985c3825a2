"""Whether probabilistic forecasts keep their word: what they state, against what was observed."""

import altair as alt
import numpy as np

from streammetrics.metrics.definition import Metric
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import intervals_on_offer, levels_on_offer
from streammetrics.output.report.cells import Cell, MetricCells
from streammetrics.output.report.drawing import COLOURS, GREY, Figure, Key, chart, draw, records, rule
from streammetrics.output.report.lineup import Lineup, aim_of, values_of
from streammetrics.output.report.listing import Listing, Row
from streammetrics.output.report.trends import of_all_rows
from streammetrics.views.plan import can_give
from streammetrics.views.scores import Scores

_OVER_TIME = (0.8, 0.95)  # the intervals nearest to these are drawn over time


def figures(scores: Scores, lineup: Lineup) -> list[Figure | Listing]:
    spec = scores.state.spec
    if not spec.is_probabilistic:
        return []
    quantiles = _held(scores, [f"calibration@{level}" for level in levels_on_offer(spec)])
    intervals = _held(scores, [f"coverage@{percent:g}%" for percent in intervals_on_offer(spec)])
    if not (quantiles or intervals):
        return []
    overall = scores.overall(metrics=tuple(each.name for each in (*quantiles, *intervals)))
    found: list[Figure | Listing] = [_of_quantiles(overall, lineup, quantiles)] if quantiles else []
    if intervals:
        stated = np.array([aim_of(each) for each in intervals])
        nearest = sorted({int(np.abs(stated - level).argmin()) for level in _OVER_TIME})
        found += [
            _of_intervals(overall, lineup, intervals),
            *of_all_rows(scores, lineup, [intervals[i] for i in nearest]),
        ]
    return found


def _held(scores: Scores, names: list[str]) -> list[Metric]:
    metrics = (metric(name, scores.state.spec) for name in names)
    return [each for each in metrics if can_give(scores.state, each)]


def _of_quantiles(overall: Scores, lineup: Lineup, quantiles: list[Metric]) -> Figure:
    title, places = "Calibration of the quantiles", lineup.order[: len(COLOURS)]
    stated, observed = [aim_of(each) for each in quantiles], np.array([values_of(overall, each) for each in quantiles])
    if np.isnan(observed).all():
        return Figure(title, "Not drawn: it is undefined, as the notes explain.")
    legend = [Key(lineup.names[place], colour) for place, colour in zip(places, COLOURS, strict=False)]
    rows = []
    for place, key in reversed(list(zip(places, legend, strict=True))):
        rows += [row | {"colour": key.colour} for row in records(stated=stated, observed=observed[:, place])]
    scale, ticks = alt.Scale(domain=[0, 1]), alt.Axis(format="%")
    base = chart().encode(
        alt.X("stated:Q", title="stated level", scale=scale, axis=ticks),
        alt.Y("observed:Q", title="truths at or below the quantile", scale=scale, axis=ticks),
        alt.Color("colour:N", scale=None),
    )
    layers = base.mark_line(strokeWidth=1.5) + base.mark_circle(size=36, opacity=1) + rule(GREY, x=0, y=0, x2=1, y2=1)
    caption = (
        "A calibrated forecast lies on the dashed line. A flatter one is too sure of itself, and one above it runs "
        "high. Tied truths, such as zeros, raise the points too."
    )
    return Figure(title, caption, draw(layers, rows), legend if len(legend) > 1 else ())


def _of_intervals(overall: Scores, lineup: Lineup, intervals: list[Metric]) -> Listing:
    places, rows = lineup.order[: len(COLOURS)], []
    for each in intervals:
        column = MetricCells(overall, each)
        rows.append(Row([Cell(each.argument), *map(column.cell, places)]))
    header = ["interval", *(lineup.names[place] for place in places)]
    caption = "The share of truths inside each central interval, ends included."
    return Listing("Coverage of the intervals", header, caption=caption).filled(rows)

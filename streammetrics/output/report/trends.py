"""Figures of metrics over time, summed over all keys."""

import math

import altair as alt
import numpy as np
import polars as pl

from streammetrics.explain.profile import measure
from streammetrics.metrics.definition import HIGHER
from streammetrics.metrics.names import metric
from streammetrics.output.report.drawing import COLOURS, Figure, axis, chart, draw
from streammetrics.views.grouping import Grouping, as_times
from streammetrics.views.periods import Period
from streammetrics.views.scores import Scores
from streammetrics.views.selection import select

_MOST_POINTS = 400


def over_time(scores: Scores, names: list[str], models: list[str]) -> list[Figure]:
    """A figure for each metric, with a line for each of the first pairs in view, which `models` names."""
    spec, window, pairs = scores.state.spec, scores.view.window, len(scores.plan.models)
    if not spec.time:
        return []
    every = scores.plan.grouping.every or spec.every
    table = select(scores.state, Period.of(scores.state, scores.view), Grouping((), spec.time, every), window).table
    table = table.take(np.flatnonzero(table.keys.to_series().is_not_null().to_numpy()))
    if (buckets := table.height) < 2:
        return []
    caption = f"Each point covers {f'the {window} up to the end of ' if window else ''}one {every} bucket."
    if (step := math.ceil(buckets / _MOST_POINTS)) > 1:
        if window:  # windows overlap, so they cannot be added up
            table = table.take(np.arange((buckets - 1) % step, buckets, step))
            caption += f" One in {step:,} is drawn."
        else:
            table = table.rekeyed(table.keys[np.arange(buckets) // step * step])
            caption = f"Each point covers {step:,} buckets of {every}."
    # As clock times on a UTC scale, so that the zone of this machine plays no part.
    times = as_times(table.keys.to_series()).dt.replace_time_zone(None).dt.epoch("ms").cast(pl.Float64).to_numpy()
    figures = []
    for name, flat in measure(scores, table, names).items():
        values = flat.reshape(-1, pairs)[:, : len(models)].ravel()
        if np.isnan(values).all():
            continue
        lines = chart().mark_line(strokeWidth=1.6, point={"size": 14} if len(times) <= 60 else False)
        scale = alt.Scale(zero=metric(name).definition.better != HIGHER)  # a score near 1 would look flat
        legend = alt.Legend(title=None) if len(models) > 1 else None
        lines = lines.encode(
            alt.X("time:T", title=None, scale=alt.Scale(type="utc"), axis=alt.Axis(tickCount=5, grid=False)),
            alt.Y("value:Q", title=None, axis=axis(values, metric(name).percent), scale=scale),
            alt.Color("model:N", scale=alt.Scale(domain=models, range=list(COLOURS)), legend=legend),
        )
        svg = draw(lines, 220, time=times.repeat(len(models)), value=values, model=models * len(times))
        figures.append(Figure(f"{name} over time", caption, svg))
    return figures

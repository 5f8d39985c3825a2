"""Figures that set models side by side, and against the baseline."""

from typing import Any

import altair as alt
import numpy as np

from streammetrics.metrics.names import metric
from streammetrics.output.report.drawing import COLOURS, Figure, axis, chart, draw, rule
from streammetrics.views.scores import Scores

_AGAINST_BASELINE = {
    "mae_diff": (0, "Difference in mae from the baseline"),
    "relative_mae": (1, "mae as a multiple of the baseline's"),
}


def compared(overall: Scores, names: list[str], models: list[str]) -> list[Figure]:
    figures = []
    if overall.state.spec.baseline:
        paired = overall.with_view(metrics=tuple(_AGAINST_BASELINE), reference=None)
        for name, (even, title) in _AGAINST_BASELINE.items():
            figures += _dots(paired, name, models, title, "Left of the dashed line beats the baseline.", even)
    # Different outputs have different units, and are not rivals.
    if len(models) > 1 and len(set(overall.state.spec.y_true)) == 1:
        for name in names:
            if name not in _AGAINST_BASELINE:
                figures += _dots(
                    overall, name, models, f"{name} by model", f"Better: {metric(name).definition.better}."
                )
    return figures


def _dots(
    scores: Scores, name: str, models: list[str], title: str, caption: str, even: int | None = None
) -> list[Figure]:
    frame = scores.frame.head(len(models))
    columns = scores.plan.with_bounds(scores.plan.columns[name])
    value, low, high = (frame[column.name].to_numpy() for column in (columns * 3)[:3])
    if np.isnan(value).all():
        return []
    if scores.plan.level and len(columns) > 1:
        caption += f" Lines are {100 * scores.plan.level:g}% intervals."
    base = chart().encode(
        alt.Y("model:N", title=None, sort=None, axis=alt.Axis(ticks=False, labelPadding=8, labelLimit=170, grid=True)),
        alt.Color("model:N", scale=alt.Scale(domain=models, range=list(COLOURS)), legend=None),
    )
    along: dict[str, Any] = {
        "title": None,
        "scale": alt.Scale(zero=False, padding=16),
        "axis": axis(value, metric(name).percent),
    }
    layers = base.mark_rule(strokeWidth=2.5).encode(alt.X("low:Q", **along), alt.X2("high"))
    layers += base.mark_circle(size=60, opacity=1).encode(alt.X("value:Q", **along))
    if even is not None:
        layers += rule(x=even)
    return [Figure(title, caption, draw(layers, 44 + 30 * len(models), model=models, value=value, low=low, high=high))]

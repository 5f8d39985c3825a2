"""Lines over time. Where a bucket has no value, the line has a gap."""

from typing import Any, NamedTuple

import altair as alt
import numpy as np
from markupsafe import Markup

from streammetrics.metrics.calculation import Values
from streammetrics.metrics.definition import LOWER, NEARER_ZERO, Metric
from streammetrics.options.spans import DAY, Span
from streammetrics.output.report.drawing import ALARM, GREY, Key, axis, chart, draw, records, rule

_TICKS = 4
_DOTTED = 45  # a line of more points is drawn without their dots
_SPARK_WIDTH, _SPARK_HEIGHT = 99, 24


class Line(NamedTuple):
    key: Key
    times: Values
    values: Values
    low: Values | None = None
    high: Values | None = None


def over_time(
    lines: list[Line],
    metric: Metric,
    every: Span,
    level: float = np.nan,
    ringed: tuple[float, float] | None = None,
    size: tuple[int, int] = (440, 220),
) -> Markup:
    """`level` is a value to rule across the chart, and `ringed` the time and value of a point to draw attention to."""
    times, values = np.concatenate([line.times for line in lines]), np.concatenate([line.values for line in lines])
    across = alt.X("time:T", title=None, scale=alt.Scale(type="utc", padding=8), axis=_time_axis(times, every))
    scale = alt.Scale(zero=metric.definition.better in (LOWER, NEARER_ZERO))  # a score near 1 would look flat
    up: dict[str, Any] = {"title": None, "axis": axis(values, metric.percent), "scale": scale}
    rows, layers = [], []
    for number, line in reversed(list(enumerate(lines))):  # the first lies on top
        rows += [row | {"line": number} for row in _points(line)]
        own, colour = chart().transform_filter(f"datum.line == {number}").encode(across), line.key.colour
        if line.low is not None:
            layers.append(own.mark_area(color=colour, opacity=0.16).encode(alt.Y("low:Q", **up), alt.Y2("high")))
        own = own.encode(alt.Y("value:Q", **up))
        layers.append(own.mark_line(color=colour, strokeWidth=1.7, strokeDash=[4, 3] if line.key.dashed else [1, 0]))
        layers.append(own.transform_filter("datum.dot").mark_circle(color=colour, size=16, opacity=1))
    if np.isfinite(level):
        layers.append(rule(GREY, y=level))
    if ringed:
        rows.append({"time": ringed[0], "value": ringed[1], "line": None})
        ring = chart().transform_filter("datum.line === null").mark_point(color=ALARM, size=130, opacity=1)
        layers.append(ring.encode(across, alt.Y("value:Q", **up)))
    return draw(alt.layer(*layers), rows, *size)


def sparkline(times: Values, values: Values, first: float, last: float) -> Markup:
    """A line as small as a word, on a scale of its own that includes zero. There may be thousands of these."""
    known = np.isfinite(values)
    if not known.any():
        return Markup()
    low, high = min(values[known].min(), 0), max(values[known].max(), 0)
    across = np.rint(_SPARK_WIDTH * (times - first) / (last - first or 1))
    down = np.rint(_SPARK_HEIGHT * (high - values) / (high - low or 1))
    # Each run starts with a step of no length, which shows a lone point as a dot.
    starts = known & ~np.append(False, known[:-1])
    points = zip(across[known].tolist(), down[known].tolist(), starts[known].tolist(), strict=True)
    path = "".join(f"M{x:.0f} {y:.0f}h0L{x:.0f} {y:.0f}" if start else f" {x:.0f} {y:.0f}" for x, y, start in points)
    return Markup(f'<svg><path d="{path}"/></svg>')


def _points(line: Line) -> list[dict[str, Any]]:
    known = np.pad(np.isfinite(line.values), 1)
    alone = ~known[:-2] & ~known[2:]
    dots = alone | (len(line.times) <= _DOTTED and not line.key.dashed)
    bounds = {} if line.low is None else {"low": line.low, "high": line.high}
    return records(time=line.times, value=line.values, dot=dots, **bounds)


def _time_axis(times: Values, every: Span) -> alt.Axis:
    """Its ticks lie on buckets, about evenly apart."""
    times = np.unique(times)
    ticks = np.unique(times[times.searchsorted(np.linspace(times[0], times[-1], _TICKS)).clip(max=len(times) - 1)])
    days = (times[-1] - times[0]) / 1000 / DAY
    if every.unit == "mo" or days > 300:
        pattern = "%b %Y"
    else:
        pattern = "%-d %b %H:%M" if every.seconds < DAY and days < 10 else "%-d %b"
    return alt.Axis(values=ticks.tolist(), format=pattern, grid=False, labelOverlap=True, labelSeparation=8)

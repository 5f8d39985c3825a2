"""One metric as an Altair chart, for a notebook."""

from typing import Any

import altair as alt
import numpy as np

from streammetrics.errors import OptionError
from streammetrics.metrics.names import metric
from streammetrics.output.report.drawing import axis, records
from streammetrics.output.report.lineup import Lineup, badness
from streammetrics.output.report.regrouping import Timeline
from streammetrics.statistics.table import group
from streammetrics.views.scores import Scores
from streammetrics.views.wording import key_value

_MOST_LINES, _MOST_GROUPS = 10, 40
_WIDTH = 520


@np.errstate(all="ignore")
def plot(scores: Scores, metric_name: str | None = None) -> alt.LayerChart:
    """Over time if the result has buckets, else by group, else by model. Of too many groups, the worst are drawn."""
    if metric_name is not None and not isinstance(metric_name, str):
        raise OptionError("`metric` is the name of one metric, such as 'mae'.")
    name = metric(metric_name, scores.state.spec).name if metric_name else Lineup.of(scores).lead.name
    scores = scores.with_view(metrics=(name,), reference=None)
    lineup, grouping = Lineup.of(scores), scores.plan.grouping
    columns = scores.plan.with_bounds(scores.plan.columns[name])
    numbers = {
        field: scores.frame[own.name].to_numpy() for field, own in zip(("value", "low", "high"), columns, strict=False)
    }

    most = max(_MOST_LINES // len(lineup.names), 1) if grouping.time else _MOST_GROUPS
    series, of_all = _series(scores, lineup, most)
    rows, timeline = [], Timeline.of(scores) if grouping.time else None
    for (keys, model), own in series.items():
        if timeline:
            times, *values = timeline.line(own, *numbers.values())
            points = records(time=times, **dict(zip(numbers, values, strict=True)))
        else:
            points = records(**{field: values[own] for field, values in numbers.items()})
        several = [model] if len(lineup.names) > 1 or not keys else []
        rows += [
            point | {"group": keys, "model": model, "series": " / ".join(filter(None, [keys, *several]))}
            for point in points
        ]

    base = alt.Chart(alt.InlineData(values=rows))
    along: dict[str, Any] = {"title": name, "axis": axis(numbers["value"], lineup.lead.percent)}
    tooltip = ["series:N", *(alt.Tooltip(f"{field}:Q", format=".6~g") for field in numbers)]
    if grouping.time:
        layers = _over_time(base, along, tooltip, "low" in numbers, grouping.time)
    else:
        layers = _side_by_side(base, along, tooltip, "low" in numbers, grouping.by, len(lineup.names))
    remarks = [f"{100 * scores.plan.level:g}% intervals"] if scores.plan.level and "low" in numbers else []
    if of_all > most:
        remarks.append(f"the worst {most} of {of_all:,} groups")
    title = alt.Title(f"{name} by {', '.join(grouping.words) or 'model'}", subtitle="; ".join(remarks), anchor="start")
    chart: Any = alt.layer(*layers, title=title, width=_WIDTH)
    return chart  # type: ignore[no-any-return]


def _series(scores: Scores, lineup: Lineup, most: int) -> tuple[dict[tuple[str, str], Any], int]:
    """The rows of the frame for each group and model to draw, and how many groups there are."""
    by, models = scores.plan.grouping.by, len(lineup.names)
    if not by:
        return {("", lineup.names[place]): lineup.rows_of(scores, place) for place in lineup.order}, 1
    numbers, keys = group([scores.frame.select(by).gather_every(models)])
    chosen = np.arange(keys.height)
    if keys.height > most:
        pooled = scores.with_view(every="all", window=None) if scores.plan.grouping.time else scores
        losses = badness(lineup.lead, pooled.frame[lineup.lead.name].to_numpy()[lineup.first :: models])
        chosen = np.argsort(-losses, kind="stable")[:most]
    series: dict[tuple[str, str], Any] = {}
    for number in chosen.tolist():
        name, buckets = " / ".join(map(key_value, keys.row(number))), np.flatnonzero(numbers == number)
        series |= {(name, lineup.names[place]): buckets * models + place for place in lineup.order}
    return series, keys.height


def _over_time(base: alt.Chart, along: dict[str, Any], tooltip: list[Any], intervals: bool, time: str) -> list[Any]:
    base = base.encode(
        alt.X("time:T", title=time, scale=alt.Scale(type="utc")),
        alt.Color("series:N", title=None, sort=None, legend=alt.Legend(labelLimit=0, symbolOpacity=1)),
    )
    bands = [base.mark_area(opacity=0.15).encode(alt.Y("low:Q", **along), alt.Y2("high"))] if intervals else []
    when = alt.Tooltip("time:T", title=time, timeUnit="utcyearmonthdatehoursminutes")
    return [*bands, base.mark_line(point={"size": 16}).encode(alt.Y("value:Q", **along), tooltip=[when, *tooltip])]


def _side_by_side(
    base: alt.Chart, along: dict[str, Any], tooltip: list[Any], intervals: bool, by: tuple[str, ...], models: int
) -> list[Any]:
    labels = alt.Axis(labelLimit=0, grid=True)
    base = base.encode(alt.Y("group:N" if by else "model:N", title=" / ".join(by) or None, sort=None, axis=labels))
    if by and models > 1:
        colour = alt.Color("model:N", title=None, sort=None, legend=alt.Legend(labelLimit=0))
        base = base.encode(colour, alt.YOffset("model:N", sort=None))
    along = along | {"scale": alt.Scale(zero=False, padding=16)}
    whiskers = [base.mark_rule(strokeWidth=2).encode(alt.X("low:Q", **along), alt.X2("high"))] if intervals else []
    return [*whiskers, base.mark_circle(size=70, opacity=1).encode(alt.X("value:Q", **along), tooltip=tooltip)]

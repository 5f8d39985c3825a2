"""Figures of metrics over time: over all keys, and for the segments that most need a look."""

import itertools
import math

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.explain.finding import period_name
from streammetrics.explain.periods import in_time_order, rises
from streammetrics.explain.profile import FEW_ROWS
from streammetrics.explain.segments import can_be_judged
from streammetrics.metrics.definition import Metric
from streammetrics.output.report.breakdowns import Breakdown, Trends, points_for
from streammetrics.output.report.cells import MetricCells
from streammetrics.output.report.drawing import COLOURS, GREY, Figure, Key
from streammetrics.output.report.lines import Line, over_time
from streammetrics.output.report.lineup import Lineup, aim_of, badness, baseline_values, values_of
from streammetrics.output.report.regrouping import (
    Timeline,
    bucket_for,
    finest_bucket,
    has_intervals,
    has_second_stage,
    regrouped,
    unit_of,
)
from streammetrics.statistics.table import group
from streammetrics.views.grouping import Grouping
from streammetrics.views.plan import ColumnRole
from streammetrics.views.scores import Scores

_MOST_POINTS, _MOST_SEGMENT_POINTS = 400, 120
_SEGMENTS = 6


def of_all_rows(scores: Scores, lineup: Lineup, metrics: list[Metric]) -> list[Figure]:
    """A figure for each metric, with a line for each of the first models."""
    window = scores.view.window
    every = finest_bucket(scores) if window or has_second_stage(scores) else bucket_for(scores, _MOST_POINTS)
    if not every:
        return []
    own = regrouped(scores, (), every, window=window, metrics=tuple(each.name for each in metrics), reference=None)
    caption = (
        f"Each point covers {f'the {window} up to the end of ' if window else ''}one {own.plan.grouping.words[-1]}."
    )
    # Windows, averages and totals cannot be joined into fewer.
    step = math.ceil(own.frame[own.plan.grouping.names[0]].drop_nulls().n_unique() / _MOST_POINTS)
    if step > 1:
        caption += f" One in {step:,} is drawn."
    figures = (_of_metric(own, lineup, each, has_intervals(own, scores), step, caption) for each in metrics)
    return [figure for figure in figures if figure]


def _of_metric(own: Scores, lineup: Lineup, metric: Metric, intervals: bool, step: int, caption: str) -> Figure | None:
    timeline, values, every = Timeline.of(own), values_of(own, metric), own.plan.grouping.every
    assert every
    places, first_rows = lineup.order[: len(COLOURS)], lineup.rows_of(own, lineup.first)
    if np.isnan(values[~np.isnan(timeline.times)]).all():
        return None
    columns = own.plan.with_bounds(own.plan.columns[metric.name]) if intervals and len(places) == 1 else []
    bounds = [own.frame[column.name].to_numpy() for column in columns[1:]]
    if bounds and own.plan.level:
        caption += f" The band is the {100 * own.plan.level:g}% interval."
    lines = [
        Line(Key(lineup.names[place], colour), *timeline.line(lineup.rows_of(own, place), values, *bounds))
        for place, colour in zip(places, COLOURS, strict=False)
    ]
    baselines = baseline_values(own, metric)
    if baselines is not None and (lineup.ranked or len(places) == 1):
        key = Key(f"{own.plan.models[0].baseline} (baseline)", GREY, dashed=True)
        lines.append(Line(key, *timeline.line(first_rows, baselines)))
    lines = [_thinned(line, step) for line in lines]
    legend, ringed = [line.key for line in lines], None
    reference = lineup.overall.plan.column(metric, ColumnRole.REFERENCE)
    if np.isfinite(level := aim_of(metric)):
        caption += " The level line is the stated share."
    elif reference and len(places) == 1 and np.isfinite(level := lineup.overall.frame[reference.name].to_numpy()[0]):
        caption += " The level line is the reference."
    if metric.name == lineup.lead.name and not np.isnan(losses := badness(metric, lines[0].values)).all():
        worst = np.nanargmax(losses)
        ringed = lines[0].times[worst], lines[0].values[worst]
        caption += " The ring marks the worst."
    svg = over_time(lines, metric, every, level, ringed)
    return Figure(f"{metric.name} over time", caption, svg, legend if len(legend) > 1 else ())


def _thinned(line: Line, step: int) -> Line:
    """One point in every few, and every gap."""
    kept = (np.arange(len(line.times))[::-1] % step == 0) | np.isnan(line.values)
    return Line(line.key, *(column[kept] for column in line[1:] if isinstance(column, np.ndarray)))


def of_segments(scores: Scores, breakdowns: list[Breakdown]) -> list[Figure]:
    """Those whose error rose come first, then those that stand out, then the worst. Coarser keys come before finer."""
    breakdowns = [each for each in breakdowns if len(each.rows) > 1]
    if not (breakdowns and bucket_for(scores, _MOST_SEGMENT_POINTS)):
        return []
    risen = {(own, place): since for own in breakdowns for place, since in _risen(scores, own).items()}
    chosen = list(risen)[: _SEGMENTS // 2]
    for lists in zip(*map(_candidates, breakdowns), strict=True):
        chosen += filter(None, itertools.chain(*itertools.zip_longest(*lists)))
    chosen = list(dict.fromkeys(chosen))[:_SEGMENTS]

    if not chosen:
        return []
    counts = np.array([own.counts[place] for own, place in chosen])
    lineup, every = breakdowns[0].lineup, bucket_for(scores, points_for(counts, _MOST_SEGMENT_POINTS))
    assert every
    lead, trends = lineup.lead, {own: Trends(own, every) for own in {own for own, _ in chosen}}
    pooled = regrouped(scores, (), every, metrics=(lead.name,), reference=None)
    points = Timeline.of(pooled).line(lineup.rows_of(pooled, lineup.first), values_of(pooled, lead))
    all_rows, figures = Line(Key("all rows", GREY, dashed=True), *points), []
    for own, place in chosen:
        line = Line(Key("", COLOURS[0]), *trends[own].line(own.rows[place]))
        if np.isnan(line.values).all():
            continue
        size = counted(own.counts[place], unit_of(scores))
        total = MetricCells(own.scores, lead).spell(own.values[place])
        caption = f"{lead.name} {total} on {size}, drawn by {pooled.plan.grouping.words[-1]}."
        if (own, place) in risen:
            caption += f" Its error has been up since {risen[own, place]}."
        title = ", ".join(f"{name}={text}" for name, text in own.keys(place).items())
        figures.append(Figure(title, caption, over_time([line, all_rows], lead, every, size=(330, 160))))
    return figures


def _candidates(breakdown: Breakdown) -> list[list[tuple[Breakdown, int]]]:
    """The worst of those that stand out, of those with enough rows to judge, and of all."""
    worst = breakdown.worst_first
    tiers = (breakdown.alarming, breakdown.counts >= FEW_ROWS, breakdown.counts > 0)
    return [[(breakdown, place) for place in worst[among[worst]][:_SEGMENTS].tolist()] for among in tiers]


def _risen(scores: Scores, breakdown: Breakdown) -> dict[int, str]:
    """The places of the segments whose error rose most steeply, and since when."""
    by, every = breakdown.scores.plan.grouping.by, finest_bucket(scores)
    if not (every and breakdown.profile and can_be_judged(scores)):
        return {}
    found = rises(in_time_order(scores, Grouping(by, scores.state.spec.time, every)), breakdown.profile)[:_SEGMENTS]
    if not found:
        return {}
    keys = breakdown.scores.selection.table.keys
    places = group([keys, pl.concat([rise.keys for rise in found])])[0][keys.height :]
    return {int(place): period_name(rise.since, every) for place, rise in zip(places, found, strict=True)}

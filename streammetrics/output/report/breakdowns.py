"""Each segment's and each period's totals, worst first."""

import functools
from dataclasses import replace

import numpy as np
from markupsafe import Markup

from streammetrics.errors import counted
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.explain.segments import can_be_judged, segments_of
from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.definition import Metric
from streammetrics.metrics.names import DIFF, metric
from streammetrics.options.spans import Span
from streammetrics.output.document import Document
from streammetrics.output.report.cells import BAD, Detail
from streammetrics.output.report.lines import sparkline
from streammetrics.output.report.lineup import Lineup, badness, has_chosen_metrics, values_of
from streammetrics.output.report.listing import LONGEST_TEXT, Listing, bar
from streammetrics.output.report.regrouping import Timeline, bucket_for, has_intervals, has_second_stage, regrouped
from streammetrics.output.report.results import MOST_RESULTS, ResultsTable
from streammetrics.statistics.table import group
from streammetrics.text import shortened
from streammetrics.views.plan import can_give
from streammetrics.views.scores import Scores
from streammetrics.views.wording import series_of_words

_SPARK_POINTS, _ROWS_TO_A_POINT = 36, 10
_MOST_MODELS, _MOST_ROWS = 3, 2 * MOST_RESULTS


class Breakdown:
    """The rows in view by some keys, or by time. A group is known by its place in their order."""

    def __init__(
        self, scores: Scores, lineup: Lineup, profile: Profile | None, by: tuple[str, ...], every: Span | None = None
    ):
        """Groups are ranked for the first model. Without its `profile`, none is said to stand out."""
        self.asked, self.lineup, self.profile = scores, lineup, profile
        metrics = _telling_metrics(scores, lineup)
        self.scores = regrouped(scores, by, every, metrics=tuple(each.name for each in metrics))
        bounded = _lead_and_difference(metrics) if has_intervals(self.scores, scores) else []
        self.results = ResultsTable(self.scores, lineup, metrics, bounded)
        self.rows = lineup.rows_of(self.scores, lineup.first)
        self.values = values_of(self.scores, lineup.lead)[self.rows]
        self.counts = self.scores.frame["n"].to_numpy()[self.rows]
        self._losses = badness(lineup.lead, self.values)
        self.is_ranked = not np.isnan(self._losses).all()

    @property
    def height(self) -> int:
        """The most groups that it would list."""
        return min(len(self.rows), MOST_RESULTS)

    @property
    def words(self) -> str:
        return series_of_words(self.scores.plan.grouping.words)

    @functools.cached_property
    def worst_first(self) -> Ints:
        """Groups in which the lead is undefined come last."""
        return np.argsort(-self._losses, kind="stable")

    @functools.cached_property
    def alarming(self) -> Flags:
        if not (self.profile and can_be_judged(self.scores)):
            return np.zeros(len(self.rows), dtype=np.bool_)
        return segments_of(self.scores.selection.table, self.profile).alarming

    def worst_of_enough_rows(self) -> int | None:
        enough = self.worst_first[(self.counts >= FEW_ROWS)[self.worst_first]]
        return int(enough[0]) if len(enough) and not np.isnan(self._losses[enough[0]]) else None

    def keys(self, place: int) -> dict[str, str]:
        return {name: shortened(text, LONGEST_TEXT) for name, text in self.results.keys(self.rows[place]).items()}

    def listing(self, budget: float) -> Listing:
        """The first models in full, if that fits. If not: fewer figures, then one model, then fewer groups."""
        # Whatever stands out beyond chance is kept, though chance may have put many small groups above it.
        kept = self.worst_first[np.argsort(~self.alarming[self.worst_first], kind="stable")[:MOST_RESULTS]]
        kept = self.worst_first[np.isin(self.worst_first, kept)]
        results, order = self._with_pictures(kept), self.lineup.order
        noun = "periods" if self.scores.plan.grouping.time else "segments"
        most = min(len(order), _MOST_MODELS, _MOST_ROWS // len(kept))
        for models, lean in dict.fromkeys([(most, False), (most, True), (1, True)]):
            rows = (kept[:, None] * len(order) + order[:models]).ravel()
            listing = results.listing(f"Each {self.words}", noun if models == 1 else "results", rows, budget, lean)
            if len(listing.rows) == len(rows):
                break
        listing.caption = self._caption(len(listing.rows) // models, noun, models)
        return listing

    def _with_pictures(self, kept: Ints) -> ResultsTable:
        lead, models = self.lineup.lead, len(self.lineup.names)
        tags = {int(self.rows[place]): Detail("stands out", BAD) for place in kept[self.alarming[kept]]}
        if not self.scores.plan.grouping.time and (
            every := bucket_for(self.asked, points_for(self.counts[kept], _SPARK_POINTS))
        ):
            trends = Trends(self, every)
            return replace(self.results, tags=tags, picture=trends.sparkline, picture_title=f"{lead.name} over time")
        values = values_of(self.scores, lead)
        shown = values.reshape(-1, models)[kept]
        if not np.nanmin(shown, initial=0) >= 0:  # a bar has no way to show a sign
            return replace(self.results, tags=tags)
        lengths = values / np.nanmax(shown, initial=0)
        return replace(
            self.results, tags=tags, picture=lambda row: bar(lengths[row], BAD if row in tags else ""), picture_title=""
        )

    def _caption(self, shown: int, noun: str, models: int) -> str:
        lineup, sentences = self.lineup, []
        whose = f" for {lineup.names[lineup.first]}" if len(lineup.names) > 1 else ""
        if shown < len(self.rows):
            which = "worst" if self.is_ranked else "first"
            sentences.append(
                f"Only the {which} {shown:,} of {len(self.rows):,} {noun} are on this page. "
                "CSV, JSON and Parquet output can hold them all."
            )
        if self.is_ranked:
            sentences.append(f"Worst first, by {lineup.lead.name}{whose}.")
        if models < len(lineup.names):
            sentences.append(f"It leaves out the last {counted(len(lineup.names) - models, 'model')}.")
        if self.alarming.any():
            sentences.append(
                "One that stands out has at least 1.5 times the percentage error of the rest, beyond chance."
            )
        return " ".join(sentences)


class Trends:
    """The lead metric of each of a breakdown's segments, over time."""

    def __init__(self, breakdown: Breakdown, every: Span) -> None:
        self._models = len(breakdown.lineup.names)
        by, lead = breakdown.scores.plan.grouping.by, breakdown.lineup.lead
        scores = regrouped(breakdown.asked, by, every, metrics=(lead.name,), reference=None)
        self._timeline, self._values = Timeline.of(scores), values_of(scores, lead)
        # Both views are in the order of their keys, so a segment's buckets lie together.
        segments = group([scores.frame.select(by).gather_every(self._models)])[0]
        self._starts = segments.searchsorted(np.arange(len(breakdown.rows) + 1))
        self._ends = np.nanmin(self._timeline.times), np.nanmax(self._timeline.times)

    def line(self, row: int) -> list[np.ndarray]:
        """The times and values for a row of the breakdown's frame."""
        segment, model = divmod(row, self._models)
        buckets = np.arange(self._starts[segment], self._starts[segment + 1])
        return self._timeline.line(buckets * self._models + model, self._values)

    def sparkline(self, row: int) -> Markup:
        times, values = self.line(row)
        return sparkline(times, values, *self._ends)


def points_for(counts: Ints, most: int) -> int:
    """How many points in time segments of these sizes can fill. Finer lines would be all noise and gaps."""
    return int(np.clip(np.median(counts) / _ROWS_TO_A_POINT, _SPARK_POINTS // 2, most))


def every_result(document: Document, lineup: Lineup, budget: float) -> Listing:
    """The view's own rows and metrics, in the order that was asked for."""
    scores, rows = document.scores, document.rows
    lead, worst_kept = lineup.lead, len(rows) > MOST_RESULTS and not (scores.view.sort or scores.view.limit)
    if worst_kept:
        rows = _worst(badness(lead, values_of(scores, lead)), MOST_RESULTS)
    metrics = [lead, *(each for each in scores.plan.metrics if each.name != lead.name)]
    title = f"Every metric, for each {series_of_words(scores.plan.grouping.words)}"
    bounded = metrics if has_chosen_metrics(scores) else _lead_and_difference(metrics)
    listing = ResultsTable(scores, lineup, metrics, bounded).listing(title, "results", rows[:MOST_RESULTS], budget)
    if (shown := len(listing.rows)) < scores.frame.height:
        which = f"worst {shown:,} by {lead.name}" if worst_kept else f"first {shown:,}"
        listing.caption = (
            f"Only the {which} of {scores.frame.height:,} results are in this table. "
            "CSV, JSON and Parquet output can hold them all."
        )
    return listing


def _worst(losses: Values, most: int) -> Ints:
    """The places of the largest, in order. Undefined ones come last."""
    threshold = -np.partition(-losses, most - 1)[most - 1]
    candidates = np.arange(len(losses)) if np.isnan(threshold) else np.flatnonzero(losses >= threshold)
    return candidates[np.argsort(-losses[candidates], kind="stable")[:most]]


def _telling_metrics(scores: Scores, lineup: Lineup) -> list[Metric]:
    """The headlines, the lead's difference from the baseline, and among the defaults a percentage."""
    metrics = [*_lead_and_difference([lineup.lead, *scores.plan.metrics]), *lineup.headlines]
    if not (has_chosen_metrics(scores) or has_second_stage(scores)) and can_give(scores.state, metric("wape")):
        metrics.append(metric("wape"))
    return list({each.name: each for each in metrics}.values())


def _lead_and_difference(metrics: list[Metric]) -> list[Metric]:
    lead = metrics[0]
    return [lead, *(each for each in metrics if each.name == lead.name_with(DIFF))]

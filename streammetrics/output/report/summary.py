"""The top of the page: the verdicts, the checks, the headline figures, and where the model is worst."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.errors import counted
from streammetrics.explain.finding import share
from streammetrics.explain.profile import FEW_ROWS
from streammetrics.metrics.definition import HIGHER, LOWER, Metric
from streammetrics.output.document import Document
from streammetrics.output.report.breakdowns import Breakdown
from streammetrics.output.report.cells import BAD, GOOD, UNSURE, Detail, MetricCells
from streammetrics.output.report.lineup import Lineup, aim_of, badness, baseline_values, meaning, values_of
from streammetrics.output.report.regrouping import unit_of
from streammetrics.statistics import terms
from streammetrics.views.notes import lacking_baseline
from streammetrics.views.rivals import share_their_rows
from streammetrics.views.verdict import BETTER, WORSE

_MANY_MISSING = 0.05


class Banner(NamedTuple):
    tone: str
    word: str
    text: str


class Card(NamedTuple):
    title: str
    subtitle: str
    value: str
    details: list[Detail]
    tone: str = ""
    link: str = ""  # to the section that says more


def banners(document: Document, lineup: Lineup) -> list[Banner]:
    found = [*_cautions(lineup), *_ranking(lineup)]
    if lineup.ranked or len(lineup.names) == 1:
        found += [of_verdict(document, lineup, lineup.first)] if document.verdicts else []
        found += _against_reference(lineup)
    for check in sorted(document.checks, key=bool):
        word, text = check.message.split(" ", 1)
        found.append(Banner(GOOD if check.passed else BAD, f"Check {word.lower()}", text))
    return found


def of_verdict(document: Document, lineup: Lineup, place: int) -> Banner:
    """A verdict on few rows looks unsure whatever its word, and so does praise for only part of the rows."""
    verdict, totals = document.verdicts[place], lineup.overall.estimator.totals
    paired, with_truth = totals.n - lacking_baseline(totals), totals.n + totals[terms.missing_pred]
    tone = {BETTER: GOOD, WORSE: BAD}.get(verdict.word, UNSURE)
    is_partial = paired[place] < (1 - _MANY_MISSING) * with_truth[place]
    if (paired[place] < FEW_ROWS and tone != UNSURE) or (is_partial and tone == GOOD):
        return Banner(UNSURE, f"Perhaps {verdict.word}", verdict.sentence)
    return Banner(tone, verdict.word.capitalize(), verdict.sentence)


def _against_reference(lineup: Lineup) -> Iterator[Banner]:
    overall, place, lead = lineup.overall, lineup.first, lineup.lead
    figures = MetricCells(overall, lead)
    against_reference = figures.against_reference(place)
    if len(against_reference) < 2 or lead.definition.better not in (LOWER, HIGHER):
        return
    _, change = against_reference
    value, theirs = figures.spell(values_of(overall, lead)[place]), figures.of_reference(place)
    text = f"The {lead.name} of {lineup.names[place]} is {value}, and the reference's is {theirs}: {change.text}."
    if overall.plan.level and (interval := figures.interval_of_change(place)):
        text += f" The {100 * overall.plan.level:g}% interval of the change is {interval}."
    words = {GOOD: "Better than the reference", BAD: "Worse than the reference"}
    yield Banner(change.tone, words.get(change.tone, "No clear change"), text)


def _cautions(lineup: Lineup) -> Iterator[Banner]:
    rows, missing = (lineup.overall.frame[name].to_numpy() for name in ("n", "n_missing_pred"))
    unit = unit_of(lineup.overall)
    if not rows.any():
        yield Banner(BAD, "Nothing to show", "No row was scored, so there is nothing to draw.")
    elif rows.max() < FEW_ROWS:
        text = f"Every figure here rests on {counted(rows.max(), unit)}, and could be far off by chance."
        yield Banner(UNSURE, "Too few rows", text)
    lacking = np.nan_to_num(missing / (rows + missing))
    if lacking[worst := lacking.argmax()] >= _MANY_MISSING:
        text = (
            f"{lineup.names[worst]} has no prediction for {counted(missing[worst], unit)} with a truth "
            f"({share(lacking[worst])}). Its figures say nothing of those."
        )
        yield Banner(UNSURE, "Rows left out", text)


def _ranking(lineup: Lineup) -> Iterator[Banner]:
    overall, names = lineup.overall, lineup.names
    if len(names) < 2 or not overall.plan.has_one_truth or not overall.frame["n"].sum():
        return
    if not lineup.ranked:
        if not share_their_rows(overall.selection.included, overall.plan.models):
            yield Banner(UNSURE, "Not ranked", "The models were scored on different rows, so none can be called best.")
        return
    lead, (first, second) = lineup.lead, lineup.order[:2]
    figures, values = MetricCells(overall, lead), values_of(overall, lead)
    best, next_best = figures.spell(values[first]), figures.spell(values[second])
    text = f"Of {len(names):,} models, {names[first]} has the best {lead.name}, {best}. Next is {names[second]}, with "
    text += f"{next_best}."
    if best == next_best:
        text = f"Of {len(names):,} models, {names[first]} and {names[second]} are level on {lead.name}, at {best}."
    for other in lineup.headlines[1:]:
        losses = badness(other, values_of(overall, other))
        if other.definition.better == LOWER and (losses < losses[first]).any():
            text += f" By {other.name}, {names[np.nanargmin(losses)]} is best."
    yield Banner("", "Ranking", text)


def headline_cards(lineup: Lineup, document: Document) -> list[Card]:
    """For a lone model."""
    return [_card(lineup, each, document) for each in lineup.headlines]


def _card(lineup: Lineup, metric: Metric, document: Document) -> Card:
    overall, figures = lineup.overall, MetricCells(lineup.overall, metric)
    cell, level = MetricCells(overall, metric, reference=False).cell(0), overall.plan.level or 0
    details = [Detail(f"{100 * level:g}% interval {interval.text}") for interval in cell.details]
    details += figures.against_reference(0)
    value, tone = values_of(overall, metric)[0], ""
    if (baselines := baseline_values(overall, metric)) is not None:
        rows = "" if lineup.has_one_baseline else ", on the rows that it has"
        details.append(Detail(f"baseline {figures.spell(baselines[0])}{rows}"))
        own, theirs = badness(metric, np.array([value, baselines[0]]))
        if metric.definition.better == LOWER and own > theirs and of_verdict(document, lineup, 0).tone == BAD:
            tone = BAD
    if metric.name == "r2" and value < 0:
        details.append(Detail("worse than predicting the mean", BAD))
        tone = BAD
    narrow = (each.evidence["intervals"] for each in document.findings if each.kind == "narrow_intervals")
    if metric.definition.stem == "coverage" and any(own["stated"] == aim_of(metric) for own in next(narrow, [])):
        details.append(Detail("less than stated", BAD))
        tone = BAD
    if overall.frame["n"][0] < FEW_ROWS:
        tone = UNSURE
    return Card(metric.name, meaning(metric), cell.text, details, tone)


def worst_card(breakdown: Breakdown, link: str) -> Card | None:
    """Names a breakdown's worst group."""
    if len(breakdown.rows) < 2 or not breakdown.is_ranked:
        return None
    lineup, worst = breakdown.lineup, int(breakdown.worst_first[0])
    lead, figures = lineup.lead, MetricCells(breakdown.scores, lineup.lead)
    overall = figures.spell(values_of(lineup.overall, lead)[lineup.first])
    details = [Detail(f"{lead.name} {figures.spell(breakdown.values[worst])}, against {overall} overall")]
    if breakdown.counts[worst] < FEW_ROWS:
        details.append(Detail(f"on only {counted(breakdown.counts[worst], unit_of(lineup.overall))}", UNSURE))
        if (other := breakdown.worst_of_enough_rows()) is not None:
            value = figures.spell(breakdown.values[other])
            details.append(Detail(f"With {FEW_ROWS} rows or more: {_name(breakdown, other)}, at {value}"))
    whose = f"for {lineup.names[lineup.first]}" if len(lineup.names) > 1 else ""
    tone = BAD if breakdown.alarming[worst] else ""
    return Card(f"Worst {breakdown.words}", whose, _name(breakdown, worst), details, tone, link)


def _name(breakdown: Breakdown, place: int) -> str:
    return " / ".join(breakdown.keys(place).values())

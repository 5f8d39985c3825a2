"""What goes on the page."""

from typing import Any

import numpy as np

from streammetrics.errors import listing
from streammetrics.explain.profile import FEW_ROWS, Profile, profiles
from streammetrics.explain.segments import key_sets
from streammetrics.output.document import Document
from streammetrics.output.report import calibration, distributions, findings, slices, summary, totals, trends
from streammetrics.output.report.breakdowns import Breakdown, every_result
from streammetrics.output.report.drawing import COLOURS
from streammetrics.output.report.header import facts
from streammetrics.output.report.lineup import Lineup
from streammetrics.output.report.listing import Listing
from streammetrics.output.report.regrouping import finest_bucket, segment_keys
from streammetrics.output.report.rendering import render
from streammetrics.views.scores import Scores

_DETAILED = 3  # models that get a section of their own
_MOST_VERDICTS, _MOST_NOTES = 12, 100
_MOST_BYTES = 4_700_000  # what is left of 5 MB is for the headings and footnotes of the long tables
_MOST_FOR_EVERY_RESULT = 1_000_000


@np.errstate(all="ignore")
def as_html(document: Document) -> str:
    scores, lineup = document.scores, Lineup.of(document.scores)
    parts: dict[str, Any] = {
        "truths": listing(list(dict.fromkeys(model.truth for model in scores.plan.models)), 3),
        "facts": facts(scores, lineup.overall),
        "banners": summary.banners(document, lineup),
        "notes": _notes(document, lineup),
    }
    pooled = scores.pooled()
    pooled_lineup = lineup if pooled is scores else lineup.for_rows(pooled)
    if not (scored := _profiles_in_order(pooled, pooled_lineup)):
        return render(parts | {"scored": False})

    profile = scored.get(lineup.first) if pooled is scores else None
    segments = [Breakdown(scores, lineup, profile, by) for by in key_sets(segment_keys(scores))]
    periods = [Breakdown(scores, lineup, profile, (), every)] if (every := finest_bucket(scores)) else []
    worst = [summary.worst_card(each, "segments") for each in segments]
    worst += [summary.worst_card(each, "time") for each in periods]
    parts |= _summary(document, lineup) | _of_single_rows(document, pooled, pooled_lineup, scored)
    charted = [each for each in lineup.headlines if not (parts["forecasts"] and each.definition.stem == "coverage")]
    parts |= {
        "scored": True,
        "worst": list(filter(None, [*worst, parts["slices"] and parts["slices"].worst])),
        "trends": trends.of_all_rows(scores, lineup, charted),
        "segment_trends": trends.of_segments(scores, segments),
        "lead": lineup.lead.name,
        "first": lineup.names[lineup.first] if len(lineup.names) > 1 else "",
        "totals": totals.all_metrics(lineup),
        "metrics": scores.plan.metrics,
    }

    # The long tables share the bytes that all else leaves.
    room = _MOST_BYTES - len(render(parts | {"segments": [], "periods": [], "results": None}).encode())
    listings = _within(room, [*periods, *segments])
    room = min(room - sum(each.size for each in listings), _MOST_FOR_EVERY_RESULT)
    results = every_result(document, lineup, room) if scores.plan.grouping.names else None
    return render(
        parts | {"periods": listings[: len(periods)], "segments": listings[len(periods) :], "results": results}
    )


def _notes(document: Document, lineup: Lineup) -> list[str]:
    overall = [note for note in map(document.respell, lineup.overall.notes) if note not in document.notes]
    notes = document.notes + [f"Over all rows: {note}" for note in overall]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more notes are in the other output formats."]
    return notes


def _profiles_in_order(pooled: Scores, lineup: Lineup) -> dict[int, Profile]:
    """Of the models that have a scored row, by their places."""
    by_number = {profile.number: profile for profile in profiles(pooled)}
    numbers = {place: pooled.plan.models[place].number for place in lineup.order}
    return {place: by_number[number] for place, number in numbers.items() if number in by_number}


def _of_single_rows(document: Document, pooled: Scores, lineup: Lineup, scored: dict[int, Profile]) -> dict[str, Any]:
    """The parts that pool the rows, even if the view totals or averages them."""
    return {
        "pooled": pooled is not document.scores,
        "explained": pooled.state.spec.explain,
        "has_enough_rows": all(profile.rows >= FEW_ROWS for profile in scored.values()),
        "findings": findings.choose(document.findings, [profile.model for profile in scored.values()]),
        "slices": slices.section(document.slices, lineup),
        "sliced_for": lineup.names[lineup.first] if len(lineup.names) > 1 else "",
        "forecasts": calibration.figures(pooled, lineup),
        "details": [_detail(lineup.names[place], scored[place]) for place in list(scored)[:_DETAILED]],
        "limits": [document.respell(sentence) for sentence in _limits(lineup, list(scored.values()))],
    }


def _within(room: float, breakdowns: list[Breakdown]) -> list[Listing]:
    """Each gets bytes in proportion to its rows, and passes on what it does not use."""
    room *= 0.95  # the rest is for the view's own results
    made: dict[int, Listing] = {}
    waiting = sorted(range(len(breakdowns)), key=lambda i: breakdowns[i].height)
    while waiting:
        own = breakdowns[waiting[0]]
        fair_share = max(own.height / sum(breakdowns[i].height for i in waiting), 0.1)
        made[waiting[0]] = own.listing(room * fair_share)
        room -= made[waiting.pop(0)].size
    return [made[i] for i in sorted(made)]


def _summary(document: Document, lineup: Lineup) -> dict[str, Any]:
    if len(lineup.names) == 1:
        return {"cards": summary.headline_cards(lineup, document), "leaderboard": None, "verdicts": []}
    others = lineup.order[1:] if lineup.ranked else lineup.order
    verdicts = [summary.of_verdict(document, lineup, place) for place in others if document.verdicts]
    return {"cards": [], "leaderboard": totals.leaderboard(document, lineup), "verdicts": verdicts[:_MOST_VERDICTS]}


def _detail(name: str, profile: Profile) -> dict[str, Any]:
    figures = distributions.figures(profile, profile.histograms) if profile.histograms else []
    return {"name": name, "number": profile.number, "figures": figures, "worst": totals.worst_rows(profile)}


def _limits(lineup: Lineup, scored: list[Profile]) -> list[str]:
    """What the page leaves out, and how to get it."""
    spec, limits = lineup.overall.state.spec, []
    has_histograms = any(profile.histograms for profile in scored)
    if not spec.explain:
        limits.append(
            "This state was accumulated without `explain`, so there are no findings, distributions or worst rows."
        )
    elif not has_histograms:
        limits.append(
            "Distributions and worst rows are kept only for the state as a whole, and are not available in this view."
        )
    if len(scored) > _DETAILED:
        limits.append(
            f"Of {len(scored):,} prediction columns, the {'best' if lineup.ranked else 'first'} {_DETAILED} are shown "
            f"in detail, and at most {len(COLOURS)} in a chart. Choose others with `y_pred`."
        )
    if spec.weight and has_histograms:
        limits.append("In the charts, shares of rows are shares of weight.")
    return limits

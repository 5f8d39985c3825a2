"""What goes on the page."""

import base64
import hashlib
import re
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from streammetrics.errors import listing
from streammetrics.explain.profile import Profile, profiles
from streammetrics.explain.segments import key_sets
from streammetrics.options import Spec, View
from streammetrics.output.document import Document
from streammetrics.output.report import calibration, distributions, findings, summary, totals, trends
from streammetrics.output.report.breakdowns import Breakdown, every_result
from streammetrics.output.report.drawing import COLOURS
from streammetrics.output.report.header import facts
from streammetrics.output.report.lineup import Lineup
from streammetrics.output.report.listing import Listing
from streammetrics.output.report.regrouping import finest_bucket, segment_keys
from streammetrics.text import printable

_DETAILED = 3  # models that get a section of their own
_MOST_VERDICTS, _MOST_NOTES = 12, 100
_MOST_BYTES = 4_700_000  # what is left of 5 MB is for the headings and footnotes of the long tables
_MOST_FOR_EVERY_RESULT = 1_000_000
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff]+( +[\u0590-\u08ff]+)*")


@np.errstate(all="ignore")
def as_html(document: Document) -> str:
    scores, lineup = document.scores, Lineup.of(document.scores)
    overall_notes = [note for note in map(document.respell, lineup.overall.notes) if note not in document.notes]
    notes = document.notes + [f"Over all rows: {note}" for note in overall_notes]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more notes are in the other output formats."]
    parts: dict[str, Any] = {
        "truths": listing(list(dict.fromkeys(model.truth for model in scores.plan.models)), 3),
        "facts": facts(scores, lineup.overall),
        "banners": summary.banners(document, lineup),
        "notes": notes,
    }
    # Distributions and calibration are of single rows, whatever the view does with those afterwards.
    pooled = scores.pooled()
    of_rows = lineup if pooled is scores else lineup.for_rows(pooled)
    by_number = {profile.number: profile for profile in profiles(pooled)}
    numbers = {place: pooled.plan.models[place].number for place in of_rows.order}
    scored = {place: by_number[number] for place, number in numbers.items() if number in by_number}
    if not scored:
        return _render(parts | {"scored": False})

    profile = scored.get(lineup.first) if pooled is scores else None
    segments = [Breakdown(scores, lineup, profile, by) for by in key_sets(segment_keys(scores))]
    periods = [Breakdown(scores, lineup, profile, (), every)] if (every := finest_bucket(scores)) else []
    forecasts = calibration.figures(pooled, of_rows)
    charted = [each for each in lineup.headlines if not (forecasts and each.definition.stem == "coverage")]
    worst = [summary.worst_card(each, "segments") for each in segments]
    worst += [summary.worst_card(each, "time") for each in periods]
    detailed = dict(list(scored.items())[:_DETAILED])
    parts |= _summary(document, lineup)
    parts |= {
        "scored": True,
        "findings": findings.choose(document.findings, [own.model for own in scored.values()]),
        "explained": scores.state.spec.explain,
        "worst": list(filter(None, worst)),
        "limits": [document.respell(sentence) for sentence in _limits(of_rows, list(scored.values()))],
        "trends": trends.of_all_rows(scores, lineup, charted),
        "segment_trends": trends.of_segments(scores, segments),
        "forecasts": forecasts,
        "pooled": pooled is not scores,
        "lead": lineup.lead.name,
        "first": lineup.names[lineup.first] if len(lineup.names) > 1 else "",
        "details": [_detail(of_rows.names[place], own) for place, own in detailed.items()],
        "totals": totals.all_metrics(lineup),
        "metrics": scores.plan.metrics,
        "segments": [],
        "periods": [],
        "results": None,
    }

    # The long tables share the bytes that all else leaves.
    room = _MOST_BYTES - len(_render(parts).encode())
    listings = _within(room, [*periods, *segments])
    parts |= {"periods": listings[: len(periods)], "segments": listings[len(periods) :]}
    if scores.plan.grouping.names:
        room -= sum(each.size for each in listings)
        parts["results"] = every_result(document, lineup, min(room, _MOST_FOR_EVERY_RESULT))
    return _render(parts)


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


def _render(parts: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"sentence": _sentence, "css_string": _css_string}
    script = resources.files(__package__).joinpath("report.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("report.html.jinja").render(parts, script=Markup(script), script_hash=digest)


def _sentence(text: str) -> Markup:
    """Escaped, with options as code. Words that run right to left are isolated, or they would move the numbers."""
    options = "|".join({*Spec.declared(), *View.declared()})
    html = re.sub(f"`({options})`", r"<code>\1</code>", str(escape(printable(text))))
    return Markup(_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", html))


def _css_string(text: str) -> Markup:
    """All but letters and digits are written as numbers, so that nothing can end the string or the style sheet."""
    return Markup('"' + re.sub("[^A-Za-z0-9]", lambda match: f"\\{ord(match[0]):06x}", printable(text)) + '"')

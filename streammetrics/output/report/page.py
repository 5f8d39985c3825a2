"""What goes on the page."""

import re
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from streammetrics.errors import counted, listing
from streammetrics.explain.profile import Profile, profiles
from streammetrics.explain.segments import groupings
from streammetrics.metrics.catalogue import Metric
from streammetrics.options.spans import DAY
from streammetrics.output.document import Document
from streammetrics.output.report import distributions, listings
from streammetrics.output.report.comparison import compared
from streammetrics.output.report.drawing import COLOURS, distinct
from streammetrics.output.report.trends import over_time
from streammetrics.statistics.table import Table
from streammetrics.text import printable
from streammetrics.views.selection import as_times
from streammetrics.views.sheet import Sheet
from streammetrics.views.wording import key_value, metric_value

_DETAILED = 4  # pairs that get a section of their own
_HEADLINES = 4
# The metrics that lead when they are in view, with a meaning for readers who do not know them.
_MEANINGS = {
    "mae": "average miss",
    "rmse": "large misses count more",
    "r2": "share of variance explained",
    "bias": "average over-prediction",
    "wape": "miss as a share of the truth",
    "mape": "average percentage miss",
}


@np.errstate(all="ignore")
def as_html(document: Document) -> str:
    sheet, spec = document.sheet, document.sheet.state.spec
    overall, pairs, tables = sheet.overall(), profiles(sheet), groupings(sheet)
    leading = _leading(overall)
    names = [each.name for each in leading]
    models = [_name(sheet, pair) for pair in sheet.outline.pairs[: len(COLOURS)]]
    overall_notes = map(document.respell, overall.notes)
    return _template().render(
        truths=listing(list(dict.fromkeys(overall.frame["y_true"]))),
        facts=_facts(overall),
        scored=bool(pairs),
        headlines=[
            (model, [_card(each, row) for each in leading])
            for model, row in zip(models, overall.frame.iter_rows(named=True), strict=False)
        ],
        level=sheet.outline.level,
        verdicts=document.verdicts,
        checks=document.checks,
        explained=spec.explain,
        alarms=[finding for finding in document.findings if finding.alarm],
        context=[finding for finding in document.findings if not finding.alarm],
        comparison=compared(overall, names[:2], distinct(models)),
        trends=over_time(sheet, names, distinct(models)),
        details=[_detail(sheet, profile, tables) for profile in pairs[:_DETAILED]],
        limits=[document.respell(sentence) for sentence in _limits(sheet, pairs)],
        totals=listings.results(Document(overall), "Over all rows"),
        groups=listings.results(document, "By group") if sheet.outline.grouping.names else None,
        metrics=sheet.outline.metrics,
        notes=sheet.notes + [f"Over all rows: {note}" for note in overall_notes if note not in sheet.notes],
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streammetrics.output.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["sentence"] = _sentence
    return environment.get_template("report.html.jinja")


def _sentence(text: str) -> Markup:
    """Escaped, with options as code."""
    return Markup(re.sub(r"`(\w+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _name(sheet: Sheet, pair: int) -> str:
    truth, model = sheet.state.spec.pairs[pair]
    return f"{model} for {truth}" if len(set(sheet.state.spec.y_true)) > 1 else model


def _leading(overall: Sheet) -> list[Metric]:
    """The metrics for headlines and charts: the user's first, or the most telling of the defaults."""
    metrics = overall.outline.metrics
    if not (overall.view.metrics or overall.state.spec.metrics):
        metrics = [each for name in _MEANINGS for each in metrics if each.name == name]
    defined = [each for each in metrics if overall.frame[each.name].is_not_null().any()]
    return defined[:_HEADLINES]


def _card(metric: Metric, row: dict[str, Any]) -> dict[str, str]:
    value, low, high = (row.get(metric.name + end) for end in ("", "_low", "_high"))
    return {
        "name": metric.name,
        "meaning": _MEANINGS.get(metric.name, f"better: {metric.entry.better}"),
        "value": metric_value(metric, value, 4),
        "interval": "" if low is None else f"{metric_value(metric, low, 4)} to {metric_value(metric, high, 4)}",
    }


def _facts(overall: Sheet) -> list[str]:
    spec, keys = overall.state.spec, overall.selection.included.keys
    facts = [counted(overall.frame["n"].to_numpy().max(), "row"), listing(overall.frame["y_pred"].to_list())]
    if spec.baseline:
        facts[-1] += f" against {listing(spec.baseline)}"
    if spec.weight:
        facts.append(f"weighted by {spec.weight}")
    if spec.by:
        facts.append(f"by {listing(spec.by)}")
    if spec.time and len(times := as_times(keys.get_column(spec.time)).drop_nulls()):
        times = times if spec.every and spec.every.seconds % DAY else times.dt.date()
        facts.append(f"{spec.every} buckets from {key_value(times.min())} to {key_value(times.max())}")
    return facts


def _detail(sheet: Sheet, profile: Profile, tables: list[Table]) -> dict[str, Any]:
    return {
        "name": _name(sheet, profile.pair),
        "figures": distributions.figures(profile, profile.histograms) if profile.histograms else [],
        "segments": [each for table in tables for each in listings.worst_segments(table, profile)],
        "worst": listings.worst_rows(profile),
    }


def _limits(sheet: Sheet, pairs: list[Profile]) -> list[str]:
    """What the page leaves out, and how to get it."""
    limits = []
    if not sheet.state.spec.explain:
        limits.append(
            "This state was accumulated without `explain`, so there are no findings, distributions or worst rows."
        )
    elif pairs and not any(profile.histograms for profile in pairs):
        limits.append(
            "Distributions and worst rows are kept only for the state as a whole, and are not available in this view."
        )
    if len(pairs) > _DETAILED:
        limits.append(
            f"Of {len(pairs):,} prediction columns, the first {_DETAILED} are shown in detail, and at most "
            f"{len(COLOURS)} in headlines and charts. Choose others with `y_pred`."
        )
    if sheet.state.spec.weight and any(profile.histograms for profile in pairs):
        limits.append("In the charts, shares of rows are shares of weight.")
    return limits

"""What goes on the page."""

import re
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from streammetrics.errors import counted, listing
from streammetrics.explain.profile import Profile, profiles
from streammetrics.explain.segments import groupings
from streammetrics.metrics.definition import Metric
from streammetrics.options.models import Model
from streammetrics.options.spans import DAY
from streammetrics.output.document import Document
from streammetrics.output.report import distributions, listings
from streammetrics.output.report.comparison import compared
from streammetrics.output.report.drawing import COLOURS, distinct
from streammetrics.output.report.trends import over_time
from streammetrics.statistics.table import Table
from streammetrics.text import printable
from streammetrics.views.grouping import as_times
from streammetrics.views.plan import Role
from streammetrics.views.scores import Scores
from streammetrics.views.wording import UNDEFINED, column_value, key_value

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
    scores, spec = document.scores, document.scores.state.spec
    overall, pairs, tables = scores.overall(), profiles(scores), groupings(scores)
    leading = _leading(overall)
    names = [each.name for each in leading]
    models = [_name(scores, model) for model in scores.plan.models[: len(COLOURS)]]
    overall_notes = map(document.respell, overall.notes)
    return _template().render(
        truths=listing(list(dict.fromkeys(overall.frame["y_true"]))),
        facts=_facts(overall),
        scored=bool(pairs),
        headlines=[
            (model, [_card(overall, each, row) for each in leading])
            for model, row in zip(models, overall.frame.iter_rows(named=True), strict=False)
        ],
        level=scores.plan.level,
        verdicts=[verdict.sentence for verdict in document.verdicts],
        checks=document.checks,
        explained=spec.explain,
        alarms=[finding for finding in document.findings if finding.alarm],
        context=[finding for finding in document.findings if not finding.alarm],
        comparison=compared(overall, names[:2], distinct(models)),
        trends=over_time(scores, names, distinct(models)),
        details=[_detail(scores, profile, tables) for profile in pairs[:_DETAILED]],
        limits=[document.respell(sentence) for sentence in _limits(scores, pairs)],
        totals=listings.results(Document(overall), "Over all rows"),
        groups=listings.results(document, "By group") if scores.plan.grouping.names else None,
        metrics=scores.plan.metrics,
        notes=document.notes + [f"Over all rows: {note}" for note in overall_notes if note not in document.notes],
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


def _name(scores: Scores, model: Model) -> str:
    return f"{model.name} for {model.truth}" if len(set(scores.state.spec.y_true)) > 1 else model.name


def _leading(overall: Scores) -> list[Metric]:
    """The metrics for headlines and charts: the user's first, or the most telling of the defaults."""
    metrics = overall.plan.metrics
    if not (overall.view.metrics or overall.state.spec.metrics):
        metrics = [each for name in _MEANINGS for each in metrics if each.name == name]
    defined = [each for each in metrics if overall.frame[each.name].is_not_null().any()]
    return defined[:_HEADLINES]


def _card(scores: Scores, metric: Metric, row: dict[str, Any]) -> dict[str, str]:
    def spelled(role: Role) -> list[str]:
        column = scores.plan.column(metric, role)
        columns = scores.plan.with_bounds(column) if column else []
        return [column_value(own, row[own.name], scores.is_approximate(metric), 4) for own in columns]

    value, *bounds = spelled(Role.VALUE)
    reference = [*spelled(Role.REFERENCE), *spelled(Role.CHANGE)[:1]]
    return {
        "name": metric.name,
        "meaning": _MEANINGS.get(metric.name, f"better: {metric.definition.better}"),
        "value": value,
        "interval": "" if UNDEFINED in bounds else " to ".join(bounds),
        "reference": "reference {}, change {}".format(*reference) if reference else "",
    }


def _facts(overall: Scores) -> list[str]:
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


def _detail(scores: Scores, profile: Profile, tables: list[Table]) -> dict[str, Any]:
    return {
        "name": _name(scores, scores.state.spec.models[profile.number]),
        "figures": distributions.figures(profile, profile.histograms) if profile.histograms else [],
        "segments": [each for table in tables for each in listings.worst_segments(table, profile)],
        "worst": listings.worst_rows(profile),
    }


def _limits(scores: Scores, pairs: list[Profile]) -> list[str]:
    """What the page leaves out, and how to get it."""
    limits = []
    if not scores.state.spec.explain:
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
    if scores.state.spec.weight and any(profile.histograms for profile in pairs):
        limits.append("In the charts, shares of rows are shares of weight.")
    return limits

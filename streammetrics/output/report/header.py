"""What was scored: the facts under the title."""

from collections.abc import Iterator

from streammetrics.errors import counted, listing
from streammetrics.explain.finding import period_name
from streammetrics.keys.buckets import zone_of
from streammetrics.output.report.regrouping import buckets_in, unit_of
from streammetrics.views.grouping import Grouping
from streammetrics.views.plan import GROUP_COUNT
from streammetrics.views.scores import Scores


def facts(scores: Scores, overall: Scores) -> dict[str, str]:
    spec, provenance = overall.state.spec, overall.state.provenance
    rows, models = overall.frame["n"].to_numpy(), overall.plan.outputs
    filters = [where or "none" for where in provenance.filters] if any(provenance.filters) else []
    view, shown = scores.view, scores.plan.grouping.by
    groups = f" ({counted(overall.frame[GROUP_COUNT].to_numpy().max(), 'group')})" if view.average else ""
    size = f"{rows.max():,}" if rows.min() == rows.max() else f"{rows.min():,} to {rows.max():,}, by model"
    found = {
        "Models" if len(models) > 1 else "Model": listing(models) if len(models) <= 3 else f"{len(models):,}",
        "Baseline": listing(spec.baseline, 3),
        f"{unit_of(overall).capitalize()}s": size,
        "Source": listing(provenance.sources, 3),
        "Filter": listing(filters) + (", in different parts" if len(filters) > 1 else ""),
        "Weight": spec.weight or "",
        "By": listing([key for key in spec.by if key in shown or key not in (*view.average, *view.sum_to)]),
        "Totals within": listing(overall.view.sum_to),
        "Averaged over": listing(overall.view.average) + groups,
        **dict(_of_time(overall)),
        "Reference": _reference(overall),
    }
    return {name: text for name, text in found.items() if text}


def _of_time(overall: Scores) -> Iterator[tuple[str, str]]:
    spec, starts = overall.state.spec, buckets_in(overall)
    if spec.every and len(starts):
        ends = dict.fromkeys(period_name(start, spec.every) for start in (starts[0], starts[-1]))
        yield "Time", f"{' to '.join(ends)}, by {Grouping((), spec.time, spec.every).words[-1]}"
        yield "Zone", zone_of(starts) or ""


def _reference(overall: Scores) -> str:
    if not (reference := overall.reference):
        return ""
    (since, until), every = reference.period, overall.state.spec.every
    if every and since is not None and until is not None:
        return f"{period_name(since.item(), every)} up to {period_name(until.item(), every)}"
    return listing(reference.estimator.state.provenance.sources, 3) or "another state"

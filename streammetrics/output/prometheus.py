"""Prometheus' text format, for the node exporter's textfile collector."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streammetrics.output.document import Document
from streammetrics.text import printable
from streammetrics.views.plan import ColumnRole

# Our own labels, and those to which Prometheus gives a meaning.
_RESERVED = {"monitor", "y_true", "y_pred", "parameter", "job", "instance", "le", "quantile"}
_ROLES = {
    ColumnRole.VALUE: "",
    ColumnRole.REFERENCE: "the reference's ",
    ColumnRole.CHANGE: "the relative change from the reference in ",
}
_COUNTS = {
    "n": ("rows", "Rows scored."),
    "n_groups": ("groups", "Groups that are averaged over."),
    "n_missing_true": ("rows_missing_true", "Rows left out because they have no truth."),
    "n_missing_pred": ("rows_missing_pred", "Rows left out because they have a truth but no prediction."),
}


def as_prometheus(document: Document) -> str:
    registry = CollectorRegistry()
    registry.register(_Gauges(document))
    return generate_latest(registry).decode().removesuffix("\n")


class _Gauges(Collector):
    def __init__(self, document: Document) -> None:
        scores = document.scores
        # Time is never a label: each bucket would be a new series for ever.
        if scores.plan.grouping.time:
            sort = scores.view.sort
            by_time = sort is not None and sort.removeprefix("-") == scores.plan.grouping.time
            scores = scores.with_view(every="all", window=None, sort=None if by_time else sort)
        self._document = replace(document, scores=scores)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        document, plan = self._document, self._document.scores.plan
        keys = plan.grouping.names
        # Of equal series in two files, the node exporter silently keeps one.
        names, monitor = ["monitor", *_label_names(keys), "y_true", "y_pred"], _label(document.monitor)
        labels = [
            [monitor, *map(_label, row)]
            for row in zip(*(document.frame[n] for n in (*keys, "y_true", "y_pred")), strict=True)
        ]
        families: dict[str, GaugeMetricFamily] = {}
        for column in plan.numeric_columns.values():
            parameter = []
            if metric := column.metric:
                name = metric.definition.stem + column.ending
                opening = "A confidence bound of " if column.bound else ""
                meaning = opening + _ROLES[column.role] + metric.definition.formula
                parameter = [metric.argument] if metric.definition.parameter else []
            else:
                name, meaning = _COUNTS[column.name]
            if name not in families:
                own_names = [*names, "parameter"] if parameter else names
                families[name] = GaugeMetricFamily(f"streammetrics_{name}", meaning, labels=own_names)
            for row, value in zip(labels, document.frame[column.name], strict=True):
                families[name].add_metric(row + parameter, math.nan if value is None else value)
        yield from families.values()

        if len(document.checks):  # its truth is whether they all passed
            passed = GaugeMetricFamily(
                "streammetrics_check_passed", "1 if the check passed, else 0.", labels=["monitor", "check"]
            )
            for check, outcome in {outcome.check: outcome for outcome in document.checks}.items():
                passed.add_metric([monitor, _label(check)], outcome.passed)
            yield passed
        meaning = "When input was last read without a problem."
        succeeded = GaugeMetricFamily("streammetrics_last_success_timestamp_seconds", meaning, labels=["monitor"])
        succeeded.add_metric([monitor], document.succeeded)
        yield succeeded


def _label_names(keys: tuple[str, ...]) -> list[str]:
    """In snake case, valid and distinct."""
    names: list[str] = []
    for key in keys:
        name = re.sub("[^a-z0-9]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()).strip("_") or "key"
        while name in _RESERVED or name in names or name[0].isdigit():
            name = f"key_{name}"
        names.append(name)
    return names


def _label(value: object) -> str:
    """An empty label is no label to Prometheus, so the null key needs a spelling of its own."""
    if value is None:
        return "__null__"
    return str(value).lower() if isinstance(value, bool) else "\n".join(map(printable, str(value).split("\n")))

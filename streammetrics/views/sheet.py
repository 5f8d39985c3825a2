"""A view of a state, worked out: the output rows and their notes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import OptionError, counted, listing, suggestion
from streammetrics.keys.values import frame_of
from streammetrics.metrics.catalogue import Metric, metric
from streammetrics.metrics.finishing import Totals, finish
from streammetrics.metrics.intervals import Clusters, Doubts, interval
from streammetrics.metrics.plan import COUNT_COLUMNS, check_key_names, layout_for, metrics_shown, output_columns
from streammetrics.options import Spec, View
from streammetrics.state.format import State
from streammetrics.statistics import terms
from streammetrics.statistics.table import group
from streammetrics.views.selection import Grouping, Selection, as_times, select


@dataclass(frozen=True)
class Outline:
    """What a view's rows will hold. It needs no data, so options can be checked before a scan."""

    grouping: Grouping
    pairs: list[int]
    metrics: list[Metric]
    level: float | None

    @classmethod
    def of(cls, spec: Spec, view: View) -> Outline:
        level, kept = view.ci or spec.ci, layout_for(spec).needs
        if view.cluster and not level:
            raise OptionError("`cluster` shapes confidence intervals, so it needs `ci`, such as 0.95.")
        if level and not (spec.ci or view.cluster):
            raise OptionError(
                "Intervals over rows need a state accumulated with `ci`. This one can give them only with `cluster`."
            )
        metrics = [metric(name) for name in view.metrics or metrics_shown(spec)]
        for each in metrics:
            if not kept.issuperset(each.calculation.needs(level is not None and not view.cluster)):
                raise OptionError(
                    f"The state does not hold what {each.name} needs. Evaluate again, with it in `metrics`."
                )
        for name in view.y_pred or ():
            if name not in spec.y_pred:
                raise OptionError(
                    f"`y_pred` {name!r} is not in the state, which has "
                    f"{listing(spec.y_pred, 20)}.{suggestion(name, spec.y_pred)}"
                )
        pairs = [i for i, name in enumerate(spec.y_pred) if not view.y_pred or name in view.y_pred]
        outline = cls(Grouping.of(spec, view), pairs, metrics, level)
        check_key_names(outline.grouping.names, output_columns(metrics, level is not None))
        return outline

    @property
    def columns(self) -> list[str]:
        return [*self.grouping.names, *output_columns(self.metrics, self.level is not None)]

    def metric_of(self, column: str) -> Metric | None:
        """The metric that a column holds, or bounds."""
        for name in (column, column.removesuffix("_low"), column.removesuffix("_high")):
            for each in self.metrics:
                if each.name == name and column not in self.grouping.names:
                    return each
        return None


@dataclass(frozen=True)
class Sheet:
    state: State
    view: View
    outline: Outline
    selection: Selection
    frame: pl.DataFrame
    notes: list[str]
    doubts: dict[str, Doubts]  # by metric

    @classmethod
    def of(cls, state: State, view: View) -> Sheet:
        spec, outline = state.spec, Outline.of(state.spec, view)
        selection = select(spec, state.table, view, outline.grouping)
        totals, notes = Totals(selection.table, outline.pairs, spec.weight is not None), list(state.notes)
        columns = _labels(spec, outline, selection)
        counts = (totals.n, totals[terms.missing_true], totals[terms.missing_pred])
        columns += [
            pl.Series(name, values.astype(np.int64)) for name, values in zip(COUNT_COLUMNS, counts, strict=True)
        ]
        notes += _missing_notes(spec, outline, selection)

        clusters = _clusters(spec, view.cluster, outline, selection) if view.cluster else None
        doubts = {}
        for each in outline.metrics:
            values = finish(each, totals, notes)
            columns.append(pl.Series(each.name, values, nan_to_null=True))
            if outline.level and each.calculation.ratio:
                low, high, doubts[each.name] = interval(each.calculation.ratio, values, totals, clusters, outline.level)
                columns.append(pl.Series(f"{each.name}_low", low, nan_to_null=True))
                columns.append(pl.Series(f"{each.name}_high", high, nan_to_null=True))
        if outline.level:
            notes += _interval_notes(outline.level, view.cluster, doubts)
        return cls(state, view, outline, selection, pl.DataFrame(columns), notes, doubts)

    def with_view(self, **changes: Any) -> Sheet:
        """The same state and range of time, seen another way."""
        return Sheet.of(self.state, replace(self.view, **changes))

    def overall(self, **changes: Any) -> Sheet:
        """One row for each pair."""
        return self.with_view(overall=True, by=None, every=None, window=None, **changes)


def _labels(spec: Spec, outline: Outline, selection: Selection) -> list[pl.Series]:
    """The keys and column names of each output row."""
    keys, groups, pairs = selection.table.keys, len(selection.table.values), len(outline.pairs)
    columns = [
        as_times(key) if key.name == spec.time else key.cast(pl.String) if key.dtype == pl.Null else key for key in keys
    ]
    if pairs > 1:
        columns = [key.gather(np.repeat(np.arange(groups), pairs)) for key in columns]
    for side, name in enumerate(("y_true", "y_pred")):
        names = pl.Series(name, [spec.pairs[pair][side] for pair in outline.pairs], pl.String)
        columns.append(names if groups == 1 else names.gather(np.tile(np.arange(pairs), groups)))
    return columns


def _missing_notes(spec: Spec, outline: Outline, selection: Selection) -> list[str]:
    """From the state's own rows, since overlapping windows would count a row several times."""
    totals, notes = Totals(selection.included, outline.pairs, False), []
    n, no_truth, no_prediction = (
        values.reshape(-1, len(outline.pairs))
        for values in (totals.n, totals[terms.missing_true], totals[terms.missing_pred])
    )
    for column, pair in enumerate(outline.pairs):
        for name, rows in zip(
            spec.pairs[pair], (no_truth[:, column].sum(), no_prediction[:, column].sum()), strict=True
        ):
            if rows:
                notes.append(f"Left out {counted(rows, 'row')} with no value in {name!r}.")
    if spec.baseline and (
        rows := (totals[terms.weighted_rows] - totals[terms.shared_rows]).reshape(n.shape).sum(axis=0).max()
    ):
        notes.append(f"Comparisons with the baseline leave out {counted(rows, 'row')} in which it has no value.")
    if len(spec.y_true) == 1 and (n != n[:, :1]).any():
        sizes = listing(
            [f"{spec.y_pred[pair]} {rows:,.0f}" for pair, rows in zip(outline.pairs, n.sum(axis=0), strict=True)], 8
        )
        notes.append(f"The models differ in n ({sizes}), so they were not scored on the same rows.")
    return list(dict.fromkeys(notes))


def _clusters(spec: Spec, cluster: str, outline: Outline, selection: Selection) -> Clusters:
    state_rows = selection.included
    keys = outline.grouping.keys_of(state_rows, spec)
    clusters = state_rows.rekeyed(keys.hstack([state_rows.keys.get_column(cluster).alias("__cluster__")]))
    # The view's own keys come first, so they get the numbers of their rows.
    own = frame_of([clusters.keys.get_column(name) for name in keys.columns], len(clusters.values))
    groups = group([selection.table.keys, own])[0][len(selection.table.values) :]
    pairs = len(outline.pairs)
    return Clusters(Totals(clusters, outline.pairs, False), (groups[:, None] * pairs + np.arange(pairs)).ravel())


def _interval_notes(level: float, cluster: str | None, doubts: dict[str, Doubts]) -> list[str]:
    basis = (
        f"take the clusters in {cluster!r} as independent, but not the rows within one."
        if cluster
        else "take rows as independent. If errors are related within a key or over time, use `cluster`."
    )
    affected: dict[str, list[str]] = {}
    for name, own in doubts.items():
        for cause in (cause for cause, rows in own.items() if rows.any()):
            affected.setdefault(cause, []).append(name)
    warnings = [
        f"Do not trust the intervals of {listing(names, 8)} where {cause}." for cause, names in affected.items()
    ]
    return [f"The {100 * level:g}% intervals {basis}", *warnings]

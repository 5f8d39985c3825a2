"""What a reader must know beside the numbers. A note says which results it concerns."""

import numpy as np
import polars as pl

from streammetrics.errors import counted, listing
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.catalogue import ONE_ROW
from streammetrics.metrics.finishing import NO_ROWS, UNKNOWN, Gap, Totals
from streammetrics.metrics.intervals import Estimate
from streammetrics.options import Spec
from streammetrics.options.declaring import in_words
from streammetrics.state.state import State
from streammetrics.statistics import forecast_terms, terms
from streammetrics.statistics.pairing import shared
from streammetrics.views.estimates import Estimator
from streammetrics.views.periods import misdated_rows, rows_with_truth
from streammetrics.views.reference import Reference
from streammetrics.views.rivals import share_their_rows
from streammetrics.views.wording import NAMED, first_few, label

# Options that change what a metric means, but may differ for a harmless reason, such as a column's new name.
_MEANINGS = ("y_true", "weight", "baseline", "season")


class Notes:
    def __init__(self, estimator: Estimator, labels: pl.DataFrame, overlapping: bool) -> None:
        """Results are `overlapping` if they are windows, which would count a row several times."""
        self._estimator, self._plan, self._overlapping = estimator, estimator.plan, overlapping
        several = ["y_pred"] if len(self._plan.models) > 1 else []
        self._labels = [self._plan.grouping.readable(labels[name]) for name in (*self._plan.grouping.names, *several)]
        self._undefined: list[str] = []
        self._doubts: dict[str, tuple[list[str], Flags]] = {}
        self._not_in_reference: list[str] = []

    def on_estimate(self, name: str, estimate: Estimate) -> None:
        self._undefined += [self._gap(name, gap) for gap in estimate.gaps]
        self._on_doubts(name, estimate)

    def on_comparison(self, name: str, reference: Reference, theirs: Estimate, change: Estimate) -> None:
        for gap in theirs.gaps:
            results = reference.applies(gap.results)
            if gap.case.cause == UNKNOWN.cause:
                self._not_in_reference.append(name)
            elif gap.skipped:
                self._undefined.append(f"The average of {name}_ref leaves out groups, because {gap.case.cause}.")
            elif results.any() and gap.case is not NO_ROWS:
                cause = f"in the reference {gap.case.cause}"
                self._undefined.append(
                    f"{name}_ref is undefined{_scope(results)}, because {cause}.{self._which(results)}"
                )
        if (zero := reference.matched(theirs.values) == 0).any():
            self._undefined.append(
                f"{name}_change is undefined{_scope(zero)}, because {name}_ref is zero.{self._which(zero)}"
            )
        self._on_doubts(f"{name}_change", change)

    def sentences(self, reference: Reference | None) -> list[str]:
        state = self._estimator.state
        notes = [*state.provenance.notes, *self._left_out(), *self._misdated()]
        notes += [*self._undefined, *self._on_intervals()]
        return list(dict.fromkeys(notes + (self._on_reference(reference) if reference else [])))

    def _gap(self, name: str, gap: Gap) -> str:
        # The models of one truth share their rows, so the count is of one model's.
        by_model = np.where(gap.results, gap.counts, 0).reshape(-1, len(self._plan.models)).sum(axis=0)
        count, case, which = counted(by_model.max(), gap.noun), gap.case, self._which(gap.results)
        if gap.skipped:
            return f"The average of {name} leaves out {count} in which it is undefined, because {case.cause}.{which}"
        subject, state, cause = "Every metric" if case is NO_ROWS else name, "undefined", case.cause
        if cause == UNKNOWN.cause:
            state = "unknown"
            cause += ", or lack a quantile that it needs" if self._estimator.given.spec.quantile_column else ""
        advice = f" Use {case.instead} instead." if case.instead else ""
        how_many = "" if self._overlapping or case is ONE_ROW or not by_model.any() else f" ({count})"
        return f"{subject} is {state}{_scope(gap.results)}, because {cause}{how_many}.{advice}{which}"

    def _which(self, results: Flags) -> str:
        if results.all() or not self._labels:
            return ""
        rows = np.flatnonzero(results)
        named = [label({key.name: key[row] for key in self._labels}) for row in rows[:NAMED].tolist()]
        return f" It concerns {first_few(named, len(rows))}."

    def _on_doubts(self, name: str, estimate: Estimate) -> None:
        for cause, results in estimate.interval.uncertainty.doubts.items() if estimate.interval else ():
            if results.any():
                names, earlier = self._doubts.get(cause, ([], results))
                self._doubts[cause] = [*names, name], earlier | results

    def _on_intervals(self) -> list[str]:
        level, cluster = self._plan.level, self._plan.cluster
        if not level:
            return []
        basis = "take rows as independent. If errors are related within a key or over time, use `cluster`."
        if self._plan.grouping.averaged:
            keys = listing(self._plan.grouping.averaged)
            basis = f"take the groups of {keys} as independent. If they are not, use `cluster`."
        elif self._plan.grouping.summed:
            basis = basis.replace("rows", "totals")
        if cluster:
            basis = f"take the clusters in {cluster!r} as independent, but not the rows within one."
        warnings = [
            f"Do not trust the intervals of {listing(names, 8)}{_scope(results)}, where {cause}.{self._which(results)}"
            for cause, (names, results) in self._doubts.items()
        ]
        return [f"The {100 * level:g}% intervals {basis}", *warnings]

    def _left_out(self) -> list[str]:
        """From the state's own rows, since overlapping windows would count a row several times."""
        models, included = self._plan.models, self._estimator.selection.included
        totals = self._estimator.totals_of(included)

        def by_model(values: Values) -> Values:
            total: Values = values.reshape(-1, len(models)).sum(axis=0)
            return total

        notes, spec, noun = [], self._estimator.state.spec, "total" if self._plan.grouping.summed else "row"
        no_truth, no_prediction = by_model(totals[terms.missing_true]), by_model(totals[terms.missing_pred])
        for i, model in enumerate(models):
            for name, rows in ((model.truth, no_truth[i]), (model.name, no_prediction[i])):
                if rows:
                    lacked = "whole forecast" if name == model.name and spec.is_probabilistic else "value"
                    notes.append(f"Left out {counted(rows, noun)} with no {lacked} in {name!r}.")
        if totals.holds([forecast_terms.crossed_rows]):
            for model, rows in zip(models, by_model(totals[forecast_terms.crossed_rows]), strict=True):
                if rows:
                    notes.append(
                        f"The quantiles of {model.name} cross in {counted(rows, 'row')}, and are scored as given."
                    )
        if spec.baseline and (rows := by_model(lacking_baseline(totals)).max()):
            notes.append(f"Comparisons with the baseline leave out {counted(rows, noun)} in which it has no value.")
        if len(models) > 1 and self._plan.has_one_truth and not share_their_rows(included, models):
            counts = by_model(totals.n)
            sizes = listing([f"{model.name} {rows:,.0f}" for model, rows in zip(models, counts, strict=True)], 8)
            how = f"differ in n ({sizes})" if np.ptp(counts) else "lack predictions for different rows"
            notes.append(f"The models {how}, so they were not scored on the same rows.")
        return notes

    def _misdated(self) -> list[str]:
        """Nobody who chooses a range of time expects these to drop out of it."""
        state, included = self._estimator.state, self._estimator.selection.included
        if not state.spec.time or included.height == state.table.height:
            return []
        outside = np.subtract(misdated_rows(state.table, state.spec.time), misdated_rows(included, state.spec.time))
        kinds = (f"with no time in {state.spec.time!r}", "dated in the future")
        return [
            f"The view's range of time leaves out {counted(rows, 'row')} {kind}."
            for rows, kind in zip(outside, kinds, strict=True)
            if rows
        ]

    def _on_reference(self, reference: Reference) -> list[str]:
        notes, theirs = [], reference.estimator
        if ends := reference.period.in_words():
            rows = rows_with_truth(reference.period.rows_of(theirs.given.table, theirs.given.spec.time)).sum()
            overlap = f", of which the view also holds {reference.shared_rows:,}" if reference.shared_rows else ""
            notes.append(f"The reference is {ends}. It has {counted(rows, 'row')} with a truth{overlap}.")
        if (unmatched := reference.lacks_rows).any():
            notes.append(f"The reference has no scored rows{_scope(unmatched)}.{self._which(unmatched)}")
        if count := reference.unseen_groups.height:
            first = label(reference.unseen_groups.row(0, named=True))
            notes.append(f"The view has no rows for {counted(count, 'group')} of the reference, such as {first}.")
        if self._not_in_reference:
            notes.append(f"The reference was accumulated without {listing(self._not_in_reference, 8)}.")
        own, other = (_filters(estimator.state) for estimator in (self._estimator, theirs))
        if own != other and own and other:
            notes.append(f"The view holds {own}, but the reference holds {other}.")
        return notes + _differences(self._estimator.given.spec, theirs.given.spec)


def _differences(own: Spec, other: Spec) -> list[str]:
    pairs = {f"`{name}`": (getattr(own, name), getattr(other, name)) for name in _MEANINGS}
    pairs["set of quantile levels"] = tuple(map(str, own.quantile_levels)), tuple(map(str, other.quantile_levels))
    return [
        f"The view's {name} is {in_words(mine)}, but the reference's is {in_words(theirs)}."
        for name, (mine, theirs) in pairs.items()
        if mine and theirs and mine != theirs
    ]


def lacking_baseline(totals: Totals) -> Values:
    return totals[terms.weighted_rows] - totals[shared(terms.weighted_rows)]


def _scope(results: Flags) -> str:
    return f" in {results.sum():,} of {len(results):,} results" if len(results) > 1 else ""


def _filters(state: State) -> str:
    return " and ".join(sorted(f"rows where {where}" if where else "all rows" for where in state.provenance.filters))

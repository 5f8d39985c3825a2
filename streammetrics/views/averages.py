"""Metrics that are finished for each group, and then averaged. The groups are the units of an interval."""

from dataclasses import replace

import numpy as np

from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.calculation import SIGNED, Calculation, Flags, Undefined, Values
from streammetrics.metrics.finishing import NO_ROWS, Gap, Totals, finish
from streammetrics.metrics.intervals import Estimate, Interval, Units, over_units
from streammetrics.metrics.names import metric
from streammetrics.statistics import terms
from streammetrics.views.rivals import unlike_rows

_NO_WEIGHT = Undefined((), bool, "a group's `average_weight` is missing or negative")
_WEIGHTLESS = Undefined((), bool, "no group is left that has a weight")
_UNLIKE_ROWS = Undefined((), bool, "the models were not scored on the same rows")


class Averages:
    def __init__(
        self, groups: Totals, units: Units, clusters: Ints, results: int, weight: str | None, skip_undefined: bool
    ) -> None:
        """`clusters` has, for each group's value, its place among the values of the `units`."""
        self._groups, self._units, self._clusters, self._size = groups, units, clusters, results
        self._results, self._models, self._skip = units.results[clusters], len(groups.models), skip_undefined
        # A group with no truth yet, such as a series that has still to be observed, is no group.
        self._counted = self._for_any_model(groups.n + groups[terms.missing_pred] > 0)
        self._weights = finish(metric(f"mean@{weight}").calculation, groups)[0] if weight else np.ones(len(groups))

    @property
    def counts(self) -> Values:
        return self._total(self._counted)

    @np.errstate(all="ignore")
    def estimate(self, calculation: Calculation, level: float | None) -> Estimate:
        values, own_gaps = self._of_each_group(calculation)
        undefined = np.zeros(len(values), np.bool_)
        for gap in own_gaps:
            undefined |= gap.results & self._counted
        used = self._counted & ~self._for_any_model(undefined) if self._skip else self._counted
        weights = np.where(used, self._weights, 0.0)
        total = self._total(weights)
        amounts = np.where(used, weights * values, 0.0)
        means = self._total(amounts) / total

        gaps = [self._gap(gap) for gap in own_gaps if (gap.results & self._counted).any()]
        skipped = self._total(self._counted & ~used)
        if (empty := total == 0).any():
            gaps.append(Gap(_WEIGHTLESS if self._counted.any() else NO_ROWS, empty, self.counts, "group"))
        if self._skip:
            causes = [gap.case.cause for gap in gaps if gap.case is not _WEIGHTLESS]
            gaps = [gap for gap in gaps if gap.case is _WEIGHTLESS or not self._counted.any()]
            if skipped.any():
                gaps.append(Gap(Undefined((), bool, "; or ".join(causes)), skipped > 0, skipped, "group", skipped=True))
        if not level:
            return Estimate(means, gaps, None)

        def by_unit(own: Values | Flags) -> Values:
            return np.bincount(self._clusters, own, len(self._units.results)).astype(np.float64)

        influences = np.where(used, weights * (values - means[self._results]), 0.0) / total[self._results]
        uncertainty = over_units(self._units, by_unit(influences), by_unit(weights) > 0, by_unit(amounts), self._size)
        margin, ratio = uncertainty.margin(level), calculation.ratio
        bounds = np.sort(ratio.link.apply(np.array(ratio.bounds))) if ratio else SIGNED
        return Estimate(
            means, gaps, Interval(np.clip(means - margin, *bounds), np.clip(means + margin, *bounds), uncertainty)
        )

    def _of_each_group(self, calculation: Calculation) -> tuple[Values, list[Gap]]:
        values, gaps = finish(calculation, self._groups)

        def rule_out(case: Undefined, applies: Flags) -> None:
            gaps.append(Gap(case, applies & ~np.isnan(values), values))
            values[applies] = np.nan

        rule_out(_NO_WEIGHT, ~(self._weights >= 0))
        if calculation.contest:
            rule_out(_UNLIKE_ROWS, unlike_rows(self._groups.table, self._groups.models).repeat(self._models))
            lacks_a_rival = self._for_any_model(np.isnan(values))
            gaps = [gap._replace(results=self._for_any_model(gap.results)) for gap in gaps]
            values = np.where(lacks_a_rival, np.nan, calculation.contest(values.reshape(-1, self._models)).ravel())
        return values, gaps

    def _gap(self, gap: Gap) -> Gap:
        groups = self._total(gap.results & self._counted)
        case = replace(gap.case, instead="`skip_undefined`")
        return Gap(case, groups > 0, groups, "group")

    def _for_any_model(self, flags: Flags) -> Flags:
        return flags.reshape(-1, self._models).any(axis=1).repeat(self._models)

    def _total(self, values: Values | Flags) -> Values:
        return np.bincount(self._results, values, self._size).astype(np.float64)

"""A view set against a reference: another state, or another range of its own time."""

import os
from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.values import frame_of
from streammetrics.metrics.calculation import Calculation, Flags, Values
from streammetrics.metrics.intervals import Estimate, Interval, Uncertainty
from streammetrics.metrics.names import without_diff
from streammetrics.options import View
from streammetrics.options.models import Model
from streammetrics.state.state import State
from streammetrics.statistics.table import group
from streammetrics.storage import remote
from streammetrics.views.estimates import Estimator
from streammetrics.views.grouping import OUTPUTS
from streammetrics.views.levels import with_whole_forecasts
from streammetrics.views.periods import Period, rows_with_truth
lazy from streammetrics.state.opening import open_state

_NO_MATCH = -1


def with_reference_opened(view: View, storage_options: remote.Options = None) -> View:
    """Its reference is then None, a State, 'previous' or two times."""
    reference = view.reference
    if reference is None or reference == "previous" or isinstance(reference, State | tuple):
        return view
    if isinstance(reference, str | os.PathLike):
        return replace(view, reference=open_state(reference, storage_options))
    if not hasattr(reference, "finalize"):
        raise OptionError(
            f"`reference` is of type {type(reference).__name__}. Give a saved state or store, an Accumulator, "
            "a Monitor, a range such as '2024-01-01..2024-02-01', or 'previous'."
        )
    return replace(view, reference=reference.state())


class Reference:
    """It is pooled over its time, and gives each of the view's results the one with the same keys and model."""

    def __init__(self, own: Estimator, view: View, period: Period) -> None:
        state = with_whole_forecasts(view.reference) if isinstance(view.reference, State) else own.given
        period = period.reached(own.plan.grouping.every, view.window)
        self.shared_rows = 0  # with the view
        if isinstance(view.reference, State):
            _check_losses(own, state)
            self.period = Period()
        elif view.reference == "previous":
            self.period = period.previous(state, None if view.window else view.last)
        else:
            self.period = Period.between(state, view.reference[0], view.reference[1], "reference")
            in_both = self.period.rows_of(period.rows_of(state.table, state.spec.time), state.spec.time)
            self.shared_rows = int(rows_with_truth(in_both).sum())
        plan = replace(own.plan, grouping=replace(own.plan.grouping, time=None, every=None))
        models = np.zeros(1, dtype=np.int64)
        if OUTPUTS not in plan.grouping.averaged:
            # The reference keeps only the view's models, since a rank or a skipped group depends on the rivals.
            counterparts = [_counterpart(model, own.given, state) for model in plan.models]
            plan = replace(plan, models=list(dict.fromkeys(filter(None, counterparts))))
            models = np.array([plan.models.index(other) if other else _NO_MATCH for other in counterparts])
        elif len(state.spec.models) == 1:
            plan = replace(plan, outputs=list(state.spec.y_pred))
        self.estimator, self._own = Estimator(state, plan, self.period), own

        mine, theirs = own.selection.table.keys, self.estimator.selection.table.keys
        numbers = group([theirs, frame_of([mine.get_column(name) for name in theirs.columns], mine.height)])[0]
        groups = numbers[theirs.height :, None]
        found = (groups < theirs.height) & (models != _NO_MATCH)
        self.matches: Ints = np.where(found, groups * len(plan.models) + models, _NO_MATCH).ravel()
        with_truth = np.flatnonzero(rows_with_truth(self.estimator.selection.table))
        self.unseen_groups = theirs[np.setdiff1d(with_truth, groups)] if theirs.width else pl.DataFrame()

    @property
    def lacks_rows(self) -> Flags:
        """For each of the view's results."""
        return ~self.applies(self.estimator.totals.n > 0)

    def matched(self, values: Values) -> Values:
        """One of the reference's values for each of the view's results."""
        return np.append(values, np.nan)[self.matches]

    def applies(self, flags: Flags) -> Flags:
        """The view's results whose match is among these."""
        return np.append(flags, False)[self.matches]

    @np.errstate(all="ignore")
    def change(self, calculation: Calculation, own: Estimate, theirs: Estimate) -> Estimate:
        """(value - ref) / |ref|, for each of the view's results."""
        reference = self.matched(theirs.values)
        change = (own.values - reference) / abs(reference)
        change[~np.isfinite(change)] = np.nan
        level = self._own.plan.level
        if not (own.interval and theirs.interval and level):
            return Estimate(change, [], None)
        by_reference = -own.values / (reference * abs(reference))
        uncertainty = self._joint(
            own.interval.uncertainty.scaled(1 / abs(reference)), theirs.interval.uncertainty, by_reference
        )
        margin = uncertainty.margin(level)
        least = -1.0 if calculation.ratio and calculation.ratio.bounds[0] == 0 else -np.inf
        return Estimate(change, [], Interval(np.maximum(change - margin, least), change + margin, uncertainty))

    def _joint(self, own: Uncertainty, theirs: Uncertainty, slope: Values) -> Uncertainty:
        """Of our estimate plus `slope` times theirs. The two are independent, except where they share clusters."""
        mine, other, other_units = own.error**2, (slope * self.matched(theirs.error)) ** 2, self.matched(theirs.units)
        covariance, shared_units = self._shared(own, theirs)
        # Welch's degrees of freedom, which shared clusters cannot raise past their number.
        welch = (mine + other) ** 2 / (mine**2 / (own.units - 1) + other**2 / (other_units - 1))
        units = np.fmin(welch + 1, own.units + other_units - shared_units)
        doubts = dict(own.doubts)
        for cause, results in theirs.doubts.items():
            doubts[cause] = doubts.get(cause, False) | self.applies(results)
        return Uncertainty(np.sqrt(np.maximum(mine + other + 2 * slope * covariance, 0)), units, doubts)

    def _shared(self, own: Uncertainty, theirs: Uncertainty) -> tuple[Values | float, Values | float]:
        """The covariance of the two estimates, and the number of clusters that lie in both."""
        if not (own.influences and theirs.influences and len(theirs.influences[1])):
            return 0.0, 0.0
        (units, influences), (their_units, their_influences) = own.influences, theirs.influences
        numbers, clusters = group([units.keys, their_units.keys])
        mine, other = np.split(numbers, [units.keys.height])
        wanted = self.matches[units.results] * clusters.height + mine.repeat(len(self._own.plan.models))
        offered = their_units.results * clusters.height + other.repeat(len(self.estimator.plan.models))
        order = np.argsort(offered)
        places = order[np.minimum(offered.searchsorted(wanted, sorter=order), len(order) - 1)]
        in_both = offered[places] == wanted
        products = np.where(in_both, influences * their_influences[places], 0.0)
        results = len(self.matches)
        return units.total(products, results), units.total(in_both, results)


def _check_losses(own: Estimator, reference: State) -> None:
    shown, theirs = {without_diff(metric.name) for metric in own.plan.metrics}, dict(reference.spec.loss)
    for name, formula in own.given.spec.loss:
        if name in shown and theirs.get(name, formula).replace(" ", "") != formula.replace(" ", ""):
            raise OptionError(
                f"The `loss` {name} is {formula!r}, but {theirs[name]!r} in the `reference`, "
                "so they cannot be compared."
            )


def _counterpart(model: Model, own: State, reference: State) -> Model | None:
    theirs = reference.spec.models
    if len(theirs) == len(own.spec.models) == 1:
        return theirs[0]
    namesakes = [other for other in theirs if other.name == model.name]
    namesakes.sort(key=lambda other: other.truth != model.truth)
    return namesakes[0] if namesakes else None

"""Findings about probabilistic forecasts: intervals that do not hold what they state, and quantiles that cross."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, share
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.explain.segments import luckiest
from streammetrics.metrics.finishing import Totals, finish
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import intervals_on_offer
from streammetrics.options.models import central_levels
from streammetrics.statistics.forecast_terms import crossed_rows
from streammetrics.views.grouping import Grouping
from streammetrics.views.scores import Scores
from streammetrics.views.wording import NAMED, first_few

# The odds of a miss, as a multiple of the stated odds. For an 80% interval, these are coverages of 75% and 86%.
_NARROW, _WIDE = 4 / 3, 2 / 3
_MANY_CROSSED = 0.01
_MANY_TIED = 0.01


class _Coverage(NamedTuple):
    stated: float
    observed: float
    above: float  # the share of truths that lie above the interval

    @property
    def odds_of_a_miss(self) -> float:
        return float(np.divide(1 - self.observed, self.observed) / ((1 - self.stated) / self.stated))

    def standard_errors(self, rows: float) -> float:
        return float(abs(self.observed - self.stated) / np.sqrt(self.stated * (1 - self.stated) / rows))


def about_forecasts(scores: Scores, profiles: list[Profile]) -> Iterator[Finding]:
    spec = scores.state.spec
    if not (spec.is_probabilistic and profiles):
        return
    table = scores.selection.rollups.by(Grouping(()))
    for profile in profiles:
        totals = Totals(table, [profile.number], profile.weighted)
        yield from _crossed(totals, profile)
        coverages = []
        for percent in intervals_on_offer(spec):
            names = f"coverage@{percent:g}%", f"calibration@{central_levels(percent)[1]}"
            observed, not_above = (finish(metric(name, spec).calculation, totals)[0][0] for name in names)
            coverages.append(_Coverage(percent / 100, observed, 1 - not_above))
        if coverages and profile.rows >= FEW_ROWS:
            yield from _miscalibrated(coverages, profile)


def has_tied_truths(profile: Profile) -> bool:
    """Such as counts. A truth on an interval's end is inside it, so a right interval then holds more than it states."""
    if profile.zero_truths >= _MANY_TIED * profile.rows or not profile.histograms:  # without one, we cannot tell
        return True
    return profile.histograms.has_few_truths()


def _miscalibrated(coverages: list[_Coverage], profile: Profile) -> Iterator[Finding]:
    rows = profile.independent(profile.rows)
    sure = [each for each in coverages if each.standard_errors(rows) > 1 + luckiest(len(coverages))]
    sure.sort(key=lambda each: -each.standard_errors(rows))
    if narrow := [each for each in sure if each.odds_of_a_miss >= _NARROW]:
        message = f"Truths fall outside the intervals more often than stated, beyond chance: {_held(narrow)}."
        if np.isfinite(above := narrow[0].above):
            below = max(1 - narrow[0].observed - above, 0)
            message += f" Of all truths, {share(below)} lie below the {_name(narrow[0])} and {share(above)} above it."
        title = "Intervals are too narrow, or off centre"
        yield profile.finding("narrow_intervals", title, message, alarm=True, intervals=_listed(narrow))
    if not (wide := [each for each in sure if each.odds_of_a_miss <= _WIDE]):
        return
    if has_tied_truths(profile):
        message = (
            f"Intervals hold more than they state: {_held(wide)}. That need be no fault if truths are tied, as counts "
            "and zeros are, since a truth on an interval's end is inside it."
        )
        yield profile.finding("high_coverage", "Intervals hold more than stated", message, intervals=_listed(wide))
    else:
        message = f"Intervals hold more than they state, beyond chance, and so could be narrower: {_held(wide)}."
        yield profile.finding("wide_intervals", "Intervals are too wide", message, alarm=True, intervals=_listed(wide))


def _crossed(totals: Totals, profile: Profile) -> Iterator[Finding]:
    if not (totals.holds([crossed_rows]) and (rows := int(totals[crossed_rows][0]))):
        return
    message = (
        f"In {counted(rows, 'row')} ({share(rows / profile.rows)}), a lower quantile is above a higher one. "
        "They are scored as given. Check the columns' order, or sort each row's quantiles."
    )
    alarm = rows >= _MANY_CROSSED * profile.rows
    yield profile.finding("crossed_quantiles", "Quantiles cross", message, alarm=alarm, rows=rows, n=profile.rows)


def _name(coverage: _Coverage) -> str:
    return f"{100 * coverage.stated:g}% interval"


def _held(coverages: list[_Coverage]) -> str:
    return first_few([f"the {_name(each)} holds {each.observed:.1%}" for each in coverages[:NAMED]], len(coverages))


def _listed(coverages: list[_Coverage]) -> list[dict[str, float]]:
    return [{"stated": each.stated, "observed": each.observed} for each in coverages]

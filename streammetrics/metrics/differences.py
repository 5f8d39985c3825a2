"""Any ratio, against the baseline, on the rows that have both predictions."""

from dataclasses import dataclass, replace

from streammetrics.metrics.calculation import SAME, SIGNED, Calculation, Link, Ratio, Values, no, of_ratio
from streammetrics.statistics import terms
from streammetrics.statistics.pairing import depends_on_forecast, difference, of_baseline, shared
from streammetrics.statistics.term import Term

NO_BASELINE = no(shared(terms.weight), "no row has a baseline")


@dataclass(frozen=True, kw_only=True)
class _LinkedDifference(Ratio):
    """each(Σtop / Σbottom) - each(Σrival / Σbottom), which is no ratio of sums where `each` is a root."""

    rival: Term
    each: Link

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.top, self.rival, self.bottom

    def estimate(self, *sums: Values) -> Values:
        top, rival, bottom = sums
        return self.each.apply(top / bottom) - self.each.apply(rival / bottom)

    def gradient(self, *sums: Values) -> tuple[Values, ...]:
        top, rival, bottom = sums
        by_top, by_rival = self.each.slope(top / bottom) / bottom, -self.each.slope(rival / bottom) / bottom
        return by_top, by_rival, -(by_top * top + by_rival * rival) / bottom


def can_be_paired(calculation: Calculation) -> bool:
    ratio = calculation.ratio
    return ratio is not None and depends_on_forecast(ratio.top) and not is_paired(calculation)


def is_paired(calculation: Calculation) -> bool:
    return NO_BASELINE in calculation.undefined


def difference_of(calculation: Calculation) -> Calculation:
    """The model's value minus the baseline's."""
    own = calculation.ratio
    assert own
    ratio = Ratio(difference(own.top), shared(own.bottom), SAME, SIGNED, shared(own.rows))
    if own.link != SAME:
        ratio = _LinkedDifference(
            shared(own.top), ratio.bottom, SAME, SIGNED, ratio.rows, rival=of_baseline(own.top), each=own.link
        )
    cases = (case.on(side) for case in calculation.undefined for side in (shared, of_baseline))
    return of_ratio(ratio, NO_BASELINE, *dict.fromkeys(cases))


def baseline_of(calculation: Calculation) -> Calculation:
    """The baseline's own value."""
    own = calculation.ratio
    assert own
    ratio = replace(own, top=of_baseline(own.top), bottom=shared(own.bottom), rows=shared(own.rows))
    return of_ratio(ratio, NO_BASELINE, *(case.on(of_baseline) for case in calculation.undefined))

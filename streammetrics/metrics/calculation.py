"""The parts from which the catalogue builds a metric's value."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streammetrics.options.models import Input
from streammetrics.statistics import terms
from streammetrics.statistics.layout import Need, inputs_of
from streammetrics.statistics.term import Term

Values = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Extract(NamedTuple):
    """A number that is read from a statistic other than a sum, such as a mean or a quantile."""

    statistic: str
    read: Callable[[Any, bool], Values]  # takes the statistic, and whether the rows have weights


Total = Term | Extract


@dataclass(frozen=True)
class Undefined:
    """A case in which a metric has no value."""

    totals: tuple[Total, ...]
    test: Callable[..., Any]
    cause: str
    instead: str = ""
    rows: Term | None = None  # counts the rows at fault, if not all are

    def on(self, side: Callable[[Term], Term]) -> Undefined:
        """The same case, for one side of a comparison with the baseline."""
        totals = tuple(side(total) if isinstance(total, Term) else total for total in self.totals)
        return replace(self, totals=totals, rows=self.rows and side(self.rows))


def any_row(count: Term, cause: str, instead: str) -> Undefined:
    return Undefined((count,), lambda rows: rows > 0, cause, instead, count)


def no(total: Total, cause: str, instead: str = "") -> Undefined:
    return Undefined((total,), lambda value: value == 0, cause, instead)


class Link(NamedTuple):
    """What is done to a ratio to give a metric, and the derivative of that."""

    apply: Callable[[Values], Values]
    slope: Callable[[Values], Values | float]


SAME = Link(np.positive, lambda ratio: 1.0)
NEGATED = Link(lambda ratio: 0.0 - ratio, lambda ratio: -1.0)
ROOT = Link(np.sqrt, lambda ratio: np.where(ratio > 0, 0.5 / np.sqrt(ratio), 0.0))  # at zero, nothing varies

SIGNED, SHARE = (-np.inf, np.inf), (0.0, 1.0)
TOLERANCE = 0.005  # of a value that is read from a sketch which is not exact


@dataclass(frozen=True)
class Ratio:
    """link(Σtop / Σbottom). A metric of this form gets an interval, and a difference from the baseline."""

    top: Term
    bottom: Term = terms.weight
    link: Link = SAME
    bounds: tuple[float, float] = (0.0, np.inf)  # of the ratio
    rows: Term = terms.weighted_rows

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.top, self.bottom

    def estimate(self, *sums: Values) -> Values:
        top, bottom = sums
        return top / bottom

    def gradient(self, *sums: Values) -> tuple[Values, ...]:
        """How the estimate moves with each of the sums."""
        top, bottom = sums
        return 1 / bottom, -top / bottom**2

    def products(self) -> dict[tuple[int, int], Term]:
        """What an interval over independent rows needs, by the places of the two terms."""
        own = self.terms
        return {(i, j): own[i].times(own[j]) for i in range(len(own)) for j in range(i, len(own))}


@dataclass(frozen=True)
class Calculation:
    totals: tuple[Total, ...]
    finish: Callable[..., Values]
    undefined: tuple[Undefined, ...] = ()
    ratio: Ratio | None = None
    # For a ranking: from each group's values, with a column for each model, to what is averaged in their place.
    contest: Callable[[Values], Values] | None = None
    origin: float = 0.0  # TOLERANCE is a share of the value's distance from this

    @functools.cached_property
    def inputs(self) -> list[Input]:
        return inputs_of(self.needs())

    def needs(self, interval: bool = False) -> tuple[Need, ...]:
        for_interval = (*self.ratio.products().values(), self.ratio.top.largest()) if self.ratio and interval else ()
        return (*self._needs, *for_interval)

    @functools.cached_property
    def _needs(self) -> list[Need]:
        totals = (*self.totals, *(*case.totals for case in self.undefined))
        needs = [total if isinstance(total, Term) else total.statistic for total in totals]
        return list(dict.fromkeys([*needs, self.ratio.rows] if self.ratio else needs))


def of_ratio(ratio: Ratio, *undefined: Undefined) -> Calculation:
    return Calculation(ratio.terms, lambda *sums: ratio.link.apply(ratio.estimate(*sums)), undefined, ratio)

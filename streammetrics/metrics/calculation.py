"""The parts from which the catalogue builds a metric's value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streammetrics.statistics import terms
from streammetrics.statistics.layout import MOMENTS, Feature, Need
from streammetrics.statistics.terms import Term

Values = NDArray[np.float64]


class Quantile(NamedTuple):
    level: float


Input = Term | Quantile | str  # text names a moment


@dataclass(frozen=True)
class Undefined:
    """A case in which a metric has no value."""

    inputs: tuple[Input, ...]
    test: Callable[..., Any]
    cause: str
    instead: str = ""
    rows: Term | None = None  # counts the rows at fault, if not all are


def any_row(count: Term, cause: str, instead: str) -> Undefined:
    return Undefined((count,), lambda rows: rows > 0, cause, instead, count)


def no(total: Input, cause: str, instead: str = "") -> Undefined:
    return Undefined((total,), lambda value: value == 0, cause, instead)


@dataclass(frozen=True)
class Ratio:
    """then(Σtop / Σbottom): the form that has a confidence interval."""

    top: Term
    bottom: Term = terms.weight
    then: Callable[[Values], Values] = np.positive
    bounds: tuple[float, float] = (0.0, np.inf)  # of the ratio
    rows: Term = terms.weighted_rows

    def products(self) -> tuple[Term, Term, Term, Term]:
        """What an interval over independent rows needs."""
        return (
            self.top.times(self.top),
            self.top.times(self.bottom),
            self.bottom.times(self.bottom),
            self.top.largest(),
        )


@dataclass(frozen=True)
class Calculation:
    inputs: tuple[Input, ...]
    finish: Callable[..., Values]
    undefined: tuple[Undefined, ...] = ()
    ratio: Ratio | None = None

    def needs(self, interval: bool) -> Iterator[Need]:
        for item in (*self.inputs, *(item for case in self.undefined for item in case.inputs)):
            if isinstance(item, Term):
                yield item
            elif isinstance(item, Quantile):
                yield Feature.SKETCH
            elif item not in MOMENTS[:3]:
                yield Feature.PREDICTION_MOMENTS
        if self.ratio:
            yield self.ratio.rows
            yield from self.ratio.products() if interval else ()


def of_ratio(ratio: Ratio, *undefined: Undefined) -> Calculation:
    return Calculation((ratio.top, ratio.bottom), lambda top, bottom: ratio.then(top / bottom), undefined, ratio)

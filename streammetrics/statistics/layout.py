"""Which statistics a state keeps, and where each sits in a row of the table."""

from collections.abc import Iterable
from enum import Enum

import numpy as np

from streammetrics.statistics import terms
from streammetrics.statistics.terms import Kind, Term

# Every statistic is two floats side by side: a value, and a correction that is yet to be added to it.
# A row starts with the moments; these are their offsets. Spreads are sums of squared deviations.
WEIGHT, TRUTH_MEAN, TRUTH_SPREAD, PREDICTION_MEAN, PREDICTION_SPREAD, JOINT_SPREAD = range(0, 12, 2)
MOMENTS = ("weight", "truth_mean", "truth_spread", "prediction_mean", "prediction_spread", "joint_spread")


class Feature(Enum):
    """What a state can keep besides terms."""

    PREDICTION_MOMENTS = "moments of the prediction"
    SKETCH = "a sketch of the absolute error"
    HISTOGRAMS = "overall histograms and the worst rows"


Need = Term | Feature
_COUNTS = (terms.weighted_rows, terms.weightless_rows, terms.missing_true, terms.missing_pred)


class Layout:
    def __init__(self, needs: Iterable[Need]) -> None:
        self.needs = frozenset((*needs, *_COUNTS, terms.weight))
        self.joint = Feature.PREDICTION_MOMENTS in self.needs
        self.sketch = Feature.SKETCH in self.needs
        self.histograms = Feature.HISTOGRAMS in self.needs
        self.terms = sorted((n for n in self.needs - {terms.weight} if isinstance(n, Term)), key=_position)
        self.names = (*MOMENTS[: 6 if self.joint else 3], *(term.name for term in self.terms))
        self.width = 2 * len(self.names)
        self.kinds = np.array([term.kind for term in self.terms], dtype=np.int64)
        self.extras = sorted({term.x for term in self.terms if isinstance(term.x, str)} - {"status"})


def _position(term: Term) -> tuple[bool, bool, bool, str]:
    """The row count leads, operands precede their products, and rare counts stay out of the hot cache lines."""
    return term != terms.weighted_rows, isinstance(term.x, Term), term.kind == Kind.COUNT, term.name

"""Which statistics a state keeps, and where each sits in a row of the table."""

import functools
import types
from collections.abc import Iterable
from enum import Enum

import numpy as np

from streammetrics.compiling import Ints2, Pointer, compiled, inner, reordering
from streammetrics.statistics import terms
from streammetrics.statistics.terms import Formula, Kind, Term

# Every statistic is two floats side by side: a value, and a correction that is yet to be added to it.
# A row starts with the moments; these are their offsets. Spreads are sums of squared deviations.
WEIGHT, TRUTH_MEAN, TRUTH_SPREAD, PREDICTION_MEAN, PREDICTION_SPREAD, JOINT_SPREAD = range(0, 12, 2)
MOMENTS = ("weight", "truth_mean", "truth_spread", "prediction_mean", "prediction_spread", "joint_spread")

# The rows of a block: these four, then the extra input columns, then one for each term.
W, Y, P, STATUS, FIRST_EXTRA = range(5)

# The columns of a program, which has one row for each term.
ADDRESS, KIND, W_ROW, X_ROW, PARAMETER_BITS = range(5)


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
        self.block_rows = FIRST_EXTRA + len(self.extras) + len(self.terms)

    @functools.cached_property
    def program(self) -> Ints2:
        """What the scoring kernel runs on each block."""
        rows: dict[str | Term | None, int] = {None: W, terms.weight: W, "status": STATUS}
        sources: list[str | Term] = [*self.extras, *self.terms]
        rows |= {source: row for row, source in enumerate(sources, FIRST_EXTRA)}
        steps = [
            (_address(term.formula), term.kind, rows[term.w], rows[term.x], np.float64(term.a).view(np.int64))
            for term in self.terms
        ]
        return np.array(steps, dtype=np.int64)


def _position(term: Term) -> tuple[bool, bool, bool, str]:
    """The row count leads, operands precede their products, and rare counts stay out of the hot cache lines."""
    return term != terms.weighted_rows, isinstance(term.x, Term), term.kind == Kind.COUNT, term.name


@functools.cache
def _address(formula: Formula) -> int:
    """Compile a formula into its own vectorised loop, so that a scan pays only for the terms in use."""
    loop = types.FunctionType(_fill.__code__, globals() | {"_formula": inner(formula)}, formula.__name__)
    loop.__annotations__ = _fill.__annotations__
    (result,) = compiled(loop).overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


_formula: Formula


def _fill(count: int, out: Pointer, w: Pointer, y: Pointer, p: Pointer, x: Pointer, a: float) -> float:
    total = 0.0
    for i in range(count):
        value = _formula(w[i], y[i], p[i], x[i], a)  # noqa: F821  (bound by _address)
        out[i] = value
        total = _plus(total, value)
    return total


@reordering
def _plus(total: float, value: float) -> float:
    return total + value

"""A layout's terms as a list of compiled loops, which the scoring kernel runs on each block of rows.

Each term has a vectorised loop of its own, so a scan pays only for the terms in use. Those that
usually come together share a loop, in which the cheap ones hide behind the logarithm's latency.
"""

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Ints, Ints2, Pointer, address_of_kernel, inner, reordering
from streammetrics.kernels.intrinsics import LANES
from streammetrics.statistics import terms as t
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.terms import Formula, Term

# A block is small enough to stay in the cache, and for a plain sum over it to err by under 1e-13.
BLOCK = 512
TOTAL = BLOCK  # where, after a term's values, their sum goes
STRIDE = BLOCK + 8  # keeps the rows of a block on cache lines, and out of each other's cache sets

# The rows of a block: these four, the extra input columns, one for each term, and spare ones.
W, Y, P, STATUS, FIRST_EXTRA = range(5)

# The columns of a program's steps, and of its terms.
ADDRESS, OUT_ROW, W_ROW, X_ROW, PARAMETER_BITS = range(5)
KIND, ROW, LANE = range(3)
NO_LANE = -1

_BUNDLES = (
    (t.weighted_rows, t.weightless_rows, t.missing_true, t.missing_pred),
    (
        *(t.error, t.squared_error, t.absolute_error, t.absolute_truth),
        *(t.relative_error, t.nonzero_weight, t.zero_truths, t.squared_log_error, t.outside_log_domain),
    ),
)


class Program(NamedTuple):
    steps: Ints2
    terms: Ints2  # in the layout's order
    lanes: Ints  # the block's row for each lane of the vectors that scattered rows are added in
    block_rows: int
    pending_width: int


@functools.lru_cache(maxsize=256)
def program_for(layout: Layout) -> Program:
    loops: list[tuple[Term, ...]] = [bundle for bundle in _BUNDLES if layout.needs.issuperset(bundle)]
    loops += [(term,) for term in layout.terms if not any(term in loop for loop in loops)]
    sources: list[str | Term] = [*layout.extras, *(term for loop in loops for term in loop)]
    rows: dict[str | Term | None, int] = {None: W, t.weight: W, "status": STATUS}
    rows |= {source: row for row, source in enumerate(sources, FIRST_EXTRA)}
    steps = [
        (address, rows[first], rows[first.w], rows[first.x], np.float64(first.a).view(np.int64))
        for loop in loops
        for first, address in [(loop[0], _address(tuple(term.formula for term in loop)))]
    ]
    # Other counts are mostly zero, and exact without compensation.
    summed = [term for term in layout.terms if term.kind == t.Kind.SUM or term == t.weighted_rows]
    places = [(term.kind, rows[term], summed.index(term) if term in summed else NO_LANE) for term in layout.terms]
    lanes = [rows[term] for term in summed] + [W] * (-len(summed) % LANES)
    block_rows = FIRST_EXTRA + len(sources) + math.ceil(len(lanes) * LANES / STRIDE)
    pending_width = len(lanes) + LANES * (2 if layout.joint else 1)
    return Program(_ints(steps), _ints(places), _ints(lanes), block_rows, pending_width)


def _ints(values: Sequence[Any]) -> Ints:
    return np.array(values, dtype=np.int64)


@functools.cache
def _address(formulas: tuple[Formula, ...]) -> int:
    """Compile `_fill` for these formulas. They are bound as globals, since Numba cannot cache a closure over them."""
    step = _nothing
    for formula in reversed(formulas):
        step = _preceded(step, inner(formula))
    bound = {"_step": step, "_ZEROS": (0.0,) * len(formulas)}
    loop = types.FunctionType(_fill.__code__, globals() | bound, f"{formulas[0].__name__}_{len(formulas)}")
    loop.__annotations__ = _fill.__annotations__
    return address_of_kernel(loop)


@inner
def _nothing(totals: Any, out: Pointer, at: int, inputs: Any) -> Any:
    return totals


def _preceded(rest: Callable[..., Any], formula: Formula) -> Callable[..., Any]:
    @inner
    def step(totals: Any, out: Pointer, at: int, inputs: Any) -> Any:
        out[at] = value = formula(*inputs)
        return (_plus(totals[0], value),) + rest(totals[1:], out, at + STRIDE, inputs)  # noqa: RUF005

    return step


_step: Callable[..., Any] = _nothing
_ZEROS: tuple[float, ...] = ()


def _fill(count: int, out: Pointer, w: Pointer, y: Pointer, p: Pointer, x: Pointer, a: float) -> float:
    totals = _ZEROS
    for i in range(count):
        totals = _step(totals, out, i, (w[i], y[i], p[i], x[i], a))
    for row in range(len(totals)):
        out[row * STRIDE + TOTAL] = totals[row]
    return 0.0


@reordering
def _plus(total: float, value: float) -> float:
    return total + value

"""A layout's terms as a list of compiled loops, which the scoring kernel runs on each block of rows.

Each term has a vectorised loop of its own, so a scan pays only for the terms in use. Those that
usually come together share a loop, as long as their sums fit in the processor's registers.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Ints, Ints2, Pointer, address_of_kernel, inner, reordering
from streammetrics.kernels.intrinsics import LANES
from streammetrics.statistics import term
from streammetrics.statistics import terms as t
from streammetrics.statistics.layout import COUNTS, Layout, inputs_of
from streammetrics.statistics.pairing import shared
from streammetrics.statistics.term import Formula, Kind, Operand, Term

BLOCK = 256  # rows, few enough for their terms to stay in the nearest cache
TOTAL = BLOCK  # where, after a term's values, their sum goes
STRIDE = BLOCK + 8  # keeps the rows of a block on cache lines, and out of each other's cache sets

# The rows of a block: these eight, the layout's inputs, its constants, one for each term, and room for each lane.
W, Y, P, STATUS, ONES, WIDE_Y, WIDE_P, WIDE_KEYS, FIRST_INPUT = range(9)

# What a loop gives: values and their totals, or only the totals, or only those where its first operand is all ones.
VALUES, TOTALS, UNWEIGHTED_TOTALS = range(3)

# The columns of a program's steps, and of its terms.
ADDRESS, OUT_ROW, UNPAIRED_ROW, IS_READ, FIRST_OPERAND = range(5)
KIND, ROW, LANE = range(3)
NO_LANE = NO_ROW = -1
MAXIMUM = int(Kind.MAXIMUM)
_MOST_OPERANDS = 5

# A term that shares a loop takes the operands of the first, or some of them in a row.
_USUAL_TERMS = (
    *(t.error, t.squared_error, t.absolute_error, t.absolute_truth),
    *(t.relative_error, t.nonzero_weight, t.zero_truths, t.outside_log_domain),
)


class _Call(NamedTuple):
    formula: Formula
    first_operand: int  # its place among the loop's
    operands: int


@dataclass(frozen=True, eq=False)
class Program:
    steps: Ints2
    terms: Ints2  # in the layout's order
    lanes: Ints  # the block's row for each lane of the vectors that scattered rows are added in
    constants: dict[int, float]  # by the block's row
    joint: bool
    block_rows: int


@functools.lru_cache(maxsize=256)
def program_for(layout: Layout) -> Program:
    loops = _terms_by_loop(layout)
    constants = [operand for operand in layout.operands if isinstance(operand, float)]
    filled: list[Operand] = [*layout.inputs, *constants, *(*loop for loop in loops)]
    rows: dict[Operand, int] = {term.W: W, t.weight: W, term.Y: Y, term.P: P, term.STATUS: STATUS}
    rows |= dict.fromkeys(layout.predicted, P)
    rows |= {operand: row for row, operand in enumerate(filled, FIRST_INPUT)}

    # In a block where no input is missing, a term on the shared rows is a copy of the term on all.
    unpaired = {shared(each): rows[each] for loop in loops for each in loop if not _is_paired(each)}

    # The terms whose values are read even where a block's totals would do.
    read = {*each.operands for loop in loops for each in loop}
    read |= {each for loop in loops for each in loop if each.kind == Kind.MAXIMUM or shared(each) in rows}

    # Other counts are mostly zero, and exact without compensation.
    summed = [each for each in layout.terms if each.kind == Kind.SUM or each == t.weighted_rows]
    places = [(each.kind, rows[each], summed.index(each) if each in summed else NO_LANE) for each in layout.terms]
    lanes = [rows[each] for each in summed] + [W] * (-len(summed) % LANES)
    return Program(
        steps=_ints([_step(loop, rows, unpaired, read) for loop in loops]),
        terms=_ints(places),
        lanes=_ints(lanes),
        constants={ONES: 1.0} | {rows[constant]: constant for constant in constants},
        joint=layout.joint,
        block_rows=FIRST_INPUT + len(filled) + len(lanes),
    )


def loops_of(layout: Layout) -> list[Callable[..., float]]:
    """The functions that its program calls, not yet compiled."""
    return [_loop(_calls(terms)) for terms in _terms_by_loop(layout)]


def _terms_by_loop(layout: Layout) -> list[tuple[Term, ...]]:
    loops: list[tuple[Term, ...]] = [COUNTS]
    if set(layout.operands).issuperset(_USUAL_TERMS):
        loops.append(_USUAL_TERMS)
    done = {t.weight, *(*loop for loop in loops)}
    others = [each for each in layout.operands if isinstance(each, Term) and each not in done]
    return loops + [(each,) for each in sorted(others, key=_is_paired)]


def _is_paired(each: Term) -> bool:
    return any(own.of_baseline for own in inputs_of([each]))


def _calls(loop: tuple[Term, ...]) -> tuple[_Call, ...]:
    return tuple(_Call(each.formula, loop[0].operands.index(each.operands[0]), len(each.operands)) for each in loop)


def _step(loop: tuple[Term, ...], rows: dict[Operand, int], unpaired: dict[Term, int], read: set[Operand]) -> list[int]:
    first = loop[0]
    operands = [rows[operand] for operand in first.operands] + [W] * (_MOST_OPERANDS - len(first.operands))
    address, is_read = address_of_kernel(_loop(_calls(loop))), not read.isdisjoint(loop)
    return [address, rows[first], unpaired.get(first, NO_ROW), is_read, *operands]


def _ints(values: Sequence[Any]) -> Ints:
    return np.array(values, dtype=np.int64)


@functools.cache
def _loop(calls: tuple[_Call, ...]) -> Callable[..., float]:
    if len(calls) == 1:
        return _lone_loop(inner(calls[0].formula), calls[0].operands)
    fill_row, zeros = _no_more, (0.0,) * len(calls)
    for formula, first, count in reversed(calls):
        fill_row = _call_before(fill_row, inner(formula), first, first + count)

    @inner
    def fill_rows(count: int, mode: int, out: Pointer, operands: Any) -> None:
        totals, (a, b, c, d, e) = zeros, operands
        for i in range(count):
            first = 1.0 if mode == UNWEIGHTED_TOTALS else a[i]
            totals = fill_row(totals, mode == VALUES, out, i, (first, b[i], c[i], d[i], e[i]))
        for row in range(len(totals)):
            out[row * STRIDE + TOTAL] = totals[row]

    def fill(count: int, mode: int, out: Pointer, a: Pointer, b: Pointer, c: Pointer, d: Pointer, e: Pointer) -> float:
        # With a constant for the mode, each loop does only what that needs.
        if mode == UNWEIGHTED_TOTALS:
            fill_rows(count, UNWEIGHTED_TOTALS, out, (a, b, c, d, e))
        elif mode == TOTALS:
            fill_rows(count, TOTALS, out, (a, b, c, d, e))
        else:
            fill_rows(count, VALUES, out, (a, b, c, d, e))
        return 0.0

    return fill


def _lone_loop(formula: Formula, operands: int) -> Callable[..., float]:
    """It gives values in every mode, as one store costs little. Most loops are these, and compile in half the time."""

    def fill(count: int, mode: int, out: Pointer, a: Pointer, b: Pointer, c: Pointer, d: Pointer, e: Pointer) -> float:
        total = 0.0
        for i in range(count):
            out[i] = value = formula(*(a[i], b[i], c[i], d[i], e[i])[:operands])
            total = plus(total, value)
        out[TOTAL] = total
        return 0.0

    return fill


def _call_before(rest: Callable[..., Any], formula: Formula, first: int, end: int) -> Callable[..., Any]:
    @inner
    def fill_row(totals: Any, stores: bool, out: Pointer, at: int, operands: Any) -> Any:
        value = formula(*operands[first:end])
        if stores:
            out[at] = value
        return (plus(totals[0], value),) + rest(totals[1:], stores, out, at + STRIDE, operands)  # noqa: RUF005

    return fill_row


@inner
def _no_more(totals: Any, stores: bool, out: Pointer, at: int, operands: Any) -> Any:
    return totals


@reordering
def plus(total: float, value: float) -> float:
    return total + value

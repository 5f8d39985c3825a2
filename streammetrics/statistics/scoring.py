"""The per-row loop: check a block of rows, fill its terms, and add them to their groups."""

import contextlib
import functools
import math
import mmap
import threading
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import (
    Floats,
    Floats2,
    Ints,
    Ints2,
    OutFloats,
    OutFloats2,
    inner,
    kernel,
    reordering,
)
from streammetrics.kernels.intrinsics import bits_of, call_at, float_from, prefetch
from streammetrics.statistics.moments import JOINT_SPREAD, PREDICTION_SPREAD, TRUTH_SPREAD, add_centre
from streammetrics.statistics.program import (
    ADDRESS,
    BLOCK,
    FIRST_INPUT,
    FIRST_OPERAND,
    KIND,
    LANE,
    MAXIMUM,
    NO_LANE,
    OUT_ROW,
    ROW,
    STATUS,
    STRIDE,
    TOTAL,
    P,
    Program,
    W,
    Y,
)
from streammetrics.statistics.scattering import scatter
from streammetrics.statistics.sums import add
from streammetrics.statistics.term import HARMLESS, NO_PREDICTION, NO_TRUTH, SCORED, WEIGHTLESS

_SHORTEST_RUN = 12  # equal keys that are worth reducing together
_OWN_PAGES = 1 << 17  # floats

ONE_GROUP = np.empty(0, dtype=np.int64)
NO_SLICES = np.empty((0, 0), dtype=np.int64)


class Target(NamedTuple):
    """Where one model's rows are added up. Both have a row for each group."""

    pending: OutFloats2
    table: OutFloats2


def score(
    program: Program,
    y: Floats,
    p: Floats,
    w: Floats,
    inputs: Floats2,
    groups: Ints,
    target: Target,
    slices: Ints2,
    slices_target: Target,
) -> bool:
    """Add one model's rows to their groups, and to their slice of each column. The terms are worked out once.

    Returns False if a row holds a wrong value; the targets are then spoilt.
    """
    block, code = _block(threading.get_ident(), program), (program.steps, program.terms, program.lanes, program.joint)
    return _score(y, p, w, inputs, *code, block, groups, *target, slices, *slices_target)


def aligned_zeros(rows: int, width: int) -> OutFloats2:
    """Starting on a cache line, so that a vector or a group's statistics span as few as they can."""
    if rows * width >= _OWN_PAGES:
        # Fresh pages cost no memory until they are written, and go back to the system as soon as they are let go.
        pages = mmap.mmap(-1, 8 * rows * width, access=mmap.ACCESS_COPY)
        with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages).reshape(rows, width)
    room = np.zeros(rows * width + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + rows * width].reshape(rows, width)


@functools.lru_cache(maxsize=64)
def _block(thread: int, program: Program) -> OutFloats2:
    block = aligned_zeros(program.block_rows, STRIDE)
    for row, constant in program.constants.items():
        block[row] = constant
    return block


@kernel
def _score(
    y: Floats,
    p: Floats,
    w: Floats,
    inputs: Floats2,
    steps: Ints2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    block: OutFloats2,
    groups: Ints,
    group_pending: OutFloats2,
    group_table: OutFloats2,
    slices: Ints2,
    slice_pending: OutFloats2,
    slice_table: OutFloats2,
) -> bool:
    was_complete = False
    for start in range(0, len(y), BLOCK):
        count = min(BLOCK, len(y) - start)
        # Most blocks are plain copies, but one with gaps is mostly followed by another.
        complete = was_complete and _copy(y[start:], p[start:], w[start:], count, block)
        if not complete:
            wrong, complete = _load(y[start:], p[start:], w[start:], count, block)
            if wrong:
                return False
        for number in range(len(inputs)):
            if not _load_input(inputs[number, start:], count, block[W], block[FIRST_INPUT + number]):
                return False
        for at in range(start + BLOCK, start + 2 * BLOCK, 8):
            prefetch(y, at)
            prefetch(p, at)
        # The first step counts rows by status, which comes out the same for every complete block.
        same_counts = complete and was_complete and count == BLOCK
        first_step = 1 if same_counts else 0
        for i in range(first_step, len(steps)):
            _run_step(steps[i], count, block)
        was_complete = complete

        for column in range(-1, len(slices)):
            keys, pending, table = groups[start:], group_pending, group_table
            if column >= 0:
                keys, pending, table = slices[column, start:], slice_pending, slice_table
            _add_block(block, terms, lanes, joint, keys, count, complete and not len(w), pending, table)
    return True


@inner
def _add_block(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    groups: Ints,
    count: int,
    ones: bool,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    keys = groups[:count]
    changes = _changes(keys)
    if changes * _SHORTEST_RUN > count:
        scatter(block, terms, lanes, joint, groups, count, pending, table)
        return
    low = 0
    while low < count:
        high = _end_of_run(keys, low) if changes else count
        _reduce(block, terms, joint, low, high, changes == 0, ones, table[keys[low] if len(keys) else 0])
        low = high


@inner
def _run_step(step: Ints, count: int, block: OutFloats2) -> None:
    rows = step[FIRST_OPERAND:]
    a, b, c, d, e = block[rows[0]], block[rows[1]], block[rows[2]], block[rows[3]], block[rows[4]]
    call_at(step[ADDRESS], count, block[step[OUT_ROW]], a, b, c, d, e)


@inner
def _reduce(
    block: Floats2, terms: Ints2, joint: bool, low: int, high: int, whole: bool, ones: bool, row: OutFloats
) -> None:
    """The fast path: add a run of rows that share a group. It may be the `whole` block, and its weights all `ones`."""
    first_at = len(row) - 2 * len(terms)
    _add_run_moments(row, joint, ones, block[W, low:high], block[Y, low:high], block[P, low:high])
    for term in range(len(terms)):
        values, at = block[terms[term, ROW]], first_at + 2 * term
        if terms[term, KIND] == MAXIMUM:
            row[at] = max(row[at], _largest(values[low:high]))
        elif values[TOTAL] or terms[term, LANE] != NO_LANE:
            add(row, at, values[TOTAL] if whole else _total(values[low:high]))


@inner
def _copy(y: Floats, p: Floats, w: Floats, count: int, block: OutFloats2) -> bool:
    """Copy rows into the block as they are. Returns whether all can be scored so."""
    ws, ys, ps, statuses = block[W], block[Y], block[P], block[STATUS]
    odd = 0
    for i in range(count):
        ws[i], ys[i], ps[i], statuses[i] = w[i] if len(w) else 1.0, y[i], p[i], SCORED
        odd += 0 if (abs(ys[i]) + abs(ps[i]) + ws[i] < math.inf) & (ws[i] > 0) else 1
    return not odd


@inner
def _load(y: Floats, p: Floats, w: Floats, count: int, block: OutFloats2) -> tuple[bool, bool]:
    """Copy rows into the block, with harmless values in those that are not scored.

    Returns whether any holds a wrong value, and whether all are scored.
    """
    ws, ys, ps, statuses = block[W], block[Y], block[P], block[STATUS]
    wrong = scored = 0
    for i in range(count):
        truth, prediction, weight = y[i], p[i], w[i] if len(w) else 1.0
        is_present = (not math.isnan(truth)) & (not math.isnan(prediction))
        is_scored = is_present & (weight > 0)
        is_infinite = (abs(truth) == math.inf) | (abs(prediction) == math.inf) | (weight == math.inf)
        wrong += 1 if is_infinite | (weight < 0) | (math.isnan(weight) & is_present) else 0
        scored += 1 if is_scored else 0
        status = SCORED if weight > 0 else WEIGHTLESS
        status = NO_PREDICTION if math.isnan(prediction) else status
        statuses[i] = NO_TRUTH if math.isnan(truth) else status
        ws[i] = weight if is_scored else 0.0
        ys[i] = truth if is_scored else HARMLESS
        ps[i] = prediction if is_scored else HARMLESS
    return wrong > 0, scored == count


@inner
def _load_input(values: Floats, count: int, w: Floats, out: OutFloats) -> bool:
    wrong = False
    for i in range(count):
        value = values[i]
        wrong |= abs(value) == math.inf
        out[i] = value if w[i] > 0 else HARMLESS
    return not wrong


@inner
def _changes(keys: Ints) -> int:
    changes, following = 0, keys[1:]
    for i in range(len(following)):
        changes += following[i] != keys[i]
    return changes


@inner
def _end_of_run(keys: Ints, low: int) -> int:
    rest = keys[low:]
    for i in range(len(rest)):
        if rest[i] != rest[0]:
            return low + i
    return len(keys)


@inner
def _add_run_moments(row: OutFloats, joint: bool, ones: bool, w: Floats, y: Floats, p: Floats) -> None:
    """Two passes around the heaviest row, which cannot lie far from the mean unless the spread is wide."""
    heaviest, pivot = 1.0 if ones else _largest(w), 0
    if heaviest == 0:
        return
    while w[pivot] != heaviest:
        pivot += 1
    weight = float(len(w)) if ones else _total(w)
    y_offset = _deviations(w, y, y[pivot]) / weight
    p_offset = _deviations(w, p, p[pivot]) / weight if joint else 0.0
    add_centre(row, joint, weight, y[pivot], y_offset, p[pivot], p_offset)
    add(row, TRUTH_SPREAD, _spread(w, y, y[pivot], y_offset, y, y[pivot], y_offset))
    if joint:
        add(row, PREDICTION_SPREAD, _spread(w, p, p[pivot], p_offset, p, p[pivot], p_offset))
        add(row, JOINT_SPREAD, _spread(w, y, y[pivot], y_offset, p, p[pivot], p_offset))


@inner
def _deviations(w: Floats, values: Floats, pivot: float) -> float:
    total = 0.0
    for i in range(len(w)):
        total = _plus_product(total, w[i], values[i] - pivot)
    return total


@inner
def _spread(w: Floats, a: Floats, a_pivot: float, a_offset: float, b: Floats, b_pivot: float, b_offset: float) -> float:
    total = 0.0
    for i in range(len(w)):
        total = _plus_product(total, w[i] * (a[i] - a_pivot - a_offset), b[i] - b_pivot - b_offset)
    return total


@reordering
def _plus_product(total: float, left: float, right: float) -> float:
    return total + left * right


@reordering
def _total(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@inner
def _largest(values: Floats) -> float:
    """Floats that are not negative sort like their bits, and integer maxima vectorise."""
    largest = 0
    for i in range(len(values)):
        largest = max(largest, bits_of(values[i]))
    return float(float_from(largest))

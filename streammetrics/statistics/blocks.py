"""Filling a block: its rows are checked and copied in, and then a program's loops work out their terms."""

import math

import numpy as np

from streammetrics.kernels.compiling import Bytes, Floats, Ints, Ints2, OutFloats, OutFloats2, Pointer, inner
from streammetrics.kernels.intrinsics import LARGEST, LINE, address_of, call_at, floats_at, prefetch
from streammetrics.statistics.program import (
    ADDRESS,
    BLOCK,
    FIRST_INPUT,
    FIRST_OPERAND,
    IS_READ,
    NO_ROW,
    ONES,
    OUT_ROW,
    STATUS,
    TOTALS,
    UNPAIRED_ROW,
    UNWEIGHTED_TOTALS,
    VALUES,
    WIDE_P,
    WIDE_Y,
    P,
    W,
    Y,
)
from streammetrics.statistics.term import HARMLESS, NO_PREDICTION, NO_TRUTH, SCORED, WEIGHTLESS

# What a block holds: a value that is refused, some rows that are not scored, or only rows that are.
WRONG, GAPS, COMPLETE = range(3)

_PART_BYTES = 704  # a third of a block's doubles, since the default metrics take three steps


@inner
def fill_block(
    y: Bytes,
    p: Bytes,
    rows: int,
    w: Floats,
    inputs: Ints,
    start: int,
    count: int,
    steps: Ints2,
    block: OutFloats2,
    before: int,
    totals_will_do: bool,
) -> int:
    """With `count` rows from `start`. Returns what it holds now, given what it held `before`.

    `y` and `p` each have `rows` floats, of either precision. If `totals_will_do`, terms may be left without values.
    """
    ys, ps = _widened(y, rows, start, count, block[WIDE_Y]), _widened(p, rows, start, count, block[WIDE_P])
    # Most blocks are plain copies, but one with gaps is mostly followed by another.
    is_copied = before == COMPLETE and _copy(ys, ps, w[start:], count, block)
    holds = COMPLETE if is_copied else _load(ys, ps, w[start:] if len(w) else block[ONES], count, block)
    inputs_hold = COMPLETE
    for number in range(len(inputs)):
        values, out = floats_at(inputs[number], start), block[FIRST_INPUT + number]
        inputs_hold = min(inputs_hold, _load_input(values, count, block[W], out))
    if WRONG in (holds, inputs_hold):
        return WRONG
    # The first step counts rows by status, which comes out the same for every complete block.
    first_step = 1 if is_copied and count == BLOCK else 0
    for i in range(first_step, len(steps)):
        _fetch_part(y, rows, start + BLOCK, i - first_step)
        _fetch_part(p, rows, start + BLOCK, i - first_step)
        if inputs_hold == COMPLETE and steps[i, UNPAIRED_ROW] != NO_ROW:
            _copy_row(block[steps[i, UNPAIRED_ROW]], block[steps[i, OUT_ROW]])
        else:
            _run_step(steps[i], count, totals_will_do, holds == COMPLETE and not len(w), block)
    return holds


@inner
def _fetch_part(values: Bytes, rows: int, start: int, part: int) -> None:
    """Of the block at `start`. Asked for all at once, the lines would stall the processor."""
    first = start * (8 if len(values) == 8 * rows else 4) + part * _PART_BYTES
    if part * _PART_BYTES < 8 * BLOCK:
        for offset in range(0, _PART_BYTES, 8 * LINE):
            prefetch(values, first + offset)


@inner
def _widened(values: Bytes, rows: int, start: int, count: int, room: OutFloats) -> Pointer:
    """A block at a time, since a whole column of doubles would have to go through memory."""
    wide: Pointer = address_of(room, 0)
    if len(values) == 8 * rows:
        wide = address_of(values.view(np.float64), start)
    else:
        narrow = values.view(np.float32)[start:]
        for i in range(count):
            wide[i] = narrow[i]
    return wide


@inner
def _run_step(step: Ints, count: int, totals_will_do: bool, unit_weights: bool, block: OutFloats2) -> None:
    rows, mode = step[FIRST_OPERAND:], VALUES
    if totals_will_do and not step[IS_READ]:
        mode = UNWEIGHTED_TOTALS if unit_weights and rows[0] == W else TOTALS
    a, b, c, d, e = block[rows[0]], block[rows[1]], block[rows[2]], block[rows[3]], block[rows[4]]
    call_at(step[ADDRESS], count, mode, block[step[OUT_ROW]], a, b, c, d, e)


@inner
def _copy_row(row: Floats, out: OutFloats) -> None:
    for i in range(len(row)):
        out[i] = row[i]


@inner
def _copy(y: Pointer, p: Pointer, w: Floats, count: int, block: OutFloats2) -> bool:
    """Copy rows as they are, over those of a complete block. Returns whether all can be scored so."""
    ws, ys, ps = block[W], block[Y], block[P]
    odd = 0
    for i in range(count):
        truth, prediction = y[i], p[i]
        ys[i], ps[i] = truth, prediction
        odd += 0 if abs(truth) + abs(prediction) <= LARGEST else 1
    for i in range(count if len(w) else 0):
        ws[i] = weight = w[i]
        odd += 0 if (weight > 0) & (weight <= LARGEST) else 1
    return not odd


@inner
def _load(y: Pointer, p: Pointer, w: Floats, count: int, block: OutFloats2) -> int:
    """Copy rows into the block, with harmless values in those that are not scored. Returns what it then holds."""
    ws, ys, ps, statuses = block[W], block[Y], block[P], block[STATUS]
    wrong = scored = 0
    for i in range(count):
        truth, prediction, weight = y[i], p[i], w[i]
        is_present = (not math.isnan(truth)) & (not math.isnan(prediction))
        is_scored = is_present & (weight > 0)
        is_infinite = (abs(truth) > LARGEST) | (abs(prediction) > LARGEST) | (weight > LARGEST)
        wrong += 1 if is_infinite | (weight < 0) | (math.isnan(weight) & is_present) else 0
        scored += 1 if is_scored else 0
        status = SCORED if weight > 0 else WEIGHTLESS
        status = NO_PREDICTION if math.isnan(prediction) else status
        statuses[i] = NO_TRUTH if math.isnan(truth) else status
        ws[i] = weight if is_scored else 0.0
        ys[i] = truth if is_scored else HARMLESS
        ps[i] = prediction if is_scored else HARMLESS
    return WRONG if wrong else COMPLETE if scored == count else GAPS


@inner
def _load_input(values: Pointer, count: int, w: Floats, out: OutFloats) -> int:
    """Returns what it holds."""
    wrong = missing = 0
    for i in range(count):
        given = values[i]
        value = given if w[i] > 0 else HARMLESS
        wrong += 1 if abs(given) > LARGEST else 0
        missing += 1 if math.isnan(value) else 0
        out[i] = value
    return WRONG if wrong else GAPS if missing else COMPLETE

"""The per-row loop: fill a block with rows and their terms, and add it to their groups."""

import contextlib
import functools
import mmap
import threading
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import (
    Bytes,
    Floats,
    Ints,
    Ints2,
    OutFloats2,
    OutInts,
    SmallInts,
    SmallInts2,
    addresses_of,
    inner,
    kernel,
)
from streammetrics.statistics.blocks import COMPLETE, GAPS, WRONG, fill_block
from streammetrics.statistics.contract import NO_INTEGERS
from streammetrics.statistics.program import BLOCK, STRIDE, WIDE_KEYS, Program
from streammetrics.statistics.reducing import reduce
from streammetrics.statistics.scattering import ABREAST, scatter, scatter_abreast

_SHORTEST_RUN = 12  # equal keys that are worth reducing together
_STRIP = 64  # keys that are compared at once
_OWN_PAGES = 1 << 17  # floats

ONE_GROUP = np.empty(0, dtype=np.int64)
NO_SLICES = np.empty((0, 0), dtype=np.int32)


class Target(NamedTuple):
    """Where one model's rows are added up. Both have a row for each group."""

    pending: OutFloats2
    table: OutFloats2


class Runs(NamedTuple):
    """Rows whose times ascend, in runs that each belong to one group."""

    groups: Ints
    starts: Ints


_ONE_RUN = Runs(groups=np.zeros(1, dtype=np.int64), starts=np.zeros(1, dtype=np.int64))


def by_row[Array: NDArray[np.integer]](by_run: Array, starts: Ints, rows: int) -> Array:
    return cast(Array, by_run.repeat(np.diff(starts, append=rows)))


def score(
    program: Program,
    y: NDArray[np.floating],
    p: NDArray[np.floating],
    w: Floats,
    inputs: Sequence[Floats],
    groups: Ints | Runs,
    target: Target,
    slices: SmallInts2,
    slices_target: Target,
) -> bool:
    """Add one model's rows to their groups, and to their slice of each column. The terms are worked out once.

    Runs cannot have slices. Returns False if a row holds a wrong value; the targets are then spoilt.
    """
    block, code = _block(threading.get_ident(), program), (program.steps, program.terms, program.joint)
    rows = _as_bytes(y), _as_bytes(p), len(y), w, addresses_of(inputs, len(y)) if inputs else NO_INTEGERS
    if not len(groups) and not len(slices):
        groups = _ONE_RUN
    if isinstance(groups, Runs):
        return _score_runs(*rows, *code, block, *groups, target.table)
    return _score_by_group(*rows, *code, program.lanes, block, groups, *target, slices, *slices_target)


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


def _as_bytes(values: NDArray[np.floating]) -> Bytes:
    """One kernel takes floats of either precision, and tells which by their size."""
    if values.dtype not in (np.float32, np.float64):
        raise TypeError(f"Truths and predictions must be float32 or float64, not {values.dtype}.")
    return values.view(np.uint8)


@functools.lru_cache(maxsize=64)
def _block(thread: int, program: Program) -> OutFloats2:
    block = aligned_zeros(program.block_rows, STRIDE)
    for row, constant in program.constants.items():
        block[row] = constant
    return block


@kernel
def _score_runs(
    y: Bytes,
    p: Bytes,
    rows: int,
    w: Floats,
    inputs: Ints,
    steps: Ints2,
    terms: Ints2,
    joint: bool,
    block: OutFloats2,
    groups: Ints,
    starts: Ints,
    table: OutFloats2,
) -> bool:
    for run in range(len(groups)):
        holds, end = GAPS, starts[run + 1] if run + 1 < len(starts) else rows
        for start in range(starts[run], end, BLOCK):
            count = min(BLOCK, end - start)
            holds = fill_block(y, p, rows, w, inputs, start, count, steps, block, holds, totals_will_do=True)
            if holds == WRONG:
                return False
            reduce(block, terms, joint, 0, count, True, len(w) > 0, table[groups[run]])
    return True


@kernel
def _score_by_group(
    y: Bytes,
    p: Bytes,
    rows: int,
    w: Floats,
    inputs: Ints,
    steps: Ints2,
    terms: Ints2,
    joint: bool,
    lanes: Ints,
    block: OutFloats2,
    groups: Ints,
    group_pending: OutFloats2,
    group_table: OutFloats2,
    slices: SmallInts2,
    slice_pending: OutFloats2,
    slice_table: OutFloats2,
) -> bool:
    holds, room = GAPS, block[WIDE_KEYS].view(np.int64)
    abreast = 0 if joint else len(slices) - len(slices) % ABREAST
    for start in range(0, rows, BLOCK):
        count = min(BLOCK, rows - start)
        holds = fill_block(y, p, rows, w, inputs, start, count, steps, block, holds, totals_will_do=False)
        if holds == WRONG:
            return False
        unit_weights = holds == COMPLETE and not len(w)
        if abreast:
            scatter_abreast(
                block, terms, lanes, unit_weights, slices[:abreast], start, count, slice_pending, slice_table
            )
        for column in range(abreast, len(slices) + 1):  # one past the last stands for the groups
            keys, pending, table = groups[start:], group_pending, group_table
            if column < len(slices):
                keys, pending, table = _widened(slices[column, start:], room[:count]), slice_pending, slice_table
            changes = _changes(keys[:count])
            if changes * _SHORTEST_RUN > count:
                scatter(block, terms, lanes, joint, unit_weights, keys, count, pending, table)
                continue
            low = 0
            while low < count:
                high = _end_of_run(keys[:count], low) if changes else count
                reduce(block, terms, joint, low, high, not changes, len(w) > 0, table[keys[low] if len(keys) else 0])
                low = high
    return True


@inner
def _widened(keys: SmallInts, room: OutInts) -> Ints:
    for i in range(len(room)):
        room[i] = keys[i]
    return room


@inner
def _changes(keys: Ints) -> int:
    """How often a key differs from the one before. It stops counting where runs cannot be worth looking for."""
    changes = 0
    for low in range(1, len(keys), _STRIP):
        strip, before = keys[low : low + _STRIP], keys[low - 1 :]
        for i in range(len(strip)):
            changes += strip[i] != before[i]
        if changes * _SHORTEST_RUN > len(keys):
            break
    return changes


@inner
def _end_of_run(keys: Ints, low: int) -> int:
    rest = keys[low:]
    for i in range(len(rest)):
        if rest[i] != rest[0]:
            return low + i
    return len(keys)

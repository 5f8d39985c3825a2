"""Adding a block whose rows belong to many groups, to their pending sums. Each store adds a vector of lanes."""

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Floats2, Ints, Ints2, OutFloats2, Pointer, SmallInts2, apart, inner
from streammetrics.kernels.intrinsics import (
    LANES,
    LINE,
    add_columns,
    add_lanes,
    add_to_each,
    address_in,
    address_of,
    prefetch,
    transpose,
)
from streammetrics.statistics.pending import add_prediction, add_truth, make_room, pending_width
from streammetrics.statistics.program import BLOCK, KIND, LANE, MAXIMUM, NO_LANE, ROW, STRIDE, TOTAL, P, W, Y

ABREAST = 4  # groupings that can share the work of reading a row

_STRIP = 64  # rows whose groups stay in the nearest cache from one pass to the next
_AHEAD = 32  # rows by which fetching leads adding
_CACHED_FLOATS = 1 << 16
_FIRST_LANE = pending_width(0, joint=False)
_USUAL_LANES = 2 * LANES  # as the default metrics take


@inner
def scatter(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    unit_weights: bool,
    keys: Ints,
    count: int,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    """`pending` and `table` are one model's, with a row for each group."""
    first_lane, width, low = pending.shape[1] - len(lanes), pending.shape[1], 0
    usual_end = count - count % LANES if unit_weights and not joint and len(lanes) == _USUAL_LANES else 0
    while low < count:
        if low < usual_end:
            done = _add_usual(block, lanes, keys, low, usual_end, pending)
            high = terms_done = min(done - done % LANES + LANES, usual_end)
        else:
            done = terms_done = low
            high = min(low + _STRIP, count)
        while True:
            done = _add_moments(block, joint, keys, done, high, pending)
            if done == high:
                break
            make_room(block, done, terms, joint, first_lane, pending[keys[done]], table[keys[done]])
        for lane in range(0, len(lanes), LANES):
            _add_terms(block, lanes[lane:], keys, terms_done, high, address_of(pending, first_lane + lane), width)
        low = high
    _add_laneless(block, terms, keys[np.newaxis, :count], table)


@inner
def scatter_abreast(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    unit_weights: bool,
    groupings: SmallInts2,
    start: int,
    count: int,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    """The same for a multiple of ABREAST groupings, from their keys at `start`. The moments must not be joint."""
    _line_up(block, lanes, count)
    for first in range(0, len(groupings), ABREAST):
        abreast, done = groupings[first : first + ABREAST], 0
        while True:
            done = _add_abreast(block, len(lanes), unit_weights, abreast, start, done, count, pending)
            if done == count:
                break
            for own in range(ABREAST):
                key = abreast[own, start + done]
                make_room(block, done, terms, False, _FIRST_LANE, pending[key], table[key])
    _add_laneless(block, terms, groupings[:, start : start + count], table)


@apart
def _add_usual(block: Floats2, lanes: Ints, keys: Ints, first: int, end: int, pending: OutFloats2) -> int:
    """Moments and terms in one pass, four rows at a time, for the usual number of lanes and weights of 1.

    Stops at a row whose group is full, and returns its number. The terms of all four have been added by then.
    """
    width, ys = _FIRST_LANE + _USUAL_LANES, address_of(block, Y * STRIDE)
    (a, b, c, d), (e, f, g, h) = _rows_of(block, lanes, 0), _rows_of(block, lanes, LANES)
    fetches_until = len(keys) - _AHEAD - LANES if pending.size > _CACHED_FLOATS else 0
    for row in range(first, end, LANES):
        if row < fetches_until:
            for coming in _places_of(keys, row + _AHEAD, width):
                prefetch(pending, coming)
                prefetch(pending, coming + LINE)
        places = _places_of(keys, row, width)
        add_columns(a, b, c, d, row, address_of(pending, _FIRST_LANE), *places)
        add_columns(e, f, g, h, row, address_of(pending, _FIRST_LANE + LANES), *places)
        for own in range(LANES):
            if not add_truth(1.0, ys[row + own], address_of(pending, places[own])):
                return row + own
    return end


@inner
def _rows_of(block: Floats2, lanes: Ints, first: int) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    """Those of the block that hold a vector of terms, from this lane on."""
    a, b = address_of(block, lanes[first] * STRIDE), address_of(block, lanes[first + 1] * STRIDE)
    return a, b, address_of(block, lanes[first + 2] * STRIDE), address_of(block, lanes[first + 3] * STRIDE)


@inner
def _places_of(keys: Ints, row: int, width: int) -> tuple[int, int, int, int]:
    """Where the groups of four rows start."""
    own = address_in(keys, row)
    return own[0] * width, own[1] * width, own[2] * width, own[3] * width


@apart
def _add_moments(block: Floats2, joint: bool, keys: Ints, first: int, end: int, pending: OutFloats2) -> int:
    """Stops at a row whose group is full, and returns its number."""
    ws, ys, ps, width = block[W], block[Y], block[P], pending.shape[1]
    fetches_until = len(keys) - _AHEAD if pending.size > _CACHED_FLOATS else 0
    for row in range(first, end):
        if row < fetches_until:
            coming = keys[np.uint64(row + _AHEAD)] * width
            prefetch(pending, coming)
            prefetch(pending, coming + width - 1)
        i = np.uint64(row)
        w, y, sums = ws[i], ys[i], address_of(pending, keys[i] * width)
        if not add_truth(w, y, sums):
            return row
        if joint:
            add_prediction(sums, w, y, ps[i])
    return end


@apart
def _add_terms(block: Floats2, rows: Ints, keys: Ints, first: int, end: int, sums: Pointer, width: int) -> None:
    """Add one vector of terms, which are in these rows of the block. `sums` are their lanes in the first group."""
    a, b, c, d = _rows_of(block, rows, 0)
    whole = end - (end - first) % LANES
    for i in range(first, whole, LANES):
        add_columns(a, b, c, d, i, sums, *_places_of(keys, i, width))
    for i in range(whole, end):
        add_lanes(sums, keys[i] * width, a[i], b[i], c[i], d[i])


@inner
def _lined_up(block: Floats2, lanes: int) -> Pointer:
    """Each row's terms side by side, as its group holds them. They take the block's last rows."""
    lined_up: Pointer = address_of(block, (len(block) - lanes) * STRIDE)
    return lined_up


@apart
def _line_up(block: OutFloats2, lanes: Ints, count: int) -> None:
    lined_up = _lined_up(block, len(lanes))
    for lane in range(0, len(lanes), LANES):
        a, b, c, d = _rows_of(block, lanes, lane)
        for row in range(0, count, LANES):
            transpose(a, b, c, d, row, address_of(lined_up, row * len(lanes) + lane), len(lanes))


@apart
def _add_abreast(
    block: Floats2,
    lanes: int,
    unit_weights: bool,
    keys: SmallInts2,
    start: int,
    first: int,
    end: int,
    pending: OutFloats2,
) -> int:
    """Stops at a row that has a full group, and returns its number."""
    # With constants in place of these two, the loop has a third fewer instructions.
    if lanes == _USUAL_LANES and unit_weights:
        return _abreast(block, _USUAL_LANES, True, keys, start, first, end, pending)
    if lanes == _USUAL_LANES:
        return _abreast(block, _USUAL_LANES, False, keys, start, first, end, pending)
    return _abreast(block, lanes, False, keys, start, first, end, pending)


@inner
def _abreast(
    block: Floats2,
    lanes: int,
    unit_weights: bool,
    keys: SmallInts2,
    start: int,
    first: int,
    end: int,
    pending: OutFloats2,
) -> int:
    width, lined_up = _FIRST_LANE + lanes, _lined_up(block, lanes)
    for row in range(first, end):
        i, at = np.uint64(row), np.uint64(start + row)
        grouping, coming = row % ABREAST, start + BLOCK + row  # each in turn has its next block's keys fetched
        prefetch(keys, grouping * keys.shape[1] + coming)
        groups = (
            address_of(pending, keys[0, at] * width),
            address_of(pending, keys[1, at] * width),
            address_of(pending, keys[2, at] * width),
            address_of(pending, keys[3, at] * width),
        )
        if not add_truth(1.0 if unit_weights else block[W, i], block[Y, i], *groups):
            return row
        for lane in range(0, lanes, LANES):
            add_to_each(lined_up, row * lanes + lane, _FIRST_LANE + lane, *groups)
    return end


@inner
def _add_laneless(block: Floats2, terms: Ints2, groupings: NDArray[np.integer], table: OutFloats2) -> None:
    """Maxima and rare counts go straight to the table."""
    for term in range(len(terms)):
        values, at = block[terms[term, ROW]], np.uint64(table.shape[1] - 2 * (len(terms) - term))
        if terms[term, KIND] == MAXIMUM:
            for keys in groupings:
                for i in range(len(keys)):
                    table[np.uint64(keys[i]), at] = max(table[np.uint64(keys[i]), at], values[i])
        elif terms[term, LANE] == NO_LANE and values[TOTAL]:
            for i in range(groupings.shape[1]):
                if values[i]:
                    for own in range(len(groupings)):
                        table[np.uint64(groupings[own, i]), at] += 1

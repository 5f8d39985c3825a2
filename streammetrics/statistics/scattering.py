"""Adding a block whose rows belong to many groups, to their pending sums. Each store adds a vector of lanes."""

import numpy as np

from streammetrics.kernels.compiling import Floats2, Ints, Ints2, OutFloats2, Pointer, inner
from streammetrics.kernels.intrinsics import LANES, add_columns, add_lanes, address_of, prefetch
from streammetrics.statistics.pending import add_prediction, add_truth, is_full, make_room, pending_width
from streammetrics.statistics.program import KIND, LANE, MAXIMUM, NO_LANE, ROW, STRIDE, TOTAL, P, W, Y

ABREAST = 4  # groupings that can share the work of reading a row
LANES_ABREAST = 2 * LANES  # as many as the default metrics take

_STRIP = 64  # rows whose groups stay in the nearest cache from one pass to the next
_AHEAD = 32  # rows by which fetching leads adding
_CACHED_FLOATS = 1 << 16
_FIRST_LANE = pending_width(0, joint=False)


@inner
def scatter(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    joint: bool,
    keys: Ints,
    count: int,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    """`pending` and `table` are one model's, with a row for each group."""
    first_lane, width, done = pending.shape[1] - len(lanes), pending.shape[1], 0
    for low in range(0, count, _STRIP):
        high = min(low + _STRIP, count)
        while True:
            if joint:  # a constant, so that each loop is compiled without a test in it
                done = _add_moments(block, True, keys, done, high, pending)
            else:
                done = _add_moments(block, False, keys, done, high, pending)
            if done == high:
                break
            make_room(block, done, terms, joint, first_lane, pending[keys[done]], table[keys[done]])
        for lane in range(0, len(lanes), LANES):
            _add_terms(block, lanes[lane:], keys, low, high, address_of(pending, first_lane + lane), width)
    _add_laneless(block, terms, keys[:count], table)


@inner
def scatter_abreast(
    block: OutFloats2,
    terms: Ints2,
    lanes: Ints,
    groupings: Ints2,
    start: int,
    count: int,
    pending: OutFloats2,
    table: OutFloats2,
) -> None:
    """The same for the first ABREAST groupings, from their keys at `start`. The moments must not be joint."""
    width, done = pending.shape[1], 0
    while True:
        done = _add_abreast(block, lanes, groupings, start, done, count, pending)
        if done == count:
            break
        for grouping in range(ABREAST):
            key = groupings[grouping, start + done]
            if is_full(pending[key], block[W, done]):
                make_room(block, done, terms, False, _FIRST_LANE, pending[key], table[key])
    for grouping in range(ABREAST):
        keys = groupings[grouping, start : start + count]
        for lane in range(LANES_ABREAST, len(lanes), LANES):
            _add_terms(block, lanes[lane:], keys, 0, count, address_of(pending, _FIRST_LANE + lane), width)
        _add_laneless(block, terms, keys, table)


@inner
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
        w, sums = ws[i], address_of(pending, keys[i] * width)
        if is_full(sums, w):
            return row
        y = ys[i]
        add_truth(sums, w, y)
        if joint:
            add_prediction(sums, w, y, ps[i])
    return end


@inner
def _add_abreast(
    block: Floats2, lanes: Ints, groupings: Ints2, start: int, first: int, end: int, pending: OutFloats2
) -> int:
    """The moments and the first LANES_ABREAST lanes. Stops at a row that has a full group, and returns its number."""
    a, b, c, d = block[lanes[0]], block[lanes[1]], block[lanes[2]], block[lanes[3]]
    e, f, g, h = block[lanes[4]], block[lanes[5]], block[lanes[6]], block[lanes[7]]
    width = pending.shape[1]
    for row in range(first, end):
        i, at = np.uint64(row), np.uint64(start + row)
        groups = (
            address_of(pending, groupings[0, at] * width),
            address_of(pending, groupings[1, at] * width),
            address_of(pending, groupings[2, at] * width),
            address_of(pending, groupings[3, at] * width),
        )
        w, y, any_is_full = block[W, i], block[Y, i], False
        for own in range(ABREAST):
            any_is_full |= is_full(groups[own], w)
        if any_is_full:
            return row
        first_terms, second_terms = (a[i], b[i], c[i], d[i]), (e[i], f[i], g[i], h[i])
        for own in range(ABREAST):
            add_truth(groups[own], w, y)
            add_lanes(groups[own], _FIRST_LANE, *first_terms)
            add_lanes(groups[own], _FIRST_LANE + LANES, *second_terms)
    return end


@inner
def _add_terms(block: Floats2, rows: Ints, keys: Ints, first: int, end: int, sums: Pointer, width: int) -> None:
    """Add one vector of terms, which are in these rows of the block. `sums` are their lanes in the first group."""
    a, b = address_of(block, rows[0] * STRIDE), address_of(block, rows[1] * STRIDE)
    c, d = address_of(block, rows[2] * STRIDE), address_of(block, rows[3] * STRIDE)
    whole = end - (end - first) % LANES
    for i in range(first, whole, LANES):
        k0, k1, k2, k3 = keys[np.uint64(i)], keys[np.uint64(i + 1)], keys[np.uint64(i + 2)], keys[np.uint64(i + 3)]
        add_columns(a, b, c, d, i, sums, k0 * width, k1 * width, k2 * width, k3 * width)
    for i in range(whole, end):
        add_lanes(sums, keys[i] * width, a[i], b[i], c[i], d[i])


@inner
def _add_laneless(block: Floats2, terms: Ints2, keys: Ints, table: OutFloats2) -> None:
    """Maxima and rare counts go straight to the table."""
    for term in range(len(terms)):
        values, at = block[terms[term, ROW]], np.uint64(table.shape[1] - 2 * (len(terms) - term))
        if terms[term, KIND] == MAXIMUM:
            for i in range(len(keys)):
                table[np.uint64(keys[i]), at] = max(table[np.uint64(keys[i]), at], values[i])
        elif terms[term, LANE] == NO_LANE and values[TOTAL]:
            for i in range(len(keys)):
                if values[i]:
                    table[np.uint64(keys[i]), at] += 1

"""Where a string, number or word ends in a line of JSON."""

import numpy as np

from streammetrics.kernels.compiling import Ints, OutBytes, OutInts, OutInts2, inner
from streammetrics.kernels.intrinsics import matches, trailing_zeros, word_at
from streammetrics.sources.text.cells import point_at
from streammetrics.sources.text.marks import bits_below
from streammetrics.sources.text.shape import BACKSLASH, QUOTE, SPACE

OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST, COLON, COMMA = b"{}[]:,"
NONE = -1  # as an offset, a key or a column

_POINT, _ZERO, _NINE, _MINUS, _E, _TAB = b".09-e\t"
_LOWER_CASE = 0x20
_NULL, _TRUE, _FALSE, _NAN = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false", b"NaN"))


@inner
def read_value(
    data: OutBytes,
    at: int,
    stop: int,
    row: int,
    column: int,
    textual: Ints,
    escaped: OutInts,
    views: OutInts2,
    valid: OutInts2,
) -> int:
    """Points at it, if it has a column. Returns what follows it, or NONE to give up."""
    if data[np.uint64(at)] == QUOTE:
        first = at + 1
        end, has_escape = string_end(data, first, stop)
        if end >= stop:
            return NONE
        after = end + 1
        if has_escape and column != NONE:
            escaped[column] = 1
    else:
        first = at
        end = after = _bare_end(data, at, stop)
        if not _looks_like_number(data, first, end):
            word = word_at(data, first) & bits_below(8 * min(end - first, 8))
            if word in (_NULL, _NAN):
                return after
            if word != _TRUE and word != _FALSE:
                return NONE
        elif column != NONE and textual[np.uint64(column)]:
            end = _plainest_end(data, first, end)
            if end == NONE:
                return NONE
    if column != NONE:
        point_at(data, first, end - first, views[np.uint64(column)], row)
        valid[np.uint64(column), np.uint64(row >> 6)] |= 1 << (row & 63)
    return after


@inner
def _looks_like_number(data: OutBytes, first: int, end: int) -> bool:
    """By its two ends. A library checks the rest, if it is wanted."""
    starts_well = _ZERO <= data[np.uint64(first)] <= _NINE or data[np.uint64(first)] == _MINUS
    return bool(starts_well and _ZERO <= data[np.uint64(end - 1)] <= _NINE)


@inner
def after_spaces(data: OutBytes, at: int) -> int:
    while data[np.uint64(at)] == SPACE or data[np.uint64(at)] == _TAB:
        at += 1
    return at


@inner
def string_end(data: OutBytes, at: int, stop: int) -> tuple[int, bool]:
    """The closing quote, or somewhere from `stop` on if the line has none, and whether a backslash came first."""
    has_escape = False
    while at < stop:
        found = trailing_zeros(matches(data, at, QUOTE) | matches(data, at, BACKSLASH))
        at += found
        if found < 64:
            if at >= stop or data[np.uint64(at)] == QUOTE:
                break
            at, has_escape = at + 2, True
    return at, has_escape


@inner
def _bare_end(data: OutBytes, at: int, stop: int) -> int:
    """The end of a number or word. One of over 64 bytes is cut short, and so is left to Python."""
    closers = matches(data, at, COMMA) | matches(data, at, CLOSE_OBJECT) | matches(data, at, CLOSE_LIST)
    # A quote or bracket here means that a torn line ran into the next.
    strays = matches(data, at, SPACE) | matches(data, at, QUOTE) | matches(data, at, OPEN_OBJECT)
    return min(at + int(trailing_zeros(closers | strays)), stop)


@inner
def _plainest_end(data: OutBytes, first: int, end: int) -> int:
    """A number's end without the zeros that close its fraction. One with an exponent has to be respelled."""
    has_point = False
    for at in range(first, end):
        has_point |= data[at] == _POINT
        if data[at] | _LOWER_CASE == _E:
            return NONE
    while has_point and (data[end - 1] == _ZERO or data[end - 1] == _POINT):
        end -= 1
        has_point = data[end] != _POINT
    return end

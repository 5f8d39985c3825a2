"""The wanted cells of delimited rows whose ends are known."""

import numpy as np

from streammetrics.kernels.compiling import Ints, OutBytes, OutInts, OutInts2, OutSmallInts, SmallInts, inner, kernel
from streammetrics.kernels.intrinsics import matches, trailing_zeros
from streammetrics.sources.text.cells import point_at
from streammetrics.sources.text.shape import BACKSLASH, BLANK, CR, GOOD, QUOTE, RAGGED, SPACE


@kernel
def point_at_cells(
    data: OutBytes,
    ends: OutSmallInts,
    row_ends: SmallInts,
    separator: int,
    width: int,
    filled: int,
    aligned: bool,
    wanted: Ints,
    verdicts: OutBytes,
    views: OutInts2,
    valid: OutInts2,
) -> None:
    """Judges each row, which must have `width` cells, and nothing in those after the first `filled`.

    If the text is `aligned`, a run of separators is one.
    """
    is_plain = not aligned and filled == width
    for row in range(len(verdicts)):
        before, last = row_ends[np.uint64(row)], row_ends[np.uint64(row + 1)]
        start, count = ends[np.uint64(before)] + 1, last - before
        starts_with_text = data[np.uint64(start)] > QUOTE and data[np.uint64(start)] != separator
        if (is_plain and count == width and starts_with_text) or verdicts[np.uint64(row)] != GOOD:
            continue
        stop = ends[np.uint64(last)]
        if _is_blank(data, start, stop, separator):
            verdicts[row] = BLANK
            continue
        if aligned or (separator == SPACE and count != width):
            count = _squeeze(data, ends, before, last, width)
        if count != width or (filled < width and not _is_blank(data, ends[before + filled] + 1, stop, separator)):
            verdicts[row] = RAGGED
    for column in range(len(wanted)):
        _point_at_column(data, ends, row_ends, wanted[column], verdicts, views[column], valid[column])


@inner
def _point_at_column(
    data: OutBytes,
    ends: OutSmallInts,
    row_ends: SmallInts,
    index: int,
    verdicts: OutBytes,
    views: OutInts,
    valid: OutInts,
) -> None:
    for word in range(len(valid)):
        valid[word] = -1
    for row in range(len(verdicts)):
        if verdicts[np.uint64(row)] == GOOD:
            cell = row_ends[np.uint64(row)] + index
            first, end = ends[np.uint64(cell)] + 1, ends[np.uint64(cell + 1)]
            if end > first and _is_bare(data, first, end):
                point_at(data, first, end - first, views, row)
                continue
            if end > first and data[np.uint64(end - 1)] == CR:
                end -= 1
            if _is_bare_in_quotes(data, first, end):
                point_at(data, first + 1, end - first - 2, views, row)
                continue
            first, end = _contents(data, first, end)
            if end > first:
                point_at(data, first, end - first, views, row)
                continue
        views[2 * row], views[2 * row + 1] = 0, 0
        valid[np.uint64(row >> 6)] &= ~(1 << (row & 63))


@inner
def _is_bare(data: OutBytes, first: int, end: int) -> bool:
    """Surely with no spaces or quotes around it."""
    return bool(data[np.uint64(first)] > QUOTE and data[np.uint64(end - 1)] > SPACE)


@inner
def _is_bare_in_quotes(data: OutBytes, first: int, end: int) -> bool:
    """Surely, which it cannot be for a cell of more than 64 bytes."""
    if not 2 < end - first <= 64 or data[np.uint64(first)] != QUOTE:
        return False
    next_quote = first + 1 + trailing_zeros(matches(data, first + 1, QUOTE))
    return bool(next_quote == end - 1 and _is_bare(data, first + 1, end - 1))


@inner
def _contents(data: OutBytes, first: int, end: int) -> tuple[int, int]:
    """A cell without the spaces and quotes around it."""
    first, end = _trimmed(data, first, end)
    if end - first > 1 and data[np.uint64(first)] == QUOTE and data[np.uint64(end - 1)] == QUOTE:
        first, end = _trimmed(data, first + 1, end - 1)
        end = _unescape(data, first, end)
    return first, end


@inner
def _is_blank(data: OutBytes, at: int, stop: int, separator: int) -> bool:
    while at < stop:
        byte = data[np.uint64(at)]
        if byte > SPACE and byte != separator and byte != QUOTE:
            return False
        at += 1
    return True


@inner
def _trimmed(data: OutBytes, first: int, end: int) -> tuple[int, int]:
    while first < end and _is_space(data[np.uint64(end - 1)]):
        end -= 1
    while first < end and _is_space(data[np.uint64(first)]):
        first += 1
    return first, end


@inner
def _is_space(byte: int) -> bool:
    """A space, or from a tab to a CR."""
    return byte <= SPACE and (byte == SPACE or 9 <= byte <= 13)


@inner
def _squeeze(data: OutBytes, ends: OutSmallInts, before: int, last: int, width: int) -> int:
    """Joins each empty cell of a row to the next, and counts those that are left.

    If there would be too many, as with New York in one, it takes two spaces to part them.
    """
    count, single_spaces = 0, True
    for writing in range(2):
        count, first = 0, ends[before] + 1
        for cell in range(before + 1, last + 1):
            end = ends[cell]
            has_text = end - first > 1 or (end > first and data[first] > SPACE)
            if has_text and (single_spaces or cell == last or data[end + 1] <= SPACE):
                count += 1
                if writing:
                    ends[before + count] = end
            first = end + 1
        single_spaces = count <= width
    return count


@inner
def _unescape(data: OutBytes, first: int, end: int) -> int:
    """Rewrites a quoted cell in place. Its quotes are doubled, or if any stands alone, follow backslashes."""
    at = first
    while at < end and (data[at] != QUOTE or (at + 1 < end and data[at + 1] == QUOTE)):
        at += 2 if data[at] == QUOTE else 1
    escape = QUOTE if at >= end else BACKSLASH
    at = kept = first
    while at < end:
        if data[at] == escape and at + 1 < end and (data[at + 1] == QUOTE or data[at + 1] == escape):
            at += 1
        data[kept] = data[at]
        at, kept = at + 1, kept + 1
    return kept

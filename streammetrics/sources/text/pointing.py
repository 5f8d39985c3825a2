"""The wanted cells of delimited rows whose ends are known."""

import numpy as np

from streammetrics.kernels.compiling import Ints, OutBytes, OutInts, OutInts2, SmallInts, inner, kernel
from streammetrics.kernels.intrinsics import matches
from streammetrics.sources.text.cells import point_at
from streammetrics.sources.text.shape import BACKSLASH, BLANK, GOOD, QUOTE, RAGGED, SPACE, bits_below


@kernel
def point_at_cells(
    data: OutBytes,
    ends: SmallInts,
    row_ends: SmallInts,
    separator: int,
    width: int,
    filled: int,
    aligned: bool,
    wanted: Ints,
    words: OutInts,
    verdicts: OutBytes,
    views: OutInts2,
    valid: OutInts2,
) -> None:
    """Judges each row, which must have `width` cells, and nothing in those after the first `filled`.

    If the text is `aligned`, a run of separators is one. `words` is room for `width` numbers.
    """
    for row in range(len(verdicts)):
        before, last = int(row_ends[np.uint64(row)]), int(row_ends[np.uint64(row + 1)])
        if verdicts[row] != GOOD:
            continue
        stop = int(ends[np.uint64(last)])
        if _is_blank(data, ends[np.uint64(before)] + 1, stop, separator):
            verdicts[row] = BLANK
            continue
        squeezed = aligned or (separator == SPACE and last - before != width)
        count = _find_words(data, ends, before, last, words) if squeezed else last - before
        if count != width or (filled < width and not _is_blank(data, ends[before + filled] + 1, stop, separator)):
            verdicts[row] = RAGGED
            continue
        for column in range(len(wanted)):
            cell = words[wanted[column]] if squeezed else before + wanted[column]
            first, end = _trimmed(data, ends[np.uint64(cell)] + 1, int(ends[np.uint64(cell + 1)]))
            if data[np.uint64(first)] == QUOTE and end - first > 1 and data[np.uint64(end - 1)] == QUOTE:
                first, end = _trimmed(data, first + 1, end - 1)
                if end - first > 64 or matches(data, first, QUOTE) & bits_below(end - first):
                    end = _unescape(data, first, end)
            if end > first:
                point_at(data, first, end - first, views, valid, column, row)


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
def _find_words(data: OutBytes, ends: SmallInts, before: int, last: int, words: OutInts) -> int:
    """Lists the cells that are not empty, and counts them."""
    count = 0
    for cell in range(before, last):
        first, size = ends[cell] + 1, ends[cell + 1] - ends[cell] - 1
        if size > 1 or (size == 1 and data[first] > SPACE):
            if count < len(words):
                words[count] = cell
            count += 1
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

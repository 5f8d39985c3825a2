"""The wanted cells of delimited rows whose ends are known."""

import numpy as np

from streammetrics.kernels.compiling import Ints, OutBytes, OutInts, OutInts2, SmallInts, apart, inner, kernel
from streammetrics.kernels.intrinsics import matches, prefetch, trailing_zeros
from streammetrics.sources.text.cells import Cells, point_at
from streammetrics.sources.text.dialect import Dialect
from streammetrics.sources.text.marks import clear_mark, next_mark, past_marks
from streammetrics.sources.text.shape import BACKSLASH, BLANK, CR, GOOD, QUOTE, RAGGED, SPACE, CutCells

_TILE = 128  # rows, whose text stays in the nearest cache from one column to the next
_LEFT_OUT = -1  # the cursor of a row that is blank or faulty


def cells_of(cut: CutCells, dialect: Dialect, wanted: Ints) -> Cells:
    """Also gives the verdict on each row. `wanted` holds the numbers of columns, in rising order."""
    cells = Cells(cut.data, len(wanted), len(cut.verdicts))
    cells.valid.fill(-1)
    text = cut.data, cut.marks, cut.ends, cut.cells_before
    layout = ord(dialect.separator), dialect.width, dialect.filled, dialect.aligned
    cursors, odd = np.empty((2, _TILE), np.int64)
    _point_at_cells(*text, *layout, wanted, cursors, odd, cut.verdicts, cells.views, cells.valid)
    return cells


@kernel
def _point_at_cells(
    data: OutBytes,
    marks: OutInts,
    ends: SmallInts,
    cells_before: SmallInts,
    separator: int,
    width: int,
    filled: int,
    aligned: bool,
    wanted: Ints,
    cursors: OutInts,
    odd: OutInts,
    verdicts: OutBytes,
    views: OutInts2,
    valid: OutInts2,
) -> None:
    """Judges each row, which must have `width` cells, and nothing in those after the first `filled`.

    If the text is `aligned`, a run of separators is one. Each loop over a tile does only what is usual, and lists the
    `odd` rows for another, so that it fits in the processor's registers. A row's cursor is at its next cell.
    """
    plain_width = width if filled == width and not aligned else -1
    for low in range(0, len(verdicts), _TILE):
        rows = min(_TILE, len(verdicts) - low)
        for i in range(
            _start_rows(data, ends, cells_before, separator, plain_width, verdicts, low, rows, cursors, odd)
        ):
            row = low + odd[i]
            if verdicts[row] == GOOD:
                start, stop, count = ends[row] + 1, ends[row + 1], cells_before[row + 1] - cells_before[row]
                verdicts[row] = _verdict(data, marks, start, stop, count, separator, width, filled, aligned)
            if verdicts[row] != GOOD:
                cursors[odd[i]] = _LEFT_OUT
        passed = 0  # cells of each row
        tile_bytes = ends[low + rows] - ends[low]
        for column in range(len(wanted)):
            if wanted[column] > passed:
                _skip_cells(marks, wanted[column] - passed, rows, cursors)
            passed, own_views = wanted[column] + 1, views[column]
            ahead = tile_bytes + 32 * column  # so that between them the columns fetch most of the next tile
            for i in range(_point_at_plain_cells(data, marks, low, rows, ahead, cursors, odd, own_views)):
                _point_at_odd_cell(data, low + odd[i], own_views, valid[column])


@apart
def _start_rows(
    data: OutBytes,
    ends: SmallInts,
    cells_before: SmallInts,
    separator: int,
    width: int,
    verdicts: OutBytes,
    low: int,
    rows: int,
    cursors: OutInts,
    odd: OutInts,
) -> int:
    """Lists the rows that may be blank or faulty, and returns their number."""
    count = 0
    for i in range(rows):
        row = np.uint64(low + i)
        cursors[i] = start = ends[row] + 1
        byte = data[np.uint64(start)]
        if byte == QUOTE:
            byte = data[np.uint64(start + 1)]
        cells = cells_before[row + np.uint64(1)] - cells_before[row]
        if byte <= QUOTE or byte == separator or cells != width or verdicts[row] != GOOD:
            odd[count] = i
            count += 1
    return count


@inner
def _verdict(
    data: OutBytes,
    marks: OutInts,
    start: int,
    stop: int,
    count: int,
    separator: int,
    width: int,
    filled: int,
    aligned: bool,
) -> int:
    if _is_blank(data, start, stop, separator):
        return BLANK
    if aligned or (separator == SPACE and count != width):
        count = _squeeze(data, marks, start, stop, width)
    if count != width:
        return RAGGED
    if filled < width and not _is_blank(data, past_marks(marks, start, filled), stop, separator):
        return RAGGED
    return GOOD


@inner
def _skip_cells(marks: OutInts, skipped: int, rows: int, cursors: OutInts) -> None:
    for i in range(rows):
        if cursors[i] != _LEFT_OUT:
            cursors[i] = past_marks(marks, cursors[i], skipped)


@apart
def _point_at_plain_cells(
    data: OutBytes, marks: OutInts, low: int, rows: int, ahead: int, cursors: OutInts, odd: OutInts, views: OutInts
) -> int:
    """Lists the other cells' rows, and returns their number. For now, the view of such a cell holds its bounds."""
    count = 0
    for i in range(rows):
        first = end = cursors[i]
        prefetch(data, first + ahead)
        if first != _LEFT_OUT:
            end = next_mark(marks, first)
            cursors[i] = end + 1
        is_plain = end > first and _is_bare(data, first, end)
        if end > first and not is_plain:
            end -= data[np.uint64(end - 1)] == CR
            if data[np.uint64(first)] == QUOTE and first + 2 + trailing_zeros(matches(data, first + 1, QUOTE)) == end:
                first, end = first + 1, end - 1
            is_plain = end > first and _is_bare(data, first, end)
        if is_plain:
            point_at(data, first, end - first, views, low + i)
        else:
            views[np.uint64(2 * (low + i))], views[np.uint64(2 * (low + i) + 1)] = first, end
            odd[count] = i
            count += 1
    return count


@inner
def _point_at_odd_cell(data: OutBytes, row: int, views: OutInts, valid: OutInts) -> None:
    first, end = _contents(data, views[2 * row], views[2 * row + 1])
    if end > first:
        point_at(data, first, end - first, views, row)
    else:
        views[2 * row], views[2 * row + 1] = 0, 0
        valid[row >> 6] &= ~(1 << (row & 63))


@inner
def _is_bare(data: OutBytes, first: int, end: int) -> bool:
    """Surely with no spaces or quotes around it."""
    return bool(data[np.uint64(first)] > QUOTE and data[np.uint64(end - 1)] > SPACE)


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
def _squeeze(data: OutBytes, marks: OutInts, start: int, stop: int, width: int) -> int:
    """Joins each empty cell of a row to the next, and counts those that are left.

    If there would be too many, as with New York in one, it takes two spaces to part them.
    """
    count, single_spaces = 0, True
    for writing in range(2):
        count, first = 0, start
        while first <= stop:
            end = next_mark(marks, first)
            has_text = end - first > 1 or (end > first and data[first] > SPACE)
            if has_text and (single_spaces or end == stop or data[end + 1] <= SPACE):
                count += 1
            elif writing:
                clear_mark(marks, end)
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

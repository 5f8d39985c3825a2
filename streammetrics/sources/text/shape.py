"""Where the cells and rows of delimited text end, at gigabytes a second.

Bytes are taken 64 at a time, as bit masks. That serves while quotes lie only around whole cells;
any other row is walked through a byte at a time. The text must end in a line end.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Bytes, OutBytes, OutInts, OutSmallInts, apart, inner, kernel
from streammetrics.kernels.intrinsics import count_ones, matches, prefetch, trailing_zeros
from streammetrics.sources.text import blocks
from streammetrics.sources.text.marks import bits_below, clear_marks, room_for_marks, set_mark
from streammetrics.sources.text.relay import Cut

QUOTE, BACKSLASH, LF, CR, SPACE = b'"\\\n\r '
GOOD, BLANK, RAGGED, UNBALANCED, UNCLOSED = range(5)  # verdicts on a row
ANY_WIDTH = 0
AHEAD = 4096  # bytes by which fetching leads reading, since a block does not fit in a core's cache
SHORT_ROW = 8  # bytes; few files have shorter rows on average

_UNDECIDED = -1  # the row's quote may close in text that is yet to come
_NO_ROOM = -1
_SPARE = 68  # rows: the most that 64 bytes can end, and a few that are written past the last true one


@dataclass
class CutCells(Cut):
    marks: NDArray[np.int64]
    cells_before: NDArray[np.int32]  # each row, and the end of the last


def cut_cells(data: NDArray[np.uint8], start: int, stop: int, final: bool, separator: int, width: int) -> CutCells:
    marks = room_for_marks(stop)
    for bytes_in_a_row in (SHORT_ROW, 1):  # counting the rows first would take a pass of its own
        room = (stop - start) // bytes_in_a_row + 2 * _SPARE
        ends, cells_before, verdicts = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.uint8)
        limits = start, stop, final, blocks.LONGEST_ROW
        rows = _find_ends(data, *limits, separator, width, marks, ends, cells_before, verdicts)
        if rows != _NO_ROOM:
            break
    return CutCells(data, ends[: rows + 1], verdicts[:rows], marks, cells_before)


@inner
def line_ends_at(data: Bytes, base: int) -> int:
    """Each LF, and each CR that has none after it."""
    return int(matches(data, base, LF) | (matches(data, base, CR) & ~matches(data, base + 1, LF)))


@kernel
def _find_ends(
    data: Bytes,
    start: int,
    stop: int,
    final: bool,
    longest: int,
    separator: int,
    width: int,
    marks: OutInts,
    ends: OutSmallInts,
    cells_before: OutSmallInts,
    verdicts: OutBytes,
) -> int:
    """Fills the arrays of a CutCells, and returns the number of whole rows."""
    ends[0], cells_before[0], rows = start - 1, 0, 0
    while True:
        first = rows
        rows = _find_regular_ends(data, stop, separator, marks, ends, cells_before, rows)
        verdicts[first:rows] = GOOD
        if rows + _SPARE > len(ends):
            return _NO_ROOM
        at = ends[rows] + 1
        if at >= stop:
            return rows
        limit = min(stop, at + longest)
        verdict, count, end = _walk_either_way(data, at, limit, final or limit < stop, separator, width, marks)
        if verdict == _UNDECIDED:
            return rows
        if verdict != GOOD:  # only its first line is lost, however far the quote seemed to run
            end = at
            while not line_ends_at(data, end) & 1:
                end += 1
        verdicts[rows] = verdict
        rows += 1
        ends[rows], cells_before[rows] = end, cells_before[rows - 1] + count


@apart
def _find_regular_ends(
    data: Bytes, stop: int, separator: int, marks: OutInts, ends: OutSmallInts, cells_before: OutSmallInts, rows: int
) -> int:
    """Goes on from row number `rows` until a row has an odd quote or the room runs out, and returns its number."""
    cells, start = np.int64(cells_before[rows]), ends[rows] + 1
    base = start & ~63
    ahead = ~bits_below(start - base)  # of these 64 bytes, those that are not in earlier rows
    earlier_marks = marks[np.uint64(base >> 6)] & ~ahead
    inside = 0  # all ones if the previous 64 bytes ended inside quotes
    while base < stop and rows + _SPARE <= len(ends):
        prefetch(data, base + AHEAD)
        usable, odd = ahead, 0
        lines, quotes = line_ends_at(data, base), matches(data, base, QUOTE) & ahead
        found = matches(data, base, separator) | lines
        if quotes | inside or data[np.uint64(base + 64)] == QUOTE:
            quoted = _running_parity(quotes) ^ inside  # from each opening quote, up to but not with the closing one
            odd = _beside_odd_quotes(data, base, separator, quotes, quoted, found) & ahead
            usable, inside = usable & ~quoted, quoted >> 63
        if odd or stop - base < 64:
            usable &= bits_below(min(trailing_zeros(odd), stop - base))
        found, lines = found & usable, lines & usable
        marks[np.uint64(base >> 6)] = earlier_marks | found

        # Rows are written two at a time, whatever their number, which spares mispredicted branches.
        at = np.uint64(rows + 1)
        rows += count_ones(lines)
        while True:
            for _ in range(2):
                ends[at] = base + trailing_zeros(lines)
                cells_before[at] = cells + count_ones(found & (lines ^ (lines - 1)))
                lines, at = lines & (lines - 1), at + np.uint64(1)
            if not lines:
                break
        if odd:
            break
        base, cells, ahead, earlier_marks = base + 64, cells + count_ones(found), -1, 0
    return rows


@inner
def _beside_odd_quotes(data: Bytes, base: int, separator: int, quotes: int, quoted: int, found: int) -> int:
    """Bytes where a quote opens within a cell, or closes within one, or may be escaped by a backslash."""
    before_quote = matches(data, base + 1, QUOTE)
    before_end = matches(data, base + 1, separator) | matches(data, base + 1, LF) | matches(data, base + 1, CR)
    opens_within = before_quote & ~(quoted | quotes | found)
    closes_within = quotes & ~(quoted | before_quote | before_end)
    return int(opens_within | closes_within | before_quote & quoted & matches(data, base, BACKSLASH))


@inner
def _running_parity(bits: int) -> int:
    """Set at each position that has an odd number of bits at or below it."""
    for step in range(6):
        bits ^= bits << (1 << step)
    return bits


@inner
def _walk_either_way(
    data: Bytes, at: int, limit: int, final: bool, separator: int, width: int, marks: OutInts
) -> tuple[int, int, int]:
    """A row as RFC 4180 reads it, unless it makes sense only with Spark's backslashes before quotes."""
    verdict, count, end = GOOD, 0, at
    for attempt in range(3):  # the last restores the first's reading, to be reported
        verdict, count, end = _walk(data, at, limit, separator, attempt == 1, marks)
        if verdict == UNCLOSED and not final:
            return _UNDECIDED, 0, at
        if verdict == GOOD and width in (count, ANY_WIDTH):
            break
    return verdict, count, end


@inner
def _walk(data: Bytes, at: int, limit: int, separator: int, backslashes: bool, marks: OutInts) -> tuple[int, int, int]:
    """The verdict on one row's quotes, its number of cells, and its end. A quote inside a bare cell is just text."""
    count = 0
    while True:
        first = at
        while data[at] == SPACE != separator:
            at += 1
        quoted = data[at] == QUOTE
        if quoted:
            at += 1
            while at < limit and (data[at] != QUOTE or data[at + 1] == QUOTE):
                escape = data[at] == QUOTE or (backslashes and data[at] == BACKSLASH)
                at += 2 if escape else 1
            if at >= limit:
                return UNCLOSED, count, at
            at += 1
        while data[at] != separator and data[at] != LF and data[at] != CR:
            if quoted and data[at] != SPACE:
                return UNBALANCED, count, at
            at += 1
        if data[at] == CR and data[at + 1] == LF:
            at += 1
        count += 1
        clear_marks(marks, first, at)
        set_mark(marks, at)
        if data[at] != separator:
            return GOOD, count, at
        at += 1

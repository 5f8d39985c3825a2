"""Where the cells and rows of delimited text end, at gigabytes a second.

Bytes are taken 64 at a time, as bit masks. That serves while quotes lie only around whole cells;
any other row is walked through a byte at a time. The text must end in a line end.
"""

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Bytes, OutBytes, OutSmallInts, inner, kernel
from streammetrics.kernels.intrinsics import count_ones, matches, trailing_zeros
from streammetrics.sources.text import blocks
from streammetrics.sources.text.relay import Cut

QUOTE, BACKSLASH, LF, CR, SPACE = b'"\\\n\r '
GOOD, BLANK, RAGGED, UNBALANCED, UNCLOSED = range(5)  # verdicts on a row
ANY_WIDTH = 0

_UNDECIDED = -1  # the row's quote may close in text that is yet to come
_SPARE = 16  # offsets that may be written past the last true one


def cut_cells(data: NDArray[np.uint8], start: int, stop: int, final: bool, separator: int, width: int) -> Cut:
    most_cells, most_rows = _count(data, start, stop, separator)
    ends, row_ends = np.empty(most_cells + _SPARE, np.int32), np.empty(most_rows + _SPARE, np.int32)
    verdicts = np.zeros(most_rows, np.uint8)
    rows = _find_ends(data, start, stop, final, separator, width, blocks.LONGEST_ROW, ends, row_ends, verdicts)
    return Cut(data, ends, row_ends, verdicts[:rows])


@inner
def bits_below(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


@inner
def line_ends_at(data: Bytes, base: int) -> int:
    """Each LF, and each CR that has none after it."""
    return int(matches(data, base, LF) | (matches(data, base, CR) & ~matches(data, base + 1, LF)))


@kernel
def _count(data: Bytes, start: int, stop: int, separator: int) -> tuple[int, int]:
    """Bounds on the numbers of cells and of rows."""
    separators, lines = 0, 0
    for base in range(start, stop, 64):
        separators += count_ones(matches(data, base, separator))
        lines += count_ones(matches(data, base, LF) | matches(data, base, CR))
    return separators + lines, lines


@kernel
def _find_ends(
    data: Bytes,
    start: int,
    stop: int,
    final: bool,
    separator: int,
    width: int,
    longest: int,
    ends: OutSmallInts,
    row_ends: OutSmallInts,
    verdicts: OutBytes,
) -> int:
    """Fills the arrays of a Cut, and returns the number of whole rows."""
    ends[0], row_ends[0], rows = start - 1, 0, 0
    while True:
        rows = _find_regular_ends(data, stop, separator, ends, row_ends, rows)
        cells = row_ends[rows]
        at = ends[cells] + 1
        if at >= stop:
            return rows
        limit = min(stop, at + longest)
        verdict, count = _walk_either_way(data, at, limit, final or limit < stop, separator, width, ends, cells)
        if verdict == _UNDECIDED:
            return rows
        if verdict != GOOD:  # only its first line is lost, however far the quote seemed to run
            while not line_ends_at(data, at) & 1:
                at += 1
            count, ends[cells + 1], verdicts[rows] = 1, at, verdict
        rows += 1
        row_ends[rows] = cells + count


@inner
def _find_regular_ends(
    data: Bytes, stop: int, separator: int, ends: OutSmallInts, row_ends: OutSmallInts, rows: int
) -> int:
    """Goes on from row number `rows` as far as the first row with an odd quote, and returns that row's number."""
    cells = np.int64(row_ends[rows])
    inside = 0  # all ones if the previous 64 bytes ended inside quotes
    after_boundary, after_closing, after_backslash = 1, 0, 0  # what the byte before these 64 was
    for base in range(ends[cells] + 1, stop, 64):
        usable, odd = bits_below(stop - base), 0
        lines, quotes = line_ends_at(data, base), matches(data, base, QUOTE)
        marks = matches(data, base, separator) | lines
        boundaries = marks | quotes
        if quotes | inside | after_closing:
            quoted = _running_parity(quotes) ^ inside
            openings, closings = quotes & quoted, quotes & ~quoted
            backslashes = matches(data, base, BACKSLASH)
            odd = openings & ~(boundaries << 1 | after_boundary)
            odd |= (closings << 1 | after_closing) & ~(boundaries | matches(data, base, CR))
            odd |= closings & (backslashes << 1 | after_backslash)
            usable &= ~quoted & bits_below(trailing_zeros(odd))
            inside, after_closing, after_backslash = quoted >> 63, closings >> 63 & 1, backslashes >> 63 & 1
        after_boundary = boundaries >> 63 & 1
        marks, lines = marks & usable, lines & usable

        # Offsets are written several at a time, whatever their number, which spares mispredicted branches.
        at = np.uint64(rows + 1)
        rows += count_ones(lines)
        while True:
            for _ in range(2):
                row_ends[at] = cells + count_ones(marks & (lines ^ (lines - 1)))
                lines, at = lines & (lines - 1), at + np.uint64(1)
            if not lines:
                break
        at = np.uint64(cells + 1)
        cells += count_ones(marks)
        while True:
            for _ in range(10):
                ends[at] = base + trailing_zeros(marks)
                marks, at = marks & (marks - 1), at + np.uint64(1)
            if not marks:
                break
        if odd:
            break
    return rows


@inner
def _running_parity(bits: int) -> int:
    """Set at each position that has an odd number of bits at or below it."""
    for step in range(6):
        bits ^= bits << (1 << step)
    return bits


@inner
def _walk_either_way(
    data: Bytes, at: int, limit: int, final: bool, separator: int, width: int, ends: OutSmallInts, cells: int
) -> tuple[int, int]:
    """A row as RFC 4180 reads it, unless it makes sense only with Spark's backslashes before quotes."""
    verdict, count = GOOD, 0
    for attempt in range(3):  # the last restores the first's reading, to be reported
        verdict, count = _walk(data, at, limit, separator, attempt == 1, ends, cells)
        if verdict == UNCLOSED and not final:
            return _UNDECIDED, 0
        if verdict == GOOD and width in (count, ANY_WIDTH):
            break
    return verdict, count


@inner
def _walk(
    data: Bytes, at: int, limit: int, separator: int, backslashes: bool, ends: OutSmallInts, cells: int
) -> tuple[int, int]:
    """The verdict on one row's quotes, and its number of cells. A quote inside a bare cell is just text."""
    count = 0
    while True:
        while data[at] == SPACE != separator:
            at += 1
        quoted = data[at] == QUOTE
        if quoted:
            at += 1
            while at < limit and (data[at] != QUOTE or data[at + 1] == QUOTE):
                escape = data[at] == QUOTE or (backslashes and data[at] == BACKSLASH)
                at += 2 if escape else 1
            if at >= limit:
                return UNCLOSED, count
            at += 1
        while data[at] != separator and data[at] != LF and data[at] != CR:
            if quoted and data[at] != SPACE:
                return UNBALANCED, count
            at += 1
        if data[at] == CR and data[at + 1] == LF:
            at += 1
        count += 1
        ends[cells + count] = at
        if data[at] != separator:
            return GOOD, count
        at += 1

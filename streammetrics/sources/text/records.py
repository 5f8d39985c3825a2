"""The wanted values in lines of JSON.

The kernel checks each line's structure as it goes. A line that it cannot vouch for is left to Python's json, which
reads it or finds it wrong. Most lines differ from the one before only in their values, so the text between those is
kept as a pattern, and a line that follows it needs no other check.
"""

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import (
    Bytes,
    Ints,
    Ints2,
    OutBytes,
    OutInts,
    OutInts2,
    OutSmallInts,
    SmallInts,
    inner,
    kernel,
)
from streammetrics.kernels.intrinsics import trailing_zeros, word_at
from streammetrics.sources.text.json_keys import COLUMN, NODE, ROOT, parent_of, read_key
from streammetrics.sources.text.json_values import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COMMA,
    NONE,
    OPEN_LIST,
    OPEN_OBJECT,
    after_spaces,
    read_value,
)
from streammetrics.sources.text.marks import bits_below
from streammetrics.sources.text.relay import Cut
from streammetrics.sources.text.shape import CR, LF, SHORT_ROW, line_ends_at

GOOD, BLANK, LEFT_TO_PYTHON = range(3)  # verdicts on a line

_DEEPEST = 60  # a bit for each open bracket

# A pattern has a row for the text before each value, and one for the rest of the line. These are its columns.
_FIRST, _SIZE, _VALUE_COLUMN = range(3)
_LONGEST_PATTERN = 2048
# After three lines in a row have strayed from their patterns, only every sixteenth is tried against one.
_PATIENCE, _RETRY_EVERY = 3, 16


def room_for_pattern() -> OutInts2:
    return np.empty((_LONGEST_PATTERN, _VALUE_COLUMN + 1), np.int64)


def cut_lines(data: NDArray[np.uint8], start: int, stop: int) -> Cut:
    ends = np.empty((stop - start) // SHORT_ROW + 1, np.int32)
    if (count := _find_lines(data, start, stop, ends)) >= len(ends):
        _find_lines(data, start, stop, ends := np.empty(count + 1, np.int32))
    return Cut(data, ends[: count + 1], np.zeros(count, np.uint8))


@kernel
def _find_lines(data: Bytes, start: int, stop: int, ends: OutSmallInts) -> int:
    """Returns how many there are, even if `ends` is too short for them."""
    count, ends[0] = 0, start - 1
    for base in range(start, stop, 64):
        lines = line_ends_at(data, base) & bits_below(stop - base)
        while lines:
            count += 1
            ends[np.uint64(min(count, len(ends) - 1))] = base + trailing_zeros(lines)
            lines &= lines - 1
    return count


@kernel
def point_at_values(
    data: OutBytes,
    ends: SmallInts,
    keys: Ints2,
    spellings: Bytes,
    textual: Ints,
    verdicts: OutBytes,
    last_seen: OutInts,
    pattern: OutInts2,
    escaped: OutInts,
    views: OutInts2,
    valid: OutInts2,
) -> None:
    """Numbers in `textual` columns get one spelling. `escaped` learns which columns have backslashes.

    `last_seen` is room for a row number for each node, and starts at -1.
    """
    length = 0  # of the pattern
    strays = 0  # lines since one followed its pattern
    for row in range(len(verdicts)):
        start, stop = int(ends[np.uint64(row)]) + 1, int(ends[np.uint64(row + 1)])
        is_worth_trying = length > 0 and (strays < _PATIENCE or row % _RETRY_EVERY == 0)
        if is_worth_trying and _follow(data, start, stop, row, pattern[:length], textual, escaped, views, valid):
            verdicts[row], strays = GOOD, 0
        elif data[after_spaces(data, start)] in (LF, CR):
            verdicts[row] = BLANK
        else:
            length = _walk(data, start, stop, row, keys, spellings, last_seen, pattern, textual, escaped, views, valid)
            verdicts[row] = GOOD if length else LEFT_TO_PYTHON
            strays += 1
            if length > len(pattern):
                length = 0


@inner
def _follow(
    data: OutBytes,
    at: int,
    stop: int,
    row: int,
    pattern: Ints2,
    textual: Ints,
    escaped: OutInts,
    views: OutInts2,
    valid: OutInts2,
) -> bool:
    """Whether the line follows the pattern to its end. Up to where it strays, its values are still the right ones."""
    for step in range(len(pattern)):
        if not _same_text(data, at, pattern[step, _FIRST], pattern[step, _SIZE]):
            return False
        at += pattern[step, _SIZE]
        if step < len(pattern) - 1:
            at = read_value(data, at, stop, row, pattern[step, _VALUE_COLUMN], textual, escaped, views, valid)
            if at == NONE:
                return False
    return True


@inner
def _same_text(data: OutBytes, one: int, other: int, size: int) -> bool:
    while size > 8:
        if word_at(data, one) != word_at(data, other):
            return False
        one, other, size = one + 8, other + 8, size - 8
    return bool((word_at(data, one) ^ word_at(data, other)) & bits_below(8 * size) == 0)


@inner
def _walk(
    data: OutBytes,
    start: int,
    stop: int,
    row: int,
    keys: Ints2,
    spellings: Bytes,
    last_seen: OutInts,
    pattern: OutInts2,
    textual: Ints,
    escaped: OutInts,
    views: OutInts2,
    valid: OutInts2,
) -> int:
    """Checks a whole line and notes its pattern. Returns the rows that the pattern needs, or 0 to give up."""
    at = after_spaces(data, start)
    if data[at] != OPEN_OBJECT:
        return 0
    at += 1
    objects, depth = 1, 1  # a bit for each open bracket, set if it is a brace
    node, node_depth, just_opened = ROOT, 1, True  # the deepest open object that has wanted keys
    values, after_value = 0, start
    while depth:
        at = after_spaces(data, at)
        byte = data[np.uint64(at)]
        if byte == (CLOSE_OBJECT if objects & 1 else CLOSE_LIST):
            if depth == node_depth:
                node, node_depth = parent_of(keys, node), depth - 1
            objects, depth, at, just_opened = objects >> 1, depth - 1, at + 1, False
            continue
        if not just_opened:
            if byte != COMMA:
                return 0
            at = after_spaces(data, at + 1)

        child = column = NONE
        if objects & 1:
            at, key = read_key(data, at, stop, keys, spellings, node if depth == node_depth else NONE)
            if at == NONE:
                return 0
            if key != NONE:
                child, column = keys[np.uint64(key), NODE], keys[np.uint64(key), COLUMN]
                if last_seen[np.uint64(child)] == row:  # the key is given twice
                    return 0
                last_seen[np.uint64(child)] = row

        byte = data[np.uint64(at)]
        just_opened = byte in (OPEN_OBJECT, OPEN_LIST)
        if just_opened:
            if column != NONE or depth == _DEEPEST:
                return 0
            objects, depth, at = objects << 1 | (byte == OPEN_OBJECT), depth + 1, at + 1
            if byte == OPEN_OBJECT and child != NONE:
                node, node_depth = child, depth
            continue
        _note(pattern, values, after_value, at, column)
        at = read_value(data, at, stop, row, column, textual, escaped, views, valid)
        if at == NONE:
            return 0
        values, after_value = values + 1, at
    _note(pattern, values, after_value, stop + 1, NONE)
    return values + 1 if data[np.uint64(after_spaces(data, at))] in (LF, CR) else 0


@inner
def _note(pattern: OutInts2, step: int, first: int, end: int, column: int) -> None:
    if step < len(pattern):
        own = pattern[np.uint64(step)]
        own[_FIRST], own[_SIZE], own[_VALUE_COLUMN] = first, end - first, column

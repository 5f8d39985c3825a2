"""The wanted values in lines of JSON.

The kernel checks each line's structure as it goes. A line that it cannot vouch for is left to
Python's json, which reads it or finds it wrong.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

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
from streammetrics.kernels.intrinsics import count_ones, matches, trailing_zeros, word_at
from streammetrics.sources.text.cells import point_at
from streammetrics.sources.text.fields import Path
from streammetrics.sources.text.marks import bits_below
from streammetrics.sources.text.relay import Cut
from streammetrics.sources.text.shape import BACKSLASH, CR, LF, QUOTE, SPACE, line_ends_at

GOOD, BLANK, LEFT_TO_PYTHON = range(3)  # verdicts on a line

_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COLON, _COMMA, _TAB = b"{}[]:,\t"
_POINT, _ZERO, _NINE, _MINUS, _E = b".09-e"
_LOWER_CASE = 0x20
_NULL, _TRUE, _FALSE, _NAN = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false", b"NaN"))
_DEEPEST = 60  # a bit for each open bracket

# The columns of Keys.table.
_PARENT, _SIZE, _FIRST_WORD, _OFFSET, _NODE, _COLUMN = range(6)
_ROOT, _NONE = 0, -1


class Keys(NamedTuple):
    """A tree of the keys that lead to wanted values, with a row for each way to spell each."""

    table: NDArray[np.int64]
    spellings: NDArray[np.uint8]

    @classmethod
    def of(cls, columns: dict[Path, int], others: Iterable[Path]) -> Keys:
        """`others` are not wanted. Those with escapes are listed, since an unknown one might spell a wanted key."""
        nodes: dict[Path, int] = {(): _ROOT}
        for path in columns:
            for length in range(1, len(path) + 1):
                nodes.setdefault(path[:length], len(nodes))
        steps = (path[:length] for path in others for length in range(1, len(path) + 1))
        escaped = {step for step in steps if step[:-1] in nodes and _spellings(step[-1]) != {step[-1].encode()}}
        for path in escaped:
            nodes.setdefault(path, len(nodes))
        table, text = [], b""
        for path in list(nodes)[1:]:
            for spelling in _spellings(path[-1]):
                word = int.from_bytes(spelling[:8], "little", signed=len(spelling) >= 8)
                table.append((nodes[path[:-1]], len(spelling), word, len(text), nodes[path], columns.get(path, _NONE)))
                text += spelling
        return cls(np.array(table, np.int64).reshape(-1, _COLUMN + 1), np.frombuffer(text, np.uint8))


def _spellings(key: str) -> set[bytes]:
    """As Python, pandas and most others write it."""
    in_ascii, as_it_is = json.dumps(key)[1:-1], json.dumps(key, ensure_ascii=False)[1:-1]
    return {text.encode(errors="replace") for text in (in_ascii, in_ascii.replace("/", "\\/"), as_it_is)}


def cut_lines(data: NDArray[np.uint8], start: int, stop: int) -> Cut:
    count = _find_lines(data, start, stop, np.empty(0, np.int32))
    ends = np.empty(count + 1, np.int32)
    _find_lines(data, start, stop, ends)
    return Cut(data, ends, np.zeros(count, np.uint8))


@kernel
def _find_lines(data: Bytes, start: int, stop: int, ends: OutSmallInts) -> int:
    """With no room in `ends`, this only counts them."""
    count = 0
    if len(ends):
        ends[0] = start - 1
    for base in range(start, stop, 64):
        lines = line_ends_at(data, base) & bits_below(stop - base)
        if len(ends):
            while lines:
                count += 1
                ends[count] = base + trailing_zeros(lines)
                lines &= lines - 1
        count += count_ones(lines)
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
    escaped: OutInts,
    views: OutInts2,
    valid: OutInts2,
) -> None:
    """Numbers in `textual` columns get one spelling. `escaped` learns which columns have backslashes.

    `last_seen` is room for a row number for each node, and starts at -1.
    """
    for row in range(len(verdicts)):
        at, stop = _after_spaces(data, int(ends[row]) + 1), int(ends[row + 1])
        if data[at] == LF or data[at] == CR:
            verdicts[row] = BLANK
            continue
        verdicts[row] = LEFT_TO_PYTHON
        if data[at] != _OPEN_OBJECT:
            continue
        at += 1
        objects, depth = 1, 1  # a bit for each open bracket, set if it is a brace
        node, node_depth, just_opened = _ROOT, 1, True  # the deepest open object that has wanted keys
        while depth:
            at = _after_spaces(data, at)
            byte = data[np.uint64(at)]
            if byte == (_CLOSE_OBJECT if objects & 1 else _CLOSE_LIST):
                if depth == node_depth:
                    node, node_depth = _parent(keys, node), depth - 1
                objects, depth, at, just_opened = objects >> 1, depth - 1, at + 1, False
                continue
            if not just_opened:
                if byte != _COMMA:
                    break
                at = _after_spaces(data, at + 1)

            child = column = _NONE
            if objects & 1:
                at, key = _read_key(data, at, stop, keys, spellings, node if depth == node_depth else _NONE)
                if at == _NONE:
                    break
                if key != _NONE:
                    child, column = keys[np.uint64(key), _NODE], keys[np.uint64(key), _COLUMN]
                    if last_seen[np.uint64(child)] == row:  # the key is given twice
                        break
                    last_seen[np.uint64(child)] = row

            byte = data[np.uint64(at)]
            just_opened = byte in (_OPEN_OBJECT, _OPEN_LIST)
            if just_opened:
                if column != _NONE or depth == _DEEPEST:
                    break
                objects, depth, at = objects << 1 | (byte == _OPEN_OBJECT), depth + 1, at + 1
                if byte == _OPEN_OBJECT and child != _NONE:
                    node, node_depth = child, depth
                continue
            if byte == QUOTE:
                first = at + 1
                end, has_escape = _string_end(data, first, stop)
                if end >= stop:
                    break
                at = end + 1
                if has_escape and column != _NONE:
                    escaped[column] = 1
            else:
                first, at = at, _bare_end(data, at, stop)
                end = at
                if not _looks_like_number(data, first, end):
                    word = word_at(data, first) & bits_below(8 * min(end - first, 8))
                    if word in (_NULL, _NAN):
                        continue
                    if word != _TRUE and word != _FALSE:
                        break
                elif column != _NONE and textual[np.uint64(column)]:
                    end = _plainest_end(data, first, end)
                    if end == _NONE:
                        break
            if column != _NONE:
                point_at(data, first, end - first, views[np.uint64(column)], row)
                valid[np.uint64(column), np.uint64(row >> 6)] |= 1 << (row & 63)
        if depth == 0 and data[np.uint64(_after_spaces(data, at))] in (LF, CR):
            verdicts[row] = GOOD


@inner
def _read_key(data: OutBytes, at: int, stop: int, keys: Ints2, spellings: Bytes, parent: int) -> tuple[int, int]:
    """Where the value starts, or _NONE to give up; and the key's row in `keys`, or _NONE if it has none."""
    if data[np.uint64(at)] != QUOTE:
        return _NONE, _NONE
    end, has_escape = _string_end(data, at + 1, stop)
    if end >= stop:
        return _NONE, _NONE
    key = _NONE
    if parent != _NONE:
        key = _find_key(data, at + 1, end, keys, spellings, parent)
        if key == _NONE and has_escape:
            return _NONE, _NONE
    at = _after_spaces(data, end + 1)
    if data[np.uint64(at)] != _COLON:
        return _NONE, _NONE
    return _after_spaces(data, at + 1), key


@inner
def _looks_like_number(data: OutBytes, first: int, end: int) -> bool:
    """By its two ends. A library checks the rest, if it is wanted."""
    starts_well = _ZERO <= data[np.uint64(first)] <= _NINE or data[np.uint64(first)] == _MINUS
    return bool(starts_well and _ZERO <= data[np.uint64(end - 1)] <= _NINE)


@inner
def _after_spaces(data: OutBytes, at: int) -> int:
    while data[np.uint64(at)] == SPACE or data[np.uint64(at)] == _TAB:
        at += 1
    return at


@inner
def _string_end(data: OutBytes, at: int, stop: int) -> tuple[int, bool]:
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
    closers = matches(data, at, _COMMA) | matches(data, at, _CLOSE_OBJECT) | matches(data, at, _CLOSE_LIST)
    # A quote or bracket here means that a torn line ran into the next.
    strays = matches(data, at, SPACE) | matches(data, at, QUOTE) | matches(data, at, _OPEN_OBJECT)
    return min(at + int(trailing_zeros(closers | strays)), stop)


@inner
def _plainest_end(data: OutBytes, first: int, end: int) -> int:
    """A number's end without the zeros that close its fraction. One with an exponent has to be respelled."""
    has_point = False
    for at in range(first, end):
        has_point |= data[at] == _POINT
        if data[at] | _LOWER_CASE == _E:
            return _NONE
    while has_point and (data[end - 1] == _ZERO or data[end - 1] == _POINT):
        end -= 1
        has_point = data[end] != _POINT
    return end


@inner
def _find_key(data: OutBytes, first: int, end: int, keys: Ints2, spellings: Bytes, parent: int) -> int:
    size = end - first
    word = word_at(data, first) & bits_below(8 * min(size, 8))
    for key in range(len(keys)):
        if keys[key, _FIRST_WORD] == word and keys[key, _SIZE] == size and keys[key, _PARENT] == parent:
            same = 8
            while same < size and data[first + same] == spellings[keys[key, _OFFSET] + same]:
                same += 1
            if same >= size:
                return key
    return _NONE


@inner
def _parent(keys: Ints2, node: int) -> int:
    if node != _ROOT:
        for key in range(len(keys)):
            if keys[key, _NODE] == node:
                return int(keys[key, _PARENT])
    return _NONE

"""The keys that lead to wanted values in JSON, as a tree that kernels can search."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Bytes, Ints2, OutBytes, inner
from streammetrics.kernels.intrinsics import word_at
from streammetrics.sources.text.fields import Path
from streammetrics.sources.text.json_values import COLON, NONE, after_spaces, string_end
from streammetrics.sources.text.marks import bits_below
from streammetrics.sources.text.shape import QUOTE

# The columns of Keys.table.
_PARENT, _SIZE, _FIRST_WORD, _OFFSET, NODE, COLUMN = range(6)
ROOT = 0


class Keys(NamedTuple):
    """A tree of the keys that lead to wanted values, with a row for each way to spell each."""

    table: NDArray[np.int64]
    spellings: NDArray[np.uint8]

    @classmethod
    def of(cls, columns: dict[Path, int], others: Iterable[Path]) -> Keys:
        """`others` are not wanted. Those with escapes are listed, since an unknown one might spell a wanted key."""
        nodes: dict[Path, int] = {(): ROOT}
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
                table.append((nodes[path[:-1]], len(spelling), word, len(text), nodes[path], columns.get(path, NONE)))
                text += spelling
        return cls(np.array(table, np.int64).reshape(-1, COLUMN + 1), np.frombuffer(text, np.uint8))


def _spellings(key: str) -> set[bytes]:
    """As Python, pandas and most others write it."""
    in_ascii, as_it_is = json.dumps(key)[1:-1], json.dumps(key, ensure_ascii=False)[1:-1]
    return {text.encode(errors="replace") for text in (in_ascii, in_ascii.replace("/", "\\/"), as_it_is)}


@inner
def read_key(data: OutBytes, at: int, stop: int, keys: Ints2, spellings: Bytes, parent: int) -> tuple[int, int]:
    """Where the value starts, or NONE to give up; and the key's row in `keys`, or NONE if it has none."""
    if data[np.uint64(at)] != QUOTE:
        return NONE, NONE
    end, has_escape = string_end(data, at + 1, stop)
    if end >= stop:
        return NONE, NONE
    key = NONE
    if parent != NONE:
        key = _find_key(data, at + 1, end, keys, spellings, parent)
        if key == NONE and has_escape:
            return NONE, NONE
    at = after_spaces(data, end + 1)
    if data[np.uint64(at)] != COLON:
        return NONE, NONE
    return after_spaces(data, at + 1), key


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
    return NONE


@inner
def parent_of(keys: Ints2, node: int) -> int:
    if node != ROOT:
        for key in range(len(keys)):
            if keys[key, NODE] == node:
                return int(keys[key, _PARENT])
    return NONE

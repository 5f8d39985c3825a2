"""Blocks of text, cut into whole rows on several threads at once.

Only the block before can say where a block's first row starts, since a line end may lie inside
quotes. So a thread supposes that the last line end in the overlap ended a row, and cuts from there.
It then checks that against the block before, learns its row number, and cuts again if it was wrong.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streammetrics.errors import Place
from streammetrics.sources.text import blocks
from streammetrics.sources.text.blocks import Block, Load

_LF, _CR = b"\n\r"


@dataclass
class Cut:
    """Whole rows."""

    data: NDArray[np.uint8]
    ends: NDArray[np.int32]  # the offset of the byte before the first row, and then of each row's last
    verdicts: NDArray[np.uint8]  # for each row; zero unless a kernel objects to it

    def offset(self, row: int) -> int:
        return int(self.ends[row]) + 1

    def line(self, row: int) -> bytes:
        return self.data[self.offset(row) : self.offset(row + 1)].tobytes()


# Given data, the start of a row, the end of a line, and whether the file ends there.
Cutter = Callable[[NDArray[np.uint8], int, int, bool], Cut]


class Baton(NamedTuple):
    position: int  # of the next row
    unfinished: bytes  # as much of that row as has been seen


class Rows(NamedTuple):
    cut: Cut
    position: int  # of the first
    final: bool


class Leg:
    """The rows that end in one block. Legs may be run in any order, as each runs those before it if need be."""

    def __init__(self, load: Load, cutter: Cutter, before: Leg | Baton, describe: Callable[[int], Place]) -> None:
        self._load: Load | None = load
        self._cutter, self._before, self._describe = cutter, before, describe
        self._lock = threading.Lock()
        self._rows: Rows | None = None
        self._baton: Baton | None = None

    def take_rows(self) -> Rows:
        waiting, leg = [], self._before
        while isinstance(leg, Leg) and leg._baton is None and not leg._lock.locked():
            waiting.append(leg)
            leg = leg._before
        for leg in reversed(waiting):  # earliest first, or a long chain would recurse too deeply
            leg.baton()
        self.baton()
        rows, self._rows = self._rows, None
        assert rows is not None
        return rows

    def baton(self) -> Baton:
        with self._lock:
            if self._baton is None:
                self._baton = self._run()
                self._load, self._before = None, self._baton  # lets go of all earlier blocks
            return self._baton

    def _run(self) -> Baton:
        assert self._load is not None
        block = self._load()
        guess = _after_last_line(block.data, 0, block.start)
        cut = self._cut(block, guess)
        position, unfinished = self._before.baton() if isinstance(self._before, Leg) else self._before
        if len(unfinished) != block.start - guess:
            text = unfinished + block.data[block.start : block.stop].tobytes()
            block = Block.of(text, block.final)
            if len(text) > blocks.LONGEST_ROW and not _after_last_line(block.data, 0, blocks.LONGEST_ROW):
                raise blocks.too_long(self._describe(position))
            cut = self._cut(block, 0)
        if block.stop > blocks.LONGEST_ROW and len(long := np.flatnonzero(np.diff(cut.ends) > blocks.LONGEST_ROW)):
            raise blocks.too_long(self._describe(position + int(long[0])))
        self._rows, count = Rows(cut, position, block.final), len(cut.verdicts)
        return Baton(position + count, block.data[cut.offset(count) : block.stop].tobytes())

    def _cut(self, block: Block, start: int) -> Cut:
        data, _, stop, final = block
        if not final:
            stop = _after_last_line(data, start, stop)
        elif stop > start and data[stop - 1] != _LF:
            data[stop] = _LF
            stop += 1
        return self._cutter(data, start, stop, final)


def _after_last_line(data: NDArray[np.uint8], start: int, stop: int) -> int:
    """Where the last whole line ends, or `start`. A CR at the very end may be half of a CRLF."""
    if stop > start and data[stop - 1] == _CR:
        stop -= 1
    for first in (max(start, stop - 1024), start):
        text = data[first:stop].tobytes()
        if (found := max(text.rfind(b"\n"), text.rfind(b"\r"))) >= 0:
            return first + found + 1
    return start

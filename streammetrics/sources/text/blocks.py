"""A file's text in blocks of bytes, which take no notice of where rows end."""

import codecs
import contextlib
import functools
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streammetrics.errors import InputError, Place
from streammetrics.sources.batch import FULL_BATCHES, are_worth_doubling
from streammetrics.sources.files import File

BLOCK = 1 << 23  # bytes at most, unless a large file's are doubled
_BLOCK_ROWS = 1 << 17  # enough that Python's share of the work on a block is small; more only take memory
HEAD = 1 << 18  # bytes from which a file's layout is judged, unless its lines are very long
LONGEST_ROW = 1 << 23
OVERLAP = 1 << 14  # bytes of the block before, which usually hold the start of the row that spans the two
PADDING = 128  # readable bytes past the end of the text, for kernels that take 64 at a time


class Block(NamedTuple):
    data: NDArray[np.uint8]
    start: int  # before this lies the overlap
    stop: int
    final: bool

    @classmethod
    def of(cls, text: bytes, final: bool) -> Block:
        data = np.empty(len(text) + PADDING, np.uint8)
        data[: len(text)] = np.frombuffer(text, np.uint8)
        return cls(data, 0, len(text), final)


Load = Callable[[], Block]


class Text:
    """An open file as UTF-8: its head, and then its blocks."""

    def __init__(self, file: File, stream: Any, encoding: str) -> None:
        self.file, self._stream, self.encoding = file, stream, encoding
        self._seekable = file.size is not None and not file.compression and encoding == "utf-8"
        self._head, self._ended = b"", False
        self._read_on(HEAD)
        self.bom = len(codecs.BOM_UTF8) if self._head.startswith(codecs.BOM_UTF8) else 0

    def head(self, size: int = 0) -> tuple[bytes, bool]:
        """The text so far, after reading on to `size` bytes, and whether that is all of it."""
        self._read_on(size + self.bom)
        return self._head[self.bom :], self._ended

    def first_lines(self, most: int) -> list[bytes]:
        """Whole lines, with their line ends."""
        size = 1 << 13
        while True:
            head, ended = self.head(size)
            lines = head[:size].splitlines(keepends=True)
            if len(lines) > most or (ended and size >= len(head)):
                return lines[:most]
            if size >= LONGEST_ROW:
                return lines[:-1]
            size *= 4

    def blocks(self, skip: int, threads: int = 1) -> Iterator[Load]:
        """What follows the first `skip` bytes of the head, or the file's `start` if that is later."""
        start = max(self.bom + skip, _as_utf8(self.file, self.file.start, self.encoding))
        if self._ended:
            yield functools.partial(Block.of, self._head[start:], True)
        elif self._seekable:
            yield from self._ranges(start, self._block_size(), threads)
        else:
            yield from self._streamed(start, self._block_size())

    def _block_size(self) -> int:
        line = len(self._head) // (self._head.count(b"\n") + 1)
        return min(max(line * _BLOCK_ROWS, BLOCK // 4), BLOCK)

    def _read_on(self, size: int) -> None:
        while len(self._head) < size and not self._ended:
            more = self._stream.read(size - len(self._head))
            self._head, self._ended = self._head + more, not more

    def _ranges(self, start: int, size: int, threads: int) -> Iterator[Load]:
        """Whichever thread loads one of these reads its bytes. The file closes when the last is done with."""
        assert self.file.size is not None
        end = self.file.size if self.file.end is None else min(self.file.end, self.file.size)
        size = min(size, max(math.ceil((end - start) / threads), BLOCK // 4))
        if threads <= FULL_BATCHES and are_worth_doubling((end - start) / size, threads):
            size *= 2
        raw = self.file.open()

        def load(offset: int) -> Block:
            first, stop = max(start, offset - OVERLAP), min(offset + size, end)
            data = np.empty(stop - first + PADDING, np.uint8)
            try:
                count = _fill(raw.get_stream(first, stop - first), data[: stop - first])
            except OSError as error:
                raise self.file.unreadable(error) from None
            if count < stop - first:
                raise InputError(f"{self.file.place} became shorter while it was being read.", Place(self.file.place))
            return Block(data, offset - first, count, stop == end)

        return (functools.partial(load, offset) for offset in range(start, end, size))

    def _streamed(self, start: int, size: int) -> Iterator[Load]:
        for passed in range(len(self._head), start, size):
            self._stream.read(min(size, start - passed))
        block = Block.of(self._head[start:], False)
        while True:
            overlap = block.data[max(0, block.stop - OVERLAP) : block.stop].copy()  # before a kernel writes there
            yield functools.partial(Block, *block)
            if block.final:
                return
            data = np.empty(len(overlap) + size + PADDING, np.uint8)
            data[: len(overlap)] = overlap
            count = _fill(self._stream, data[len(overlap) : -PADDING])
            block = Block(data, len(overlap), len(overlap) + count, count < size)


@contextlib.contextmanager
def open_text(file: File, encoding: str) -> Iterator[Text]:
    with file.content() as stream:
        if file.end is not None:
            stream = io.BufferedReader(_Start(stream, file.end))
        try:
            if encoding != "utf-8":
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            yield Text(file, stream, encoding)
        except UnicodeError as error:
            raise InputError(f"{file.place} is not in the `encoding` {encoding}: {error}.", Place(file.place)) from None


def too_long(place: Place) -> InputError:
    return InputError(f"{place} is longer than the limit of {LONGEST_ROW >> 20} MB. Look for missing line ends.", place)


def not_utf8(place: Place) -> InputError:
    return InputError(f"{place} is not UTF-8. Name the file's `encoding`, such as cp1252 or utf-16.", place)


class _Start(io.RawIOBase):
    """The first bytes of a stream."""

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count


def _as_utf8(file: File, offset: int, encoding: str) -> int:
    """Where an offset in the file's content lies once that is transcoded."""
    if not offset or encoding == "utf-8":
        return offset
    with open_text(replace(file, start=0, end=offset), encoding) as text:
        blocks = (load() for load in text.blocks(0))
        return text.bom + sum(block.stop - block.start for block in blocks)


def _fill(stream: Any, room: NDArray[np.uint8]) -> int:
    count = 0
    while count < len(room) and (more := stream.readinto(room[count:].data)):
        count += more
    return count

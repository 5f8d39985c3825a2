"""Text cut into chunks of whole rows, each of which can be parsed on its own."""

import codecs
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streammetrics.errors import InputError

LONGEST_ROW = 1 << 23  # bytes; also the size of a chunk
PADDING = 128  # readable bytes past the end of the text, for kernels that take 64 at a time

# Given a buffer and the length of its text: where the last whole row ends, how many rows there
# are, and whether they are all plain enough for the fast parser.
Cut = Callable[[Any, int], tuple[int, int, bool]]


class Chunk(NamedTuple):
    data: bytes
    first_row: int
    rows: int
    regular: bool


class Text:
    """A window on a stream of UTF-8."""

    def __init__(self, stream: Any, place: str) -> None:
        self.place = place
        self._stream = stream
        self._buffer = np.empty(LONGEST_ROW + PADDING, dtype=np.uint8)
        self._length, self._row, self._ended = 0, 1, False
        self._fill()
        if self._buffer[: min(3, self._length)].tobytes() == codecs.BOM_UTF8:
            self.skip(3, 0)

    @property
    def is_whole(self) -> bool:
        """Whether all that is left of the stream is in the window."""
        return self._ended

    def head(self, lines: int) -> list[bytes]:
        """The first whole lines, with their line ends."""
        size = 1 << 14
        while True:
            found = self._buffer[: min(size, self._length)].tobytes().splitlines(keepends=True)
            if len(found) > lines or (size >= self._length and self._ended):
                return found[:lines]
            if size >= self._length:
                if len(found) < 2:
                    raise self._too_long()
                return found[:-1]
            size *= 8

    def skip(self, size: int, rows: int) -> None:
        self._buffer[: self._length - size] = self._buffer[size : self._length]
        self._length -= size
        self._row += rows
        self._fill()

    def chunks(self, cut: Cut) -> Iterator[Chunk]:
        while self._length:
            end, rows, regular = cut(self._buffer, self._length)
            if not end:
                if self._ended:
                    raise InputError(f"{self.place}, row {self._row}: a quote is opened and never closed.")
                raise self._too_long()
            yield Chunk(self._buffer[:end].tobytes(), self._row, rows, regular)
            self.skip(end, rows)

    def _fill(self) -> None:
        while not self._ended and self._length < LONGEST_ROW:
            count = self._stream.readinto(self._buffer[self._length : LONGEST_ROW].data)
            self._length += count
            self._ended = not count
        if self._ended and self._length and self._buffer[self._length - 1] != ord("\n"):
            self._buffer[self._length] = ord("\n")
            self._length += 1

    def _too_long(self) -> InputError:
        return InputError(
            f"{self.place}, row {self._row} is longer than the limit of {LONGEST_ROW >> 20} MB. "
            "Look for a quote that is never closed, or for missing line ends."
        )


def decode(data: bytes, place: str, first_row: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        row = first_row + len(data[: error.start + 1].splitlines()) - 1
        raise InputError(
            f"{place}, row {row} is not UTF-8. Name the file's `encoding`, such as cp1252 or utf-16."
        ) from None

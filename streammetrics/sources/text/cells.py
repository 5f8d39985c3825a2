"""Cells that kernels point at, as Polars columns.

A pointer is one of Arrow's string views: a length, then either the text itself, if it is short, or
its first four bytes and its offset.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streammetrics.errors import Place
from streammetrics.kernels.compiling import OutBytes, OutInts, inner
from streammetrics.kernels.intrinsics import word_at
from streammetrics.sources.conversions import parsed, plain_series
from streammetrics.sources.text.blocks import PADDING, not_utf8

_SHORT = 12  # bytes that a view holds itself


def _masks(text_bytes: list[range]) -> NDArray[np.int64]:
    return np.array([[255 * (i in kept) for i in range(8)] for kept in text_bytes], np.uint8).view(np.int64).ravel()


# By a cell's size, which bytes of its view's two words hold text.
_PREFIX_MASKS = _masks([range(4, 4 + size) for size in range(_SHORT + 2)])
_REST_MASKS = _masks([range(size - 4) for size in range(_SHORT + 2)])


@inner
def point_at(data: OutBytes, first: int, size: int, views: OutInts, row: int) -> None:
    kind = np.uint64(min(size, _SHORT + 1))
    views[np.uint64(2 * row)] = size | (word_at(data, first) << 32 & _PREFIX_MASKS[kind])
    rest = word_at(data, first + 4) & _REST_MASKS[kind]
    views[np.uint64(2 * row + 1)] = rest if size <= _SHORT else first << 32


class Cells:
    """Room for a kernel's pointers. A cell is null unless its bit in `valid` is set, and its view is then zero."""

    def __init__(self, data: NDArray[np.uint8], columns: int, rows: int) -> None:
        self.views = np.empty((columns, 2 * rows), np.int64)
        self.valid = np.zeros((columns, rows // 64 + 1), np.int64)
        self._data, self._rows = data, rows

    def floats(self, column: int, name: str) -> pl.Series | None:
        """None unless each cell is null or a plain number."""
        return parsed(name, self._array(column, self._data), pa.float64())

    def integers(self, column: int, name: str) -> pl.Series | None:
        """As floats. None unless each cell is null or a plain integer."""
        text = plain_series(name, self._array(column, self._data))
        numbers = text.cast(pl.Int64, strict=False)
        return numbers.cast(pl.Float64) if numbers.null_count() == text.null_count() else None

    def text(self, column: int, name: str, place: Callable[[int], Place], fleeting: bool) -> tuple[pl.Series, bool]:
        """The column, and whether it is all ASCII. Unless it is `fleeting`, it has no need of the block."""
        words = self.views[column]
        if fleeting:
            array, content = self._array(column, self._data), self._data[:-PADDING]
        elif words.view(np.int32)[::4].max(initial=0) <= _SHORT:
            array, content = self._array(column, self._data[:0]), words.view(np.uint8)
        else:
            array = self._array(column, self._data).cast(pa.string())
            content = np.frombuffer(array.buffers()[2], np.uint8)
        is_ascii = bool(content.max(initial=0) < 0x80)
        if not is_ascii:
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                cells = self._array(column, self._data).view(pa.binary_view()).to_pylist()
                row = next(i for i, cell in enumerate(cells) if cell and cell.decode(errors="ignore").encode() != cell)
                raise not_utf8(place(row)) from None
        return plain_series(name, array), is_ascii

    def _array(self, column: int, data: NDArray[np.uint8]) -> pa.Array:
        buffers = [pa.py_buffer(part) for part in (self.valid[column], self.views[column], data)]
        return pa.Array.from_buffers(pa.string_view(), self._rows, buffers)

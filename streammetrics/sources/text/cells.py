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
from streammetrics.sources.text.blocks import not_utf8

_SHORT = 12  # bytes that a view holds itself


@inner
def point_at(data: OutBytes, first: int, size: int, views: OutInts, row: int) -> None:
    prefix = word_at(data, first) & ((1 << 8 * min(size, 4)) - 1)
    half_shift = 4 * min(max(size - 4, 0), 8)  # a shift by all 64 bits is undefined
    rest = word_at(data, first + 4) & ~(-1 << half_shift << half_shift)
    views[np.uint64(2 * row)] = size | prefix << 32
    views[np.uint64(2 * row + 1)] = rest if size <= _SHORT else first << 32


class Cells:
    """Room for a kernel's pointers. A cell is null unless its bit in `valid` is set."""

    def __init__(self, data: NDArray[np.uint8], columns: int, rows: int) -> None:
        self.views = np.zeros((columns, 2 * rows), np.int64)
        self.valid = np.zeros((columns, rows // 64 + 1), np.int64)
        self._data, self._rows = data, rows

    def borrowed(self, column: int, name: str) -> pl.Series:
        """Good only for a cast to numbers: its bytes are unchecked, and it keeps the whole block in memory."""
        return pl.Series(name, self._array(column, self._data))

    def text(self, column: int, name: str, place: Callable[[int], Place]) -> tuple[pl.Series, bool]:
        """The column, and whether it is all ASCII."""
        words = self.views[column]
        if words.view(np.int32)[::4].max(initial=0) <= _SHORT:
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
        return pl.Series(name, array), is_ascii

    def _array(self, column: int, data: NDArray[np.uint8]) -> pa.Array:
        buffers = [pa.py_buffer(part) for part in (self.valid[column], self.views[column], data)]
        return pa.Array.from_buffers(pa.string_view(), self._rows, buffers)

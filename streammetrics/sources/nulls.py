"""Nulls in freshly decoded floats, as the NaN that scoring takes for missing.

The decoder leaves a slot for each null, so only those slots are written, and no column is copied.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.kernels.compiling import Bytes, OutSmallInts, kernel
from streammetrics.kernels.intrinsics import trailing_zeros, word_at

_NAN_WORD = 0x7FFFFFFF  # one of these is a NaN in float32, and two are one in float64


def with_nan_for_null(read: Any, names: Iterable[str]) -> Any:
    """Overwrites these float columns of a table or batch, which must each be one chunk that nothing else holds."""
    for name in names:
        number = read.schema.get_field_index(name)
        if number < 0 or not (column := read.column(number)).null_count:
            continue
        column = column.chunk(0) if isinstance(column, pa.ChunkedArray) else column
        validity, values = column.buffers()
        width, end = column.type.byte_width // 4, column.offset + len(column)
        _mark(np.frombuffer(validity, np.uint8), end, width, np.frombuffer(values, np.int32, end * width))
        filled = pa.Array.from_buffers(column.type, len(column), [None, values], offset=column.offset)
        read = read.set_column(number, name, filled)
    return read


@kernel
def _mark(validity: Bytes, rows: int, width: int, words: OutSmallInts) -> None:
    """A row has one bit of `validity`, and `width` words, which is 1 or 2."""
    whole = rows - rows % 64
    for start in range(0, whole, 64):
        nulls = ~word_at(validity, start // 8)
        while nulls:
            at = (start + trailing_zeros(nulls)) * width
            words[at] = words[at + width - 1] = _NAN_WORD
            nulls &= nulls - 1
    for row in range(whole, rows):
        if not (validity[row // 8] >> (row % 8)) & 1:
            words[row * width] = words[row * width + width - 1] = _NAN_WORD

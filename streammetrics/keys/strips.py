"""The words of keys, which kernels read where they lie, a strip at a time. Stacking them would cost a pass."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Ints2, OutInts2, inner
from streammetrics.kernels.intrinsics import integers_at, small_integers_at

STRIP = 256  # keys
_ADDRESS, _STRIDE = range(2)  # the columns of `Strips.addresses`; a stride is in bytes
_NARROW, _WIDE = 4, 8

Words = Ints2 | Sequence[NDArray[np.integer]]  # a row for each word, and a column for each key


class Strips:
    """A kernel takes `addresses` and `room`, and hands them to `load_strip`."""

    def __init__(self, words: Words) -> None:
        self.words = [_readable(row) for row in words]
        self.keys = len(self.words[0])
        if any(row.shape != (self.keys,) for row in self.words):
            raise TypeError(f"Each word must have {self.keys} values.")
        self.addresses = np.array([(row.ctypes.data, row.strides[0]) for row in self.words], dtype=np.int64)
        self.room = np.empty((len(self.words), STRIP), dtype=np.int64)


def _readable(row: NDArray[np.integer]) -> NDArray[np.integer]:
    """Its stride then shows its type."""
    is_narrow = row.dtype == np.int32 and row.strides == (_NARROW,)
    is_wide = row.dtype == np.int64 and row.strides[0] % _WIDE == 0
    return row if is_narrow or is_wide else row.astype(np.int64)


def stacked(words: Words) -> Ints2:
    """With no copy, if none is needed."""
    if isinstance(words, np.ndarray):
        return np.ascontiguousarray(words)
    if len(words) == 1:
        return np.ascontiguousarray(words[0], dtype=np.int64)[np.newaxis]
    return np.stack(words, dtype=np.int64)


@inner
def load_strip(addresses: Ints2, start: int, count: int, room: OutInts2) -> None:
    """Puts the words of `count` keys, from `start`, in the rows of `room`."""
    for word in range(len(addresses)):
        out, stride = room[word], addresses[word, _STRIDE]
        first = addresses[word, _ADDRESS] + start * stride
        narrow, wide = small_integers_at(first), integers_at(first)
        if stride == _NARROW:
            for i in range(count):
                out[i] = narrow[i]
        elif stride == _WIDE:
            for i in range(count):
                out[i] = wide[i]
        else:
            for i in range(count):
                out[i] = wide[i * (stride // _WIDE)]

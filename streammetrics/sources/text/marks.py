"""A bit for each byte of delimited text, which is set where a cell ends.

That is far cheaper to write than a list of offsets, and only the wanted cells' ends are ever looked up.
"""

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import OutInts, inner
from streammetrics.kernels.intrinsics import WINDOW, bits_from, count_ones, trailing_zeros


def room_for_marks(size: int) -> NDArray[np.int64]:
    return np.empty(size // 64 + 2, np.int64)


@inner
def bits_below(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


@inner
def next_mark(marks: OutInts, at: int) -> int:
    """The offset of the first mark from `at` on. There must be one."""
    while not bits_from(marks, at):
        at += WINDOW
    return int(at + trailing_zeros(bits_from(marks, at)))


@inner
def past_marks(marks: OutInts, at: int, count: int) -> int:
    """The offset just after the next `count` marks from `at` on. There must be so many, and at least one."""
    bits = bits_from(marks, at)
    while count_ones(bits) < count:
        at, count = at + WINDOW, count - count_ones(bits)
        bits = bits_from(marks, at)
    while count > 1:
        bits, count = bits & (bits - 1), count - 1
    return int(at + trailing_zeros(bits) + 1)


@inner
def set_mark(marks: OutInts, at: int) -> None:
    marks[np.uint64(at >> 6)] |= 1 << (at & 63)


@inner
def clear_mark(marks: OutInts, at: int) -> None:
    marks[np.uint64(at >> 6)] &= ~(1 << (at & 63))


@inner
def clear_marks(marks: OutInts, first: int, last: int) -> None:
    """From `first` to `last` at least, and none before."""
    word = first >> 6
    marks[np.uint64(word)] &= bits_below(first & 63)
    while word < last >> 6:
        word += 1
        marks[np.uint64(word)] = 0

"""Rows cut into partitions by a hash of their keys, so that equal keys meet and threads need not."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Ints, Ints2, OutInts, OutSmallInts, SmallInts, inner, kernel

# Not the multiplier of `Index`, or the keys of one partition would crowd into one part of its table.
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


class Partitioning(NamedTuple):
    """Partition p has the rows order[starts[p] : starts[p + 1]], in the order in which they came."""

    order: SmallInts
    starts: Ints

    def spans(self) -> Iterator[tuple[int, slice]]:
        """Each partition that has rows, and where they lie once arranged."""
        starts = self.starts.tolist()
        for number in range(len(starts) - 1):
            if starts[number] < starts[number + 1]:
                yield number, slice(starts[number], starts[number + 1])

    def arranged[Array: NDArray[Any]](self, values: Array) -> Array:
        """A contiguous column, or a matrix with a row for each column, partition by partition."""
        if values.itemsize != np.dtype(np.int64).itemsize:
            return cast(Array, values.take(self.order, axis=-1))
        out: Array = np.empty_like(values)
        for column, target in zip(np.atleast_2d(values), np.atleast_2d(out), strict=True):
            _gather(column.view(np.int64), self.order, target.view(np.int64))
        return out


def partition(words: Ints2, count: int, seed: int = 0) -> Partitioning:
    """`words` has a column for each key. Another `seed` cuts the rows of one partition afresh."""
    rows = words.shape[1]
    owners, order = np.empty(rows, dtype=np.int32), np.empty(rows, dtype=np.int32)
    _choose(words, count, seed, owners)
    starts = np.zeros(count + 1, dtype=np.int64)
    _sort_by_owner(owners, starts, order)
    return Partitioning(order, starts)


@inner
def mixed(hashed: np.uint64, word: int) -> np.uint64:
    """A hash with one more word in it. For a given hash, different words give different results."""
    hashed = (hashed ^ np.uint64(word)) * _MULTIPLIER
    return (hashed ^ (hashed >> _HALF)) * _MULTIPLIER


@inner
def scaled(hashed: np.uint64, count: int) -> np.uint64:
    """A number below `count` (at most 2^32) from a hash's top bits, with no division (Lemire)."""
    return (hashed >> _HALF) * np.uint64(count) >> _HALF


@kernel
def _choose(words: Ints2, count: int, seed: int, owners: OutSmallInts) -> None:
    start = mixed(np.uint64(1), seed)
    if len(words) == 1:  # vectorises
        for row in range(len(owners)):
            owners[row] = scaled(mixed(start, words[0, row]), count)
        return
    for row in range(len(owners)):
        hashed = start
        for word in range(len(words)):
            hashed = mixed(hashed, words[word, row])
        owners[row] = scaled(hashed, count)


@kernel
def _sort_by_owner(owners: SmallInts, starts: OutInts, order: OutSmallInts) -> None:
    """A counting sort. Each partition is filled from its end, which leaves `starts` at the starts."""
    for row in range(len(owners)):
        starts[np.uint32(owners[row])] += 1
    for number in range(1, len(starts)):
        starts[number] += starts[number - 1]
    for row in range(len(owners) - 1, -1, -1):
        owner = np.uint32(owners[np.uint64(row)])
        starts[owner] -= 1
        order[np.uint64(starts[owner])] = row


@kernel
def _gather(values: Ints, order: SmallInts, out: OutInts) -> None:
    for i in range(len(order)):
        out[i] = values[np.uint32(order[i])]

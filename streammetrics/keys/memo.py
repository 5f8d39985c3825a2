"""Numbers for keys that lie on a small grid, as codes, times and most ids do. It takes no hashing."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Ints2, OutInts, OutInts2, OutSmallInts, inner, kernel
from streammetrics.kernels.intrinsics import prefetch
from streammetrics.keys.strips import STRIP, Strips, load_strip

_MOST_POINTS, _CACHED_POINTS = 1 << 22, 1 << 17
_SAMPLE = 32
_LOW, _COUNT, _TWOS, _INVERSE = range(4)  # the columns of a grid


class Axis(NamedTuple):
    """The values of one word: from `low` to `high`, in steps."""

    low: int
    high: int
    step: int  # 0 if there is one value

    @classmethod
    def through(cls, values: list[int]) -> Axis:
        return cls(min(values), max(values), math.gcd(*(value - values[0] for value in values)))

    @property
    def points(self) -> int:
        return (self.high - self.low) // (self.step or 1) + 1

    def widened(self, values: list[int]) -> Axis:
        """It doubles on a side where the values lie beyond it, since times go on drifting."""
        low, high, step = Axis.through([*values, self.low, self.low + self.step, self.high])
        spare = high - low
        return Axis(low - spare if low < self.low else low, high + spare if high > self.high else high, step)


class Memo:
    def __init__(self, axes: list[Axis]) -> None:
        self._axes = axes
        self._grid = np.array([[axis.low, axis.points, *_factors(axis.step or 1)] for axis in axes])
        # Each holds a number plus one. The last is the place of all keys off the grid, and stays empty.
        self._places = np.zeros(self._grid[:, _COUNT].prod() + 1, dtype=np.int32)

    @classmethod
    def around(cls, strips: Strips, earlier: Memo | None = None) -> Memo | None:
        """An empty one that spans these keys and an earlier grid, if that is small. A sample gives its steps."""
        samples = [[*row[:: 1 + strips.keys // _SAMPLE].tolist(), *row[-_SAMPLE:].tolist()] for row in strips.words]
        if not _axes_through(samples, earlier):  # which rules most grids out at no cost
            return None
        values = [[*sample, int(row.min()), int(row.max())] for sample, row in zip(samples, strips.words, strict=True)]
        axes = _axes_through(values, earlier)
        return cls(axes) if axes else None

    @property
    def nbytes(self) -> int:
        return self._places.nbytes

    def recall(self, strips: Strips, known: OutInts2, size: int, numbers: OutInts) -> tuple[int, int]:
        """New keys join the `size` that are `known`. Returns the new size, and how many lay off the grid and got -1."""
        return _recall(strips.addresses, strips.room, self._grid, self._places, known, size, numbers)


def _axes_through(values: list[list[int]], earlier: Memo | None) -> list[Axis] | None:
    axes = list(map(Axis.widened, earlier._axes, values, strict=True) if earlier else map(Axis.through, values))
    are_words = all(axis.low >= -(2**63) and axis.high < 2**63 for axis in axes)
    return axes if are_words and math.prod(axis.points for axis in axes) <= _MOST_POINTS else None


def _factors(step: int) -> tuple[int, int]:
    """How often 2 divides a step, and the inverse modulo 2^64 of the odd number that is left, as a signed word."""
    twos = 0
    while step % 2 == 0:
        step, twos = step // 2, twos + 1
    inverse = pow(step, -1, 2**64)
    return twos, inverse if inverse < 2**63 else inverse - 2**64


@inner
def steps_from_low(value: int, low: int, twos: np.uint64, inverse: np.uint64) -> np.uint64:
    """(value - low) / step if that is whole, and else a number past the grid's end, with no division.

    The step is 2^twos times an odd number, which has an inverse modulo 2^64 (Granlund and Montgomery).
    """
    product = np.uint64(value - low) * inverse
    wrapped = product << ((np.uint64(64) - twos) & np.uint64(63))
    return (product >> twos) | wrapped  # a rotation, which moves any remainder to the top


@kernel
def _recall(
    addresses: Ints2, words: OutInts2, grid: Ints2, memo: OutSmallInts, known: OutInts2, size: int, out: OutInts
) -> tuple[int, int]:
    end, outside = np.uint64(len(memo) - 1), 0
    for start in range(0, len(out), STRIP):
        strip = out[start : start + STRIP]  # holds places in the memo, and then numbers
        load_strip(addresses, start, len(strip), words)
        _find_places(words, grid, end, strip)
        for i in range(len(strip) if len(memo) > _CACHED_POINTS else 0):
            prefetch(memo, strip[i])
        for i in range(len(strip)):
            place = np.uint64(strip[i])
            number = memo[place]
            if not number:
                if place == end:
                    outside += 1
                else:
                    for word in range(len(words)):
                        known[word, size] = words[word, i]
                    size += 1
                    memo[place] = number = size
            strip[i] = number - 1
    return size, outside


@inner
def _find_places(words: Ints2, grid: Ints2, end: np.uint64, places: OutInts) -> None:
    """Each key's place on the grid, with a digit for each word, or `end` if it lies off the grid."""
    for word in range(len(words)):
        values, low, count = words[word], grid[word, _LOW], np.uint64(grid[word, _COUNT])
        twos, inverse = np.uint64(grid[word, _TWOS]), np.uint64(grid[word, _INVERSE])
        for i in range(len(places)):
            digit = steps_from_low(values[i], low, twos, inverse)
            before = np.uint32(places[i] if word else 0)
            place = before * np.uint64(np.uint32(count)) + digit  # a product of 32-bit numbers vectorises
            places[i] = min(place, end) if digit < count else end

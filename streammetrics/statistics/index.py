"""A hash table that numbers distinct keys 0, 1, 2... in order of appearance."""

import numpy as np

from streammetrics.compiling import Ints, Ints2, OutInts, OutInts2, inner, kernel
from streammetrics.intrinsics import count_ones, prefetch

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ, which spreads consecutive keys evenly
_AHEAD = 16
_CACHED = 1 << 15  # slots up to which a table stays in the cache


class Index:
    """A key is `width` 64-bit words. A slot holds its number plus one (0 when free), then its words."""

    def __init__(self, width: int) -> None:
        self.size = 0
        self._slots = np.zeros((0, 1 + width), dtype=np.int64)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    def number(self, words: Ints2) -> Ints:
        """The number of each key. `words` has a column for each key."""
        numbers = np.empty(words.shape[1], dtype=np.int64)
        done = 0
        while done < len(numbers):
            if self.size >= self._room():
                self._grow(min(len(numbers), 1024))
            done, self.size = _probe(words, done, self._slots, self.size, self._room(), numbers)
        return numbers

    def words(self) -> Ints2:
        """The distinct keys, in order."""
        words = np.empty((self._slots.shape[1] - 1, self.size), dtype=np.int64)
        _collect(self._slots, words)
        return words

    def _room(self) -> int:
        # While it is cheap, a nearly empty table saves mispredicted branches.
        return len(self._slots) // (8 if len(self._slots) < _CACHED else 2)

    def _grow(self, at_least: int) -> None:
        words = self.words()
        capacity = max(2 * len(self._slots), 8 << at_least.bit_length())
        self.size, self._slots = 0, np.zeros((capacity, self._slots.shape[1]), dtype=np.int64)
        self.number(words)


@kernel
def _probe(words: Ints2, start: int, slots: OutInts2, size: int, room: int, out: OutInts) -> tuple[int, int]:
    """Number keys from `start` until the table is full. Returns how far it got, and the new size."""
    width, count = words.shape
    # The same code with a constant width compiles to a loop that is twice as fast.
    if width == 1:
        return _probe_from(words, 1, start, count, slots, size, room, out)
    if width == 2:
        return _probe_from(words, 2, start, count, slots, size, room, out)
    return _probe_from(words, width, start, count, slots, size, room, out)


@inner
def _probe_from(
    words: Ints2, width: int, start: int, count: int, slots: OutInts2, size: int, room: int, out: OutInts
) -> tuple[int, int]:
    last = np.uint64(len(slots) - 1)
    shift = np.uint64(64 - count_ones(len(slots) - 1))
    for row in range(start, count):
        i = np.uint64(row)
        if len(slots) > _CACHED and row + _AHEAD < count:
            prefetch(slots, np.int64(_hash(words, width, np.uint64(row + _AHEAD)) >> shift) * (width + 1))
        slot = _hash(words, width, i) >> shift
        while True:
            differences = 0
            for word in range(width):
                differences |= slots[slot, 1 + word] ^ words[word, i]
            if differences == 0 or slots[slot, 0] == 0:
                break
            slot = (slot + np.uint64(1)) & last
        if slots[slot, 0] == 0:
            if size == room:
                return row, size
            size += 1
            slots[slot, 0] = size
            for word in range(width):
                slots[slot, 1 + word] = words[word, i]
        out[i] = slots[slot, 0] - 1
    return count, size


@inner
def _hash(words: Ints2, width: int, i: np.uint64) -> np.uint64:
    mixed = np.uint64(0)
    for word in range(width):
        mixed = (mixed ^ np.uint64(words[word, i])) * _GOLDEN
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _GOLDEN
    return mixed


@kernel
def _collect(slots: Ints2, words: OutInts2) -> None:
    for slot in range(len(slots)):
        if slots[slot, 0]:
            for word in range(len(words)):
                words[word, slots[slot, 0] - 1] = slots[slot, 1 + word]

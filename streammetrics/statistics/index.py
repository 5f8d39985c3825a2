"""A hash table that numbers distinct keys 0, 1, 2... in order of appearance."""

import math

import numpy as np

from streammetrics.compiling import Ints, Ints2, OutInts, OutInts2, OutSmallInts, inner, kernel
from streammetrics.intrinsics import count_ones, prefetch

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ, which spreads consecutive keys evenly
_AHEAD = 16
_CACHED = 1 << 15  # slots up to which a table stays in the cache
_MEMO_AFTER, _LARGEST_MEMO = 1 << 15, 1 << 22


class Index:
    """A key is `width` 64-bit words. A slot holds its number plus one (0 when free), then its words.

    Where the first large batch of keys spans a small range, as codes and most ids do, a memo with a
    place for each key of that range spares them the hashing.
    """

    def __init__(self, width: int) -> None:
        self.size = 0
        self._slots = np.zeros((0, 1 + width), dtype=np.int64)
        self._memo = np.zeros(0, dtype=np.int32)
        self._ranges: Ints2 | None = None  # each word's lowest value and count of values

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    def number(self, words: Ints2) -> Ints:
        """The number of each key. `words` has a column for each key."""
        if self._ranges is None and words.shape[1] >= _MEMO_AFTER:
            lows, highs = words.min(axis=1).tolist(), words.max(axis=1).tolist()
            ranges = [(low, high - low + 1) for low, high in zip(lows, highs, strict=True)]
            size = math.prod(count for _, count in ranges)
            self._ranges = np.array(ranges if size <= _LARGEST_MEMO else [(0, 0)], dtype=np.int64)
            self._memo = np.zeros(size if size <= _LARGEST_MEMO else 0, dtype=np.int32)
        numbers = np.empty(words.shape[1], dtype=np.int64)
        if not len(self._memo):
            return self._hashed(words, numbers)
        assert self._ranges is not None
        if _recall(words, self._ranges, self._memo, numbers):
            unknown = np.flatnonzero(numbers < 0)
            found = self._hashed(np.ascontiguousarray(words[:, unknown]), np.empty_like(unknown))
            places = -1 - numbers[unknown]
            numbers[unknown], inside = found, places < len(self._memo)
            self._memo[places[inside]] = found[inside] + 1
            if 2 * np.count_nonzero(inside) + len(numbers) // 4 < len(inside):  # the keys have moved on
                self._memo = self._memo[:0]
        return numbers

    def words(self) -> Ints2:
        """The distinct keys, in order."""
        words = np.empty((self._slots.shape[1] - 1, self.size), dtype=np.int64)
        _collect(self._slots, words)
        return words

    def _hashed(self, words: Ints2, numbers: OutInts) -> Ints:
        done = 0
        while done < len(numbers):
            if self.size >= self._room():
                self._grow(min(len(numbers), 1023))
            done, self.size = _probe(words, done, self._slots, self.size, self._room(), numbers)
        return numbers

    def _room(self) -> int:
        # While it is cheap, a nearly empty table saves mispredicted branches.
        return len(self._slots) // (8 if len(self._slots) < _CACHED else 4 if len(self._slots) < 8 * _CACHED else 2)

    def _grow(self, at_least: int) -> None:
        words = self.words()
        capacity = max(2 * len(self._slots), 8 << at_least.bit_length())
        self.size, self._slots = 0, np.zeros((capacity, self._slots.shape[1]), dtype=np.int64)
        self._hashed(words, np.empty(words.shape[1], dtype=np.int64))


@kernel
def _recall(words: Ints2, ranges: Ints2, memo: OutSmallInts, out: OutInts) -> bool:
    """Whether any key is unknown. Such a key gets -1 minus its place, which is past the end if it has none."""
    end, unknown = np.uint64(len(memo)), False
    for start in range(0, len(out), 1024):
        places = out[start : start + 1024]
        for word in range(len(words)):
            low, count, values = ranges[word, 0], np.uint64(ranges[word, 1]), words[word, start:]
            for i in range(len(places)):
                offset, before = np.uint64(values[i] - low), np.uint64(places[i] if word else 0)
                place = np.uint32(before) * np.uint64(np.uint32(count)) + offset
                places[i] = min(place, end) if offset < count else end
        for i in range(len(places)):
            number = memo[np.uint64(places[i])] if places[i] < len(memo) else 0
            places[i] = number - 1 if number else -1 - places[i]
            unknown |= number == 0
    return unknown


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
    number = 0
    for row in range(start, count):
        i = np.uint64(row)
        if width == 1 and row > start and words[0, i] == words[0, i - np.uint64(1)]:  # as in sorted times
            out[i] = number
            continue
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
        out[i] = number = slots[slot, 0] - 1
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

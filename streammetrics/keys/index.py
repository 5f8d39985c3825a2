"""A hash table that numbers distinct keys 0, 1, 2..."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Ints, Ints2, OutInts, OutInts2, OutSmallInts, inner, kernel
from streammetrics.kernels.intrinsics import address_in, count_ones, prefetch

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ, which spreads consecutive keys evenly
_CACHED = 1 << 15  # slots up to which a table stays in the cache
_MEMO_AFTER, _LARGEST_MEMO = 1 << 15, 1 << 22
_STRIP, _AHEAD = 1024, np.uint64(32)  # keys that are hashed together, and by which fetching leads
_SAMPLE = 4096
_NO_MEMO = np.zeros(0, dtype=np.int32)
_LOW, _COUNT, _TWOS, _INVERSE = range(4)  # a grid's columns

Words = Ints2 | Sequence[NDArray[np.integer]]  # a row for each word, and a column for each key


class Index:
    """A key is `width` 64-bit words. A slot holds its number plus one (0 when free), then its words.

    Where many keys lie on a small grid, as codes, times and most ids do, a memo with a place for each
    point of the grid spares them the hashing. A word with few but scattered values is numbered first.
    """

    def __init__(self, width: int) -> None:
        self.size = 0
        self._known = np.empty((width, 0), dtype=np.int64)
        self._slots = np.zeros((0, 1 + width), dtype=np.int64)
        self._grid: Ints2 | None = None
        self._memo = _NO_MEMO
        self._scattered: dict[int, Index] = {}  # by word

    @property
    def nbytes(self) -> int:
        own = self._slots.nbytes + self._memo.nbytes + self.size * len(self._known) * 8
        return own + sum(index.nbytes for index in self._scattered.values())

    def words(self) -> Ints2:
        """The distinct keys, in the order of their numbers."""
        known = self._known[:, : self.size]
        return _with_rows(known, {word: index.words()[0][known[word]] for word, index in self._scattered.items()})

    def number(self, given: Words) -> Ints:
        """The number of each key. The first call numbers them as they appear."""
        self._reserve(len(given[0]))
        if not self.size and len(given) > 1 and len(given[0]) >= _MEMO_AFTER:
            self._scattered = {word: Index(1) for word in _scattered_words(given)}
        words = _with_rows(given, {word: index.number([given[word]]) for word, index in self._scattered.items()})
        if not self.size and (numbers := self._start_memo(words, _LARGEST_MEMO)) is not None:
            return numbers
        if self._grid is not None:
            return self._recalled(words, self._grid)
        # Keys may drift, as stores by day do in a file sorted by time. Then a memo serves for one batch.
        own = Index(len(words))
        if self.size and len(words) > 1 and (numbers := own._start_memo(words, words.shape[1] // 8)) is not None:
            return self._hashed(own.words().copy()).take(numbers)
        return self._hashed(words)

    def _reserve(self, count: int) -> None:
        if self.size + count > self._known.shape[1]:
            known = self._known[:, : self.size]
            self._known = np.empty((len(known), 2 * (self.size + count)), dtype=np.int64)
            self._known[:, : self.size] = known

    def _start_memo(self, words: Ints2, most_points: int) -> Ints | None:
        """Number the first keys, if they all lie on a small grid."""
        if (grid := _grid_of(words, most_points)) is None:
            return None
        # The last place is that of all keys off the grid, and stays empty.
        memo, numbers = np.zeros(grid[:, _COUNT].prod() + 1, dtype=np.int32), np.empty(words.shape[1], dtype=np.int64)
        self._reserve(min(len(memo), len(numbers)))
        size, outside = _recall(words, grid, memo, self._known, 0, numbers)
        if outside:
            return None
        self.size, self._grid, self._memo = size, grid, memo
        return numbers

    def _recalled(self, words: Ints2, grid: Ints2) -> Ints:
        numbers = np.empty(words.shape[1], dtype=np.int64)
        self.size, outside = _recall(words, grid, self._memo, self._known, self.size, numbers)
        if outside > len(numbers) // 4:  # the keys have moved on
            self._grid, self._memo = None, _NO_MEMO
            self._rehash(self.size)
        if outside:
            rows = np.flatnonzero(numbers < 0)
            numbers[rows] = self._hashed(words.take(rows, axis=1))
        return numbers

    def _hashed(self, words: Ints2) -> Ints:
        done, before, numbers = 0, self.size, np.empty(words.shape[1], dtype=np.int64)
        while done < len(numbers):
            if self.size >= self._room():
                are_nearly_all_new = done > _CACHED and self.size - before > done * 0.9
                expected = self.size + (len(numbers) - done) // 2 if are_nearly_all_new else min(len(numbers), 1023)
                self._rehash(max(2 * self.size, expected))
            done, self.size = _probe(words, done, self._slots, self._known, self.size, self._room(), numbers)
        return numbers

    def _room(self) -> int:
        return len(self._slots) // _sparseness(len(self._slots))

    def _rehash(self, room: int) -> None:
        capacity = 16
        while capacity // _sparseness(capacity) < room:
            capacity *= 2
        words = self._known[:, : self.size].copy()
        self._slots = np.zeros((capacity, self._slots.shape[1]), dtype=np.int64)
        _probe(words, 0, self._slots, self._known, 0, self.size, np.empty(self.size, dtype=np.int64))


def examples_of(numbers: Ints, size: int) -> Ints:
    """For each number that an index has given, a row that has it."""
    rows = np.empty(size, dtype=np.int64)
    _find_examples(numbers, rows)
    return rows


@kernel
def _find_examples(numbers: Ints, rows: OutInts) -> None:
    for row in range(len(numbers)):
        rows[np.uint64(numbers[row])] = row


def _sparseness(slots: int) -> int:
    """Slots for each key. While it is cheap, a nearly empty table saves mispredicted branches."""
    if slots < _CACHED:
        return 8
    return 4 if slots < 8 * _CACHED else 2


def _scattered_words(words: Words) -> list[int]:
    """Those with few values that lie far apart, if the whole keys are too many to be hashed in the cache."""
    sample, whole = stacked([row[:: len(row) // _SAMPLE][:_SAMPLE] for row in words]), Index(len(words))
    whole.number(sample)
    found = []
    for word in range(len(words) if whole.size > _SAMPLE // 2 else 0):
        distinct = np.unique(sample[word]).tolist()
        if len(distinct) < _SAMPLE // 2 and (distinct[-1] - distinct[0]) // _step_of(distinct) > 16 * len(distinct):
            found.append(word)
    return found


def _step_of(values: list[int]) -> int:
    return math.gcd(*(value - values[0] for value in values)) or 1


def _with_rows(words: Words, rows: dict[int, Ints]) -> Ints2:
    return stacked([rows.get(word, values) for word, values in enumerate(words)] if rows else words)


def stacked(words: Words) -> Ints2:
    """With no copy, if none is needed."""
    if isinstance(words, np.ndarray):
        return np.ascontiguousarray(words)
    if len(words) == 1:
        return np.ascontiguousarray(words[0], dtype=np.int64)[np.newaxis]
    return np.stack(words, dtype=np.int64)


@kernel
def extremes(values: Ints) -> tuple[int, int]:
    """The least and the greatest, in one pass."""
    low = high = values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


def _grid_of(words: Ints2, most_points: int) -> Ints2 | None:
    """A row for each word, with the spacing that a sample of its values shows."""
    if words.shape[1] < _MEMO_AFTER:
        return None
    stride = words.shape[1] // 32
    sample = np.ascontiguousarray(np.hstack([words[:, ::stride], words[:, -32:]]))
    steps = [_step_of(row) for row in sample.tolist()]
    for values in (sample, words):  # the sample first, since it rules most grids out at no cost
        lows, highs = zip(*map(extremes, values), strict=True)
        counts = [(high - low) // step + 1 for low, high, step in zip(lows, highs, steps, strict=True)]
        if math.prod(counts) > most_points:
            return None
    return np.array([[low, count, *_factors(step)] for low, count, step in zip(lows, counts, steps, strict=True)])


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
def _recall(words: Ints2, grid: Ints2, memo: OutSmallInts, known: OutInts2, size: int, out: OutInts) -> tuple[int, int]:
    """Number the keys that lie on the grid. Returns the new size, and how many others got -1."""
    end, outside = np.uint64(len(memo) - 1), 0
    for start in range(0, len(out), _STRIP):
        strip = out[start : start + _STRIP]  # holds places in the memo, and then numbers
        _find_places(words, start, grid, end, strip)
        for i in range(len(strip) if len(memo) > 4 * _CACHED else 0):
            prefetch(memo, strip[i])
        for i in range(len(strip)):
            place = np.uint64(strip[i])
            number = memo[place]
            if not number:
                if place == end:
                    outside += 1
                else:
                    for word in range(len(words)):
                        known[word, size] = words[word, start + i]
                    size += 1
                    memo[place] = number = size
            strip[i] = number - 1
    return size, outside


@inner
def _find_places(words: Ints2, start: int, grid: Ints2, end: np.uint64, places: OutInts) -> None:
    """Each key's place on the grid, with a digit for each word, or `end` if it lies off the grid."""
    for word in range(len(words)):
        values, low, count = words[word, start:], grid[word, _LOW], np.uint64(grid[word, _COUNT])
        twos, inverse = np.uint64(grid[word, _TWOS]), np.uint64(grid[word, _INVERSE])
        for i in range(len(places)):
            digit = steps_from_low(values[i], low, twos, inverse)
            before = np.uint32(places[i] if word else 0)
            place = before * np.uint64(np.uint32(count)) + digit  # a product of 32-bit numbers vectorises
            places[i] = min(place, end) if digit < count else end


@kernel
def _probe(
    words: Ints2, start: int, slots: OutInts2, known: OutInts2, size: int, room: int, out: OutInts
) -> tuple[int, int]:
    """Number keys from `start` until the table is full. Returns how far it got, and the new size."""
    # The same code with a constant width compiles to a loop that is twice as fast.
    if len(words) == 1:
        return _probe_from(words, 1, start, slots, known, size, room, out)
    if len(words) == 2:
        return _probe_from(words, 2, start, slots, known, size, room, out)
    return _probe_from(words, len(words), start, slots, known, size, room, out)


@inner
def _probe_from(
    words: Ints2, width: int, start: int, slots: OutInts2, known: OutInts2, size: int, room: int, out: OutInts
) -> tuple[int, int]:
    shift = np.uint64(64 - count_ones(len(slots) - 1))
    for low in range(start, len(out), _STRIP):
        strip = out[low : low + _STRIP]
        # The strip holds each key's first slot, and then its number.
        # Where all are alike, as in sorted times, one stands for the rest.
        homes = strip[:1] if _all_alike(words, width, low, len(strip)) else strip
        for row in range(len(homes)):  # vectorises
            homes[row] = _hash(words, width, np.uint64(low + row)) >> shift
        row = 0
        while True:
            row = _number_those_at_home(words, width, low, slots, row, homes)
            if row == len(homes):
                break
            slot = homes[row]
            while slots[slot, 0] and _differences(words, width, low + row, address_in(slots, slot * (width + 1))):
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot, 0]:
                if size == room:
                    return low + row, size
                for word in range(width):
                    slots[slot, 1 + word] = known[word, size] = words[word, low + row]
                size += 1
                slots[slot, 0] = size
            homes[row] = slots[slot, 0] - 1
            row += 1
        number, rest = homes[0], strip[len(homes) :]
        for row in range(len(rest)):
            rest[row] = number
    return len(out), size


@inner
def _number_those_at_home(words: Ints2, width: int, low: int, slots: Ints2, first: int, homes: OutInts) -> int:
    """The usual case, in a loop that does nothing else. Returns the first row whose key is not in its first slot."""
    last = np.uint64(len(homes) - 1)
    for row in range(first, len(homes)):
        i = np.uint64(row)
        prefetch(slots, homes[min(i + _AHEAD, last)] * (width + 1))
        slot = address_in(slots, homes[i] * (width + 1))
        if _differences(words, width, low + row, slot) or not slot[0]:
            return row
        homes[i] = slot[0] - 1
    return len(homes)


@inner
def _differences(words: Ints2, width: int, row: int, slot: Ints) -> int:
    differences = 0
    for word in range(width):
        differences |= slot[1 + word] ^ words[word, np.uint64(row)]
    return differences


@inner
def _all_alike(words: Ints2, width: int, low: int, count: int) -> bool:
    differences = 0
    for word in range(width):
        differences |= words[word, low] ^ words[word, low + count - 1]
    for word in range(0 if differences else width):
        values = words[word, low:]
        for i in range(count):
            differences |= values[i] ^ values[0]
    return differences == 0


@inner
def _hash(words: Ints2, width: int, i: np.uint64) -> np.uint64:
    mixed = np.uint64(0)
    for word in range(width):
        mixed = (mixed ^ np.uint64(words[word, i])) * GOLDEN
        mixed = (mixed ^ (mixed >> np.uint64(32))) * GOLDEN
    return mixed

"""A hash table that numbers distinct keys 0, 1, 2..."""

import numpy as np

from streammetrics.kernels.compiling import Ints, Ints2, OutInts, OutInts2, inner, kernel
from streammetrics.kernels.intrinsics import address_in, count_ones, prefetch
from streammetrics.keys.memo import Axis, Memo
from streammetrics.keys.strips import STRIP, Strips, Words, load_strip, stacked

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 / φ, which spreads consecutive keys evenly
_CACHED = 1 << 15  # slots up to which a table stays in the cache
_MEMO_AFTER = 1 << 15  # keys in the first call
_AHEAD = 32  # keys by which fetching leads
_SAMPLE = 4096


class Index:
    """A key is `width` 64-bit words. A slot holds its number plus one (0 when free), then its words.

    A memo spares keys on a grid the hashing. A word with few but scattered values is numbered first, to lie on one.
    """

    def __init__(self, width: int) -> None:
        self.size = 0
        self._known = np.empty((width, 0), dtype=np.int64)
        self._slots = np.zeros((0, 1 + width), dtype=np.int64)
        self._memo: Memo | None = None
        self._scattered: dict[int, Index] = {}  # by word

    @property
    def nbytes(self) -> int:
        own = self._slots.nbytes + (self._memo.nbytes if self._memo else 0) + self.size * len(self._known) * 8
        return own + sum(index.nbytes for index in self._scattered.values())

    def words(self) -> Ints2:
        """The distinct keys, in the order of their numbers."""
        known = self._known[:, : self.size]
        own = {word: index.words()[0][known[word]] for word, index in self._scattered.items()}
        return stacked(_with_rows(known, own))

    def number(self, words: Words) -> Ints:
        """The number of each key. The first call numbers them as they appear."""
        self._reserve(len(words[0]))
        is_large_start = not self.size and len(words[0]) >= _MEMO_AFTER
        if is_large_start and len(words) > 1:
            self._scattered = {word: Index(1) for word in _scattered_words(words)}
        numbered = {word: index.number([words[word]]) for word, index in self._scattered.items()}
        strips = Strips(_with_rows(words, numbered))
        numbers = np.empty(strips.keys, dtype=np.int64)
        if is_large_start:
            self._memo = Memo.around(strips)
        if not self._recall(strips, numbers):
            self._hash(strips, numbers)
        return numbers

    def _reserve(self, count: int) -> None:
        if self.size + count > self._known.shape[1]:
            known = self._known[:, : self.size]
            self._known = np.empty((len(known), 2 * (self.size + count)), dtype=np.int64)
            self._known[:, : self.size] = known

    def _recall(self, strips: Strips, numbers: OutInts) -> bool:
        """The memo widens to take in all the keys. Once it cannot, it is given up, and this returns False."""
        while self._memo:
            before = self.size
            self.size, outside = self._memo.recall(strips, self._known, before, numbers)
            if not outside:
                return True
            self.size = before
            self._memo = Memo.around(Strips([row[numbers < 0] for row in strips.words]), self._memo)
            if self._memo:
                self._memo.recall(self._known_strips(), self._known, 0, np.empty(self.size, dtype=np.int64))
        return False

    def _hash(self, strips: Strips, numbers: OutInts) -> None:
        done, before = 0, self.size
        while done < len(numbers):
            if self.size >= self._room():
                are_nearly_all_new = done > _CACHED and self.size - before > done * 0.9
                expected = self.size + (len(numbers) - done) // 2 if are_nearly_all_new else min(len(numbers), 1023)
                self._rehash(max(2 * self.size, expected))
            table = self._slots, self._known, self.size, self._room()
            done, self.size = _probe(strips.addresses, strips.room, done, *table, numbers)

    def _room(self) -> int:
        return len(self._slots) // _sparseness(len(self._slots))

    def _rehash(self, room: int) -> None:
        capacity = 16
        while capacity // _sparseness(capacity) < room:
            capacity *= 2
        self._slots = np.zeros((capacity, self._slots.shape[1]), dtype=np.int64)
        known, numbers = self._known_strips(), np.empty(self.size, dtype=np.int64)
        _probe(known.addresses, known.room, 0, self._slots, self._known, 0, self.size, numbers)

    def _known_strips(self) -> Strips:
        return Strips(self._known[:, : self.size])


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
        if len(distinct) < _SAMPLE // 2 and Axis.through(distinct).points > 16 * len(distinct):
            found.append(word)
    return found


def _with_rows(words: Words, rows: dict[int, Ints]) -> Words:
    return [rows.get(word, values) for word, values in enumerate(words)] if rows else words


@kernel
def _probe(
    addresses: Ints2, words: OutInts2, start: int, slots: OutInts2, known: OutInts2, size: int, room: int, out: OutInts
) -> tuple[int, int]:
    """Number keys from `start` until the table is full. Returns how far it got, and the new size."""
    for low in range(start, len(out), STRIP):
        strip = out[low : low + STRIP]
        load_strip(addresses, low, len(strip), words)
        # The same code with a constant width compiles to a loop that is twice as fast.
        if len(words) == 1:
            done, size = _probe_strip(words, 1, slots, known, size, room, strip)
        elif len(words) == 2:
            done, size = _probe_strip(words, 2, slots, known, size, room, strip)
        else:
            done, size = _probe_strip(words, len(words), slots, known, size, room, strip)
        if done < len(strip):
            return low + done, size
    return len(out), size


@inner
def _probe_strip(
    words: Ints2, width: int, slots: OutInts2, known: OutInts2, size: int, room: int, strip: OutInts
) -> tuple[int, int]:
    """The strip holds each key's first slot, and then its number."""
    shift = np.uint64(64 - count_ones(len(slots) - 1))
    # Where all are alike, as in sorted times, one stands for the rest.
    homes = strip[:1] if _all_alike(words, width, len(strip)) else strip
    for row in range(len(homes)):  # vectorises
        homes[row] = _hash(words, width, np.uint64(row)) >> shift
    for row in range(min(len(homes), _AHEAD)):
        prefetch(slots, homes[row] * (width + 1))
    row = _number_those_at_home(words, width, slots, 0, homes)
    while row < len(homes):
        slot = homes[row]
        while slots[slot, 0] and _differences(words, width, row, address_in(slots, slot * (width + 1))):
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot, 0]:
            if size == room:
                return row, size
            for word in range(width):
                slots[slot, 1 + word] = known[word, size] = words[word, row]
            size += 1
            slots[slot, 0] = size
        homes[row] = slots[slot, 0] - 1
        row = _number_those_at_home(words, width, slots, row + 1, homes)
    number, rest = homes[0], strip[len(homes) :]
    for row in range(len(rest)):
        rest[row] = number
    return len(strip), size


@inner
def _number_those_at_home(words: Ints2, width: int, slots: Ints2, first: int, homes: OutInts) -> int:
    """The usual case, in a loop that does nothing else. Returns the first row whose key is not in its first slot."""
    fetches_until = len(homes) - _AHEAD if len(slots) > _CACHED else 0
    for row in range(first, len(homes)):
        i = np.uint64(row)
        if row < fetches_until:
            prefetch(slots, homes[i + np.uint64(_AHEAD)] * (width + 1))
        slot = address_in(slots, homes[i] * (width + 1))
        if _differences(words, width, row, slot) or not slot[0]:
            return row
        homes[i] = slot[0] - 1
    return len(homes)


@inner
def _differences(words: Ints2, width: int, row: int, slot: Ints) -> int:
    differences = 0
    for word in range(width):
        differences |= slot[1 + word] ^ address_in(words, word * STRIP)[row]
    return differences


@inner
def _all_alike(words: Ints2, width: int, count: int) -> bool:
    differences = 0
    for word in range(width):
        differences |= words[word, 0] ^ words[word, count - 1]
    for word in range(0 if differences else width):
        values = words[word]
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

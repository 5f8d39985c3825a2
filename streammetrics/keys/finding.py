"""A hash table that is built once, by several threads, and finds the row that has a key."""

from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Ints, Ints2, OutInts, OutInts2, inner, kernel
from streammetrics.kernels.intrinsics import count_ones, prefetch, trailing_zeros
from streammetrics.kernels.searching import LINE, words_that_match
from streammetrics.keys.identities import Identities
from streammetrics.keys.partitioning import mixed, scaled
from streammetrics.resources.threads import ordered_map

BYTES_PER_ROW = 16  # two slots, so that the table is at most half full

# A slot is 0 when free. Otherwise it holds, from its lowest bit: a row's number plus one, whether the row is still
# unused, and a tag: some bits of its key's hash, which spare most comparisons of keys, under a bit that is always set.
_ROW, _UNUSED, _TAG, _TAKEN = (1 << 39) - 1, 1 << 39, -(1 << 40), -(1 << 63)
_STRIP = 1024  # rows that are hashed together
_AHEAD = 24  # rows by which a fetch from memory is asked for in advance
_LEAST_REGION = 1 << 18  # rows; far too many for chance to fill a region
_HASHES, _PLACES = range(2)  # the rows of a kernel's scratch


class Precedence(NamedTuple):
    """Which of two rows with one key is kept, and which rows count as unused until they are found."""

    repeats: str  # "first", "last" or "error"
    first_unused: int
    first_spare: int  # a row from here on yields to any earlier one, and never counts as unused


class Finder:
    """A key's hash chooses a line of slots, which fill from the left and are searched at once.

    Each thread fills a region of the lines, and a full line overflows into the next of its region.
    """

    def __init__(self, keys: Identities, precedence: Precedence, threads: int) -> None:
        rows = keys.values.shape[1]
        regions = max(1, min(threads, rows // _LEAST_REGION))
        self._region_size = LINE * (2 * rows // (regions * LINE) + 1)
        self._keys, self._slots = keys, _free_lines(regions * self._region_size)
        repeats, first_unused, first_spare = precedence
        rules = first_unused, first_spare, repeats == "last", repeats == "error"

        def fill(region: int) -> tuple[int, int]:
            return _fill(keys.values, keys.kinds, self._slots, self._region_size, region, *rules, _scratch())

        clashes = [(later, earlier) for earlier, later in ordered_map(fill, range(regions), regions) if later >= 0]
        # Where repeats are an error: the first row that repeats a key, and the row that had it before.
        self.repeat = min(clashes, default=None)

    def find(self, keys: Identities) -> Ints:
        """Each key's row, or -1. Threads may call this at once."""
        rows = np.empty(keys.values.shape[1], dtype=np.int64)
        _find(keys.values, keys.kinds, *self._keys, self._slots, self._region_size, _scratch(), rows)
        return rows

    def kept_rows(self) -> Ints:
        """One for each key, in order."""
        rows: Ints = (self._slots[self._slots != 0] & _ROW) - 1
        return np.sort(rows)

    def count_unused(self) -> int:
        return _count_unused(self._slots)


def _free_lines(size: int) -> OutInts:
    slots = np.zeros(size + LINE, dtype=np.int64)
    start = -(slots.ctypes.data // slots.itemsize) % LINE
    return slots[start : start + size]


def _scratch() -> OutInts2:
    return np.zeros((2, _STRIP + _AHEAD), dtype=np.int64)


@inner
def _hash_strip(values: Ints2, start: int, count: int, hashes: OutInts) -> None:
    for column in range(len(values)):
        words = values[column, start:]
        for i in range(count):  # vectorises
            hashes[i] = mixed(np.uint64(hashes[i] if column else 0), words[i])


@inner
def _home(hashed: int, slots: Ints) -> int:
    """The first slot of a hash's line."""
    return int(np.int64(scaled(np.uint64(hashed), len(slots) // LINE))) * LINE


@inner
def _tag(hashed: int) -> int:
    return (hashed << 31) & _TAG | _TAKEN


@inner
def _row_in(slots: Ints, slot: int) -> int:
    return int(slots[np.uint64(slot)] & _ROW) - 1


@inner
def _tagged(slots: Ints, line: int, tag: int) -> int:
    """A bit for each slot of the line that has this tag. Free slots have the tag 0."""
    return int(words_that_match(slots, line, _TAG, tag))


@inner
def _same(values: Ints2, kinds: Ints, row: int, held_values: Ints2, held_kinds: Ints, held_row: int) -> bool:
    one, other = np.uint64(row), np.uint64(held_row)
    differences = (kinds[one] if len(kinds) else 0) ^ (held_kinds[other] if len(held_kinds) else 0)
    differences |= values[0, one] ^ held_values[0, other]
    column = 1
    while column < len(values) and not differences:
        differences = values[column, one] ^ held_values[column, other]
        column += 1
    return bool(differences == 0)


@inner
def _slot_for(
    values: Ints2, kinds: Ints, row: int, hashed: int, held_values: Ints2, held_kinds: Ints, slots: Ints, size: int
) -> int:
    """The slot that has a row's key, or else the free one that would get it. `size` is that of a region."""
    line = _home(hashed, slots)
    while True:
        candidates = _tagged(slots, line, _tag(hashed))
        while candidates:
            slot = line + int(trailing_zeros(candidates))
            if _same(values, kinds, row, held_values, held_kinds, _row_in(slots, slot)):
                return slot
            candidates &= candidates - 1  # clears the lowest bit
        if not slots[np.uint64(line + LINE - 1)]:
            return line + LINE - int(count_ones(_tagged(slots, line, 0)))
        line += LINE
        if line % size == 0:
            line -= size


@kernel
def _fill(
    values: Ints2,
    kinds: Ints,
    slots: OutInts,
    region_size: int,
    region: int,
    first_unused: int,
    first_spare: int,
    keep_last: bool,
    stop_at_repeat: bool,
    scratch: OutInts2,
) -> tuple[int, int]:
    """Returns the two rows of the repeat that stopped it, or -1 twice."""
    hashes, rows = scratch[_HASHES], scratch[_PLACES]
    for start in range(0, values.shape[1], _STRIP):
        count, own = min(_STRIP, values.shape[1] - start), 0
        _hash_strip(values, start, count, hashes)
        for i in range(count):  # gathers the region's rows with no branch, which would be mispredicted
            hashed = hashes[i]
            hashes[np.uint64(own)], rows[np.uint64(own)] = hashed, start + i
            own += int(np.uint64(_home(hashed, slots) - region * region_size) < np.uint64(region_size))
        for i in range(_AHEAD):
            prefetch(slots, _home(hashes[i], slots))
        for i in range(own):
            prefetch(slots, _home(hashes[i + _AHEAD], slots))
            row = rows[i]
            slot = _slot_for(values, kinds, row, hashes[i], values, kinds, slots, region_size)
            if slots[np.uint64(slot)]:
                if stop_at_repeat and row < first_spare:
                    return _row_in(slots, slot), row
                if row >= first_spare or not keep_last:
                    continue
            unused = _UNUSED if first_unused <= row < first_spare else 0
            slots[np.uint64(slot)] = _tag(hashes[i]) | unused | (row + 1)
    return -1, -1


@kernel
def _find(
    values: Ints2,
    kinds: Ints,
    held_values: Ints2,
    held_kinds: Ints,
    slots: OutInts,
    region_size: int,
    scratch: OutInts2,
    out: OutInts,
) -> None:
    """The first pass over a strip guesses slots from their tags, so that the second need not wait for their keys."""
    hashes, guesses = scratch[_HASHES], scratch[_PLACES]
    for start in range(0, len(out), _STRIP):
        found = out[start : start + _STRIP]
        _hash_strip(values, start, len(found), hashes)
        for i in range(_AHEAD):
            prefetch(slots, _home(hashes[i], slots))
        for i in range(len(found)):
            prefetch(slots, _home(hashes[i + _AHEAD], slots))
            line = _home(hashes[i], slots)
            guesses[i] = line + trailing_zeros(_tagged(slots, line, _tag(hashes[i])) | 1 << (LINE - 1))
            found[i] = _row_in(slots, guesses[i])
        for i in range(len(found)):
            coming = found[min(i + _AHEAD, len(found) - 1)]
            prefetch(held_values, coming)
            if len(held_values) > 1:
                prefetch(held_values, held_values.shape[1] + coming)
            if len(held_kinds):
                prefetch(held_kinds, coming)
            slot = guesses[i]
            if found[i] < 0 or not _same(values, kinds, start + i, held_values, held_kinds, found[i]):
                slot = _slot_for(values, kinds, start + i, hashes[i], held_values, held_kinds, slots, region_size)
                found[i] = _row_in(slots, slot)
            if slots[np.uint64(slot)] & _UNUSED:  # threads that race here write the same word
                slots[np.uint64(slot)] &= ~_UNUSED


@kernel
def _count_unused(slots: Ints) -> int:
    count = 0
    for i in range(len(slots)):
        count += slots[i] & _UNUSED != 0
    return count

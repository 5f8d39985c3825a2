"""A hash table that is built once, by several threads, and finds the row that has a key."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Floats, Floats2, Ints, Ints2, OutFloats2, OutInts, OutInts2, inner, kernel
from streammetrics.kernels.intrinsics import LINE, count_ones, float_from, prefetch, trailing_zeros
from streammetrics.kernels.searching import words_that_match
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


class Entries(NamedTuple):
    """Some rows for a finder."""

    keys: Identities
    numbers: Sequence[Floats]  # columns that come back with a row when it is found


class Finder:
    """A key's hash chooses a line of slots, which fill from the left and are searched at once.

    Each thread fills a region of the lines, and a full line overflows into the next of its region. A row's record
    holds its key's values, its kind if any row has one, and its numbers, so that one fetch from memory brings all.
    """

    def __init__(self, entries: Sequence[Entries], precedence: Precedence, threads: int) -> None:
        """There must be some entries, though they may have no rows."""
        starts = list(itertools.accumulate((keys.values.shape[1] for keys, _ in entries), initial=0))
        self._has_kinds, self._numbers = any(len(keys.kinds) for keys, _ in entries), len(entries[0].numbers)
        width = len(entries[0].keys.values) + self._has_kinds + self._numbers
        self._records = np.empty((starts[-1], width), dtype=np.int64)
        regions = max(1, min(threads, starts[-1] // _LEAST_REGION))
        self._region_size = LINE * (2 * starts[-1] // (regions * LINE) + 1)
        self._slots = _free_lines(regions * self._region_size)
        repeats, first_unused, first_spare = precedence
        rules = first_unused, first_spare, repeats == "last", repeats == "error"

        def record(part: int) -> None:
            keys, numbers = entries[part]
            kinds = [keys.all_kinds()] if self._has_kinds else []
            columns = [*keys.values, *kinds, *(column.view(np.int64) for column in numbers)]
            np.stack(columns, axis=1, out=self._records[starts[part] : starts[part + 1]])

        def fill(region: int) -> tuple[int, int] | None:
            for (keys, _), start in zip(entries, starts, strict=False):
                later, earlier = _fill(keys.values, keys.kinds, start, *self._table(), region, *rules, _scratch())
                if later >= 0:
                    return later, earlier
            return None

        list(ordered_map(record, range(len(entries)), regions))
        # Where repeats are an error: the first row that repeats a key, and the row that had it before.
        self.repeat = min(filter(None, ordered_map(fill, range(regions), regions)), default=None)

    def find(self, keys: Identities) -> tuple[Ints, Floats2]:
        """Each key's row and numbers, or -1 and NaN. Threads may call this at once."""
        rows = np.empty(keys.values.shape[1], dtype=np.int64)
        numbers = np.empty((self._numbers, len(rows)))
        _find(keys.values, keys.kinds, *self._table(), _scratch(), rows, numbers)
        return rows, numbers

    def kept_rows(self) -> Ints:
        """One for each key, in order."""
        rows: Ints = (self._slots[self._slots != 0] & _ROW) - 1
        return np.sort(rows)

    def count_unused(self) -> int:
        return _count_unused(self._slots)

    def _table(self) -> tuple[Ints2, bool, OutInts, int]:
        return self._records, self._has_kinds, self._slots, self._region_size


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
def _same(values: Ints2, kinds: Ints, row: int, records: Ints2, has_kinds: bool, held_row: int) -> bool:
    one, other = np.uint64(row), np.uint64(held_row)
    differences = (kinds[one] if len(kinds) else 0) ^ (records[other, len(values)] if has_kinds else 0)
    differences |= values[0, one] ^ records[other, 0]
    column = 1
    while column < len(values) and not differences:
        differences = values[column, one] ^ records[other, column]
        column += 1
    return bool(differences == 0)


@inner
def _slot_for(
    values: Ints2, kinds: Ints, row: int, hashed: int, records: Ints2, has_kinds: bool, slots: Ints, size: int
) -> int:
    """The slot that has a row's key, or else the free one that would get it. `size` is that of a region."""
    line = _home(hashed, slots)
    while True:
        candidates = _tagged(slots, line, _tag(hashed))
        while candidates:
            slot = line + int(trailing_zeros(candidates))
            if _same(values, kinds, row, records, has_kinds, _row_in(slots, slot)):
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
    first_row: int,
    records: Ints2,
    has_kinds: bool,
    slots: OutInts,
    region_size: int,
    region: int,
    first_unused: int,
    first_spare: int,
    keep_last: bool,
    stop_at_repeat: bool,
    scratch: OutInts2,
) -> tuple[int, int]:
    """Returns the row of the repeat that stopped it and the earlier row with that key, or -1 twice."""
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
            slot = _slot_for(values, kinds, rows[i], hashes[i], records, has_kinds, slots, region_size)
            row = first_row + rows[i]
            if slots[np.uint64(slot)]:
                if stop_at_repeat and row < first_spare:
                    return row, _row_in(slots, slot)
                if row >= first_spare or not keep_last:
                    continue
            unused = _UNUSED if first_unused <= row < first_spare else 0
            slots[np.uint64(slot)] = _tag(hashes[i]) | unused | (row + 1)
    return -1, -1


@kernel
def _find(
    values: Ints2,
    kinds: Ints,
    records: Ints2,
    has_kinds: bool,
    slots: OutInts,
    region_size: int,
    scratch: OutInts2,
    out: OutInts,
    numbers: OutFloats2,
) -> None:
    """The first pass over a strip guesses slots from their tags, so that the second need not wait for their records."""
    hashes, guesses, width = scratch[_HASHES], scratch[_PLACES], records.shape[1]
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
            prefetch(records, coming * width)
            prefetch(records, coming * width + width - 1)
            slot = guesses[i]
            if found[i] < 0 or not _same(values, kinds, start + i, records, has_kinds, found[i]):
                slot = _slot_for(values, kinds, start + i, hashes[i], records, has_kinds, slots, region_size)
                found[i] = _row_in(slots, slot)
            if slots[np.uint64(slot)] & _UNUSED:  # threads that race here write the same word
                slots[np.uint64(slot)] &= ~_UNUSED
        for column in range(len(numbers)):
            field, strip = width - len(numbers) + column, numbers[column, start:]
            for i in range(len(found)):
                strip[i] = float_from(records[np.uint64(found[i]), field]) if found[i] >= 0 else np.nan


@kernel
def _count_unused(slots: Ints) -> int:
    count = 0
    for i in range(len(slots)):
        count += slots[i] & _UNUSED != 0
    return count

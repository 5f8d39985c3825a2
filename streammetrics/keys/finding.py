"""A hash table that is built once, by several threads, and finds the row that has a key."""

from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Ints, Ints2, OutInts, OutInts2, inner, kernel
from streammetrics.kernels.intrinsics import prefetch
from streammetrics.keys.identities import Identities
from streammetrics.keys.partitioning import mixed, scaled
from streammetrics.resources.threads import ordered_map

BYTES_PER_ROW = 16  # two slots, so that the table is at most half full

# A slot is 0 when free. Otherwise it holds, from its lowest bit: a row's number plus one, whether the row is
# still unused, and some bits of its key's hash, which spare most comparisons of keys.
_ROW, _UNUSED, _TAG = (1 << 39) - 1, 1 << 39, -(1 << 40)
_STRIP = 256  # rows whose slots are fetched from memory together
_LEAST_REGION = 1 << 18  # rows; far too many for chance to fill a region


class Precedence(NamedTuple):
    """Which of two rows with one key is kept, and which rows count as unused until they are found."""

    repeats: str  # "first", "last" or "error"
    first_unused: int
    first_spare: int  # a row from here on yields to any earlier one, and never counts as unused


class Finder:
    """Each thread fills a region of the slots, which a key's hash chooses."""

    def __init__(self, keys: Identities, precedence: Precedence, threads: int) -> None:
        rows = keys.values.shape[1]
        regions = max(1, min(threads, rows // _LEAST_REGION))
        self._keys, self._slots = keys, np.zeros((regions, 2 * rows // regions + 1), dtype=np.int64)
        repeats, first_unused, first_spare = precedence

        def fill(region: int) -> tuple[int, int]:
            room = np.empty((2, _STRIP + 1), dtype=np.int64)
            rules = first_unused, first_spare, repeats == "last", repeats == "error"
            return _fill(keys.values, keys.kinds, region, *rules, room[0], room[1], self._slots)

        clashes = [(later, earlier) for earlier, later in ordered_map(fill, range(regions), regions) if later >= 0]
        # Where repeats are an error: the first row that repeats a key, and the row that had it before.
        self.repeat = min(clashes, default=None)

    def find(self, keys: Identities) -> Ints:
        """Each key's row, or -1. Threads may call this at once."""
        rows = np.empty(keys.values.shape[1], dtype=np.int64)
        _find(keys.values, keys.kinds, *self._keys, self._slots, np.empty(_STRIP, dtype=np.int64), rows)
        return rows

    def kept_rows(self) -> Ints:
        """One for each key, in order."""
        rows: Ints = (self._slots[self._slots != 0] & _ROW) - 1
        return np.sort(rows)

    def count_unused(self) -> int:
        return _count_unused(self._slots.reshape(-1))


@inner
def _hash(values: Ints2, row: int) -> np.uint64:
    hashed = mixed(np.uint64(0), values[0, np.uint64(row)])
    for column in range(1, len(values)):
        hashed = mixed(hashed, values[column, np.uint64(row)])
    return hashed


@inner
def _region(hashed: int, slots: Ints2) -> np.uint64:
    return scaled(np.uint64(hashed), len(slots))


@inner
def _home(hashed: int, slots: Ints2) -> np.uint64:
    """The first slot to try. Multiplying shifts out the part of the hash that chose the region."""
    return scaled(np.uint64(hashed) * np.uint64(len(slots)), slots.shape[1])


@inner
def _tag(hashed: int) -> int:
    return (hashed << 32) & _TAG


@inner
def _prefetch_home(hashed: int, slots: Ints2) -> None:
    prefetch(slots, np.int64(_region(hashed, slots)) * slots.shape[1] + np.int64(_home(hashed, slots)))


@inner
def _next(slot: np.uint64, slots: Ints2) -> np.uint64:
    following = slot + np.uint64(1)
    return following if following < np.uint64(slots.shape[1]) else np.uint64(0)


@inner
def _seek(slots: Ints2, region: np.uint64, slot: np.uint64, tag: int) -> np.uint64:
    """The first slot from this one on that is free or has the tag."""
    while slots[region, slot] and slots[region, slot] & _TAG != tag:
        slot = _next(slot, slots)
    return slot


@inner
def _same(values: Ints2, kinds: Ints, row: int, other_values: Ints2, other_kinds: Ints, other_row: int) -> bool:
    one, other = np.uint64(row), np.uint64(other_row)
    differences = (kinds[one] if len(kinds) else 0) ^ (other_kinds[other] if len(other_kinds) else 0)
    for column in range(len(values)):
        differences |= values[column, one] ^ other_values[column, other]
    return bool(differences == 0)


@kernel
def _fill(
    values: Ints2,
    kinds: Ints,
    own_region: int,
    first_unused: int,
    first_spare: int,
    keep_last: bool,
    stop_at_repeat: bool,
    rows: OutInts,
    hashes: OutInts,
    slots: OutInts2,
) -> tuple[int, int]:
    """Returns the two rows of the repeat that stopped it, or -1 twice."""
    region, total = np.uint64(own_region), values.shape[1]
    for start in range(0, total, _STRIP):
        count = 0
        for row in range(start, min(start + _STRIP, total)):  # with no branch, which would be mispredicted
            rows[count], hashes[count] = row, _hash(values, row)
            count += _region(hashes[count], slots) == region
        for i in range(count):
            _prefetch_home(hashes[i], slots)
        for i in range(count):
            row, tag = rows[i], _tag(hashes[i])
            slot = _seek(slots, region, _home(hashes[i], slots), tag)
            while slots[region, slot] and not _same(
                values, kinds, row, values, kinds, (slots[region, slot] & _ROW) - 1
            ):
                slot = _seek(slots, region, _next(slot, slots), tag)
            if slots[region, slot]:
                if stop_at_repeat and row < first_spare:
                    return (slots[region, slot] & _ROW) - 1, row
                if row >= first_spare or not keep_last:
                    continue
            slots[region, slot] = tag | (_UNUSED if first_unused <= row < first_spare else 0) | (row + 1)
    return -1, -1


@kernel
def _find(
    values: Ints2, kinds: Ints, held_values: Ints2, held_kinds: Ints, slots: OutInts2, hashes: OutInts, out: OutInts
) -> None:
    """In three passes over each strip, so that the memory which each needs has been asked for by the one before."""
    for start in range(0, len(out), _STRIP):
        strip = out[start : start + _STRIP]  # holds likely slots, and then rows
        for i in range(len(strip)):
            hashes[i] = _hash(values, start + i)
            _prefetch_home(hashes[i], slots)
        for i in range(len(strip)):
            region = _region(hashes[i], slots)
            slot = _seek(slots, region, _home(hashes[i], slots), _tag(hashes[i]))
            strip[i], row = slot, (slots[region, slot] & _ROW) - 1
            for column in range(len(values)):
                prefetch(held_values, column * held_values.shape[1] + row)
            if len(held_kinds):
                prefetch(held_kinds, row)
        for i in range(len(strip)):
            region, slot = _region(hashes[i], slots), np.uint64(strip[i])
            row = (slots[region, slot] & _ROW) - 1
            while row >= 0 and not _same(values, kinds, start + i, held_values, held_kinds, row):
                slot = _seek(slots, region, _next(slot, slots), _tag(hashes[i]))
                row = (slots[region, slot] & _ROW) - 1
            if slots[region, slot] & _UNUSED:  # threads that race here write the same word
                slots[region, slot] &= ~_UNUSED
            strip[i] = row


@kernel
def _count_unused(slots: Ints) -> int:
    count = 0
    for i in range(len(slots)):
        count += slots[i] & _UNUSED != 0
    return count

"""Sums of weight by bin. Only occupied bins take memory, and merging loses nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints
from streammetrics.statistics.contract import Saved, Statistic

BIN_BITS = 32
_BIN_MASK = (1 << BIN_BITS) - 1


@dataclass(frozen=True, slots=True)
class Histogram(Statistic):
    entries: Ints  # a cell's number followed by 32 bits of bin; ascending and distinct
    weights: Floats
    size: int

    @classmethod
    def of(cls, entries: Ints, weights: Floats, size: int) -> Self:
        """From entries in any order, some of which may repeat."""
        if (entries[1:] > entries[:-1]).all():
            return cls(entries, weights, size)
        order = np.argsort(entries)
        entries = entries[order]
        firsts = np.flatnonzero(np.append(True, entries[1:] != entries[:-1]))
        return cls(entries[firsts], np.add.reduceat(weights[order], firsts), size)

    @property
    def cells(self) -> Ints:
        return self.entries >> BIN_BITS

    @property
    def bins(self) -> Ints:
        return self.entries & _BIN_MASK

    def starts(self, cells: Ints) -> Ints:
        """Where the entries of these cells begin."""
        return self.entries.searchsorted(cells << BIN_BITS)

    def of_cell(self, cell: int) -> tuple[Ints, Floats]:
        """Its bins, and their weights."""
        own = self.regrouped(np.array([cell]), np.array([0]), 1)
        return own.bins, own.weights

    def rebinned(self, bins: Ints) -> Self:
        """With a new bin for each entry."""
        return self.of((self.entries & ~_BIN_MASK) | bins, self.weights, self.size)

    def __len__(self) -> int:
        return self.size

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes + self.weights.nbytes

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        entries, size = [], 0
        for part in parts:
            entries.append(part.entries + (size << BIN_BITS))
            size += part.size
        return cls(np.concatenate(entries), np.concatenate([part.weights for part in parts]), size)

    def regrouped(self, sources: Ints, targets: Ints, size: int) -> Self:
        starts = self.starts(sources)
        counts = self.starts(sources + 1) - starts
        moved = ranges(starts, counts)
        entries = (targets.repeat(counts) << BIN_BITS) | (self.entries[moved] & _BIN_MASK)
        return self.of(entries, self.weights[moved], size)

    def saved(self) -> Saved:
        return Saved(self.weights, self.entries)

    @classmethod
    def restored(cls, saved: Saved, size: int) -> Self:
        entries = saved.integers
        if len(entries) != len(saved.floats) or ((entries < 0) | (entries >= size << BIN_BITS)).any():
            raise ValueError("a histogram does not suit its groups")
        return cls.of(entries, saved.floats, size)


def ranges(starts: Ints, counts: Ints) -> Ints:
    """counts[i] consecutive numbers from each starts[i], end to end."""
    before = counts.cumsum() - counts
    numbers: Ints = (starts - before).repeat(counts) + np.arange(counts.sum())
    return numbers

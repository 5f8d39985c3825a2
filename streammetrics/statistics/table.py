"""A table of statistics by key. Merges, roll-ups and windows all mean: rekey, then combine."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streammetrics.errors import MemoryLimitError
from streammetrics.kernels.compiling import Floats2, Ints
from streammetrics.keys.groups import Grouper
from streammetrics.keys.values import stack
from streammetrics.resources.memory import VARIABLE, WORKING_COPIES, memory_budget
from streammetrics.statistics import terms
from streammetrics.statistics.bins import NO_BINS, BinCounter, Bins
from streammetrics.statistics.combining import cut_into_blocks, fold
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.worst import WorstRow, worst_of

NO_KEYS = pl.DataFrame(height=1)


@dataclass(slots=True)
class Table:
    """Never changed once built, so that accumulators and results can share it."""

    layout: Layout
    keys: pl.DataFrame  # a row for each group; no columns, and one row, when there are no keys
    values: Floats2  # a row for each group, in which the pairs' statistics stand side by side
    sketch: Bins = NO_BINS  # owned by group * pairs + pair
    histograms: Bins = NO_BINS  # over all groups
    worst: tuple[WorstRow, ...] = ()
    distinct: bool = True  # whether the keys are known to be canonical, and so distinct

    @classmethod
    def empty(cls, layout: Layout, pairs: int, key_names: Sequence[str]) -> Table:
        keys = pl.DataFrame(schema=dict.fromkeys(key_names, pl.Null)) if key_names else NO_KEYS
        return cls(layout, keys, np.zeros((keys.height, pairs * layout.width)))

    @property
    def pairs(self) -> int:
        return int(self.values.shape[1]) // self.layout.width

    @property
    def nbytes(self) -> int:
        bins = 16 * (len(self.sketch.cells) + len(self.histograms.cells))
        return self.values.nbytes + bins + (int(self.keys.estimated_size()) if self.keys.width else 0)

    def statistic(self, name: str) -> Floats2:
        """One statistic's value, by group and pair."""
        at, width = 2 * self.layout.names.index(name), self.layout.width
        return self.values[:, at::width] + self.values[:, at + 1 :: width]

    def rows_scored(self) -> Floats2:
        """The output's n, by group and pair. Rows of weight zero count."""
        return self.statistic(terms.weighted_rows.name) + self.statistic(terms.weightless_rows.name)

    def rekeyed(self, keys: pl.DataFrame) -> Table:
        """Give each row a new key, and combine the rows that then share one."""
        return combine(
            [replace(self, keys=keys if keys.width else pl.DataFrame(height=len(self.values)), distinct=False)]
        )

    def take(self, rows: Ints) -> Table:
        """These rows, in this order. What is kept over all groups survives only if all groups do."""
        targets = np.full(len(self.values), -1)
        targets[rows] = np.arange(len(rows))
        keys = self.keys[rows] if self.keys.width else self.keys
        taken = replace(self, keys=keys, values=self.values[rows], sketch=self._sketch_at(targets))
        return taken if len(rows) == len(self.values) else replace(taken, histograms=NO_BINS, worst=())

    def split(self, key: str) -> dict[int, Table]:
        """A table for each value of an integer key, without that key."""
        whole = self.take(np.argsort(self.keys.get_column(key).to_numpy(), kind="stable"))
        values, starts = np.unique(whole.keys.get_column(key).to_numpy(), return_index=True)
        keys, sketch, edges = (whole.keys.drop(key), whole.sketch.sorted(), [*starts.tolist(), len(whole.values)])
        return {
            value: Table(
                self.layout,
                keys.slice(low, high - low) if keys.width else NO_KEYS,
                whole.values[low:high],
                sketch.between(low * self.pairs, high * self.pairs),
            )
            for value, (low, high) in zip(values.tolist(), itertools.pairwise(edges), strict=True)
        }

    def windows(self, firsts: Ints) -> Table:
        """Row i becomes the combination of rows firsts[i] to i. `firsts` never decreases.

        With running totals from both ends of each block, a window costs the same at any length.
        """
        rows, starts = np.arange(len(firsts)), np.empty_like(firsts)
        cut_into_blocks(firsts, starts)
        heads, tails = self.values.copy(), self.values.copy()
        inside, spanning = rows[starts < rows], rows[firsts < starts]
        self._fold(heads, inside - 1, inside, heads)
        self._fold(tails, inside[::-1].copy(), inside[::-1] - 1, tails)
        self._fold(tails, firsts[spanning], spanning, heads)

        sketch = BinCounter()
        for lag in range(int((rows - firsts).max(initial=0)) + 1 if len(self.sketch.cells) else 0):
            reached = rows[rows - lag >= firsts]
            targets = np.full(len(rows), -1)
            targets[reached - lag] = reached
            sketch.add(self._sketch_at(targets))
            self.check_budget(sketch.nbytes)
        return replace(self, values=heads, sketch=sketch.bins())

    def check_budget(self, nbytes: int) -> None:
        if WORKING_COPIES * nbytes <= (budget := memory_budget()):
            return
        counts = sorted(((key.n_unique(), key.name) for key in self.keys), reverse=True)
        cause = f" Column {counts[0][1]!r} has {counts[0][0]:,} distinct values so far." if counts else ""
        raise MemoryLimitError(
            f"The state would outgrow its memory budget of {budget / 2**20:,.0f} MB.{cause} "
            f"Group by fewer or coarser keys, or raise the budget with {VARIABLE} (such as 16GB)."
        )

    def _sketch_at(self, targets: Ints) -> Bins:
        if not len(self.sketch.cells):
            return NO_BINS
        groups, pairs = np.divmod(self.sketch.owners, self.pairs)
        return self.sketch.moved(targets[groups] * self.pairs + pairs)

    def _fold(self, rows: Floats2, sources: Ints, targets: Ints, out: Floats2) -> None:
        fold(rows, sources, targets, self.layout.kinds, self.layout.width, out)


def combine(tables: Sequence[Table]) -> Table:
    """One table with one row for each distinct key."""
    first, *rest = [table for table in tables if len(table.values)] or tables[:1]
    if not rest and first.distinct:
        return first
    tables = [first, *rest]
    targets, keys = group([table.keys for table in tables])
    if not rest and keys.height == len(first.values):
        return replace(first, keys=keys, distinct=True)
    values = np.zeros((keys.height, first.values.shape[1]))
    if not first.keys.width and not first.layout.sketch and not first.layout.histograms:
        # Many tiny tables, as from a training loop, are cheaper to fold in one call.
        first._fold(np.concatenate([table.values for table in tables]), np.arange(len(targets)), targets, values)
        return Table(first.layout, keys, values)
    if rest and values.nbytes > Pile.SMALL:  # while its pages are still untouched
        Table(first.layout, keys, values).check_budget(values.nbytes)
    sketch, histograms = BinCounter(), BinCounter()
    for number, table in enumerate(tables):
        own, targets = targets[: len(table.values)], targets[len(table.values) :]
        rows = np.arange(len(own))
        if not number and np.array_equal(own, rows):  # they keep their places
            values[: len(own)] = table.values
        else:
            table._fold(table.values, rows, own, values)
        sketch.add(table._sketch_at(own))
        histograms.add(table.histograms)
    worst = worst_of(row for table in tables for row in table.worst)
    return Table(first.layout, keys, values, sketch.bins(), histograms.bins(), worst)


def group(frames: Sequence[pl.DataFrame]) -> tuple[Ints, pl.DataFrame]:
    """The group number of each row of these keys, end to end, and the distinct keys in order of appearance."""
    if not frames[0].width:
        return np.zeros(sum(frame.height for frame in frames), dtype=np.int64), NO_KEYS
    grouper = Grouper(frames[0].width)
    columns = zip(*(frame.get_columns() for frame in frames), strict=True)
    return grouper.number([stack(pieces) for pieces in columns]), grouper.keys()


class Pile:
    """Tables that wait to be combined, so that adding a small one to a large one costs little."""

    _MOST_TABLES = 256
    SMALL = 1 << 22  # bytes

    _base: Table
    _waiting: list[Table]
    _waiting_bytes: int
    _room: int  # for waiting tables: as much again as the base, within the budget

    def __init__(self, table: Table) -> None:
        self._reset(table)

    def add(self, table: Table) -> None:
        """If this raises, the pile holds what it held before."""
        waiting = self._waiting_bytes + table.nbytes
        if waiting > self._room:
            total = combine([self._base, *self._waiting, table])
            total.check_budget(total.nbytes)
            self._reset(total)
        elif len(self._waiting) == self._MOST_TABLES:
            recent = combine([*self._waiting, table])
            self._waiting, self._waiting_bytes = [recent], recent.nbytes
        else:
            self._waiting_bytes = waiting
            self._waiting.append(table)

    def total(self) -> Table:
        if self._waiting or not self._base.distinct:
            self._reset(combine([self._base, *self._waiting]))
        return self._base

    def loose_total(self) -> Table:
        """Like `total`, but keys may be left to whoever combines the table next."""
        return self._waiting[0] if len(self._waiting) == 1 and self._empty else self.total()

    @property
    def _empty(self) -> bool:
        return len(self._base.values) <= 1 and not self._base.values.any()

    def _reset(self, table: Table) -> None:
        size = table.nbytes
        room = self.SMALL if size < self.SMALL else min(size, memory_budget() // WORKING_COPIES - size)
        self._base, self._waiting, self._waiting_bytes, self._room = table, [], 0, room

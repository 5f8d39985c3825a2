"""One thread's statistics during a scan, which become a table at its end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.compiling import Floats, Floats2, Ints
from streammetrics.statistics.bins import HISTOGRAM_GRIDS, BinCounter, Grid, histogram_owner
from streammetrics.statistics.groups import Grouper
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.scoring import ONE_GROUP, SHORTEST_RUN, changes, score, sort_into_runs
from streammetrics.statistics.table import NO_KEYS, Table

_STEP = 1 << 16  # rows taken at a time, so that sorting and binning them stay in the cache


class Pair(NamedTuple):
    """The inputs for one truth and prediction. Missing values are NaN."""

    y: Floats
    p: Floats
    extras: Floats2  # a row for each of the layout's extra columns


class Tally:
    def __init__(self, layout: Layout, pairs: int, keys: int) -> None:
        self._layout = layout
        self._grouper = Grouper(keys) if keys else None
        self._values = np.zeros((0 if keys else 1, pairs * layout.width))
        self._sketch = BinCounter() if layout.sketch else None
        self._histograms = BinCounter() if layout.histograms else None

    @property
    def nbytes(self) -> int:
        groups = self._grouper.index.size if self._grouper else 1
        return groups * self._values.shape[1] * 8 + (self._sketch.nbytes if self._sketch else 0)

    def add(self, keys: Sequence[pl.Series], pairs: Sequence[Pair], w: Floats) -> bool:
        """Returns False if a row holds a wrong value; the tally is then spoilt."""
        if not (self._grouper or self._sketch or self._histograms):
            return self._add_step(ONE_GROUP, pairs, w)
        groups = self._number(self._grouper, keys) if self._grouper else ONE_GROUP
        step = max(_STEP, 64 * len(self._values))
        for start in range(0, len(pairs[0].y), step):
            rows = slice(start, start + step)
            sliced = [Pair(y[rows], p[rows], np.ascontiguousarray(extras[:, rows])) for y, p, extras in pairs]
            if not self._add_step(*self._in_runs(groups[rows], sliced, w[rows])):
                return False
        return True

    def table(self) -> Table:
        keys = self._grouper.keys() if self._grouper else NO_KEYS
        table = Table(self._layout, keys, self._values[: keys.height], distinct=not self._grouper)
        if self._sketch:
            table.sketch = self._sketch.bins()
        if self._histograms:
            table.histograms = self._histograms.bins()
        return table

    def _number(self, grouper: Grouper, keys: Sequence[pl.Series]) -> Ints:
        groups = grouper.number(keys)
        if grouper.index.size > len(self._values):
            # Pages of zeros cost no memory until they are written.
            grown = np.zeros((max(grouper.index.size, 2 * len(self._values)), self._values.shape[1]))
            grown[: len(self._values)] = self._values
            self._values = grown
        return groups

    def _in_runs(self, groups: Ints, pairs: list[Pair], w: Floats) -> tuple[Ints, list[Pair], Floats]:
        """Sort rows by group where that makes runs long enough for the fast path."""
        if len(self._values) * SHORTEST_RUN > len(groups) or changes(groups) * 2 * SHORTEST_RUN < len(groups):
            return groups, pairs, w
        order, ordered = np.empty_like(groups), np.empty_like(groups)
        sort_into_runs(groups, np.zeros(len(self._values), dtype=np.int64), order, ordered)

        def arrange(values: Floats) -> Floats:
            return values.take(order, axis=-1, mode="clip") if values.size else values

        return ordered, [Pair(*map(arrange, pair)) for pair in pairs], arrange(w)

    def _add_step(self, groups: Ints, pairs: Sequence[Pair], w: Floats) -> bool:
        for number, (y, p, extras) in enumerate(pairs):
            if not score(self._layout, y, p, w, extras, groups, self._values, number):
                return False
            if self._sketch:
                self._sketch.count(Grid.SKETCH, y, p, w, groups, len(pairs), number)
            if self._histograms:
                for grid in HISTOGRAM_GRIDS:
                    self._histograms.count(grid, y, p, w, ONE_GROUP, 0, histogram_owner(number, grid))
        return True

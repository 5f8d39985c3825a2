"""One thread's statistics during a scan, which become a table at its end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Floats, Floats2, Ints, OutFloats2
from streammetrics.keys.groups import Grouper
from streammetrics.statistics.bins import HISTOGRAM_GRIDS, BinCounter, Grid, histogram_owner
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.program import program_for
from streammetrics.statistics.scattering import settle
from streammetrics.statistics.scoring import ONE_GROUP, aligned_zeros, score
from streammetrics.statistics.table import NO_KEYS, Table

_NO_ROWS = np.zeros((0, 0))
_LARGE_BATCH = 1 << 15  # a smaller one is likely to be the only one


class Pair(NamedTuple):
    """The inputs for one truth and prediction. Missing values are NaN."""

    y: Floats
    p: Floats
    extras: Floats2  # a row for each of the layout's extra columns


class Tally:
    def __init__(self, layout: Layout, pairs: int, keys: int) -> None:
        self._layout, self._program = layout, program_for(layout)
        self._grouper = Grouper(keys) if keys else None
        # For each pair, a row for each group.
        self._values = [np.zeros((0 if keys else 1, layout.width)) for _ in range(pairs)]
        self._pending = [_NO_ROWS] * pairs
        self._sketch = BinCounter() if layout.sketch else None
        self._histograms = BinCounter() if layout.histograms else None

    @property
    def nbytes(self) -> int:
        groups = self._grouper.index.size if self._grouper else 1
        floats = len(self._values) * (self._layout.width + self._program.pending_width)
        return groups * floats * 8 + (self._sketch.nbytes if self._sketch else 0)

    def add(self, keys: Sequence[pl.Series], pairs: Sequence[Pair], w: Floats) -> bool:
        """Returns False if a row holds a wrong value; the tally is then spoilt."""
        groups = self._number(self._grouper, keys) if self._grouper else ONE_GROUP
        for number, (y, p, extras) in enumerate(pairs):
            if not score(self._program, y, p, w, extras, groups, self._pending[number], self._values[number]):
                return False
            if self._sketch:
                self._sketch.count(Grid.SKETCH, y, p, w, groups, len(pairs), number)
            if self._histograms:
                for grid in HISTOGRAM_GRIDS:
                    self._histograms.count(grid, y, p, w, ONE_GROUP, 0, histogram_owner(number, grid))
        return True

    def table(self) -> Table:
        """The tally takes no more rows after this."""
        keys, values = NO_KEYS, self._values
        if self._grouper:
            keys = self._grouper.keys()
            values = [rows[: keys.height] for rows in values]
            for rows in values:
                settle(self._pending.pop(0), self._program.terms, self._program.lanes, rows)
        table = Table(self._layout, keys, values[0] if len(values) == 1 else np.hstack(values), distinct=not keys.width)
        if self._sketch:
            table.sketch = self._sketch.bins()
        if self._histograms:
            table.histograms = self._histograms.bins()
        return table

    def _number(self, grouper: Grouper, keys: Sequence[pl.Series]) -> Ints:
        known, groups = grouper.index.size, grouper.number(keys)
        if grouper.index.size > len(self._values[0]):
            # Pages of zeros cost no memory until they are written, so there is room to spare.
            room = 3 * grouper.index.size if known or len(groups) >= _LARGE_BATCH else grouper.index.size
            for number in range(len(self._values)):
                self._values[number] = _grown(self._values[number][:known], room, self._layout.width)
                self._pending[number] = _grown(self._pending[number][:known], room, self._program.pending_width)
        return groups


def _grown(rows: OutFloats2, height: int, width: int) -> OutFloats2:
    grown = aligned_zeros(height, width)
    grown[: len(rows), : rows.shape[1]] = rows
    return grown

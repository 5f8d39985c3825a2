"""One thread's statistics during a scan, which become a table at its end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.compiling import Floats, Floats2, Ints
from streammetrics.statistics.bins import HISTOGRAM_GRIDS, BinCounter, Grid, histogram_owner
from streammetrics.statistics.groups import Grouper
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.runs import CACHED_ROWS, Crowd, arranged
from streammetrics.statistics.scoring import ONE_GROUP, aligned_zeros, score
from streammetrics.statistics.table import NO_KEYS, Table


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
        crowd = Crowd.of(groups)
        step = crowd.step if crowd else CACHED_ROWS
        if len(pairs[0].y) <= step and not crowd:
            return self._add_step(groups, pairs, w)
        for start in range(0, len(pairs[0].y), step):
            rows = slice(start, start + step)
            own, weights = groups[rows], w[rows]
            sliced = [Pair(y[rows], p[rows], np.ascontiguousarray(extras[:, rows])) for y, p, extras in pairs]
            if crowd:
                places, own = crowd.sort(own)
                sliced = [Pair(*(arranged(values, places) for values in pair)) for pair in sliced]
                weights = arranged(weights, places)
            if not self._add_step(own, sliced, weights):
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
            # Pages of zeros cost no memory until they are written, so there is room to spare.
            grown = aligned_zeros(2 * grouper.index.size, self._values.shape[1])
            grown[: len(self._values)] = self._values
            self._values = grown
        return groups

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

"""Small batches that wait to be scored together, since each scoring and each grouping has a fixed cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.sources.frames import copied
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.table import Table, group
from streammetrics.statistics.tally import Tally

_MOST_BATCHES = 1024
_ENOUGH_BYTES = 1 << 20


class CheckedRows(NamedTuple):
    """They are known to hold no wrong value."""

    models: list[ModelRows]
    keys: pl.DataFrame | None = None

    @property
    def height(self) -> int:
        return len(self.models[0].y)

    def take_one_step(self, layout: Layout) -> bool:
        """Whether one call of a kernel adds them to a tally, so that Ctrl-C cannot leave that half done."""
        return self.keys is None and len(self.models) == 1 and not layout.collected

    def most_bytes(self, layout: Layout) -> int:
        """If each row were a new group. Doubled, since a state may also count the rows that each statistic lacks."""
        if self.keys is None:
            return 0
        return 2 * 8 * layout.width * len(self.models) * self.height + int(self.keys.estimated_size())


class Waiting:
    """For one layout. One model's sums over all rows grow in place. Other rows are kept as they came."""

    def __init__(self) -> None:
        self.most_bytes = 0  # that the batches could add to a state
        self._tally: Tally | None = None
        self._batches: list[CheckedRows] = []
        self._nbytes = 0

    def add(self, rows: CheckedRows, layout: Layout) -> None:
        """Rows that are kept are copied, since the caller may refill its buffers."""
        if rows.take_one_step(layout):
            self._tally = self._tally or Tally(layout, 1, keyed=False)
            self._tally.add(rows.models)
            return
        models = [ModelRows(own.y.copy(), own.p.copy(), own.w.copy()) for own in rows.models]
        self._batches.append(CheckedRows(models, None if rows.keys is None else copied(rows.keys)))
        self.most_bytes += rows.most_bytes(layout)
        self._nbytes += sum(own.y.nbytes + own.p.nbytes + own.w.nbytes for own in models)

    def is_full(self, state_bytes: int) -> bool:
        """The more groups a state has, the more rows it takes to make a pass over them worth while."""
        return self._nbytes >= max(_ENOUGH_BYTES, state_bytes // 2) or len(self._batches) >= _MOST_BATCHES

    def table(self, layout: Layout) -> Table | None:
        """None if nothing waits. No more rows may follow."""
        if self._tally:
            return self._tally.table()
        return table_of(self._batches, layout) if self._batches else None


def table_of(batches: Sequence[CheckedRows], layout: Layout) -> Table:
    models = [_joined(pieces) for pieces in zip(*(rows.models for rows in batches), strict=True)]
    frames = [rows.keys for rows in batches if rows.keys is not None]
    tally = Tally(layout, len(models), keyed=bool(frames))
    if not frames:
        tally.add(models)
        return tally.table()
    groups, keys = group(frames)
    tally.grow(keys.height, 0)
    tally.add(models, groups)
    return tally.table(keys)


def _joined(pieces: Sequence[ModelRows]) -> ModelRows:
    if len(pieces) == 1:
        return pieces[0]
    return ModelRows(
        y=np.concatenate([own.y for own in pieces]),
        p=np.concatenate([own.p for own in pieces]),
        w=np.concatenate([own.w for own in pieces]),
    )

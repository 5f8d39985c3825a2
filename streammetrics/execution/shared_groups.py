"""Groups that all threads share, so that memory does not grow with cores.

Each group belongs to one partition, by a hash of its key. A thread cuts its batch into partitions, and adds each piece
while it holds that partition's lock.
"""

import threading
from collections import deque
from collections.abc import Sequence

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints, Ints2, SmallInts2
from streammetrics.keys.index import Index
from streammetrics.keys.partitioning import Partitioning, partition
from streammetrics.keys.strips import Words, stacked
from streammetrics.keys.words import KeyCoder
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.scoring import Runs
from streammetrics.statistics.tally import Tally

_STRETCH = 1 << 17  # rows that are cut into partitions at once, which bounds each thread's scratch space


class Partition:
    def __init__(self, layout: Layout, models: int, keys: int) -> None:
        self.index, self.tally, self.lock = Index(keys), Tally(layout, models, keyed=True), threading.Lock()

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + self.tally.nbytes

    @property
    def bytes_needed(self) -> int:
        """By the tally, once it has room for all the index's keys."""
        return self.tally.nbytes + (self.index.size - self.tally.size) * self.tally.group_bytes

    def add(
        self, groups: Ints | Runs, models: Sequence[ModelRows], slices: tuple[Tally, SmallInts2] | None = None
    ) -> bool:
        """`groups` are the index's numbers. Returns False if a row holds a wrong value."""
        self.tally.grow(self.index.size, len(models[0].y))
        return self.tally.add(models, groups, slices)

    def close(self) -> None:
        """It takes no more rows, so keys that its tally has no room for are let go."""
        if self.index.size > self.tally.size:
            words, self.index = self.index.words()[:, : self.tally.size], Index(len(self.index.words()))
            self.index.number(words)


class SharedGroups:
    """For keys whose types stay those of `samples`."""

    def __init__(self, layout: Layout, models: int, samples: Sequence[pl.Series], threads: int) -> None:
        self.coder = KeyCoder(samples)
        self.partitions = [Partition(layout, models, len(samples)) for _ in range(max(8, 2 * threads))]

    @property
    def nbytes(self) -> int:
        return self.coder.nbytes + sum(own.nbytes for own in self.partitions)

    def add(self, words: Words, models: Sequence[ModelRows]) -> bool:
        """Returns False if a row holds a wrong value."""
        spans = (slice(start, start + _STRETCH) for start in range(0, len(words[0]), _STRETCH))
        return all(self._add_stretch(stacked([row[span] for row in words]), _within(models, span)) for span in spans)

    def _add_stretch(self, words: Ints2, models: Sequence[ModelRows]) -> bool:
        cut = partition(words, len(self.partitions))
        words, models = cut.arranged(words), _arranged(models, cut)
        waiting = deque(cut.spans())
        busy = 0
        while waiting:
            number, span = waiting.popleft()
            own = self.partitions[number]
            # Another thread's partition is put off, until all that are left have been found busy.
            if not own.lock.acquire(blocking=busy > len(waiting)):
                waiting.append((number, span))
                busy += 1
                continue
            try:
                if not own.add(own.index.number(words[:, span]), _within(models, span)):
                    return False
            finally:
                own.lock.release()
            busy = 0
        return True


def _within(models: Sequence[ModelRows], span: slice) -> list[ModelRows]:
    return [rows.within(span) for rows in models]


def _arranged(models: Sequence[ModelRows], cut: Partitioning) -> list[ModelRows]:
    """An array that several models share is gathered once."""
    done: dict[int, np.ndarray] = {}

    def arranged(values: np.ndarray) -> np.ndarray:
        if id(values) not in done:
            done[id(values)] = cut.arranged(values) if values.size else values
        return done[id(values)]

    return [
        ModelRows(
            arranged(rows.y),
            arranged(rows.p),
            arranged(rows.w),
            [arranged(own) for own in rows.inputs],
            rows.times._replace(ticks=arranged(rows.times.ticks)),
        )
        for rows in models
    ]

"""Batches with their keys identified, and two ways to take them in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Ints
from streammetrics.keys.identities import ALL_INTEGERS, Identities, identify
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import Batch, Piece
from streammetrics.sources.frames import copied


class Standing(IntEnum):
    """Of labels."""

    MET = 0  # has already been scored with its prediction
    FRESH = 1
    REMEMBERED = 2  # by a monitor; any other label with its key overrides it


def key_names(count: int) -> list[str]:
    """What both sides call their keys. Monitor stores hold labels under these names."""
    return [f"__key_{i}__" for i in range(count)]


@dataclass(frozen=True)
class Keyed:
    batch: Batch
    identities: Identities
    standing: Standing = Standing.FRESH

    @classmethod
    def of(cls, batch: Batch, key_count: int, standing: Standing = Standing.FRESH) -> Keyed:
        keys = [batch.frame.get_column(name) for name in key_names(key_count)]
        no_keys = Identities(np.zeros((0, batch.frame.height), dtype=np.int64), ALL_INTEGERS)
        return cls(batch, identify(keys) if keys else no_keys, standing)

    def __len__(self) -> int:
        return self.batch.frame.height

    @property
    def key_names(self) -> list[str]:
        return key_names(len(self.identities.values))

    @property
    def nbytes(self) -> int:
        frame = self.batch.frame
        # Polars' estimate leaves out the two words by which it holds each text.
        words = 2 * frame.dtypes.count(pl.String()) + (0 if isinstance(self.batch.origin, int) else 1)
        return int(frame.estimated_size()) + 8 * words * frame.height + self.identities.nbytes

    def between(self, start: int, end: int) -> Keyed:
        if end - start == len(self):
            return self
        batch = self.batch

        def positions() -> Ints:
            return batch.positions()[start:end]

        origin = batch.origin + start if isinstance(batch.origin, int) else positions
        part = replace(batch, frame=batch.frame.slice(start, end - start), origin=origin)
        return Keyed(part, self.identities.between(start, end), self.standing)

    def filter(self, keep: NDArray[np.bool_]) -> Keyed:
        """A copy that holds on to none of the other rows."""
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        batch, (values, kinds) = self.batch, self.identities
        origin = rows + batch.origin if isinstance(batch.origin, int) else batch.positions()[rows]
        batch = replace(batch, frame=copied(batch.frame[rows]), origin=origin)
        return Keyed(batch, Identities(values.take(rows, axis=1), kinds[rows] if len(kinds) else kinds), self.standing)


def read_ahead(pieces: Iterable[Piece], prepare: Callable[[Batch], Keyed], threads: int, room: int) -> Generator[Keyed]:
    """Batches in their order, decoded and prepared on several threads. Past `room` bytes, a piece waits its turn."""

    def begin(piece: Piece) -> tuple[deque[Keyed], Iterator[Keyed]]:
        rest = filter(len, (prepare(batch) for batch in piece if batch.frame.height))
        ready: deque[Keyed] = deque()
        size = 0
        while size < room and (keyed := next(rest, None)):
            ready.append(keyed)
            size += keyed.nbytes
        return ready, rest

    for ready, rest in ordered_map(begin, pieces, threads):
        while ready:
            yield ready.popleft()
        yield from rest


class Cursor:
    """A place among the rows of a series of batches. Iterating gives the rows from there on."""

    def __init__(self, batches: Iterable[Keyed]) -> None:
        self._batches = iter(batches)
        self._current: Keyed | None = None
        self._row = 0

    def available(self) -> int:
        """How many rows `peek` can give, which is 0 only at the end."""
        if self._current is None or self._row == len(self._current):
            self._current, self._row = next(self._batches, None), 0
        return len(self._current) - self._row if self._current else 0

    def peek(self, rows: int) -> Keyed:
        assert self._current
        return self._current.between(self._row, self._row + rows)

    def advance(self, rows: int) -> None:
        self._row += rows

    def __iter__(self) -> Iterator[Keyed]:
        while rows := self.available():
            keyed = self.peek(rows)
            self.advance(rows)
            yield keyed

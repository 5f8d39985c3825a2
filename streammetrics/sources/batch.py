"""What a reader hands back."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, Place, excerpt
from streammetrics.resources.memory import memory_budget
from streammetrics.sources.places import Places

BATCH_ROWS = 1 << 19  # what large tables are cut into
SMALL_ROWS = 1 << 15  # below this, batches are worth joining together
BATCH_VALUES = 1 << 21  # which allow fewer rows where columns are many, or hold lists
FULL_BATCHES = 8  # in memory at once; more threads than this take smaller ones
_BATCH_BYTES = 8 * BATCH_VALUES
_AMPLE_BYTES = 1 << 30  # of the memory budget, for each thread

# A position is a row's address: the number of its file, then 40 bits of row number from 1.
ROW_BITS = 40

Decoding = Callable[[Sequence[str]], Iterator[pl.Series]]


def _no_columns(names: Sequence[str]) -> Iterator[pl.Series]:
    return iter(())


@dataclass(frozen=True)
class Stretches:
    """Runs of consecutive positions, each in one file. Calling it gives every position."""

    firsts: Sequence[int]
    counts: Sequence[int]

    def __call__(self) -> NDArray[np.int64]:
        counts = np.array(self.counts)
        rows_before = counts.cumsum() - counts
        positions: NDArray[np.int64] = np.repeat(self.firsts - rows_before, counts)
        positions += np.arange(len(positions))
        return positions


@dataclass(frozen=True)
class Batch:
    """Rows under the names that were asked for, and the means to say where each came from."""

    frame: pl.DataFrame
    places: Sequence[str]
    # The first of consecutive positions, or each row's, or a way to work those out if they are ever needed.
    origin: int | NDArray[np.int64] | Callable[[], NDArray[np.int64]]
    # Columns that came from text, whose type is yet to be decided, and whether each has decimal commas.
    untyped: Mapping[str, bool] = field(default_factory=dict)
    passes_where: bool = False  # every row is known to, so the columns that would show it may be absent
    postponed: Decoding = _no_columns  # for the columns that a reader has left out of the frame

    def columns(self, names: Sequence[str]) -> Iterator[pl.Series]:
        """One at a time, so that each of those that were postponed can reuse the memory of the one before."""
        present = set(self.frame.columns)
        decoded = self.postponed([name for name in names if name not in present])
        return (self.frame.get_column(name) if name in present else next(decoded) for name in names)

    def positions(self) -> NDArray[np.int64]:
        if isinstance(self.origin, int):
            return np.arange(self.origin, self.origin + self.frame.height)
        return self.origin() if callable(self.origin) else self.origin

    def position(self, row: int) -> int:
        return self.origin + row if isinstance(self.origin, int) else int(self.positions()[row])

    def file_numbers(self) -> NDArray[np.int64]:
        if isinstance(self.origin, int):
            return np.full(self.frame.height, self.origin >> ROW_BITS)
        return self.positions() >> ROW_BITS

    def files(self) -> list[int]:
        if isinstance(self.origin, int):
            return [self.origin >> ROW_BITS]
        if isinstance(self.origin, Stretches):
            return list({first >> ROW_BITS for first in self.origin.firsts})
        numbers = self.file_numbers()
        return list({*numbers[:1].tolist(), *numbers[1:][numbers[1:] != numbers[:-1]].tolist()})

    def place(self, row: int) -> Place:
        return describe(self.places, self.position(row))

    def fault(self, row: int, column: str, problem: str) -> InputError:
        value = excerpt(self.frame[column].slice(row, 1).to_list()[0])
        place = self.place(row)._replace(column=column)
        return InputError(f"{place}: {value} {problem}", place)

    def filter(self, keep: pl.Series) -> Batch:
        if keep.all(ignore_nulls=False):
            return self
        positions = self._bare().positions
        # Column by column, since a frame would hand the work to other threads, whose caches lack the rows.
        columns = [column.filter(keep) for column in self.frame]
        frame = pl.DataFrame(columns) if columns else self.frame.filter(keep)
        postponed = self._postponed_with(lambda column: column.filter(keep))
        return replace(self, frame=frame, origin=lambda: positions()[keep.to_numpy()], postponed=postponed)

    def take(self, rows: NDArray[np.integer]) -> Batch:
        positions, postponed = self._bare().positions, self._postponed_with(lambda column: column[rows])
        return replace(self, frame=self.frame[rows], origin=lambda: positions()[rows], postponed=postponed)

    def _postponed_with(self, step: Callable[[pl.Series], pl.Series]) -> Decoding:
        decode = self.postponed
        return lambda names: map(step, decode(names))

    def _bare(self) -> Batch:
        """The positions alone, so that remembering them does not keep the columns in memory."""
        return Batch(pl.DataFrame(height=self.frame.height), self.places, self.origin)

    def read_as_settled[T](
        self,
        cells: pl.Series,
        question: Hashable,
        shown: Callable[[pl.Series], T | None],
        read: Callable[[Batch, pl.Series, T | None], pl.Series],
    ) -> pl.Series:
        """One column's cells, read according to how each row's own file answers a question."""
        places, files = Places.of(self.places), self.files()
        if len(files) <= 1:
            return read(self, cells, places.settle(files[0], question, shown, [cells]) if files else None)
        numbers = self.file_numbers()
        by_answer: dict[T | None, list[NDArray[np.intp]]] = {}
        in_order = np.argsort(numbers, kind="stable")
        for rows in np.split(in_order, np.flatnonzero(np.diff(numbers[in_order])) + 1):
            answer = places.settle(int(numbers[rows[0]]), question, shown, [cells.gather(rows)])
            by_answer.setdefault(answer, []).append(rows)
        alike = {answer: np.concatenate(parts) for answer, parts in by_answer.items()}
        values = pl.concat([read(self.take(rows), cells.gather(rows), answer) for answer, rows in alike.items()])
        return values.gather(np.argsort(np.concatenate(list(alike.values()))))

    def slices(self) -> Iterator[Batch]:
        if self.frame.height <= BATCH_ROWS:
            yield self
            return
        # A slice across two of a column's chunks would be copied.
        chunks = self.frame.to_series().chunk_lengths() if self.frame.width else []
        chunks = chunks if 0 < len(chunks) * BATCH_ROWS <= 4 * self.frame.height else [self.frame.height]
        for low, high in itertools.pairwise(itertools.accumulate(chunks, initial=0)):
            for start in range(low, high, BATCH_ROWS):
                end = min(start + BATCH_ROWS, high)
                origin = self.origin + start if isinstance(self.origin, int) else self.positions()[start:end]
                yield replace(self, frame=self.frame[start:end], origin=origin)


# Batches that are drawn in turn, mostly by one thread. A reader may leave their decoding to whichever draws them.
Piece = Iterable[Batch]


def as_pieces(batches: Iterable[Batch]) -> Iterator[Piece]:
    """For batches that the calling thread reads."""
    return ([part] for batch in batches if batch.frame.height for part in batch.slices())


def are_worth_doubling(batches: float, threads: int) -> bool:
    """Each batch holds the GIL for a while, so they are larger where each thread still has several, and room."""
    return batches >= 8 * threads and memory_budget() >= threads * _AMPLE_BYTES


def rows_that_fit(rows: int, values: int) -> int:
    """How many of these rows hold a batch's worth of values."""
    return max(1, BATCH_VALUES * rows // max(values, 1))


def describe(places: Sequence[str], position: int) -> Place:
    number, row = divmod(position, 1 << ROW_BITS)
    if isinstance(places, Places) and number in places.rows_before:
        row += places.rows_before[number]()
    return Place(places[number], row)


def coalesce(batches: Iterable[Batch], rows: int = 4 * SMALL_ROWS) -> Iterator[Batch]:
    """Join neighbouring small batches of one shape, since each batch has a fixed cost."""
    held: list[Batch] = []
    filled = 0.0  # as a share of a full batch
    for batch in batches:
        share = max(batch.frame.height / rows, batch.frame.estimated_size() / _BATCH_BYTES)
        large = share >= 1 / 4
        if held and (large or not _alike(held[0], batch)):
            yield _joined(held)
            held, filled = [], 0.0
        held.append(batch)
        filled += share
        if large or filled >= 1:
            yield _joined(held)
            held, filled = [], 0.0
    if held:
        yield _joined(held)


def _alike(one: Batch, other: Batch) -> bool:
    same_columns = one.frame.columns == other.frame.columns and one.frame.dtypes == other.frame.dtypes
    return same_columns and one.untyped == other.untyped and one.places is other.places


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    origin = np.concatenate([batch.positions() for batch in batches])
    return replace(batches[0], frame=pl.concat([batch.frame for batch in batches]), origin=origin)

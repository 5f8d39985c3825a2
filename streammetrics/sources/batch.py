"""What a reader is asked for, and what it hands back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, excerpt, listing, suggestion

BATCH_ROWS = 1 << 19  # what large tables are cut into
SMALL_ROWS = 1 << 15  # below this, batches are worth joining together

# A position is a row's address: the number of its file, then 40 bits of row number from 1.
ROW_BITS = 40


class Filter(NamedTuple):
    columns: tuple[str, ...]
    keeps: Callable[[Batch], pl.Series]


@dataclass(frozen=True)
class Request:
    columns: tuple[str, ...]
    numbers: frozenset[str] = frozenset()  # will be read as numbers
    keys: frozenset[str] = frozenset()  # serve only to group by, so text may come as a categorical
    optional: frozenset[str] = frozenset()
    where: Filter | None = None  # a reader may skip files whose every row this would drop
    on_skip: Callable[[list[int], int], None] = lambda files, rows: None

    def find(self, present: Sequence[str]) -> dict[str, list[int]]:
        """Where each column is among `present`. An exact name beats one in another case or with spaces."""
        found = {}
        for name in self.columns:
            if name in present:
                found[name] = [i for i, other in enumerate(present) if other == name]
            elif loose := [i for i, other in enumerate(present) if _loose(other) == _loose(name)]:
                found[name] = loose
        return found

    def resolve(self, present: Sequence[str], place: str) -> dict[str, int]:
        found = self.find(present)
        for name in self.columns:
            if name not in found and name not in self.optional:
                raise missing_column(name, present, place)
            if len(found.get(name, ())) > 1:
                numbers = " and ".join(str(i + 1) for i in found[name])
                raise InputError(f"{place}: column {name!r} appears twice (columns {numbers}). Rename one.")
        return {name: matches[0] for name, matches in found.items()}


def missing_column(name: str, present: Sequence[str], place: str) -> InputError:
    option = f" Name yours with `{name}`." if name in ("y_true", "y_pred") else ""
    columns = listing([excerpt(column) for column in present], 40) or "none"
    return InputError(f"{place} has no column {name!r}.{suggestion(name, present)} Its columns: {columns}.{option}")


def _loose(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Batch:
    """Rows under the names that were asked for, and the means to say where each came from."""

    frame: pl.DataFrame
    places: Sequence[str]
    # The first of consecutive positions, or each row's, or a way to work those out if they are ever needed.
    origin: int | NDArray[np.int64] | Callable[[], NDArray[np.int64]]
    # Columns that came from text, whose type is yet to be decided, and whether each has decimal commas.
    untyped: Mapping[str, bool] = field(default_factory=dict)

    def positions(self) -> NDArray[np.int64]:
        if isinstance(self.origin, int):
            return np.arange(self.origin, self.origin + self.frame.height)
        return self.origin() if callable(self.origin) else self.origin

    def file_numbers(self) -> NDArray[np.int64]:
        if isinstance(self.origin, int):
            return np.full(self.frame.height, self.origin >> ROW_BITS)
        return self.positions() >> ROW_BITS

    def files(self) -> list[int]:
        if isinstance(self.origin, int):
            return [self.origin >> ROW_BITS]
        numbers = self.file_numbers()
        return list({int(numbers[0]), *numbers[1:][numbers[1:] != numbers[:-1]].tolist()})

    def place(self, row: int) -> str:
        return describe(self.places, int(self.positions()[row]))

    def fault(self, row: int, column: str, problem: str) -> InputError:
        value = excerpt(self.frame[column].slice(row, 1).to_list()[0])
        return InputError(f"{self.place(row)}, column {column!r}: {value} {problem}")

    def filter(self, keep: pl.Series) -> Batch:
        return replace(self, frame=self.frame.filter(keep), origin=lambda: self.positions()[keep.to_numpy()])

    def take(self, rows: NDArray[np.integer]) -> Batch:
        return replace(self, frame=self.frame[rows], origin=lambda: self.positions()[rows])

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


# Batches that one thread takes in turn. A reader may leave their decoding to that thread.
Piece = Iterable[Batch]


def as_pieces(batches: Iterable[Batch]) -> Iterator[Piece]:
    """For batches that the calling thread reads."""
    return ([part] for batch in batches if batch.frame.height for part in batch.slices())


def describe(places: Sequence[str], position: int) -> str:
    return f"{places[position >> ROW_BITS]}, row {position & ((1 << ROW_BITS) - 1)}"


def coalesce(batches: Iterable[Batch], rows: int = 4 * SMALL_ROWS) -> Iterator[Batch]:
    """Join neighbouring small batches of one shape, since each batch has a fixed cost."""
    held: list[Batch] = []
    count = 0
    for batch in batches:
        large = 4 * batch.frame.height >= rows
        if held and (large or not _alike(held[0], batch)):
            yield _joined(held)
            held, count = [], 0
        held.append(batch)
        count += batch.frame.height
        if large or count >= rows:
            yield _joined(held)
            held, count = [], 0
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

"""One file's columns of text as a batch: numbers are converted, and bad rows refused or counted."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, Place
from streammetrics.keys.values import frame_of
from streammetrics.options import Reading
from streammetrics.resources.threads import thread_count
from streammetrics.sources.batch import Batch, Piece, as_pieces
from streammetrics.sources.files import File
from streammetrics.sources.numbers import Mark, is_ambiguous, mark_question, read_numbers, shown_mark
from streammetrics.sources.places import Places
from streammetrics.sources.request import Request
from streammetrics.sources.text.cells import Cells
from streammetrics.sources.text.read_ahead import open_doubts, read_ahead
from streammetrics.sources.times import unreadable_times


class Converter:
    def __init__(self, number: int, file: File, places: Places, request: Request, reading: Reading, mark: Mark) -> None:
        """`mark` is what the file's first lines show."""
        self.places, self._is_pipe = places, file.size is None
        self._number, self._request, self._reading, self._mark = number, request, reading, mark

    @property
    def threads(self) -> int:
        return thread_count(self._reading.threads)

    def in_turn(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """A pipe cannot be read again, so its pieces are read in turn until no later cell can be in doubt."""
        request, time_format = self._request, self._reading.time_format

        def watched() -> Iterator[Batch]:
            for batch in itertools.chain.from_iterable(pieces):
                yield batch
                knows_mark = self._mark.is_sure or not request.numbers
                has_values = all(column.count() for column in batch.frame if column.name in request.times)
                if knows_mark and has_values and not open_doubts(batch, request, time_format):
                    return

        if self._is_pipe:
            yield from as_pieces(read_ahead(watched(), request, time_format))
        yield from pieces

    def refuse_or_count(self, error: InputError, rows: int = 1) -> None:
        if self._reading.bad_rows != "skip":
            raise error
        assert error.place
        self._count(rows, error.place)

    def is_fleeting(self, name: str) -> bool:
        """Whether this text is done with once its batch is scored, unlike a key or what waits in a join."""
        return name in self._request.times and not self._reading.joins

    def plain_numbers(self, cells: Cells, column: int, name: str) -> pl.Series | None:
        """A column of numbers, if one cast can read them all."""
        if name not in self._request.numbers:
            return None
        # Until the decimal mark is known, 1.200 may have a thousands separator.
        return cells.floats(column, name) if self._mark == Mark.POINT else cells.integers(column, name)

    def batch(self, columns: list[pl.Series], position: int, height: int, keep: NDArray[np.bool_] | None) -> Batch:
        """A number column with a bad cell stays text, since `where` may yet leave that row out."""
        batch = Batch(frame_of(columns, height), self.places, position)
        if keep is not None:
            batch = batch.filter(pl.Series(keep))
        numbers = [c for c in batch.frame if c.name in self._request.numbers and c.dtype == pl.String]
        if numbers and not self._mark.is_sure:  # any of the number columns may show it
            self._mark = self.places.settle(self._number, "decimal mark", shown_mark, numbers) or self._mark
        mark, skipping = self._mark, self._reading.bad_rows == "skip"
        for name in (column.name for column in numbers):
            text = batch.frame.get_column(name)
            if self._is_pipe and not mark.is_sure and is_ambiguous(text).any():
                continue  # a later row may yet settle it
            values, wrong = read_numbers(text, mark)
            if not len(wrong) or (skipping and not is_ambiguous(text.gather(wrong)).any()):
                batch = self._without(replace(batch, frame=batch.frame.with_columns(values)), wrong)
        for name in self._request.times.intersection(batch.frame.columns) if skipping else ():
            batch = self._without(batch, unreadable_times(batch, name, self._reading.time_format))

        return self._with_mark(batch, [self._number])

    def batch_of_files(self, columns: list[pl.Series], positions: NDArray[np.int64], files: list[int]) -> Batch | None:
        """For several files whose first lines show the same mark. None if a number needs its own file's evidence."""
        if any(column.name in self._request.numbers and column.dtype == pl.String for column in columns):
            return None
        return self._with_mark(Batch(frame_of(columns, len(positions)), self.places, positions), files)

    def _with_mark(self, batch: Batch, files: list[int]) -> Batch:
        """Passes on what is known of the mark to whatever later reads the text columns."""
        untyped = [name for name, kind in batch.frame.schema.items() if kind == pl.String]
        if self._mark != Mark.UNSEEN:
            names = batch.frame.columns if self._is_pipe else set(untyped) - self._request.keys - self._request.times
            self.places.answers.update({(file, mark_question(name)): self._mark for file in files for name in names})
        return replace(batch, untyped=dict.fromkeys(untyped, self._mark == Mark.COMMA))

    def _without(self, batch: Batch, rows: pl.Series) -> Batch:
        if not len(rows):
            return batch
        self._count(len(rows), batch.place(rows[0]))
        return batch.filter(pl.repeat(True, batch.frame.height, eager=True).scatter(rows, False))

    def _count(self, rows: int, first: Place) -> None:
        self._request.omissions.add(rows, "row", "that cannot be parsed", first)

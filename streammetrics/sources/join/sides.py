"""What a join asks of the predictions and of the labels, and how it prepares their batches."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import InputError, excerpt
from streammetrics.keys.values import as_text, canonical, is_text
from streammetrics.options import Reading
from streammetrics.resources.memory import memory_budget
from streammetrics.resources.threads import thread_count
from streammetrics.sources.batch import Batch, Piece
from streammetrics.sources.frames import is_in_memory
from streammetrics.sources.join.keyed import Keyed, Standing, key_names, read_ahead
from streammetrics.sources.keys import key_column
from streammetrics.sources.numbers import INFINITE, floats
from streammetrics.sources.omissions import Omissions
from streammetrics.sources.request import Filter, Request
from streammetrics.sources.rows import Preparation, label_column
from streammetrics.sources.source import Source, as_paths
from streammetrics.sources.times import time_column

Reader = Callable[[Request], Iterator[Piece]]
_THREAD_BYTES = 320 << 20  # of the budget for each thread, whose allocators hold on to much of what it frees
_MOST_AHEAD = 48 << 20  # bytes that a thread decodes before their turn


class LabelError(InputError):
    """The fault lies in the labels, not in the predictions."""


class _Watched:
    """A filter that remembers whether it has let a reader skip rows."""

    def __init__(self, where: Filter) -> None:
        self.columns, self.keeps, self._where = where.columns, where.keeps, where
        self.skipped = False

    def may_keep(self, bounds: Mapping[str, Any]) -> bool:
        if self._where.may_keep(bounds):
            return True
        self.skipped = True
        return False


class Sides:
    def __init__(self, preparation: Preparation, reading: Reading, read_labels: Reader) -> None:
        self.own_keys, self.label_keys = [own for own, _ in reading.on], [theirs for _, theirs in reading.on]
        self.truths = [label_column(name) for name in preparation.labelled]
        self.borrowed: list[str] = []  # columns that the predictions lack; known once their first batch is read
        self.keyless: list[int] = []  # for each batch of labels, how many nothing can match
        self._preparation, self._wanted, self._read_labels = preparation, preparation.request, read_labels
        self._time_format = reading.time_format
        self._where: _Watched | None = None
        self.threads = min(thread_count(reading.threads), max(1, memory_budget() // _THREAD_BYTES))
        self._ahead = min(_MOST_AHEAD, memory_budget() // (32 * self.threads)) if self.threads > 1 else 0

    @property
    def skipped_predictions(self) -> bool:
        return self._where is not None and self._where.skipped

    def predictions(self, read: Reader, may_skip: bool) -> Iterator[Keyed]:
        """A reader judges `where` by the columns that its file has, so the labels' columns never make it skip."""
        keys, wanted = self.own_keys, self._wanted
        self._where = _Watched(wanted.where) if wanted.where and may_skip else None
        borrowable = set(wanted.columns) - set(self._preparation.predictions)
        optional = wanted.optional.union(borrowable) - set(keys)
        request = replace(
            self._request(keys, wanted.columns), optional=optional, where=self._where, on_skip=wanted.on_skip
        )
        batches = read_ahead(read(request), self._prediction_batch, self.threads, self._ahead)
        for number, keyed in enumerate(batches):
            if not number:
                self.borrowed = self._lacking(keyed.batch)
            self._check_own_columns(keyed.batch)
            yield keyed

    def labels_to_keep(self) -> Iterator[Keyed]:
        """For predictions that are yet to come, with whichever of the wanted columns the labels have."""
        own = {*self.own_keys, *self._preparation.predictions}
        self.borrowed = [name for name in self._wanted.columns if name not in own]
        return self.labels(optional=frozenset(self.borrowed) - {*self.label_keys, *self._preparation.labelled})

    def labels(self, again: bool = False, optional: frozenset[str] = frozenset()) -> Iterator[Keyed]:
        """What a second reading leaves out has been counted by the first."""
        truths = self._preparation.labelled
        request = self._request(self.label_keys, [*truths, *self.borrowed])
        request = replace(
            request,
            numbers=(request.numbers | set(truths)) - set(self.label_keys),
            keys=frozenset(),
            optional=optional,
            omissions=Omissions() if again else request.omissions,
        )
        keyless = [] if again else self.keyless
        try:
            pieces = self._read_labels(request)
            yield from read_ahead(pieces, lambda batch: self._label_batch(batch, keyless), self.threads, self._ahead)
        except InputError as error:
            raise LabelError(str(error), error.place) from None

    def remembered(self, frames: Iterable[pl.DataFrame]) -> Iterator[Keyed]:
        for frame in frames:
            if frame.height:
                untyped = {name: False for name in self.borrowed if frame.schema.get(name) == pl.String}
                yield Keyed.of(Batch(frame, (), 0, untyped), len(self.label_keys), Standing.REMEMBERED)

    def _request(self, keys: list[str], others: Iterable[str]) -> Request:
        """Keys are read as they are stored, whatever other part they play."""
        wanted, rest = self._wanted, frozenset(others) - set(keys)
        return Request(
            columns=tuple(dict.fromkeys([*keys, *others])),
            numbers=wanted.numbers & rest,
            keys=wanted.keys & rest,
            times=wanted.times & rest,
            omissions=wanted.omissions,
        )

    def _prediction_batch(self, batch: Batch) -> Keyed:
        own = [name for name in self._wanted.columns if name in batch.frame.columns]
        columns = [batch.frame.get_column(name) for name in own]
        return Keyed.of(_with_keys(batch, self.own_keys, columns), len(self.own_keys))

    def _lacking(self, predictions: Batch) -> list[str]:
        """A column that the scan can do without is never sought among the labels."""
        excused = {*predictions.frame.columns, *self._wanted.optional}
        return [name for name in self._wanted.columns if name not in excused]

    def _check_own_columns(self, batch: Batch) -> None:
        """Which side a column comes from must not depend on the order of the files."""
        present = batch.frame.columns
        if own := [name for name in self.borrowed if name in present]:
            raise InputError(
                f"{batch.place(0)}: column {own[0]!r} is here, but earlier predictions take it from the labels. "
                "Give it to all the predictions or to none.",
                batch.place(0),
            )
        if lacking := [name for name in self._lacking(batch) if name not in self.borrowed]:
            shown = [name for name in present if name not in key_names(len(self.own_keys))]
            Request(tuple(lacking)).resolve(list(dict.fromkeys([*self.own_keys, *shown])), batch.place(0).source)

    def _label_batch(self, batch: Batch, keyless: list[int]) -> Keyed:
        columns = [_truth(batch, name) for name in self._preparation.labelled]
        columns += [self._borrowed_column(batch, name) for name in self.borrowed if name in batch.frame.columns]
        batch = _with_keys(batch, self.label_keys, columns)
        keys = [batch.frame.get_column(name) for name in key_names(len(self.label_keys))]
        if any(key.has_nulls() for key in keys):
            has_key = pl.Series(np.all([key.is_not_null().to_numpy() for key in keys], axis=0))
            keyless.append(len(has_key) - int(has_key.sum()))
            batch = batch.filter(has_key)
        if callable(batch.origin):  # it may hold on to much more than these rows
            batch = replace(batch, origin=batch.positions())
        return Keyed.of(batch, len(keys))

    def _borrowed_column(self, labels: Batch, name: str) -> pl.Series:
        """Text is read here if it can be, since only its own file may show what 1,200 or 01/03/2024 means."""
        column = labels.frame.get_column(name)
        if is_text(column.dtype):
            with contextlib.suppress(InputError):  # it is raised again if it concerns a row that is scored
                if name in self._wanted.numbers:
                    return pl.Series(name, floats(labels, name))
                if name in self._wanted.times:
                    return time_column(labels, name, self._time_format).alias(name)
        return column.cast(pl.String) if isinstance(column.dtype, pl.Categorical) else column


def _with_keys(batch: Batch, keys: list[str], columns: list[pl.Series]) -> Batch:
    untyped = {
        column.name: batch.untyped[column.name]
        for column in columns
        if column.name in batch.untyped and is_text(column.dtype)
    }
    for name, alias in zip(keys, key_names(len(keys)), strict=True):
        key = key_column(batch, name).alias(alias)
        columns.append(canonical(key) if key.dtype.is_float() else key)  # where NaN is null
    return replace(batch, frame=pl.DataFrame(columns), untyped=untyped)


def _truth(batch: Batch, name: str) -> pl.Series:
    values = floats(batch, name)
    if (infinite := np.isinf(values)).any():
        raise batch.fault(int(infinite.argmax()), name, INFINITE)
    return pl.Series(label_column(name), values)


def shown_key(keyed: Keyed, row: int, names: list[str]) -> str:
    cells = [as_text(canonical(keyed.batch.frame[key].slice(row, 1)))[0] for key in keyed.key_names]
    return ", ".join(f"{name}={excerpt(cell)}" for name, cell in zip(names, cells, strict=True))


def can_be_read_twice(labels: object) -> bool:
    """Not a pipe or a stream, nor a query, whose rows may come in another order."""
    if isinstance(labels, Source):
        return labels.tables is None and all(file.size is not None for file in labels.files)
    if (paths := as_paths(labels)) is not None:
        return not any(map(_is_pipe, paths))
    return is_in_memory(labels)


def _is_pipe(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))

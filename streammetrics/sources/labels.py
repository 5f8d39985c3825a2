"""Predictions joined to truth that is held elsewhere.

While both sides' keys come in the same order, rows are paired as they are read. The rest are looked up: in one hash
table if the labels fit the memory budget, and else a partition at a time, from disk.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streammetrics.errors import InputError, OptionError, counted
from streammetrics.kernels.compiling import Ints
from streammetrics.options import Reading
from streammetrics.resources.memory import memory_budget
from streammetrics.sources.batch import Batch, Piece
from streammetrics.sources.rows import Preparation
lazy from streammetrics.keys.finding import Finder
lazy from streammetrics.sources.join.keyed import Cursor, Keyed, Standing
lazy from streammetrics.sources.join.lookup import Borrowed, finder_of
lazy from streammetrics.sources.join.sides import LabelError, Reader, Sides, can_be_read_twice, shown_key
lazy from streammetrics.sources.join.spill import PARTITIONS, Spill
lazy from streammetrics.sources.join.streaming import Merge, Pairing, in_step

__all__ = ["Join", "LabelError", "Matches"]

_DEEPEST = 3  # cuts, after which a partition is a 262,144th of the labels


@dataclass
class Matches:
    """What a join has found so far."""

    predictions: int = 0
    matched: int = 0
    unused_labels: int = 0
    prediction_key: str = "none"
    label_key: str = "none"
    whole: bool = True  # False if `where` let predictions go unread, whose labels then only seem unused

    def notes(self) -> list[str]:
        if not (self.whole and self.unused_labels):
            return []
        return [f"{counted(self.unused_labels, 'label')} had no prediction."]

    def require_any(self) -> None:
        if self.whole and self.predictions and not self.matched:
            raise InputError(
                f"No prediction matches a label. The predictions have keys such as {self.prediction_key}; "
                f"the labels, {self.label_key}. Check `on`, and how each side writes its keys."
            )


class Join:
    """A monitor passes the expired labels that it `remembers`, which current ones override."""

    def __init__(
        self,
        preparation: Preparation,
        reading: Reading,
        read_labels: Reader,
        remembers: Iterable[pl.DataFrame] = (),
    ) -> None:
        if reading.positional:
            _refuse_without_order(reading)
        self.matches = Matches()
        self._reading, self._sides = reading, Sides(preparation, reading, read_labels)
        self._remembers = remembers
        self._counting = threading.Lock()

    def pieces(self, read_predictions: Reader) -> Iterator[Piece]:
        may_skip = not self._reading.positional  # which needs every row
        predictions, labels = Cursor(self._sides.predictions(read_predictions, may_skip)), Cursor(self._sides.labels())
        match = self._by_position if self._reading.positional else self._by_key
        return match(predictions, labels)

    def _by_position(self, predictions: Cursor, labels: Cursor) -> Iterator[Piece]:
        paired = 0
        for own, theirs in in_step(predictions, labels):
            paired += len(own)
            yield self._paired(Pairing(own, theirs))
        more_predictions, more_labels = sum(map(len, predictions)), sum(map(len, labels))
        if more_predictions or more_labels:
            raise InputError(
                f"There are {counted(paired + more_predictions, 'prediction')} and "
                f"{counted(paired + more_labels, 'label')}, but `positional` needs as many of each. "
                "Check that both sides are whole, or match rows by a key with `on`."
            )

    def _by_key(self, predictions: Cursor, labels: Cursor) -> Iterator[Piece]:
        if not predictions.available():
            return
        self.matches.prediction_key = shown_key(predictions.peek(1), 0, self._sides.own_keys)
        if labels.available():
            self.matches.label_key = shown_key(labels.peek(1), 0, self._sides.label_keys)
        # The rest of the budget is for the batches that threads are working on.
        kept = self._label_spill(memory_budget() // 2, self._sides.threads, depth=0)
        aside = Spill(len(self._reading.on), kept.room // 2, kept.threads, depth=0)
        merge = Merge(predictions, labels, aside)
        if self._reading.duplicate_labels == "error":  # otherwise a label in its turn may yet lose to another
            if can_be_read_twice(self._reading.labels):
                yield from map(self._paired, merge.pairings())
            for own, theirs in in_step(predictions, labels):
                kept.add(replace(theirs, standing=Standing.MET))  # to find repeats, and for later predictions
                yield self._paired(Pairing(own, theirs))
        if merge.finished:
            self._count(unused_labels=merge.unused_labels)
        else:
            passed = merge.passed_labels(Cursor(self._sides.labels(again=True)))
            for keyed in itertools.chain(passed, labels, self._sides.remembered(self._remembers)):
                kept.add(keyed)
            yield from self._looked_up(itertools.chain(aside, predictions), kept)
        self._count(unused_labels=sum(self._sides.keyless))
        self.matches.whole = not self._sides.skipped_predictions

    def _looked_up(self, predictions: Iterable[Keyed], labels: Spill) -> Iterator[Piece]:
        if not labels.on_disk:
            yield from self._in_memory(predictions, labels)
            return
        labels.flush()
        waiting = Spill(len(self._reading.on), labels.room // 2, labels.threads, labels.depth)
        for keyed in predictions:
            waiting.add(keyed)
        waiting.flush()
        numbers = iter(range(PARTITIONS))  # shared, so that no more are in memory at once than there are pieces
        for _ in range(labels.threads):
            yield self._partitions(waiting, labels, numbers)

    def _partitions(self, predictions: Spill, labels: Spill, numbers: Iterator[int]) -> Iterator[Batch]:
        """Each is a join of its own, on one thread and in that thread's share of the memory."""
        for number in numbers:
            kept = self._label_spill(labels.room // labels.threads, 1, labels.depth + 1)
            for keyed in labels.read(number):
                kept.add(keyed)
            for piece in self._looked_up(predictions.read(number), kept):
                yield from piece

    def _in_memory(self, predictions: Iterable[Keyed], labels: Spill) -> Iterator[Piece]:
        held, labels.held = sorted(labels.held, key=lambda keyed: keyed.standing), []
        waiting = Cursor(predictions)
        # With no predictions left, the table serves only to find repeats and to count.
        truths, lent = (self._sides.truths, self._sides.borrowed) if waiting.available() else ([], [])
        finder = finder_of(held, self._sides, self._reading.duplicate_labels, labels.threads, truths)
        borrowed = Borrowed(held, lent)
        del held
        users = _Users(when_done=lambda: self._count(unused_labels=finder.count_unused()))
        for keyed in waiting:
            users.enter()
            yield self._found(keyed, finder, borrowed, users)
        users.leave()

    def _found(self, predictions: Keyed, finder: Finder, borrowed: Borrowed, users: _Users) -> Iterator[Batch]:
        rows, numbers = finder.find(predictions.identities)
        users.leave()
        truths = [pl.Series(name, values) for name, values in zip(self._sides.truths, numbers, strict=True)]
        yield self._joined(predictions, [*truths, *borrowed.at(rows)], borrowed.untyped, rows >= 0)

    def _paired(self, pairing: Pairing) -> Iterator[Batch]:
        (predictions, labels, rows), names = pairing, [*self._sides.truths, *self._sides.borrowed]
        if labels is None:
            columns = [pl.repeat(None, len(predictions), eager=True).alias(name) for name in names]
        else:
            columns = [labels.batch.frame.get_column(name) for name in names]
        if rows is not None:
            predictions, columns = predictions.filter(rows >= 0), [column.gather(rows[rows >= 0]) for column in columns]
        if len(predictions):
            untyped = labels.batch.untyped if labels else {}
            yield self._joined(predictions, columns, untyped, np.full(len(predictions), labels is not None))

    def _joined(
        self, predictions: Keyed, labels: list[pl.Series], untyped: Mapping[str, bool], found: np.ndarray
    ) -> Batch:
        batch, names = predictions.batch, predictions.key_names
        self._count(predictions=len(found), matched=int(np.count_nonzero(found)))
        own = [column for column in batch.frame if column.name not in names]
        return replace(batch, frame=pl.DataFrame([*own, *labels]), untyped={**batch.untyped, **untyped})

    def _label_spill(self, room: int, threads: int, depth: int) -> Spill:
        def distinct(labels: list[Keyed]) -> Ints:
            return finder_of(labels, self._sides, self._reading.duplicate_labels, 1).kept_rows()

        return Spill(len(self._reading.on), room if depth < _DEEPEST else 1 << 62, threads, depth, distinct)

    def _count(self, predictions: int = 0, matched: int = 0, unused_labels: int = 0) -> None:
        with self._counting:
            self.matches.predictions += predictions
            self.matches.matched += matched
            self.matches.unused_labels += unused_labels


class _Users:
    """Its maker, and the pieces that have been handed out. Whichever leaves last calls `when_done`."""

    def __init__(self, when_done: Callable[[], None]) -> None:
        self._when_done, self._count, self._lock = when_done, 1, threading.Lock()

    def enter(self) -> None:
        with self._lock:
            self._count += 1

    def leave(self) -> None:
        with self._lock:
            self._count -= 1
            if not self._count:
                self._when_done()


def _refuse_without_order(reading: Reading) -> None:
    if reading.bad_rows == "skip":
        raise OptionError(
            "With `positional`, a row that `bad_rows` left out would give every later row the wrong label. "
            "Mend the rows, or match with `on`."
        )
    if reading.duplicate_labels != "error":
        raise OptionError("`duplicate_labels` chooses among labels with one key, but `positional` has no keys.")

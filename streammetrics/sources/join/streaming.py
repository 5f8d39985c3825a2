"""Pairing predictions with labels as they are read, with no table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Bytes, Ints, Ints2, OutInts, inner, kernel
from streammetrics.sources.join.keyed import Cursor, Keyed, Standing
from streammetrics.sources.join.sides import LabelError
from streammetrics.sources.join.spill import Spill


class Pairing(NamedTuple):
    predictions: Keyed
    labels: Keyed | None  # None if these predictions have none
    rows: Ints | None = None  # each prediction's label, or -1 if it is left out; None if row i meets row i


def in_step(predictions: Cursor, labels: Cursor) -> Iterator[tuple[Keyed, Keyed]]:
    """Equal numbers of rows from both sides, for as long as their keys agree."""
    while rows := min(predictions.available(), labels.available()):
        own, theirs = predictions.peek(rows), labels.peek(rows)
        if not own.identities.same_as(theirs.identities):
            return
        predictions.advance(rows)
        labels.advance(rows)
        yield own, theirs


class _Passed(NamedTuple):
    """A batch of labels that has been let go."""

    rows: int
    met: Bytes | None  # a bit for each label that met a prediction; None if all did


class Merge:
    """While keys rise on both sides, no label can be a repeat and none need be kept.

    A prediction with no label is set `aside`, as its label may yet come out of order.
    """

    def __init__(self, predictions: Cursor, labels: Cursor, aside: Spill) -> None:
        self.finished = False  # whether the keys rose to the end, so that nothing is left to look up
        self.unused_labels = 0
        self._predictions, self._labels, self._aside = predictions, labels, aside
        self._passed: list[_Passed] = []
        self._last_prediction: list[int] = []
        self._last_label: list[int] = []

    def pairings(self) -> Iterator[Pairing]:
        while count := self._labels.available():
            labels = self._labels.peek(count)
            if not _rises_from(self._last_label, labels, strictly=True) or self._predictions_fall():
                return
            self._labels.advance(count)
            self._last_label = labels.identities.values[:, -1].tolist()
            yield from self._through(labels)
        while (count := self._predictions.available()) and not self._predictions_fall():
            yield Pairing(self._take_predictions(count), None)
        self.finished = not count
        if self.finished:
            yield from (Pairing(predictions, None) for predictions in self._aside)

    def passed_labels(self, again: Cursor) -> Iterator[Keyed]:
        """The labels that were let go, from a second reading."""
        for rows, bits in self._passed:
            met = np.ones(rows, dtype=bool) if bits is None else np.unpackbits(bits, count=rows).view(bool)
            while len(met):
                if not (count := min(len(met), again.available())):
                    raise LabelError("The labels changed while they were being read. Try again.")
                labels = again.peek(count)
                again.advance(count)
                for standing, keep in ((Standing.MET, met[:count]), (Standing.FRESH, ~met[:count])):
                    if keep.any():
                        yield replace(labels.filter(keep), standing=standing)
                met = met[count:]

    def _through(self, labels: Keyed) -> Iterator[Pairing]:
        """The predictions up to the last of these labels."""
        met, start = np.zeros(len(labels), dtype=bool), 0  # `start` follows the last label that was met
        while (available := self._predictions.available()) and not self._predictions_fall():
            count = min(available, len(labels) - start)
            in_turn = labels.between(start, start + count)
            if count and self._predictions.peek(count).identities.same_as(in_turn.identities):
                met[start : start + count], start = True, start + count
                yield Pairing(self._take_predictions(count), in_turn)
                continue
            rows = np.empty(available, dtype=np.int64)
            values = self._predictions.peek(available).identities.values
            if not (count := _merge(values, labels.identities.values, max(start - 1, 0), rows)):
                break
            predictions, rows = self._take_predictions(count), rows[:count]
            if len(predictions.identities.kinds) or len(labels.identities.kinds):
                rows[predictions.identities.all_kinds() != labels.identities.all_kinds()[rows]] = -1
            found = rows >= 0
            met[rows[found]], start = True, max(start, int(rows.max()) + 1)
            if not found.all():
                self._aside.add(predictions.filter(~found))
            yield Pairing(predictions, labels, rows)
        self._passed.append(_Passed(len(met), None if met.all() else np.packbits(met)))
        self.unused_labels += len(met) - int(np.count_nonzero(met))

    def _predictions_fall(self) -> bool:
        count = self._predictions.available()
        return count > 0 and not _rises_from(self._last_prediction, self._predictions.peek(count), strictly=False)

    def _take_predictions(self, count: int) -> Keyed:
        predictions = self._predictions.peek(count)
        self._predictions.advance(count)
        self._last_prediction = predictions.identities.values[:, -1].tolist()
        return predictions


def _rises_from(last: list[int], keyed: Keyed, strictly: bool) -> bool:
    first = keyed.identities.values[:, 0].tolist()
    if first < last or (strictly and first == last):
        return False
    return _rises(keyed.identities.values, strictly)


@inner
def _deciding(values: Ints2, row: int, others: Ints2, other_row: int) -> tuple[int, int]:
    """Two keys' values in the first column where they differ, or else in the last."""
    one, other, column = np.uint64(row), np.uint64(other_row), 0
    while column < len(values) - 1 and values[column, one] == others[column, other]:
        column += 1
    return values[column, one], others[column, other]


@kernel
def _rises(values: Ints2, strictly: bool) -> bool:
    falls = ties = 0
    if len(values) == 1:  # vectorises
        for row in range(values.shape[1] - 1):
            falls += values[0, row] > values[0, row + 1]
            ties += values[0, row] == values[0, row + 1]
    else:
        for row in range(values.shape[1] - 1):
            earlier, later = _deciding(values, row, values, row + 1)
            falls += earlier > later
            ties += earlier == later
    return falls == 0 and not (strictly and ties > 0)


@kernel
def _merge(predictions: Ints2, labels: Ints2, label: int, rows: OutInts) -> int:
    """Finds each prediction's label from `label` on, or -1. Returns how many come no later than the last label."""
    for row in range(len(rows)):
        own, theirs = _deciding(predictions, row, labels, label)
        while own > theirs:
            label += 1
            if label == labels.shape[1]:
                return row
            own, theirs = _deciding(predictions, row, labels, label)
        rows[row] = label if own == theirs else -1
    return len(rows)

"""Labels in memory, found by their keys."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import Place
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.finding import BYTES_PER_ROW, Finder, Precedence
from streammetrics.keys.identities import ALL_INTEGERS, Identities
from streammetrics.keys.values import as_text, stack
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.join.keyed import Keyed, Standing
from streammetrics.sources.join.sides import LabelError, Sides, shown_key


def bytes_to_look_up(labels: Keyed) -> int:
    """The batch, a copy of it among the others, and its part of the hash table."""
    return 2 * labels.nbytes + BYTES_PER_ROW * len(labels)


def finder_of(labels: Sequence[Keyed], sides: Sides, repeats: str, threads: int) -> Finder:
    """`labels` come in the order of their standing. Raises LabelError if a key repeats and may not."""
    values = _end_to_end([keyed.identities.values for keyed in labels], (len(sides.label_keys),), np.int64, threads)
    kinds = ALL_INTEGERS
    if any(len(keyed.identities.kinds) for keyed in labels):
        kinds = _end_to_end([keyed.identities.all_kinds() for keyed in labels], (), np.int64, threads)
    first_fresh = sum(len(keyed) for keyed in labels if keyed.standing < Standing.FRESH)
    first_remembered = sum(len(keyed) for keyed in labels if keyed.standing < Standing.REMEMBERED)
    finder = Finder(Identities(values, kinds), Precedence(repeats, first_fresh, first_remembered), threads)
    if finder.repeat:
        first, second = sorted(_label_at(labels, row, sides) for row in finder.repeat)
        raise LabelError(
            f"The label key {first.key} occurs twice: {first.place} and {second.place}. "
            "Add a column to `on`, or say with `duplicate_labels` whether the first or the last counts."
        )
    return finder


class _Label(NamedTuple):
    position: int
    key: str
    place: Place


def _label_at(labels: Sequence[Keyed], row: int, sides: Sides) -> _Label:
    for keyed in labels:
        if row < len(keyed):
            break
        row -= len(keyed)
    return _Label(keyed.batch.positions()[row], shown_key(keyed, row, sides.label_keys), keyed.batch.place(row))


class LabelColumns:
    """What labels bring to their predictions, by the rows of a `Finder`."""

    def __init__(self, labels: Sequence[Keyed], sides: Sides, threads: int) -> None:
        self.untyped = {name: comma for keyed in labels for name, comma in keyed.batch.untyped.items()}
        self._truths: dict[str, NDArray[np.float64]] = {}
        for name in sides.truths:
            truths = [_column(keyed, name).cast(pl.Float64).to_numpy() for keyed in labels]
            self._truths[name] = _end_to_end([*truths, np.array([np.nan])], (), np.float64, threads)  # row -1 is last
        self._borrowed = [self._in_one_type(name, labels) for name in sides.borrowed]

    def at(self, rows: Ints) -> list[pl.Series]:
        """Row -1 has missing values."""
        columns = [pl.Series(name, values.take(rows, mode="wrap")) for name, values in self._truths.items()]
        if self._borrowed:
            found = pl.Series(rows).scatter(np.flatnonzero(rows < 0), None)
            columns += [column.gather(found) for column in self._borrowed]
        return columns

    def _in_one_type(self, name: str, labels: Sequence[Keyed]) -> pl.Series:
        """Where files differ in a column's type it becomes untyped text, since a cast could merge values."""
        pieces = [_column(keyed, name) for keyed in labels]
        kinds = {piece.dtype for piece in pieces} - {pl.Null()}
        if len(kinds) < 2:
            kind = kinds.pop() if kinds else pl.Null()
            return pl.concat([pl.Series(name, dtype=kind), *(piece.cast(kind) for piece in pieces)], rechunk=True)
        if all(isinstance(kind, pl.Enum) for kind in kinds):
            return stack(pieces)
        self.untyped.setdefault(name, False)
        return pl.concat([as_text(piece) for piece in pieces], rechunk=True)


def _column(labels: Keyed, name: str) -> pl.Series:
    """Remembered labels may lack a column."""
    frame = labels.batch.frame
    return frame.get_column(name) if name in frame.columns else pl.repeat(None, frame.height, eager=True).alias(name)


def _end_to_end(arrays: list[NDArray[Any]], height: tuple[int, ...], kind: type, threads: int) -> NDArray[Any]:
    """Joined along their last axis. Fresh pages are slow to touch, so threads share the work."""
    starts = list(itertools.accumulate((array.shape[-1] for array in arrays), initial=0))
    whole: NDArray[Any] = np.empty((*height, starts[-1]), dtype=kind)

    def copy(number: int) -> None:
        whole[..., starts[number] : starts[number + 1]] = arrays[number]

    list(ordered_map(copy, range(len(arrays)), threads))
    return whole

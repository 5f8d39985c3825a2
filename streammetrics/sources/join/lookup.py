"""Labels in memory, found by their keys."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import Place
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.finding import BYTES_PER_ROW, Entries, Finder, Precedence
from streammetrics.keys.identities import ALL_INTEGERS, Identities
from streammetrics.keys.values import as_text, stack
from streammetrics.sources.join.keyed import Keyed, Standing
from streammetrics.sources.join.sides import LabelError, Sides, shown_key


def bytes_to_look_up(labels: Keyed) -> int:
    """The batch, a copy of it among the others, and its part of the hash table."""
    return 2 * labels.nbytes + BYTES_PER_ROW * len(labels)


def finder_of(labels: Sequence[Keyed], sides: Sides, repeats: str, threads: int, truths: Sequence[str] = ()) -> Finder:
    """`labels` come in the order of their standing. Raises LabelError if a key repeats and may not."""
    entries = [
        Entries(keyed.identities, [_column(keyed, name).cast(pl.Float64).to_numpy() for name in truths])
        for keyed in labels
    ]
    no_keys = Identities(np.zeros((len(sides.label_keys), 0), dtype=np.int64), ALL_INTEGERS)
    entries = entries or [Entries(no_keys, [np.zeros(0)] * len(truths))]
    first_fresh = sum(len(keyed) for keyed in labels if keyed.standing < Standing.FRESH)
    first_remembered = sum(len(keyed) for keyed in labels if keyed.standing < Standing.REMEMBERED)
    finder = Finder(entries, Precedence(repeats, first_fresh, first_remembered), threads)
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


class Borrowed:
    """The columns other than truths that labels bring to their predictions, by the rows of a `Finder`."""

    def __init__(self, labels: Sequence[Keyed], names: Sequence[str]) -> None:
        self.untyped = {name: comma for keyed in labels for name, comma in keyed.batch.untyped.items()}
        self._columns = [self._in_one_type(name, labels) for name in names]

    def at(self, rows: Ints) -> list[pl.Series]:
        """Row -1 has missing values."""
        if not self._columns:
            return []
        found = pl.Series(rows).scatter(np.flatnonzero(rows < 0), None)
        return [column.gather(found) for column in self._columns]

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

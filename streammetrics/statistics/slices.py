"""The grouping by slices: each column's values on their own, with numbers and times on a grid.

A number's bin is its float with some low bits dropped. Bits are dropped only while a column occupies too many bins, so
the grid resolves narrow ranges and long tails alike, and depends on the values but not on their order.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Floats, Ints, OutInts, kernel
from streammetrics.kernels.intrinsics import bits_of
from streammetrics.keys.groups import Grouper
from streammetrics.keys.index import Index
from streammetrics.keys.values import as_text
from streammetrics.statistics.table import Table

MOST_BINS, MOST_TEXTS = 512, 1000
KEYS = {"column": pl.String, "kind": pl.Int64, "dropped": pl.Int64, "bin": pl.Int64, "text": pl.String}
_NO_VALUE = np.iinfo(np.int64).min  # as a bin
_SAMPLE = 4096


class Kind(IntEnum):
    """These numbers are part of the state format."""

    NUMBER = 0
    TIME = 1  # in days since 1970, on a clock with no zone
    INSTANT = 2  # the same, in UTC
    DURATION = 3  # in days
    TEXT = 4
    NULL = 5
    LEFT_OUT = 6  # all the rows of a column that has too many texts, or is of a type that cannot be sliced


class Cells(NamedTuple):
    """Those of a column's cells that are of one kind."""

    kind: Kind
    values: Floats | pl.Series  # NaN or null where there is none
    rows: Ints | None = None  # if not all


class _Key(NamedTuple):
    column: str
    kind: int
    dropped: int = 0
    bin: int = 0
    text: str | None = None


class SliceNumbers:
    """Gives each of a thread's slices a row. When a grid gets coarser its old rows stay, and are merged at the end."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self._columns = columns
        self._keys: list[_Key] = []
        self._grids: dict[tuple[str, Kind], _Grid] = {}
        self._texts: dict[str, dict[str | None, int]] = {column: {} for column in columns}
        self._left_out: dict[str, Ints] = {}

    @property
    def size(self) -> int:
        return len(self._keys)

    def number(self, by_column: list[list[Cells]], count: int) -> np.ndarray:
        """For each column, each row's slice."""
        out = np.empty((len(self._columns), count), dtype=np.int64)
        for column, kinds, own in zip(self._columns, by_column, out, strict=True):
            for cells in kinds:
                covered = count if cells.rows is None else len(cells.rows)
                slices, places = self._slices_of(column, cells) or self._leave_out(column, covered)
                if cells.rows is None:
                    _look_up(slices, places, own)
                else:
                    own[cells.rows] = slices[places]
        return out

    def keys(self) -> pl.DataFrame:
        return pl.DataFrame(self._keys, KEYS, orient="row")

    def _slices_of(self, column: str, cells: Cells) -> tuple[Ints, Ints] | None:
        """Some slices, and each cell's place among them. None if the column is to be left out."""
        if cells.kind == Kind.LEFT_OUT or column in self._left_out:
            return None
        if isinstance(cells.values, pl.Series):
            return self._of_texts(column, cells.values)
        grid = self._grids.setdefault((column, cells.kind), _Grid())
        places, new = grid.place(cells.values)
        if len(new):
            keys = [
                _Key(column, int(Kind.NULL if own == _NO_VALUE else cells.kind), grid.dropped, own)
                for own in new.tolist()
            ]
            grid.rows = np.append(grid.rows, self._add(keys))
        return grid.rows, places

    def _of_texts(self, column: str, texts: pl.Series) -> tuple[Ints, Ints] | None:
        grouper, known = Grouper(1), self._texts[column]
        places = grouper.number([texts])
        distinct = as_text(grouper.keys().to_series()).cast(pl.String)
        if distinct.drop_nulls().n_unique() > MOST_TEXTS:
            return None
        new = [text for text in dict.fromkeys(distinct) if text not in known]
        keys = [_Key(column, int(Kind.NULL if text is None else Kind.TEXT), text=text) for text in new]
        known.update(zip(new, self._add(keys).tolist(), strict=True))
        if len(known) - (None in known) > MOST_TEXTS:
            return None
        return np.array([known[text] for text in distinct], dtype=np.int64), places

    def _leave_out(self, column: str, count: int) -> tuple[Ints, Ints]:
        if column not in self._left_out:
            self._left_out[column] = self._add([_Key(column, int(Kind.LEFT_OUT))])
        return self._left_out[column], np.zeros(count, dtype=np.int64)

    def _add(self, keys: list[_Key]) -> Ints:
        self._keys += keys
        return np.arange(self.size - len(keys), self.size)


class _Grid:
    def __init__(self) -> None:
        self._restart(0)

    def place(self, values: Floats) -> tuple[Ints, Ints]:
        """Each value's place among the bins, and the bins that are new."""
        if not self._index.size:  # a sample spares most of the hashing at too fine a grid
            self._coarsen(_bins(values[:_SAMPLE], self.dropped))
        while True:
            known, places = self._index.size, self._index.number(_bins(values, self.dropped)[None])
            bins = self._index.words()[0]
            if len(bins) <= MOST_BINS + 1:
                return places, bins[known:]
            self._coarsen(bins)

    def _coarsen(self, bins: Ints) -> None:
        self._restart(self.dropped + _bits_to_drop(bins[bins != _NO_VALUE]))

    def _restart(self, dropped: int) -> None:
        self.dropped, self._index, self.rows = dropped, Index(1), np.empty(0, dtype=np.int64)


def on_one_grid(table: Table) -> Table:
    """Each column's rows on the finest grid that has few enough bins, with equal slices merged."""
    keys = table.keys.cast(KEYS)  # type: ignore[arg-type]
    kinds, dropped, bins = (keys[name].to_numpy().copy() for name in ("kind", "dropped", "bin"))
    for rows in keys.with_row_index().group_by("column").agg("index")["index"]:
        own = rows.to_numpy()
        texts = keys["text"].gather(rows).drop_nulls().n_unique()
        if texts > MOST_TEXTS or (kinds[own] == Kind.LEFT_OUT).any():
            kinds[own] = Kind.LEFT_OUT
        for kind in set(kinds[own][kinds[own] < Kind.TEXT].tolist()):
            alike = own[kinds[own] == kind]
            coarsest = dropped[alike].max()
            coarsest += _bits_to_drop(bins[alike] >> (coarsest - dropped[alike]))
            bins[alike] >>= coarsest - dropped[alike]
            dropped[alike] = coarsest
    is_binned = kinds < Kind.TEXT
    texts_kept = keys["text"].set(pl.Series(kinds != Kind.TEXT), None)
    columns = {"kind": kinds, "dropped": dropped * is_binned, "bin": bins * is_binned, "text": texts_kept}
    return table.rekeyed(pl.DataFrame({"column": keys["column"], **columns}))


def lowest_of(bins: Ints, dropped: Ints | int) -> Floats:
    """The smallest value in each bin."""
    ordered = bins << dropped
    lowest: Floats = np.copysign(abs(ordered).view(np.float64), ordered)
    return lowest


def _bits_to_drop(bins: Ints) -> int:
    """Neighbouring bins stay apart for as long as a bit in which they differ is kept."""
    ordered = np.sort(bins)
    differences = np.sort((ordered[1:] ^ ordered[:-1]).view(np.uint64))
    return int(differences[-MOST_BINS]).bit_length() if len(differences) >= MOST_BINS else 0


def _bins(values: Floats, dropped: int) -> Ints:
    bins = np.empty(len(values), dtype=np.int64)
    _bin_values(np.ascontiguousarray(values), dropped, bins)
    return bins


@kernel
def _bin_values(values: Floats, dropped: int, out: OutInts) -> None:
    for i in range(len(values)):
        magnitude = bits_of(abs(values[i]))
        ordered = -magnitude if values[i] < 0 else magnitude
        out[i] = ordered >> dropped if values[i] == values[i] else _NO_VALUE


@kernel
def _look_up(slices: Ints, places: Ints, out: OutInts) -> None:
    for i in range(len(places)):
        out[i] = slices[np.uint64(places[i])]

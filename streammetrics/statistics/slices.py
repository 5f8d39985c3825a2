"""The grouping by slices: each column's values on their own, with numbers and times on a grid."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints, OutSmallInts, SmallInts2
from streammetrics.keys.groups import Grouper
from streammetrics.keys.index import Index, examples_of
from streammetrics.keys.values import as_text
from streammetrics.statistics.grids import NO_VALUE, Grid, Numbers, bits_to_drop
from streammetrics.statistics.table import Table, combine_into

MOST_TEXTS = 1000
KEYS = {"column": pl.String, "kind": pl.Int64, "dropped": pl.Int64, "bin": pl.Int64, "text": pl.String}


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
    values: Numbers | pl.Series  # NaN or null where there is none
    rows: Ints | None = None  # if not all


class _Keys(NamedTuple):
    """Those of some slices of one column."""

    column: str
    kinds: Ints
    dropped: int
    bins: Ints


class SliceNumbers:
    """Gives each of a thread's slices a row. When a grid gets coarser its old rows stay, and are merged at the end."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.size, self._columns = 0, columns
        self._keys: list[_Keys] = []
        self._grids: dict[tuple[str, Kind], Grid] = collections.defaultdict(Grid)
        self._texts: dict[str, dict[str | None, int]] = {column: {} for column in columns}
        self._left_out: dict[str, int] = {}
        self._room = np.empty(0, dtype=np.int32)

    def number(self, by_column: Iterable[list[Cells]], count: int) -> SmallInts2:
        """For each column, each row's slice. The next call overwrites them."""
        cells_needed = len(self._columns) * count
        if cells_needed > len(self._room):
            self._room = np.empty(cells_needed, dtype=np.int32)
        out = self._room[:cells_needed].reshape(len(self._columns), count)
        for column, kinds, own in zip(self._columns, by_column, out, strict=True):
            for cells in kinds:
                slices = own if cells.rows is None else np.empty(len(cells.rows), dtype=np.int32)
                if not self._place(column, cells, slices):
                    slices[:] = self._leave_out(column)
                if cells.rows is not None:
                    own[cells.rows] = slices
        return out

    def keys(self) -> pl.DataFrame:
        columns, kinds, dropped, bins = zip(*self._keys, strict=True)
        owners = np.arange(len(bins)).repeat([len(own) for own in bins])
        text = pl.Series([None], dtype=pl.String).new_from_index(0, self.size)
        if named := {row: name for own in self._texts.values() for name, row in own.items()}:
            rows = sorted(named)
            text = text.scatter(rows, [named[row] for row in rows])
        values = pl.Series(columns)[owners], np.concatenate(kinds), np.take(dropped, owners), np.concatenate(bins), text
        return pl.DataFrame(dict(zip(KEYS, values, strict=True)))

    def _place(self, column: str, cells: Cells, out: OutSmallInts) -> bool:
        """Fill in each cell's slice, unless the column is to be left out."""
        if cells.kind == Kind.LEFT_OUT or column in self._left_out:
            return False
        if isinstance(cells.values, pl.Series):
            return self._place_texts(column, cells.values, out)
        grid = self._grids[column, cells.kind]
        if len(new := grid.place(cells.values, self.size, out)):
            kinds = np.where(new == NO_VALUE, int(Kind.NULL), int(cells.kind))
            self._add(_Keys(column, kinds, grid.dropped, new))
        return True

    def _place_texts(self, column: str, texts: pl.Series, out: OutSmallInts) -> bool:
        grouper, known = Grouper(1), self._texts[column]
        places = grouper.number([texts])
        distinct = as_text(grouper.keys().to_series()).cast(pl.String)
        if len(distinct) - distinct.null_count() > MOST_TEXTS and distinct.drop_nulls().n_unique() > MOST_TEXTS:
            return False
        if new := [text for text in dict.fromkeys(distinct) if text not in known]:
            known.update(zip(new, itertools.count(self.size)))
            kinds = np.array([Kind.NULL if text is None else Kind.TEXT for text in new])
            self._add(_Keys(column, kinds, 0, np.zeros_like(kinds)))
        slices = np.array([known[text] for text in distinct], dtype=out.dtype)
        slices.take(places, out=out, mode="clip")  # a check would cost a copy
        return len(known) - (None in known) <= MOST_TEXTS

    def _leave_out(self, column: str) -> int:
        if column not in self._left_out:
            self._left_out[column] = self.size
            self._add(_Keys(column, np.array([Kind.LEFT_OUT]), 0, np.array([0])))
        return self._left_out[column]

    def _add(self, keys: _Keys) -> None:
        self._keys.append(keys)
        self.size += len(keys.bins)


def on_one_grid(tables: Sequence[Table]) -> Table:
    """One table, with each column's rows on the finest grid that has few enough bins, and equal slices merged."""
    keys = pl.concat(table.keys.cast(KEYS) for table in tables)  # type: ignore[arg-type]
    kinds, dropped, bins = (keys[name].to_numpy().copy() for name in ("kind", "dropped", "bin"))
    columns, texts = _numbered(keys["column"]), _numbered(keys["text"])
    by_column = np.argsort(columns, kind="stable")
    for own in np.split(by_column, np.flatnonzero(np.diff(columns[by_column])) + 1):
        if np.count_nonzero(np.bincount(texts[own])[1:]) > MOST_TEXTS or (kinds[own] == Kind.LEFT_OUT).any():
            kinds[own] = Kind.LEFT_OUT
        for kind in np.flatnonzero(np.bincount(kinds[own])[: Kind.TEXT]):
            alike = own[kinds[own] == kind]
            coarsest = dropped[alike].max()
            coarsest += bits_to_drop(bins[alike] >> (coarsest - dropped[alike]))
            bins[alike] >>= coarsest - dropped[alike]
            dropped[alike] = coarsest
    is_binned, is_text = kinds < Kind.TEXT, kinds == Kind.TEXT
    dropped, bins, index = dropped * is_binned, bins * is_binned, Index(4)
    targets = index.number(np.stack([columns, kinds, bins, texts * is_text]))
    text = keys["text"].set(pl.Series(~is_text), None) if is_text.any() else None
    keys = keys.with_columns(kind=kinds, dropped=dropped, bin=bins, text=text)
    return combine_into(tables, targets, keys[examples_of(targets, index.size)])


def _numbered(texts: pl.Series) -> Ints:
    """From 1, with 0 for null. Equal texts mostly come in runs, and only the runs are compared."""
    if not texts.count():
        return np.zeros(len(texts), dtype=np.int64)
    lengths, values = texts.rle().struct.unnest()
    return values.rank("dense").fill_null(0).to_numpy().astype(np.int64).repeat(lengths.to_numpy())

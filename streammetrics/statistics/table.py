"""Keys and named statistics. Merges, roll-ups and windows all mean: say where each row goes, then regroup."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Floats2, Ints
from streammetrics.keys.groups import Grouper
from streammetrics.keys.order import sort_order
from streammetrics.keys.values import stack
from streammetrics.resources.forks import refuse_lost_pools
from streammetrics.resources.threads import ordered_map, thread_count
from streammetrics.statistics import terms
from streammetrics.statistics.contract import Statistic
from streammetrics.statistics.packing import Packed
from streammetrics.statistics.sums import Sum

NO_KEYS = pl.DataFrame(height=1)
_WORTH_THREADS = 1 << 16  # cells


def lacking(name: str) -> str:
    """The statistic that counts the rows which another one has not seen. Where there are any, that one is unknown."""
    return f"lacking({name})"


@dataclass(frozen=True, slots=True)
class Table:
    keys: pl.DataFrame  # a row for each group; no columns, and one row, when there are no keys
    models: int
    statistics: Mapping[str, Statistic]  # each has cell group * models + model
    distinct: bool = True  # whether the keys are known to be canonical, and so distinct

    @property
    def height(self) -> int:
        return self.keys.height

    @property
    def nbytes(self) -> int:
        keys = int(self.keys.estimated_size()) if self.keys.width else 0
        held = self.statistics
        pieces = [held.pack, *held.others.values()] if isinstance(held, Packed) else held.values()
        return keys + sum(piece.nbytes for piece in pieces)

    def values(self, name: str) -> Floats2:
        """A sum or a maximum, by group and model."""
        statistic: Any = self.statistics[name]
        values: Floats2 = statistic.values.reshape(-1, self.models)
        return values

    def rows_scored(self) -> Floats2:
        """The output's n. Rows of weight zero count."""
        return self.values(terms.weighted_rows.name) + self.values(terms.weightless_rows.name)

    def only(self, names: Collection[str]) -> Table:
        kept = {*names, *map(lacking, names)}
        return replace(self, statistics={name: each for name, each in self.statistics.items() if name in kept})

    def regrouped(self, sources: Ints, targets: Ints, keys: pl.DataFrame) -> Table:
        """A row for each of `keys`, where row targets[i] takes in our row sources[i]."""
        sources, targets, size = self._cells(sources), self._cells(targets), keys.height * self.models
        statistics = _each(lambda parts: parts[0].regrouped(sources, targets, size), [self.statistics], size)
        return Table(keys, self.models, statistics)

    def take(self, rows: Ints) -> Table:
        """These rows, in this order."""
        keys = self.keys[rows] if self.keys.width else pl.DataFrame(height=len(rows))
        cells = self._cells(rows)
        return Table(keys, self.models, _each(lambda parts: parts[0].take(cells), [self.statistics], len(cells)))

    def rekeyed(self, keys: pl.DataFrame) -> Table:
        """Give each row a new key, and combine the rows that then share one."""
        targets, distinct = group([keys if keys.width else pl.DataFrame(height=self.height)])
        if distinct.height == self.height:
            return Table(distinct, self.models, self.statistics)
        return self.regrouped(np.arange(self.height), targets, distinct)

    def canonical(self) -> Table:
        """With one spelling of each key, and one row for it."""
        return self if self.distinct else self.rekeyed(self.keys)

    def split(self, key: str) -> dict[int, Table]:
        """A table for each value of an integer key, without that key."""
        column = self.keys.get_column(key).to_numpy()
        order = np.argsort(column, kind="stable")
        values, starts = np.unique(column[order], return_index=True)
        # Taken once in order, the statistics are compact, and each small piece is quick to cut from them.
        rest = replace(self, keys=self.keys.drop(key) if self.keys.width > 1 else pl.DataFrame(height=self.height))
        ordered, edges = rest.take(order), itertools.pairwise([*starts, self.height])
        return {value: ordered.take(np.arange(*edge)) for value, edge in zip(values.tolist(), edges, strict=True)}

    def windows(self, firsts: Ints) -> Table:
        """Row i becomes the combination of rows firsts[i] to i.

        A window is put together from spans of 1, 2, 4... rows, one for each bit of its length.
        """
        rows = np.arange(self.height)
        lengths, ends = rows - firsts + 1, rows.copy()  # `ends` are the last rows that are yet to be taken in
        spans, windows = self, self.regrouped(rows[:0], rows[:0], self.keys)
        for bit in range(int(lengths.max(initial=0)).bit_length()):
            if bit:
                half = 1 << (bit - 1)
                spans = spans._plus(spans, rows[:-half], rows[half:])
            wanting = np.flatnonzero(lengths >> bit & 1)
            windows = windows._plus(spans, ends[wanting], wanting)
            ends[wanting] -= 1 << bit
        return windows

    def _plus(self, other: Table, sources: Ints, targets: Ints) -> Table:
        """Our rows, of which targets[i] also takes in the other table's row sources[i]."""
        return _merged([self, other.take(sources)], np.append(np.arange(self.height), targets), self.keys)

    def _cells(self, rows: Ints) -> Ints:
        rows = np.ascontiguousarray(rows, dtype=np.int64)
        return rows if self.models == 1 else (rows[:, None] * self.models + np.arange(self.models)).ravel()


# A state's tables, by the name of their grouping.
Tables = dict[str, Table]
GROUPS, ALL_ROWS, SLICES = "groups", "all_rows", "slices"


def combine(tables: Sequence[Table]) -> Table:
    """One table with one row for each distinct key, and every statistic that any of them has."""
    tables = [table for table in _with_same_statistics(tables) if table.height] or tables[:1]
    if len(tables) == 1:
        return tables[0].canonical()
    targets, keys = group([table.keys for table in tables])
    return _merged(tables, None if keys.height == len(targets) else targets, keys)


def combine_into(tables: Sequence[Table], targets: Ints, keys: pl.DataFrame) -> Table:
    """As `combine`, where the caller says which of the keys each row goes to."""
    return _merged(_with_same_statistics(tables), targets, keys)


def canonical_tables(tables: Tables) -> Tables:
    return {name: table.canonical() for name, table in tables.items()}


def group(frames: Sequence[pl.DataFrame]) -> tuple[Ints, pl.DataFrame]:
    """The group number of each row of these keys, end to end, and the distinct keys in order of appearance."""
    if not frames[0].width:
        return np.zeros(sum(frame.height for frame in frames), dtype=np.int64), NO_KEYS
    refuse_lost_pools()
    grouper = Grouper(frames[0].width)
    columns = zip(*(frame.get_columns() for frame in frames), strict=True)
    return grouper.number([stack(pieces) for pieces in columns]), grouper.keys()


def group_in_order(frames: Sequence[pl.DataFrame]) -> tuple[Ints, pl.DataFrame]:
    """As `group`, with the distinct keys sorted."""
    groups, keys = group(frames)
    order, ranks = sort_order(keys), np.empty(keys.height, dtype=np.int64)
    ranks[order.to_numpy()] = np.arange(keys.height)
    return ranks[groups], keys[order]


def _merged(tables: Sequence[Table], targets: Ints | None, keys: pl.DataFrame) -> Table:
    """The tables' rows end to end, each of which goes to its target if there are any."""
    first = tables[0]
    size, cells = keys.height * first.models, None if targets is None else first._cells(targets)

    def merge(parts: Sequence[Statistic]) -> Statistic:
        return parts[0].stacked(parts) if cells is None else parts[0].merged(parts, cells, size)

    return Table(keys, first.models, _each(merge, [table.statistics for table in tables], size))


def _with_same_statistics(tables: Sequence[Table]) -> Sequence[Table]:
    """A table that lacks a statistic gets a blank one, and a count of the rows that this has not seen."""
    names = set(tables[0].statistics)
    if all(set(table.statistics) == names for table in tables[1:]):
        return tables
    samples = {name: statistic for table in tables for name, statistic in table.statistics.items()}
    counts = set(map(lacking, samples))
    filled = []
    for table in tables:
        rows = table.values(terms.weighted_rows.name).ravel()
        absent = sorted(samples.keys() - counts - table.statistics.keys()) if rows.any() else []
        filled.append({**table.statistics, **{lacking(name): Sum.of(rows) for name in absent}})
    samples = {name: statistic for statistics in filled for name, statistic in statistics.items()}
    for table, statistics in zip(tables, filled, strict=True):
        for name in samples.keys() - statistics.keys():
            statistics[name] = samples[name].blank(table.height * table.models)
    return [replace(table, statistics=statistics) for table, statistics in zip(tables, filled, strict=True)]


def _each(
    function: Callable[[Sequence[Any]], Any], by_table: Sequence[Mapping[str, Statistic]], cells: int
) -> Mapping[str, Statistic]:
    """For each name, the function of the tables' statistics of that name. Those that are packed alike go as one."""
    packed = [own for own in by_table if isinstance(own, Packed)]
    if len(packed) == len(by_table) and all(own.pack.packing == packed[0].pack.packing for own in packed):
        return Packed(function([own.pack for own in packed]), _each(function, [own.others for own in packed], cells))
    names, threads = list(by_table[0]), thread_count(None) if cells >= _WORTH_THREADS else 1
    results = ordered_map(function, ([own[name] for own in by_table] for name in names), threads)
    return dict(zip(names, results, strict=True))

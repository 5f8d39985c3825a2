"""Statistics while a scan is filling them. They become tables at its end."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints, OutFloats2, SmallInts2
from streammetrics.resources.threads import ordered_map
from streammetrics.statistics.collectors import BY_GROUP, OVER_ALL_ROWS, Collector, ModelRows
from streammetrics.statistics.contract import Statistic
from streammetrics.statistics.layout import NEWEST_TIME, Layout
from streammetrics.statistics.packing import Packed
from streammetrics.statistics.pending import flush_into, flush_pending, pending_width
from streammetrics.statistics.program import program_for
from streammetrics.statistics.scoring import NO_SLICES, ONE_GROUP, Runs, Target, aligned_zeros, by_row, score
from streammetrics.statistics.table import NO_KEYS, Table, group_in_order

_NO_ROWS = np.zeros((0, 0))
_NO_TARGET = Target(_NO_ROWS, _NO_ROWS)
_ROOMY = 1 << 15  # rows in a batch that is unlikely to be the only one


class Tally:
    """For one grouping, and one thread at a time. The caller numbers the groups."""

    def __init__(self, layout: Layout, models: int, keyed: bool, timed: bool = True) -> None:
        self._layout, self._program, self._keyed = layout, program_for(layout), keyed
        self._pending_width = pending_width(len(self._program.lanes), layout.joint)
        self.size = 0 if keyed else 1
        self._targets = [Target(_NO_ROWS, np.zeros((self.size, layout.width))) for _ in range(models)]
        names = [name for name in layout.collected if name in BY_GROUP and (timed or name != NEWEST_TIME)]
        self._collectors = {name: [BY_GROUP[name]() for _ in range(models)] for name in names}

    @property
    def group_bytes(self) -> int:
        """What each group takes, beside its collectors."""
        return 8 * len(self._targets) * (self._layout.width + self._pending_width)

    @property
    def nbytes(self) -> int:
        return self.size * self.group_bytes + sum(each.nbytes for own in self._collectors.values() for each in own)

    def grow(self, size: int, rows: int) -> None:
        """Make room for this many groups, ahead of a batch of this many rows."""
        if size > len(self._targets[0].table):
            # Pages of zeros cost no memory until they are written, so there is room to spare.
            room = 4 * size if self.size or rows >= _ROOMY else size
            for model, (pending, table) in enumerate(self._targets):
                self._targets[model] = Target(
                    _grown(pending[: self.size], room, self._pending_width),
                    _grown(table[: self.size], room, self._layout.width),
                )
        self.size = size

    def add(
        self,
        models: Sequence[ModelRows],
        groups: Ints | Runs = ONE_GROUP,
        slices: tuple[Tally, SmallInts2] | None = None,
    ) -> bool:
        """`slices` are more groupings, which share the work on each row, and each row's group in each.

        Returns False if a row holds a wrong value; the tally is then spoilt.
        """
        other, others = slices or (None, NO_SLICES)
        for model, rows in enumerate(models):
            also = other._targets[model] if other else _NO_TARGET
            if not score(
                self._program, rows.y, rows.p, rows.w, rows.inputs, groups, self._targets[model], others, also
            ):
                return False
            self._collect(model, rows, groups)
            if other and other._collectors:
                for column in others:
                    other._collect(model, rows, column.astype(np.int64))
        return True

    def table(self, keys: pl.DataFrame = NO_KEYS) -> Table:
        """The tally takes no more rows after this. The keys need not be canonical."""
        program, models = self._program, len(self._targets)
        by_model = []
        while self._targets:
            pending, table = self._targets.pop(0)
            by_model.append(table[: self.size])
            if self._keyed and self.size:
                flush_pending(pending, program.terms, program.lanes, program.joint, by_model[-1])
        cells = by_model[0] if models == 1 else np.stack(by_model, axis=1).reshape(-1, self._layout.width)
        statistics = Packed.filled(self._layout, cells, _collected(self._collectors, self.size))
        return Table(keys, models, statistics, distinct=not self._keyed)

    @staticmethod
    def one_table(tallies: Sequence[Tally], keys: Sequence[pl.DataFrame], threads: int) -> Table:
        """Of keyed tallies, which take no more rows. It is sorted, so that a result need not hold it again."""
        layout, models = tallies[0]._layout, len(tallies[0]._targets)
        groups, distinct = group_in_order(keys)
        cell_of = groups[:, None] * models + np.arange(models)
        cells, start = aligned_zeros(distinct.height * models, layout.width), 0
        for tally in tallies:
            for targets in cell_of[start : start + tally.size].T:
                tally._empty_first_model(np.ascontiguousarray(targets), cells, threads)
            start += tally.size
        collected = [_collected(own._collectors, own.size) for own in tallies]
        merged = {
            name: first.merged([own[name] for own in collected], cell_of.ravel(), len(cells))
            for name, first in collected[0].items()
        }
        return Table(distinct, models, Packed.filled(layout, cells, merged))

    def _empty_first_model(self, targets: Ints, cells: OutFloats2, threads: int) -> None:
        """Add each group to its target among the cells, of which each thread takes a range."""
        program, (pending, table) = self._program, self._targets.pop(0)
        shares = threads if len(targets) >= _ROOMY else 1
        owners = targets * shares // len(cells)

        def flush(share: int) -> None:
            groups = np.flatnonzero(owners == share)
            groups = groups[targets[groups].argsort()]
            flush_into(pending, table, program.terms, program.lanes, program.joint, groups, targets[groups], cells)

        list(ordered_map(flush, range(shares), shares))

    def _collect(self, model: int, rows: ModelRows, groups: Ints | Runs) -> None:
        for name, collectors in self._collectors.items():
            if not isinstance(groups, Runs):
                collectors[model].add(rows, groups, self.size)
            elif name == NEWEST_TIME:
                collectors[model].add(rows.last_scored(groups.starts), groups.groups, self.size)
            else:
                collectors[model].add(rows, by_row(groups.groups, groups.starts, len(rows.y)), self.size)


class OverallTally:
    """The statistics that are kept only over all rows."""

    def __init__(self, layout: Layout, models: int) -> None:
        self._models = models
        names = [name for name in layout.collected if name in OVER_ALL_ROWS]
        self._collectors = {name: [OVER_ALL_ROWS[name]() for _ in range(models)] for name in names}

    def add(self, models: Sequence[ModelRows]) -> None:
        for collectors in self._collectors.values():
            for collector, rows in zip(collectors, models, strict=True):
                collector.add(rows if rows.points is None else rows._replace(p=rows.points), ONE_GROUP, 1)

    def table(self) -> Table:
        return Table(NO_KEYS, self._models, _collected(self._collectors, 1))


def empty_table(layout: Layout, models: int, key_names: Sequence[str], timed: bool = True) -> Table:
    """What a tally gives for no rows, but with no loops to compile."""
    keys = pl.DataFrame(schema=dict.fromkeys(key_names, pl.Null)) if key_names else NO_KEYS
    size = keys.height * models
    names = [name for name in layout.collected if name in BY_GROUP and (timed or name != NEWEST_TIME)]
    collected = {name: BY_GROUP[name]().statistic(0).blank(size) for name in names}
    return Table(keys, models, Packed.filled(layout, np.zeros((size, layout.width)), collected))


def _collected(collectors: Mapping[str, list[Collector]], groups: int) -> dict[str, Statistic]:
    found = {}
    for name, own in collectors.items():
        parts = [collector.statistic(groups) for collector in own]
        if len(parts) == 1:
            found[name] = parts[0]
            continue
        # Stacked, they stand model by model, and cells go group by group.
        cells = np.arange(groups * len(parts))
        found[name] = parts[0].stacked(parts).regrouped(cells.reshape(len(parts), -1).T.ravel(), cells, len(cells))
    return found


def _grown(rows: OutFloats2, height: int, width: int) -> OutFloats2:
    grown = aligned_zeros(height, width)
    if rows.any():
        grown[: len(rows)] = rows
    return grown

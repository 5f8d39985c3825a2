"""A Parquet file's wanted row groups, in runs that are each one batch, or else one large row group."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from streammetrics.sources.batch import BATCH_ROWS, FULL_BATCHES, SMALL_ROWS, are_worth_doubling, rows_that_fit
from streammetrics.sources.columnar import Span
from streammetrics.sources.footers import Footer
from streammetrics.sources.row_groups import Selector

_MOST_POSTPONED = 3 << 24  # values, on all threads together. Each leaves four bytes behind while its batch is scored.


class Run(NamedTuple):
    """Neighbouring row groups that are read in one way."""

    groups: range
    start: int  # the number of its first row, from 0
    rows: int
    most_rows: int  # that fit in a batch
    constants: dict[str, pl.Series]
    passes_where: bool
    postponed: frozenset[str] = frozenset()  # the columns without which a wide row group is one batch

    def takes(self, other: Run) -> bool:
        """Whether the other comes next and is read in the same way, and this has room for it."""
        if self.groups.stop != other.groups.start or self.passes_where != other.passes_where:
            return False
        has_room = self.rows + other.rows <= min(self.most_rows, other.most_rows)
        return has_room and _are_alike(self.constants, other.constants)

    def joined(self, other: Run) -> Run:
        groups = range(self.groups.start, other.groups.stop)
        return self._replace(groups=groups, rows=self.rows + other.rows, most_rows=min(self.most_rows, other.most_rows))

    @property
    def batch_rows(self) -> int:
        """So that the batches of a large row group are of one size."""
        return math.ceil(self.rows / math.ceil(self.rows / self.most_rows))


def runs_of(footer: Footer, selector: Selector, threads: int, on_skip: Callable[[Span], None]) -> Iterator[Run]:
    starts = list(itertools.accumulate(footer.counts, initial=0))
    held: Run | None = None
    crowding = math.ceil(threads / FULL_BATCHES)
    most_rows = 2 * BATCH_ROWS if are_worth_doubling(starts[-1] / BATCH_ROWS, threads) else BATCH_ROWS
    for group in footer.groups():
        start, rows = starts[group], footer.counts[group]
        bounds = selector.bounds(footer, group)
        if not selector.may_keep(bounds):
            on_skip(Span(footer.number, footer.file, start, rows))
            continue
        is_large = rows >= SMALL_ROWS  # alone, a small row group would make too small a batch
        values = selector.values(footer, group)
        fitting = rows_that_fit(rows, crowding * values) if rows else BATCH_ROWS
        run = Run(
            range(group, group + 1),
            start,
            rows,
            most_rows=min(most_rows, fitting),
            constants=selector.constants(footer, group) if is_large else {},
            passes_where=is_large and selector.keeps_all(bounds),
        )
        # Threads cannot share a row group that is one batch, so there must be one for each.
        if fitting < rows <= min(most_rows, starts[-1] // threads):
            postponed = selector.postponable.difference(run.constants)
            values_later = rows * len(postponed)
            rest_fits = rows <= rows_that_fit(rows, crowding * (values - values_later))
            if rest_fits and threads * values_later <= _MOST_POSTPONED:
                run = run._replace(postponed=postponed)  # it is over its `most_rows`, and so joins no other
        if held and held.takes(run):
            run = held.joined(run)
        elif held:
            yield held
        held = run
    if held:
        yield held


def _are_alike(one: dict[str, pl.Series], other: dict[str, pl.Series]) -> bool:
    return one.keys() == other.keys() and all(one[name].equals(other[name]) for name in one)

"""A Parquet file's wanted row groups, in runs that are each enough for a few batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from streammetrics.sources.batch import BATCH_ROWS, SMALL_ROWS, rows_that_fit
from streammetrics.sources.columnar import Span
from streammetrics.sources.footers import Footer
from streammetrics.sources.row_groups import Selector

DECODED_ROWS = BATCH_ROWS // 2  # in a batch, at the most
_BATCHES = 3  # after which a run takes no more row groups


class Run(NamedTuple):
    """Neighbouring row groups that are read in one way."""

    groups: range
    start: int  # the number of its first row, from 0
    batch_rows: int
    constants: dict[str, pl.Series]
    passes_where: bool

    def takes(self, other: Run) -> bool:
        """Whether the other comes next and is read in the same way, and this has room for it."""
        if self.groups.stop != other.groups.start or self.passes_where != other.passes_where:
            return False
        has_room = other.start - self.start < _BATCHES * min(self.batch_rows, other.batch_rows)
        return has_room and _are_alike(self.constants, other.constants)

    def joined(self, other: Run) -> Run:
        groups = range(self.groups.start, other.groups.stop)
        return self._replace(groups=groups, batch_rows=min(self.batch_rows, other.batch_rows))


def runs_of(footer: Footer, selector: Selector, on_skip: Callable[[Span], None]) -> Iterator[Run]:
    starts = list(itertools.accumulate(footer.counts, initial=0))
    held: Run | None = None
    for group in footer.groups():
        start, rows = starts[group], footer.counts[group]
        bounds = selector.bounds(footer, group)
        if not selector.may_keep(bounds):
            on_skip(Span(footer.number, footer.file, start, rows))
            continue
        is_large = rows >= SMALL_ROWS  # alone, a small row group would make too small a batch
        fitting = rows_that_fit(rows, selector.values(footer, group)) if rows else DECODED_ROWS
        run = Run(
            range(group, group + 1),
            start,
            batch_rows=min(DECODED_ROWS, fitting),
            constants=selector.constants(footer, group) if is_large else {},
            passes_where=is_large and selector.keeps_all(bounds),
        )
        if held and held.takes(run):
            run = held.joined(run)
        elif held:
            yield held
        held = run
    if held:
        yield held


def _are_alike(one: dict[str, pl.Series], other: dict[str, pl.Series]) -> bool:
    return one.keys() == other.keys() and all(one[name].equals(other[name]) for name in one)

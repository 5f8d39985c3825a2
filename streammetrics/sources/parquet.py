"""Parquet files, as pieces that the scoring threads open and decode for themselves.

Rows are then scored while they are still in the core's cache, and a thread holds only one batch.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streammetrics.options import Reading
from streammetrics.resources.threads import REQUESTS, ordered_map, thread_count
from streammetrics.sources.batch import (
    BATCH_ROWS,
    BATCH_VALUES,
    ROW_BITS,
    SMALL_ROWS,
    Batch,
    Piece,
    Stretches,
)
from streammetrics.sources.columnar import FrameMaker, Span, read_with_polars
from streammetrics.sources.files import File
from streammetrics.sources.footers import Footer, is_small, read_footer, read_small_footers
from streammetrics.sources.nulls import with_nan_for_null
from streammetrics.sources.request import Request
from streammetrics.sources.row_groups import Selector
from streammetrics.sources.runs import Run, runs_of

_BUNDLE_BYTES = 1 << 22  # of small files in a piece
_WORTH_CODING = 1000  # rows from which hashing a small file's keys costs more than opening it again for their codes
_OPENING = 1 << 14  # what it costs to open a file, in bytes that could have been decoded instead


def read_parquet_files(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    """A piece is some row groups of a large file, or several small files."""
    threads = thread_count(reading.threads)
    decoder, is_remote = _Decoder(places, request, threads, len(files)), bool(files[0][1].filesystem)
    for small, neighbours in itertools.groupby(files, lambda item: is_small(item[1])):
        run = list(neighbours)
        if small and not is_remote:
            for bundle in _bundles(run, lambda item: item[1]):
                yield decoder.whole_files(read_small_footers(bundle))
            continue
        footers = ordered_map(lambda item: read_footer(*item), run, REQUESTS if is_remote else 1)
        if small:
            yield from map(decoder.whole_files, _bundles(footers, lambda footer: footer.file))
            continue
        yield from itertools.chain.from_iterable(map(decoder.pieces, footers))


def _bundles[T](items: Iterable[T], file_of: Callable[[T], File]) -> Iterator[list[T]]:
    bundle, cost = [], 0
    for item in items:
        bundle.append(item)
        cost += (file_of(item).size or 0) + _OPENING
        if cost >= _BUNDLE_BYTES:
            yield bundle
            bundle, cost = [], 0
    if bundle:
        yield bundle


@dataclass
class _Alike:
    """Neighbouring small files that make one batch, or with no selector, a file that is read on its own."""

    selector: Selector | None
    coded: list[int] = field(default_factory=list)  # the leaves that stay dictionary codes
    footers: list[Footer] = field(default_factory=list)
    rows: int = 0
    values: int = 0


class _Decoder:
    def __init__(self, places: Sequence[str], request: Request, threads: int, files: int) -> None:
        self._places, self._request, self._threads, self._files = places, request, threads, files
        self._frames = FrameMaker(request)
        self._latest: Selector | None = None

    def pieces(self, footer: Footer) -> Iterator[Piece]:
        if footer.reader is None:
            yield read_with_polars(pl.scan_parquet, footer.number, footer.file, self._places, self._request)
        elif any(footer.counts):
            selector = self._selector(footer, self._latest)
            runs = runs_of(footer, selector, self._threads, self._skip)
            yield from (self._row_groups(footer, selector, run) for run in runs if run.rows)

    def whole_files(self, footers: Iterable[Footer]) -> Iterator[Batch]:
        """Small files of one schema are joined, since each batch has a fixed cost."""
        for alike in self._sets_of(footers):
            if (selector := alike.selector) is None:
                yield from itertools.chain.from_iterable(self.pieces(alike.footers[0]))
                continue
            spans = [Span(footer.number, footer.file, 0, sum(footer.counts)) for footer in alike.footers]
            table = _joined([footer.read_whole(selector.all_leaves, alike.coded) for footer in alike.footers])
            yield from _undeleted(self._batch(selector, table, spans), spans)

    def _sets_of(self, footers: Iterable[Footer]) -> list[_Alike]:
        """Without the files that `where` rules out."""
        sets: list[_Alike] = []
        last = _Alike(None)
        for footer in footers:
            rows = sum(footer.counts)
            own = self._selector(footer, last.selector or self._latest) if 0 < rows < SMALL_ROWS else None
            values = sum(own.values(footer, group) for group in footer.groups()) if own else 0
            if own is None or values > BATCH_VALUES:
                sets.append(last := _Alike(None, footers=[footer]))
                continue
            if self._request.where and not any(own.may_keep(own.bounds(footer, group)) for group in footer.groups()):
                self._skip(Span(footer.number, footer.file, 0, rows))
                continue
            coded = own.dictionaries(footer, 0) if rows >= _WORTH_CODING else []
            is_full = last.rows >= BATCH_ROWS // 2 or last.values + values > BATCH_VALUES
            if own is not last.selector or coded != last.coded or is_full:
                sets.append(last := _Alike(own, coded))
            last.footers.append(footer)
            last.rows, last.values = last.rows + rows, last.values + values
        return sets

    def _selector(self, footer: Footer, likely: Selector | None) -> Selector:
        """Neighbouring files mostly have one schema, which is then studied once."""
        if likely is None or not likely.suits(footer):
            likely = self._latest = Selector(footer, self._request)
        return likely

    def _row_groups(self, footer: Footer, selector: Selector, run: Run) -> Iterator[Batch]:
        constants, start = run.constants, run.start
        unread = {*run.postponed, *(self._request.where_only if run.passes_where else ())}
        postponed = functools.partial(self._one_by_one, footer, selector, run)
        # Where row groups are too few for the threads, pyarrow's take a column each, unless those would be too many.
        has_idle_threads = self._files * len(footer.counts) < self._threads
        by_column = has_idle_threads and min(len(selector.all_leaves), pa.cpu_count()) <= self._threads
        with footer.opened(selector.dictionaries(footer, run.groups.start)) as reader:

            def decoded(left_out: Collection[str]) -> Any:
                leaves = selector.leaves({*left_out, *unread})
                # Batches would end wherever a dictionary does, and postponed columns have all the run's rows.
                if len(run.groups) > 1 or run.postponed:
                    return [_joined([reader.read_row_groups(list(run.groups), leaves, use_threads=by_column)])]
                return reader.iter_batches(run.batch_rows, list(run.groups), leaves, use_threads=by_column)

            reads = decoded(constants)
            if not self._request.times.isdisjoint(constants):
                reads = list(reads)
                if any(map(_has_gaps, reads)):  # so the row with the latest time may not be scored
                    constants = {name: value for name, value in constants.items() if name not in self._request.times}
                    reads = decoded(constants)
            for read in reads:
                spans = [Span(footer.number, footer.file, start, read.num_rows)]
                batch = self._batch(selector, read, spans, constants, unread)
                yield from _undeleted(replace(batch, passes_where=run.passes_where, postponed=postponed), spans)
                start += read.num_rows

    def _one_by_one(self, footer: Footer, selector: Selector, run: Run, names: Sequence[str]) -> Iterator[pl.Series]:
        """A run's postponed columns. They have a reader of their own, since the run's may be closed by now."""
        [group], span = run.groups, Span(footer.number, footer.file, run.start, run.rows)
        with footer.opened(selector.dictionaries(footer, group)) as reader:
            for name in names:
                read = reader.read_row_group(group, selector.leaves_of[name], use_threads=False)
                yield self._frames.column(selector.projection, read, span, name)

    def _batch(
        self,
        selector: Selector,
        read: Any,
        spans: list[Span],
        constants: Mapping[str, pl.Series] = {},
        unread: Collection[str] = (),
    ) -> Batch:
        read = with_nan_for_null(read, selector.floats)
        return Batch(self._frames.of(selector.projection, read, spans, constants, unread), self._places, _origin(spans))

    def _skip(self, span: Span) -> None:
        deleted = int(_deleted_in(span).sum()) if span.file.deleted else 0
        self._request.on_skip([span.number], span.rows - deleted)


def _joined(tables: list[Any]) -> Any:
    """Each column of numbers in one chunk. Joining dictionaries would trust codes that are not yet checked."""
    if not tables[0].num_columns:
        return pa.table({"": pa.nulls(sum(table.num_rows for table in tables))})
    table = pa.concat_tables(tables)
    for i, column in enumerate(table.schema):
        if pa.types.is_primitive(column.type) and table.column(i).num_chunks > 1:
            table = table.set_column(i, column, table.column(i).combine_chunks())
    return table


def _origin(spans: list[Span]) -> int | Stretches:
    firsts = [(span.number << ROW_BITS) + span.start + 1 for span in spans]
    return firsts[0] if len(spans) == 1 else Stretches(firsts, [span.rows for span in spans])


def _undeleted(batch: Batch, spans: list[Span]) -> Iterator[Batch]:
    """What was read from these spans, without the deleted rows. Nothing, if all are deleted."""
    if any(span.file.deleted for span in spans):
        batch = batch.filter(pl.Series(~np.concatenate([_deleted_in(span) for span in spans])))
    if batch.frame.height:
        yield batch


def _deleted_in(span: Span) -> NDArray[np.bool_]:
    deleted = span.file.deleted
    return deleted.mask(span.start, span.rows) if deleted else np.zeros(span.rows, dtype=bool)


def _has_gaps(read: Any) -> bool:
    """Whether any value is null or NaN. Statistics do not count NaN, but it is the minimum of whatever holds it."""
    return any(
        column.null_count or (pa.types.is_floating(column.type) and np.isnan(np.from_dlpack(column).min()))
        for batch in pa.table(read).to_batches()
        for column in batch.columns
    )

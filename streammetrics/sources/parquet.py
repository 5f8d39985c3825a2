"""Parquet files, as pieces that the scoring threads open and decode for themselves.

Rows are then scored while they are still in the core's cache, and a thread holds only one batch.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streammetrics.options import Reading
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources.batch import BATCH_ROWS, ROW_BITS, SMALL_ROWS, Batch, Piece, as_pieces
from streammetrics.sources.columnar import FrameMaker, Span, read_with_polars
from streammetrics.sources.files import File
from streammetrics.sources.footers import Footer, is_small, read_footer
from streammetrics.sources.request import Request
from streammetrics.sources.row_groups import Selector

T = TypeVar("T")

_BATCH_ROWS = BATCH_ROWS // 2
_BUNDLE_BYTES = 1 << 22  # of small files in a piece
_WORTH_CODING = 1000  # rows from which hashing a small file's keys costs more than opening it again for their codes
_OPENING = 1 << 14  # what it costs to open a file, in bytes that could have been decoded instead


def read_parquet_files(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    """A piece is some row groups of a large file, or several small files."""
    decoder, is_remote = _Decoder(places, request), bool(files[0][1].filesystem)
    for small, run in itertools.groupby(files, lambda item: is_small(item[1])):
        if small and not is_remote:
            for bundle in _bundles(run, lambda item: item[1]):
                yield decoder.whole_files(itertools.starmap(read_footer, bundle))
            continue
        footers = ordered_map(lambda item: read_footer(*item), run, REQUESTS if is_remote else 1)
        if small:
            yield from map(decoder.whole_files, _bundles(footers, lambda footer: footer.file))
            continue
        for footer in footers:
            pieces = decoder.pieces(footer)
            # A lone piece would keep one thread busy, so this thread decodes and the others score.
            yield from as_pieces(pieces[0]) if len(files) == len(pieces) == 1 else pieces


def _bundles(items: Iterable[T], file_of: Callable[[T], File]) -> Iterator[list[T]]:
    bundle, cost = [], 0
    for item in items:
        bundle.append(item)
        cost += (file_of(item).size or 0) + _OPENING
        if cost >= _BUNDLE_BYTES:
            yield bundle
            bundle, cost = [], 0
    if bundle:
        yield bundle


class _Run(NamedTuple):
    """Neighbouring row groups that are read in one way."""

    groups: range
    start: int  # the number of its first row, from 0
    constants: dict[str, pl.Series]


class _Decoder:
    def __init__(self, places: Sequence[str], request: Request) -> None:
        self._places, self._request = places, request
        self._frames = FrameMaker(request)
        self._latest: Selector | None = None

    def pieces(self, footer: Footer) -> list[Piece]:
        """The row groups that are wanted, in runs that are each enough for a few batches."""
        if footer.reader is None:
            return [read_with_polars(pl.scan_parquet, footer.number, footer.file, self._places, self._request)]
        if not any(footer.counts):
            return []
        selector = self._selector(footer, self._latest)
        starts = list(itertools.accumulate(footer.counts, initial=0))
        runs: list[_Run] = []
        for group in footer.groups():
            start, rows = starts[group], footer.counts[group]
            if not selector.may_keep(footer, group):
                self._skip(Span(footer.number, footer.file, start, rows))
                continue
            # Alone, a small row group would make too small a batch.
            constants = selector.constants(footer, group) if rows >= SMALL_ROWS else {}
            last = runs[-1] if runs and runs[-1].groups.stop == group else None
            if last and _are_alike(last.constants, constants) and start - last.start < 3 * _BATCH_ROWS:
                runs[-1] = last._replace(groups=range(last.groups.start, group + 1))
            else:
                runs.append(_Run(range(group, group + 1), start, constants))
        return [self._row_groups(footer, selector, run) for run in runs]

    def whole_files(self, footers: Iterable[Footer]) -> Iterator[Batch]:
        """Small files of one schema are joined, since each batch has a fixed cost."""
        selector, coded = self._latest, list[int]()
        columns: list[list[Any]] = []  # of each file
        spans: list[Span] = []
        held = 0
        for footer in footers:
            rows = sum(footer.counts)
            own = self._selector(footer, selector) if 0 < rows < SMALL_ROWS else None
            own_coded = own.dictionaries(footer, 0) if own and rows >= _WORTH_CODING else []
            if selector and spans and (own is not selector or own_coded != coded or held >= _BATCH_ROWS):
                yield from self._batch(selector, _joined(selector.fields, columns, held), spans)
                columns, spans, held = [], [], 0
            if own is None:
                yield from itertools.chain.from_iterable(self.pieces(footer))
                continue
            selector, coded, span = own, own_coded, Span(footer.number, footer.file, 0, rows)
            if self._request.where and not any(selector.may_keep(footer, group) for group in footer.groups()):
                self._skip(span)
                continue
            columns.append(footer.read_columns(selector.fields.values(), coded))
            spans.append(span)
            held += rows
        if selector and spans:
            yield from self._batch(selector, _joined(selector.fields, columns, held), spans)

    def _selector(self, footer: Footer, likely: Selector | None) -> Selector:
        """Neighbouring files mostly have one schema, which is then studied once."""
        if likely is None or not likely.suits(footer):
            likely = self._latest = Selector(footer, self._request)
        return likely

    def _row_groups(self, footer: Footer, selector: Selector, run: _Run) -> Iterator[Batch]:
        constants, start = run.constants, run.start
        with footer.opened(selector.dictionaries(footer, run.groups.start)) as reader:

            def decoded(left_out: Collection[str]) -> Any:
                leaves = selector.leaves(left_out)
                return reader.iter_batches(_BATCH_ROWS, list(run.groups), leaves, use_threads=False)

            reads = decoded(constants)
            if not self._request.times.isdisjoint(constants):
                reads = list(reads)
                if any(map(_has_gaps, reads)):  # so the row with the latest time may not be scored
                    constants = {name: value for name, value in constants.items() if name not in self._request.times}
                    reads = decoded(constants)
            for read in reads:
                yield from self._batch(
                    selector, read, [Span(footer.number, footer.file, start, read.num_rows)], constants
                )
                start += read.num_rows

    def _batch(
        self, selector: Selector, read: Any, spans: list[Span], constants: Mapping[str, pl.Series] = {}
    ) -> Iterator[Batch]:
        """What was read from these spans, without the deleted rows. Nothing, if all are deleted."""
        batch = Batch(self._frames.of(selector.projection, read, spans, constants), self._places, _origin(spans))
        if any(span.file.deleted for span in spans):
            batch = batch.filter(pl.Series(~np.concatenate([_deleted_in(span) for span in spans])))
        if batch.frame.height:
            yield batch

    def _skip(self, span: Span) -> None:
        deleted = int(_deleted_in(span).sum()) if span.file.deleted else 0
        self._request.on_skip([span.number], span.rows - deleted)


def _are_alike(one: dict[str, pl.Series], other: dict[str, pl.Series]) -> bool:
    return one.keys() == other.keys() and all(one[name].equals(other[name]) for name in one)


def _joined(names: Iterable[str], files: list[list[Any]], rows: int) -> Any:
    """The columns of several files as one table."""
    table = {}
    for name, columns in zip(names, zip(*files, strict=True), strict=True):
        chunked = pa.chunked_array([chunk for column in columns for chunk in column.chunks])
        table[name] = chunked.combine_chunks() if pa.types.is_primitive(chunked.type) else chunked
    return pa.table(table) if table else pa.table({"": pa.nulls(rows)})


def _origin(spans: list[Span]) -> int | NDArray[np.int64]:
    firsts = [(span.number << ROW_BITS) + span.start + 1 for span in spans]
    if len(spans) == 1:
        return firsts[0]
    counts = np.array([span.rows for span in spans])
    rows_before = counts.cumsum() - counts
    positions: NDArray[np.int64] = np.repeat(firsts - rows_before, counts)
    positions += np.arange(len(positions))
    return positions


def _deleted_in(span: Span) -> NDArray[np.bool_]:
    deleted = span.file.deleted
    return deleted.mask(span.start, span.rows) if deleted else np.zeros(span.rows, dtype=bool)


def _has_gaps(read: Any) -> bool:
    """Whether any value is null or NaN. Statistics do not count NaN, but it is the minimum of whatever holds it."""
    return any(
        column.null_count or (pa.types.is_floating(column.type) and np.isnan(np.from_dlpack(column).min()))
        for column in read.columns
    )

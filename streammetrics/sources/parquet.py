"""Parquet files, as pieces that the scoring threads open and decode for themselves.

Rows are then scored while they are still in the core's cache, and a thread holds only one batch.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streammetrics.options import Reading
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources.batch import BATCH_ROWS, ROW_BITS, SMALL_ROWS, Batch, Piece, as_pieces
from streammetrics.sources.columnar import FrameMaker, read_with_polars
from streammetrics.sources.files import File
from streammetrics.sources.footers import Footer, is_small, read_footer
from streammetrics.sources.request import Request
from streammetrics.sources.row_groups import Selector

T = TypeVar("T")

_BATCH_ROWS = BATCH_ROWS // 2
_BUNDLE_BYTES = 1 << 22  # of small files in a piece
_OPENING = 1 << 14  # what it costs to open a file, in bytes that could have been decoded instead


class _Held(NamedTuple):
    """The rows of a small file, which wait for others to fill a batch."""

    footer: Footer
    rows: int
    columns: list[Any]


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


class _Decoder:
    def __init__(self, places: Sequence[str], request: Request) -> None:
        self._places, self._request = places, request
        self._frames = FrameMaker(request)
        self._latest: Selector | None = None

    def pieces(self, footer: Footer) -> list[Piece]:
        """Runs of the row groups that are wanted, each enough for a few batches."""
        if footer.reader is None:
            return [read_with_polars(pl.scan_parquet, footer.number, footer.file, self._places, self._request)]
        if not any(footer.counts):
            return []
        selector = self._selector(footer)
        starts = list(itertools.accumulate(footer.counts, initial=0))
        runs: list[tuple[range, dict[str, Any]]] = []
        for group in footer.groups():
            if not selector.may_keep(footer, group):
                self._skip(footer, starts[group], footer.counts[group])
                continue
            # Alone, a small row group would make too small a batch.
            constants = selector.constants(footer, group) if footer.counts[group] >= SMALL_ROWS else {}
            last, alike = runs[-1] if runs else (range(0), None)
            if last.stop == group and alike == constants and starts[group] - starts[last.start] < 3 * _BATCH_ROWS:
                runs[-1] = range(last.start, group + 1), constants
            else:
                runs.append((range(group, group + 1), constants))
        return [
            self._row_groups(footer, selector, groups, starts[groups.start], constants) for groups, constants in runs
        ]

    def whole_files(self, footers: Iterable[Footer]) -> Iterator[Batch]:
        """Small files of one schema are joined, since each batch has a fixed cost."""
        held: list[_Held] = []
        selector, rows = None, 0
        for footer in footers:
            has_few_rows = 0 < sum(footer.counts) < SMALL_ROWS
            own = self._selector(footer, selector) if has_few_rows else None
            if held and selector and (own is not selector or rows >= _BATCH_ROWS):
                yield from self._joined(held, selector)
                held, rows = [], 0
            selector = own
            if selector is None:
                yield from itertools.chain.from_iterable(self.pieces(footer))
            elif any(selector.may_keep(footer, group) for group in footer.groups()):
                with footer.file.blamed():
                    read = footer.reader.read_all(selector.leaves(), use_threads=False)
                    held.append(_Held(footer, read.num_rows, selector.projection.columns(read, footer.file, 0)))
                rows += read.num_rows
            else:
                self._skip(footer, 0, sum(footer.counts))
        if held and selector:
            yield from self._joined(held, selector)

    def _selector(self, footer: Footer, likely: Selector | None = None) -> Selector:
        """Neighbouring files mostly have one schema, which is then studied once."""
        selector = likely or self._latest
        if selector is None or not selector.suits(footer):
            selector = self._latest = Selector(footer, self._request)
        return selector

    def _row_groups(
        self, footer: Footer, selector: Selector, groups: range, start: int, constants: dict[str, Any]
    ) -> Iterator[Batch]:
        file, projection = footer.file, selector.projection
        with footer.opened(selector.dictionaries(footer, groups.start)) as reader:
            for read in reader.iter_batches(_BATCH_ROWS, list(groups), selector.leaves(constants), use_threads=False):
                columns = projection.columns(read, file, start, constants)
                frame = self._frames.of(dict(zip(projection.origins, columns, strict=True)), read.num_rows, file)
                batch = Batch(frame, self._places, (footer.number << ROW_BITS) + start + 1)
                yield from _without(batch, file.deleted.mask(start, read.num_rows) if file.deleted else None)
                start += read.num_rows

    def _joined(self, held: list[_Held], selector: Selector) -> Iterator[Batch]:
        columns = {}
        for i, name in enumerate(selector.projection.origins):
            chunks = [chunk for item in held for chunk in getattr(item.columns[i], "chunks", [item.columns[i]])]
            columns[name] = pa.chunked_array(chunks)
        counts = np.array([item.rows for item in held])
        firsts = np.array([(item.footer.number << ROW_BITS) + 1 for item in held])
        rows = int(counts.sum())
        positions = np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(rows)
        batch = Batch(self._frames.of(columns, rows, held[0].footer.file), self._places, positions)
        deleted = None
        if any(item.footer.file.deleted for item in held):
            deleted = np.concatenate([_deleted_among(item.footer.file, 0, item.rows) for item in held])
        return _without(batch, deleted)

    def _skip(self, footer: Footer, start: int, rows: int) -> None:
        if footer.file.deleted:
            rows -= int(footer.file.deleted.mask(start, rows).sum())
        self._request.on_skip([footer.number], rows)


def _deleted_among(file: File, start: int, rows: int) -> NDArray[np.bool_]:
    return file.deleted.mask(start, rows) if file.deleted else np.zeros(rows, dtype=bool)


def _without(batch: Batch, deleted: NDArray[np.bool_] | None) -> Iterator[Batch]:
    if deleted is None or not deleted.any():
        yield batch
    elif not deleted.all():
        yield batch.filter(pl.Series(~deleted))

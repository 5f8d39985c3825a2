"""Parquet files, as pieces that the scoring threads decode for themselves.

Rows are then scored while they are still in the core's cache, and a thread holds only one batch.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streammetrics.errors import InputError, reason
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources.batch import BATCH_ROWS, ROW_BITS, SMALL_ROWS, Batch, Piece, as_pieces
from streammetrics.sources.conversions import from_arrow, with_codes_checked
from streammetrics.sources.files import File
from streammetrics.sources.frames import LIBRARY_ERRORS
from streammetrics.sources.request import Request

_BATCH_ROWS = BATCH_ROWS // 2
_SMALL_OBJECT = 1 << 23  # bytes up to which a remote file is fetched whole, and ahead of time
_SMALL_FILE = 1 << 16  # the same for a local one
_MOST_HELD = 1 << 24  # bytes of such files in a piece


class Footer(NamedTuple):
    number: int
    file: File
    metadata: Any
    paths: list[list[str]]  # of the leaf columns
    counts: list[int]  # of the rows in each row group
    content: Any  # of a small file

    def groups(self) -> range:
        return self.file.row_groups or range(len(self.counts))

    def is_small(self) -> bool:
        return self.metadata.num_rows < SMALL_ROWS and self.file.row_groups is None


class _Columns(NamedTuple):
    """Where a request's columns are in a schema, which stores a nested column as several leaves."""

    leaves: list[int]
    dictionaries: list[int]  # the leaves of keys that are best left coded
    among_read: dict[str, int]


def read_footer(number: int, file: File) -> Footer:
    if file.size is None:
        raise InputError("Parquet cannot be read from a pipe, since its index is at its end. Give the file's path.")
    try:
        with file.open() as source:
            content = source.read_buffer() if file.size <= (_SMALL_OBJECT if file.filesystem else _SMALL_FILE) else None
            reader = pq.ParquetReader()
            reader.open(source if content is None else pa.BufferReader(content))
        metadata = reader.metadata
        counts = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        if sum(counts) != metadata.num_rows:
            raise ValueError(f"it claims {metadata.num_rows:,} rows, and its row groups {sum(counts):,}")
        return Footer(number, file, metadata, reader.column_paths, counts, content)
    except (*LIBRARY_ERRORS, ValueError) as error:
        if getattr(error, "errno", None) or (file.filesystem and isinstance(error, OSError)):
            raise file.unreadable(error) from None
        cause = "it has zero bytes" if file.size == 0 else reason(error)
        raise InputError(
            f"{file.name} is not a whole Parquet file: it is truncated, damaged or still being written ({cause})."
        ) from None


def read_parquet(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, excluded: Collection[int] = ()
) -> Iterator[Piece]:
    """A piece is some row groups of one file, or several small files of one schema.

    The `excluded` files fail `where` on their folders, and are skipped unless their own columns say otherwise.
    """
    footers = ordered_map(lambda item: read_footer(*item), files, REQUESTS if files[0][1].filesystem else 1)
    for _, alike in itertools.groupby((footer for footer in footers if footer.metadata.num_rows), _schema):
        first = next(alike)
        columns = _columns(first, request)
        skipped = excluded if request.where and not columns.among_read.keys() & request.where.columns else ()
        wanted = (footer for footer in itertools.chain([first], alike) if not _skips(footer, skipped, request))
        for is_small, run in itertools.groupby(wanted, Footer.is_small):
            if is_small:
                yield from (_read_together(bundle, columns, places) for bundle in _bundles(run))
                continue
            for footer in run:
                pieces = [_read_groups(footer, *groups, columns, places) for groups in _runs(footer)]
                # A lone piece would keep one thread busy, so this thread decodes and the others score.
                yield from as_pieces(pieces[0]) if len(files) == len(pieces) == 1 else pieces


def _skips(footer: Footer, skipped: Collection[int], request: Request) -> bool:
    if footer.number in skipped:
        request.on_skip([footer.number], sum(footer.counts[i] for i in footer.groups()))
    return footer.number in skipped


def _schema(footer: Footer) -> tuple[Any, ...]:
    # A Parquet schema compares only its leaves. Time zones and dictionary types are only in the Arrow schema.
    return footer.metadata.schema, footer.paths, (footer.metadata.metadata or {}).get(b"ARROW:schema")


def _bundles(footers: Iterable[Footer]) -> Iterator[list[Footer]]:
    bundle, rows, size = [], 0, 0
    for footer in footers:
        bundle.append(footer)
        rows, size = rows + footer.metadata.num_rows, size + len(footer.content or "")
        if rows >= _BATCH_ROWS or size >= _MOST_HELD:
            yield bundle
            bundle, rows, size = [], 0, 0
    if bundle:
        yield bundle


def _columns(footer: Footer, request: Request) -> _Columns:
    with _opened(footer) as reader:
        names, owners = reader.schema_arrow.names, [path[0] for path in footer.paths]
    wanted = [names[i] for i in sorted(set(request.resolve(names, footer.file.name).values()))]
    among_read = request.resolve(wanted, footer.file.name)
    keys = {wanted[among_read[name]] for name in request.keys & among_read.keys()}
    leaves = [i for i, owner in enumerate(owners) if owner in wanted]
    chunks = {i: footer.metadata.row_group(0).column(i) for i in leaves if owners[i] in keys}
    # Text that is not coded by a dictionary takes five bytes a value at the least.
    coded = [i for i, chunk in chunks.items() if chunk.total_uncompressed_size < 5 * chunk.num_values]
    return _Columns(leaves, coded, among_read)


def _runs(footer: Footer) -> Iterator[tuple[range, int]]:
    """Neighbouring row groups that together fill a batch, and the position of their first row."""
    counts, groups = footer.counts, footer.groups()
    start, position, rows = groups.start, _first_position(footer) + sum(counts[: groups.start]), 0
    for i in groups:
        rows += counts[i]
        if rows >= 3 * _BATCH_ROWS or i == groups[-1]:
            yield range(start, i + 1), position
            start, position, rows = i + 1, position + rows, 0


def _first_position(footer: Footer) -> int:
    return (footer.number << ROW_BITS) + 1


def _read_groups(
    footer: Footer, groups: range, position: int, columns: _Columns, places: Sequence[str]
) -> Iterator[Batch]:
    with _opened(footer, columns.dictionaries) as reader:
        for batch in reader.iter_batches(_BATCH_ROWS, list(groups), columns.leaves, use_threads=False):
            yield Batch(from_arrow(with_codes_checked(batch), columns.among_read), places, position)
            position += batch.num_rows


def _read_together(footers: list[Footer], columns: _Columns, places: Sequence[str]) -> Iterator[Batch]:
    tables = []
    for footer in footers:
        with _opened(footer) as reader:
            tables.append(with_codes_checked(reader.read_all(columns.leaves, use_threads=False)))
    with _blaming(footers[0].file):
        frame = from_arrow(pa.concat_tables(tables), columns.among_read)
    positions = [np.arange(len(table)) + _first_position(footer) for footer, table in zip(footers, tables, strict=True)]
    yield Batch(frame, places, np.concatenate(positions))


@contextlib.contextmanager
def _opened(footer: Footer, dictionaries: Sequence[int] = ()) -> Iterator[Any]:
    file = footer.file
    with _blaming(file), file.open() if footer.content is None else pa.BufferReader(footer.content) as source:
        reader = pq.ParquetReader()
        # Without both buffer settings, pyarrow holds a whole row group.
        reader.open(
            source,
            metadata=footer.metadata,
            pre_buffer=False,
            buffer_size=_SMALL_OBJECT if file.filesystem else _SMALL_FILE,
            read_dictionary=dictionaries,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,  # or a UUID would be mere bytes
            coerce_int96_timestamp_unit="us",  # Spark's times; in nanoseconds the year 9999 would wrap round
        )
        yield reader


@contextlib.contextmanager
def _blaming(file: File) -> Iterator[None]:
    try:
        yield
    except LIBRARY_ERRORS as error:
        raise file.unreadable(error) from None

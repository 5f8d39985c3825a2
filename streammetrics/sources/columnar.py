"""Parquet and Arrow IPC files."""

import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from streammetrics.errors import InputError, reason
from streammetrics.parallel import REQUESTS, ordered_map
from streammetrics.sources.batch import BATCH_ROWS, ROW_BITS, SMALL_ROWS, Batch, Request
from streammetrics.sources.conversions import from_arrow, has_odd_offset
from streammetrics.sources.files import File
from streammetrics.sources.frames import LIBRARY_ERRORS, arrow_frames, stream

# Polars decodes whole row groups. Larger ones go through pyarrow, which is slower but streams.
_GIANT_ROW_GROUP = 4_000_000
_SMALL_OBJECT = 1 << 23  # bytes up to which a remote file is fetched whole, and ahead of time
_FILES_PER_SCAN = 1024


class Footer(NamedTuple):
    number: int
    file: File
    metadata: Any
    content: Any = None  # of a small remote file

    def row_counts(self) -> list[int]:
        return [self.metadata.row_group(i).num_rows for i in range(self.metadata.num_row_groups)]

    def suits_polars(self) -> bool:
        small = self.metadata.num_rows <= _GIANT_ROW_GROUP or max(self.row_counts()) <= _GIANT_ROW_GROUP
        return small and not self.file.filesystem


def read_footer(number: int, file: File) -> Footer:
    if file.size is None:
        raise InputError("Parquet cannot be read from a pipe, since its index is at its end. Give the file's path.")
    try:
        with file.open() as source:
            content = source.read_buffer() if file.filesystem and file.size <= _SMALL_OBJECT else None
            reader = pq.ParquetReader()
            reader.open(source if content is None else pa.BufferReader(content))
            return Footer(number, file, reader.metadata, content)
    except LIBRARY_ERRORS as error:
        if getattr(error, "errno", None) or (file.filesystem and isinstance(error, OSError)):
            raise file.unreadable(error) from None
        cause = "it has zero bytes" if file.size == 0 else reason(error)
        raise InputError(
            f"{file.name} is not a whole Parquet file: it is truncated, damaged or still being written ({cause})."
        ) from None


def read_parquet(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, threads: int
) -> Iterator[Batch]:
    """Neighbouring files of one schema share a scan, which is ten times faster for small ones."""
    alike: list[Footer] = []
    for footer in _footers(files, threads):
        if not footer.metadata.num_rows:
            continue
        fast = footer.suits_polars()
        if alike and not (fast and len(alike) < _FILES_PER_SCAN and _same_schema(alike[0], footer)):
            yield from _through_polars(alike, places, request, threads)
            alike = []
        if fast:
            alike.append(footer)
        else:
            yield from _through_arrow(footer, places, request)
    if alike:
        yield from _through_polars(alike, places, request, threads)


def _footers(files: Sequence[tuple[int, File]], threads: int) -> Iterator[Footer]:
    """Read while the files before them are scanned."""
    step, threads = (1, REQUESTS) if files[0][1].filesystem else (_FILES_PER_SCAN // 2, min(threads, 2))
    runs = (files[start : start + step] for start in range(0, len(files), step))
    return itertools.chain.from_iterable(ordered_map(lambda run: [read_footer(*item) for item in run], runs, threads))


def _same_schema(one: Footer, other: Footer) -> bool:
    # Time zones and dictionary types are recorded only in the Arrow schema.
    first, second = ((footer.metadata.metadata or {}).get(b"ARROW:schema") for footer in (one, other))
    whole = one.file.row_groups is None and other.file.row_groups is None
    return whole and first == second and one.metadata.schema.equals(other.metadata.schema)


def _share(footer: Footer) -> tuple[int, int]:
    """The rows to skip and to read."""
    if footer.file.row_groups is None:
        return 0, footer.metadata.num_rows
    counts = footer.row_counts()
    return sum(counts[: footer.file.row_groups.start]), sum(counts[i] for i in footer.file.row_groups)


def _through_polars(footers: list[Footer], places: Sequence[str], request: Request, threads: int) -> Iterator[Batch]:
    first = footers[0].file
    schema = footers[0].metadata.schema.to_arrow_schema()
    request.resolve(schema.names, first.name)
    if len(set(schema.names)) < len(schema) or any(map(has_odd_offset, schema.types)):  # Polars refuses both
        for footer in footers:
            yield from _through_arrow(footer, places, request)
        return
    skipped, rows = _share(footers[0])
    ends = np.cumsum([rows, *(footer.metadata.num_rows for footer in footers[1:])])
    # Added to a row's number in the scan, these give its position.
    shifts = np.array([footer.number << ROW_BITS for footer in footers]) + skipped + 1 - np.append(0, ends[:-1])
    done = 0
    try:
        plan = pl.scan_parquet([footer.file.location for footer in footers], glob=False, hive_partitioning=False)
        plan = plan if first.row_groups is None else plan.slice(skipped, rows)
        tiny = ends[-1] < SMALL_ROWS * len(footers)  # each file would be a batch of its own
        for frame in stream(plan, request, first.name, threads, BATCH_ROWS // 4 if tiny else None):
            if not frame.height:
                continue
            low, high = ends.searchsorted([done, done + frame.height - 1], side="right")
            if low == high:
                yield Batch(frame, places, int(shifts[low]) + done)
            else:
                counts = np.diff([done, *ends[low:high], done + frame.height])
                yield Batch(frame, places, np.arange(done, done + frame.height) + shifts[low : high + 1].repeat(counts))
            done += frame.height
    except LIBRARY_ERRORS as error:
        # Polars reads ahead and does not say which file failed, so each is tried alone.
        for footer in footers if len(footers) > 1 else ():
            for _ in _through_polars([footer], places, request, threads):
                pass
        raise first.unreadable(error) from None


def _through_arrow(footer: Footer, places: Sequence[str], request: Request) -> Iterator[Batch]:
    file, position = footer.file, (footer.number << ROW_BITS) + _share(footer)[0] + 1
    names = footer.metadata.schema.to_arrow_schema().names
    wanted = [names[i] for i in sorted(set(request.resolve(names, file.name).values()))]
    columns = request.resolve(wanted, file.name)
    try:
        with file.open() if footer.content is None else pa.BufferReader(footer.content) as source:
            # Without both settings pyarrow, too, holds a whole row group.
            reader = pq.ParquetFile(
                source,
                metadata=footer.metadata,
                pre_buffer=False,
                buffer_size=_SMALL_OBJECT if file.filesystem else 1 << 20,
                read_dictionary=[wanted[columns[name]] for name in request.keys & columns.keys()],
            )
            for batch in reader.iter_batches(BATCH_ROWS // 2, row_groups=file.row_groups, columns=wanted):
                yield Batch(from_arrow(batch, columns), places, position)
                position += batch.num_rows
    except LIBRARY_ERRORS as error:
        raise file.unreadable(error) from None


def read_arrow(file: File, content: Any, first: int, places: Sequence[str], request: Request) -> Iterator[Batch]:
    """An IPC file or stream. `content` is its bytes as a buffered stream."""
    with contextlib.ExitStack() as stack:
        if content.peek(6).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(_seekable(file, content, stack))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(content)
        for frame in arrow_frames(batches, request.resolve(reader.schema.names, places[first >> ROW_BITS])):
            yield Batch(frame, places, first)
            first += frame.height


def _seekable(file: File, content: Any, stack: contextlib.ExitStack) -> Any:
    """An IPC file's index is at its end, so one that is piped or compressed goes through a copy."""
    if file.size is not None and (raw := stack.enter_context(file.open())).read_at(6, 0) == b"ARROW1":
        return raw if file.filesystem else pa.memory_map(file.location)
    copy = stack.enter_context(tempfile.TemporaryFile(prefix="streammetrics-"))  # noqa: SIM115
    shutil.copyfileobj(content, copy)
    return copy

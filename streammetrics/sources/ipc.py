"""Arrow IPC files and streams."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl
import pyarrow as pa

from streammetrics.options import Reading
from streammetrics.sources.batch import ROW_BITS, Batch, Piece, as_pieces, coalesce
from streammetrics.sources.columnar import FrameMaker, Span, read_with_polars
from streammetrics.sources.files import File
from streammetrics.sources.projection import Projection
from streammetrics.sources.request import Request
from streammetrics.sources.resizing import resized


def read_arrow_files(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    frames = FrameMaker(request)
    return as_pieces(coalesce(*_read(*item, places, request, frames) for item in files))


def _read(number: int, file: File, places: Sequence[str], request: Request, frames: FrameMaker) -> Iterator[Batch]:
    with file.content() as content, contextlib.ExitStack() as stack:
        if content.peek(6).startswith(b"ARROW1"):
            # Its index is at its end, so one that is piped or compressed goes through a copy.
            in_place = file.filesystem and not file.compression
            path = None if in_place else stack.enter_context(file.on_disk())
            try:
                reader = pa.ipc.open_file(pa.memory_map(path) if path else stack.enter_context(file.open()))
            except pa.ArrowNotImplementedError:
                copy = replace(file, location=path, size=0, compression=None, filesystem=None) if path else file
                yield from read_with_polars(pl.scan_ipc, number, copy, places, request)
                return
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(content)
        projection, start = Projection(reader.schema, None, file, request), 0
        for read in resized(batch.select(projection.fields) for batch in batches):
            frame = frames.of(projection, read, [Span(number, file, start, read.num_rows)])
            yield Batch(frame, places, (number << ROW_BITS) + start + 1)
            start += read.num_rows

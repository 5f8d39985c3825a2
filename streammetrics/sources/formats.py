"""Files of any format, as batches: picks each file's reader, and adds Hive partition columns."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from isal import igzip, isal_zlib

from streammetrics.errors import InputError
from streammetrics.options import Reading
from streammetrics.resources.threads import thread_count
from streammetrics.sources.batch import ROW_BITS, Batch, Piece, as_pieces, coalesce
from streammetrics.sources.chunks import Text
from streammetrics.sources.delimited import SmallFile, parse_small_files, read_delimited
from streammetrics.sources.files import File
from streammetrics.sources.frames import LIBRARY_ERRORS
from streammetrics.sources.ipc import read_arrow
from streammetrics.sources.jsonlines import read_json_lines
from streammetrics.sources.parquet import read_parquet
from streammetrics.sources.request import Request

# ISA-L inflates three times as fast as zlib, and inflating is what a gzip scan waits for.
_CODECS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_READ_ERRORS: tuple[Any, ...] = (*LIBRARY_ERRORS, EOFError, isal_zlib.error)
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}
_UNSUPPORTED = {
    b"PK\x03\x04": "a workbook or ZIP archive. Export the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "a workbook. Export the sheet as CSV",
    b"\x93NUMPY": "a NumPy file. Load it and pass the arrays, or export CSV or Parquet",
    b"\x89HDF": "an HDF5 file. Export it as Parquet or CSV",
    b"\x80\x04": "a pickle. Export it as Parquet or CSV",
    b"\x80\x05": "a pickle. Export it as Parquet or CSV",
    b"Obj\x01": "an Avro file. Export it as Parquet or CSV",
    b"ORC\x0a": "an ORC file. Export it as Parquet or CSV",
    b"SQLite format 3": "an SQLite database. Export the table as CSV, or if it is a monitor store use `show`",
    **{b"BZh%d1AY" % level: "compressed with bzip2. Unpack it, or use gzip or Zstandard" for level in range(1, 10)},
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip or Zstandard",
}


def read_files(files: Sequence[File], request: Request, reading: Reading) -> Iterator[Piece]:
    """A batch's positions number the files as they stand in `files`."""
    places = [file.place for file in files]
    partitions = [file.partitions() for file in files]

    def kind(item: tuple[int, File]) -> tuple[bool, tuple[str, ...]]:
        return _is_parquet(item[1], reading), tuple(partitions[item[0]])

    for (parquet, partition_names), group in itertools.groupby(enumerate(files), kind):
        in_path = {name: partition_names[found[0]] for name, found in request.find(partition_names).items()}
        relaxed = replace(request, optional=request.optional | set(in_path))
        values = [
            pl.Series(name, [found.get(key) for found in partitions], pl.String).cast(
                pl.Categorical(pl.Categories.random())
            )
            for name, key in in_path.items()
        ]
        if parquet:
            numbered = list(group)
            excluded = _excluded([number for number, _ in numbered], values, places, request)
            pieces = read_parquet(numbered, places, relaxed, excluded)
        else:
            items = (item for number, file in group for item in _read(number, file, places, relaxed, reading))
            pieces = as_pieces(coalesce(parse_small_files(items)))
        for piece in pieces:
            yield map(functools.partial(_with_partitions, values), piece) if values else piece


def _is_parquet(file: File, reading: Reading) -> bool:
    """Hive and Athena name their files without an extension."""
    if (name := reading.input_format or file.format) or not file.size:
        return name == "parquet"
    try:
        with file.open() as stream:
            return _SIGNATURES.get(stream.read(4)) == "parquet"
    except OSError as error:
        raise file.unreadable(error) from None


def _excluded(numbers: list[int], values: list[pl.Series], places: Sequence[str], request: Request) -> set[int]:
    """The files whose folders alone fail `where`."""
    if not (request.where and values and {column.name for column in values}.issuperset(request.where.columns)):
        return set()
    first_rows = Batch(pl.DataFrame(height=len(numbers)), places, (np.array(numbers) << ROW_BITS) + 1)
    try:
        keep = request.where.keeps(_with_partitions(values, first_rows))
    except InputError:  # it is raised again if it concerns rows
        return set()
    return set(itertools.compress(numbers, ~keep))


def _with_partitions(values: list[pl.Series], batch: Batch) -> Batch:
    """`values` have a row for each file. A file's own column beats its folder's."""
    absent = [column.gather(batch.file_numbers()) for column in values if column.name not in batch.frame.columns]
    untyped = {**batch.untyped, **{column.name: False for column in absent}}
    return replace(batch, frame=batch.frame.hstack(absent), untyped=untyped)


def _read(
    number: int, file: File, places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Batch | SmallFile]:
    base, threads = number << ROW_BITS, thread_count(reading.threads)
    threads += threads > 1  # these only wait for Polars, whose own threads idle at each end of a chunk
    try:
        with _content(file) as content:
            match _format(file, content.peek(16), reading):
                case "parquet":
                    yield from itertools.chain.from_iterable(read_parquet([(number, file)], places, request))
                case "arrow":
                    yield from read_arrow(file, content, base + 1, places, request)
                case "jsonl":
                    yield from read_json_lines(_text(content, places[number], reading), base, places, request, threads)
                case name:
                    dialect = replace(reading, separator=reading.separator or "\t") if name == "tsv" else reading
                    yield from read_delimited(
                        _text(content, places[number], reading), base, places, request, dialect, threads
                    )
    except UnicodeError as error:
        raise InputError(f"{places[number]} is not in the `encoding` {reading.encoding}: {error}.") from None
    except _READ_ERRORS as error:
        raise file.unreadable(error) from None


@contextlib.contextmanager
def _content(file: File) -> Iterator[Any]:
    """The file's bytes, decompressed. A file that is growing ends at the size it was listed with."""
    with file.open() as raw:
        content = raw if file.size is None else io.BufferedReader(raw.get_stream(0, file.size))
        codec = next((codec for magic, codec in _CODECS.items() if content.peek(4).startswith(magic)), None)
        yield io.BufferedReader(codec(content)) if codec else content


def _format(file: File, start: bytes, reading: Reading) -> str:
    for magic, advice in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise InputError(f"{file.place} is {advice}.")
    signed = next((name for magic, name in _SIGNATURES.items() if start.startswith(magic)), None)
    looks_like_json = start.lstrip(b"\xef\xbb\xbf \r\n").startswith((b'{"', b'{ "'))
    return reading.input_format or signed or ("jsonl" if looks_like_json else file.format or "csv")


def _text(content: Any, place: str, reading: Reading) -> Text:
    if reading.encoding != "utf-8":
        content = pa.transcoding_input_stream(pa.PythonFile(content, "r"), reading.encoding, "utf-8")
    return Text(content, place)

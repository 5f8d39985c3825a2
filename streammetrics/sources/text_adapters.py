"""The text readers, under the signature that all readers share."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from streammetrics.errors import InputError
from streammetrics.options import Reading
from streammetrics.resources.threads import thread_count
from streammetrics.sources.batch import ROW_BITS, Piece, as_pieces, coalesce
from streammetrics.sources.chunks import Text
from streammetrics.sources.delimited import parse_small_files, read_delimited
from streammetrics.sources.files import File
from streammetrics.sources.jsonlines import read_json_lines
from streammetrics.sources.request import Request

Files = Sequence[tuple[int, File]]


def read_delimited_files(files: Files, places: Sequence[str], request: Request, reading: Reading) -> Iterator[Piece]:
    def read(text: Text, base: int, threads: int) -> Any:
        return read_delimited(text, base, places, request, reading, threads)

    return as_pieces(coalesce(parse_small_files(_each(read, files, reading))))


def read_json_files(files: Files, places: Sequence[str], request: Request, reading: Reading) -> Iterator[Piece]:
    def read(text: Text, base: int, threads: int) -> Any:
        return read_json_lines(text, base, places, request, threads)

    return as_pieces(coalesce(_each(read, files, reading)))


def _each(read: Any, files: Files, reading: Reading) -> Iterator[Any]:
    threads = thread_count(reading.threads)
    for number, file in files:
        try:
            with file.content() as content:
                if reading.encoding != "utf-8":
                    content = pa.transcoding_input_stream(pa.PythonFile(content, "r"), reading.encoding, "utf-8")
                yield from read(Text(content, file.place), number << ROW_BITS, threads + (threads > 1))
        except UnicodeError as error:
            raise InputError(f"{file.place} is not in the `encoding` {reading.encoding}: {error}.") from None

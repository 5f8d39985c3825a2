"""Files of any format, as pieces: settles each file's format, calls its reader, and adds its partition columns."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from streammetrics.errors import InputError, Place
from streammetrics.options import Reading
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources import formats
from streammetrics.sources.batch import ROW_BITS, Batch, Piece
from streammetrics.sources.files import File
from streammetrics.sources.places import Places
from streammetrics.sources.request import Request


def read_files(files: Sequence[File], request: Request, reading: Reading) -> Iterator[Piece]:
    """A batch's positions number the files as they stand in `files`."""

    def reread(number: int, columns: tuple[str, ...]) -> Iterable[Piece]:
        whole = replace(files[number], start=0, row_groups=None)
        return () if whole.size is None else read_files([whole], Request(columns, optional=frozenset(columns)), reading)

    places, text = Places([file.place for file in files], reread), pl.Categorical(pl.Categories.random())

    @functools.cache
    def folder_values(name: str, key: str) -> pl.Series:
        values = (file.partitions.get(key) for file in files)
        return pl.Series(name, [value if isinstance(value, str) else None for value in values], pl.String).cast(text)

    for run in _runs(files, reading):
        first = run[0][1]
        keys = _folder_keys(first)
        in_folders = [folder_values(name, keys[found[0]]) for name, found in request.find(keys).items()]
        names = {column.name for column in in_folders}
        relaxed = replace(request, optional=request.optional | names, postponable=request.postponable - names)
        dialect = replace(reading, separator=reading.separator or "\t") if first.format == "tsv" else reading
        for piece in formats.FORMATS[first.format or "csv"].read(run, places, relaxed, dialect):
            yield map(functools.partial(_with_partitions, in_folders), piece) if in_folders else piece


def declared_format(file: File, reading: Reading) -> str | None:
    """Without a look at the file. A table's own word beats `input_format`."""
    return file.format if file.table and file.table.columns else reading.input_format or file.format


def _runs(files: Sequence[File], reading: Reading) -> Iterator[list[tuple[int, File]]]:
    """Neighbours with the same format and partition keys."""
    for are_pipes, neighbours in itertools.groupby(enumerate(files), lambda item: item[1].size is None):
        if are_pipes:  # each is opened in its turn, since its writer may be busy with the one before
            for number, file in neighbours:
                with _opened_pipe(file, reading) as opened:
                    yield [(number, opened)]
            continue
        numbers, stored = zip(*neighbours, strict=True)
        threads = REQUESTS if stored[0].filesystem else 1
        numbered = zip(numbers, ordered_map(lambda file: identified(file, reading), stored, threads), strict=True)
        for _, run in itertools.groupby(numbered, lambda item: (item[1].format, _folder_keys(item[1]))):
            yield list(run)


def identified(file: File, reading: Reading) -> File:
    """With its format and compression settled. Hive and Athena name their files without an extension."""
    if declared_format(file, reading) == "parquet":  # its reader checks the signature
        return file if file.format == "parquet" else replace(file, format="parquet")
    with file.blamed(), file.open() as stored:
        start = stored.read(formats.SIGNATURE_BYTES)
    if compression := formats.compression_shown(start):
        file = replace(file, compression=compression)
        with file.content() as content:
            start = content.read(formats.SIGNATURE_BYTES)
    name = _format(file, start, reading)
    return replace(file, format="jsonl" if name == "json" else name)  # one reader, which should see all such files


@contextlib.contextmanager
def _opened_pipe(file: File, reading: Reading) -> Iterator[File]:
    with contextlib.ExitStack() as stack:
        with file.blamed():
            stream = stack.enter_context(file.open())
            compression = formats.compression_shown(stream.peek(formats.SIGNATURE_BYTES))
            content = formats.decompressed(stream, compression)
            start = content.peek(formats.SIGNATURE_BYTES)
        yield replace(file, format=_format(file, start, reading), compression=compression, pipe=content)


def _format(file: File, start: bytes, reading: Reading) -> str:
    if advice := formats.foreign_format(start):
        raise InputError(f"{file.place} is {advice}.", Place(file.place))
    return reading.input_format or formats.format_shown(start) or file.format or "csv"


def _folder_keys(file: File) -> list[str]:
    """Of the partitions that have no type. Those that a table types are its reader's to fill."""
    return [key for key, value in file.partitions.items() if isinstance(value, str | None)]


def _with_partitions(values: list[pl.Series], batch: Batch) -> Batch:
    """`values` have a row for each file. A file's own column beats its folder's."""
    absent = [column for column in values if column.name not in batch.frame.columns]
    if isinstance(batch.origin, int):
        columns = [column.new_from_index(batch.origin >> ROW_BITS, batch.frame.height) for column in absent]
    else:
        columns = [column.gather(batch.file_numbers()) for column in absent]
    untyped = {**batch.untyped, **{column.name: False for column in absent}}
    return replace(batch, frame=batch.frame.hstack(columns), untyped=untyped)

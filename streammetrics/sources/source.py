"""Whatever a user passed, as something that can be read."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streammetrics.errors import OptionError
from streammetrics.options import Reading
from streammetrics.sources.batch import Piece, as_pieces, coalesce
from streammetrics.sources.conversions import is_a
from streammetrics.sources.fields import field_names
from streammetrics.sources.files import File
from streammetrics.sources.frames import read_frames
from streammetrics.sources.listing import list_files, list_iceberg_table
from streammetrics.sources.readers import read_files
from streammetrics.sources.request import Request
from streammetrics.storage.tree import location_of


@dataclass(frozen=True)
class Source:
    """Files, or else tables in Python."""

    files: list[File] = field(default_factory=list)
    tables: Any = None
    notes: list[str] = field(default_factory=list)
    place: str = "The data"  # what messages call the tables
    given: tuple[str, ...] = ()  # the paths, as the user wrote them
    first_table: Any = None  # of an iterator, so that its names can be seen without using it up

    @classmethod
    def of(cls, source: Any, reading: Reading) -> Source:
        if isinstance(source, Source):
            return source
        if is_iceberg_table(source):
            return cls(_ordered(list_iceberg_table(source, reading), reading))
        if isinstance(source, Iterator) and not hasattr(source, "__arrow_c_stream__"):
            first = list(itertools.islice(source, 1))
            source = itertools.chain(first, source)
            if not (first and _is_path(first[0])):
                return cls(tables=source, first_table=first)
            source = list(source)  # as from Path.glob
        paths = as_paths(source)
        if paths is None:
            return cls(tables=source)
        notes: list[str] = []
        return cls(_ordered(list_files(paths, reading, notes), reading), notes=notes, given=tuple(paths))

    def pieces(self, request: Request, reading: Reading) -> Iterator[Piece]:
        if self.tables is None:
            return read_files(self.files, request, reading)
        return as_pieces(coalesce(read_frames(self.tables, request, self.place)))

    def names(self, reading: Reading, known: Sequence[str] = ()) -> list[str]:
        """The columns of the first table that has any. Names that are `known` to be there help to find a header."""
        if pipes := [file.place for file in self.files if file.size is None]:
            raise OptionError(f"{pipes[0]} can be read only once, so its columns cannot be looked up. Name them.")

        def stop(names: Sequence[str]) -> None:
            raise _NamesFoundError(names)

        source = self if self.first_table is None else replace(self, tables=self.first_table)
        try:
            for piece in source.pieces(Request(tuple(known), on_names=stop), reading):
                list(piece)
        except _NamesFoundError as found:
            tables = source.tables if isinstance(source.tables, list | tuple) else [source.tables]
            others = self.files[0].partitions if self.files else field_names(tables[0])
            return list(dict.fromkeys([*found.args[0], *others]))
        return []


class _NamesFoundError(Exception):
    """Stops a reader before it has read any rows."""


def _ordered(files: list[File], reading: Reading) -> list[File]:
    """Rows that pair by position need files in an order that does not depend on how they were given."""
    if not reading.positional:
        return files
    if len(files) > 1 and (table := next((file.table for file in files if file.table), None)):
        raise OptionError(f"The rows of the {table} have no order, so `positional` cannot pair them. Use `on`.")
    return sorted(files, key=lambda file: file.name.split("/"))


def as_paths(source: Any) -> list[str] | None:
    """The source as a list of paths, if that is what it is."""
    items = source if isinstance(source, list | tuple | set) else [source]
    return [location_of(os.fspath(item)) for item in items] if items and all(map(_is_path, items)) else None


def is_iceberg_table(source: Any) -> bool:
    return is_a(source, "pyiceberg.table", "Table")


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)

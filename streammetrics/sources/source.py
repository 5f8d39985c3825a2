"""Whatever a user passed, as something that can be read."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from streammetrics.options import Reading
from streammetrics.sources.batch import Piece, as_pieces, coalesce
from streammetrics.sources.conversions import is_a
from streammetrics.sources.files import File
from streammetrics.sources.frames import read_frames
from streammetrics.sources.listing import list_files, list_iceberg_table
from streammetrics.sources.readers import read_files
from streammetrics.sources.request import Request


@dataclass(frozen=True)
class Source:
    """Files, or else tables in Python."""

    files: list[File] = field(default_factory=list)
    tables: Any = None
    notes: list[str] = field(default_factory=list)
    place: str = "The data"  # what messages call the tables

    @classmethod
    def of(cls, source: Any, reading: Reading) -> Source:
        if isinstance(source, Source):
            return source
        if is_iceberg_table(source):
            return cls(list_iceberg_table(source, reading))
        if isinstance(source, Iterator) and not hasattr(source, "__arrow_c_stream__"):
            first = list(itertools.islice(source, 1))
            source = itertools.chain(first, source)
            if first and _is_path(first[0]):  # as from Path.glob
                source = list(source)
        paths = as_paths(source)
        if paths is None:
            return cls(tables=source)
        notes: list[str] = []
        return cls(list_files(paths, reading, notes), notes=notes)

    def pieces(self, request: Request, reading: Reading) -> Iterator[Piece]:
        if self.tables is None:
            return read_files(self.files, request, reading)
        return as_pieces(coalesce(read_frames(self.tables, request, self.place)))


def as_paths(source: Any) -> list[str] | None:
    """The source as a list of paths, if that is what it is."""
    items = source if isinstance(source, list | tuple | set) else [source]
    return [os.fspath(item) for item in items] if items and all(map(_is_path, items)) else None


def is_iceberg_table(source: Any) -> bool:
    return is_a(source, "pyiceberg.table", "Table")


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)

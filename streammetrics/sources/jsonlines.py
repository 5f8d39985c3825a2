"""JSON Lines. Polars parses a chunk if it can; Python's json reads the rest, and locates faults."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import InputError, excerpt
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import Batch
from streammetrics.sources.chunks import LONGEST_ROW, Chunk, Text, decode
from streammetrics.sources.delimited import text_batch
from streammetrics.sources.request import Request

Path = tuple[str, ...]


def read_json_lines(text: Text, base: int, places: Sequence[str], request: Request, threads: int) -> Iterator[Batch]:
    fields = _fields(text, request)
    if fields is None:
        return

    def parse(chunk: Chunk) -> Batch:
        columns = _fast(chunk, fields, request.numbers) or _fast(chunk, fields, frozenset())
        if columns and len(columns[0]) == chunk.rows:
            return text_batch(columns, places, base + chunk.first_row, request, False)
        records = dict(_records(chunk.data, text.place, chunk.first_row))
        columns = [
            pl.Series(name, [_cell(r, path) for r in records.values()], pl.String) for name, path in fields.items()
        ]
        return text_batch(columns, places, base + np.array(list(records), dtype=np.int64), request, False)

    yield from ordered_map(parse, text.chunks(_cut), threads)


def _cut(data: Any, length: int) -> tuple[int, int, bool]:
    ends = np.flatnonzero(data[:length] == ord("\n"))
    if not len(ends):
        ends = np.flatnonzero(data[:length] == ord("\r"))
    return int(ends[-1]) + 1 if len(ends) else 0, len(ends), True


def _fields(text: Text, request: Request) -> dict[str, Path] | None:
    """The path to each column, from the first records: a few, or if one is not seen the whole first chunk."""
    for lines in (10, LONGEST_ROW):
        paths: dict[str, Path] = {}
        head = b"".join(text.head(lines))
        for _, record in _records(head, text.place, 1):
            paths |= {".".join(path): path for path in _paths(record, ())}
        if all(name in paths for name in request.columns):
            break
    if not paths:
        return None
    names = list(paths)
    return {name: paths[names[i]] for name, i in request.resolve(names, text.place).items()}


def _paths(record: dict[str, Any], above: Path) -> Iterator[Path]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _paths(value, (*above, key))
        else:
            yield (*above, key)


def _fast(chunk: Chunk, fields: dict[str, Path], numbers: frozenset[str]) -> list[pl.Series] | None:
    schema: dict[str, Any] = {}
    for name, (*parents, leaf) in fields.items():
        level = schema
        for parent in parents:
            level = level.setdefault(parent, {})
            if not isinstance(level, dict):  # a field that is wanted both whole and in part
                return None
        if isinstance(level.get(leaf), dict):
            return None
        level[leaf] = pl.Float64 if name in numbers else pl.String
    try:
        frame = pl.read_ndjson(chunk.data, schema=_nested(schema).to_schema())
    except pl.exceptions.PolarsError:
        return None
    columns = []
    for name, (top, *below) in fields.items():
        column = frame.get_column(top)
        for key in below:
            column = column.struct.field(key)
        columns.append(column.alias(name))
    return columns


def _nested(schema: dict[str, Any]) -> pl.Struct:
    return pl.Struct({name: _nested(kind) if isinstance(kind, dict) else kind for name, kind in schema.items()})


def _records(data: bytes, place: str, first_row: int) -> Iterator[tuple[int, dict[str, Any]]]:
    for row, line in enumerate(re.split(r"\r\n?|\n", decode(data, place, first_row)), first_row):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(
                f"{place}, row {row} is not a whole JSON object: {excerpt(line.strip())}. "
                "Export JSON Lines, with one object on each line."
            )
        yield row, record


def _cell(value: Any, path: Path) -> str | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None or value != value:  # Python writes NaN bare
        return None
    if isinstance(value, float):  # as Polars spells it, or a key would depend on which parser read it
        return np.format_float_positional(value, trim="-")
    return value if isinstance(value, str) else json.dumps(value)

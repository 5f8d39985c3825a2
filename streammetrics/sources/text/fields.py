"""JSON records that Python has parsed. A nested field's name is its keys, joined by dots."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import Place
from streammetrics.sources.text.blocks import not_utf8

Path = tuple[str, ...]
Record = dict[str, Any]


def parse_record(line: bytes) -> Record | None:
    try:
        record = json.loads(line.decode(errors="surrogateescape"))
    except ValueError, RecursionError:
        return None
    return record if isinstance(record, dict) else None


def named_paths(records: Iterable[Record]) -> dict[str, Path]:
    return {".".join(path): path for record in records for path in _paths(record, ())}


def _paths(record: Record, above: Path) -> Iterator[Path]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _paths(value, (*above, key))
        else:
            yield (*above, key)


def cell_at(value: Any, path: Path) -> str | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if value is None or value != value:  # Python writes NaN bare
        return None
    if isinstance(value, float):  # as the kernel spells it, or a key would depend on which of the two read it
        return np.format_float_positional(value, trim="-")
    return value if isinstance(value, str) else json.dumps(value)


def text_column(name: str, cells: list[str | None], place: Callable[[int], Place]) -> pl.Series:
    try:
        return pl.Series(name, cells, pl.String)
    except UnicodeError, TypeError:
        row = next(i for i, cell in enumerate(cells) if cell and cell.encode(errors="ignore").decode() != cell)
        raise not_utf8(place(row)) from None

"""Where the requested columns are in a file that has an Arrow schema, or else in its table's log."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streammetrics.sources.files import File
from streammetrics.sources.request import Request
from streammetrics.sources.tables.snapshot import Column

Path = tuple[str, ...]


class Origin(NamedTuple):
    """Where a column's values come from: a stored column, a numbering, or else a table's log."""

    kind: Any  # the Arrow type that they are to have
    path: Path | None = None
    numbering: range | None = None  # pandas stores a RangeIndex as its three numbers
    column: Column | None = None


class Projection:
    def __init__(self, schema: Any, rows: int | None, file: File, request: Request) -> None:
        """`rows` is how many the file has, if that is known."""
        self.stored = dict(fields_of(schema))
        if file.table and file.table.columns:
            offered = [(column.name, self._in_table(column)) for column in file.table.columns]
        else:
            offered = [(field.name, Origin(field.type, (field.name,))) for field in schema]
            nested = [(".".join(path), Origin(field.type, path)) for path, field in self.stored.items() if path[1:]]
            offered += [
                (name, origin) for name, origin in (*nested, *_numberings(schema, rows)) if name not in schema.names
            ]
        found = request.resolve([name for name, _ in offered], file.place)
        self.origins = {name: offered[i][1] for name, i in found.items()}
        self.fields = sorted({origin.path[0] for origin in self.origins.values() if origin.path})  # that must be read
        self.is_numbered = any(origin.numbering is not None for _, origin in offered)
        # The stored names of the columns that are plain numbers, which need no conversion.
        self.plain = {name: own.path[0] for name, own in self.origins.items() if own.path and self._is_plain(name)}

    def _is_plain(self, name: str) -> bool:
        kind, path = self.origins[name].kind, self.origins[name].path or ()
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        return is_number and len(path) == 1 and self.stored[path].type == kind and not self.annotation(name)

    def _in_table(self, column: Column) -> Origin:
        ids = {_field_id(field): path for path, field in self.stored.items()}
        if column.field_id is not None and ids.keys() != {None}:
            path = ids.get(column.field_id)
        else:
            by_name = {_folded(path): path for path in self.stored}  # Delta's names have no case
            matches = (path if path in self.stored else by_name.get(_folded(path)) for path in column.paths)
            path = next(filter(None, matches), None)
        # Numbers and times may have been widened since. The rest differ only in layout, and are best left as stored.
        widens = pa.types.is_primitive(column.kind) or pa.types.is_decimal(column.kind)
        return Origin(column.kind if widens or path is None else self.stored[path].type, path, column=column)

    def logged(self, name: str, file: File) -> Any:
        """As an array of one, the value of a table's column that a file lacks: its partition's, a default, or null."""
        origin = self.origins[name]
        assert origin.column
        value = file.partitions.get(origin.column.name)
        value = value if isinstance(value, pa.Scalar) else origin.column.default
        return pa.repeat(value, 1) if value is not None and value.is_valid else pa.nulls(1, origin.kind)

    def stored_columns(self, read: Any, names: Sequence[str]) -> Any:
        """Some of the requested columns, as a table, from what was read."""
        fields, columns = [], []
        for name in names:
            origin = self.origins[name]
            assert origin.path
            columns.append(_as_type(_at(read, origin.path), origin.kind))
            fields.append(pa.field(name, columns[-1].type, metadata=self.annotation(name)))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def annotation(self, name: str) -> dict[bytes, bytes] | None:
        """A column's metadata, if it gives its values another meaning, as for pandas' periods and Polars' enums."""
        path = self.origins[name].path
        metadata = (self.stored[path].metadata if path else None) or {}
        return metadata if any(key.startswith((b"ARROW:extension", b"_PL_ENUM")) for key in metadata) else None


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def fields_of(fields: Sequence[Any], above: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every column, and every field of a struct."""
    for field in fields:
        path = (*above, field.name)
        yield path, field
        if pa.types.is_struct(field.type):
            yield from fields_of(field.type, path)


def _field_id(field: Any) -> int | None:
    stored = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if stored is None else int(stored)


def _folded(path: Path) -> Path:
    return tuple(name.casefold() for name in path)


def _numberings(schema: Any, rows: int | None) -> Iterator[tuple[str, Origin]]:
    """As pandas does, this ignores an index of another length, which is left over from the table that was split."""
    for index in json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()):
        if isinstance(index, dict) and index.get("kind") == "range" and index.get("name") is not None:
            numbering = range(index["start"], index["stop"], index["step"])
            if rows in (len(numbering), None):
                yield str(index["name"]), Origin(pa.int64(), numbering=numbering)


def _at(read: Any, path: Path) -> Any:
    column = read.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]  # a null struct's fields are null
    return column


def _as_type(column: Any, kind: Any) -> Any:
    stored = column.type
    if stored == kind or pa.types.is_nested(stored) or pa.types.is_dictionary(stored):
        return column
    return column.cast(kind, safe=not pa.types.is_timestamp(stored))  # a table's microseconds may be stored finer

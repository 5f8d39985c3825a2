"""Iceberg tables, whose metadata is read by pyiceberg."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from streammetrics.errors import InputError, Place
from streammetrics.sources.tables.snapshot import Column, Deleted, LiveFile, Log, Snapshot
from streammetrics.storage import remote
from streammetrics.storage.tree import Entry, Tree, location_of

_EQUALITY_DELETES = "it has equality deletes. Compact it first, as Spark's rewrite_data_files does"


class _TreeIO(PyArrowFileIO):  # type: ignore[misc,unused-ignore]
    """Has pyiceberg read through our clients, so that one set of `storage_options` serves for everything."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self._tree = tree

    def new_input(self, location: str) -> Any:
        path = location_of(location)
        if remote.is_url(path):
            return PyArrowFile(location, remote.path_of(path), self._tree.client(path))
        return PyArrowFile(location, path, pyarrow.fs.LocalFileSystem())


def connector(table: Any) -> Callable[[str], Any]:
    """Makes clients with the settings that the table's catalog gave it."""
    io = PyArrowFileIO(table.io.properties)
    return lambda url: io.fs_by_scheme(*io.parse_location(url)[:2])


def read_metadata(metadata: Entry, tree: Tree) -> Log:
    io, location = _TreeIO(tree), metadata.location
    with _blaming(metadata.name, tree.options):
        content = FromInputFile.table_metadata(io.new_input(location))
    return read_table(StaticTable(("static", location), content, location, io, NoopCatalog("static")), tree)


def read_table(table: Any, tree: Tree) -> Log:
    root = _resolved(table.location())
    with _blaming(root, {**table.io.properties, **(tree.options or {})}):
        current = table.current_snapshot()
        if current and current.summary and int(current.summary.get("total-equality-deletes") or 0):
            raise ValueError(_EQUALITY_DELETES)
        columns = tuple(_columns(table.schema().fields, table.name_mapping() or ()))
        tasks = list(table.scan().plan_files())
        deleted, by_id = _deleted(tasks, table.io), {column.field_id: column for column in columns}
        specs, files = table.specs(), []
        for task in tasks:
            file = task.file
            if file.file_format != FileFormat.PARQUET:
                raise ValueError(f"it has {file.file_format.name} data files, and only Parquet can be read")
            partitions = _partitions(file.partition, specs[file.spec_id], by_id)
            files.append(LiveFile(_resolved(file.file_path), "parquet", partitions, deleted.get(file.file_path)))
    return Log(Snapshot("Iceberg table", root, current.snapshot_id if current else None, columns), files)


def _resolved(uri: str) -> str:
    location = location_of(uri)
    return location.rstrip("/") if remote.is_url(location) else os.path.realpath(location)


def _columns(fields: Sequence[Any], mapping: Any, parent: Column | None = None) -> Iterator[Column]:
    """The name mapping says what a column is called in files that were imported without field ids."""
    mapped = {entry.field_id: entry for entry in mapping}
    for field in fields:
        entry = mapped.get(field.field_id)
        names = [field.name] if entry is None else entry.names
        paths = tuple((*above, name) for above in (parent.paths if parent else [()]) for name in names)
        name = f"{parent.name}.{field.name}" if parent else field.name
        kind = schema_to_pyarrow(field.field_type, include_field_ids=False)
        column = Column(name, kind, paths, field.field_id, _scalar(field.initial_default, kind))
        yield column
        if field.field_type.is_struct:
            yield from _columns(field.field_type.fields, () if entry is None else entry.fields, column)


def _partitions(values: Any, spec: Any, columns: dict[int | None, Column]) -> dict[str, Any]:
    """An imported file may lack the columns that it is partitioned by."""
    partitions = {}
    for i, field in enumerate(spec.fields):
        if isinstance(field.transform, IdentityTransform) and (column := columns.get(field.source_id)):
            partitions[column.name] = _scalar(values[i], column.kind)
    return partitions


def _scalar(value: Any, kind: Any) -> Any:
    return pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, kind)


def _deleted(tasks: Sequence[Any], io: Any) -> dict[str, Deleted | None]:
    """By data file. Each delete file is read once, though it may serve many."""
    served: dict[Any, set[str]] = {}
    for task in tasks:
        for delete_file in task.delete_files:
            served.setdefault(delete_file, set()).add(task.file.file_path)
    deleted: dict[str, Deleted | None] = {}
    for delete_file, paths in served.items():
        for path, rows in _positions(delete_file, io):
            if path in paths:
                earlier = deleted.get(path)
                deleted[path] = Deleted.of(np.concatenate([earlier.rows(), rows]) if earlier else rows)
    return deleted


def _positions(delete_file: Any, io: Any) -> Iterator[tuple[str, NDArray[np.int64]]]:
    if delete_file.content != DataFileContent.POSITION_DELETES:
        raise ValueError(_EQUALITY_DELETES)
    with io.new_input(delete_file.file_path).open() as stream:
        content = stream.read()
    if delete_file.file_format == FileFormat.PUFFIN:
        for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
            yield vector.referenced_data_file, vector.to_vector().to_numpy()
    elif delete_file.file_format == FileFormat.PARQUET:
        reader = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["file_path"])
        rows = reader.read(["file_path", "pos"]).unify_dictionaries()
        by_file = rows.group_by("file_path").aggregate([("pos", "list")])
        for path, positions in zip(by_file["file_path"].to_pylist(), by_file["pos_list"], strict=True):
            yield path, positions.values.to_numpy()
    else:
        raise ValueError(f"it has {delete_file.file_format.name} delete files, and only Parquet can be read")


@contextlib.contextmanager
def _blaming(name: str, credentials: remote.Options) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pyiceberg passes on the errors of its parsers and clients
        message = f"{name} cannot be read as an Iceberg table: {remote.redacted(error, credentials)}."
        raise InputError(message, Place(name)) from None

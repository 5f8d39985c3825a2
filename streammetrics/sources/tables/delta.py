"""Delta Lake tables, whose logs are read by deltalake."""

import json
import os
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import deltalake
import polars as pl
import pyarrow as pa

from streammetrics.errors import InputError, OptionError, Place, listing
from streammetrics.sources.tables.snapshot import Column, Deleted, LiveFile, Log, Snapshot
from streammetrics.storage import remote
from streammetrics.storage.tree import Tree, location_of

# A table with any other reader feature could mean its files differently, so it is refused.
_HONOURED = {
    "columnMapping",
    "deletionVectors",
    "timestampNanos",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}

# deltalake's names for the settings of pyarrow's clients.
_SETTINGS = {
    "S3FileSystem": {
        "access_key": "aws_access_key_id",
        "secret_key": "aws_secret_access_key",
        "session_token": "aws_session_token",
        "region": "aws_region",
        "endpoint_override": "aws_endpoint_url",
        "anonymous": "aws_skip_signature",
        "force_virtual_addressing": "aws_virtual_hosted_style_request",
        "role_arn": "aws_iam_role_arn",
        "session_name": "aws_iam_role_session_name",
    },
    "GcsFileSystem": {"anonymous": "google_skip_signature"},
    "AzureFileSystem": {
        name: f"azure_storage_{name}"
        for name in ("account_name", "account_key", "sas_token", "client_id", "client_secret", "tenant_id")
    },
}


def read_log(root: str, tree: Tree) -> Log:
    settings = _settings(root, tree.options) if remote.is_url(root) else None
    try:
        table = deltalake.DeltaTable(root, storage_options=settings)
        if features := sorted(set(table.protocol().reader_features or ()) - _HONOURED):
            raise ValueError(f"it needs the reader feature {listing(features)}")
        mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        schema = table.schema()
        columns = _columns(json.loads(schema.to_json())["fields"], pa.schema(schema.to_arrow()), mode)
        return Log(Snapshot("Delta table", root, table.version(), tuple(columns)), _files(table, root))
    except Exception as error:  # some of deltalake's errors have no narrower type
        message = f"{root} cannot be read as a Delta table: {remote.redacted(error, settings)}."
        raise InputError(message, Place(root)) from None


def _files(table: Any, root: str) -> list[LiveFile]:
    actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()  # pa.table would import pandas
    if not actions.num_rows:
        return []
    partitions = actions["partition"].combine_chunks() if "partition" in actions.column_names else None
    deleted = _deleted(table) if "deletionVectors" in (table.protocol().reader_features or ()) else {}
    base, files = location_of(unquote(table.table_uri)).rstrip("/"), []
    for i, uri in enumerate(actions["path"].to_pylist()):
        path = location_of(unquote(uri))
        is_absolute = remote.is_url(path) or os.path.isabs(path)
        values = dict(partitions[i].items()) if partitions is not None else {}
        location, known_as = (path, path) if is_absolute else (f"{root}/{path}", f"{base}/{path}")
        files.append(LiveFile(location, "parquet", values, deleted.pop(known_as, None)))
    if deleted:
        raise ValueError(f"a deletion vector belongs to {next(iter(deleted))}, which is not among its files")
    return files


def _deleted(table: Any) -> dict[str, Deleted | None]:
    deleted = {}
    for batch in map(pl.DataFrame, table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            deleted[location_of(unquote(uri))] = Deleted.of((~kept).arg_true().to_numpy())
    return deleted


def _columns(fields: list[Any], arrow_fields: Any, mode: str, parent: Column | None = None) -> Iterator[Column]:
    """With column mapping, files know a column by a physical name or an id, which outlive a rename."""
    for field, arrow_field in zip(fields, arrow_fields, strict=True):
        name, mapping = field["name"], field.get("metadata") or {}
        stored = name if mode == "none" else mapping["delta.columnMapping.physicalName"]
        field_id = mapping["delta.columnMapping.id"] if mode == "id" else None
        if parent:
            column = Column(f"{parent.name}.{name}", arrow_field.type, ((*parent.paths[0], stored),), field_id)
        else:
            column = Column(name, arrow_field.type, ((stored,),), field_id)
        yield column
        if isinstance(field["type"], dict) and field["type"]["type"] == "struct":
            yield from _columns(field["type"]["fields"], arrow_field.type, mode, column)


def _settings(root: str, options: remote.Options) -> dict[str, str]:
    """The log must be read from where the files are, and as the same user, so no such setting may be dropped."""
    client, given = remote.settings_for(root, options)
    names, scheme = _SETTINGS[client], given.pop("scheme", "https")
    given = {name: value for name, value in given.items() if not name.endswith(("_timeout", "_time_limit"))}
    if unknown := [name for name in given if name not in names]:
        raise OptionError(f"{root} is a Delta table, whose log cannot be read with {listing(unknown)}. Leave it out.")
    settings = {names[name]: str(value).lower() if isinstance(value, bool) else value for name, value in given.items()}
    if endpoint := settings.get("aws_endpoint_url"):
        endpoint = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
        settings |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(endpoint.startswith("http:")).lower()}
    return settings

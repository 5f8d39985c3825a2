"""The one table of file formats: how each is recognised, and what reads it."""

import io
import os
import pkgutil
import re
from collections.abc import Callable
from typing import Any, NamedTuple

lazy import pyarrow as pa


class Format(NamedTuple):
    extensions: tuple[str, ...]
    signatures: tuple[bytes, ...]
    # Each is `read(files, places, request, reading) -> Iterator[Piece]`, and is imported when a file needs it.
    reader: str

    @property
    def read(self) -> Callable[..., Any]:
        read: Callable[..., Any] = pkgutil.resolve_name(f"streammetrics.sources.{self.reader}")
        return read


FORMATS = {
    "parquet": Format((".parquet", ".parq", ".pq"), (b"PAR1",), "parquet:read_parquet_files"),
    "arrow": Format(
        (".arrow", ".arrows", ".ipc", ".feather"), (b"ARROW1", b"\xff\xff\xff\xff"), "ipc:read_arrow_files"
    ),
    "npy": Format((".npy",), (b"\x93NUMPY",), "npy:read_npy_files"),
    "csv": Format((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"), (), "text.delimited:read_delimited"),
    "tsv": Format((), (), "text.delimited:read_delimited"),
    "jsonl": Format((".jsonl", ".ndjson"), (), "text.json_files:read_json"),
    "json": Format((".json",), (), "text.json_files:read_json"),
}
_BY_EXTENSION = {extension: name for name, format in FORMATS.items() for extension in format.extensions}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
SIGNATURE_BYTES = 4096  # more than a signature needs, since an S3 client reads a refusal into the same buffer

_FOREIGN = {
    rb"PK\x03\x04": "a workbook or ZIP archive. Export the sheet as CSV, or unpack the archive",
    rb"\xd0\xcf\x11\xe0": "a workbook. Export the sheet as CSV",
    rb"\x89HDF": "an HDF5 file. Export it as Parquet or CSV",
    rb"\x80[\x04\x05]": "a pickle. Export it as Parquet or CSV",
    rb"Obj\x01": "an Avro file. Export it as Parquet or CSV",
    rb"ORC\x0a": "an ORC file. Export it as Parquet or CSV",
    rb"SQLite format 3\x00": (
        "an SQLite database. Pipe a table in: sqlite3 -csv -header FILE 'SELECT * FROM t' | streammetrics evaluate -. "
        "If it is a monitor store, use `show`"
    ),
    rb"(?s).{8}DUCK..\x00{6}": (
        "a DuckDB database. Pipe a table in: duckdb -csv FILE 'SELECT * FROM t' | streammetrics evaluate -. "
        "In Python, pass the relation: connection.table('t')"
    ),
}


class Codec(NamedTuple):
    extensions: tuple[str, ...]
    signature: bytes  # a regular expression
    opener: str


CODECS = {
    # ISA-L inflates three times as fast as zlib, and inflating is what a gzip scan waits for.
    "gzip": Codec((".gz", ".gzip"), rb"\x1f\x8b", "isal.igzip:open"),
    # pzstd starts with a skippable frame.
    "zstd": Codec((".zst", ".zstd"), rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", f"{__name__}:_open_zstd"),
    "bzip2": Codec((".bz2",), rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bz2:open"),
    "xz": Codec((".xz",), rb"\xfd7zXZ\x00", "lzma:open"),
}
COMPRESSED = tuple(*codec.extensions for codec in CODECS.values())

# What writers put after a name: SageMaker's x.csv.out, Beam's x-00000-of-00002, Dask's 0.part and Hive's x.c000.
_SHARD = re.compile(r"-\d{5}-of-\d{5}$")
_WRITERS_SUFFIX = re.compile(r"(?<=\w)\.c\d{3}$|^\d+\.part$")


def extension_of(path: str) -> str:
    """The extension that names the format, or "" if the name leaves that to the content."""
    if (extension := path[path.rfind(".") :].lower()) in _BY_EXTENSION:
        return extension
    name = os.path.basename(path).lower()
    stem, extension = os.path.splitext(name)
    if extension in COMPRESSED or (extension == ".out" and extension_of(stem) in _BY_EXTENSION):
        return extension_of(stem)
    if _SHARD.search(name):
        inner = extension_of(_SHARD.sub("", name))
        return inner if inner in _BY_EXTENSION else ""
    return "" if _WRITERS_SUFFIX.search(name) else extension


def format_named(path: str) -> str | None:
    return _BY_EXTENSION.get(extension_of(path))


def format_shown(start: bytes) -> str | None:
    """The format that a file's first bytes show, after any decompression."""
    signed = (name for name, format in FORMATS.items() if start.startswith(format.signatures))
    return next(signed, "jsonl" if _JSON.match(start) else None)


def foreign_format(start: bytes) -> str | None:
    """What a file that we cannot read is, and what to do about it."""
    return next((advice for signature, advice in _FOREIGN.items() if re.match(signature, start)), None)


def compression_shown(start: bytes) -> str | None:
    return next((name for name, codec in CODECS.items() if re.match(codec.signature, start)), None)


def decompressed(stream: Any, compression: str | None) -> Any:
    if compression is None:
        return stream
    return io.BufferedReader(pkgutil.resolve_name(CODECS[compression].opener)(stream))


def _open_zstd(stream: Any) -> Any:
    return pa.CompressedInputStream(stream, "zstd")

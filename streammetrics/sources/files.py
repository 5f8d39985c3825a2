"""A file, with all that its listing knows of it."""

import contextlib
import hashlib
import io
import lzma
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from isal import isal_zlib

from streammetrics.errors import InputError, Place, reason
from streammetrics.sources import formats
from streammetrics.storage import remote
lazy from streammetrics.sources.tables.snapshot import Deleted, Snapshot

STDIN = "-"
_READ_ERRORS: tuple[Any, ...] = (pa.ArrowException, OSError, EOFError, isal_zlib.error, lzma.LZMAError)
_SAMPLE = 1 << 14  # bytes hashed at the start, middle and end of a file
_CHECKSUMMED = 1 << 23  # bytes up to which a fingerprint reads all of a local file, in about a millisecond


@dataclass(slots=True, unsafe_hash=True)
class File:
    """Never changed, though not frozen, which would triple the cost of listing one."""

    name: str  # as the user would write it
    location: str  # resolved, so the same for every way of naming the file
    size: int | None  # None for a pipe, which can be read only once
    modified: int = 0  # nanoseconds
    filesystem: Any = field(default=None, repr=False, compare=False)  # None if local
    format: str | None = None  # what its extension or its table says
    folders: tuple[str, ...] = ()  # the Hive partition folders in its path, such as store=7
    # Values that all its rows share: text or None from folders, and Arrow scalars from a table's log.
    partitions: Mapping[str, Any] = field(default_factory=dict, hash=False)
    table: Snapshot | None = field(default=None, repr=False, compare=False)
    deleted: Deleted | None = field(default=None, repr=False)
    row_groups: range | None = None  # a worker's share of a large Parquet file
    # The part of a text file to read, as offsets in its decompressed content. `start` is where a row begins.
    start: int = 0
    end: int | None = None
    # For a worker's share of JSON Lines: fields that some file has, each as its keys. Any other file may omit them.
    known_fields: tuple[tuple[str, ...], ...] = field(default=(), repr=False, compare=False)
    # These two are settled by the first bytes, just before the file is read.
    compression: str | None = None
    pipe: Any = field(default=None, repr=False, compare=False)  # an open pipe's content, decompressed

    @property
    def place(self) -> str:
        """What messages call it."""
        return "Standard input" if self.name == STDIN else self.name

    def open(self) -> Any:
        """The bytes as stored: a file that pyarrow can seek in, or for a pipe a plain stream."""
        if self.filesystem:
            return self.filesystem.open_input_file(remote.path_of(self.location))
        if self.size is None:
            return open(sys.stdin.fileno() if self.name == STDIN else self.name, "rb", closefd=self.name != STDIN)
        return pa.OSFile(self.location)

    @contextlib.contextmanager
    def content(self) -> Iterator[Any]:
        """A buffered stream, decompressed. A file that is growing ends at the size it was listed with."""
        with self.blamed():
            if self.pipe is not None:
                yield self.pipe
                return
            with self.open() as stored:
                yield formats.decompressed(io.BufferedReader(stored.get_stream(0, self.size)), self.compression)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[str]:
        """A local path to the content, which is a copy if the file is piped, compressed or remote."""
        if self.size is not None and not self.compression and not self.filesystem:
            yield self.location
            return
        with tempfile.TemporaryDirectory(prefix="streammetrics-", ignore_cleanup_errors=True) as folder:
            path = os.path.join(folder, "content")
            with self.content() as content, open(path, "wb") as copy:
                shutil.copyfileobj(content, copy, 1 << 23)
            yield path

    def fingerprint(self) -> str:
        """Cheap evidence of the rows, as SAMPLES:STAMP.

        The samples know the file again wherever it is copied, and the stamp shows an edit between them. A table never
        edits a file, so its files need no stamp.
        """
        size = self.size or 0
        spots = [(0, size)] if size <= 3 * _SAMPLE else [(at, _SAMPLE) for at in (0, size // 2, size - _SAMPLE)]
        samples = hashlib.sha256(str(size).encode())
        with self.blamed(), self.open() as stream:
            for at, length in spots:
                samples.update(stream.read_at(length, at))
            stamp = "" if self.table or len(spots) == 1 else f":{self._stamp(stream)}"
        if self.deleted:
            samples.update(self.deleted.digest.encode())
        return samples.hexdigest()[:24] + stamp

    def _stamp(self, stream: Any) -> str:
        """Reading all of a large or remote file could cost more than scoring it, so its storage is asked instead."""
        if self.filesystem:
            return str(stream.metadata().get("ETag", b"").decode().strip('"') or self.modified)
        if (self.size or 0) > _CHECKSUMMED:
            return str(self.modified)
        checksum, block = 0, 1 << 18
        for start in range(0, self.size or 0, block):
            checksum = isal_zlib.crc32(stream.read_at(block, start), checksum)
        return f"{checksum:08x}"

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns the failures of storage and codecs into errors that name this file."""
        try:
            yield
        except _READ_ERRORS as error:
            raise self.unreadable(error) from None

    def unreadable(self, error: BaseException) -> InputError:
        said = remote.redacted(error, remote.options_of(self.filesystem)) if self.filesystem else reason(error)
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else said
        return InputError(f"{self.place} cannot be read: {cause}.", Place(self.place))

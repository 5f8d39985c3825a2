"""Paths, globs, folders and URLs, as a list of files."""

from __future__ import annotations

import glob
import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streammetrics.errors import InputError, counted, listing, reason, suggestion
from streammetrics.options import Reading
from streammetrics.storage import remote

STDIN = "-"
COMPRESSED = (".gz", ".gzip", ".zst", ".zstd")
_UNFINISHED = (".crc", ".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", "._copying_", "~")
_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".ipc", ".feather"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_SAMPLE = 1 << 14  # bytes hashed at the start, middle and end of a file


@dataclass(frozen=True, slots=True)
class File:
    name: str  # as the user would write it
    location: str  # resolved, so the same for every way of naming the file
    size: int | None  # None for a pipe, which can be read only once
    modified: int = 0  # nanoseconds
    filesystem: Any = field(default=None, repr=False, compare=False)  # None if local
    row_groups: range | None = None  # a worker's share of a large Parquet file

    @property
    def place(self) -> str:
        """What messages call it."""
        return "Standard input" if self.name == STDIN else self.name

    @property
    def format(self) -> str | None:
        """What the extension says."""
        return _FORMATS.get(_extension(self.name))

    def open(self) -> Any:
        """A file that pyarrow can seek in, or for a pipe a plain stream."""
        if self.filesystem:
            return self.filesystem.open_input_file(remote.path_of(self.location))
        if self.size is None:
            return open(sys.stdin.fileno() if self.name == STDIN else self.name, "rb", closefd=self.name != STDIN)
        return pa.OSFile(self.location)

    def partition_folders(self) -> list[str]:
        """The Hive partition folders in the path, such as store=7."""
        if "=" not in self.name and "=" not in self.location:
            return []
        path = self.location if self.filesystem else os.path.abspath(self.name).replace(os.sep, "/")
        return [folder for folder in path.split("/")[:-1] if "=" in folder]

    def partitions(self) -> dict[str, str | None]:
        pairs = (folder.split("=", 1) for folder in self.partition_folders())
        return {
            unquote(key): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
            for key, value in pairs
        }

    def fingerprint(self) -> str:
        """Cheap evidence of the content: its size and three samples."""
        size = self.size or 0
        spots = [(0, size)] if size <= 3 * _SAMPLE else [(at, _SAMPLE) for at in (0, size // 2, size - _SAMPLE)]
        digest = hashlib.sha256(str(size).encode())
        try:
            with self.open() as stream:
                for at, length in spots:
                    digest.update(stream.read_at(length, at))
        except OSError as error:
            raise self.unreadable(error) from None
        return digest.hexdigest()[:24]

    def unreadable(self, error: BaseException) -> InputError:
        said = remote.redacted(error, remote.options_of(self.filesystem)) if self.filesystem else reason(error)
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else said
        return InputError(f"{self.place} cannot be read: {cause}.")


def list_files(paths: Sequence[str], reading: Reading, notes: list[str], may_be_empty: bool = False) -> list[File]:
    """Each file once, in order. `notes` learns of files in a folder that do not look like data."""
    files: dict[str, File] = {}
    for path in paths:
        strangers: list[str] = []
        try:
            found = list(_remote_files(path, reading) if remote.is_url(path) else _local_files(path, may_be_empty))
        except OSError as error:
            raise InputError(f"{error.filename or path} cannot be read: {reason(error)}.") from None
        for file, in_folder in found:
            if in_folder and _extension(file.name) and not (file.format or reading.input_format):
                strangers.append(file.name)
            else:
                files.setdefault(file.location, file)
        if strangers:
            notes.append(
                f"Skipped {counted(len(strangers), 'file')} with an unknown extension: {listing(strangers, 3)}."
            )
        if len(found) == len(strangers) and not may_be_empty:
            raise InputError(" ".join([f"{path} matches no data file.", *notes]))
    return list(files.values())


def would_match(paths: Sequence[str], name: str) -> bool:
    """Whether a file of this name, once written, would be read from these folders or patterns."""
    location, sources = os.path.realpath(name), [os.path.realpath(path) for path in paths]
    in_folder = _extension(name) in _FORMATS and any(location.startswith(source + os.sep) for source in sources)
    return in_folder or any(PurePath(location).match(source) for source in sources)


def _extension(name: str) -> str:
    stem, extension = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if extension in COMPRESSED else extension


def _hidden(names: Iterable[str]) -> bool:
    """Markers, checksums and unfinished output. Spark allows a partition column to start with _."""
    return any(
        name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name) or name.lower().endswith(_UNFINISHED)
        for name in names
    )


def _local_files(path: str, may_be_empty: bool) -> Iterator[tuple[File, bool]]:
    if path == STDIN:
        yield File(STDIN, STDIN, None), False
        return
    path = os.path.expanduser(path)
    if os.path.lexists(path):
        matches = [path]
    elif glob.has_magic(path):
        parts = path.replace(os.sep, "/").split("/")
        # A folder that exists, such as run[1], is a name and not a pattern.
        fixed = next(
            (i for i, part in enumerate(parts) if glob.has_magic(part) and not os.path.isdir("/".join(parts[: i + 1]))),
            len(parts),
        )
        if may_be_empty and not os.path.exists(start := "/".join(parts[:fixed]) or "."):
            raise InputError(f"{start} does not exist.")  # a slip, or a lost mount, and not files that have gone
        pattern = "/".join([*map(glob.escape, parts[:fixed]), *parts[fixed:]])
        # What the pattern spells out, such as _pred*.csv, is wanted even if it looks hidden.
        matches = [
            match
            for match in sorted(glob.glob(pattern, recursive=True))
            if _hidden(parts[fixed:]) or not _hidden(match.replace(os.sep, "/").split("/")[fixed:])
        ]
    else:
        folder, name = os.path.split(path)
        if may_be_empty and _extension(name) in _FORMATS and os.path.isdir(folder or "."):
            return
        neighbours = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        raise InputError(f"{path} does not exist.{suggestion(name, neighbours[:2000])}")
    folders: dict[str, str] = {}
    for match in matches:
        folder, name = os.path.split(match)
        if folder not in folders:
            folders[folder] = os.path.realpath(folder)
        plain = name not in ("", ".", "..") and not os.path.islink(match)
        location = os.path.join(folders[folder], name) if plain else os.path.realpath(match)
        status = os.stat(match)
        if stat.S_ISDIR(status.st_mode):
            yield from ((file, True) for file in _walk(match, location, frozenset()))
        else:
            yield (
                File(match, location, status.st_size if stat.S_ISREG(status.st_mode) else None, status.st_mtime_ns),
                False,
            )


def _walk(folder: str, resolved: str, above: frozenset[str]) -> Iterator[File]:
    with os.scandir(folder) as entries:
        visible = sorted((entry for entry in entries if not _hidden([entry.name])), key=lambda entry: entry.name)
    for entry in visible:
        location = os.path.realpath(entry.path) if entry.is_symlink() else os.path.join(resolved, entry.name)
        if entry.is_dir():
            if location not in above | {resolved}:  # a link back up would never end
                yield from _walk(entry.path, location, above | {resolved})
        elif stat.S_ISREG((status := entry.stat()).st_mode):
            yield File(entry.path, location, status.st_size, status.st_mtime_ns)


def _remote_files(url: str, reading: Reading) -> Iterator[tuple[File, bool]]:
    filesystem = remote.connect(url, reading.storage_options)
    for found in remote.list_objects(filesystem, url, reading.storage_options):
        if not _hidden(found.below):
            yield File(found.url, found.url, found.size, found.modified, filesystem), found.in_folder

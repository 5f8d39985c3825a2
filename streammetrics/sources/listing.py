"""Paths, patterns, folders, buckets and tables, as one list of files."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from streammetrics.errors import InputError, Place, counted, listing, reason, suggestion
from streammetrics.options import Reading
from streammetrics.sources.files import STDIN, File
from streammetrics.sources.formats import extension_of, format_named
from streammetrics.sources.patterns import Pattern, has_wildcard, is_hidden, is_marker
from streammetrics.sources.tables import Logs, is_iceberg_metadata, may_be_table
from streammetrics.storage import remote
from streammetrics.storage.tree import Entry, Tree, names_below
lazy from streammetrics.sources.tables import iceberg
lazy from streammetrics.sources.tables.snapshot import Log

_EVERYTHING = Pattern.of([])
FormerNames = Callable[[str], Sequence[str]]


def list_files(paths: Sequence[str], reading: Reading, notes: list[str], may_be_empty: bool = False) -> list[File]:
    """Each file once, in order. `notes` learns of whatever was passed over and could hold rows."""
    return list_with_renamed(paths, reading, notes, None, may_be_empty)[0]


def list_with_renamed(
    paths: Sequence[str],
    reading: Reading,
    notes: list[str],
    former_names: FormerNames | None,
    may_be_empty: bool = True,
) -> tuple[list[File], set[str]]:
    """Also the files that would be listed under a former name, as a rotated log would, and the locations of those."""
    tree, files, named = Tree(reading.storage_options), dict[str, File](), set[str]()
    logs, versions = Logs(tree), dict[str, int | None]()
    for path in paths:
        search = _Search(tree, logs, bool(reading.input_format), former_names)
        try:
            found = list(search.files(path, may_be_empty))
        except OSError as error:
            name = str(error.filename or path)
            raise InputError(f"{name} cannot be read: {reason(error)}.", Place(name)) from None
        notes += search.notes()
        if not found and not may_be_empty:
            tables = [f"Only the live files of the {table} count." for table in search.tables[:1]]
            raise InputError(" ".join([f"{path} matches no data file.", *tables, *search.notes()]), Place(path))
        _refuse_second_version(found, versions)
        for file in found:
            if file.table or file.location not in files:  # its table knows which of its rows are deleted
                files[file.location] = file
        named.update(file.location for file in found if file.location not in search.renamed)
    return list(files.values()), files.keys() - named


def _refuse_second_version(files: Iterable[File], versions: dict[str, int | None]) -> None:
    for table in {id(file.table): file.table for file in files if file.table}.values():
        if versions.setdefault(table.location, table.version) != table.version:
            message = f"The {table} is given at two versions, whose rows would be scored together. Name only one."
            raise InputError(message, Place(table.location))


def list_iceberg_table(table: Any, reading: Reading) -> list[File]:
    """The files of a pyiceberg table, reached with its catalog's credentials unless there are `storage_options`."""
    tree = Tree(reading.storage_options, None if reading.storage_options else iceberg.connector(table))
    log = iceberg.read_table(table, tree)
    if not log.files:
        raise InputError(f"The {log.snapshot} has no rows.", Place(log.snapshot.location))
    return list(_live_files(log, tree, _EVERYTHING))


def would_match(paths: Sequence[str], name: str) -> bool:
    """Whether a local file of this name, once written, would be read from these folders or patterns."""
    if remote.is_url(name):
        return False
    tree, location = Tree(None), os.path.realpath(os.path.expanduser(name))
    for path in paths:
        if remote.is_url(path):
            continue
        start, segments = _split(os.path.expanduser(path), tree)
        if (start := os.path.realpath(start)) == location:
            return True
        names = names_below(start, location) or []
        search, pattern = _Search(tree, None, any_extension=False), Pattern.of(segments)
        for folder in names[:-1]:
            pattern = search.enters(pattern, Entry(folder, folder, is_folder=True)) or Pattern(frozenset())
        if names and search.takes(pattern, Entry(names[-1], location, is_folder=False)):
            return True
    return False


def _split(path: str, tree: Tree) -> tuple[str, list[str]]:
    """Where a search starts, and the pattern below it. What exists, such as run[1], is a name and not a pattern."""
    if has_wildcard(path) and not tree.entry(path):
        parts = path.replace(os.sep, "/").split("/")
        for i, part in enumerate(parts):
            if has_wildcard(part) and not tree.entry("/".join(parts[: i + 1])):
                start = "/".join(parts[:i]) or ("/" if i else "")
                return start, [segment for segment in parts[i:] if segment not in ("", ".")]
    return path, []


class _Search:
    """The files that one path stands for, and what was passed over on the way."""

    def __init__(
        self, tree: Tree, logs: Logs | None, any_extension: bool, former_names: FormerNames | None = None
    ) -> None:
        """Without `logs`, a table is a folder like any other."""
        self._tree, self._logs, self._any_extension = tree, logs, any_extension
        self._hidden: list[str] = []
        self._unknown: list[str] = []
        self._former_names = former_names
        self.tables: list[str] = []
        self.renamed: set[str] = set()  # the locations of files that are taken only for a former name

    def files(self, path: str, may_be_empty: bool) -> Iterator[File]:
        if path == STDIN:
            yield File(STDIN, STDIN, None)
            return
        name, segments = _split(os.path.expanduser(path), self._tree)
        start = self._tree.entry("." if segments and not name else name)
        if start is None:
            _allow_absent(name, self._tree, bool(segments), may_be_empty)
        elif start.is_folder:
            yield from self._from_anywhere(start if name else start._replace(name=""), Pattern.of(segments))
        elif self._logs and is_iceberg_metadata(start.name):
            yield from self._in_table(self._logs.of_metadata(start), _EVERYTHING)
        elif not segments:
            yield _file(start)
        if self._former_names and not segments and not (start and start.is_folder):
            yield from self._renamed_from(name)

    def notes(self) -> list[str]:
        notes = []
        if self._unknown:
            number, names = counted(len(self._unknown), "file"), listing(self._unknown, 3)
            notes.append(f"Skipped {number} with an unknown extension: {names}.")
        if self._hidden:
            number, names = counted(len(self._hidden), "hidden or unfinished name"), listing(self._hidden, 3)
            notes.append(f"Skipped {number}: {names}. To read one, give its path.")
        return notes

    def enters(self, pattern: Pattern, folder: Entry) -> Pattern | None:
        name = folder.base_name
        inside = pattern.enter(name)
        if not inside or not is_hidden(name, is_folder=True):
            return inside
        inside = pattern.spelling_out(name).enter(name)
        if not inside and not is_marker(name):
            self._hidden.append(f"{folder.name}/")
        return inside

    def takes(self, pattern: Pattern, file: Entry) -> bool:
        if self._takes_by_name(pattern, file):
            return True
        search = _Search(self._tree, None, self._any_extension) if self._former_names else self
        former = self._former_names(file.base_name) if self._former_names else ()
        if not any(search.takes(pattern, file._replace(name=name)) for name in former):
            return False
        if self._unknown[-1:] == [file.name]:
            self._unknown.pop()
        self.renamed.add(file.location)
        return True

    def _renamed_from(self, path: str) -> Iterator[File]:
        """The neighbours of a local file that may once have had its name."""
        folder, name = os.path.split(path)
        if self._former_names and not remote.is_url(path) and os.access(folder or ".", os.R_OK):
            for other in sorted(os.listdir(folder or ".")):
                entry = self._tree.entry(os.path.join(folder, other)) if name in self._former_names(other) else None
                if entry and entry.size is not None:
                    self.renamed.add(entry.location)
                    yield _file(entry)

    def _takes_by_name(self, pattern: Pattern, file: Entry) -> bool:
        name = file.base_name
        if not pattern.matches([name]):
            return False
        if is_hidden(name, is_folder=False) and not pattern.spelling_out(name).names(name):
            if file.size and not is_marker(name):
                self._hidden.append(file.name)
            return False
        if format_named(name) or not extension_of(name) or self._any_extension or pattern.names(name):
            return True
        self._unknown.append(file.name)
        return False

    def _in_folder(self, folder: Entry, pattern: Pattern, above: frozenset[str] = frozenset()) -> Iterator[File]:
        children = self._tree.children(folder)
        if self._logs and may_be_table(children):
            if not (pattern.takes_all or self._matches_any(folder, pattern)):
                return  # a table that the pattern only passes through need not be readable
            if log := self._logs.of_folder(folder, children):
                yield from self._in_table(log, pattern, folder)
                return
        above |= {folder.location}
        for child in children:
            if not child.is_folder:
                if self.takes(pattern, child) and (child.size is not None or pattern.names(child.base_name)):
                    yield _file(child)
            elif child.location not in above and (inside := self.enters(pattern, child)):  # a link up would never end
                is_link = names_below(folder.location, child.location) != [child.base_name]
                yield from (self._from_anywhere if is_link else self._in_folder)(child, inside, above)

    def _from_anywhere(self, folder: Entry, pattern: Pattern, above: frozenset[str] = frozenset()) -> Iterator[File]:
        """For a folder that was not reached through its parent, and so may lie inside a table."""
        if self._logs and (log := self._logs.around(folder)):
            return self._in_table(log, pattern, folder)
        return self._in_folder(folder, pattern, above)

    def _matches_any(self, folder: Entry, pattern: Pattern) -> bool:
        return any(_Search(self._tree, None, self._any_extension)._in_folder(folder, pattern))

    def _in_table(self, log: Log, pattern: Pattern, folder: Entry | None = None) -> Iterator[File]:
        self.tables.append(str(log.snapshot))
        return _live_files(log, self._tree, pattern, folder)


def _allow_absent(path: str, tree: Tree, starts_pattern: bool, may_be_empty: bool) -> None:
    """Raises unless finding nothing at this path is an ordinary outcome."""
    if remote.is_url(path):  # a prefix exists only while it has objects, but its bucket must be there
        bucket = "/".join(path.split("/")[:3])
        try:
            is_there = tree.entry(bucket) is not None
        except InputError:  # permission may be limited to a prefix
            return
        if not is_there:
            raise InputError(f"{bucket} does not exist.", Place(path))
        return
    folder, name = os.path.split(path)
    has_folder = os.path.isdir(folder or ".")
    if starts_pattern and not may_be_empty:
        return
    if may_be_empty and has_folder and format_named(name):  # a missing folder would be a slip, or a lost mount
        return
    neighbours = os.listdir(folder or ".") if has_folder else []
    raise InputError(f"{path} does not exist.{suggestion(name, neighbours[:2000])}", Place(path))


def _live_files(log: Log, tree: Tree, pattern: Pattern, folder: Entry | None = None) -> Iterator[File]:
    """Those of a table's files that a pattern matches, below a folder in the table."""
    snapshot = log.snapshot
    whole = pattern.takes_all and (folder is None or folder.location == snapshot.location)
    if remote.is_url(snapshot.location):
        with contextlib.suppress(InputError):  # a catalog's credentials may allow reading, but not listing
            if top := folder or tree.entry(snapshot.location):
                tree.children(top)  # one listing, in place of a request for each file
    for live in sorted(log.files, key=lambda live: live.location.split("/")):
        names = names_below(folder.location, live.location) if folder else None
        if not (whole or (names and pattern.matches(names))):
            continue  # a file may lie outside its table's folder, as in a shallow clone
        name = os.path.join(folder.name, *names) if folder and names else live.location
        if (entry := tree.entry(name)) is None:
            raise InputError(f"{name} is in the {snapshot}, but does not exist.", Place(name))
        file = _file(entry)
        partitions = {**file.partitions, **live.partitions}
        yield replace(file, format=live.format, partitions=partitions, table=snapshot, deleted=live.deleted)


def _file(entry: Entry) -> File:
    """Partitions are fixed here, since those of a relative path depend on the working folder."""
    folders: tuple[str, ...] = ()
    if "=" in entry.name or "=" in entry.location:
        path = entry.location if entry.filesystem else os.path.abspath(entry.name).replace(os.sep, "/")
        folders = tuple(folder for folder in path.split("/")[:-1] if "=" in folder)
    partitions = {}
    for folder in folders:
        key, value = folder.split("=", 1)
        partitions[unquote(key)] = None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
    format = format_named(entry.name)
    return File(entry.name, entry.location, entry.size, entry.modified, entry.filesystem, format, folders, partitions)

"""What has happened to the files since the last run. Content decides; names, sizes and times are only hints."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from streammetrics.errors import InputError
from streammetrics.monitor.content import (
    FORMAT_1,
    HEAD,
    IN_TABLE,
    UNSURE,
    Content,
    TableContent,
    head_of,
    is_in_table,
    table_digest,
)
from streammetrics.monitor.names import former_names, is_rotated, live_name, uncompressed
from streammetrics.monitor.records import COPY, FOLDED, Record, Records
from streammetrics.options import Reading
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources.files import File
from streammetrics.sources.formats import format_named
from streammetrics.sources.listing import list_with_renamed
from streammetrics.sources.request import Request
from streammetrics.state.store import PRESENT, REMOVED, SUPERSEDED

_MOST_HANDLES = 50  # for each role, well within the usual limit of 256 or 1,024


class Unsettled(Exception):
    """Files changed under the run's feet, so what it has not committed is undone, and it looks again."""


@dataclass(eq=False)
class Found:
    """A file that must be looked into."""

    content: Content
    record: Record | None = None  # whose content it starts with
    displaces: Record | None = None  # the other content that had its name


@dataclass
class Changes:
    files: list[File]
    unchanged: dict[str, Record] = field(default_factory=dict)  # by location
    moved: list[tuple[File, Record]] = field(default_factory=list)  # the very same file, under another name
    found: list[Found] = field(default_factory=list)
    copies: list[Content] = field(default_factory=list)  # whose rows are in the file that they were made from
    gone: list[Record] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass
class Survey:
    """One look at the files of one role. It changes nothing in the store."""

    paths: Sequence[str]
    records: Records
    reading: Reading
    request: Request
    handles: contextlib.ExitStack
    excluded: frozenset[str]  # locations
    may_look_again: bool

    def changes(self, notes: list[str]) -> Changes:
        files, uncertain = self._listed(notes)
        changes, loose = Changes(files), set(self.records.having(PRESENT))
        pending = self._sift(changes, loose)
        unreadable = self._open(pending, changes)
        at_home = {record.location: record for record in loose}
        self._match(changes, loose, at_home, unreadable)
        changes.found = [each for each in changes.found if each.record or each.content.file.location not in uncertain]
        self._set_copies_aside(changes, unreadable)

        new = {each.content.file.location: each for each in changes.found if not each.record}
        just_rotated = {live_name(location) for location in new if is_rotated(location)}
        for record in sorted(loose, key=lambda record: record.id):
            # Rotation hands a name on to other rows, which is no rewrite.
            if record.location in new and record.digest != COPY and live_name(record.location) not in just_rotated:
                new[record.location].displaces = record
            elif record.location not in unreadable:
                changes.gone.append(record)
        changes.problems = [str(error) for error in unreadable.values() if error]
        self._check_settled(changes)
        return changes

    def _listed(self, notes: list[str]) -> tuple[list[File], set[str]]:
        """Also the locations of those that count only if they turn out to be a known file under a new name."""
        files, renamed = list_with_renamed(self.paths, self.reading, notes, former_names)
        if any(file.size is None for file in files):
            raise InputError("A monitor cannot read a pipe. In Python, pass batches to Monitor.update.")
        files = [
            file if file.format else replace(file, format=format_named(live_name(file.name)))
            for file in files
            if file.location not in self.excluded
        ]
        return files, {location for location in renamed if not is_rotated(location)}

    def _sift(self, changes: Changes, loose: set[Record]) -> list[File]:
        """The files that their size and time do not vouch for. The records of the others leave `loose`."""
        at_home, pending = {record.location: record for record in loose}, []
        for file in changes.files:
            if (record := at_home.get(file.location)) and self._vouches(record, file):
                changes.unchanged[file.location] = record
                loose.remove(record)
            else:
                pending.append(file)
        copies = [record for record in changes.unchanged.values() if record.digest == COPY]
        if copies:  # one takes over when its original goes
            stirred = set(map(live_name, [file.location for file in pending] + [record.location for record in loose]))
            woken = {record.location for record in copies if live_name(record.location) in stirred}
            loose.update(changes.unchanged.pop(location) for location in woken)
            pending += [file for file in changes.files if file.location in woken]
        by_status = {(each.inode, each.size, each.modified): each for each in loose if each.digest != COPY}
        rest = []
        for file in pending:
            record = by_status.get(_status(file)) if by_status and not file.filesystem else None
            if record in loose and record and self._vouches(record, file):
                changes.moved.append((file, record))
                loose.remove(record)
            else:
                rest.append(file)
        return rest

    def _vouches(self, record: Record, file: File) -> bool:
        if is_in_table(file):
            same = record.digest == table_digest(file, self.request)
        else:
            same = (record.size, record.modified) == (file.size, file.modified)
            same = same and not record.digest.startswith((IN_TABLE, FORMAT_1))
        is_current = all(segment.recipe in (self.records.recipe, FOLDED) for segment in record.segments)
        return same and is_current and record.folders == "/".join(file.folders)

    def _open(self, files: list[File], changes: Changes) -> dict[str, InputError | None]:
        """Returns the errors by location. The files that were written last are the likeliest to be rotated."""
        held = {file.location for file in sorted(files, key=lambda file: -file.modified)[:_MOST_HANDLES]}

        def opened(file: File) -> Content | InputError:
            try:
                if is_in_table(file):
                    return TableContent(file, self.request)
                return Content(file, self.reading, self.request, self.handles if file.location in held else None)
            except InputError as error:
                return error

        errors: dict[str, InputError | None] = {}
        threads = REQUESTS if files and files[0].filesystem else 1
        for file, outcome in zip(files, ordered_map(opened, files, threads), strict=True):
            if isinstance(outcome, Content):
                changes.found.append(Found(outcome))
            elif self.may_look_again and not file.filesystem and not os.path.lexists(file.name):
                raise Unsettled
            else:
                errors[file.location] = outcome
        return errors

    def _match(
        self,
        changes: Changes,
        loose: set[Record],
        at_home: dict[str, Record],
        unreadable: dict[str, InputError | None],
    ) -> None:
        """Each test goes through all the files before the next, weaker one may claim a record."""
        unclaimed = loose | set(self.records.having(REMOVED, SUPERSEDED))

        def claim(candidates: Callable[[Content], Iterable[Record]], whole: bool = False) -> None:
            for found in changes.found:
                content = found.content
                if found.record or content.file.location in unreadable:
                    continue
                try:
                    free = [record for record in candidates(content) if record in unclaimed or not record.id]
                    found.record = _longest_start(content, free, whole)
                except InputError as error:
                    unreadable[content.file.location] = error
                if found.record:
                    unclaimed.discard(found.record)
                    loose.discard(found.record)

        claim(lambda content: filter(None, [at_home.get(content.file.location)]))
        elsewhere = _ByHead(record for record in loose if record.rows)
        claim(elsewhere.like, whole=True)
        claim(elsewhere.like)
        kept = _ByHead(self.records.having(REMOVED, SUPERSEDED))
        claim(lambda content: (record for record in kept.like(content) if _may_be_back(record, content.file)))
        claim(lambda content: () if is_in_table(content.file) else self.records.folded_like(content))
        changes.found = [found for found in changes.found if found.content.file.location not in unreadable]

    def _set_copies_aside(self, changes: Changes, unreadable: dict[str, InputError | None]) -> None:
        """For a while, gzip and copytruncate leave the same rows under two names."""
        listed = {file.location: file for file in changes.files}
        by_location = {found.content.file.location: found for found in changes.found}
        for location in unreadable:
            if uncompressed(location) != location and uncompressed(location) in listed:
                unreadable[location] = None  # it is still being compressed
        for location, found in by_location.items():
            origins = () if found.record else {uncompressed(location), live_name(location)} & listed.keys()
            for origin in set(origins) - {location}:
                with contextlib.suppress(InputError):
                    known = by_location.get(origin) or Found(Content(listed[origin], self.reading, self.request, None))
                    if _is_copy(found.content, known):
                        changes.copies.append(found.content)
                        changes.found.remove(found)
                        break

    def _check_settled(self, changes: Changes) -> None:
        """Files are listed and opened one by one, so a rotation meanwhile can show rows twice, or hide them."""
        new = [found for found in changes.found if not found.record and not is_in_table(found.content.file)]
        opened = {found.content.file.location: found.content for found in changes.found}
        for file in changes.files if new else ():
            content, record = opened.get(file.location), changes.unchanged.get(file.location)
            file = content.file if content else file
            if file.filesystem or file.table:
                continue
            _, size, modified = _status(file)
            if (size, modified) == (file.size, file.modified):
                continue
            length = min(HEAD, file.size or 0)
            head = content.head(length) if content else head_of(record.digest) if record else None
            twins = [found for found in new if found.content is not content and found.content.head(length) == head]
            if twins and length and self._head_now(file, length) != head:
                if self.may_look_again:
                    raise Unsettled
                changes.found = [found for found in changes.found if found not in twins]
                changes.problems += [f"{found.content.file.name} is being moved." for found in twins]

        lost = [*changes.gone, *(found.displaces for found in new if found.displaces)]
        logs = {live_name(record.location) for record in lost if record.rows and not record.digest.startswith(IN_TABLE)}
        if logs and self.may_look_again:
            before = {file.location: (file.size, file.modified) for file in changes.files}
            for file in self._listed([])[0]:
                was = before.get(file.location)
                if was is None or (was != (file.size, file.modified) and live_name(file.location) in logs):
                    raise Unsettled

    def _head_now(self, file: File, length: int) -> str | None:
        by_name = File(file.name, file.location, file.size, format=file.format)  # and not by its open descriptor
        with contextlib.suppress(InputError):
            return Content(by_name, self.reading, self.request, None).head(length)
        return None


class _ByHead:
    """Records, found by the first bytes of a file."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._by_length: dict[int, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
        self._of_format_1 = []  # which kept no hash of the head
        for record in records:
            if record.digest.startswith(FORMAT_1):
                self._of_format_1.append(record)
            else:
                self._by_length[min(record.length, HEAD)][head_of(record.digest)].append(record)

    def like(self, content: Content) -> Iterable[Record]:
        if not is_in_table(content.file):
            yield from self._of_format_1
            for length, by_head in self._by_length.items():
                yield from by_head.get(content.head(length), ())


def _longest_start(content: Content, records: list[Record], whole: bool) -> Record | None:
    """Of the records whose content this starts with, or with `whole` is."""
    if whole and records:
        records = [record for record in records if record.length in (content.length, content.file.size)]
    old = [record.length for record in records if record.digest.startswith(FORMAT_1)]
    old_digests = set() if is_in_table(content.file) else content.format_1_digests(old)
    for record in sorted(records, key=lambda record: (-record.length, record.inode != content.inode, record.id)):
        if record.digest.startswith(FORMAT_1):
            if (record.length, record.digest) in old_digests:
                return record
        elif content.starts_with(record.length, record.digest):
            return record
    return None


def _may_be_back(record: Record, file: File) -> bool:
    """Equal content alone is no proof, since a quiet hour can repeat another. The name must agree too."""
    names = {os.path.basename(live_name(record.location)), os.path.basename(record.location)}
    name = os.path.basename(file.location)
    if record.status == SUPERSEDED and record.location == file.location:
        return False
    return record.folders == "/".join(file.folders) and not names.isdisjoint([name, *former_names(name)])


def _is_copy(content: Content, origin: Found) -> bool:
    was_renamed = bool(content.inode and origin.record and origin.record.inode == content.inode)
    return not was_renamed and origin.content.starts_with(content.length, content.digest(content.length))


def _status(file: File) -> tuple[int, int, int]:
    """The inode, size and time of what has this local file's name now."""
    try:
        status = os.stat(file.location)
    except OSError:
        return 0, -1, UNSURE
    return status.st_ino, status.st_size, status.st_mtime_ns

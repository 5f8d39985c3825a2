"""What has happened to the files since the last run. Content decides; names and times are only hints."""

import hashlib
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from streammetrics.errors import InputError
from streammetrics.sources.files import File
from streammetrics.state.store import PRESENT, REMOVED, Entry, Store
from streammetrics.storage import remote

UNSURE = -1  # a modification time that matches no file's, so the content is compared again
_BLOCK = 1 << 23
_TICK = 2 * 10**9  # nanoseconds within which a second write may leave a file's time unchanged


class Seen(NamedTuple):
    file: File
    digest: str

    def entry(self, known: Entry | None = None) -> Entry:
        """An entry for this file, or a known one brought up to date."""
        file = self.file
        modified = file.modified if abs(time.time_ns() - file.modified) > _TICK else UNSURE
        return (known or Entry(0, PRESENT, ""))._replace(
            status=PRESENT,
            location=file.location,
            size=file.size or 0,
            modified=modified,
            digest=self.digest,
        )

    def still_holds(self) -> bool:
        """Whether the bytes that were hashed are still there, so that they are the ones that were read."""
        file = self.file
        try:
            if file.filesystem:
                info = file.filesystem.get_file_info(remote.path_of(file.location))
                return (info.size, info.mtime_ns or 0) == (file.size, file.modified)
            status = os.stat(file.location)
            return (status.st_size, status.st_mtime_ns) == (file.size, file.modified) or _digest(file) == self.digest
        except (OSError, InputError):
            return False


@dataclass
class Changes:
    unchanged: list[tuple[File, Entry]] = field(default_factory=list)
    same: list[tuple[Seen, Entry]] = field(default_factory=list)  # touched, renamed, moved or restored
    grown: list[tuple[Seen, Entry]] = field(default_factory=list)
    rewritten: list[tuple[Seen, Entry]] = field(default_factory=list)
    new: list[Seen] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def find_changes(files: list[File], store: Store) -> Changes:
    changes = Changes()
    # Entries leave this as their files are found.
    loose = {entry.location: entry for entry in store.entries(PRESENT)}
    pending = []
    for file in files:
        entry = loose.get(file.location)
        if entry and (entry.size, entry.modified) == (file.size, file.modified):
            changes.unchanged.append((file, loose.pop(file.location)))
            continue
        try:
            seen = Seen(file, _digest(file))
        except InputError as error:
            changes.problems.append(str(error))
            loose.pop(file.location, None)
            continue
        if entry and entry.digest == seen.digest:
            changes.same.append((seen, loose.pop(file.location)))
        else:
            pending.append(seen)

    unclaimed = {entry.id: entry for entry in loose.values()}
    by_digest: dict[str, list[Entry]] = {}
    for entry in loose.values():
        by_digest.setdefault(entry.digest, []).append(entry)

    def renamed(seen: Seen) -> Entry | None:
        twins = by_digest.get(seen.digest)
        return unclaimed.pop(twins.pop().id) if twins else None

    def grown_in_place(seen: Seen) -> Entry | None:
        entry = loose.get(seen.file.location)
        return unclaimed.pop(entry.id) if entry and entry.id in unclaimed and _start_of(seen, [entry]) else None

    def grown_elsewhere(seen: Seen) -> Entry | None:  # as a log does before it is rotated
        entry = _start_of(seen, [entry for entry in unclaimed.values() if entry.part])
        return unclaimed.pop(entry.id) if entry else None

    def rewritten(seen: Seen) -> Entry | None:
        entry = loose.get(seen.file.location)
        return unclaimed.pop(entry.id, None) if entry else None

    # Each test goes through all the files before the next, weaker one may claim an entry.
    for test, found in ((renamed, changes.same), (grown_in_place, changes.grown), (grown_elsewhere, changes.grown)):
        pending = _sift(pending, test, found)
    pending = _find_restored(pending, store, changes)
    changes.new = _sift(pending, rewritten, changes.rewritten)
    changes.removed = list(unclaimed.values())
    return changes


def _sift(pending: list[Seen], test: Callable[[Seen], Entry | None], found: list[tuple[Seen, Entry]]) -> list[Seen]:
    tested = [(seen, test(seen)) for seen in pending]
    found += [(seen, entry) for seen, entry in tested if entry]
    return [seen for seen, entry in tested if not entry]


def _find_restored(pending: list[Seen], store: Store, changes: Changes) -> list[Seen]:
    """A file whose rows were kept when it went, and that comes back under its name, is not new."""
    if not pending:
        return pending
    kept = {(os.path.basename(entry.location), entry.digest): entry for entry in store.entries(REMOVED)}
    pending = _sift(
        pending, lambda seen: kept.pop((os.path.basename(seen.file.location), seen.digest), None), changes.same
    )
    by_location = {entry.location: entry for entry in kept.values()}

    def grown(seen: Seen) -> Entry | None:
        entry = by_location.get(seen.file.location)
        return _start_of(seen, [entry]) if entry else None

    return _sift(pending, grown, changes.grown)


def _start_of(seen: Seen, entries: list[Entry]) -> Entry | None:
    """The longest of these entries that the file starts with. It is read once, however many they are."""
    shorter = {(entry.size, entry.digest): entry for entry in entries if entry.size < (seen.file.size or 0)}
    sizes = sorted({size for size, _ in shorter})
    try:
        starts = list(zip(sizes, _digests(seen.file, sizes), strict=True)) if sizes else []
    except InputError:  # it has just gone, which reading it will report
        return None
    return next((shorter[start] for start in reversed(starts) if start in shorter), None)


def _digest(file: File) -> str:
    return _digests(file, [file.size or 0])[0]


def _digests(file: File, sizes: list[int]) -> list[str]:
    """Of the file's first bytes, for each of these ascending sizes."""
    digest, digests = hashlib.sha256(), []
    try:
        with file.open() as stream:
            for low, high in itertools.pairwise([0, *sizes]):
                for start in range(low, high, _BLOCK):
                    digest.update(stream.read(min(_BLOCK, high - start)))
                digests.append(digest.hexdigest())
    except OSError as error:
        raise file.unreadable(error) from None
    return digests

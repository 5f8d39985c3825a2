"""What a store knows of each file."""

import hashlib
import itertools
import json
import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter

from streammetrics.monitor.content import FORMAT_1, HEAD, UNSURE, Content, head_of
from streammetrics.monitor.names import is_rotated, live_name
from streammetrics.state.store import DROPPED, REMOVED, SUPERSEDED, Store

PREDICTIONS, LABELS = "predictions", "labels"  # a file's role
# In place of a recipe: for rows whose labels have changed, and for those that are already in the store's history.
RELABELLED, FOLDED = "relabelled", "folded"
COPY = "copy"  # in place of a digest, for a file whose rows are counted under another name

_KEPT_APART = 32  # files that have gone, in case they come back or their rows turn up in another


@dataclass(slots=True, eq=False)
class Segment:
    """The rows between two offsets of a file's content."""

    id: int
    file: int
    start: int
    stop: int
    rows: int = 0  # as read, before `where`
    recipe: str = ""  # a digest of all else that its state depends on
    omissions: str | None = None
    sample: bytes | None = None


@dataclass(slots=True, eq=False)
class Record:
    id: int  # 0 until it is saved
    role: str
    status: str
    location: str
    size: int = 0  # this and the next two only say when to look again
    modified: int = UNSURE
    inode: int = 0
    length: int = 0  # of the content that has been taken in
    digest: str = ""  # of that
    folders: str = ""  # the Hive partitions that it was read with
    part: str | None = None  # as JSON, if it has predictions
    run: int = 0  # the number of the run in which it last gained rows, or went
    segments: list[Segment] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)


_FILE_COLUMNS = [each.name for each in fields(Record) if each.name != "segments"]
_SEGMENT_COLUMNS = [each.name for each in fields(Segment)]


class Records:
    """The files of one role, during one run."""

    def __init__(self, store: Store, role: str, recipe: str) -> None:
        self.store, self.role, self.recipe, self._execute = store, role, recipe, store.database.execute
        rows = self._execute(f"SELECT {', '.join(_FILE_COLUMNS)} FROM files WHERE role = ?", role)
        self._by_id = {record.id: record for record in itertools.starmap(Record, rows)}
        query = f"""SELECT {", ".join(_SEGMENT_COLUMNS)} FROM segments
            WHERE file IN (SELECT id FROM files WHERE role = ?)"""
        for segment in sorted(itertools.starmap(Segment, self._execute(query, role)), key=attrgetter("start")):
            self._by_id[segment.file].segments.append(segment)
        self.run = 1 + max((record.run for record in self._by_id.values()), default=0)

    def having(self, *statuses: str) -> list[Record]:
        return [record for record in self._by_id.values() if record.status in statuses]

    def save(self, record: Record) -> None:
        values = [record.id or None, *(getattr(record, name) for name in _FILE_COLUMNS[1:])]
        record.id = self._put("files", _FILE_COLUMNS, values)
        self._by_id[record.id] = record
        for segment in record.segments:
            if not segment.id:  # it came back from history
                segment.file = record.id
                self.save_segment(segment)

    def save_segment(self, segment: Segment) -> None:
        if segment.id:
            self.store.put_state(segment.id, None)
        values = [getattr(segment, name) for name in _SEGMENT_COLUMNS[1:]]
        segment.id = self._put("segments", _SEGMENT_COLUMNS, [segment.id or None, *values])

    def mark_relabelled(self, segment: Segment) -> None:
        """Its state stays until it has been scored again."""
        if segment.recipe == self.recipe:
            segment.recipe = RELABELLED
            self._execute("UPDATE segments SET recipe = ? WHERE id = ?", RELABELLED, segment.id)

    def delete(self, record: Record) -> None:
        for segment in record.segments:
            self.store.delete_segment(segment.id)
        self._execute("DELETE FROM files WHERE id = ?", record.id)
        del self._by_id[record.id]

    def keep(self, record: Record, status: str) -> None:
        """Its rows stay counted."""
        if not record.rows:
            self.delete(record)
            return
        record.status, record.run = status, self.run
        self.save(record)

    def drop(self, record: Record, keep_keys: bool) -> None:
        """Its rows no longer count. Its keys hold on to expired labels, for a file that may yet take its place."""
        if not (keep_keys and record.rows):
            self.delete(record)
            return
        for segment in record.segments:
            segment.omissions = segment.sample = None
            self.save_segment(segment)
        record.status, record.run, record.part = DROPPED, self.run, None
        self.save(record)

    def fold_old(self) -> bool:
        """Make history of the files that went longest ago, once enough have gathered."""
        gone = [record for record in self.having(REMOVED, SUPERSEDED, DROPPED) if record.run < self.run]
        if len(gone) < 2 * _KEPT_APART:
            return False
        old = sorted(gone, key=attrgetter("run", "modified", "id"))[:-_KEPT_APART]
        if kept := [record for record in old if record.status != DROPPED]:
            self.store.fold([segment.id for record in kept for segment in record.segments])
            folded = self.store.setting("folded", {"store": secrets.token_hex(8), "files": 0})
            self.store.set("folded", folded | {"files": folded["files"] + len(kept)})
        for record in kept:
            head = "" if record.digest.startswith(FORMAT_1) else head_of(record.digest)
            name = _folded_name(record.location, record.folders, record.status, head)
            self._execute("INSERT OR IGNORE INTO folded VALUES (?, ?, ?)", name, record.length, record.digest)
            record.segments = []
        for record in old:
            self.delete(record)
        return True

    def folded_like(self, content: Content) -> Iterator[Record]:
        """Unsaved records for the files in history that this one might be."""
        location, folders = content.file.location, "/".join(content.file.folders)
        statuses = (REMOVED, SUPERSEDED) if is_rotated(location) else (REMOVED,)
        for status, head in itertools.product(statuses, (content.head(HEAD), "")):
            name = _folded_name(location, folders, status, head)
            for length, digest in self._execute("SELECT length, digest FROM folded WHERE name = ?", name).fetchall():
                segments = [Segment(0, 0, 0, length, rows=1, recipe=FOLDED)]
                yield Record(0, self.role, status, location, 0, UNSURE, 0, length, digest, folders, segments=segments)

    def _put(self, table: str, columns: Sequence[str], values: Sequence[object]) -> int:
        marks = ", ".join("?" * len(columns))
        cursor = self._execute(f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES ({marks})", *values)
        assert cursor.lastrowid
        return cursor.lastrowid


def _folded_name(location: str, folders: str, status: str, head: str) -> int:
    text = json.dumps([os.path.basename(live_name(location)), folders, status, head])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest(), signed=True)

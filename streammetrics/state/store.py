"""The SQLite file in which a monitor keeps its options, the files that it has seen, and their states."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from streammetrics.errors import BusyError, StateError
from streammetrics.options import Spec
from streammetrics.state import format as state_format
from streammetrics.state.parts import NAMED, Part
from streammetrics.state.state import Provenance, State
from streammetrics.state.total import RunningTotal, has_rows
from streammetrics.statistics.table import Tables
from streammetrics.storage.whole_files import Location

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"stmx")
_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT, status TEXT NOT NULL, location TEXT NOT NULL, size INTEGER NOT NULL,
        modified INTEGER NOT NULL, digest TEXT NOT NULL, part TEXT, waiting_on TEXT,
        in_total INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX entries_by_location ON entries (location)",
    "CREATE INDEX entries_by_total ON entries (in_total)",
    "CREATE TABLE blobs (entry INTEGER NOT NULL, kind TEXT NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX blobs_by_entry ON blobs (entry, kind)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
PRESENT, REMOVED, SUPERSEDED, STREAMED = "present", "removed", "superseded", "streamed"

_WAIT_SECONDS = 30
_LABELS_OUTLIVE_FILE = 30 * 86400 * 10**9  # nanoseconds, in case it comes back
_LARGEST_BLOB = 1 << 28  # SQLite's limit is a gigabyte
_TOTAL = 0  # the entry that owns the cached total
# The newest entries stay out of the cached total, as those most likely to grow or get labels.
_RECENT = 32


class Entry(NamedTuple):
    id: int
    status: str
    location: str  # or a streamed part's name
    size: int = 0
    modified: int = 0  # or when it went
    digest: str = ""
    part: str | None = None  # as JSON; None if the file has no rows
    waiting_on: str | None = None  # with unlabelled rows: the version of the labels that were tried


def is_store(path: Location) -> bool:
    if not os.path.isfile(path := os.path.expanduser(path)):  # to open and close a pipe would lose what is in it
        return False
    try:
        with open(path, "rb") as stream:
            return stream.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


class Store:
    """Every use is one transaction, so a run that is killed leaves the last committed step."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._sql, self._name = connection, name

    @classmethod
    def reading(cls, path: Location) -> contextlib.AbstractContextManager[Store]:
        return cls._transaction(path, write=False)

    @classmethod
    def writing(cls, path: Location) -> contextlib.AbstractContextManager[Store]:
        """Creates the store if need be. Others can read meanwhile, but not write."""
        return cls._transaction(path, write=True)

    @classmethod
    @contextlib.contextmanager
    def _transaction(cls, path: Location, write: bool) -> Iterator[Store]:
        name, uri = (os.fspath(path), f"{Path(path).expanduser().absolute().as_uri()}?mode={'rwc' if write else 'rw'}")
        try:
            with contextlib.closing(sqlite3.connect(uri, timeout=_WAIT_SECONDS, isolation_level=None, uri=True)) as sql:
                sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                store = cls(sql, name)
                store._check_format(write)
                yield store
                sql.execute("COMMIT")
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise BusyError(f"{name} is busy: another run is using it. Try again when that has ended.") from None
            raise StateError(f"The monitor store {name} cannot be {'written' if write else 'read'}: {error}.") from None

    def _check_format(self, may_create: bool) -> None:
        application, version = (self._one(f"PRAGMA {name}") for name in ("application_id", "user_version"))
        if may_create and not self._one("SELECT count(*) FROM sqlite_master"):
            for statement in _SCHEMA:
                self._sql.execute(statement)
        elif application != _APPLICATION:
            raise StateError(f"{self._name} is an SQLite database, but not a monitor store.")
        elif version > FORMAT_VERSION:
            raise StateError(
                f"{self._name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade streammetrics."
            )

    def setting(self, name: str, default: Any = None) -> Any:
        value = self._one("SELECT value FROM settings WHERE name = ?", name)
        return default if value is None else json.loads(value)

    def set(self, name: str, value: Any) -> None:
        if value != self.setting(name):
            self._sql.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    @property
    def spec(self) -> Spec:
        return Spec.of(self.setting("accumulated"))

    @property
    def is_empty(self) -> bool:
        return self._one("SELECT 1 FROM entries WHERE part IS NOT NULL") is None

    def entries(self, status: str, location: str | None = None) -> list[Entry]:
        query = f"SELECT {', '.join(Entry._fields)} FROM entries WHERE status = ?"
        rows = (
            self._sql.execute(query, (status,))
            if location is None
            else self._sql.execute(f"{query} AND location = ?", (status, location))
        )
        return list(map(Entry._make, rows))

    def add(self, entry: Entry, held: State) -> int:
        fields = Entry._fields[1:]
        cursor = self._sql.execute(
            f"INSERT INTO entries ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})", entry[1:]
        )
        assert cursor.lastrowid
        self._put_state(cursor.lastrowid, held)
        return cursor.lastrowid

    def amend(self, entry: Entry) -> None:
        """Change what is known of a file, but not its state."""
        assignments = ", ".join(f"{name} = ?" for name in Entry._fields[1:])
        self._sql.execute(f"UPDATE entries SET {assignments} WHERE id = ?", (*entry[1:], entry.id))

    def retire(self, entry: Entry, status: str) -> None:
        """Keep the rows of a file that has gone or been superseded."""
        self.amend(entry._replace(status=status, modified=time.time_ns()))

    def forget_old_labels(self) -> None:
        old, since = "status != ? AND modified < ?", (PRESENT, time.time_ns() - _LABELS_OUTLIVE_FILE)
        self._sql.execute(
            f"DELETE FROM blobs WHERE kind = 'labels' AND entry IN (SELECT id FROM entries WHERE {old})", since
        )
        self._sql.execute(f"UPDATE entries SET waiting_on = NULL WHERE waiting_on IS NOT NULL AND {old}", since)

    def delete(self, entry: Entry) -> None:
        """Nothing is subtracted from a state, so a total that holds the entry is built again."""
        if self._one("SELECT in_total FROM entries WHERE id = ?", entry.id):
            self._sql.execute("DELETE FROM blobs WHERE entry = ?", (_TOTAL,))
            self._sql.execute("UPDATE entries SET in_total = 0")
        self._sql.execute("DELETE FROM blobs WHERE entry = ?", (entry.id,))
        self._sql.execute("DELETE FROM entries WHERE id = ?", (entry.id,))

    def blobs(self, entry: int, kind: str) -> Iterator[bytes]:
        query = "SELECT data FROM blobs WHERE entry = ? AND kind = ? ORDER BY rowid"
        return (data for (data,) in self._sql.execute(query, (entry, kind)))

    def add_blob(self, entry: int, kind: str, data: Any) -> None:
        self._sql.execute("INSERT INTO blobs VALUES (?, ?, ?)", (entry, kind, data))

    def move_blobs(self, old: int, new: int) -> None:
        self._sql.execute("UPDATE blobs SET entry = ? WHERE entry = ?", (new, old))

    def state(self, with_parts: bool = True) -> State:
        parts = []
        for status, location, digest, part in self._sql.execute(
            "SELECT status, location, digest, part FROM entries WHERE part IS NOT NULL AND ?", (with_parts,)
        ):
            # A superseded file's place now belongs to other rows.
            parts.append(Part(NAMED, f"{location}@{digest}") if status == SUPERSEDED else Part(*json.loads(part)))
        provenance = Provenance(tuple(self.setting("sources", ())), (self.setting("read", {}).get("where"),))
        return State(self.spec, self._combined(self._outside_total()), tuple(parts), provenance)

    def refresh_total(self) -> None:
        """Fold all but the newest entries into the cached total, once enough have gathered."""
        if len(outside := self._outside_total()) > 2 * _RECENT:
            total = self._combined(outside[:-_RECENT])
            self._sql.execute("DELETE FROM blobs WHERE entry = ?", (_TOTAL,))
            self._put_state(_TOTAL, State(self.spec, total))
            self._sql.execute("UPDATE entries SET in_total = 1 WHERE in_total = 0 AND id < ?", (outside[-_RECENT],))

    def _outside_total(self) -> list[int]:
        return [entry for (entry,) in self._sql.execute("SELECT id FROM entries WHERE in_total = 0 ORDER BY id")]

    def _combined(self, entries: list[int]) -> Tables:
        total = RunningTotal(self.spec)
        for entry in (_TOTAL, *entries):
            if data := b"".join(self.blobs(entry, "state")):
                total.add(state_format.decode(data, f"Entry {entry} of {self._name}").tables)
        return total.tables()

    def _put_state(self, entry: int, held: State) -> None:
        data = state_format.encode(held) if has_rows(held.table) else b""
        for start in range(0, len(data), _LARGEST_BLOB):
            self.add_blob(entry, "state", data[start : start + _LARGEST_BLOB])

    def _one(self, query: str, *parameters: Any) -> Any:
        row = self._sql.execute(query, parameters).fetchone()
        return row[0] if row else None

"""The SQLite file behind a monitor store: its tables and its transactions. docs/monitoring.md describes the format."""

import contextlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streammetrics.errors import BusyError, StateError
from streammetrics.state.store_migration import FROM_FORMAT_1
from streammetrics.storage.whole_files import Location

FORMAT_VERSION = 2
_APPLICATION = int.from_bytes(b"stmx")
_CHUNK = "segment INTEGER NOT NULL, low INTEGER, high INTEGER, details TEXT, keys BLOB, labels BLOB"
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, role TEXT NOT NULL, status TEXT NOT NULL, location TEXT NOT NULL,
        size INTEGER NOT NULL, modified INTEGER NOT NULL, inode INTEGER NOT NULL, length INTEGER NOT NULL,
        digest TEXT NOT NULL, folders TEXT NOT NULL, part TEXT, run INTEGER NOT NULL)""",
    """CREATE TABLE segments (
        id INTEGER PRIMARY KEY, file INTEGER NOT NULL, start INTEGER NOT NULL DEFAULT 0,
        stop INTEGER NOT NULL DEFAULT 0, rows INTEGER NOT NULL DEFAULT 0, recipe TEXT NOT NULL DEFAULT '',
        bundle INTEGER, omissions TEXT, sample BLOB)""",
    "CREATE INDEX segments_by_file ON segments (file)",
    "CREATE INDEX segments_by_bundle ON segments (bundle)",
    "CREATE TABLE states (segment INTEGER NOT NULL, data BLOB NOT NULL)",
    "CREATE INDEX states_by_segment ON states (segment)",
    f"CREATE TABLE chunks (id INTEGER PRIMARY KEY, {_CHUNK})",
    "CREATE INDEX chunks_by_segment ON chunks (segment, low, high)",
    """CREATE TABLE folded (name INTEGER, length INTEGER, digest TEXT, PRIMARY KEY (name, length, digest))
        WITHOUT ROWID""",
    "CREATE TABLE streamed (name TEXT PRIMARY KEY, rows INTEGER NOT NULL) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_WAIT_SECONDS = 30
# Once SQLite spills changed pages to the file, it locks readers out until the commit.
_NEVER_SPILL, _SPILL_PAGES = 1 << 30, 1 << 14


def is_database(path: str) -> bool:
    """SQLite is asked, since closing a descriptor of our own would drop this process's locks on the file."""
    try:
        with contextlib.closing(_connect(path, "ro", timeout=0)) as sql:
            sql.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return not error.sqlite_errorname.startswith(("SQLITE_NOTADB", "SQLITE_CANTOPEN"))
    return True


@contextlib.contextmanager
def transaction(path: Location, write: bool) -> Iterator[Database]:
    """A writer creates or migrates the store. A reader changes nothing, and migrates a private copy if it must."""
    name = os.fspath(path)
    try:
        with contextlib.ExitStack() as stack:
            sql = stack.enter_context(contextlib.closing(_connect(name, "rwc" if write else "rw", _WAIT_SECONDS)))
            database = Database(sql, name)
            if write and not database.one("PRAGMA page_count"):
                sql.execute("PRAGMA auto_vacuum = FULL")
            sql.execute(f"PRAGMA cache_spill = {_NEVER_SPILL}")
            sql.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            version = database.version()
            if version < FORMAT_VERSION and not write:
                copy = stack.enter_context(contextlib.closing(sqlite3.connect("", isolation_level=None)))
                sql.backup(copy)
                sql.execute("COMMIT")
                sql, database = copy, Database(copy, name)
                sql.execute("BEGIN")
            if version < FORMAT_VERSION:
                for statement in (*_SCHEMA, *(FROM_FORMAT_1 if version else ())):
                    sql.execute(statement)
            yield database
            sql.execute("COMMIT")
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise BusyError(f"{name} is busy: another run is using it. Try again when that has ended.") from None
        raise StateError(f"The monitor store {name} cannot be {'written' if write else 'read'}: {error}.") from None


def _connect(path: str, mode: str, timeout: float) -> sqlite3.Connection:
    uri = f"{Path(path).expanduser().absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True, check_same_thread=False)


class Database:
    """An open transaction. Readers see none of it until it commits, and wait only while it is being written."""

    def __init__(self, sql: sqlite3.Connection, name: str) -> None:
        self._sql, self.name = sql, name
        self._lock = threading.RLock()  # threads that run one statement at once would mix up its parameters

    def execute(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        """During a scan, whose threads share the connection, only for statements that give no rows."""
        with self._lock:
            return self._sql.execute(statement, parameters)

    def all(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self.execute(query, *parameters).fetchall()

    def one(self, query: str, *parameters: Any) -> Any:
        with self._lock:
            row = self.execute(query, *parameters).fetchone()
        return row[0] if row else None

    def version(self) -> int:
        """0 for a database with nothing in it yet."""
        if not self.one("SELECT count(*) FROM sqlite_master"):
            return 0
        if self.one("PRAGMA application_id") != _APPLICATION:
            raise StateError(f"{self.name} is an SQLite database, but not a monitor store.")
        version: int = self.one("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise StateError(
                f"{self.name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade streammetrics."
            )
        return version

    def setting(self, name: str, default: Any = None) -> Any:
        value = self.one("SELECT value FROM settings WHERE name = ?", name)
        return default if value is None else json.loads(value)

    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in self.execute("SELECT name, value FROM settings")}

    def set(self, name: str, value: Any) -> None:
        if value != self.setting(name):
            self.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def open_drafts(self) -> None:
        """A scan writes its chunks to a temporary table, which takes neither memory nor a lock on the store."""
        self.execute(f"CREATE TEMP TABLE drafts ({_CHUNK})")
        self.execute("CREATE INDEX temp.drafts_by_segment ON drafts (segment)")
        self.execute(f"PRAGMA temp.cache_spill = {_SPILL_PAGES}")

    def publish_drafts(self) -> None:
        """Those of a scan that failed have no segment. No scan may follow this until the next commit."""
        self.execute(f"PRAGMA main.cache_spill = {_SPILL_PAGES}")
        self.execute("INSERT INTO chunks SELECT NULL, * FROM drafts WHERE segment IN (SELECT id FROM segments)")
        self.execute("DELETE FROM drafts")

    def commit(self) -> None:
        """Keep the work so far, and go on. A writer that gets in between outdates our plans."""
        before = self.one("PRAGMA data_version")
        self.execute("COMMIT")
        self.execute(f"PRAGMA main.cache_spill = {_NEVER_SPILL}")
        self.execute("BEGIN IMMEDIATE")
        if self.one("PRAGMA data_version") != before:
            raise BusyError(f"{self.name} is busy: another run has taken over. Nothing was counted twice.")

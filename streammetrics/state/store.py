"""The states in a monitor's store, and their total.

Each segment, which is some rows of one file, has a state of its own, so that it can be replaced. A bundle caches the
total of some segments. History is the rows that can no longer change, in a few pieces of very different sizes.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streammetrics.errors import Place, StateError
from streammetrics.options import Spec
from streammetrics.sources.omissions import Omissions
from streammetrics.state import format as state_format
from streammetrics.state.parts import NAMED, Part
from streammetrics.state.state import Provenance, State, no_rows
from streammetrics.state.total import RunningTotal, Zone, has_rows
from streammetrics.statistics.table import GROUPS, Table, Tables, combine
from streammetrics.storage.whole_files import Location
lazy from streammetrics.state.database import Database, is_database, transaction

PRESENT, REMOVED, SUPERSEDED, DROPPED = "present", "removed", "superseded", "dropped"  # a file's status
HISTORY, BUNDLE = 0, -1  # in place of a file, for the segments that have none

_SMALLEST_PAGE = 512  # bytes; a database is a whole number of pages
_LARGEST_BLOB = 1 << 28  # SQLite's limit is a gigabyte
_BUNDLED = 32  # segments in a bundle. As many of the newest stay out, as the likeliest to grow or get labels.
_HISTORY_RATIO = 4  # a piece of history is merged with the smaller ones once they are this share of it


def is_store(path: Location) -> bool:
    path = os.path.expanduser(path)
    if not os.path.isfile(path) or not (size := os.path.getsize(path)) or size % _SMALLEST_PAGE:
        return False
    return is_database(path)


def compressed(data: Any) -> bytes:
    return memoryview(data).nbytes.to_bytes(8, "little") + bytes(pa.compress(data, "zstd", asbytes=True))


def decompressed(blob: bytes) -> bytes:
    return bytes(pa.decompress(memoryview(blob)[8:], int.from_bytes(blob[:8], "little"), "zstd", asbytes=True))


class Store:
    def __init__(self, database: Database) -> None:
        self.database, self.setting, self.set = database, database.setting, database.set

    @classmethod
    def reading(cls, path: Location) -> contextlib.AbstractContextManager[Store]:
        return cls._opened(path, write=False)

    @classmethod
    def writing(cls, path: Location) -> contextlib.AbstractContextManager[Store]:
        """Creates the store if need be. Others can read meanwhile, but not write."""
        return cls._opened(path, write=True)

    @classmethod
    @contextlib.contextmanager
    def _opened(cls, path: Location, write: bool) -> Iterator[Store]:
        with transaction(path, write) as database:
            yield cls(database)

    @property
    def spec(self) -> Spec:
        """With every metric that any run has asked for."""
        return Spec.of(self.setting("accumulated", {}))

    def holds_rows(self, apart_from: Collection[int] = ()) -> bool:
        query = "SELECT segment FROM states JOIN segments ON segment = id WHERE file != ?"
        return any(segment not in apart_from for (segment,) in self.database.execute(query, BUNDLE))

    def clear(self) -> None:
        for table in ("files", "segments", "states", "chunks", "folded", "streamed"):
            self.database.execute(f"DELETE FROM {table}")

    def state(self, with_parts: bool = True) -> State:
        spec = self.spec
        tables = self.total(self._segments("bundle IS NULL"), spec)
        blank = no_rows(spec)[GROUPS]
        is_chosen = spec.metrics or spec.ci or spec.loss  # and not only the defaults, which change with releases
        if is_chosen and blank.statistics.keys() - tables[GROUPS].statistics.keys():
            tables = {**tables, GROUPS: combine([tables[GROUPS], blank])}  # which marks them as unknown
        omissions = self._omissions("TRUE")
        filters = (self.setting("read", {}).get("where"),)
        provenance = Provenance(tuple(self.setting("sources", ())), filters, tuple(omissions.notes()))
        shown = replace(spec, metrics=tuple(self.setting("shown") or spec.metrics))
        return State(shown, tables, tuple(self._parts()) if with_parts else (), provenance)

    def total(self, segments: Iterable[int], spec: Spec, *more: Tables) -> Tables:
        total = RunningTotal(spec)
        for segment in segments:
            blobs = self.database.execute("SELECT data FROM states WHERE segment = ? ORDER BY rowid", segment)
            if data := b"".join(blob for (blob,) in blobs):
                total.add(self._decoded(data, f"Segment {segment} of {self.database.name}").tables)
        total.add(*more)
        return total.tables()

    def admit_zone(self, spec: Spec, table: Table, replacing: Collection[int] = ()) -> None:
        """Raises InputError if these rows' times could not be merged with those that stay."""
        zone = Zone(spec, self.setting("zone") if self.holds_rows(replacing) else None)
        self.set("zone", zone.with_keys(table.keys).name)

    def put_state(self, segment: int, state: State | None) -> None:
        """Nothing is subtracted from a state, so a bundle that holds the old one is undone."""
        execute = self.database.execute
        if bundle := self.database.one("SELECT bundle FROM segments WHERE id = ?", segment):
            execute("UPDATE segments SET bundle = NULL WHERE bundle = ?", bundle)
            self.delete_segment(bundle)
        execute("DELETE FROM states WHERE segment = ?", segment)
        if state and has_rows(state.table):
            data = compressed(state_format.encode(state))
            for start in range(0, len(data), _LARGEST_BLOB):
                execute("INSERT INTO states VALUES (?, ?)", segment, data[start : start + _LARGEST_BLOB])

    def delete_segment(self, segment: int) -> None:
        self.put_state(segment, None)
        self.database.execute("DELETE FROM chunks WHERE segment = ?", segment)
        self.database.execute("DELETE FROM segments WHERE id = ?", segment)

    def add_history(self, state: State, omissions: Omissions) -> None:
        self.put_state(self._new_segment(HISTORY, saved_omissions(omissions)), state)

    def fold(self, segments: Sequence[int]) -> None:
        """Make one piece of history of these segments."""
        spec = self.spec
        total = self.total(segments, spec)
        omissions = self._omissions(f"id IN ({', '.join(map(str, segments))})")
        for segment in segments:
            self.delete_segment(segment)
        self.add_history(State(spec, total), omissions)

    def tidy(self) -> None:
        """Keep the states that a reader must combine few. Each row of history is rewritten only log(n) times."""
        query = """SELECT id, (SELECT total(length(data)) FROM states WHERE segment = id) AS size
            FROM segments WHERE file = ? ORDER BY size DESC"""
        pieces = self.database.all(query, HISTORY)
        smaller = sum(size for _, size in pieces)
        for place, (_, size) in enumerate(pieces[:-1]):
            smaller -= size
            if smaller * _HISTORY_RATIO >= size:
                self.fold([segment for segment, _ in pieces[place:]])
                break
        loose = self._segments("bundle IS NULL AND file > 0 AND EXISTS (SELECT 1 FROM states WHERE segment = id)")
        spec = self.spec
        for start in range(0, len(loose) - 2 * _BUNDLED + 1, _BUNDLED):
            members, bundle = loose[start : start + _BUNDLED], self._new_segment(BUNDLE)
            self.put_state(bundle, State(spec, self.total(members, spec)))
            self.database.execute(f"UPDATE segments SET bundle = ? WHERE id IN {tuple(members)}", bundle)

    def _new_segment(self, file: int, omissions: str | None = None) -> int:
        cursor = self.database.execute("INSERT INTO segments (file, omissions) VALUES (?, ?)", file, omissions)
        assert cursor.lastrowid
        return cursor.lastrowid

    def _segments(self, condition: str) -> list[int]:
        return [own for (own,) in self.database.execute(f"SELECT id FROM segments WHERE {condition} ORDER BY id")]

    def _omissions(self, condition: str) -> Omissions:
        rows = self.database.execute(f"SELECT omissions FROM segments WHERE omissions IS NOT NULL AND {condition}")
        return omissions_in(saved for (saved,) in rows)

    def _parts(self) -> Iterator[Part]:
        query = "SELECT status, location, digest, part FROM files WHERE part IS NOT NULL"
        for status, location, digest, part in self.database.execute(query):
            # The place of a file that has gone may now belong to other rows.
            yield Part(NAMED, f"{location}@{digest}") if status == SUPERSEDED else Part(*json.loads(part))
        for name, rows in self.database.execute("SELECT name, rows FROM streamed"):
            yield Part(NAMED, name, str(rows))
        if folded := self.setting("folded"):
            yield Part(NAMED, f"files that have gone from store {folded['store']}", str(folded["files"]))

    def _decoded(self, data: bytes, name: str) -> State:
        try:
            return state_format.decode(data if data.startswith(b"ARROW1") else decompressed(data), name)
        except OSError, OverflowError, MemoryError, pa.ArrowException:
            raise StateError(f"{name} is damaged. Restore the store from a copy, or start a new one.") from None


def saved_omissions(omissions: Omissions) -> str | None:
    return json.dumps(listed) if (listed := omissions.listed()) else None


def omissions_in(saved: Iterable[str | None]) -> Omissions:
    omissions = Omissions()
    for listed in filter(None, saved):
        for number, noun, why, first in json.loads(listed):
            omissions.add(number, noun, why, Place(*first))
    return omissions

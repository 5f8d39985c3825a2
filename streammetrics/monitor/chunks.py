"""Join keys, and the labels that go with them, as a store keeps them: a batch at a time, with the range of its keys."""

import io
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints
from streammetrics.monitor.hashes import HashSet
from streammetrics.state.store import Store, compressed, decompressed

# In place of a segment, for labels that are in no file any more. Those just expired have not been thinned out yet.
EXPIRED, JUST_EXPIRED = 0, -1


class Chunk(NamedTuple):
    id: int
    segment: int
    low: int
    high: int


class Chunks:
    def __init__(self, store: Store) -> None:
        self._database = store.database

    def of(self, segments: Collection[int]) -> list[Chunk]:
        """In the order in which they were added."""
        rows = self._database.all("SELECT id, segment, low, high FROM chunks")
        return sorted(Chunk(*row) for row in rows if row[1] in segments)

    def meeting(self, chunks: Iterable[Chunk], wanted: HashSet) -> Iterator[tuple[Chunk, Ints, Ints]]:
        """Those that have any of these keys, each with the rows that do and their keys."""
        for chunk in chunks:
            if wanted.has_any_between(chunk.low, chunk.high):
                keys = self.keys(chunk)
                if len(rows := np.flatnonzero(wanted.holds(keys))):
                    yield chunk, rows, keys[rows]

    def keys(self, chunk: Chunk) -> Ints:
        steps = np.frombuffer(decompressed(self._column("keys", chunk)), "<i8")
        return steps.cumsum()

    def labels(self, chunk: Chunk) -> pl.DataFrame:
        return pl.read_ipc(io.BytesIO(self._column("labels", chunk)))

    def details(self, chunk: Chunk) -> dict[str, Any]:
        details: dict[str, Any] = json.loads(self._column("details", chunk) or "{}")
        return details

    def draft(self, owner: int, keys: Ints, labels: pl.DataFrame | None = None, details: Any = None) -> None:
        """Any thread of a scan may call this."""
        values = owner, *_encoded(keys, labels), json.dumps(details) if details else None
        self._database.execute(f"INSERT INTO drafts (segment, {_CONTENT}, details) VALUES (?, ?, ?, ?, ?, ?)", *values)

    def put(self, chunk_id: int | None, segment: int, keys: Ints, labels: pl.DataFrame) -> None:
        statement = f"INSERT OR REPLACE INTO chunks (id, segment, {_CONTENT}) VALUES (?, ?, ?, ?, ?, ?)"
        self._database.execute(statement, chunk_id, segment, *_encoded(keys, labels))

    def delete(self, chunk: Chunk) -> None:
        self._database.execute("DELETE FROM chunks WHERE id = ?", chunk.id)

    def _column(self, name: str, chunk: Chunk) -> Any:
        return self._database.one(f"SELECT {name} FROM chunks WHERE id = ?", chunk.id)


_CONTENT = "low, high, keys, labels"


def _encoded(keys: Ints, labels: pl.DataFrame | None) -> tuple[int, int, bytes, bytes | None]:
    """Keys are kept as steps from one to the next, which for ids in order take almost no room."""
    steps = compressed(np.diff(keys, prepend=0).astype("<i8").tobytes())
    # The oldest layout writes only a slice's own text.
    data = None if labels is None else labels.write_ipc(None, compression="zstd", compat_level=pl.CompatLevel.oldest())
    return int(keys.min()), int(keys.max()), steps, data.getvalue() if data else None

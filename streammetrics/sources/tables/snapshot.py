"""What a table's log says, in the same terms for every format."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Column(NamedTuple):
    """A column of the table as it is today, or a field of a struct column, and how to find it in older files."""

    name: str  # with dots, for a struct's field
    kind: Any  # its Arrow type
    paths: tuple[tuple[str, ...], ...]  # the names that it may be stored under
    field_id: int | None = None  # which decides instead, in a file that has ids
    default: Any = None  # its value in files from before it was added


@dataclass(frozen=True)
class Snapshot:
    format: str
    location: str  # the table's folder
    version: int | None
    columns: tuple[Column, ...] = ()  # none if the log keeps no schema

    def __str__(self) -> str:
        return f"{self.format} at {self.location}"


@dataclass(frozen=True)
class Deleted:
    """The rows of a file that its table has deleted."""

    bitmap: bytes  # compressed, since a listing holds every file's and tasks carry them
    count: int
    digest: str

    @classmethod
    def of(cls, rows: NDArray[np.integer]) -> Deleted | None:
        """From row numbers, which count from 0."""
        if not len(rows):
            return None
        mask = np.zeros(int(rows.max()) + 1, dtype=bool)
        mask[rows] = True
        bits = np.packbits(mask).tobytes()
        return cls(zlib.compress(bits, 1), int(np.count_nonzero(mask)), hashlib.sha256(bits).hexdigest()[:24])

    def rows(self) -> NDArray[np.int64]:
        return np.flatnonzero(np.unpackbits(self._bits()))

    def mask(self, start: int, length: int) -> NDArray[np.bool_]:
        """Whether each of these rows is deleted."""
        bits = self._bits()[start // 8 :]
        wanted = np.zeros((length + 14) // 8, dtype=np.uint8)  # rows past the last deleted one have no bits
        wanted[: len(bits)] = bits[: len(wanted)]
        return np.unpackbits(wanted)[start % 8 :][:length].view(bool)

    def _bits(self) -> NDArray[np.uint8]:
        return np.frombuffer(zlib.decompress(self.bitmap), dtype=np.uint8)


class LiveFile(NamedTuple):
    location: str
    format: str | None
    partitions: Mapping[str, Any] = {}  # Arrow scalars, by column
    deleted: Deleted | None = None


class Log(NamedTuple):
    snapshot: Snapshot
    files: list[LiveFile]

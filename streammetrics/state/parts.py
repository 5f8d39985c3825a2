"""The parts that a state holds, and the rule that none counts twice."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streammetrics.errors import DuplicatePartError

NAMED, FILE, ANONYMOUS = "named", "file", "anonymous"


class Part(NamedTuple):
    kind: str
    identity: str  # the name given, the file's location, or a random id
    content: str = ""  # a file's fingerprint, or a named part's row count
    where: str | None = None
    name: str = ""  # a file's name, after any Hive partition values
    table: str = ""  # where the table is that a file belongs to
    version: int | None = None  # of that table

    @property
    def partition(self) -> tuple[str, str]:
        return self.table, self.name.rpartition("/")[0]

    @property
    def samples(self) -> str:
        """A fingerprint is a hash of samples, which a copy shares. A colon and a stamp of the whole may follow."""
        return self.content.partition(":")[0]

    def has_content_of(self, other: Part) -> bool:
        both_stamped = ":" in self.content and ":" in other.content
        return self.content == other.content if both_stamped else self.samples == other.samples

    def __str__(self) -> str:
        if self.kind == ANONYMOUS:
            return f"The anonymous part {self.identity[:8]} (rows that were added before a copy, save or merge)"
        if self.kind == NAMED:
            return f"The part {self.identity!r}"
        return f"The file {self.identity}" + (f" (where {self.where})" if self.where else "")


class Parts:
    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._by_identity: dict[tuple[str, str], tuple[Part, ...]] = {}
        self._by_content: dict[tuple[str, str], tuple[Part, ...]] = {}
        self._by_partition: dict[tuple[str, str], frozenset[tuple[int | None, str | None]]] = {}  # versions, filters
        self.add(parts)

    def __iter__(self) -> Iterator[Part]:
        return (*parts for parts in self._by_identity.values())

    def __bool__(self) -> bool:
        return bool(self._by_identity)

    def copy(self) -> Parts:
        copied = Parts()
        copied._by_identity, copied._by_content = self._by_identity.copy(), self._by_content.copy()
        copied._by_partition = self._by_partition.copy()
        return copied

    def add(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self._by_identity[part.kind, part.identity] = (*self._namesakes(part), part)
            if part.kind == FILE:
                self._by_content[part.name, part.samples] = (*self._twins(part), part)
            if part.table:
                self._by_partition[part.partition] = self._readings(part) | {(part.version, part.where)}

    def holds_all(self, parts: Iterable[Part]) -> bool:
        return all(
            any(_bare(held.where) == _bare(part.where) and held.has_content_of(part) for held in self._namesakes(part))
            for part in parts
        )

    def refuse_overlap(self, parts: Iterable[Part], advice: str = "") -> None:
        rename = "If these really are different rows, name each update with `part`."
        for part in parts:
            for version, where in self._readings(part):
                if version != part.version and not _are_apart(where, part.where):
                    raise DuplicatePartError(
                        f"The table {part.table} is already counted at version {version}, and version {part.version} "
                        f"may hold the same rows in other files. Score it into a new state, or use a monitor. "
                        f"{rename}"
                    )
            for held in (*self._namesakes(part), *self._twins(part)):
                if _are_apart(held.where, part.where):
                    continue
                if held.identity != part.identity:
                    raise DuplicatePartError(
                        f"{part} has the name and content of {held.identity}, which is already counted. {rename}"
                    )
                if part.content and not held.has_content_of(part):
                    fix = rename if part.kind == FILE else "Give each `part` its own name."
                    raise DuplicatePartError(f"{part} is already counted, with other content. {fix}")
                raise DuplicatePartError(f"{part} is already counted.{advice}")

    def _namesakes(self, part: Part) -> tuple[Part, ...]:
        return self._by_identity.get((part.kind, part.identity), ())

    def _twins(self, part: Part) -> tuple[Part, ...]:
        return self._by_content.get((part.name, part.samples), ())

    def _readings(self, part: Part) -> frozenset[tuple[int | None, str | None]]:
        return self._by_partition.get(part.partition, frozenset())


def _are_apart(where: str | None, other: str | None) -> bool:
    """Two different filters are taken to choose different rows."""
    return bool(where and other) and _bare(where) != _bare(other)


def _bare(sql: str | None) -> str:
    """Without the spaces that stand outside quotes."""
    return re.sub(r"""('[^']*'|"[^"]*")|\s+""", r"\1", sql or "")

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

    def __str__(self) -> str:
        if self.kind == ANONYMOUS:
            return f"The anonymous part {self.identity[:8]} (rows that were added before a copy, save or merge)"
        if self.kind == NAMED:
            return f"The part {self.identity!r}"
        return f"The file {self.identity}" + (f" (where {self.where})" if self.where else "")


class Parts:
    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._by_identity: dict[tuple[str, str], list[Part]] = {}
        self._by_content: dict[tuple[str, str], list[Part]] = {}
        self.add(parts)

    def __iter__(self) -> Iterator[Part]:
        return (part for parts in self._by_identity.values() for part in parts)

    def __bool__(self) -> bool:
        return bool(self._by_identity)

    def add(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self._by_identity.setdefault((part.kind, part.identity), []).append(part)
            if part.kind == FILE:
                self._by_content.setdefault((part.name, part.content), []).append(part)

    def holds_all(self, parts: Iterable[Part]) -> bool:
        return all(part in self._by_identity.get((part.kind, part.identity), ()) for part in parts)

    def refuse_overlap(self, parts: Iterable[Part], advice: str = "") -> None:
        rename = "If these really are different rows, name each update with `part`."
        for part in parts:
            twins = self._by_content.get((part.name, part.content), ())
            for held in (*self._by_identity.get((part.kind, part.identity), ()), *twins):
                if held.where and part.where and _bare(held.where) != _bare(part.where):
                    continue
                if held.identity != part.identity:
                    raise DuplicatePartError(
                        f"{part} has the name and content of {held.identity}, which is already counted. {rename}"
                    )
                if held.content != part.content and part.content:
                    fix = rename if part.kind == FILE else "Give each `part` its own name."
                    raise DuplicatePartError(f"{part} is already counted, with other content. {fix}")
                raise DuplicatePartError(f"{part} is already counted.{advice}")


def _bare(sql: str) -> str:
    """Without the spaces that stand outside quotes."""
    return re.sub(r"""('[^']*'|"[^"]*")|\s+""", r"\1", sql)

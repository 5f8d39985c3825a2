"""Which names a folder or a pattern stands for, on disk, in a bucket and in a table's log alike."""

import fnmatch
import re
from collections.abc import Sequence
from typing import NamedTuple

# What writers and tools leave beside data: none of these holds rows that are not also elsewhere, or yet committed.
_MARKER = re.compile(
    r"_(SUCCESS|temporary|metadata|common_metadata|(started|committed)_.*|symlink_format_manifest|_MACOSX|_pycache__)"
    r"|\.(DS_Store|git.*|keep|ipynb_checkpoints|(spark|hive)-staging.*|streammetrics-.*\.tmp|_.*)"
    r"|.*(\.crc|_\$folder\$)|~\$.*"
)
_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", "._copying_", "~")
_DASK_PART = re.compile(r"\d+\.part")


def has_wildcard(name: str) -> bool:
    return re.search(r"[*?\[]", name) is not None


def is_marker(name: str) -> bool:
    return _MARKER.fullmatch(name) is not None


def is_hidden(name: str, is_folder: bool) -> bool:
    """Whether a name is passed over unless it is spelled out. A partition folder may have any key and value."""
    if name.startswith("."):
        return True
    if is_folder and "=" in name:
        return False
    unfinished = name.lower().endswith(_UNFINISHED) and not _DASK_PART.fullmatch(name)
    return unfinished or name.startswith(("_", "~$")) or name.endswith((".crc", "_$folder$"))


class Pattern(NamedTuple):
    """What is left to match below some folder. `**` is any number of folders, and a matched folder is all of it."""

    ways: frozenset[tuple[str, ...]]  # since `**` can end anywhere, there may be several

    @classmethod
    def of(cls, segments: Sequence[str]) -> Pattern:
        return cls(frozenset(_with_empty_stars(tuple(segments))))

    @property
    def takes_all(self) -> bool:
        return () in self.ways

    def enter(self, folder: str) -> Pattern | None:
        """What is left to match inside a folder. None if nothing there can match."""
        ways: set[tuple[str, ...]] = set()
        for way in self.ways:
            if not way or way[0] == "**":
                ways.update(_with_empty_stars(way))
            elif _fits(folder, way[0]):
                ways.update(_with_empty_stars(way[1:]))
        return Pattern(frozenset(ways)) if ways else None

    def below(self, folders: Sequence[str]) -> Pattern | None:
        if not folders:
            return self
        inside = self.enter(folders[0])
        return inside.below(folders[1:]) if inside else None

    def names(self, file: str) -> bool:
        """Whether the pattern picks a file by its name, rather than for being in a folder."""
        return any(len(way) == 1 and way[0] != "**" and _fits(file, way[0]) for way in self.ways)

    def matches(self, names: Sequence[str]) -> bool:
        """Whether it picks the file that these names lead to."""
        if self.takes_all:
            return True
        inside = self.below(names[:-1])
        return inside is not None and (inside.takes_all or inside.names(names[-1]))

    def spelling_out(self, hidden: str) -> Pattern:
        """The part of the pattern that asks for a hidden name, as `_pred*.csv` and `*.tmp` do."""

        def asks(segment: str) -> bool:
            return segment.startswith(".") if hidden.startswith(".") else is_hidden(segment, is_folder=False)

        return Pattern(frozenset(way for way in self.ways if way and asks(way[0])))


def _fits(name: str, segment: str) -> bool:
    return name == segment or fnmatch.fnmatchcase(name, segment)


def _with_empty_stars(way: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [way, *_with_empty_stars(way[1:])] if way and way[0] == "**" else [way]

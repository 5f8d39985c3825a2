"""Table formats: folders in which only a log can say which files and rows count."""

import contextlib
import re
from collections.abc import Sequence

from streammetrics.errors import InputError, Place, needing
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.storage.tree import Entry, Tree, folders_above
lazy from streammetrics.sources.tables import spark_sink
lazy from streammetrics.sources.tables.snapshot import Log

# The folder that marks each format. Delta comes first, since it can also keep the others' metadata, as a copy.
_DELTA, _SPARK_SINK, _ICEBERG = "_delta_log", "_spark_metadata", "metadata"
_UNREADABLE = {".hoodie": "Hudi", "_versions": "Lance", "snapshot": "Paimon"}
_MARKERS = (_DELTA, _SPARK_SINK, _ICEBERG, *_UNREADABLE)
# Ordinary folders can have some of those names, so these must also hold a file of the format's.
_EVIDENCE = {
    _ICEBERG: re.compile(r".+\.metadata\.json(\.gz)?"),
    "_versions": re.compile(r"\d+\.manifest"),
    "snapshot": re.compile(r"snapshot-\d+"),
}


def is_iceberg_metadata(name: str) -> bool:
    return _EVIDENCE[_ICEBERG].fullmatch(name) is not None


def may_be_table(children: Sequence[Entry]) -> bool:
    return any(child.is_folder and child.base_name in _MARKERS for child in children)


class Logs:
    """Finds the tables of one listing, and reads each log once, so that all paths see the same snapshot."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._by_folder: dict[str, Log | None] = {}

    def of_folder(self, folder: Entry, children: Sequence[Entry]) -> Log | None:
        """The log of the table whose own folder this is."""
        if folder.location not in self._by_folder:
            self._by_folder[folder.location] = self._read(folder.location, children)
        return self._by_folder[folder.location]

    def around(self, folder: Entry) -> Log | None:
        """The log of the table that a folder lies in."""
        for above in folders_above(folder.location):
            if above not in self._by_folder:
                paths = [f"{above}/{marker}" for marker in _MARKERS]
                found = ordered_map(self._probe, paths, REQUESTS if folder.filesystem else 1)
                self._by_folder[above] = self._read(above, [entry for entry in found if entry])
            if log := self._by_folder[above]:
                return log
        return None

    def of_metadata(self, metadata: Entry) -> Log:
        with needing("iceberg"):
            from streammetrics.sources.tables import iceberg
        return iceberg.read_metadata(metadata, self._tree)

    def _probe(self, path: str) -> Entry | None:
        """Permission to read a folder need not extend to those above it."""
        with contextlib.suppress(InputError, OSError):
            return self._tree.entry(path)
        return None

    def _read(self, root: str, children: Sequence[Entry]) -> Log | None:
        folders = {child.base_name: child for child in children if child.is_folder}
        marker = next((name for name in _MARKERS if name in folders and self._is_genuine(folders[name])), None)
        if marker is None:
            return None
        if marker == _DELTA:
            with needing("delta"):
                from streammetrics.sources.tables import delta
            return delta.read_log(root, self._tree)
        if marker == _SPARK_SINK:
            return spark_sink.read_log(root, folders[marker], self._tree)
        if marker == _ICEBERG:
            return self.of_metadata(self._current_metadata(root, folders[marker]))
        raise InputError(
            f"{root} is a {_UNREADABLE[marker]} table. Only its log says which of its rows count, and that cannot be "
            "read here. Pass the frame that its own reader gives, or export it as Parquet.",
            Place(root),
        )

    def _is_genuine(self, marker: Entry) -> bool:
        if (evidence := _EVIDENCE.get(marker.base_name)) is None:
            return True
        with contextlib.suppress(PermissionError):
            return any(evidence.fullmatch(child.base_name) for child in self._tree.children(marker))
        return False

    def _current_metadata(self, root: str, folder: Entry) -> Entry:
        """Without a hint only a catalog knows which it is: the newest may be a commit that failed."""
        children = {child.base_name: child for child in self._tree.children(folder)}
        versions = {name: child for name, child in children.items() if is_iceberg_metadata(name)}
        if hint := children.get("version-hint.text"):
            text = self._tree.read(hint).decode(errors="replace").strip()
            by_stem = {name.split(".")[0]: child for name, child in versions.items()}
            stem = text.split(".")[0]
            if text.isdecimal():
                number = int(text)
                while f"v{number + 1}" in by_stem:  # that file is the commit, and the hint is written after it
                    number += 1
                stem = f"v{number}"
            if stem in by_stem:
                return by_stem[stem]
        newest = max(versions.values(), key=lambda child: (_version_number(child.base_name), child.modified))
        raise InputError(
            f"{root} is an Iceberg table, and its folder does not say which files are current. Pass the table from "
            f"its catalog, or a metadata file. The newest is {newest.name}.",
            Place(root),
        )


def _version_number(name: str) -> int:
    digits = re.match(r"v?(\d+)", name)
    return int(digits[1]) if digits else -1

"""The folder of Spark's streaming file sink, where a task that failed or ran twice leaves files that do not count."""

import json
import re
from urllib.parse import unquote

from streammetrics.errors import InputError, Place, reason
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources.formats import format_named
from streammetrics.sources.tables.snapshot import LiveFile, Log, Snapshot
from streammetrics.storage.tree import Entry, Tree

_BATCH = re.compile(r"(\d+)(\.compact)?")


def read_log(root: str, folder: Entry, tree: Tree) -> Log:
    """The log has a file for each batch. One named N.compact stands for all batches up to N."""
    batches: dict[int, Entry] = {}
    first = 0
    for entry in tree.children(folder):
        if named := _BATCH.fullmatch(entry.base_name):
            batches[int(named[1])] = entry
            if named[2]:
                first = max(first, int(named[1]))
    last = max(batches, default=-1)
    if absent := [number for number in range(first, last + 1) if number not in batches]:
        raise InputError(f"{folder.name} lacks batch {absent[0]}, so it cannot say which files count.", Place(root))

    def added(number: int) -> list[str]:
        return _added(batches[number], tree)

    uris = ordered_map(added, range(first, last + 1), REQUESTS if folder.filesystem else 1)
    locations = [_rooted(uri, root) for batch in uris for uri in batch]
    files = [LiveFile(location, format_named(location)) for location in locations]
    return Log(Snapshot("Spark streaming sink", root, last if batches else None), files)


def _added(batch: Entry, tree: Tree) -> list[str]:
    try:
        version, *lines = tree.read(batch).decode().splitlines()
        if version != "v1":
            raise ValueError("it is not of version v1")
        return [action["path"] for action in map(json.loads, lines) if action["action"] == "add"]
    except (ValueError, KeyError, TypeError) as error:
        message = f"{batch.name} cannot be read as the log of a Spark streaming sink: {reason(error)}."
        raise InputError(message, Place(batch.name)) from None


def _rooted(uri: str, root: str) -> str:
    """The log has absolute paths, which a move or a copy outdates. Only partition folders lie below a sink's root."""
    *folders, name = unquote(uri).split("/")
    below = [name]
    for folder in reversed(folders):
        if "=" not in folder or root.endswith(f"/{folder}"):
            break
        below.insert(0, folder)
    return "/".join([root, *below])

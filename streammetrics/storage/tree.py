"""Disks and buckets as one tree of folders and files."""

import os
import re
import stat
from collections.abc import Callable
from typing import Any, NamedTuple

lazy from pyarrow.fs import FileSelector, FileType

from streammetrics.storage import remote


class Entry(NamedTuple):
    name: str  # as the user would write it
    location: str  # resolved, so the same for every way of naming it
    is_folder: bool
    size: int | None = None  # None for a folder, a pipe or a device
    modified: int = 0  # nanoseconds
    filesystem: Any = None  # None if local

    @property
    def base_name(self) -> str:
        return self.name.replace(os.sep, "/").rpartition("/")[2]


class Tree:
    """For one listing. A bucket is asked once for all that lies under a folder, since each request is slow."""

    def __init__(self, options: remote.Options, connect: Callable[[str], Any] | None = None) -> None:
        self.options = options
        self._connect = connect or (lambda url: remote.connect(url, options))
        self._clients: dict[str, Any] = {}
        self._folders: dict[str, dict[str, Entry]] = {}  # the children of the remote folders that were listed

    def entry(self, path: str) -> Entry | None:
        """What is at a path or URL, if anything is."""
        if remote.is_url(path):
            return self._object(path.rstrip("/"))
        if not os.path.lexists(path):
            return None
        return _local(path, os.path.realpath(path), os.stat(path))

    def children(self, folder: Entry) -> list[Entry]:
        """In the order of their names. A link that leads nowhere is a file, which then cannot be read."""
        if folder.filesystem:
            if folder.location not in self._folders:
                self._list_objects(folder)
            return [child for _, child in sorted(self._folders[folder.location].items())]
        with os.scandir(folder.name or ".") as found:
            items = sorted(found, key=lambda item: item.name)
        name, location = os.path.join(folder.name, ""), os.path.join(folder.location, "")
        children = []
        for item in items:
            resolved = os.path.realpath(item.path) if item.is_symlink() else location + item.name
            try:
                children.append(_local(name + item.name, resolved, item.stat()))
            except FileNotFoundError:  # a writer may also have just renamed it
                if item.is_symlink():
                    children.append(Entry(name + item.name, resolved, False, size=1))
        return children

    def read(self, file: Entry) -> bytes:
        if file.filesystem:
            with remote.reaching(file.name, self.options):
                return bytes(file.filesystem.open_input_file(remote.path_of(file.location)).read())
        with open(file.location, "rb") as stream:
            return stream.read()

    def client(self, url: str) -> Any:
        bucket = "/".join(url.split("/")[:3])
        if bucket not in self._clients:
            self._clients[bucket] = self._connect(url)
        return self._clients[bucket]

    def _object(self, url: str) -> Entry | None:
        folder, _, name = url.rpartition("/")
        if (listed := self._folders.get(folder)) is not None:
            return listed.get(name) or listed.get(f"{name}/")
        client = self.client(url)
        with remote.reaching(url, self.options):
            info = client.get_file_info(remote.path_of(url))
        if info.type == FileType.NotFound:
            return None
        return Entry(url, url, not info.is_file, info.size, info.mtime_ns or 0, client)

    def _list_objects(self, top: Entry) -> None:
        prefix = remote.path_of(top.location)
        with remote.reaching(top.name, self.options):
            infos = top.filesystem.get_file_info(FileSelector(prefix, recursive=True, allow_not_found=True))
        self._folders[top.location] = {}
        for info in infos:
            if not info.is_file:
                continue
            *folders, name = info.path[len(prefix) + 1 :].split("/")
            parent = top.location
            for folder in folders:
                url = f"{parent}/{folder}"
                # With a slash, since an object may have the same name.
                self._folders[parent][f"{folder}/"] = Entry(url, url, True, filesystem=top.filesystem)
                self._folders.setdefault(url, {})
                parent = url
            url = f"{parent}/{name}"
            self._folders[parent][name] = Entry(url, url, False, info.size, info.mtime_ns or 0, top.filesystem)


def _local(name: str, location: str, status: os.stat_result) -> Entry:
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    return Entry(name, location, stat.S_ISDIR(status.st_mode), size, status.st_mtime_ns)


def folders_above(location: str) -> list[str]:
    """Nearest first, up to the root of the disk or the bucket."""
    parts = location.replace(os.sep, "/").split("/")
    shortest = 3 if remote.is_url(location) else 2
    return ["/".join(parts[:length]) for length in range(len(parts) - 1, shortest - 1, -1)]


def names_below(folder: str, location: str) -> list[str] | None:
    """The names that lead from a folder to a location, if it lies there."""
    if remote.is_url(folder) != remote.is_url(location):
        return None
    if remote.is_url(folder):  # s3:// and s3a:// are one store
        folder, location = remote.path_of(folder), remote.path_of(location)
    prefix, path = folder.replace(os.sep, "/").rstrip("/") + "/", location.replace(os.sep, "/")
    return path.removeprefix(prefix).split("/") if path.startswith(prefix) else None


def location_of(uri: str) -> str:
    """A file's name as a path or URL. Hadoop writes file:/path, and others file:///path."""
    return re.sub(r"^file:(//(localhost)?)?(?=/)", "", uri)

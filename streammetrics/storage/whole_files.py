"""Whole files, read and written in one step, on disk or in object storage."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

from streammetrics.errors import StateError, StreamMetricsError, reason
from streammetrics.storage import remote

Location = str | os.PathLike[str]


def read_bytes(location: Location, options: remote.Options = None) -> bytes:
    path = os.fspath(location)
    if remote.is_url(path):
        filesystem = remote.connect(path, options)
        with remote.reaching(path, options), filesystem.open_input_file(remote.path_of(path)) as stream:
            return bytes(stream.read())
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            return stream.read()
    except OSError as error:
        raise StateError(f"{path} cannot be read: {reason(error)}.") from None


def write_bytes(location: Location, data: Any, options: remote.Options = None) -> None:
    """Readers see the old content or the new, never a mixture, even after a crash."""
    path = os.fspath(location)
    if remote.is_url(path):
        filesystem = remote.connect(path, options)
        with (
            remote.reaching(path, options),
            filesystem.open_output_stream(remote.path_of(path), compression=None) as stream,
        ):
            stream.write(data)
        return
    try:
        target = Path(path).expanduser()
        if target.exists() and not target.is_file():  # a pipe or device
            target.write_bytes(data)
        else:
            _replace(target.resolve(), data)
    except OSError as error:
        raise StreamMetricsError(f"{path} cannot be written: {reason(error)}.") from None


def _replace(target: Path, data: Any) -> None:
    draft = target.with_name(f".streammetrics-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)

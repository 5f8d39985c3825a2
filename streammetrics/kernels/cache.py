"""Machine code on disk, in a file for each fingerprint. One that is damaged or not to be trusted counts as absent."""

import contextlib
import hashlib
import os
import stat
from pathlib import Path

MOST_BYTES = 64 << 20  # in a folder; all the kernels of one version take under a fiftieth of this
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32


def folders() -> list[Path]:
    """In order of preference. The first may have been filled by root, as in an image; the last is the user's own."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        user = os.geteuid() if os.name == "posix" else "user"
        return [Path(chosen, "streammetrics"), Path(chosen, f"streammetrics-{user}")]
    beside_package = Path(__file__).parent / "__pycache__" / "machine-code"
    own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "streammetrics")
    return [beside_package, own] if own.is_absolute() else [beside_package]


def read(key: str) -> tuple[bytes, Path] | None:
    """The code, and the folder that holds it."""
    for folder in folders():
        with contextlib.suppress(OSError):
            _require_private(folder.stat())
            with open(folder / f"{key}{_SUFFIX}", "rb") as file:
                _require_private(os.fstat(file.fileno()))
                checksum, code = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(key, code):
                return code, folder
    return None


def write(key: str, code: bytes) -> Path:
    """Keep code in the first folder that takes it. If none does, raises the last one's OSError."""
    *preferred, last = folders()
    for folder in preferred:
        with contextlib.suppress(OSError):
            return _write_in(folder, key, code)
    return _write_in(last, key, code)


def _write_in(folder: Path, key: str, code: bytes) -> Path:
    folder.mkdir(0o755, parents=True, exist_ok=True)
    _require_private(folder.stat())
    draft = folder / f"{key}-{os.urandom(8).hex()}{_SUFFIX}"
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(_checksum(key, code) + code)
        draft.replace(folder / f"{key}{_SUFFIX}")
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # another process may be trimming too
        _trim(folder)
    return folder


def _trim(folder: Path) -> None:
    """Delete the files that have gone unused for longest, until the rest fit."""
    statuses = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}")}
    total = 0
    for path in sorted(statuses, key=lambda path: max(statuses[path].st_atime, statuses[path].st_mtime), reverse=True):
        total += statuses[path].st_size
        if total > MOST_BYTES:
            path.unlink()


def _require_private(status: os.stat_result) -> None:
    """Whoever can write to the cache can run code as this user."""
    if os.name == "posix" and (
        status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ):
        raise PermissionError("Other users can write to it")


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()

"""The names that rotation and compression give to a log."""

import os
import re

from streammetrics.sources.formats import COMPRESSED

_STAMP = r"[._-]\d[\d._:T-]*"
_AFTER_EXTENSION = re.compile(rf"(.+\.[A-Za-z]\w*?){_STAMP}")  # p.jsonl.1 and p.jsonl-20240301
_BEFORE_EXTENSION = re.compile(rf"(.+?){_STAMP}(\.[A-Za-z]\w*)")  # p.1.jsonl and p-20240301.jsonl


def uncompressed(path: str) -> str:
    stem, extension = os.path.splitext(path)
    return stem if extension.lower() in COMPRESSED else path


def live_name(path: str) -> str:
    """What a file was called before it was compressed, and before a number or date was put after its name."""
    folder, slash, name = uncompressed(path).rpartition("/")
    rotated = _AFTER_EXTENSION.fullmatch(name)
    return folder + slash + (uncompressed(rotated[1]) if rotated else name)


def is_rotated(path: str) -> bool:
    return live_name(path) != uncompressed(path)


def former_names(name: str) -> list[str]:
    """All that it may have been called. A stamp before the extension may well be part of an ordinary name."""
    stamped = _BEFORE_EXTENSION.fullmatch(uncompressed(name))
    names = [live_name(name), *([stamped[1] + stamped[2]] if stamped else [])]
    return [former for former in names if former != name]

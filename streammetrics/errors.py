"""Everything that streammetrics raises on purpose.

Messages name options in backticks, by their Python names; the command line respells them as flags.
"""

import contextlib
import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
lazy import difflib


class Place(NamedTuple):
    """Where in the input something is."""

    source: str  # a file's name, or words such as "The data"
    row: int | None = None
    column: str | None = None

    def __str__(self) -> str:
        row = "" if self.row is None else f", row {self.row}"
        column = "" if self.column is None else f", column {self.column!r}"
        return f"{self.source}{row}{column}"


class StreamMetricsError(Exception):
    """The base of every error below."""


class OptionError(StreamMetricsError, ValueError):
    """An option is wrong, or options contradict each other."""


class InputError(StreamMetricsError, ValueError):
    """The data cannot be read, or holds a wrong value. `place` says where, if it lies in one source."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message)
        self.place = place


class StateError(StreamMetricsError):
    """A state or monitor store cannot be read, written or merged."""


class DuplicatePartError(StateError):
    """An update or merge would count the same rows twice."""


class BusyError(StateError):
    """Another run is using the monitor store."""


class MemoryLimitError(StreamMetricsError):
    """The state would outgrow its memory budget."""


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise StreamMetricsError(
            f"This needs the {extra} extra ({reason(error)}). "
            f"Install it from the source folder: pip install '/path/to/streammetrics[{extra}]'"
        ) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, if one is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def listing(items: Sequence[str], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def excerpt(value: object) -> str:
    """A user's value, quoted and short enough for a message."""
    text = repr(str(value) if isinstance(value, dt.date | dt.time | dt.timedelta) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def reason(error: BaseException) -> str:
    """The gist of another library's error."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")

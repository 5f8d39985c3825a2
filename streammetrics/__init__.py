"""Regression metrics for data of any size: one pass, flat memory, and states that merge."""

lazy from importlib.metadata import version as _version_of

from streammetrics.errors import (
    DuplicatePartError,
    InputError,
    MemoryLimitError,
    OptionError,
    StateError,
    StreamMetricsError,
)
from streammetrics.resources import forks as _forks  # noqa: F401 (it must see a fork that comes before the first scan)

# These are lazy so that --help waits for neither Polars nor Numba.
lazy from streammetrics.accumulator import Accumulator
lazy from streammetrics.api import evaluate, load
lazy from streammetrics.monitor.monitor import Monitor
lazy from streammetrics.result import Result
lazy from streammetrics.scoring import scorer

__all__ = [
    "Accumulator",
    "DuplicatePartError",
    "InputError",
    "MemoryLimitError",
    "Monitor",
    "OptionError",
    "Result",
    "StateError",
    "StreamMetricsError",
    "evaluate",
    "load",
    "scorer",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return _version_of(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

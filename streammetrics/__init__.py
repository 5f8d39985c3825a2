"""Regression metrics for data of any size: one pass, flat memory, and states that merge."""

import importlib
from typing import TYPE_CHECKING, Any

from streammetrics.errors import (
    DuplicatePartError,
    InputError,
    MemoryLimitError,
    OptionError,
    StateError,
    StreamMetricsError,
)
from streammetrics.resources import forks as _forks  # noqa: F401 (it must see a fork that comes before the first scan)

if TYPE_CHECKING:
    from streammetrics.accumulator import Accumulator
    from streammetrics.api import evaluate, load
    from streammetrics.monitor.monitor import Monitor
    from streammetrics.result import Result
    from streammetrics.scoring import scorer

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

# Imported on first use, so that --help waits for neither Polars nor Numba.
_MODULES = {
    "Accumulator": "accumulator",
    "evaluate": "api",
    "load": "api",
    "Monitor": "monitor.monitor",
    "Result": "result",
    "scorer": "scoring",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__

"""What the decorators and annotations record about a kernel, for whoever compiles or looks for its code."""

import opcode
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

# Handed to the code that Python calls. It cannot link to PyExc_TypeError, a name that Numba gives another meaning.
CLASSES: tuple[type, ...] = (np.ndarray, TypeError, IndexError)

_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]


class Array(NamedTuple):
    """A C-contiguous NumPy array."""

    dtype: str
    dimensions: int = 1
    writable: bool = False


class Address(NamedTuple):
    """A bare pointer, which has no length."""

    dtype: str


Kind = Array | Address | type[int] | type[float] | type[bool]
SCALARS = (int, float, bool)


class Inner:
    """A function that only kernels call, and the liberties that LLVM may take with its arithmetic."""

    def __init__(self, function: Callable[..., Any], fastmath: tuple[str, ...], is_inlined: bool = True) -> None:
        self.function, self.fastmath, self.is_inlined = function, fastmath, is_inlined
        self.__name__ = function.__name__


class Operation:
    """A function that writes its own LLVM instructions. See `intrinsics.operation`."""

    def __init__(self, emit: Callable[..., Any], result: Kind, reach: int) -> None:
        self.emit, self.result, self.reach = emit, result, reach


class Signature(NamedTuple):
    arguments: dict[str, Kind]
    results: tuple[Kind, ...]
    returns_tuple: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Signature:
        hints = typing.get_type_hints(function, include_extras=True)
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        arguments = {name: kind_of(hints[name]) for name in names}
        result = hints["return"]
        returns_tuple = typing.get_origin(result) is tuple
        results = typing.get_args(result) if returns_tuple else () if result is types.NoneType else (result,)
        if not all(kind in SCALARS for kind in results):
            raise TypeError(f"{function.__name__} must return None, an int, a float, a bool or a tuple of these.")
        return cls(arguments, results, returns_tuple)


def kind_of(annotation: Any) -> Kind:
    kind: Kind = annotation if annotation in SCALARS else annotation.__metadata__[0]
    return kind


def names_in(function: Callable[..., Any]) -> list[str]:
    """The globals and attributes that a function mentions."""
    return [*code.co_names for code in _with_nested(function.__code__)]


def globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals that a function reads. `dis` would find them too, but is slow for use at every start."""
    names = []
    for code in _with_nested(function.__code__):
        extension = 0
        for instruction, low_byte in zip(code.co_code[::2], code.co_code[1::2], strict=True):
            argument = extension | low_byte
            extension = argument << 8 if instruction == opcode.EXTENDED_ARG else 0
            if instruction == _LOAD_GLOBAL:
                names.append(code.co_names[argument >> 1])  # the lowest bit is a flag
    return members(function.__globals__, names)


def _with_nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _with_nested(constant)


def members(namespace: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


def is_library(module: types.ModuleType) -> bool:
    """Whether Numba has its own version of a module's functions, and so never reads them."""
    return module.__name__.partition(".")[0] in ("builtins", "math", "numpy", "operator")

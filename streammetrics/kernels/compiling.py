"""How kernels are compiled: on first use, once per installation, and without the GIL.

A kernel's annotations are its Numba signature. Kernels allocate nothing (callers pass the room),
which lets them run without reference counting.
"""

import contextlib
import functools
import pickle
import threading
import typing
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")

Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
Floats = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "C", readonly=True)]
Floats2 = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C", readonly=True)]
Ints = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
Ints2 = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C", readonly=True)]
Pointer = Annotated[NDArray[np.float64], types.CPointer(types.float64)]
SmallInts = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
OutBytes = Annotated[NDArray[np.uint8], types.uint8[::1]]
OutFloats = Annotated[NDArray[np.float64], types.float64[::1]]
OutFloats2 = Annotated[NDArray[np.float64], types.float64[:, ::1]]
OutInts = Annotated[NDArray[np.int64], types.int64[::1]]
OutInts2 = Annotated[NDArray[np.int64], types.int64[:, ::1]]
OutSmallInts = Annotated[NDArray[np.int32], types.int32[::1]]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_compiling = threading.RLock()


def inner(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that only kernels call. Its arithmetic stays exactly as written."""
    return _inner(function, False)


def reordering(function: Callable[P, R]) -> Callable[P, R]:
    """Like `inner`, but sums may be reordered so that they vectorise. Not for compensated sums."""
    return _inner(function, {"reassoc", "contract"})


def fusing(function: Callable[P, R]) -> Callable[P, R]:
    """Like `inner`, but a multiplication and an addition may share one rounding."""
    return _inner(function, {"contract"})


def _inner(function: Callable[P, R], fastmath: set[str] | bool) -> Callable[P, R]:
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Callable[P, R], numba.njit(fastmath=fastmath, **unwrapped, **_OPTIONS)(function))


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that Python calls."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, compiled(function)(*args))

    return call


def address_of_kernel(function: Callable[..., Any]) -> int:
    """Where `call_at` finds a plain function whose arguments are scalars and `Pointer`s, and which returns a float."""
    (result,) = compiled(function).overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


@functools.cache
def compiled(function: Callable[..., Any]) -> Any:
    """Load a kernel from Numba's cache, or compile it."""
    hints = typing.get_type_hints(function, include_extras=True)
    signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for name, hint in hints.items() if name != "return")
    with _compiling:
        # Numba notices edits only to a kernel's own file. Its name in the cache covers the callees'.
        function.__qualname__ = f"{function.__name__}_{_source_digest():08x}"
        dispatcher = numba.njit(**_OPTIONS)(function)
        with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
            dispatcher.enable_caching()
            # Before it loads anything Numba imports its whole library, and SciPy, which takes half a
            # second. Our kernels need none of that, and compiling still imports it.
            cache = dispatcher._cache
            cache.load_overload = getattr(cache, "_load_overload", cache.load_overload)
        try:
            dispatcher.compile(signature)
        except (EOFError, pickle.UnpicklingError):  # a cache file was cut short
            dispatcher.recompile()
            dispatcher.compile(signature)
        except OSError:  # the cache cannot be read, or its disk is full
            dispatcher = numba.njit(signature, **_OPTIONS)(function)
        dispatcher.disable_compile()
        return dispatcher


@functools.cache
def _source_digest() -> int:
    package = Path(__file__).parents[1]
    callees = sorted([*package.glob("kernels/*.py"), *package.glob("statistics/*.py")])
    return zlib.crc32(b"".join(path.read_bytes() for path in callees))

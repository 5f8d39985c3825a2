"""How to write a kernel: a loop that is compiled on first use, kept on disk, and run without the GIL.

A kernel's annotations are its signature. Kernels allocate nothing: callers pass the room.
"""

import contextlib
import functools
import importlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, cast
lazy import multiprocessing

import numpy as np
from numpy.typing import NDArray

from streammetrics.errors import StreamMetricsError, reason
from streammetrics.kernels.definitions import Address, Array, Inner
lazy from streammetrics.kernels import cache, loading

Bytes = Annotated[NDArray[np.uint8], Array("uint8")]
Floats = Annotated[NDArray[np.float64], Array("float64")]
Floats2 = Annotated[NDArray[np.float64], Array("float64", 2)]
Ints = Annotated[NDArray[np.int64], Array("int64")]
Ints2 = Annotated[NDArray[np.int64], Array("int64", 2)]
SmallInts = Annotated[NDArray[np.int32], Array("int32")]
SmallInts2 = Annotated[NDArray[np.int32], Array("int32", 2)]
OutBytes = Annotated[NDArray[np.uint8], Array("uint8", writable=True)]
OutFloats = Annotated[NDArray[np.float64], Array("float64", writable=True)]
OutFloats2 = Annotated[NDArray[np.float64], Array("float64", 2, writable=True)]
OutInts = Annotated[NDArray[np.int64], Array("int64", writable=True)]
OutInts2 = Annotated[NDArray[np.int64], Array("int64", 2, writable=True)]
OutSmallInts = Annotated[NDArray[np.int32], Array("int32", writable=True)]
Pointer = Annotated[NDArray[np.float64], Address("float64")]
IntPointer = Annotated[NDArray[np.int64], Address("int64")]
SmallIntPointer = Annotated[NDArray[np.int32], Address("int32")]

_PACKAGE = __name__.partition(".")[0]
_MOST_COMPILERS = 4  # each takes about 300 MB
_NUMBER_BYTES = 2
_kernels: list[Callable[..., Any]] = []
_checking_bounds = os.environ.get("NUMBA_BOUNDSCHECK") == "1"


def inner[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that only kernels call. Its arithmetic stays exactly as written."""
    return cast(Callable[P, R], Inner(function, ()))


def apart[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `inner`, but it is called rather than inlined, so that its loop has all the registers to itself."""
    return cast(Callable[P, R], Inner(function, (), is_inlined=False))


def reordering[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `inner`, but sums may be reordered so that they vectorise. Not for compensated sums."""
    return cast(Callable[P, R], Inner(function, ("reassoc", "contract")))


def fusing[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `inner`, but a multiplication and an addition may share one rounding."""
    return cast(Callable[P, R], Inner(function, ("contract",)))


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that Python calls, with positional arguments."""
    _kernels.append(function)

    @functools.cache
    def loaded(bounds_checked: bool) -> Any:
        return loading.builtin(loading.Build(function, for_python=True, bounds_checked=bounds_checked))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return loaded(_checking_bounds)(*arguments)

    return cast(Callable[P, R], call)


def address_of_kernel(function: Callable[..., Any]) -> int:
    """Where `call_at` finds a plain function whose arguments are scalars and `Pointer`s, and which returns a float."""
    return loading.address(loading.Build(function, for_python=False))


def addresses_of(columns: Sequence[Floats], length: int) -> Ints:
    """How a kernel takes any number of arrays, with no copy. The caller holds on to them while it runs."""
    if not all(own.dtype == np.float64 and own.shape == (length,) and own.flags.c_contiguous for own in columns):
        raise TypeError(f"Each column must be a contiguous array of {length} float64.")
    return np.array([own.ctypes.data for own in columns], dtype=np.int64)


@contextlib.contextmanager
def bounds_checked() -> Iterator[None]:
    """For tests: meanwhile, in every thread, a kernel raises IndexError rather than reach outside an array."""
    global _checking_bounds
    before, _checking_bounds = _checking_bounds, True
    try:
        yield
    finally:
        _checking_bounds = before


def compile_all(loops: Iterable[Callable[..., Any]] = ()) -> Path:
    """Put the package's kernels in the cache, and these functions for `address_of_kernel`. Returns its folder."""
    _import_kernels()
    own = [function for function in _kernels if str(function.__module__).startswith(f"{_PACKAGE}.")]
    builds = [loading.Build(function, for_python=True, bounds_checked=_checking_bounds) for function in own]
    builds += [loading.Build(function, for_python=False) for function in loops]
    # A module's kernels have callees in common, which one process then translates only once.
    lacking = [build for build in builds if not cache.read(build.key())]
    alike = itertools.groupby(lacking, lambda build: build.function.__module__ if build.for_python else build)
    _compile_in_parallel([list(together) for _, together in alike])
    try:
        folders = [loading.store(build) for build in builds]
    except OSError as error:
        raise StreamMetricsError(
            f"The compiled code cannot be kept in {cache.folders()[-1]}: {reason(error)}. "
            "Set NUMBA_CACHE_DIR to a folder that only you can write to."
        ) from None
    return folders[-1]


def _compile_in_parallel(compilations: list[list[loading.Build]]) -> None:
    """Fill the cache from several processes, where they can be forked: closures cannot be sent to fresh ones."""

    def work_through() -> None:
        with contextlib.suppress(Exception, KeyboardInterrupt):  # the parent meets the same, and reports it
            while number := os.read(queue, _NUMBER_BYTES):
                for build in compilations[int.from_bytes(number)]:
                    loading.store(build)

    # Some take ten times as long as others, so each process draws its next from a pipe.
    queue, inlet = os.pipe()
    os.write(inlet, b"".join(number.to_bytes(_NUMBER_BYTES) for number in range(len(compilations))))
    os.close(inlet)
    count = min(os.process_cpu_count() or 1, len(compilations), _MOST_COMPILERS) if sys.platform == "linux" else 0
    children = [multiprocessing.get_context("fork").Process(target=work_through, daemon=True) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    os.close(queue)


def _import_kernels() -> None:
    """Only the modules that define some, since others need optional libraries."""
    root = Path(__file__).parents[1]
    for path in sorted(root.rglob("*.py")):
        if "@kernel" in path.read_text().splitlines():
            importlib.import_module(".".join([_PACKAGE, *path.relative_to(root).with_suffix("").parts]))

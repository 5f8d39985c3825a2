"""Arrays given by keyword, as float64 columns."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streammetrics.errors import InputError, excerpt, reason


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Anything that NumPy can read, with NaN for what is masked."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            filled: NDArray[Any] = np.ma.filled(
                values.astype(np.float64 if values.dtype.kind in "fiu" else object), np.nan
            )
            return filled
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"`{name}` cannot be read as an array: {reason(error)}.") from None


def outputs(values: Any, name: str) -> list[NDArray[np.float64]]:
    """One contiguous column for each output."""
    if type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == 1 and values.flags.c_contiguous:
        return [values]
    if isinstance(values, str):
        raise InputError(
            f"`{name}` is the text {excerpt(values)}. "
            "With no source it must be an array; name columns in Accumulator()."
        )
    array = np.atleast_1d(as_array(values, name))
    if array.ndim > 2 or 0 in array.shape[1:]:
        raise InputError(f"`{name}` has shape {array.shape}. It must be (n,), or (n, k) for k outputs.")
    if array.dtype.kind in "OUS":
        array = np.array([_number(value, name, row) for (row, *_), value in np.ndenumerate(array)]).reshape(array.shape)
    if array.dtype.kind not in ("fiub" if name == "weight" else "fiu"):
        raise InputError(f"`{name}` holds {array.dtype}, which is not numeric.")
    return [np.ascontiguousarray(column, dtype=np.float64) for column in (array.T if array.ndim == 2 else [array])]


def _number(value: Any, name: str, row: int) -> float:
    if value is None or type(value).__name__ == "NAType":
        return np.nan
    if name == "weight" or not isinstance(value, bool | np.bool_):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)
    raise InputError(f"The arrays, row {row + 1}, column {name!r}: {excerpt(str(value))} is not a number.")

"""Arrays given by keyword, as columns of numbers."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from streammetrics.errors import InputError, excerpt, reason

_ADDED_TYPE = 2  # how NumPy marks a type that another package has defined


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Anything that NumPy can read, in a type that Polars has, with NaN for what is masked."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            holding_nan = {"f": values.dtype, "i": np.float64, "u": np.float64}.get(values.dtype.kind, object)
            values = np.ma.filled(values.astype(holding_nan), np.nan)
        array = np.asarray(_readable(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"`{name}` cannot be read as an array: {reason(error)}.") from None
    is_added = array.dtype.isbuiltin == _ADDED_TYPE and np.can_cast(array.dtype, np.float64)  # such as bfloat16
    if is_added or array.dtype.type is np.longdouble:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _readable(values: Any) -> Any:
    """NumPy reads no run-end encoding, and no tensor that needs a gradient, lies on a GPU or holds narrow floats."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return tensor.double() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [_readable(value) for value in values]
    if str(getattr(values, "type", "")).startswith("run_end_encoded"):
        return pc.run_end_decode(values)
    return values


def outputs(values: Any, name: str) -> list[NDArray[Any]]:
    """One contiguous column for each output. Weights become float64.

    The others keep their type, which spares a copy and tells a tolerance how they were rounded.
    """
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
    kind = np.float64 if name == "weight" else array.dtype
    return [np.ascontiguousarray(column, dtype=kind) for column in (array.T if array.ndim == 2 else [array])]


def _number(value: Any, name: str, row: int) -> float:
    if value is None or type(value).__name__ == "NAType":
        return np.nan
    if name == "weight" or not isinstance(value, bool | np.bool_):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)
    raise InputError(f"The arrays, row {row + 1}, column {name!r}: {excerpt(str(value))} is not a number.")

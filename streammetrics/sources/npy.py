"""NumPy's .npy files, which are mapped into memory and never unpickled."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streammetrics.errors import InputError, Place, reason
from streammetrics.options import Reading
from streammetrics.sources.batch import BATCH_ROWS, ROW_BITS, Batch, Piece
from streammetrics.sources.conversions import from_arrays
from streammetrics.sources.files import File
from streammetrics.sources.readers import identified
from streammetrics.sources.request import Request
from streammetrics.sources.source import Source


def read_npy_files(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    for number, file in files:
        array = _mapped(file)
        columns = _columns(array, request, reading)
        wanted = request.resolve(list(columns), file.place)
        for start in range(0, len(array), BATCH_ROWS):
            rows = {name: column[start : start + BATCH_ROWS] for name, column in columns.items()}
            yield _piece(rows, (number << ROW_BITS) + start + 1, places, wanted)


def unnamed_outputs(source: Source) -> int | None:
    """How many columns a source has, if it starts with a .npy file that has no names for them."""
    if not source.files or (file := source.files[0]).format != "npy" or file.size is None:
        return None
    array = _mapped(identified(file, Reading()))
    if array.dtype.names:
        return None
    return array.shape[1] if array.ndim == 2 else 1


def _mapped(file: File) -> NDArray[Any]:
    """Of one or two dimensions. The mapping outlives a temporary copy's name."""
    with file.on_disk() as path, file.blamed():
        try:
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except ValueError as error:
            raise InputError(
                f"{file.place} cannot be read as a NumPy array: {reason(error)}. "
                "It must be whole, and hold numbers, times or fixed-width text, since objects are never unpickled.",
                Place(file.place),
            ) from None
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)) or 0 in array.shape[1:]:
        message = f"{file.place} has shape {array.shape}. It must be (n,), or (n, k) for k outputs."
        raise InputError(message, Place(file.place))
    return array


def _columns(array: NDArray[Any], request: Request, reading: Reading) -> dict[str, NDArray[Any]]:
    """By their fields' names, or as column_1, column_2 and so on, or else under the names that are asked for."""
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    columns = list(array.T) if array.ndim == 2 else [array]
    numbered = [f"column_{i + 1}" for i in range(len(columns))]
    asked = [name for name in request.columns if name not in request.optional]
    asked = asked or [name for name in request.columns if name in request.numbers]
    # Without labels, nothing says which of several columns is the truth.
    may_take_names = reading.joins and not request.find(numbered) and len(asked) == len(columns)
    return dict(zip(asked if may_take_names else numbered, columns, strict=True))


def _piece(rows: dict[str, NDArray[Any]], position: int, places: Sequence[str], wanted: dict[str, int]) -> Piece:
    yield Batch(from_arrays(rows, lambda names: wanted), places, position)

"""Arrays into Arrow and out of it. pyarrow's own conversions import pandas, which doubles the time of a small job."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa


def as_arrow(values: np.ndarray) -> Any:
    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def as_one_list(values: Any) -> Any:
    """A column with one row, so that arrays of any lengths can share a batch."""
    return pa.LargeListArray.from_arrays(as_arrow(np.array([0, len(values)], dtype=np.int64)), values)


def as_numpy(array: Any, kind: type) -> np.ndarray:
    """For eight-byte numbers with no nulls."""
    return np.frombuffer(array.buffers()[1] or b"", kind, len(array), 8 * array.offset)


def as_keys(structs: Any) -> pl.DataFrame:
    return pl.DataFrame(pa.RecordBatch.from_struct_array(structs))


def as_structs(keys: pl.DataFrame) -> Any:
    """With the fields' metadata, which holds the order of an Enum."""
    table = keys.rechunk().to_arrow()
    return pa.StructArray.from_arrays([column.combine_chunks() for column in table.columns], fields=list(table.schema))

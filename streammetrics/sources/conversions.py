"""Columns from Arrow, pandas, NumPy and plain Python, as Polars columns with their values intact."""

import contextlib
import datetime as dt
import itertools
import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import polars as pl
import pyarrow as pa

from streammetrics.errors import InputError
from streammetrics.sources.arrays import as_array
from streammetrics.sources.batch import SMALL_ROWS
from streammetrics.sources.request import Request


def from_arrow(table: Any, columns: dict[str, int]) -> pl.DataFrame:
    table = table.select(list(columns.values())).rename_columns(list(columns))
    kinds = table.schema.types
    for i, (name, kind) in enumerate(zip(columns, kinds, strict=True)):
        if has_odd_offset(kind):
            table = table.set_column(i, name, table.column(i).cast(pa.timestamp(kind.unit, "UTC")))
        elif pa.types.is_decimal256(kind):  # too wide for Polars
            table = table.set_column(i, name, table.column(i).cast(pa.string()))
    if table.num_rows < SMALL_ROWS or isinstance(table, pa.RecordBatch):
        frame = pl.DataFrame(table)
    else:
        frame = cast(pl.DataFrame, pl.from_arrow(table, rechunk=False))  # a scoring thread joins chunks, if need be
    for i, (kind, dtype) in enumerate(zip(kinds, frame.dtypes, strict=True)):
        if isinstance(kind, pa.UuidType):
            frame.replace_column(i, _uuid_text(frame.to_series(i)))
        elif isinstance(dtype, pl.Extension):
            frame.replace_column(i, _unwrapped(frame.to_series(i), dtype))
    return frame


def with_codes_checked(table: Any) -> Any:
    """For what pyarrow has read from a file, since it lets a code lie outside its dictionary."""
    for column in table.columns:
        if pa.types.is_dictionary(column.type):
            column.validate(full=True)
    return table


def _uuid_text(column: pl.Series) -> pl.Series:
    digits = pl.lit(column.bin.encode("hex"))
    fields = [digits.str.slice(start, end - start) for start, end in itertools.pairwise((0, 8, 12, 16, 20, 32))]
    return pl.select(pl.concat_str(fields, separator="-").alias(column.name)).to_series()


def _unwrapped(column: pl.Series, kind: pl.Extension) -> pl.Series:
    """An extension type as it is stored, except that a period is its start, and not a bare count of periods."""
    stored = column.ext.storage()
    if kind.ext_name() != "pandas.period":
        return stored
    try:
        import pandas as pd
    except ImportError:
        raise InputError(f"Column {column.name!r} holds pandas periods. Install pandas to read them.") from None
    counts, length = stored.fill_null(pd.NaT.value).to_numpy(), json.loads(kind.ext_metadata() or "")["freq"]
    return _from_pandas_column(column.name, pd.PeriodIndex.from_ordinals(counts, freq=length))


def has_odd_offset(kind: Any) -> bool:
    """Polars knows no zone such as +05:30, so those times are read as UTC, like text with an offset."""
    zone = getattr(kind, "tz", None) or ""
    return zone.startswith(("+", "-")) and not zone.endswith(":00")


def from_arrays(arrays: Mapping[Any, Any], request: Request, place: str) -> pl.DataFrame:
    values = list(arrays.values())
    columns = [_series(name, values[i]) for name, i in request.resolve(list(map(str, arrays)), place).items()]
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(f"{column.name!r} has {len(column):,}" for column in columns)
        raise InputError(f"The arrays differ in length: {lengths}.")
    return pl.DataFrame(columns)


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, list | tuple):
        return _from_objects(name, values)
    if is_a(values, "pandas", "Series") or is_a(values, "pandas", "Index"):
        return _from_pandas_column(name, values)
    if isinstance(values, pl.Series | pa.Array | pa.ChunkedArray):
        return pl.Series(name, values)
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:  # NaN would turn integer keys into floats
        return _series(name, values.data).scatter(np.flatnonzero(np.ma.getmaskarray(values)), None)
    # A copy, since a generator may refill its arrays while these rows still wait for a thread.
    array = np.array(as_array(values, name), ndmin=1)
    if array.dtype.kind in "OS":
        return _from_objects(
            name, (array if array.dtype == object else np.char.decode(array, "utf-8", "backslashreplace")).tolist()
        )
    if array.dtype.kind in "cV":
        raise InputError(f"Column {name!r} holds {array.dtype}, which is not numeric.")
    if (
        array.dtype.kind in "Mm"
        and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns")
        and array.dtype != "M8[D]"
    ):
        array = array.astype(f"{array.dtype.kind}8[us]")  # Polars has no other units
    native = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
    return pl.Series(name, array.astype(native, copy=False))


def _from_objects(name: str, values: Sequence[Any]) -> pl.Series:
    """Polars would force mixed values into the first one's type, so those go as text, cell by cell."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds not in ({int}, {float}, {str}):
        values = [_plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    timed = any(issubclass(kind, dt.datetime) for kind in kinds)
    zoned = {getattr(value, "tzinfo", None) is None for value in values if value is not None} if timed else set()
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        if kinds == {int, float} and all(abs(value) <= 2**53 for value in values if type(value) is int):
            return pl.Series(name, values, pl.Float64)
        alike = len(kinds) <= 1 and len(zoned) <= 1 and kinds != {list}
        if alike and (series := pl.Series(name, values)).dtype != pl.Object:
            return series
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)


def _plain(value: Any) -> Any:
    """A NumPy or tensor value as Python's own, and every kind of missing value as None."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return _plain(value[0]) if len(value) == 1 else list(value)
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value


def from_pandas(frame: Any, request: Request, place: str) -> pl.DataFrame:
    """Only the wanted columns are converted, since others may hold objects that Arrow refuses."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = []
    for name, i in request.resolve([*map(str, frame.columns), *map(str, levels)], place).items():
        column = frame.iloc[:, i] if i < frame.shape[1] else frame.index.get_level_values(levels[i - frame.shape[1]])
        columns.append(_from_pandas_column(name, column))
    return pl.DataFrame(columns)


def _from_pandas_column(name: str, column: Any) -> pl.Series:
    if column.dtype == np.float64:  # NaN is missing to us too, so no mask is needed
        return pl.Series(name, column.to_numpy())
    if column.dtype.name.startswith("period"):  # in Arrow, a bare count of periods
        column = column.array.to_timestamp()
    # Arrow, too, would force objects of several types into one.
    mixed = column.dtype == object and sys.modules["pandas"].api.types.infer_dtype(column) != "string"
    if not (mixed or column.dtype.name.startswith("interval")):
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            array = pa.array(column, from_pandas=True)
            if not isinstance(getattr(array.type, "value_type", None), pa.BaseExtensionType):  # bins from pandas.cut
                return from_arrow(pa.table([array], names=[name]), {name: 0}).to_series()
    return _from_objects(name, [v if not is_a(v, "pandas", "Interval") else str(v) for v in column.tolist()])


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the user has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))

"""Columns from Arrow, pandas, NumPy and plain Python, as Polars columns with their values intact."""

import contextlib
import datetime as dt
import itertools
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import polars as pl
import pyarrow as pa
lazy import pyarrow.compute as pc

from streammetrics.errors import InputError
from streammetrics.keys.values import in_own_order, ordered_key
from streammetrics.sources.arrays import as_array
from streammetrics.sources.batch import SMALL_ROWS
from streammetrics.sources.offsets import has_odd_offset, on_own_calendar

_TRIAL_ROWS = 256
_MISFITS = (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError)
Chooser = Callable[[Sequence[str]], dict[str, int]]  # from a table's names to the wanted ones and their places


def from_arrow(table: Any, columns: dict[str, int]) -> pl.DataFrame:
    table = table.select(list(columns.values())).rename_columns(list(columns))
    converted = {}
    for i, (name, kind) in enumerate(zip(columns, table.schema.types, strict=True)):
        if (column := _unknown_to_polars(name, kind, table.column(i))) is not None:
            converted[name] = column
    if converted:
        table = table.drop_columns(list(converted))
    if table.num_rows < SMALL_ROWS or isinstance(table, pa.RecordBatch):
        frame = pl.DataFrame(table)
    else:
        frame = cast(pl.DataFrame, pl.from_arrow(table, rechunk=False))  # a scoring thread joins chunks, if need be
    for i, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pl.Extension):
            frame.replace_column(i, _unwrapped(frame.to_series(i), dtype))
    if converted:
        return pl.DataFrame([converted[name] if name in converted else frame.get_column(name) for name in columns])
    return frame


def plain_series(name: str, array: Any) -> pl.Series:
    """Of a simple type, by Arrow's C interface. Given the array itself, Polars would import pyarrow.compute."""
    return pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__)).alias(name)


def parsed(name: str, texts: Any, kind: Any) -> pl.Series | None:
    """An Arrow array of texts as floats or times, or None if any is not one. Arrow is quicker at this than Polars."""
    batch = pa.RecordBatch.from_arrays([texts], [name])
    # A reader casts without importing pyarrow.compute. Each failure is slow, so the first rows go ahead on their own.
    reader = pa.RecordBatchReader.from_batches(batch.schema, [batch.slice(0, _TRIAL_ROWS), batch])
    try:
        _, whole = reader.cast(pa.schema([(name, kind)]))
    except pa.ArrowInvalid:
        return None
    return plain_series(name, whole.column(0))


def _unknown_to_polars(name: str, kind: Any, column: Any) -> pl.Series | None:
    """A column that Polars would refuse, or would strip of its meaning."""
    if has_odd_offset(kind):
        return on_own_calendar(name, column)
    if pa.types.is_decimal256(kind):
        return pl.Series(name, column.cast(pa.string()))
    if pa.types.is_run_end_encoded(kind):
        return _from_arrow_column(name, pc.run_end_decode(column))
    if pa.types.is_dictionary(kind) and kind.ordered and not isinstance(kind.value_type, pa.BaseExtensionType):
        return ordered_key(name, column)
    if isinstance(kind, pa.UuidType):
        return _uuid_text(pl.Series(name, column.cast(kind.storage_type)))
    return None


def _from_arrow_column(name: str, column: Any) -> pl.Series:
    return from_arrow(pa.table([column], names=[name]), {name: 0}).to_series()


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


def from_arrays(arrays: Mapping[Any, Any], choose: Chooser) -> pl.DataFrame:
    values = list(arrays.values())
    columns = [_series(name, values[i]) for name, i in choose(list(map(str, arrays))).items()]
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(f"{column.name!r} has {len(column):,}" for column in columns)
        raise InputError(f"The arrays differ in length: {lengths}.")
    return pl.DataFrame(columns)


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, list | tuple):
        return _from_objects(name, values)
    if is_a(values, "pandas", "Series") or is_a(values, "pandas", "Index"):
        return _from_pandas_column(name, values)
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow_column(name, values)
    if is_a(values, "pandas", "Categorical"):
        return _from_pandas_column(name, sys.modules["pandas"].Series(values))
    if isinstance(values, Mapping):  # one record's nested fields
        return _from_objects(name, [values])
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:  # NaN would turn integer keys into floats
        return _series(name, values.data).scatter(np.flatnonzero(np.ma.getmaskarray(values)), None)
    array = np.atleast_1d(as_array(values, name))
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace").astype(object)
    if array.dtype == object:
        return _from_objects(name, array.tolist())
    if array.dtype.kind in "cV":
        raise InputError(f"Column {name!r} holds {array.dtype}, which is not numeric.")
    if (
        array.dtype.kind in "Mm"
        and np.datetime_data(array.dtype)[0] not in ("ms", "us", "ns")
        and array.dtype != "M8[D]"
    ):
        array = array.astype(f"{array.dtype.kind}8[us]")  # Polars has no other units
    return pl.Series(name, array)


def _from_objects(name: str, values: Sequence[Any]) -> pl.Series:
    """Polars would force mixed values into the first one's type, so those go as text, cell by cell."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds not in ({int}, {float}, {str}):
        values = [_plain(value) for value in values]
        kinds = set(map(type, values)) - {type(None)}
    timed = any(issubclass(kind, dt.datetime) for kind in kinds)
    zoned = {getattr(value, "tzinfo", None) is None for value in values if value is not None} if timed else set()
    with contextlib.suppress(*_MISFITS):
        if kinds == {dict} or (timed and _in_one_fixed_zone(values)):  # Polars would lose later fields, or the zone
            return _from_arrow_column(name, pa.array(values))
        if kinds == {int, float} and all(abs(value) <= 2**53 for value in values if type(value) is int):
            return pl.Series(name, values, pl.Float64)
        alike = len(kinds) <= 1 and len(zoned) <= 1 and kinds != {list}
        if alike and (series := pl.Series(name, values)).dtype != pl.Object:
            return series
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)


def _in_one_fixed_zone(values: Sequence[Any]) -> bool:
    zones = [getattr(value, "tzinfo", None) for value in values if value is not None]
    return all(isinstance(zone, dt.timezone) and zone == zones[0] for zone in zones)


def _plain(value: Any) -> Any:
    """A NumPy or tensor value as Python's own, and every kind of missing value as None."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return _plain(value[0]) if len(value) == 1 else list(value)
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value


def from_pandas(frame: Any, choose: Chooser) -> pl.DataFrame:
    """Only the wanted columns are converted, since others may hold objects that Arrow refuses."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = []
    for name, i in choose([*map(str, frame.columns), *map(str, levels)]).items():
        column = frame.iloc[:, i] if i < frame.shape[1] else frame.index.get_level_values(levels[i - frame.shape[1]])
        columns.append(_from_pandas_column(name, column))
    return pl.DataFrame(columns)


def _from_pandas_column(name: str, column: Any) -> pl.Series:
    if column.dtype == np.float64:  # NaN is missing to us too, so no mask is needed
        return pl.Series(name, column.to_numpy())
    if column.dtype.name.startswith("period"):  # in Arrow, a bare count of periods
        column = column.array.to_timestamp()
    if column.dtype.name == "category":
        return _from_pandas_categorical(name, column.array)
    # Arrow, too, would force objects of several types into one.
    mixed = column.dtype == object and sys.modules["pandas"].api.types.infer_dtype(column) != "string"
    if not (mixed or column.dtype.name.startswith("interval")):
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            return _from_arrow_column(name, pa.array(column, from_pandas=True))
    return _from_objects(name, [str(v) if is_a(v, "pandas", "Interval") else v for v in column.tolist()])


def _from_pandas_categorical(name: str, column: Any) -> pl.Series:
    """Its categories may be of any type, such as the bins of pandas.cut."""
    categories = _from_pandas_column(name, column.categories)
    if column.ordered:
        categories = in_own_order(categories)
    elif categories.dtype == pl.String:
        categories = categories.cast(pl.Categorical)
    return categories.gather(pl.Series(pa.array(column.codes, mask=column.codes < 0)))


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the user has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))

"""How keys sort. Numbers held as text sort as numbers, before other text; nulls come last."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.keys.groups import Grouper
from streammetrics.keys.index import examples_of


def sort_order(keys: pl.DataFrame, descending: bool = False) -> pl.Series:
    """Row numbers in order. Equal keys keep theirs."""
    columns = [key for key in keys if key.null_count() < len(key)]
    if not columns:
        return pl.int_range(keys.height, eager=True)
    if len(columns) == 1:
        return _order_of(columns[0], descending)
    return pl.Series(np.lexsort([_ranks(key, descending) for key in reversed(columns)]), dtype=pl.Int64)


def _order_of(key: pl.Series, descending: bool) -> pl.Series:
    numbers = key.cast(pl.Float64, strict=False).fill_nan(None) if key.dtype == pl.String else None
    frame = pl.DataFrame({"number": numbers, "key": key} if numbers is not None and numbers.count() else {"key": key})
    order = pl.arg_sort_by(frame.columns, descending=descending, nulls_last=True, maintain_order=True)
    return frame.select(order).to_series().cast(pl.Int64)


def _ranks(key: pl.Series, descending: bool) -> NDArray[np.unsignedinteger]:
    """Beside other keys, values repeat, so only the distinct ones are compared. NumPy sorts narrow types by radix."""
    grouper = Grouper(1)
    numbers, count = grouper.number([key]), grouper.index.size
    ranks = np.empty(count, dtype=np.min_scalar_type(count))
    ranks[_order_of(key.gather(examples_of(numbers, count)), descending).to_numpy()] = np.arange(count)
    return ranks.take(numbers)

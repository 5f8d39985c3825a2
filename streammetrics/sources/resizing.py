"""Arrow batches of any size, as tables that are worth a batch's fixed cost and fit its memory."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from streammetrics.sources.batch import BATCH_ROWS, SMALL_ROWS, rows_that_fit


def resized(batches: Iterable[Any]) -> Iterator[Any]:
    held, rows = [], 0
    for batch in batches:
        step = min(BATCH_ROWS, rows_that_fit(batch.num_rows, sum(map(_values_in, batch.columns))))
        for start in range(0, batch.num_rows, step):
            held.append(batch.slice(start, step))
            rows += held[-1].num_rows
            if rows >= min(SMALL_ROWS, step):
                yield pa.Table.from_batches(held)
                held, rows = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _values_in(column: Any) -> int:
    if pa.types.is_struct(column.type):
        return sum(map(_values_in, column.flatten()))
    is_list = isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return max(len(column), _values_in(column.values)) if is_list else len(column)

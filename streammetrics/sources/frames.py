"""Tables that are already in Python: Polars, Arrow, pandas, DuckDB, and iterables of them."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streammetrics.errors import InputError, reason
from streammetrics.sources.batch import BATCH_ROWS, SMALL_ROWS, Batch
from streammetrics.sources.conversions import from_arrays, from_arrow, from_pandas, is_a
from streammetrics.sources.request import Request

LIBRARY_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError)

# Left alone, Polars reads ahead in proportion to its threads: 1.9 GB with 64.
_READ_AHEAD = (
    "POLARS_ROW_GROUP_PREFETCH_SIZE",
    "POLARS_CSV_CHUNK_PREFETCH_LIMIT",
    "POLARS_NDJSON_CHUNK_PREFETCH_LIMIT",
)


def read_frames(source: Any, request: Request, place: str) -> Iterator[Batch]:
    places, row = [place], 1
    try:
        for frame in _frames(source, request, place):
            yield Batch(frame, places, row)
            row += frame.height
    except LIBRARY_ERRORS as error:
        raise InputError(f"{place} cannot be read after {row - 1:,} rows: {reason(error)}.") from error


def _frames(source: Any, request: Request, place: str) -> Iterator[pl.DataFrame]:
    if isinstance(source, pl.DataFrame):
        yield _renamed(source, request.resolve(source.columns, place))
    elif isinstance(source, pl.LazyFrame):
        yield from _stream(source, request, place)
    elif isinstance(source, pa.RecordBatch | pa.Table):
        columns = request.resolve(source.schema.names, place)
        for start in range(0, source.num_rows, 4 * BATCH_ROWS):
            yield from_arrow(source.slice(start, 4 * BATCH_ROWS), columns)
    elif isinstance(source, Mapping):
        yield from_arrays(source, request, place)
    elif is_a(source, "pandas", "DataFrame"):
        yield from_pandas(source, request, place)
    elif is_a(source, "pyarrow.dataset", "Dataset"):
        names = [source.schema.names[i] for i in set(request.resolve(source.schema.names, place).values())]
        # With threads, Arrow reads ahead without bound.
        scanner = source.scanner(columns=names, use_threads=False, batch_readahead=1, fragment_readahead=1)
        yield from arrow_frames(scanner.to_batches(), request.resolve(names, place))
    elif hasattr(source, "__arrow_c_stream__") and not _is_array(source):
        reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
        yield from arrow_frames(reader, request.resolve(reader.schema.names, place))
    elif isinstance(source, Iterable) and not (isinstance(source, str | bytes) or _is_array(source)):
        for item in source:
            yield from _frames(item, request, place)
    else:
        raise InputError(
            f"A source cannot be or hold a {type(source).__name__}. "
            "Give paths, or tables from Polars, Arrow or pandas. "
            "Arrays go by keyword: y_true=..., y_pred=..."
        )


def _stream(plan: pl.LazyFrame, request: Request, place: str) -> Iterator[pl.DataFrame]:
    """Run a lazy plan batch by batch. The only caller of Polars' unstable `collect_batches`."""
    schema = plan.collect_schema()
    names, text = schema.names(), pl.Categorical(pl.Categories.random())
    columns, rows = [], None
    for name, i in request.resolve(names, place).items():
        # Inside the plan, the cast works on Parquet's dictionaries and not on every row.
        categorize = name in request.keys and schema[names[i]] == pl.String
        columns.append((pl.nth(i).cast(text) if categorize else pl.nth(i)).alias(name))
        rows = BATCH_ROWS // 2 if categorize else rows  # the cast would cut batches small
    with _bounded_read_ahead():
        batches = iter(plan.select(columns).collect_batches(chunk_size=rows, engine="streaming"))
        first = next(batches, None)
    if first is not None:
        yield first
        del first
        yield from batches


@contextlib.contextmanager
def _bounded_read_ahead() -> Iterator[None]:
    """Polars reads these variables as a scan starts. The user's own settings win."""
    ours = [name for name in _READ_AHEAD if name not in os.environ]
    os.environ.update(dict.fromkeys(ours, "2"))
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)


def arrow_frames(batches: Iterable[Any], columns: dict[str, int]) -> Iterator[pl.DataFrame]:
    """Arrow batches as frames of a useful size."""
    held, rows, own = [], 0, {name: i for i, name in enumerate(columns)}
    for batch in batches:
        for start in range(0, batch.num_rows, BATCH_ROWS):
            held.append(batch.slice(start, BATCH_ROWS).select(list(columns.values())))
            rows += held[-1].num_rows
            if rows >= SMALL_ROWS:
                yield from_arrow(pa.Table.from_batches(held), own)
                held, rows = [], 0
    if held:
        yield from_arrow(pa.Table.from_batches(held), own)


def _renamed(frame: pl.DataFrame, columns: dict[str, int]) -> pl.DataFrame:
    return pl.DataFrame([frame.to_series(i).alias(name) for name, i in columns.items()])


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | pl.Series | pa.ChunkedArray) or is_a(value, "pandas", "Series")

"""Tables that are already in Python: Polars, Arrow, pandas, DuckDB, and iterables of them."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streammetrics.errors import InputError, reason
from streammetrics.sources.batch import BATCH_ROWS, Batch, Piece
from streammetrics.sources.conversions import Chooser, from_arrays, from_arrow, from_pandas, is_a
from streammetrics.sources.fields import choose_columns, with_fields
from streammetrics.sources.places import Places
from streammetrics.sources.request import Request
from streammetrics.sources.resizing import resized
from streammetrics.sources.text.read_ahead import read_ahead

LIBRARY_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError)

# Left alone, Polars reads ahead in proportion to its threads: 1.9 GB with 64.
_READ_AHEAD = (
    "POLARS_ROW_GROUP_PREFETCH_SIZE",
    "POLARS_CSV_CHUNK_PREFETCH_LIMIT",
    "POLARS_NDJSON_CHUNK_PREFETCH_LIMIT",
)


def read_frames(source: Any, request: Request, place: str) -> Iterator[Batch]:
    """A later row may show how to read a cell such as 01/03/2024, so a table is read again, and a stream ahead."""

    def reread(_file: int, columns: tuple[str, ...]) -> list[Piece]:
        return [read_frames(source, Request(columns, optional=frozenset(columns)), place)]

    if is_in_memory(source) or isinstance(source, pl.LazyFrame) or is_a(source, "pyarrow.dataset", "Dataset"):
        return _batches(source, request, Places([place], reread))
    return read_ahead(_batches(source, request, Places([place])), request)


def is_in_memory(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return all(map(is_in_memory, source))
    return isinstance(source, pl.DataFrame | pa.Table | pa.RecordBatch | Mapping) or is_a(source, "pandas", "DataFrame")


def _batches(source: Any, request: Request, places: Places) -> Iterator[Batch]:
    place, row = places[0], 1
    try:
        for frame in _frames(source, request, place):
            yield Batch(frame, places, row)
            row += frame.height
    except LIBRARY_ERRORS as error:
        raise InputError(f"{place} cannot be read after {row - 1:,} rows: {reason(error)}.") from error


def _frames(source: Any, request: Request, place: str, may_refill: bool = False) -> Iterator[pl.DataFrame]:
    """Rows wait for a thread while later ones are read, so they are copied if their maker may refill its buffers."""
    tables = _tables(source, functools.partial(choose_columns, request, place), request.keys)
    if tables is not None:
        for table in tables:
            frame = with_fields(table, request, place)
            yield from map(copied, frame.iter_slices(BATCH_ROWS)) if may_refill else [frame]
    elif isinstance(source, Iterable) and not (isinstance(source, str | bytes) or _is_array(source)):
        may_refill = may_refill or not isinstance(source, list | tuple)
        for schema, items in itertools.groupby(source, _schema_of_batch):
            if schema is None:
                yield from (*_frames(item, request, place, may_refill) for item in items)
            else:
                frames = _copied_frames(items, schema, choose_columns(request, place, schema.names))
                yield from (with_fields(frame, request, place) for frame in frames)
    else:
        raise InputError(
            f"A source cannot be or hold a {type(source).__name__}. "
            "Give paths, or tables from Polars, Arrow or pandas. "
            "Arrays go by keyword: y_true=..., y_pred=..."
        )


def _tables(source: Any, choose: Chooser, keys: frozenset[str]) -> Iterable[pl.DataFrame] | None:
    """The wanted columns of one table, or None if the source is no table."""
    if isinstance(source, pl.DataFrame):
        return [pl.DataFrame([source.to_series(i).alias(name) for name, i in choose(source.columns).items()])]
    if isinstance(source, pl.LazyFrame):
        return _stream(source, choose, keys)
    if isinstance(source, pa.RecordBatch | pa.Table):
        columns, rows = choose(source.schema.names), 4 * BATCH_ROWS
        return (from_arrow(source.slice(start, rows), columns) for start in range(0, source.num_rows, rows))
    if isinstance(source, Mapping):
        return [from_arrays(source, choose)]
    if is_a(source, "pandas", "DataFrame"):
        return [from_pandas(source, choose)]
    if is_a(source, "pyarrow.dataset", "Dataset"):
        names = [source.schema.names[i] for i in set(choose(source.schema.names).values())]
        # With threads, Arrow reads ahead without bound.
        scanner = source.scanner(columns=names, use_threads=False, batch_readahead=1, fragment_readahead=1)
        return _arrow_frames(scanner.to_batches(), choose(names))
    if hasattr(source, "__arrow_c_stream__") and not _is_array(source):
        reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
        return _copied_frames(reader, reader.schema, choose(reader.schema.names))
    return None


def _schema_of_batch(item: Any) -> Any:
    return item.schema if isinstance(item, pa.RecordBatch) else None


def _copied_frames(batches: Iterable[Any], schema: Any, columns: dict[str, int]) -> Iterator[pl.DataFrame]:
    """From Arrow batches whose maker may refill their buffers. Arrow copies plain values, and so spares calls."""
    fields = [schema.field(i) for i in columns.values()]
    if not all(pa.types.is_primitive(field.type) and not field.metadata for field in fields):
        return (copied(frame) for batch in batches for frame in _arrow_frames([batch], columns))
    parts = (batch.slice(start, BATCH_ROWS) for batch in batches for start in range(0, batch.num_rows, BATCH_ROWS))
    copies = (pa.concat_batches([part.select(list(columns.values()))]) for part in parts)
    return _arrow_frames(copies, {name: i for i, name in enumerate(columns)})


def copied(frame: pl.DataFrame) -> pl.DataFrame:
    """Polars has no deep copy, but joining two chunks makes one, except of the bytes of long texts."""
    joined = pl.concat([frame, frame.head(1)], rechunk=True).head(frame.height)
    for i, kind in enumerate(joined.dtypes):
        if kind == pl.String:
            joined.replace_column(i, joined.to_series(i) + "")
    return joined


def _stream(plan: pl.LazyFrame, choose: Chooser, keys: frozenset[str]) -> Iterator[pl.DataFrame]:
    """Run a lazy plan batch by batch. The only caller of Polars' unstable `collect_batches`."""
    schema = plan.collect_schema()
    names, text = schema.names(), pl.Categorical(pl.Categories.random())
    columns, rows = [], None
    for name, i in choose(names).items():
        # Inside the plan, the cast works on Parquet's dictionaries and not on every row.
        categorize = name in keys and schema[names[i]] == pl.String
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


def _arrow_frames(batches: Iterable[Any], columns: dict[str, int]) -> Iterator[pl.DataFrame]:
    wanted = (batch.select(list(columns.values())) for batch in batches)
    return (from_arrow(table, {name: i for i, name in enumerate(columns)}) for table in resized(wanted))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | pl.Series | pa.ChunkedArray) or is_a(value, "pandas", "Series")

"""The columns of Parquet and Arrow files, as frames.

Python values become columns through Polars, never `pa.array` or `pa.scalar`, whose first use imports pandas.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from streammetrics.sources.batch import ROW_BITS, SMALL_ROWS, Batch
from streammetrics.sources.conversions import from_arrow, plain_series, with_codes_checked
from streammetrics.sources.files import File
from streammetrics.sources.frames import LIBRARY_ERRORS, read_frames
from streammetrics.sources.projection import Projection, is_text
from streammetrics.sources.request import Request


class Span(NamedTuple):
    """Consecutive rows of a file, which count from 0."""

    number: int
    file: File
    start: int
    rows: int


class FrameMaker:
    """Text keys that come as dictionary codes stay codes, of one categorical for all files and threads."""

    def __init__(self, request: Request) -> None:
        self._keys = request.keys
        self._text = pl.Categorical(pl.Categories.random())
        # By thread and key: the last dictionary, as it was read and as it was coded.
        self._latest: dict[tuple[int, str], tuple[Any, pl.Series]] = {}

    def of(
        self,
        projection: Projection,
        read: Any,
        spans: Sequence[Span],
        constants: Mapping[str, pl.Series] = {},
        left_out: Collection[str] = (),
    ) -> pl.DataFrame:
        """The requested columns, for rows that were read from these spans. `constants` have one value, and were not."""
        origins = {name: origin for name, origin in projection.origins.items() if name not in left_out}
        stored = [name for name, origin in origins.items() if origin.path and name not in constants]
        try:
            columns = self._converted(projection, read, [name for name in stored if name not in projection.plain])
            for name, origin in origins.items():
                if name in constants:
                    columns.append(self._repeated(constants[name], spans))
                elif origin.numbering is not None:
                    columns.append(_numbered(name, origin.numbering, spans))
                elif origin.path is None:
                    logged = pa.chunked_array([projection.logged(name, span.file) for span in spans])
                    columns.append(self._repeated(series_of(name, logged), spans))
            if not (plain := {name: projection.plain[name] for name in stored if name in projection.plain}):
                return pl.DataFrame(columns) if columns else pl.DataFrame(height=read.num_rows)
            frame = pl.DataFrame(read.select(list(plain.values())).rename_columns(list(plain)))
            return frame.hstack(columns) if columns else frame
        except LIBRARY_ERRORS as error:
            raise spans[0].file.unreadable(error) from None

    def column(self, projection: Projection, read: Any, span: Span, name: str) -> pl.Series:
        """A requested column, from a table in which it alone was read."""
        if read.num_rows != span.rows:
            raise span.file.unreadable(ValueError(f"a column does not have its row group's {span.rows:,} rows"))
        if name in projection.plain and read.column(0).num_chunks == 1:
            return plain_series(name, read.column(0).chunk(0))
        return self.of(projection, read, [span], left_out=projection.origins.keys() - {name}).to_series()

    def _converted(self, projection: Projection, read: Any, names: Sequence[str]) -> list[pl.Series]:
        if not names:
            return []
        table = projection.stored_columns(read, names)
        coded = [field.name for field in table.schema if field.name in self._keys and _is_coded_text(field)]
        columns = [self._categorical(name, table[name]) for name in coded]
        if others := {name: i for i, name in enumerate(names) if name not in coded}:
            with_codes_checked(table.select(list(others)))
            columns += from_arrow(table, others).get_columns()
        return columns

    def _repeated(self, values: pl.Series, spans: Sequence[Span]) -> pl.Series:
        """From one value for each span."""
        if values.name in self._keys and values.dtype == pl.String:
            values = values.cast(self._text)
        if len(spans) == 1:
            return values.new_from_index(0, spans[0].rows)
        return values[np.repeat(np.arange(len(spans), dtype=np.uint32), [span.rows for span in spans])]

    def _categorical(self, name: str, column: Any) -> pl.Series:
        """Only the dictionary's texts are hashed. The rows' codes are looked up, which also checks their range."""
        if column.num_chunks > 1 and len(column) >= column.num_chunks * SMALL_ROWS:
            return pl.concat(self._categorical(name, pa.chunked_array([chunk])) for chunk in column.chunks)
        if column.num_chunks == 1:
            column = column.chunk(0)
        else:
            column.validate(full=True)  # joining dictionaries trusts their codes
            column = column.combine_chunks()
        dictionary, slot = column.dictionary, (threading.get_ident(), name)
        if slot not in self._latest or not self._latest[slot][0].equals(dictionary):
            self._latest[slot] = dictionary, plain_series(name, dictionary).cast(self._text)
        # Unsigned, since Polars would count a negative code from the end.
        codes = column.indices
        codes = codes.view(pa.uint32()) if codes.type == pa.int32() else codes.cast(pa.uint32())
        return self._latest[slot][1][plain_series(name, codes)]


def series_of(name: str, values: Any) -> pl.Series:
    """From an Arrow array. Polars' own constructor would import pyarrow.compute, which takes 40 ms."""
    return from_arrow(pa.Table.from_arrays([values], [name]), {name: 0}).to_series()


def _numbered(name: str, numbering: range, spans: Sequence[Span]) -> pl.Series:
    ranges = [numbering[span.start : span.start + span.rows] for span in spans]
    return pl.Series(name, np.concatenate([np.arange(each.start, each.stop, each.step) for each in ranges]))


def _is_coded_text(field: Any) -> bool:
    """Not if it has an order of its own."""
    kind = field.type
    return bool(pa.types.is_dictionary(kind) and is_text(kind.value_type) and not (kind.ordered or field.metadata))


def read_with_polars(
    scan: Callable[..., pl.LazyFrame], number: int, file: File, places: Sequence[str], request: Request
) -> Iterator[Batch]:
    """For a file that pyarrow will not open, since a column has a type that only Polars knows, such as Int128."""
    position = (number << ROW_BITS) + 1
    with file.on_disk() as path:
        for batch in read_frames(scan(path, glob=False, hive_partitioning=False), request, file.place):
            yield replace(batch, places=places, origin=position)
            position += batch.frame.height

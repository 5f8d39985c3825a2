"""The columns of Parquet and Arrow files, as frames."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from streammetrics.sources.batch import ROW_BITS, Batch
from streammetrics.sources.conversions import from_arrow, with_codes_checked
from streammetrics.sources.files import File
from streammetrics.sources.frames import LIBRARY_ERRORS, read_frames
from streammetrics.sources.projection import is_text
from streammetrics.sources.request import Request


class FrameMaker:
    """Text keys that come as dictionary codes stay codes, of one categorical for all files and threads."""

    def __init__(self, request: Request) -> None:
        self._keys = request.keys
        self._text = pl.Categorical(pl.Categories.random())
        # By thread and key: the last dictionary, as it was read and as it was coded.
        self._latest: dict[tuple[int, str], tuple[Any, pl.Series]] = {}

    def of(self, table: Any, rows: int, file: File) -> pl.DataFrame:
        """`rows` matters if the table has no columns."""
        coded = [field.name for field in table.schema if field.name in self._keys and _is_coded_text(field)]
        plain = table.drop_columns(coded) if coded else table
        try:
            frame = pl.DataFrame(height=rows)
            if plain.num_columns:
                frame = from_arrow(with_codes_checked(plain), {name: i for i, name in enumerate(plain.column_names)})
            return frame.hstack([self._categorical(name, table[name]) for name in coded]) if coded else frame
        except LIBRARY_ERRORS as error:
            raise file.unreadable(error) from None

    def _categorical(self, name: str, column: Any) -> pl.Series:
        """Only the dictionary's texts are hashed. The rows' codes are looked up, which also checks their range."""
        if column.num_chunks == 1:
            column = column.chunk(0)
        else:
            column.validate(full=True)  # joining dictionaries trusts their codes
            column = column.combine_chunks()
        dictionary, slot = column.dictionary, (threading.get_ident(), name)
        if slot not in self._latest or not self._latest[slot][0].equals(dictionary):
            self._latest[slot] = dictionary, pl.Series(name, dictionary).cast(self._text)
        # Unsigned, since Polars would count a negative code from the end.
        codes = column.indices
        codes = codes.view(pa.uint32()) if codes.type == pa.int32() else codes.cast(pa.uint32())
        return self._latest[slot][1][pl.Series(codes)]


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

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

    def of(self, columns: dict[str, Any], rows: int, file: File) -> pl.DataFrame:
        """From Arrow arrays, by the names that they are to have."""
        if not columns:
            return pl.DataFrame(height=rows)
        coded = [name for name in self._keys if name in columns and _is_coded_text(columns[name].type)]
        plain = {name: column for name, column in columns.items() if name not in coded}
        try:
            series = {name: self._categorical(name, columns[name]) for name in coded}
            if plain:
                frame = from_arrow(with_codes_checked(pa.table(plain)), {name: i for i, name in enumerate(plain)})
                if not coded:
                    return frame
                series |= {column.name: column for column in frame}
        except LIBRARY_ERRORS as error:
            raise file.unreadable(error) from None
        return pl.DataFrame([series[name] for name in columns])

    def _categorical(self, name: str, column: Any) -> pl.Series:
        """Only the dictionary's texts are hashed. The rows' codes are looked up, which also checks their range."""
        if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
            column = column.chunk(0)
        elif isinstance(column, pa.ChunkedArray):
            column.validate(full=True)  # joining dictionaries trusts their codes
            column = column.combine_chunks()
        dictionary, slot = column.dictionary, (threading.get_ident(), name)
        if slot not in self._latest or not self._latest[slot][0].equals(dictionary):
            self._latest[slot] = dictionary, pl.Series(name, dictionary).cast(self._text)
        # Unsigned, since Polars would count a negative code from the end.
        codes = column.indices
        codes = codes.view(pa.uint32()) if codes.type == pa.int32() else codes.cast(pa.uint32())
        return self._latest[slot][1][pl.Series(codes)]


def _is_coded_text(kind: Any) -> bool:
    return bool(pa.types.is_dictionary(kind) and is_text(kind.value_type) and not kind.ordered)


def read_with_polars(
    scan: Callable[..., pl.LazyFrame], number: int, file: File, places: Sequence[str], request: Request
) -> Iterator[Batch]:
    """For a file that pyarrow will not open, since a column has a type that only Polars knows, such as Int128."""
    position = (number << ROW_BITS) + 1
    with file.on_disk() as path:
        for batch in read_frames(scan(path, glob=False, hive_partitioning=False), request, file.place):
            yield replace(batch, places=places, origin=position)
            position += batch.frame.height

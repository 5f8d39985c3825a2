"""The columns of Parquet and Arrow files, as frames."""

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
        self._latest: dict[str, tuple[Any, pl.Series]] = {}  # each key's dictionary, as read and as coded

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
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        dictionary = column.dictionary
        known = self._latest.get(name)
        if known is None or not known[0].equals(dictionary):
            known = self._latest[name] = dictionary, pl.Series(name, dictionary).cast(self._text)
        codes = column.indices
        # Polars would count a negative code from the end.
        return known[1].gather(
            pl.Series(codes.view(pa.uint32()) if codes.type == pa.int32() else codes.cast(pa.uint32()))
        )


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

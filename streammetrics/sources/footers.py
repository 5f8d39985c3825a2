"""A Parquet file's footer: its schema, its row groups, and what their statistics say."""

import base64
import contextlib
import datetime as dt
import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow._parquet import ParquetReader  # pyarrow.parquet would add 14 ms to start-up, for object stores' clients

from streammetrics.errors import InputError, Place, reason
from streammetrics.sources.files import File
from streammetrics.sources.projection import Path, fields_of, is_text

# Bytes up to which a file is read whole. They are also what one request to an object store asks for.
SMALL_FILE, SMALL_OBJECT = 1 << 19, 1 << 23
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Footer(NamedTuple):
    number: int
    file: File
    reader: Any  # None if pyarrow lacks one of its types. Only a small file's can still read rows.
    counts: list[int]  # of the rows in each row group
    content: Any = None  # of a small file

    def groups(self) -> range:
        return self.file.row_groups or range(len(self.counts))

    @contextlib.contextmanager
    def opened(self, dictionaries: Sequence[int]) -> Iterator[Any]:
        """A reader for one thread, which leaves these leaf columns as dictionary codes."""
        file = self.file
        with file.blamed(), file.open() if self.content is None else pa.BufferReader(self.content) as source:
            buffer_size = SMALL_OBJECT if file.filesystem else 1 << 14
            yield _reader(source, metadata=self.reader.metadata, buffer_size=buffer_size, read_dictionary=dictionaries)

    def read_whole(self, leaves: Sequence[int], dictionaries: Sequence[int]) -> Any:
        """Some leaf columns of a small file, as a table."""
        try:
            reader, rows = self.reader, sum(self.counts)
            if dictionaries:
                reader = _reader(pa.BufferReader(self.content), metadata=reader.metadata, read_dictionary=dictionaries)
            table = reader.read_all(leaves, use_threads=False)
            if table.num_rows != rows:
                raise ValueError(f"a column does not have the file's {rows:,} rows")
            return table
        except (pa.ArrowException, OSError, ValueError) as error:
            raise self.file.unreadable(error) from None

    def schema(self) -> Any:
        """INT96 times are instants, which Spark writes in UTC, unless their writer left Arrow types that say more."""
        schema, metadata = self.reader.schema_arrow, self.reader.metadata
        leaves = metadata.schema
        paths = [path for i, path in enumerate(self.reader.column_paths) if leaves.column(i).physical_type == "INT96"]
        if not paths:
            return schema
        written = (metadata.metadata or {}).get(b"ARROW:schema")
        declared = dict(fields_of(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))))) if written else {}
        zones = {
            path: getattr(declared[path].type, "tz", None) if path in declared else "UTC" for path in map(tuple, paths)
        }
        return pa.schema(_zoned(schema, zones), schema.metadata)


def _zoned(fields: Sequence[Any], zones: dict[Path, str | None], above: Path = ()) -> Iterator[Any]:
    for field in fields:
        path = (*above, field.name)
        if pa.types.is_struct(field.type):
            yield field.with_type(pa.struct(list(_zoned(field.type, zones, path))))
        else:
            yield field.with_type(pa.timestamp("us", zones[path])) if path in zones else field


def is_small(file: File) -> bool:
    return file.row_groups is None and (file.size or 0) <= (SMALL_OBJECT if file.filesystem else SMALL_FILE)


def read_footer(number: int, file: File) -> Footer:
    return _footer(number, file, _content(file) if is_small(file) else None)


def read_small_footers(files: Sequence[tuple[int, File]]) -> Iterator[Footer]:
    """Each step is taken for all the files before the next, so that its code stays in the processor's cache."""
    contents = [_content(file) for _, file in files]
    yield from [_footer(*item, content) for item, content in zip(files, contents, strict=True)]


def _footer(number: int, file: File, content: Any) -> Footer:
    try:
        if content is None:
            with file.open() as source:
                reader = _reader(source)
        else:
            reader = _reader(pa.BufferReader(content))
        metadata = reader.metadata
        counts = [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
        if sum(counts) != metadata.num_rows:
            raise ValueError(f"it claims {metadata.num_rows:,} rows, and its row groups {sum(counts):,}")
        return Footer(number, file, reader, counts, content)
    except pa.ArrowNotImplementedError:
        return Footer(number, file, None, [])
    except (pa.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None) or (file.filesystem and isinstance(error, OSError)):
            raise file.unreadable(error) from None
        cause = "it has zero bytes" if file.size == 0 else reason(error)
        raise InputError(
            f"{file.name} is not a whole Parquet file: it is truncated, damaged or still being written ({cause}).",
            Place(file.place),
        ) from None


def _content(file: File) -> Any:
    """Python opens a local file in half the time that pyarrow takes."""
    if file.size is None:
        message = "Parquet cannot be read from a pipe, since its index is at its end. Give the file's path."
        raise InputError(message, Place(file.place))
    with file.blamed(), file.open() if file.filesystem else io.FileIO(file.location) as source:
        return pa.py_buffer(source.read(file.size))


def _reader(source: Any, **options: Any) -> Any:
    reader = ParquetReader()
    reader.open(
        source,
        pre_buffer=False,  # without this and a buffer size, pyarrow holds a whole row group
        page_checksum_verification=True,
        arrow_extensions_enabled=True,  # or a UUID would be mere bytes
        coerce_int96_timestamp_unit="us",  # Spark's times; in nanoseconds the year 9999 would wrap round
        **options,
    )
    return reader


class Extent(NamedTuple):
    """Of a column in a row group. Both ends are None if all its values are null, and NaN is not counted."""

    low: Any
    high: Any
    has_nulls: bool


def extent_of(chunk: Any, kind: Any) -> Extent | None:
    """None unless the statistics of this column chunk speak of the values that it is read as, of this Arrow type."""
    statistics = chunk.statistics
    if statistics is None or chunk.physical_type == "INT96":
        return None
    if not statistics.has_min_max:
        return Extent(None, None, True) if statistics.null_count == chunk.num_values else None
    has_nulls = statistics.null_count != 0  # it is None if it is not known
    kind = kind.value_type if pa.types.is_dictionary(kind) and not kind.ordered else kind
    # Text that was cut short may end inside a character, and a time may lie outside Python's years.
    with contextlib.suppress(ValueError, OverflowError):
        if pa.types.is_timestamp(kind):
            return Extent(_time(statistics.min_raw, kind), _time(statistics.max_raw, kind), has_nulls)
        plain = kind in (pa.float32(), pa.float64(), pa.bool_(), pa.date32())
        if plain or pa.types.is_integer(kind) or pa.types.is_decimal128(kind) or is_text(kind):
            return Extent(statistics.min, statistics.max, has_nulls)
    return None


def _time(ticks: int, kind: Any) -> dt.datetime:
    """pyarrow's own conversion would import pandas for nanoseconds."""
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC if kind.tz else None)
    return epoch + dt.timedelta(microseconds=ticks * 10**6 // _TICKS_PER_SECOND[kind.unit])

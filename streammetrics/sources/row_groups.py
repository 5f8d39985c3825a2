"""What needs decoding in a Parquet file: which leaf columns, and of which row groups."""

from collections.abc import Collection
from typing import Any

import polars as pl
import pyarrow as pa

from streammetrics.errors import InputError
from streammetrics.sources.batch import Batch
from streammetrics.sources.columnar import series_of
from streammetrics.sources.footers import Extent, Footer, extent_of
from streammetrics.sources.projection import Projection, is_text
from streammetrics.sources.request import Request
lazy from streammetrics.sources.sql import Bounds  # a scan without `where` is spared SQL's imports

# The rows and values of a group, which must all be seen before its times can be left unread.
_MOST_ROWS_HELD, _MOST_VALUES_HELD = 1 << 20, 1 << 23


class Selector:
    """For the files of one schema."""

    def __init__(self, footer: Footer, request: Request) -> None:
        self._request, self._table = request, footer.file.table
        self._leaf_schema, self._arrow_schema = footer.reader.metadata.schema, footer.reader.schema_arrow
        self._rows = sum(footer.counts)
        try:
            self.projection = Projection(footer.schema(), self._rows, footer.file, request)
            self._annotations = footer.reader.metadata.metadata, footer.reader.column_paths
        except (UnicodeError, pa.ArrowException) as error:
            raise footer.file.unreadable(error) from None
        # A nested column is stored as several leaves.
        paths = [tuple(path) for path in footer.reader.column_paths]
        self.leaves_of = {
            name: [i for i, path in enumerate(paths) if path[: len(origin.path)] == origin.path]
            for name, origin in self.projection.origins.items()
            if origin.path
        }
        self.all_leaves = self.leaves(left_out=())
        self._in_lists = [leaf for leaf in self.all_leaves if self._leaf_schema.column(leaf).max_repetition_level]
        plain = {stored for name, stored in self.projection.plain.items() if name in request.numbers}
        self.floats = [name for name in plain if self._arrow_schema.field(name).type in (pa.float32(), pa.float64())]
        in_lists = {name for name, leaves in self.leaves_of.items() if set(leaves) & set(self._in_lists)}
        self.postponable = request.postponable.intersection(self.leaves_of) - in_lists
        self._keys = [name for name in self.leaves_of if name in request.keys]
        self._text_keys = [
            self.leaves_of[name][0] for name in self._keys if is_text(self.projection.origins[name].kind)
        ]

    def suits(self, footer: Footer) -> bool:
        """The leaves alone lack time zones and the names of lists, and the Arrow schema hides INT96."""
        reader, metadata = footer.reader, footer.reader.metadata
        if footer.file.table is not self._table or not metadata.schema.equals(self._leaf_schema):
            return False
        if self.projection.is_numbered and metadata.num_rows != self._rows:
            return False
        if (metadata.metadata, reader.column_paths) == self._annotations:
            return True
        # pandas notes each file's length, which mostly changes nothing.
        matters = self._table or self.projection.is_numbered
        return not matters and bool(reader.schema_arrow.equals(self._arrow_schema))

    def leaves(self, left_out: Collection[str]) -> list[int]:
        return sorted({*leaves for name, leaves in self.leaves_of.items() if name not in left_out})

    def values(self, footer: Footer, group: int) -> int:
        """How many a row group has in the wanted columns, counting each element of a list."""
        if not self._in_lists:
            return footer.counts[group] * len(self.all_leaves)
        in_lists = sum(footer.reader.metadata.row_group(group).column(leaf).num_values for leaf in self._in_lists)
        return int(in_lists + footer.counts[group] * (len(self.all_leaves) - len(self._in_lists)))

    def dictionaries(self, footer: Footer, group: int) -> list[int]:
        """The leaves of keys that are best left coded. Text that is not takes five bytes a value at the least."""
        if not self._text_keys:
            return []
        chunks = footer.reader.metadata.row_group(group)
        return [leaf for leaf in self._text_keys if chunks.column(leaf).total_uncompressed_size < 5 * chunks.num_rows]

    def may_keep(self, bounds: dict[str, Any]) -> bool:
        """False if no row within these bounds can pass `where`."""
        return self._request.where is None or self._request.where.may_keep(bounds)

    def keeps_all(self, bounds: dict[str, Any]) -> bool:
        return self._request.keeps_all(bounds)

    def bounds(self, footer: Footer, group: int) -> dict[str, Any]:
        """What the row group's statistics and the file's partitions show of the columns that `where` reads."""
        if (where := self._request.where) is None:
            return {}
        bounds: dict[str, Any] = {}
        partitions = footer.file.partitions
        in_folders = self._request.find(keys := list(partitions)) if partitions else {}
        for name in where.columns:
            origin = self.projection.origins.get(name)
            if origin is None and name in in_folders:
                bounds[name] = partitions[keys[in_folders[name][0]]]
            elif origin and origin.path and (known := self._extent(footer, group, name)):
                bounds[name] = Bounds(*known)
            elif origin and origin.column and not origin.path and not isinstance(origin.kind, pa.BaseExtensionType):
                value = self.projection.logged(name, footer.file)[0].as_py()
                bounds[name] = Bounds(value, value, value is None)
        return bounds

    def constants(self, footer: Footer, group: int) -> dict[str, pl.Series]:
        """The columns of a row group for which one value will do, so that they need no decoding."""
        constants = self._sole_bucket(footer, group)
        for name in self._keys:
            kind = self.projection.origins[name].kind
            # The statistics of floats leave out NaN, and we round those of times.
            is_exact = is_text(kind) or pa.types.is_integer(kind) or kind in (pa.date32(), pa.bool_())
            known = self._extent(footer, group, name) if is_exact else None
            if known and known.low == known.high and not known.has_nulls:
                constants[name] = pl.Series(name, [known.low], series_of(name, pa.nulls(0, kind)).dtype)
        return constants

    def _sole_bucket(self, footer: Footer, group: int) -> dict[str, pl.Series]:
        """A row group's latest time, by its column, if that can stand for all its times while no number is missing."""
        clock, rows = self._request.clock, footer.counts[group]
        if clock is None or footer.file.deleted or rows > _MOST_ROWS_HELD:
            return {}
        if self.values(footer, group) > _MOST_VALUES_HELD:
            return {}
        [time] = self._request.times
        origins = self.projection.origins
        if not all(name in origins and len(origins[name].path or ()) == 1 for name in (time, *self._request.numbers)):
            return {}
        kind = origins[time].kind
        numbers = [origins[name].kind for name in self._request.numbers]
        if not (
            pa.types.is_timestamp(kind) and all(pa.types.is_floating(n) or pa.types.is_integer(n) for n in numbers)
        ):
            return {}
        known = self._extent(footer, group, time)
        if known is None or known.has_nulls:
            return {}
        if (known.high - known.low).total_seconds() > 2 * clock.every.seconds:  # so no calendar need be consulted
            return {}
        statistics = footer.reader.metadata.row_group(group).column(self.leaves_of[time][0]).statistics
        ends = series_of(time, pl.Series([statistics.min_raw, statistics.max_raw]).to_arrow().view(kind))
        try:
            first, last = clock.buckets(Batch(ends.to_frame(), [footer.file.place], 1), ends).to_physical()
        except InputError:  # the rows will raise it again, and locate it
            return {}
        return {time: ends.tail(1)} if first == last else {}

    def _extent(self, footer: Footer, group: int, name: str) -> Extent | None:
        origin = self.projection.origins[name]
        assert origin.path
        stored = self.projection.stored[origin.path].type
        if stored != origin.kind or pa.types.is_nested(stored) or self.projection.annotation(name):
            return None
        return extent_of(footer.reader.metadata.row_group(group).column(self.leaves_of[name][0]), stored)

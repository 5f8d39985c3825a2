"""What needs decoding in a Parquet file: which leaf columns, and of which row groups."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from streammetrics.sources.footers import Footer, bounds_of
from streammetrics.sources.projection import Projection, is_text
from streammetrics.sources.request import Request
from streammetrics.sources.sql import Bounds


class Selector:
    """For the files of one schema."""

    def __init__(self, footer: Footer, request: Request) -> None:
        self._request, self._table = request, footer.file.table
        self._leaf_schema, self._arrow_schema = footer.reader.metadata.schema, footer.reader.schema_arrow
        with footer.file.blamed():
            self.projection = Projection(footer.schema(), sum(footer.counts), footer.file, request)
        self._rows = sum(footer.counts)
        # A nested column is stored as several leaves.
        paths = [tuple(path) for path in footer.reader.column_paths]
        self._leaves = {
            name: [i for i, path in enumerate(paths) if path[: len(origin.path)] == origin.path]
            for name, origin in self.projection.origins.items()
            if origin.path
        }
        self._all_leaves = sorted({leaf for leaves in self._leaves.values() for leaf in leaves})
        self._keys = [name for name in self._leaves if name in request.keys]

    def suits(self, footer: Footer) -> bool:
        """The leaves alone lack time zones and the names of lists, and the Arrow schema hides INT96."""
        reader, exactly = footer.reader, self.projection.rests_on_metadata
        return bool(
            footer.file.table is self._table
            and reader.metadata.schema.equals(self._leaf_schema)
            and reader.schema_arrow.equals(self._arrow_schema, check_metadata=exactly)
            and (self._table or not exactly or sum(footer.counts) == self._rows)
        )

    def leaves(self, left_out: Collection[str] = ()) -> list[int]:
        if not left_out:
            return self._all_leaves
        return sorted({leaf for name, leaves in self._leaves.items() if name not in left_out for leaf in leaves})

    def dictionaries(self, footer: Footer, group: int) -> list[int]:
        """The leaves of keys that are best left coded. Text that is not takes five bytes a value at the least."""
        chunks = footer.reader.metadata.row_group(group)
        texts = [self._leaves[name][0] for name in self._keys if is_text(self.projection.origins[name].kind)]
        return [leaf for leaf in texts if chunks.column(leaf).total_uncompressed_size < 5 * chunks.num_rows]

    def may_keep(self, footer: Footer, group: int) -> bool:
        """False if the row group's statistics and the file's partitions show that no row can pass `where`."""
        if (where := self._request.where) is None:
            return True
        bounds: dict[str, Any] = {}
        partitions = footer.file.partitions
        in_folders = self._request.find(keys := list(partitions)) if partitions else {}
        for name in where.columns:
            origin = self.projection.origins.get(name)
            if origin is None and name in in_folders:
                bounds[name] = partitions[keys[in_folders[name][0]]]
            elif origin and origin.path and (known := self._bounds(footer, group, name)):
                bounds[name] = known
            elif origin and origin.column and not origin.path and not isinstance(origin.kind, pa.BaseExtensionType):
                value = self.projection.logged(name, footer.file).as_py()
                bounds[name] = Bounds(value, value, value is None)
        return where.may_keep(bounds)

    def constants(self, footer: Footer, group: int) -> dict[str, Any]:
        """The keys that have one value throughout a row group, as Arrow scalars."""
        constants = {}
        for name in self._keys:
            kind = self.projection.origins[name].kind
            # The statistics of floats leave out NaN, and we round those of times.
            is_exact = is_text(kind) or pa.types.is_integer(kind) or kind in (pa.date32(), pa.bool_())
            known = self._bounds(footer, group, name) if is_exact else None
            if known and known.low == known.high and not known.has_nulls:
                constants[name] = pa.scalar(known.low, kind)
        return constants

    def _bounds(self, footer: Footer, group: int, name: str) -> Bounds | None:
        origin = self.projection.origins[name]
        assert origin.path
        stored = self.projection.stored[origin.path].type
        if stored != origin.kind or pa.types.is_nested(stored):
            return None
        return bounds_of(footer.reader.metadata.row_group(group).column(self._leaves[name][0]), stored)

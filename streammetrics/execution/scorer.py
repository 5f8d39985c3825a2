"""Batches into statistics, on several threads at once."""

import threading
from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from streammetrics.errors import InputError
from streammetrics.execution.inputs import Inputs
from streammetrics.kernels.compiling import SmallInts2
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Spec
from streammetrics.sources.batch import Batch
from streammetrics.sources.rows import Preparation, Rows, label_column
from streammetrics.state.total import SMALL, Zone, check_budget, combined
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.scoring import Runs, by_row
from streammetrics.statistics.slices import SliceNumbers
from streammetrics.statistics.table import ALL_ROWS, GROUPS, SLICES, Table, Tables
from streammetrics.statistics.tally import OverallTally, Tally
lazy from streammetrics.execution.features import cells_of
lazy from streammetrics.execution.shared_groups import Partition, SharedGroups
lazy from streammetrics.keys.words import KeyCoder

# Threads keep their groups to themselves, which is quicker, while all their copies together are within this size.
_MOST_PRIVATE_BYTES = 128 << 20
_COPIES_ANYWAY = 2  # shared groups are held twice while they become one table

Kinds = tuple[pl.DataType, ...]
Slices = tuple[Tally, SmallInts2]  # with each row's slice in each column


def _by_key(keyed: Sequence[tuple[KeyCoder, Partition]], threads: int) -> Table:
    """A lone tally's keys are left for whoever combines it next to spell alike."""
    tallies = [own.tally for _, own in keyed if own.tally.size]
    keys = [coder.keys(own.index.words()) for coder, own in keyed if own.tally.size]
    return tallies[0].table(keys[0]) if len(tallies) == 1 else Tally.one_table(tallies, keys, threads)


class _ThreadTallies:
    """What one thread fills on its own. Its groups are apart for each way in which batches type their keys."""

    def __init__(self, layout: Layout, spec: Spec) -> None:
        models = len(spec.models)
        self.groups: dict[Kinds, tuple[KeyCoder, Partition]] = {}
        self.whole = Tally(layout, models, keyed=False)  # the result without keys; with them, only a pass for slices
        self.overall = OverallTally(layout, models) if spec.explain else None
        self.slices = (
            (SliceNumbers(spec.slices), Tally(layout, models, keyed=True, timed=False)) if spec.slices else None
        )


class Scorer:
    def __init__(self, spec: Spec, preparation: Preparation, inputs: Inputs, threads: int) -> None:
        self.threads = threads
        self._spec, self._preparation, self._inputs, self._layout = spec, preparation, inputs, layout_for(spec)
        self._private: dict[int, _ThreadTallies] = {}
        self._shared: dict[Kinds, SharedGroups] = {}
        self._lock, self._zone = threading.Lock(), Zone(spec)

    def score(self, batch: Batch) -> None:
        rows = self._preparation.prepare(batch)
        if rows is None:
            return
        models, thread = self._inputs.by_model(rows, narrow=True), threading.get_ident()
        own = self._private.get(thread) or self._private.setdefault(thread, _ThreadTallies(self._layout, self._spec))
        slices = self._slices(own, rows)
        if not (self._add_by_key(own, rows, models, slices) if rows.keys else own.whole.add(models, slices=slices)):
            raise self._inputs.wrong_value(rows)
        if rows.keys:
            self._check_budget(rows)
        if own.overall:
            own.overall.add(models)

    def tables(self) -> Tables | None:
        """None if there were no rows."""
        private, self._private = list(self._private.values()), {}
        keyed = [*own.groups.values() for own in private]
        keyed += [(shared.coder, own) for shared in self._shared.values() for own in shared.partitions]
        self._shared.clear()
        if not private:
            return None
        if sum(own.nbytes for _, own in keyed) > _MOST_PRIVATE_BYTES:
            pa.default_memory_pool().release_unused()  # the decoders' memory, ahead of the peak
        parts: dict[str, list[Table]] = {
            GROUPS: [_by_key(keyed, self.threads)] if keyed else [own.whole.table() for own in private],
            ALL_ROWS: [own.overall.table() for own in private if own.overall],
            SLICES: [own.slices[1].table(own.slices[0].keys()) for own in private if own.slices],
        }
        return {
            name: own[0] if len(own) == 1 and name != SLICES else combined(name, own)
            for name, own in parts.items()
            if own
        }

    def _slices(self, own: _ThreadTallies, rows: Rows) -> Slices | None:
        if not own.slices:
            return None
        numbering, tally = own.slices
        names = [label_column(name) if name in self._preparation.labelled else name for name in self._spec.slices]
        # One at a time, so that a column is numbered while it is in the cache.
        cells = (cells_of(rows.batch, column) for column in rows.batch.columns(names))
        numbers = numbering.number(cells, rows.batch.frame.height)
        tally.grow(numbering.size, rows.batch.frame.height)
        return tally, numbers

    def _add_by_key(self, own: _ThreadTallies, rows: Rows, models: Sequence[ModelRows], slices: Slices | None) -> bool:
        keys, kinds, starts = rows.keys, tuple(key.dtype for key in rows.keys), rows.run_starts
        if kinds not in own.groups:
            self._check_zone(rows)
            own.groups[kinds] = KeyCoder(keys), Partition(self._layout, len(models), len(keys))
        if kinds not in self._shared:
            coder, private = own.groups[kinds]
            groups = private.index.number(coder.words(keys))
            if self.threads <= _COPIES_ANYWAY or private.bytes_needed * self.threads <= _MOST_PRIVATE_BYTES:
                return private.add(groups if starts is None else Runs(groups, starts), models, slices)
            self._shared.setdefault(kinds, SharedGroups(self._layout, len(models), keys, self.threads))
        own.groups[kinds][1].close()
        shared = self._shared[kinds]
        words = shared.coder.words(keys)
        if starts is not None:
            words = [by_row(row, starts, rows.batch.frame.height) for row in words]
        return shared.add(words, models) and (not slices or own.whole.add(models, slices=slices))

    def _check_budget(self, rows: Rows) -> None:
        keyed = [*list(own.groups.values()) for own in list(self._private.values())]
        nbytes = sum(coder.nbytes + own.nbytes for coder, own in keyed)
        nbytes += sum(shared.nbytes for shared in list(self._shared.values()))
        if nbytes > SMALL:
            check_budget(nbytes, pl.DataFrame(rows.keys), filling=True)

    def _check_zone(self, rows: Rows) -> None:
        if self._spec.time:
            try:
                with self._lock:
                    self._zone = self._zone.with_keys(rows.keys[-1].to_frame())
            except InputError as error:
                raise InputError(f"{rows.batch.place(0)}: {error}", rows.batch.place(0)) from None

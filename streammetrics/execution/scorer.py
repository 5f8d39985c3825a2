"""Batches into statistics, on several threads at once."""

import threading

import polars as pl

from streammetrics.errors import InputError
from streammetrics.execution.inputs import Inputs
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Spec
from streammetrics.resources.memory import WORKING_COPIES, memory_budget
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import Batch
from streammetrics.sources.rows import Preparation, Rows
from streammetrics.state.total import SMALL, RunningTotal, Zone
from streammetrics.statistics.table import Tables
from streammetrics.statistics.tally import Tally


class Scorer:
    """Each thread fills a tally of its own, and starts another when the types of the keys change."""

    def __init__(self, spec: Spec, preparation: Preparation, inputs: Inputs, threads: int) -> None:
        self.threads = threads
        self._spec, self._preparation, self._layout = spec, preparation, layout_for(spec)
        self._inputs = inputs
        self._tallies: dict[int, tuple[list[pl.DataType], Tally]] = {}
        self._lock = threading.Lock()
        self._total, self._zone = RunningTotal(spec), Zone(spec)

    def score(self, batch: Batch) -> None:
        rows = self._preparation.prepare(batch)
        if rows is None:
            return
        models = self._inputs.by_model(rows)
        thread, kinds = threading.get_ident(), [key.dtype for key in rows.keys]
        if thread not in self._tallies or self._tallies[thread][0] != kinds:
            self._retire(thread)
            self._check_zone(rows)
            self._tallies[thread] = kinds, Tally(self._layout, len(self._spec.models), len(kinds))
        tally = self._tallies[thread][1]
        if not tally.add(rows.keys, models):
            raise self._inputs.wrong_value(rows, models)
        if tally.nbytes > SMALL and WORKING_COPIES * self.threads * tally.nbytes > memory_budget():
            del tally
            self._retire(thread)

    def tables(self) -> Tables:
        tallies = [self._tallies.popitem()[1][1] for _ in range(len(self._tallies))]
        finished = list(ordered_map(Tally.tables, tallies, self.threads))
        del tallies
        self._total.add(*finished)
        return self._total.loose_tables()

    def _retire(self, thread: int) -> None:
        if thread in self._tallies:
            tables = self._tallies.pop(thread)[1].tables()
            with self._lock:
                self._total.add(tables)

    def _check_zone(self, rows: Rows) -> None:
        if self._spec.time:
            try:
                with self._lock:
                    self._zone = self._zone.with_keys(rows.keys[-1].to_frame())
            except InputError as error:
                raise InputError(f"{rows.batch.place(0)}: {error}", rows.batch.place(0)) from None

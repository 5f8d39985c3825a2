"""Batches into statistics, on several threads at once."""

import functools
import threading

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.values import as_text, canonical
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Spec
from streammetrics.resources.memory import WORKING_COPIES, memory_budget
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import Batch
from streammetrics.sources.rows import FILE_KEY, Preparation, Rows
from streammetrics.state.total import SMALL, RunningTotal, Zone
from streammetrics.statistics.collectors import NO_INPUTS, NO_TIMES, ModelRows, Origin, Times
from streammetrics.statistics.contract import NO_FLOATS
from streammetrics.statistics.table import Tables
from streammetrics.statistics.tally import Tally

_MICROSECONDS = {"ms": 1e3, "us": 1.0, "ns": 1e-3}


class Scorer:
    """Each thread fills a tally of its own, and starts another when the types of the keys change."""

    def __init__(self, spec: Spec, preparation: Preparation, threads: int) -> None:
        self.threads = threads
        self._spec, self._preparation, self._layout = spec, preparation, layout_for(spec)
        self._tallies: dict[int, tuple[list[pl.DataType], Tally]] = {}
        self._lock = threading.Lock()
        self._total, self._zone = RunningTotal(spec), Zone(spec)

    def score(self, batch: Batch) -> None:
        rows = self._preparation.prepare(batch)
        if rows is None:
            return
        thread, kinds = threading.get_ident(), [key.dtype for key in rows.keys]
        if thread not in self._tallies or self._tallies[thread][0] != kinds:
            self._retire(thread)
            self._check_zone(rows)
            self._tallies[thread] = kinds, Tally(self._layout, len(self._spec.models), len(kinds))
        tally = self._tallies[thread][1]
        if not tally.add(rows.keys, self._by_model(rows)):
            raise self._preparation.wrong_value(rows)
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

    def _by_model(self, rows: Rows) -> list[ModelRows]:
        preparation, numbers = self._preparation, rows.numbers
        weights = numbers[self._spec.weight] if self._spec.weight else NO_FLOATS
        times, origins = _ticks(rows.times), functools.partial(self._origins, rows.batch)
        found = []
        for model in self._spec.models:
            own = [preparation.input_of(rows, model, wanted) for wanted in self._layout.inputs]
            inputs = np.stack(own) if own else NO_INPUTS
            found.append(
                ModelRows(numbers[preparation.truth_of(model)], numbers[model.name], weights, inputs, times, origins)
            )
        return found

    def _origins(self, batch: Batch, rows: Ints) -> list[Origin]:
        chosen = batch.take(rows)
        keys = {name: as_text(canonical(chosen.frame[name])) for name in self._spec.keys if name != FILE_KEY}
        return [Origin({name: key[i] for name, key in keys.items()}, str(chosen.place(i))) for i in range(len(rows))]


def _ticks(times: pl.Series | None) -> Times:
    if times is None or not isinstance(times.dtype, pl.Datetime):
        return NO_TIMES
    ticks = times.cast(pl.Int64)
    filled = ticks.fill_null(np.iinfo(np.int64).min) if ticks.has_nulls() else ticks
    return Times(filled.to_numpy(), _MICROSECONDS[times.dtype.time_unit])

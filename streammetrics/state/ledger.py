"""A state while it grows. Every change is whole or refused, and no part gets in twice."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace

from streammetrics.errors import InputError, StateError
from streammetrics.metrics.plan import layout_for, metrics_shown
from streammetrics.options import Spec
from streammetrics.options.spec import CHOICE_OF_STATISTICS
from streammetrics.state.parts import ANONYMOUS, Part, Parts
from streammetrics.state.state import Provenance, State
from streammetrics.state.total import RunningTotal
from streammetrics.state.waiting import KeyedRows, table_of
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.table import GROUPS
from streammetrics.statistics.tally import Tally

_MOST_WAITING = 1024  # batches
_UNFILTERED = Provenance(filters=(None,))


class Ledger:
    def __init__(self, spec: Spec) -> None:
        self.lock = threading.RLock()
        self.given_spec = self.spec = spec
        self.layout = layout_for(spec)
        self._total, self._parts, self._provenance = RunningTotal(spec), Parts(), Provenance()
        self._tally: Tally | None = None  # takes small batches until the state is next looked at
        self._waiting: list[KeyedRows] = []  # the same for small batches with keys
        self._waiting_bytes = 0  # the most that their table can take
        self._growing_in: int | None = None  # the process in which our last anonymous part can still grow

    @classmethod
    def holding(cls, state: State) -> Ledger:
        ledger = cls(state.spec)
        ledger.add(state)
        return ledger

    @property
    def is_empty(self) -> bool:
        return not self._parts

    def parts(self) -> tuple[Part, ...]:
        with self.lock:
            return tuple(self._parts)

    def state(self, with_parts: bool = True) -> State:
        """Once its parts have been seen, rows that are added later form a new one."""
        with self.lock:
            self._take_in_small_batches()
            if with_parts:
                self._growing_in = None
            return State(self.spec, self._total.tables(), self.parts() if with_parts else (), self._provenance)

    def copy(self) -> Ledger:
        with self.lock:
            self._take_in_small_batches()
            self._growing_in = None
            copied = copy.copy(self)
            copied._waiting = []
            copied.lock, copied._total, copied._parts = threading.RLock(), self._total.copy(), self._parts.copy()
            return copied

    def refuse_overlap(self, parts: Iterable[Part]) -> None:
        with self.lock:
            self._parts.refuse_overlap(parts)

    def add(self, state: State, anonymous: bool = False) -> None:
        """Rows with no identity of their own are `anonymous`. All that can fail comes before the first change."""
        with self.lock:
            spec = state.spec if self.is_empty else _for_both(self.spec, state.spec)
            self._parts.refuse_overlap(state.parts)
            self._take_in_small_batches()
            total = RunningTotal(spec) if self.is_empty else self._total
            layout = self.layout if spec is self.spec else layout_for(spec)
            total.add(state.tables)
            self.spec, self.layout, self._total = spec, layout, total
            self._parts.add(state.parts)
            self._provenance += state.provenance
            if anonymous:
                self._count_anonymous_rows()

    def add_rows(self, models: Sequence[ModelRows]) -> None:
        """The short way, for rows with no keys that are known to hold no wrong value. The caller holds the lock."""
        if not len(models[0].y):
            return
        if len(models) > 1 or self.layout.collected:  # several steps, between which Ctrl-C could come
            tally = Tally(self.layout, len(models), keyed=False)
            tally.add(models)
            self._total.add({GROUPS: tally.table()})
        else:
            self._tally = self._tally or Tally(self.layout, 1, keyed=False)
            self._tally.add(models)
        self._count_unfiltered_rows()

    def add_keyed_rows(self, rows: KeyedRows) -> bool:
        """False, with nothing added, if the budget would have to be asked. The caller holds the lock."""
        most_bytes = 8 * self.layout.width * len(rows.models) * rows.keys.height + int(rows.keys.estimated_size())
        if self._waiting_bytes + most_bytes > self._total.room_left or len(self._waiting) >= _MOST_WAITING:
            self._take_in_small_batches()
        if most_bytes > self._total.room_left:
            return False
        self._waiting.append(rows)
        self._waiting_bytes += most_bytes
        self._count_unfiltered_rows()
        return True

    def merge(self, spec: Spec, other: State, skip_duplicates: bool) -> None:
        """`spec` is ours, as it would be with the other's rows. The caller holds the lock."""
        both = _for_both(spec, other.spec)
        if self._parts.holds_all(other.parts):
            if skip_duplicates or not other.parts:
                return
            self._parts.refuse_overlap(other.parts, " To ignore a repeated state, pass `skip_duplicates`.")
        try:
            self.add(replace(other, spec=both))
        except InputError as error:
            raise StateError(str(error)) from None
        self._growing_in = None

    def _count_unfiltered_rows(self) -> None:
        self._count_anonymous_rows()
        if None not in self._provenance.filters:
            self._provenance += _UNFILTERED

    def _count_anonymous_rows(self) -> None:
        if self._growing_in != os.getpid():
            self._parts.add([Part(ANONYMOUS, os.urandom(16).hex())])
            self._growing_in = os.getpid()

    def _take_in_small_batches(self) -> None:
        if self._tally:
            self._total.add({GROUPS: self._tally.table()})
            self._tally = None
        if self._waiting:
            self._total.add({GROUPS: table_of(self._waiting, self.layout)})
            self._waiting, self._waiting_bytes = [], 0


def _for_both(one: Spec, other: Spec) -> Spec:
    """It shows what either would have shown."""
    if one is other or one == other:
        return one
    if conflicts := one.conflicts(other):
        raise StateError(f"These states were accumulated with different options: {'; '.join(conflicts)}.")
    metrics = one.metrics
    if one.metrics != other.metrics:
        metrics = tuple(dict.fromkeys(name for spec in (one, other) for name in metrics_shown(spec)))
    either = {name: getattr(one, name) or getattr(other, name) for name in CHOICE_OF_STATISTICS}
    return replace(one, **{**either, "metrics": metrics, "slices": tuple(dict.fromkeys(one.slices + other.slices))})

"""A state while it grows. Every change is whole or refused, and no part gets in twice."""

import copy
import os
import threading
from collections.abc import Iterable
from dataclasses import replace

from streammetrics.errors import InputError, StateError
from streammetrics.metrics.plan import layout_for, metrics_shown
from streammetrics.options import Spec
from streammetrics.options.spec import CHOICE_OF_STATISTICS
from streammetrics.sources.batch import SMALL_ROWS
from streammetrics.state.parts import ANONYMOUS, Part, Parts
from streammetrics.state.state import Provenance, State
from streammetrics.state.total import RunningTotal
from streammetrics.state.waiting import CheckedRows, Waiting, table_of
from streammetrics.statistics.table import GROUPS

_UNFILTERED = Provenance(filters=(None,))


class Ledger:
    def __init__(self, state: State) -> None:
        self.lock = threading.RLock()
        self.given_spec = self.spec = state.spec
        self.layout = layout_for(state.spec)
        self._total = RunningTotal(state.spec, state.tables)
        self._parts, self._provenance = Parts(state.parts), state.provenance
        self._waiting = Waiting()
        self._growing_in: int | None = None  # the process in which our last anonymous part can still grow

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
            copied._waiting = Waiting()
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
            layout = self.layout if spec is self.spec else layout_for(spec)
            if self.is_empty:
                self._total = RunningTotal(spec, state.tables)
            else:
                self._total.add(state.tables)
            self.spec, self.layout = spec, layout
            self._parts.add(state.parts)
            self._provenance += state.provenance
            if anonymous:
                self._count_anonymous_rows()

    def add_rows(self, rows: CheckedRows) -> bool:
        """The short way. False, with nothing added, if the budget might refuse them. The caller holds the lock."""
        if not rows.height:
            return True
        if rows.take_one_step(self.layout):
            self._waiting.add(rows, self.layout)
        elif not self._make_room(rows.most_bytes(self.layout)):
            return False
        elif rows.height < SMALL_ROWS:
            self._waiting.add(rows, self.layout)
        else:
            self._total.add({GROUPS: table_of([rows], self.layout)})
        self._count_anonymous_rows()
        if None not in self._provenance.filters:
            self._provenance += _UNFILTERED
        return True

    def merge(self, spec: Spec, other: State, skip_duplicates: bool) -> None:
        """`spec` is ours, as it would be with the other's rows. The caller holds the lock."""
        both = _for_both(spec, other.spec)
        if self._parts.holds_all(other.parts):
            if skip_duplicates or not other.parts:
                return
            self._parts.refuse_overlap(other.parts, " To ignore a repeated state, pass `skip_duplicates`.")
        try:
            self.add(State(both, other.tables, other.parts, other.provenance))
        except InputError as error:
            raise StateError(str(error)) from None
        self._growing_in = None

    def _make_room(self, nbytes: int) -> bool:
        """Whether the total is sure to take this much more, besides what waits."""
        if not self._waiting.is_full(self._total.nbytes) and self._total.can_take(self._waiting.most_bytes + nbytes):
            return True
        self._take_in_small_batches()
        return self._total.can_take(nbytes)

    def _count_anonymous_rows(self) -> None:
        if self._growing_in != os.getpid():
            self._parts.add([Part(ANONYMOUS, os.urandom(16).hex())])
            self._growing_in = os.getpid()

    def _take_in_small_batches(self) -> None:
        if table := self._waiting.table(self.layout):
            self._total.add({GROUPS: table})
            self._waiting = Waiting()


def _for_both(one: Spec, other: Spec) -> Spec:
    """It shows what either would have shown."""
    if one is other or one == other:
        return one
    if conflicts := one.conflicts(other):
        raise StateError(f"These states were accumulated with different options: {'; '.join(conflicts)}.")
    metrics = one.metrics
    if one.metrics != other.metrics:
        metrics = tuple(dict.fromkeys(*metrics_shown(spec) for spec in (one, other)))
    either = {name: getattr(one, name) or getattr(other, name) for name in CHOICE_OF_STATISTICS}
    return replace(one, **{**either, "metrics": metrics, "slices": tuple(dict.fromkeys(one.slices + other.slices))})

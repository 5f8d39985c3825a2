"""A total of many tables, which refuses those that would break it."""

import copy
from collections.abc import Sequence

import polars as pl

from streammetrics.errors import InputError, MemoryLimitError
from streammetrics.keys.buckets import zone_of
from streammetrics.options import Spec
from streammetrics.resources.memory import VARIABLE, WORKING_COPIES, memory_budget
from streammetrics.state.state import no_rows
from streammetrics.statistics.layout import COUNTS
from streammetrics.statistics.slices import on_one_grid
from streammetrics.statistics.table import GROUPS, SLICES, Table, Tables, canonical_tables, combine

SMALL = 1 << 22  # bytes that no budget needs to be asked about
NO_ZONE = "no zone"  # in place of a zone's name
_MOST_WAITING = 256
_FILLING_COPIES = 2


class RunningTotal:
    """Tables wait until they are worth combining, so that adding a small one to a large total costs little."""

    _base: Tables
    _base_bytes: int
    _waiting: tuple[Tables, ...]
    _waiting_bytes: int
    _room: int  # for waiting tables: as much again as the base, within the budget

    def __init__(self, spec: Spec, first: Tables | None = None) -> None:
        base = canonical_tables(first or no_rows(spec))
        self._zone = Zone(spec).with_keys(base[GROUPS].keys)
        if (size := _size(base)) > SMALL:
            check_budget(size, base[GROUPS].keys)
        self._restart(base, size)

    def add(self, *parts: Tables) -> None:
        """If this raises, the total is what it was before."""
        zone = self._zone
        for tables in parts:
            zone = zone.with_keys(tables[GROUPS].keys)
        waiting, waiting_bytes = (*self._waiting, *parts), self._waiting_bytes + sum(map(_size, parts))
        if waiting_bytes > self._room:
            total = _combined([self._base, *waiting])
            check_budget(size := _size(total), total[GROUPS].keys)
            self._restart(total, size)
        elif len(waiting) > _MOST_WAITING:
            recent = _combined(waiting)
            self._waiting, self._waiting_bytes = (recent,), _size(recent)
        else:
            self._waiting, self._waiting_bytes = waiting, waiting_bytes
        self._zone = zone

    @property
    def nbytes(self) -> int:
        return self._base_bytes + self._waiting_bytes

    def can_take(self, nbytes: int) -> bool:
        """Whether tables of this size can be added with no risk of a refusal."""
        size = self.nbytes + nbytes
        return size <= SMALL or WORKING_COPIES * size <= memory_budget()

    def tables(self) -> Tables:
        if self._waiting:
            total = _combined([self._base, *self._waiting])
            self._restart(total, _size(total))
        return self._base

    def copy(self) -> RunningTotal:
        return copy.copy(self)  # nothing that it holds is ever changed

    def _restart(self, base: Tables, size: int) -> None:
        self._base, self._base_bytes, self._waiting, self._waiting_bytes = base, size, (), 0
        self._room = SMALL if size < SMALL else min(size, memory_budget() // WORKING_COPIES - size)


class Zone:
    """The time zone of a state, which the first times that it meets decide."""

    def __init__(self, spec: Spec, name: str | None = None) -> None:
        self._spec, self.name = spec, name

    def with_keys(self, keys: pl.DataFrame) -> Zone:
        """What it would be with these keys in the state."""
        if not self._spec.time or (times := keys.get_column(self._spec.time)).null_count() == len(times):
            return self
        theirs = zone_of(times) or NO_ZONE
        if self.name not in (None, theirs):
            fix = "`input_tz` and `tz`" if NO_ZONE in (self.name, theirs) else "`tz`"
            raise InputError(
                f"Column {times.name!r} has times in {theirs}, but earlier rows have theirs in {self.name}. "
                f"Bring them into one zone with {fix}."
            )
        return Zone(self._spec, theirs)


def has_rows(table: Table) -> bool:
    if table.keys.width:  # only a row makes a group
        return table.height > 0
    return any(table.values(count.name).any() for count in COUNTS)


def check_budget(nbytes: int, keys: pl.DataFrame, filling: bool = False) -> None:
    """While a scan is `filling` its tallies, which count their own scratch space, the keys are only a batch's."""
    if (_FILLING_COPIES if filling else WORKING_COPIES) * nbytes <= (budget := memory_budget()):
        return
    distinct, name = max(((key.n_unique(), key.name) for key in keys), default=(0, ""))
    cause = (
        f" Column {name!r} has {distinct:,} distinct values {'in one batch' if filling else 'so far'}." if name else ""
    )
    raise MemoryLimitError(
        f"The state would outgrow its memory budget of {budget / 2**20:,.0f} MB.{cause} "
        f"Group by fewer or coarser keys, or raise the budget with {VARIABLE} (such as 16GB)."
    )


def combined(grouping: str, tables: Sequence[Table]) -> Table:
    has_slices = grouping == SLICES and any(table.height for table in tables)
    return on_one_grid(tables) if has_slices else combine(tables)


def _combined(parts: Sequence[Tables]) -> Tables:
    """A grouping that some of the rows were not kept by would mislead, and so is left out."""
    with_rows = [tables for tables in parts if has_rows(tables[GROUPS])] or parts[-1:]
    names = [name for name in with_rows[0] if all(name in tables for tables in with_rows)]
    return {name: combined(name, [tables[name] for tables in with_rows]) for name in names}


def _size(tables: Tables) -> int:
    return sum(table.nbytes for table in tables.values())

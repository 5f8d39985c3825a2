"""What has been accumulated."""

import functools
from dataclasses import dataclass, field

from streammetrics.metrics.plan import layout_for
from streammetrics.options import Spec
from streammetrics.state.parts import Part
from streammetrics.statistics.table import GROUPS, Table, Tables
from streammetrics.statistics.tally import empty_tables

_MOST_LISTED = 20


@dataclass(frozen=True)
class Provenance:
    """Where the rows came from, for readers. Each kind is listed once, and only its first few."""

    sources: tuple[str, ...] = ()  # as the user named them
    filters: tuple[str | None, ...] = ()  # each `where`; None for rows that were read without one
    notes: tuple[str, ...] = ()  # about the reading

    def __add__(self, other: "Provenance") -> "Provenance":
        if other == self:
            return self
        sources, filters, notes = self.sources + other.sources, self.filters + other.filters, self.notes + other.notes
        return Provenance(
            tuple(dict.fromkeys(sources))[:_MOST_LISTED], tuple(dict.fromkeys(filters)), tuple(dict.fromkeys(notes))
        )


@dataclass(frozen=True)
class State:
    """Never changed once built, so that accumulators and results can share it."""

    spec: Spec
    tables: Tables
    parts: tuple[Part, ...] = ()
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def empty(cls, spec: Spec) -> "State":
        return cls(spec, no_rows(spec))

    @property
    def table(self) -> Table:
        """The statistics by the spec's keys."""
        return self.tables[GROUPS]


@functools.lru_cache(maxsize=64)
def no_rows(spec: Spec) -> Tables:
    return empty_tables(layout_for(spec), len(spec.models), spec.stored_keys)

"""What has been accumulated."""

import functools
from dataclasses import dataclass, field

from streammetrics.metrics.plan import layout_for
from streammetrics.options import Spec
from streammetrics.state.parts import Part
from streammetrics.statistics import slices
from streammetrics.statistics.table import ALL_ROWS, GROUPS, SLICES, Table, Tables
from streammetrics.statistics.tally import OverallTally, empty_table

_MOST_LISTED = 20


@dataclass(frozen=True)
class Provenance:
    """Where the rows came from, for readers. Each kind is listed once, and only its first few."""

    sources: tuple[str, ...] = ()  # as the user named them
    filters: tuple[str | None, ...] = ()  # each `where`; None for rows that were read without one
    notes: tuple[str, ...] = ()  # about the reading

    def __add__(self, other: Provenance) -> Provenance:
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
    def empty(cls, spec: Spec) -> State:
        return cls(spec, no_rows(spec))

    @property
    def table(self) -> Table:
        """The statistics by the spec's keys."""
        return self.tables[GROUPS]


@functools.lru_cache(maxsize=64)
def no_rows(spec: Spec) -> Tables:
    layout, models = layout_for(spec), len(spec.models)
    tables = {GROUPS: empty_table(layout, models, spec.stored_keys)}
    if spec.explain:
        tables[ALL_ROWS] = OverallTally(layout, models).table()
    if spec.slices:
        tables[SLICES] = empty_table(layout, models, list(slices.KEYS), timed=False)
    return tables

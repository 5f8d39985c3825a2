"""Everything that a format may show."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints
from streammetrics.keys.order import sort_order
from streammetrics.views.gates import Outcome
from streammetrics.views.scores import Scores
from streammetrics.views.standings import Standing, standings
from streammetrics.views.verdict import Verdict, verdicts
lazy from streammetrics.explain import Finding, findings
lazy from streammetrics.views.slices import Slices, slices_of


@dataclass(frozen=True)
class Document:
    scores: Scores
    checks: tuple[Outcome, ...] = ()
    succeeded: float = field(default_factory=time.time)  # when data was last read without a problem
    monitor: str = "streammetrics"  # tells its Prometheus series from those of other jobs
    respell: Callable[[str], str] = str  # how sentences name options

    @functools.cached_property
    def rows(self) -> Ints:
        """The places of the rows to show, in the scores' frame."""
        frame, sort, limit = self.scores.frame, self.scores.view.sort, self.scores.view.limit
        if not sort:
            return np.arange(frame.height)[:limit]
        descending = sort not in frame.columns
        column = frame.get_column(sort.removeprefix("-") if descending else sort)
        return sort_order(column.to_frame(), descending).to_numpy()[:limit].astype(np.int64)

    @functools.cached_property
    def frame(self) -> pl.DataFrame:
        """The rows to show."""
        frame, view = self.scores.frame, self.scores.view
        return frame[self.rows] if view.sort or view.limit else frame

    @functools.cached_property
    def notes(self) -> list[str]:
        return [self.respell(note) for note in (*self.scores.notes, *(self.slices.notes if self.slices else ()))]

    @functools.cached_property
    def findings(self) -> list[Finding]:
        if not self.scores.state.spec.explain:
            return []
        return [replace(finding, message=self.respell(finding.message)) for finding in findings(self.scores)]

    @functools.cached_property
    def slices(self) -> Slices | None:
        if not self.scores.state.spec.slices:
            return None
        return slices_of(self.scores.pooled())

    @functools.cached_property
    def standings(self) -> list[Standing]:
        return standings(self.scores)

    @functools.cached_property
    def verdicts(self) -> list[Verdict]:
        return [verdict._replace(sentence=self.respell(verdict.sentence)) for verdict in verdicts(self.scores)]

"""Everything that a format may show."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import polars as pl

from streammetrics.explain import Finding, findings
from streammetrics.keys.values import sort_order
from streammetrics.views.checks import Outcome
from streammetrics.views.sheet import Sheet
from streammetrics.views.verdict import verdicts


@dataclass(frozen=True)
class Document:
    sheet: Sheet
    checks: tuple[Outcome, ...] = ()
    sort: str | None = None  # a column, after a minus sign for descending order
    limit: int | None = None
    succeeded: float = field(default_factory=time.time)  # when data was last read without a problem
    respell: Callable[[str], str] = str  # how sentences name options

    @functools.cached_property
    def frame(self) -> pl.DataFrame:
        """The rows to show."""
        frame = self.sheet.frame
        if self.sort:
            descending = self.sort not in frame.columns
            frame = frame[sort_order(frame[self.sort[descending:]].to_frame(), descending)]
        return frame if self.limit is None else frame.head(self.limit)

    @functools.cached_property
    def findings(self) -> list[Finding]:
        found = findings(self.sheet) if self.sheet.state.spec.explain else []
        return [replace(finding, message=self.respell(finding.message)) for finding in found]

    @functools.cached_property
    def verdicts(self) -> list[str]:
        return [self.respell(sentence) for sentence in verdicts(self.sheet)]

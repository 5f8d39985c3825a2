"""What a worker sends back, and how those outcomes add up to one scan."""

import pickle
from dataclasses import replace
from typing import Any, NamedTuple

from streammetrics.errors import InputError, StreamMetricsError
from streammetrics.execution.jobs import Job
from streammetrics.execution.scan import Scan, scan
from streammetrics.options import Spec
from streammetrics.resources.progress import Advance
from streammetrics.sources.labels import Matches
from streammetrics.sources.omissions import Omissions
from streammetrics.sources.source import Source
from streammetrics.state import format as state_format
from streammetrics.state.state import State, no_rows
from streammetrics.state.total import RunningTotal
from streammetrics.statistics.table import canonical_tables


class _Outcome(NamedTuple):
    state: bytes
    rows: int
    files_with_rows: set[int]
    matches: Matches
    omissions: Omissions
    remarks: list[str]
    place: str
    share: float


def perform(job: Job, tables: Any = None, place: str = "") -> bytes:
    """Scan a job's files, or else a partition of a frame. Rows are numbered within that, so `place` names it."""
    files, numbers = list(job.files.values()), list(job.files)
    done = scan(job.spec, job.reading, Source(files) if files else Source(tables=tables, place=place))
    done.files_with_rows = {numbers[i] for i in done.files_with_rows} if files else set()
    return encoded(job.spec, done, files[0].name if files else place, job.share)


def attempt(job: Job, tables: Any, place: str) -> bytes:
    """Bad input comes back as a value: raised, it would be retried, and logged as a crash."""
    try:
        return perform(job, tables, place)
    except StreamMetricsError as error:
        return pickle.dumps(error)


def encoded(spec: Spec, done: Scan, place: str, share: float = 0.0) -> bytes:
    data = bytes(state_format.encode(State(spec, canonical_tables(done.tables))))
    outcome = _Outcome(data, done.rows, done.files_with_rows, done.matches, done.omissions, done.remarks, place, share)
    return pickle.dumps(outcome)


class Total:
    """Outcomes are folded in as they arrive, so memory does not grow with their number."""

    def __init__(self, spec: Spec, advance: Advance = lambda rows, done: None) -> None:
        self._sum, self._total = Scan(no_rows(spec)), RunningTotal(spec)
        self._advance, self._share = advance, 0.0

    def add(self, data: bytes) -> None:
        outcome = pickle.loads(data)
        if isinstance(outcome, StreamMetricsError):
            raise outcome
        try:
            self._total.add(state_format.decode(outcome.state, "A worker's state").tables)
        except InputError as error:
            raise InputError(f"{outcome.place}: {error}") from None
        self._sum.rows += outcome.rows
        self._sum.files_with_rows |= outcome.files_with_rows
        self._sum.omissions.merge(outcome.omissions)
        self._sum.remarks += [remark for remark in outcome.remarks if remark not in self._sum.remarks]
        if outcome.matches.predictions:
            # A label that one task left unused may have served another, so those are not counted.
            self._sum.matches = replace(
                outcome.matches,
                predictions=self._sum.matches.predictions + outcome.matches.predictions,
                matched=self._sum.matches.matched + outcome.matches.matched,
                whole=self._sum.matches.whole and outcome.matches.whole,
                unused_labels=0,
            )
        self._share += outcome.share
        self._advance(outcome.rows, self._share or None)

    def scan(self) -> Scan:
        return replace(self._sum, tables=self._total.tables())

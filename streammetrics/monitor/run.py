"""One run of a monitor: bring the labels up to date, find what has happened to the predictions, and take that in."""

import contextlib
import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from streammetrics.errors import InputError, StateError, counted, listing
from streammetrics.execution.scan import preparation_for
from streammetrics.monitor.changes import Changes, Survey, Unsettled
from streammetrics.monitor.departures import Departures
from streammetrics.monitor.intake import Arrival, Intake
from streammetrics.monitor.labels import Labels
from streammetrics.monitor.records import PREDICTIONS, Records
from streammetrics.monitor.scoring import Scoring
from streammetrics.monitor.settings import recipe_of
from streammetrics.options import Reading, Spec
from streammetrics.sources.listing import list_files
from streammetrics.sources.request import Request
from streammetrics.sources.tables import is_iceberg_metadata
from streammetrics.state.store import Store
from streammetrics.storage.whole_files import Location

_LOOKS = 4  # after which files that keep changing are left for the next run


@dataclass
class Run:
    """What a run did, as the names of files."""

    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # they have grown or changed, or their labels have
    removed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each names a file that will be tried again
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {"new": self.added, "updated": self.replaced, "gone": self.removed, "left out": self.problems}
        done = [f"{len(names):,} {what}" for what, names in counts.items() if names]
        return f"Files: {', '.join(done) or 'nothing new'}."


def run_once(path: Location, spec: Spec, reading: Reading, sources: list[str]) -> Run:
    committed = Run()
    for look in range(1, _LOOKS + 1):
        with contextlib.suppress(Unsettled), Store.writing(path) as store, contextlib.ExitStack() as handles:
            if spec.conflicts(store.spec):
                raise StateError(f"The options of {path} have changed since it was opened.")
            return _Look(store, reading, handles, committed, may_look_again=look < _LOOKS).take_in(sources)
    raise AssertionError("the last look takes files as they are")


class _Look:
    """One attempt at a run. What it has not committed is undone if it fails."""

    def __init__(
        self, store: Store, reading: Reading, handles: contextlib.ExitStack, committed: Run, may_look_again: bool
    ) -> None:
        self._store, self._spec, self._reading, self._handles = store, store.spec, reading, handles
        self._committed, self._may_look_again = committed, may_look_again
        self._run = Run(list(committed.added), list(committed.replaced))
        self._records = Records(store, PREDICTIONS, recipe_of(store, reading))
        self._excluded = {os.path.realpath(os.path.expanduser(store.database.name)) + end for end in ("", "-journal")}

    def take_in(self, sources: list[str]) -> Run:
        store, run, records = self._store, self._run, self._records
        labels = self._updated_labels() if self._reading.joins else None
        wanted = preparation_for(self._spec, self._reading).request
        request = Request((*wanted.columns, *(own for own, _ in self._reading.on)))
        changes = self._survey(sources, records, request)
        self._refuse_mistyped(sources, changes)
        departures = Departures(records, changes, self._spec, keep_keys=bool(labels))

        scoring = Scoring(records, self._spec, self._reading, labels)
        arrivals: list[Arrival] = []
        for step in Intake(records, scoring, self._reading, self._may_look_again).steps(changes):
            arrivals += step
            self._report(step, departures)
            # Rows that move from one file to another are never seen in both, or in neither.
            if len(arrivals) < len(changes.found) and not departures.are_pending:
                self._commit(labels)
        run.removed = [record.location for record in changes.gone if record.segments]
        run.notes += departures.conclude(arrivals)

        if labels:
            store.database.publish_drafts()
        has_folded = bool(arrivals or run.removed) and records.fold_old()
        if labels and not run.problems:  # a file that was left out may need any of them
            labels.forget_unneeded(records, look_at_all=has_folded)
        store.tidy()
        store.set("sources", sources)
        if not run.problems:
            store.set("succeeded", time.time())
        elif not store.holds_rows():
            run.notes.append(
                f"{store.database.name} holds no rows, but remembers its options. "
                "If one is wrong, give it again or delete the store."
            )
        run.added, run.replaced, run.problems = sorted(run.added), sorted(run.replaced), sorted(set(run.problems))
        return run

    def _updated_labels(self) -> Labels:
        self._store.database.open_drafts()
        labels = Labels(self._store, self._spec, self._reading, self._records.recipe)
        changes = self._survey(self._reading.labels, labels.records, labels.request)
        self._excluded |= {file.location for file in changes.files}
        steps = Intake(labels.records, labels, self._reading, self._may_look_again).steps(changes)
        arrivals = [*step for step in steps]
        self._report_waiting(arrivals)
        displaced = [each.found.displaces for each in arrivals if each.is_in and each.found.displaces]
        labels.apply(changes.files, [*changes.gone, *displaced], self._records)
        self._store.database.commit()
        return labels

    def _survey(self, paths: Sequence[str], records: Records, request: Request) -> Changes:
        survey = Survey(
            paths, records, self._reading, request, self._handles, frozenset(self._excluded), self._may_look_again
        )
        changes = survey.changes(self._run.notes)
        self._run.problems += changes.problems
        if copies := [content.file.name for content in changes.copies]:
            self._run.notes.append(
                f"Passed over {counted(len(copies), 'rotated or compressed file')} whose rows are also still under "
                f"the first name: {listing(copies, 3)}."
            )
        return changes

    def _refuse_mistyped(self, sources: list[str], changes: Changes) -> None:
        """A source that used to have files may have emptied, but a new one with none is a slip."""
        before = self._store.setting("sources", sources)
        if any(record.rows for record in changes.gone) and not (changes.found or changes.moved):
            # Each of an Iceberg table's snapshots has a new name, even an empty one.
            for source in itertools.filterfalse(is_iceberg_metadata, set(sources) - set(before)):
                try:
                    list_files([source], self._reading, [])
                except InputError as error:
                    advice = f"Nothing has changed. The last run read {listing(before)}."
                    raise InputError(f"{error} {advice}", error.place) from None

    def _report(self, step: list[Arrival], departures: Departures) -> None:
        self._report_waiting(step)
        for arrival in step:
            if arrival.was_read:
                is_new = not (arrival.found.record or departures.is_replaced(arrival.found))
                (self._run.added if is_new else self._run.replaced).append(arrival.found.content.file.name)

    def _report_waiting(self, arrivals: list[Arrival]) -> None:
        self._run.problems += [arrival.problem for arrival in arrivals if arrival.problem]
        unfinished = [each for each in arrivals if not each.problem and each.record.length < each.found.content.length]
        if names := [each.found.content.file.name for each in unfinished if each.found.content.has_lines]:
            self._run.notes.append(
                f"The last row of {listing(names, 3)} is unfinished. It waits for its line end, or until the file has "
                "been still for a minute."
            )

    def _commit(self, labels: Labels | None) -> None:
        if labels:
            self._store.database.publish_drafts()
        self._store.database.commit()
        self._committed.added, self._committed.replaced = list(self._run.added), list(self._run.replaced)

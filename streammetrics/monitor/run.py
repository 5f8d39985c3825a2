"""One run of a monitor: find what has changed, then take it in, a committed step at a time."""

import json
import os
import secrets
import time
from collections import deque
from dataclasses import dataclass, field, replace

from streammetrics.errors import BusyError, InputError, StateError, counted, listing
from streammetrics.execution.scan import file_part
from streammetrics.monitor.changes import UNSURE, Changes, Seen, find_changes
from streammetrics.monitor.intake import Job, labels_version, take
from streammetrics.options import Reading, Spec
from streammetrics.sources.files import File, list_files
from streammetrics.sources.labels import LabelError
from streammetrics.sources.source import Source
from streammetrics.state.parts import Part
from streammetrics.state.store import PRESENT, REMOVED, Entry, Store
from streammetrics.storage.whole_files import Location

# A step is large enough to spread the cost of a scan and a commit, and small enough to lose to a kill.
_STEP_FILES, _STEP_BYTES = 1000, 1 << 29


@dataclass
class Run:
    """What a run did, as the names of files."""

    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each names a file that will be tried again
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {"new": self.added, "read again": self.replaced, "gone": self.removed, "left out": self.problems}
        done = [f"{len(names):,} {what}" for what, names in counts.items() if names]
        return f"Files: {', '.join(done) or 'nothing new'}."


class Runner:
    def __init__(self, path: Location, spec: Spec, reading: Reading) -> None:
        self._path, self._spec, self._reading = path, spec, reading
        self._run = Run()
        self._token = secrets.token_hex(8)

    def run(self, paths: list[str]) -> Run:
        with Store.writing(self._path) as store:
            store.set("run", self._token)
            if self._spec.conflicts(store.spec):
                raise StateError(f"The options of {self._path} have changed since it was opened.")
            steps = self._steps(self._plan(store, paths))
        while steps:
            jobs = steps.popleft()
            try:
                with Store.writing(self._path) as store:
                    self._check_turn(store)
                    take(jobs, store, self._spec, self._reading)
            except LabelError as error:
                if not self._set_aside_labels(error):
                    break
                steps.appendleft(jobs)
            except InputError as error:
                if len(jobs) == 1:
                    self._run.problems.append(str(error))
                else:  # halve the step until the file at fault stands alone
                    steps.extendleft([jobs[len(jobs) // 2 :], jobs[: len(jobs) // 2]])
            else:
                for job in jobs:
                    (self._run.replaced if job.old and not job.keep_old else self._run.added).append(job.seen.file.name)
        with Store.writing(self._path) as store:
            store.refresh_total()
            if self._reading.joins:
                store.forget_old_labels()
            if self._run.problems and store.is_empty:
                self._run.notes.append(
                    f"{self._path} holds no rows, but remembers its options. "
                    "If one is wrong, give it again or delete the store."
                )
            if not self._run.problems:
                store.set("succeeded", time.time())
        return self._run

    def _check_turn(self, store: Store) -> None:
        """A run that starts between two of our steps makes its own plan, which outdates ours."""
        if store.setting("run") != self._token:
            raise BusyError(f"{self._path} is busy: another run has taken over. Nothing was counted twice.")

    def _plan(self, store: Store, paths: list[str]) -> list[Job]:
        """Record all that needs no reading, and return the rest."""
        files = list_files(paths, self._reading, self._run.notes, may_be_empty=True)
        if any(file.size is None for file in files):
            raise InputError("A monitor cannot read a pipe. In Python, pass batches to Monitor.update.")
        version, others = None, {os.path.realpath(self._path) + suffix for suffix in ("", "-journal")}
        if self._reading.joins:
            labels = list_files(self._reading.labels, self._reading, self._run.notes, may_be_empty=True)
            self._reading, version = replace(self._reading, labels=Source(labels)), labels_version(labels)
            others |= {label.location for label in labels}
        changes = find_changes([file for file in files if file.location not in others], store)
        self._run.problems += changes.problems
        on_removed, on_rewritten = _answers(store, changes)

        kept = list(changes.removed) if on_removed == "keep" else []
        kept += [entry for _, entry in changes.rewritten if on_rewritten == "add"]
        if unlabelled := [entry.location for entry in kept if entry.waiting_on]:
            self._run.notes.append(
                f"Rows that still had no label cannot be scored now that they are gone from {listing(unlabelled, 3)}."
            )
        for entry in changes.removed:
            if on_removed == "keep" and entry.part:
                store.retire(entry, REMOVED)
            else:
                store.delete(entry)
            self._run.removed.append(entry.location)
        jobs = [Job(seen) for seen in changes.new]
        jobs += [Job(seen, entry, on_rewritten == "add" and bool(entry.part)) for seen, entry in changes.rewritten]
        jobs += [
            Job(Seen(file, entry.digest), entry)
            for file, entry in changes.unchanged
            if entry.waiting_on not in (None, version)
        ]
        reread = list(changes.grown)
        for seen, entry in changes.same:
            if entry.waiting_on in (None, version) and not _changed_partition(seen.file, entry):
                moved = entry.part and entry.location != seen.file.location
                part = json.dumps(file_part(seen.file, self._reading.where)) if moved else entry.part
                store.amend(seen.entry(entry)._replace(part=part))
            else:
                reread.append((seen, entry))
        for seen, entry in reread:
            # Its old state stays until the new one is read.
            store.amend(entry._replace(status=PRESENT, location=seen.file.location, modified=UNSURE))
            jobs.append(Job(seen, entry))
        return jobs

    def _steps(self, jobs: list[Job]) -> deque[list[Job]]:
        steps: deque[list[Job]] = deque()
        size = 0
        for job in jobs:
            if not steps or self._spec.explain or len(steps[-1]) == _STEP_FILES or size > _STEP_BYTES:
                steps.append([])
                size = 0
            steps[-1].append(job)
            size += job.seen.file.size or 0
        return steps

    def _set_aside_labels(self, error: LabelError) -> bool:
        """Go on without the label file that the message starts by naming. False if it names none."""
        self._run.problems.append(str(error))
        labels = self._reading.labels.files
        rest = [
            file for file in labels if not str(error).startswith((f"{file.name} ", f"{file.name},", f"{file.name}:"))
        ]
        self._reading = replace(self._reading, labels=Source(rest))
        return len(rest) < len(labels)


def _changed_partition(file: File, entry: Entry) -> bool:
    """Whether a move has changed the Hive values that the file's rows were read with."""
    if not entry.part:
        return False
    return Part(*json.loads(entry.part)).name.split("/")[:-1] != file.partition_folders()


def _answers(store: Store, changes: Changes) -> tuple[str | None, str | None]:
    on_removed, on_rewritten = store.setting("on_removed"), store.setting("on_rewritten")
    questions = []
    if not on_removed and (gone := [entry.location for entry in changes.removed if entry.part]):
        questions.append(
            f"{counted(len(gone), 'file')} went away: {listing(gone, 3)}. Say `on_removed` keep if old files expire "
            "(their rows stay counted), or drop if they are compacted into new ones or withdrawn."
        )
    if not on_rewritten and (changed := [seen.file.name for seen, entry in changes.rewritten if entry.part]):
        questions.append(
            f"{counted(len(changed), 'file')} changed content: {listing(changed, 3)}. "
            "Say `on_rewritten` replace if this "
            "corrects the old rows, or add if one name is reused for new rows."
        )
    if questions:
        raise StateError(" ".join([*questions, "The store is unchanged, and will remember the answer."]))
    return on_removed, on_rewritten

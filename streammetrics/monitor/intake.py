"""Taking files in, many to a scan, so that one that cannot be read keeps out no other."""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from streammetrics.errors import InputError, MemoryLimitError, Place
from streammetrics.execution.scan import file_part
from streammetrics.monitor.changes import Changes, Found, Unsettled
from streammetrics.monitor.content import FORMAT_1, UNSURE, Content
from streammetrics.monitor.portions import Portion, portions_of
from streammetrics.monitor.records import COPY, PREDICTIONS, Record, Records, Segment
from streammetrics.monitor.samples import Sample
from streammetrics.options import Reading
from streammetrics.sources.files import File
from streammetrics.sources.labels import LabelError
from streammetrics.sources.omissions import Omissions
from streammetrics.state.store import PRESENT, omissions_in, saved_omissions
from streammetrics.statistics.table import Tables

# A step is large enough to spread the cost of a scan and a commit, and small enough to lose to a kill.
_STEP_FILES, _STEP_BYTES = 1000, 1 << 29
_MOST_LABEL_FAULTS = 10  # after which the labels are taken to be wrong for every file


@dataclass
class Taken:
    """What a portion turned out to hold."""

    rows: int = 0
    omissions: Omissions = field(default_factory=Omissions)
    tables: Tables | None = None
    sample: Sample | None = None


class OmissionsByFile(Omissions):
    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, Omissions] = defaultdict(Omissions)

    def add(self, number: int, noun: str, why: str, first: Place) -> None:
        self.by_name[first.source].add(number, noun, why, first)


class Reader(Protocol):
    """Predictions are scored, and labels are copied."""

    files_in_scan: int

    def read(self, portions: Sequence[Portion]) -> list[Taken]:
        """Each is of another file. This changes nothing but the drafts."""

    def admit(self, taken: Taken, replaces: Sequence[Segment], displaces: Record | None) -> None:
        """Raises InputError if these rows cannot join the others."""

    def save(self, segment: Segment, taken: Taken) -> None:
        """Adds to what the segment held before."""

    def discard(self, segment: Segment) -> None: ...


@dataclass(eq=False)
class Arrival:
    """One file on its way in."""

    found: Found
    record: Record
    portions: list[Portion]
    was_read: bool = False
    problem: str | None = None

    @property
    def is_in(self) -> bool:
        """Wholly or in part."""
        return bool(self.record.id)


class Intake:
    def __init__(self, records: Records, reader: Reader, reading: Reading, may_look_again: bool) -> None:
        self._records, self._reader, self._reading = records, reader, reading
        self._recipe, self._may_look_again = records.recipe, may_look_again
        self._label_faults, self._drafts = 0, itertools.count(-2, -1)

    def steps(self, changes: Changes) -> Iterator[list[Arrival]]:
        """Each step's files have been dealt with when it is given, and the store could then be committed."""
        for file, record in changes.moved:
            self._save(record, file)
        for content in changes.copies:
            copy = Record(0, self._records.role, PRESENT, "", 0, content.modified, content.inode, digest=COPY)
            copy.folders = "/".join(content.file.folders)
            self._save(copy, content.file)
        step: list[Arrival] = []
        size = 0
        for found in sorted(changes.found, key=_age_order):
            step.append(arrival := self._planned(found))
            size += sum(portion.stop - portion.start for portion in arrival.portions)
            if len(step) == _STEP_FILES or size > _STEP_BYTES or len(arrival.portions) > 1:
                yield self._taken(step)
                step, size = [], 0
        yield self._taken(step)

    def _planned(self, found: Found) -> Arrival:
        content, file, role = found.content, found.content.file, self._records.role
        record = found.record or Record(0, role, PRESENT, file.location, folders="/".join(file.folders))
        try:
            if record.digest.startswith(FORMAT_1):
                _bring_up_to_date(record, content)
            portions = portions_of(content, record, self._recipe, role == PREDICTIONS and self._reading.joins)
            arrival = Arrival(found, record, portions)
        except InputError as error:
            arrival = Arrival(found, record, [], problem=str(error))
        record.status, record.modified, record.inode = PRESENT, UNSURE, content.inode
        return arrival

    def _taken(self, step: list[Arrival]) -> list[Arrival]:
        while waiting := [arrival for arrival in step if arrival.portions]:
            for start in range(0, len(waiting), self._reader.files_in_scan):
                self._take_next_portions(waiting[start : start + self._reader.files_in_scan])
        for arrival in step:
            record, content = arrival.record, arrival.found.content
            if not arrival.problem:
                record.digest = record.digest or content.digest(0)
                record.folders = "/".join(content.file.folders)
                record.modified = content.modified if record.length == content.length else UNSURE
            if arrival.found.record or arrival.is_in or not arrival.problem:
                self._save(record, content.file, arrival.was_read)
        return step

    def _take_next_portions(self, arrivals: list[Arrival]) -> None:
        if self._label_faults >= _MOST_LABEL_FAULTS:
            for arrival in arrivals:
                arrival.portions, arrival.problem = [], "Other files wait until the labels are mended."
            return
        portions = [arrival.portions[0] for arrival in arrivals]
        for portion in portions:
            portion.draft = next(self._drafts)
        try:
            takings = self._reader.read(portions)
        except (InputError, MemoryLimitError) as error:
            if len(arrivals) > 1:
                for fewer in _set_apart(arrivals, getattr(error, "place", None)):
                    self._take_next_portions(fewer)
            elif isinstance(error, InputError):
                self._refuse(arrivals[0], error)
            else:
                raise
            return
        for arrival, taken in zip(arrivals, takings, strict=True):
            try:
                self._accept(arrival, arrival.portions[0], taken)
            except InputError as error:
                self._refuse(arrival, error)

    def _accept(self, arrival: Arrival, portion: Portion, taken: Taken) -> None:
        """All that can fail comes before the first change."""
        record, content = arrival.record, portion.content
        digest = content.digest(portion.stop) if portion.is_tail else record.digest
        if not content.still_holds(portion.start, portion.stop):
            raise InputError(f"{content.file.name} changed while it was being read.")
        try:
            self._reader.admit(taken, portion.replaces, arrival.found.displaces)
        except InputError as error:
            raise InputError(f"{content.file.name}: {error}") from None

        if portion.is_tail:
            record.run = self._records.run if portion.stop > record.length else record.run
            record.length, record.digest, record.folders = portion.stop, digest, "/".join(content.file.folders)
        if not record.id:
            self._records.save(record)
        for old in portion.replaces:
            record.segments.remove(old)
            self._reader.discard(old)
        segment = portion.extends or Segment(0, record.id, portion.start, portion.stop, recipe=self._recipe)
        segment.stop, segment.rows = portion.stop, segment.rows + taken.rows
        segment.omissions = saved_omissions(omissions_in([segment.omissions, saved_omissions(taken.omissions)]))
        self._reader.save(segment, taken)
        if not portion.extends:
            record.segments = sorted([*record.segments, segment], key=lambda each: each.start)
        if self._reading.joins:
            self._records.store.database.execute(
                "UPDATE drafts SET segment = ? WHERE segment = ?", segment.id, portion.draft
            )
        arrival.portions.pop(0)
        arrival.was_read = True

    def _refuse(self, arrival: Arrival, error: InputError) -> None:
        portion, content = arrival.portions[0], arrival.found.content
        if self._may_look_again and not content.still_holds(portion.start, portion.stop):
            raise Unsettled
        self._label_faults += isinstance(error, LabelError) and self._records.role == PREDICTIONS
        arrival.portions, arrival.problem = [], str(error)
        if stop := _stop_before(error, portion, arrival.record):
            portion.stop = stop
            arrival.portions = [portion]
            arrival.problem += " Only the rows before it count for now."

    def _save(self, record: Record, file: File, was_read: bool = False) -> None:
        is_changed = was_read or (record.location, record.size) != (file.location, file.size)
        if record.role == PREDICTIONS and record.rows and is_changed:
            with contextlib.suppress(InputError):  # it has just gone, which the next run will see
                record.part = json.dumps(file_part(file, self._reading.where))
        record.location, record.size = file.location, file.size or 0
        self._records.save(record)


def _age_order(found: Found) -> tuple[int, bool, int]:
    """A file's sample must be taken no later than that of one which was compacted from it."""
    file = found.content.file
    return file.modified, not found.content.has_lines, file.size or 0


def _set_apart(arrivals: list[Arrival], place: Place | None) -> list[list[Arrival]]:
    """Halves, and the file at fault alone if it is known. It may be at fault only beside another."""
    names = [arrival.found.content.file.place for arrival in arrivals]
    edges = {0, len(arrivals) // 2, len(arrivals)}
    if place and place.source in names:
        edges |= {names.index(place.source), names.index(place.source) + 1}

    return [arrivals[start:stop] for start, stop in itertools.pairwise(sorted(edges))]


def _stop_before(error: InputError, portion: Portion, record: Record) -> int | None:
    """Where the good rows of a log end. A new file with a wrong value is no torn log, and is left out whole."""
    place, content = error.place, portion.content
    if not (place and place.row and place.source == content.file.place and content.has_lines and portion.is_tail):
        return None
    if place.column and not record.rows:
        return None
    with contextlib.suppress(InputError):
        stop = content.start_of_row(place.row)
        # Rows that have been counted stay so, but for a last line that has turned out not to be whole.
        counted = content.last_row_end(portion.start, record.length) if portion.replaces else 0
        if portion.start < stop < portion.stop and stop >= counted:
            return stop
    return None


def _bring_up_to_date(record: Record, content: Content) -> None:
    """Format 1 measured a compressed file as it is stored."""
    if content.file.compression and record.length == content.file.size:
        record.length = content.length
    record.digest = content.digest(record.length)
    for segment in record.segments:
        segment.stop = record.length

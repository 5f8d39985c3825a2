"""What becomes of the rows of files that have gone or been rewritten."""

from collections.abc import Sequence

from streammetrics.errors import StateError, counted, listing
from streammetrics.monitor.changes import Changes, Found
from streammetrics.monitor.compaction import Fates, fates_of, moved_by_states
from streammetrics.monitor.content import IN_TABLE, is_in_table
from streammetrics.monitor.intake import Arrival
from streammetrics.monitor.records import PREDICTIONS, Record, Records
from streammetrics.options import Spec
from streammetrics.state.store import PRESENT, REMOVED, SUPERSEDED
from streammetrics.statistics import terms
from streammetrics.statistics.table import GROUPS, Table
from streammetrics.storage.tree import names_below


class Departures:
    """Begins before the new files are read, and concludes after, since they may hold the rows of those that went."""

    def __init__(self, records: Records, changes: Changes, spec: Spec, keep_keys: bool) -> None:
        """Raises StateError if the user has not said what to do."""
        self._records, self._store, self._spec, self._keep_keys = records, records.store, spec, keep_keys
        self._tables = {file.table.location for file in changes.files if file.table and is_in_table(file)}
        gone = [record for record in changes.gone if self._needs_answer(record)]
        rewritten = [found for found in changes.found if found.displaces and self._needs_answer(found.displaces)]
        on_removed, self._on_rewritten = self._answers(gone, rewritten)
        self._kept = gone if on_removed == "keep" else []
        # Format 1 knew no tables, and may have kept the rows of a table's dead files.
        dead = [record for record in records.having(REMOVED, SUPERSEDED) if self._is_in_table(record)]
        loses_rows = any(record.rows for record in changes.gone) or any(found.displaces for found in changes.found)
        self.are_pending = loses_rows or bool(dead)
        for record in {*changes.gone, *dead} - set(self._kept):
            records.drop(record, keep_keys)
        if self.are_pending:
            self._store.database.execute("SAVEPOINT before_arrivals")

    def is_replaced(self, found: Found) -> bool:
        return bool(found.displaces) and not (self._on_rewritten == "add" and self._needs_answer(found.displaces))

    def conclude(self, arrivals: Sequence[Arrival]) -> list[str]:
        """Returns notes. Raises StateError if some rows may or may not have been compacted."""
        records, superseded = self._records, []
        for found in (arrival.found for arrival in arrivals if arrival.is_in):
            if found.displaces and self.is_replaced(found):
                records.drop(found.displaces, self._keep_keys)
            elif found.displaces:
                superseded.append(found.displaces)
        leaving, earlier = [*self._kept, *superseded], records.having(REMOVED)
        staying = sorted(set(records.having(PRESENT)) - set(leaving), key=lambda record: record.id)
        new = {arrival.record for arrival in arrivals if arrival.is_in and not arrival.found.record}
        fates = _without_rewrites(fates_of(leaving, staying, earlier, new), superseded)
        if fates.doubtful:
            raise self._stop(fates)
        # A compaction may delete its inputs before its output appears, or can be read.
        read = {arrival.record for arrival in arrivals if arrival.record.run == records.run}
        late = fates_of(earlier, [*read], [each for each in staying if each not in read], set())

        moved = fates.moved | late.moved
        outdated = [each for each in self._kept if each not in moved and each.segments[0].recipe != records.recipe]
        moved |= moved_by_states(outdated, new, self._table_of)
        kept = [record for record in leaving if record not in moved]
        notes = [*_compacted(moved), *_perhaps_twice(late.doubtful), *self._never_scored(kept)]
        for record in moved:
            records.drop(record, self._keep_keys)
        for record in kept:
            records.keep(record, SUPERSEDED if record in superseded else REMOVED)
        return notes

    def _needs_answer(self, record: Record | None) -> bool:
        return record is not None and record.rows > 0 and not self._is_in_table(record)

    def _is_in_table(self, record: Record) -> bool:
        return record.digest.startswith(IN_TABLE) or any(names_below(table, record.location) for table in self._tables)

    def _answers(self, gone: list[Record], rewritten: list[Found]) -> tuple[str | None, str | None]:
        on_removed, on_rewritten = self._store.setting("on_removed"), self._store.setting("on_rewritten")
        questions = []
        if gone and not on_removed:
            questions.append(
                f"{counted(len(gone), 'file')} went away: {_names(gone)}. Say `on_removed` keep if old files expire "
                "(their rows stay counted, and count once if compacted), or drop if their rows go with them."
            )
        if (changed := [found.content.file.name for found in rewritten]) and not on_rewritten:
            questions.append(
                f"{counted(len(changed), 'file')} changed content: {listing(changed, 3)}. Say `on_rewritten` replace "
                "if this corrects the old rows, or add if one name is reused for new rows."
            )
        if questions:
            raise StateError(" ".join([*questions, "No row was added or dropped. The store will remember the answer."]))
        return on_removed, on_rewritten

    def _stop(self, fates: Fates) -> StateError:
        """The files that have plainly expired are kept first, so that the user's answer concerns only the others."""
        expired = {record.id for record in self._kept if record not in fates.moved | fates.doubtful}
        self._store.database.execute("ROLLBACK TO before_arrivals")
        records = Records(self._store, PREDICTIONS, self._records.recipe)
        for record in records.having(PRESENT):
            if record.id in expired:
                records.keep(record, REMOVED)
        self._store.database.commit()
        receivers = _names([*own for own in fates.doubtful.values()])
        return StateError(
            f"Rows of {_names(list(fates.doubtful))}, which went away, are also in {receivers}, but whether they were "
            "compacted cannot be told. No row was added or dropped. If they were, run once with `on_removed` drop, "
            f"then say keep again. If they only expired, run once with {receivers} moved out of the sources."
        )

    def _table_of(self, record: Record) -> Table:
        return self._store.total([segment.id for segment in record.segments], self._spec)[GROUPS]

    def _never_scored(self, kept: list[Record]) -> list[str]:
        joined = kept if self._keep_keys else []
        if waiting := [record for record in joined if self._table_of(record).values(terms.missing_true.name).any()]:
            return [f"Rows that still had no label cannot be scored now that they are gone from {_names(waiting)}."]
        return []


def _without_rewrites(fates: Fates, superseded: list[Record]) -> Fates:
    """The user has said that a name is reused for new rows. That stands, unless other files went into it too."""
    gone = [receivers for record, receivers in fates.moved.items() if record not in superseded]
    compacted = {receiver.location for receivers in gone for receiver in receivers}
    for record in superseded:
        for fate in (fates.moved, fates.doubtful):
            receivers = [each.location for each in fate.get(record, ())]
            if receivers == [record.location] and record.location not in compacted:
                del fate[record]
    return fates


def _compacted(moved: dict[Record, list[Record]]) -> list[str]:
    receivers = [*own for own in moved.values()]
    return [f"The rows of {_names(list(moved))} are now in {_names(receivers)}, and count once."] if moved else []


def _perhaps_twice(doubtful: dict[Record, list[Record]]) -> list[str]:
    return [
        f"Some rows of {record.location}, which were kept when it went, are also in {_names(receivers)}."
        for record, receivers in doubtful.items()
    ]


def _names(records: Sequence[Record]) -> str:
    return listing(sorted({record.location for record in records}), 3)

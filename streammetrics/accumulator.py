"""The accumulator: update it with rows, merge it with others, and finalize it into a result."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack

from streammetrics.errors import InputError, OptionError, StateError
from streammetrics.execution import engines
from streammetrics.execution.arrays import Arrays, fitted
from streammetrics.execution.scan import Zone, empty_table, file_parts
from streammetrics.options import ColumnOptions, Reading, ReadingOptions, Spec, View, ViewOptions
from streammetrics.result import Result
from streammetrics.sources.source import Source
from streammetrics.state import format as state_format
from streammetrics.state.format import State
from streammetrics.state.parts import ANONYMOUS, NAMED, Part, Parts
from streammetrics.statistics.table import Pile, Table
from streammetrics.storage import whole_files
from streammetrics.views.sheet import Sheet

_DEFAULT_READING = Reading()


class Accumulator:
    """Regression statistics for any number of rows, in memory that depends only on the groups.

    The options say what is accumulated. An `update` or `merge` happens entirely or not at all, and
    is refused if it would count rows twice. One accumulator is not for several threads at once:
    give each its own, and merge them.
    """

    _open_in: int | None  # the process in which our last anonymous part can still grow

    def __init__(self, **options: Unpack[ColumnOptions]) -> None:
        self._start(Spec.of(options))

    def update(
        self,
        source: Any = None,
        *,
        y_true: Any = None,
        y_pred: Any = None,
        weight: Any = None,
        **options: Unpack[ReadingOptions],
    ) -> Self:
        """Add the rows of a source (files, frames or batches), or of arrays given by keyword."""
        reading = Reading.of(options) if options else _DEFAULT_READING
        named = [Part(NAMED, reading.part)] if reading.part else []
        self._parts.refuse_overlap(named)
        spec = self._spec
        if source is None:
            arrays = Arrays(y_true, y_pred, weight)
            spec = arrays.spec(spec, may_adapt=not self._parts)
            plain = not options and spec is self._spec
            if plain and (table := arrays.quick_table(spec, self._layout)):
                self._commit(spec, table, self._anonymous() if arrays.rows else ())
                return self
            source = arrays.source(spec)
        elif not (y_true is None and y_pred is None and weight is None):
            raise OptionError(
                "With a source, `y_true`, `y_pred` and `weight` are column names, and go to Accumulator()."
            )

        source = Source.of(source, reading)
        files = {} if named else file_parts(source.files, reading.where)
        self._parts.refuse_overlap(files.values())
        done = engines.scan_anywhere(spec, reading, source)
        done.matches.require_any()

        if named:
            parts = [named[0]._replace(content=str(done.rows))]
        else:
            parts = [files[number] for number in sorted(done.files_with_rows & files.keys())]
            parts += self._anonymous() if done.rows and (done.files_with_rows - files.keys() or not files) else ()
        self._commit(spec, done.table, parts, [*source.notes, *done.omissions.notes(), *done.matches.notes()])
        return self

    def merge(self, other: Accumulator, *, skip_duplicates: bool = False) -> Self:
        """Add another accumulator's rows, leaving it unchanged.

        `skip_duplicates` ignores it if all its parts are here already, as after a retried task.
        """
        if not isinstance(other, Accumulator):
            raise OptionError(
                f"Only an Accumulator can be merged, not a {type(other).__name__}. Open a saved one with load()."
            )
        theirs, spec = other.state(), self._spec
        if theirs.spec is not spec:
            # One that has seen no arrays has not yet taken on their shape.
            if not theirs.parts and not fitted(theirs.spec, spec).differences(spec):
                return self
            spec = spec if self._parts else fitted(spec, theirs.spec)
            if differences := spec.differences(theirs.spec):
                raise StateError(f"These states were accumulated with different options: {'; '.join(differences)}.")
        if self._parts.holds_all(theirs.parts):
            if skip_duplicates or not theirs.parts:
                return self
            self._parts.refuse_overlap(theirs.parts, " To ignore a repeated state, pass `skip_duplicates`.")
        self._parts.refuse_overlap(theirs.parts)
        try:
            self._commit(spec, theirs.table, theirs.parts, theirs.notes)
        except InputError as error:
            raise StateError(str(error)) from None
        self._open_in = None
        return self

    def finalize(self, **options: Unpack[ViewOptions]) -> Result:
        """The metrics so far, for the whole state or a narrower view of it. Changes nothing."""
        view = View.of(options)
        return Result(Sheet.of(State(self._spec, self._tables.total(), notes=tuple(self._notes)), view))

    def save(self, path: whole_files.Location, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write the state to a path or URL, atomically."""
        whole_files.write_bytes(path, state_format.encode(self.state()), storage_options)

    def to_bytes(self) -> bytes:
        return bytes(state_format.encode(self.state()))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_state(state_format.decode(bytes(data), "The data"))

    @property
    def parts(self) -> tuple[Part, ...]:
        """The files, named parts and anonymous rows that have been counted."""
        return tuple(self._parts)

    @property
    def options(self) -> dict[str, Any]:
        """What is accumulated, as keywords for another Accumulator."""
        return self._spec.as_options()

    def __add__(self, other: Accumulator) -> Self:
        return self.from_state(self.state()).merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: int) -> Self:
        """Lets sum() start from 0."""
        return self.from_state(self.state()) if isinstance(other, int) and other == 0 else NotImplemented

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.options.items() if value)
        return f"<Accumulator({given}) with {len(self.parts):,} parts>"

    def state(self) -> State:
        """A snapshot, for the package's own use. Rows that are added later form a new part."""
        self._open_in = None
        return State(self._spec, self._tables.total(), self.parts, tuple(self._notes))

    @classmethod
    def from_state(cls, held: State) -> Self:
        accumulator = cls.__new__(cls)
        accumulator._start(held.spec, held.table)
        accumulator._parts.add(held.parts)
        accumulator._notes = dict.fromkeys(held.notes)
        return accumulator

    def _start(self, spec: Spec, table: Table | None = None) -> None:
        table = table or empty_table(spec)
        self._spec, self._layout, self._tables = spec, table.layout, Pile(table)
        self._zone = Zone(spec)
        self._zone.name = self._zone.of(table.keys)
        self._parts = Parts()
        self._notes: dict[str, None] = {}
        self._open_in = None

    def _anonymous(self) -> tuple[Part, ...]:
        return () if self._open_in == os.getpid() else (Part(ANONYMOUS, secrets.token_hex(16)),)

    def _commit(self, spec: Spec, table: Table, parts: Iterable[Part], notes: Iterable[str] = ()) -> None:
        """All that can fail comes before the first change."""
        if spec is not self._spec:
            self._start(spec)
        zone = self._zone.of(table.keys)
        self._tables.add(table)
        self._zone.name = zone
        for part in parts:
            self._parts.add([part])
            if part.kind == ANONYMOUS:
                self._open_in = os.getpid()
        for note in notes:
            self._notes[note] = None

"""The accumulator: update it with rows, merge it with others, and finalize it into a result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

from streammetrics.errors import OptionError
from streammetrics.execution.arrays import Arrays, fitted, fitted_to_files
from streammetrics.execution.engines import scan_anywhere
from streammetrics.execution.inputs import RAISE_FOR_PREDICTIONS
from streammetrics.execution.scan import file_parts
from streammetrics.options import Reading, Spec, View
from streammetrics.resources.forks import refuse_lost_pools
from streammetrics.sources.source import Source
from streammetrics.state.ledger import Ledger
from streammetrics.state.parts import NAMED, Part
from streammetrics.state.state import Provenance, State
from streammetrics.storage import whole_files
from streammetrics.views.plan import check_key_names
from streammetrics.views.scores import Scores
lazy from streammetrics.execution.small_batches import rows_of_arrays, rows_of_table
lazy from streammetrics.options.keywords import ReadingOptions, SpecOptions, ViewOptions
lazy from streammetrics.result import Result
lazy from streammetrics.state import format as state_format


class Accumulator:
    """Regression statistics for any number of rows, in memory that depends only on the groups.

    The options say what is accumulated. An `update` or `merge` happens entirely or not at all, and
    is refused if it would count rows twice. Several threads may use one accumulator.
    """

    def __init__(self, **options: Unpack[SpecOptions]) -> None:
        spec = Spec.of(options)
        check_key_names(spec)
        self._ledger = Ledger(State.empty(spec))

    def update(
        self,
        source: Any = None,
        *,
        y_true: Any = None,
        y_pred: Any = None,
        weight: Any = None,
        quantiles: Any = None,
        sd: Any = None,
        samples: Any = None,
        **options: Unpack[ReadingOptions],
    ) -> Self:
        """Add the rows of a source (files, frames or batches), or of arrays given by keyword."""
        forms = {"quantiles": quantiles, "sd": sd, "samples": samples}
        spread = {name: value for name, value in forms.items() if value is not None}
        if source is None:
            self._add_arrays(Arrays(y_true, y_pred, weight, spread), options)
        elif y_true is None and y_pred is None and weight is None and not spread:
            if options or not self._add_small_table(source):
                self._add_source(source, Reading.of(options))
        else:
            raise OptionError(
                "With a source, `y_true`, `y_pred` and the like are column names, and go to Accumulator()."
            )
        return self

    def merge(self, other: Accumulator, *, skip_duplicates: bool = False) -> Self:
        """Add another accumulator's rows, leaving it unchanged.

        `skip_duplicates` ignores it if all its parts are here already, as after a retried task.
        """
        if not isinstance(other, Accumulator):
            raise OptionError(
                f"Only an Accumulator can be merged, not a {type(other).__name__}. Open a saved one with load()."
            )
        theirs, ledger = other.state(), self._ledger
        with ledger.lock:
            # One that has seen no arrays has not yet taken on their shape.
            if not theirs.parts:
                theirs = State.empty(fitted(theirs.spec, ledger.spec))
            spec = fitted(ledger.spec, theirs.spec) if ledger.is_empty else ledger.spec
            ledger.merge(spec, theirs, skip_duplicates)
        return self

    def finalize(self, **options: Unpack[ViewOptions]) -> Result:
        """The metrics so far, for the whole state or a narrower view of it. Changes nothing."""
        return Result(Scores.of(self._ledger.state(with_parts=False), View.of(options)))

    def reset(self) -> Self:
        """Empty again, with the same options."""
        self._ledger = Ledger(State.empty(self._ledger.given_spec))
        return self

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
        return self._ledger.parts()

    @property
    def options(self) -> dict[str, Any]:
        """What is accumulated, as keywords for another Accumulator."""
        return self._ledger.spec.as_options()

    def __add__(self, other: Accumulator) -> Self:
        return self._with(self._ledger.copy()).merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __radd__(self, other: int) -> Self:
        """Lets sum() start from 0."""
        return self._with(self._ledger.copy()) if isinstance(other, int) and other == 0 else NotImplemented

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self._ledger.spec.chosen_options().items())
        return f"<Accumulator({given}) with {len(self.parts):,} parts>"

    def state(self) -> State:
        """A snapshot, for the package's own use."""
        return self._ledger.state()

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls._with(Ledger(state))

    @classmethod
    def _with(cls, ledger: Ledger) -> Self:
        accumulator = cls.__new__(cls)
        accumulator._ledger = ledger
        return accumulator

    def _add_arrays(self, arrays: Arrays, options: Mapping[str, Any]) -> None:
        ledger = self._ledger
        with ledger.lock:
            spec, skip_missing = arrays.fit(ledger.spec, may_adapt=ledger.is_empty), options == {"missing": "skip"}
            is_plain = spec is ledger.spec and (skip_missing or not options)
            rows = rows_of_arrays(spec, ledger.layout, arrays, skip_missing) if is_plain else None
            if rows is not None and ledger.add_rows(rows):
                return
        reading = Reading.of(options)
        if not options.get("missing"):
            reading = replace(reading, missing=RAISE_FOR_PREDICTIONS)
        self._scan(spec, Source(tables=arrays.source(spec)), reading)

    def _add_small_table(self, given: Any) -> bool:
        refuse_lost_pools()
        ledger = self._ledger
        with ledger.lock:
            rows = rows_of_table(ledger.spec, ledger.layout, given)
            return rows is not None and ledger.add_rows(rows)

    def _add_source(self, given: Any, reading: Reading) -> None:
        refuse_lost_pools()
        source, spec = Source.of(given, reading), self._ledger.spec
        self._scan(fitted_to_files(spec, source, reading) if self._ledger.is_empty else spec, source, reading)

    def _scan(self, spec: Spec, source: Source, reading: Reading) -> None:
        """Rows that are here already are refused before the scan. Its tables stay private until it has ended."""
        files = {} if reading.part else file_parts(source.files, reading.where)
        self._ledger.refuse_overlap([Part(NAMED, reading.part)] if reading.part else files.values())

        done = scan_anywhere(spec, reading, source)
        done.matches.require_any()

        if reading.part:
            parts, anonymous = [Part(NAMED, reading.part, str(done.rows))], False
        else:
            parts = [files[number] for number in sorted(done.files_with_rows & files.keys())]
            anonymous = done.rows > 0 and (not files or not done.files_with_rows <= files.keys())
        provenance = Provenance(source.given, (reading.where,), (*source.notes, *done.notes()))
        self._ledger.add(State(spec, done.tables, tuple(parts), provenance), anonymous)

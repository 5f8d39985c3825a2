"""One pass over a source: its pieces are read and scored on several threads."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Floats
from streammetrics.keys.buckets import zone_of
from streammetrics.keys.values import as_text, canonical
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Reading, Spec
from streammetrics.resources.memory import WORKING_COPIES, memory_budget
from streammetrics.resources.progress import progress_bar
from streammetrics.resources.threads import REQUESTS, for_each, ordered_map, thread_count
from streammetrics.sources.batch import Batch, Piece
from streammetrics.sources.files import File
from streammetrics.sources.labels import Join, Matches
from streammetrics.sources.omissions import Omissions
from streammetrics.sources.request import Request
from streammetrics.sources.rows import FILE_KEY, Preparation, Rows
from streammetrics.sources.source import Source
from streammetrics.state.parts import FILE, Part
from streammetrics.statistics.scoring import NO_EXTRAS, NO_WEIGHTS
from streammetrics.statistics.table import Pile, Table, combine
from streammetrics.statistics.tally import Pair, Tally
from streammetrics.statistics.worst import WorstRow, challengers, worst_of


@dataclass
class Scan:
    table: Table
    rows: int = 0  # as read, before `where`
    files_with_rows: set[int] = field(default_factory=set)  # by their numbers in the source
    matches: Matches = field(default_factory=Matches)
    omissions: Omissions = field(default_factory=Omissions)


@functools.lru_cache(maxsize=64)
def empty_table(spec: Spec) -> Table:
    return Table.empty(layout_for(spec), len(spec.pairs), spec.keys)


def preparation_for(spec: Spec, reading: Reading) -> Preparation:
    averaged = [name.removeprefix("column:") for name in layout_for(spec).extras if name != "baseline"]
    return Preparation(spec, reading, averaged)


def scan(spec: Spec, reading: Reading, source: Source, make_join: Callable[..., Join] = Join) -> Scan:
    preparation, result = preparation_for(spec, reading), Scan(empty_table(spec))
    scorer = _Scorer(spec, preparation, result.table, thread_count(reading.threads))
    with progress_bar(reading.progress) as advance:
        counting = threading.Lock()

        def count(files: list[int], rows: int) -> None:
            with counting:
                result.rows += rows
                result.files_with_rows.update(files)
                advance(rows, len(result.files_with_rows) / len(source.files) if len(source.files) > 9 else None)

        def counted(batch: Batch) -> Batch:
            count(batch.files(), batch.frame.height)
            return batch

        def pieces(request: Request) -> Iterator[Piece]:
            return (
                map(counted, piece)
                for piece in source.pieces(replace(request, on_skip=count, omissions=result.omissions), reading)
            )

        if reading.joins:
            labels = replace(Source.of(reading.labels, reading), place="The labels")
            join = make_join(
                preparation,
                reading,
                lambda request: labels.pieces(replace(request, omissions=result.omissions), reading),
            )
            work = join.pieces(pieces)
            result.matches = join.matches
        else:
            work = pieces(preparation.request)
        for_each(scorer.score, work, scorer.threads)
    result.table = scorer.table()
    return result


def file_part(file: File, where: str | None) -> Part:
    name = "/".join([*file.partition_folders(), os.path.basename(file.location)])
    return Part(FILE, file.location, file.fingerprint(), where, name)


def file_parts(files: Sequence[File], where: str | None) -> dict[int, Part]:
    """By the files' numbers. A pipe has no identity, so its rows are anonymous."""
    numbers = [number for number, file in enumerate(files) if file.size is not None]
    threads = REQUESTS if files and files[0].filesystem else 1
    return dict(
        zip(numbers, ordered_map(lambda number: file_part(files[number], where), numbers, threads), strict=True)
    )


class Zone:
    """The time zone of a state, which the first times that it meets decide."""

    def __init__(self, spec: Spec) -> None:
        self._column = spec.time
        self.name: str | None = None

    def of(self, keys: pl.DataFrame) -> str | None:
        """The zone that the state would have with these keys in it."""
        if not self._column or (times := keys.get_column(self._column)).null_count() == len(times):
            return self.name
        theirs = zone_of(times) or "no zone"
        if self.name not in (None, theirs):
            fix = "`input_tz` and `tz`" if "no zone" in (self.name, theirs) else "`tz`"
            raise InputError(
                f"Column {self._column!r} has times in {theirs}, but earlier rows have theirs in {self.name}. "
                f"Bring them into one zone with {fix}."
            )
        return theirs


class _Scorer:
    """Each thread fills a tally of its own, and starts another when the types of the keys change."""

    def __init__(self, spec: Spec, preparation: Preparation, empty: Table, threads: int) -> None:
        self.threads = threads
        self._spec, self._preparation, self._layout = spec, preparation, empty.layout
        self._tallies: dict[int, tuple[list[pl.DataType], Tally]] = {}
        self._lock = threading.Lock()
        self._done, self._zone = Pile(empty), Zone(spec)
        self._worst: tuple[WorstRow, ...] = ()

    def score(self, batch: Batch) -> None:
        rows = self._preparation.prepare(batch)
        if rows is None:
            return
        thread, kinds = threading.get_ident(), [key.dtype for key in rows.keys]
        if thread not in self._tallies or self._tallies[thread][0] != kinds:
            self._retire(thread)
            self._check_zone(rows)
            self._tallies[thread] = kinds, Tally(self._layout, len(self._spec.pairs), len(kinds))
        tally, pairs = self._tallies[thread][1], self._pairs(rows)
        weights = rows.numbers[self._spec.weight] if self._spec.weight else NO_WEIGHTS
        if not tally.add(rows.keys, pairs, weights):
            raise self._preparation.wrong_value(rows)
        if self._layout.histograms:
            self._note_worst(rows, pairs, weights)
        if tally.nbytes > Pile.SMALL and WORKING_COPIES * self.threads * tally.nbytes > memory_budget():
            del tally
            self._retire(thread)

    def table(self) -> Table:
        tallies = [self._tallies.popitem()[1][1] for _ in range(len(self._tallies))]
        tables = list(ordered_map(Tally.table, tallies, self.threads))
        del tallies
        if tables:
            self._done.add(combine(tables) if len(tables) > 1 else tables[0])
        table = self._done.loose_total()
        return replace(table, worst=self._worst) if self._worst else table

    def _retire(self, thread: int) -> None:
        if thread in self._tallies:
            table = self._tallies.pop(thread)[1].table()
            with self._lock:
                self._done.add(table)

    def _check_zone(self, rows: Rows) -> None:
        if self._spec.time:
            try:
                with self._lock:
                    self._zone.name = self._zone.of(rows.keys[-1].to_frame())
            except InputError as error:
                raise InputError(f"{rows.batch.place(0)}: {error}") from None

    def _pairs(self, rows: Rows) -> list[Pair]:
        spec, pairs = self._spec, []
        for number, prediction in enumerate(spec.y_pred):
            output = number % len(spec.y_true)
            names = [
                spec.baseline[output] if x == "baseline" else x.removeprefix("column:") for x in self._layout.extras
            ]
            extras = np.stack([rows.numbers[name] for name in names]) if names else NO_EXTRAS
            pairs.append(Pair(rows.numbers[self._preparation.truths[output]], rows.numbers[prediction], extras))
        return pairs

    def _note_worst(self, rows: Rows, pairs: Sequence[Pair], weights: Floats) -> None:
        found = []
        for number, (y, p, _) in enumerate(pairs):
            chosen = challengers(y, p, weights, [row for row in self._worst if row.pair == number])
            if not len(chosen):
                continue
            columns = [rows.batch.frame[name].gather(chosen) for name in self._spec.keys if name != FILE_KEY]
            keys = {column.name: as_text(canonical(column)) for column in columns}
            for i, row in enumerate(chosen.tolist()):
                own = {name: values[i] for name, values in keys.items()}
                found.append(WorstRow(number, float(y[row]), float(p[row]), own, str(rows.batch.place(row))))
        with self._lock:
            self._worst = worst_of([*self._worst, *found])

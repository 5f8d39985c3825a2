"""Scoring portions of several files in one scan, with a state and a sample for each."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streammetrics.execution.scan import preparation_for, scan
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.identities import identify
from streammetrics.monitor.chunks import Chunks
from streammetrics.monitor.content import is_in_table
from streammetrics.monitor.hashes import HashSet, key_hashes, mixed, row_hashes, rows_by_file
from streammetrics.monitor.intake import OmissionsByFile, Taken
from streammetrics.monitor.labels import Labels
from streammetrics.monitor.portions import Portion
from streammetrics.monitor.records import Record, Records, Segment
from streammetrics.monitor.samples import SAMPLED, Sample, Sampler, saved_hashes
from streammetrics.options import Reading, Spec
from streammetrics.resources.memory import memory_budget
from streammetrics.resources.threads import thread_count
from streammetrics.sources.batch import Batch, Piece
from streammetrics.sources.join.keyed import Keyed, read_ahead
from streammetrics.sources.join.sides import Reader
from streammetrics.sources.keys import key_column
from streammetrics.sources.labels import Join
from streammetrics.sources.readers import read_files
from streammetrics.sources.request import Request
from streammetrics.sources.rows import FILE_KEY, Preparation
from streammetrics.sources.source import Source
from streammetrics.state.state import State, no_rows
from streammetrics.state.store import PRESENT, REMOVED
from streammetrics.statistics.table import GROUPS, canonical_tables

_MOST_AHEAD = 1 << 28  # bytes of predictions that are read before any label, to learn which labels they need
_PIECE_AHEAD = 1 << 24


class Scoring:
    def __init__(self, records: Records, spec: Spec, reading: Reading, labels: Labels | None) -> None:
        self._records, self._store, self._spec, self._reading = records, records.store, spec, reading
        self._labels = labels
        self._sampled = HashSet([])  # the rows by which other files are known
        # Only the table of groups can be split by file.
        self.files_in_scan = 1000 if no_rows(spec).keys() == {GROUPS} else 1

    def read(self, portions: Sequence[Portion]) -> list[Taken]:
        records, spec = self._records.having(PRESENT, REMOVED), self._spec
        saved = [segment.sample for record in records for segment in record.segments if segment.sample]
        self._sampled = HashSet([saved_hashes(saved, SAMPLED)[0]])
        watcher = _Watcher(portions, spec, self._reading, self._sampled, Chunks(self._store))
        keyed = spec if len(portions) == 1 else replace(spec, by=(FILE_KEY, *spec.by))
        source = _WatchedSource([portion.file for portion in portions], watcher=watcher)
        with watcher.readers:
            if self._labels:
                # A source that cannot be read twice is joined through a hash table, which expired labels need.
                reading = replace(self._reading, labels=Source(tables=()))
                done = scan(keyed, reading, source, functools.partial(_join, self._labels, watcher))
            else:
                done = scan(keyed, self._reading, source)
        tables, takings = canonical_tables(done.tables), watcher.takings()
        by_file = {0: tables} if keyed is spec else {n: {GROUPS: t} for n, t in tables[GROUPS].split(FILE_KEY).items()}
        for number, taken in enumerate(takings):
            taken.tables = by_file.get(number) or no_rows(spec)
            taken.rows = taken.rows or int(number in done.files_with_rows)  # `where` may skip a table's file unread
        return takings

    def admit(self, taken: Taken, replaces: Sequence[Segment], displaces: Record | None) -> None:
        if self._spec.time and taken.tables:
            if displaces and self._store.setting("on_rewritten") == "replace":
                replaces = displaces.segments
            self._store.admit_zone(self._spec, taken.tables[GROUPS], {segment.id for segment in replaces})

    def save(self, segment: Segment, taken: Taken) -> None:
        assert taken.tables
        tables = self._store.total([segment.id], self._spec, taken.tables) if segment.id else taken.tables
        if taken.sample and segment.sample:
            merged = Sample.merged([Sample.of(segment.sample), taken.sample])
            segment.sample = merged.narrowed(SAMPLED, self._sampled, HashSet([taken.sample.hashes])).saved()
        elif taken.sample:
            segment.sample = taken.sample.saved()
        self._records.save_segment(segment)
        self._store.put_state(segment.id, State(self._spec, tables))

    def discard(self, segment: Segment) -> None:
        self._store.delete_segment(segment.id)


def _join(labels: Labels, watcher: _Watcher, preparation: Preparation, reading: Reading, _: Reader) -> Join:
    """The join asks for labels only after its first predictions, by when the watcher has read ahead."""

    def expired() -> Iterator[pl.DataFrame]:
        yield from labels.expired(watcher.keys)

    return Join(preparation, reading, lambda request: labels.current(request, watcher.keys), expired())


class _Watcher:
    """Sees every row on its way to the scan."""

    def __init__(
        self, portions: Sequence[Portion], spec: Spec, reading: Reading, known: HashSet, chunks: Chunks
    ) -> None:
        self.keys: HashSet | None = None  # the join keys of all the rows, unless they are too many to read ahead
        self.readers = contextlib.ExitStack()
        self._portions, self._reading, self._chunks = portions, reading, chunks
        self._files = [portion.file for portion in portions]
        self._join_keys = [own for own, _ in reading.on]
        # The rows of a table's files need no sample, since its log says what becomes of them.
        self._sampler = None if all(map(is_in_table, self._files)) else Sampler(known)
        sampled = preparation_for(spec, reading).request
        self._sampled = replace(sampled, columns=tuple(set(sampled.columns) - set(self._join_keys)))
        self._rows, self._counting, self._omissions = [0] * len(portions), threading.Lock(), OmissionsByFile()

    def pieces(self, request: Request) -> Iterator[Piece]:
        request = replace(request, omissions=self._omissions, postponable=frozenset())  # samples hash whole rows
        if self._sampler or self._join_keys:  # what a reader may skip depends on how the rows are laid out
            request = replace(request, where=None, clock=None)
        pieces = read_files(self._files, request, self._reading)
        return self._with_keys_known(pieces) if self._join_keys else (map(self._seen, piece) for piece in pieces)

    def takings(self) -> list[Taken]:
        samples = self._sampler.samples(len(self._files)) if self._sampler else [None] * len(self._files)
        return [
            Taken(rows, self._omissions.by_name[file.place], sample=sample)
            for file, rows, sample in zip(self._files, self._rows, samples, strict=True)
        ]

    def _with_keys_known(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        def identified(batch: Batch) -> Keyed:
            identities = identify([key_column(batch, name) for name in self._join_keys])
            return Keyed(self._seen(batch, key_hashes(identities)), identities)

        batches = read_ahead(pieces, identified, thread_count(self._reading.threads), _PIECE_AHEAD)
        self.readers.enter_context(contextlib.closing(batches))
        ahead, room = deque[Keyed](), min(_MOST_AHEAD, memory_budget() // 8)
        while room > 0 and (keyed := next(batches, None)):
            ahead.append(keyed)
            room -= keyed.nbytes
        if room > 0:
            self.keys = HashSet([key_hashes(keyed.identities) for keyed in ahead])
        while ahead:
            yield [ahead.popleft().batch]
        yield from ([keyed.batch] for keyed in batches)

    def _seen(self, batch: Batch, keys: Ints | None = None) -> Batch:
        if not batch.frame.height:
            return batch
        if self._sampler:
            hashes = row_hashes(batch, self._sampled, self._reading.time_format)
            hashes = mixed(hashes if keys is None else hashes + mixed(keys))
        for number, rows in rows_by_file(batch):
            with self._counting:
                self._rows[number] += rows.stop - rows.start
            if self._sampler:
                self._sampler.add(number, hashes[rows])
            if keys is not None:
                self._chunks.draft(self._portions[number].draft, np.sort(keys[rows]))
        return batch


@dataclass(frozen=True, kw_only=True)
class _WatchedSource(Source):
    watcher: _Watcher

    def pieces(self, request: Request, reading: Reading) -> Iterator[Piece]:
        return self.watcher.pieces(request)

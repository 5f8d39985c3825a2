"""The store's copy of the labels, which is what predictions are joined to.

A label file is read once. The hashes of both sides' keys then say which predictions a change concerns, and which labels
those need. A label that leaves its file has expired: it stays for as long as a prediction has its key.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.execution.scan import preparation_for
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.identities import identify
from streammetrics.monitor.chunks import EXPIRED, JUST_EXPIRED, Chunk, Chunks
from streammetrics.monitor.hashes import HashSet, end_to_end, hashing_version, key_hashes, rows_by_file
from streammetrics.monitor.intake import OmissionsByFile, Taken
from streammetrics.monitor.names import is_rotated, live_name
from streammetrics.monitor.portions import Portion
from streammetrics.monitor.records import LABELS, Record, Records, Segment
from streammetrics.options import Reading, Spec
from streammetrics.sources.batch import ROW_BITS, Batch, Piece, as_pieces, coalesce
from streammetrics.sources.files import File
from streammetrics.sources.join.keyed import key_names
from streammetrics.sources.join.sides import Sides
from streammetrics.sources.places import Places
from streammetrics.sources.readers import read_files
from streammetrics.sources.request import Request, missing_column
from streammetrics.sources.rows import label_column
from streammetrics.state.store import DROPPED, PRESENT, REMOVED, SUPERSEDED, Store

_ROW_STEP = "__row_step__"  # from the row number before, for messages


class Labels:
    files_in_scan = 1000

    def __init__(self, store: Store, spec: Spec, reading: Reading, recipe: str) -> None:
        self.records, self._store, self._chunks = Records(store, LABELS, recipe), store, Chunks(store)
        self._reading, self._preparation = reading, preparation_for(spec, reading)
        self._keys = key_names(len(reading.on))
        self._in_order: list[Record] = []
        self._left: list[Segment] = []  # whose labels are no longer in a file, or have been read again
        self._hash_again()
        self._before = self._chunks.of(_segments_of(self.records.having(PRESENT)))

    @property
    def request(self) -> Request:
        """Every column that the labels might supply."""
        keys = [theirs for _, theirs in self._reading.on]
        return Request(tuple(dict.fromkeys([*keys, *self._preparation.labelled, *self._preparation.request.columns])))

    def read(self, portions: Sequence[Portion]) -> list[Taken]:
        files, omissions = [portion.file for portion in portions], OmissionsByFile()
        takings = [Taken(omissions=omissions.by_name[file.place]) for file in files]

        def read_labels(request: Request) -> Iterator[Piece]:
            return read_files(files, replace(request, omissions=omissions), self._reading)

        for keyed in Sides(self._preparation, self._reading, read_labels).labels_to_keep():
            batch, hashes = keyed.batch, key_hashes(keyed.identities)
            frame = batch.frame.with_columns(pl.col(pl.Categorical).cast(pl.String))
            for number, rows in rows_by_file(batch):
                numbers = batch.positions()[rows] - (number << ROW_BITS) + portions[number].rows_before
                own = frame[rows].with_columns(pl.Series(_ROW_STEP, np.diff(numbers, prepend=0)))
                self._chunks.draft(portions[number].draft, hashes[rows], own, dict(batch.untyped))
                takings[number].rows += own.height
        return takings

    def admit(self, taken: Taken, replaces: Sequence[Segment], displaces: Record | None) -> None:
        pass

    def save(self, segment: Segment, taken: Taken) -> None:
        self.records.save_segment(segment)

    def discard(self, segment: Segment) -> None:
        self._left.append(segment)

    def apply(self, files: Sequence[File], lost: Sequence[Record], predictions: Records) -> None:
        """After the files have been read: expire what has left, and mark the predictions that must be scored again."""
        self._store.database.publish_drafts()
        order_before = self._store.setting("label order", [])
        self._in_order = _in_order([each for each in self.records.having(PRESENT) if each not in lost], files)
        current = self._chunks.of(_segments_of(self._in_order))
        arrived, left = sorted(set(current) - set(self._before)), sorted(set(self._before) - set(current))
        segments = {each.id: each for record in predictions.having(PRESENT, REMOVED) for each in record.segments}
        if self._reading.duplicate_labels != "error":
            self._store.set("label order", order := [record.id for record in self._in_order])
            if _among(order, order_before) != _among(order_before, order):
                arrived = current
        if segments and (changed := self._changed_keys(arrived, left, current)):
            for chunk, _, _ in self._chunks.meeting(self._chunks.of(segments), changed):
                predictions.mark_relabelled(segments[chunk.segment])
        self._expire(left, lost, order_before, current)

    def current(self, request: Request, wanted: HashSet | None) -> Iterator[Piece]:
        """The labels that are in a file, in the files' order. With `wanted`, only those that have these keys."""
        numbers = {each.id: number for number, record in enumerate(self._in_order) for each in record.segments}
        starts = {each.id: each.start for record in self._in_order for each in record.segments}
        chunks = sorted(self._chunks.of(numbers), key=lambda chunk: (numbers[chunk.segment], starts[chunk.segment]))
        places = Places(record.location for record in self._in_order)
        stored = {name: label_column(name) for name in self._preparation.labelled}
        stored |= {theirs: key for (_, theirs), key in zip(self._reading.on, self._keys, strict=True)}

        def batches() -> Iterator[Batch]:
            for chunk, rows in self._chosen(chunks, wanted):
                frame, number = self._chunks.labels(chunk), numbers[chunk.segment]
                if absent := [name for name in request.columns if stored.get(name, name) not in frame.columns]:
                    raise missing_column(absent[0], list(stored), places[number])
                columns = [frame.get_column(stored.get(name, name)).alias(name) for name in request.columns]
                positions = frame.get_column(_ROW_STEP).to_numpy().cumsum() + (number << ROW_BITS)
                untyped = {name: mark for name, mark in self._chunks.details(chunk).items() if name in request.columns}
                batch = Batch(pl.DataFrame(columns), places, positions, untyped)
                yield batch if rows is None or len(rows) == frame.height else batch.take(rows)

        return as_pieces(coalesce(batches()))

    def expired(self, wanted: HashSet | None) -> Iterator[pl.DataFrame]:
        """Those that expired last come first, and so win."""
        for chunk, rows in self._chosen(self._chunks.of((EXPIRED, JUST_EXPIRED))[::-1], wanted):
            yield self._chunks.labels(chunk) if rows is None else self._chunks.labels(chunk)[rows]

    def forget_unneeded(self, predictions: Records, look_at_all: bool) -> None:
        """Expired labels whose key no prediction has, or only one that is now history."""
        chunks = self._chunks.of((EXPIRED, JUST_EXPIRED) if look_at_all else (JUST_EXPIRED,))
        if not chunks:
            return
        theirs = self._chunks.of(_segments_of(predictions.having(PRESENT, REMOVED, SUPERSEDED, DROPPED)))
        expired = HashSet([self._chunks.keys(chunk) for chunk in chunks])
        needed = HashSet([keys for _, _, keys in self._chunks.meeting(theirs, expired)])
        for chunk in chunks:
            keys = self._chunks.keys(chunk)
            if not len(rows := np.flatnonzero(needed.holds(keys))):
                self._chunks.delete(chunk)
            elif len(rows) < len(keys) or chunk.segment == JUST_EXPIRED:
                self._chunks.put(chunk.id, EXPIRED, keys[rows], self._chunks.labels(chunk)[rows])

    def _chosen(self, chunks: list[Chunk], wanted: HashSet | None) -> Iterator[tuple[Chunk, Ints | None]]:
        if wanted is None:
            return ((chunk, None) for chunk in chunks)
        return ((chunk, rows) for chunk, rows, _ in self._chunks.meeting(chunks, wanted))

    def _changed_keys(self, arrived: list[Chunk], left: list[Chunk], current: list[Chunk]) -> HashSet:
        """A label that was written again as it was changes nothing, nor does one that only expired."""
        as_before = HashSet([self._row_hashes(chunk) for chunk in left] if arrived else [])
        changed = [self._chunks.keys(chunk) for chunk in arrived]
        if as_before:
            changed = [keys[~as_before.holds(self._row_hashes(c))] for c, keys in zip(arrived, changed, strict=True)]
        if left and self._reading.duplicate_labels != "error":  # among several with one key, another may now win
            touched = HashSet([self._chunks.keys(chunk) for chunk in left])
            for chunks in (self._before, current):
                keys = np.sort(end_to_end(keys for _, _, keys in self._chunks.meeting(chunks, touched)))
                changed.append(keys[1:][keys[1:] == keys[:-1]])
        return HashSet(changed)

    def _row_hashes(self, chunk: Chunk) -> Ints:
        return self._chunks.labels(chunk).drop(_ROW_STEP).hash_rows().to_numpy().view(np.int64)

    def _expire(self, left: list[Chunk], lost: Sequence[Record], order: list[int], current: list[Chunk]) -> None:
        """They are written so that the one that was winning is met first. Those with a current rival are let go."""
        places = {record: place for place, record in enumerate(order)}
        segments = {each.id: each for each in (*self._left, *(*record.segments for record in lost))}
        in_order = sorted(left, key=lambda c: (places.get(segments[c.segment].file, 0), segments[c.segment].start))
        last_wins = self._reading.duplicate_labels == "last"
        leaving = HashSet([self._chunks.keys(chunk) for chunk in left])
        overridden = HashSet([keys for _, _, keys in self._chunks.meeting(current if left else (), leaving)])
        for chunk in in_order if last_wins else reversed(in_order):
            keys = self._chunks.keys(chunk)
            if len(rows := np.flatnonzero(~overridden.holds(keys))):
                rows = rows[::-1].copy() if last_wins else rows
                self._chunks.put(None, JUST_EXPIRED, keys[rows], self._chunks.labels(chunk).drop(_ROW_STEP)[rows])
        for segment in self._left:
            self._store.delete_segment(segment.id)
        for record in lost:
            self.records.delete(record)

    def _hash_again(self) -> None:
        """The predictions' keys are hashed again when their files are, since the version is part of the recipe."""
        if self._store.setting("hashing") != hashing_version():
            for chunk in self._chunks.of({EXPIRED, JUST_EXPIRED, *_segments_of(self.records.having(PRESENT))}):
                frame = self._chunks.labels(chunk)
                keys = key_hashes(identify(frame.select(self._keys).get_columns()))
                self._chunks.put(chunk.id, chunk.segment, keys, frame)
            self._store.set("hashing", hashing_version())


def _segments_of(records: Sequence[Record]) -> set[int]:
    return {segment.id for record in records for segment in record.segments}


def _among(numbers: list[int], others: list[int]) -> list[int]:
    shared = set(others)
    return [number for number in numbers if number in shared]


def _in_order(records: list[Record], files: Sequence[File]) -> list[Record]:
    """As they are listed, except that the rotated files of a log come before it, the oldest first."""
    logs: dict[str, int] = {}
    places = {
        file.location: (logs.setdefault(live_name(file.location), place), not is_rotated(file.location), file.modified)
        for place, file in enumerate(files)
    }
    return sorted(records, key=lambda record: places.get(record.location, (len(files), True, 0)))

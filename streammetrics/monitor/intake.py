"""Reading a group of files in one scan, and storing a state for each."""

import functools
import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.execution.scan import file_part, scan
from streammetrics.monitor.changes import Seen
from streammetrics.options import Reading, Spec
from streammetrics.sources.batch import Batch
from streammetrics.sources.files import COMPRESSED, File
from streammetrics.sources.labels import Join
from streammetrics.sources.rows import FILE_KEY, label_column
from streammetrics.sources.source import Source
from streammetrics.state.state import State, no_rows
from streammetrics.state.store import SUPERSEDED, Entry, Store
from streammetrics.state.total import Zone
from streammetrics.statistics.table import GROUPS, Table, Tables, canonical_tables


class Job(NamedTuple):
    seen: Seen
    old: Entry | None = None
    keep_old: bool = False


def labels_version(files: list[File]) -> str:
    listing = [(file.location, file.size, file.modified) for file in files]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def take(jobs: list[Job], store: Store, spec: Spec, reading: Reading) -> None:
    """Raises InputError if any of the files cannot be read; the caller then rolls back."""
    files, memory = [job.seen.file for job in jobs], _LabelMemory(jobs, store, spec)
    # What `explain` keeps is not kept by key, so such files come one to a scan.
    keyed = spec if len(jobs) == 1 else replace(spec, by=(FILE_KEY, *spec.by))
    join = functools.partial(Join, remembers=memory.remembered(), observe=memory.observe)
    done = scan(keyed, reading, Source(files), join)
    tables = canonical_tables(done.tables)
    parts = {number: json.dumps(file_part(files[number], reading.where)) for number in done.files_with_rows}
    for job in jobs:
        if not job.seen.still_holds():
            raise InputError(f"{job.seen.file.name} is still being written.")
    for _, old, keep_old in jobs:
        if old and keep_old:
            store.retire(old, SUPERSEDED)
        elif old:
            store.delete(old)
    try:
        admit_zone(store, spec, tables[GROUPS])
    except InputError as error:
        raise InputError(f"{files[0].name}: {error}") from None

    labels = reading.labels.files if reading.joins else []
    waiting = range(len(jobs)) if any(map(_may_be_cut_short, labels)) else memory.waiting
    version, by_file = labels_version(labels), {0: tables} if keyed is spec else _by_file(tables)
    for number, job in enumerate(jobs):
        entry = job.seen.entry()._replace(part=parts.get(number), waiting_on=version if number in waiting else None)
        added = store.add(entry, State(spec, by_file.get(number) or no_rows(spec)))
        if reading.joins:
            store.move_blobs(_draft(number), added)


def admit_zone(store: Store, spec: Spec, table: Table) -> None:
    zone = Zone(spec, None if store.is_empty else store.setting("zone"))
    store.set("zone", zone.with_keys(table.keys).name)


def _by_file(tables: Tables) -> dict[int, Tables]:
    return {number: {GROUPS: table} for number, table in tables[GROUPS].split(FILE_KEY).items()}


def _may_be_cut_short(file: File) -> bool:
    """Whether text ends inside a line, whose last number may yet get more digits."""
    if not file.size or file.format in ("parquet", "arrow") or file.name.lower().endswith(COMPRESSED):
        return False
    try:
        with file.open() as stream:
            return stream.read_at(1, file.size - 1) not in b"\r\n\0"
    except OSError:
        return True


def _draft(number: int) -> int:
    """The owner of a file's labels until it has an entry."""
    return -1 - number


class _LabelMemory:
    """Keeps the labels that each file matched, so that its rows stay scored when those labels expire."""

    def __init__(self, jobs: list[Job], store: Store, spec: Spec) -> None:
        self._jobs, self._store = jobs, store
        self._truths = [label_column(name) for name in spec.y_true]
        self.waiting: set[int] = set()  # the files that have rows without a truth

    def remembered(self) -> Iterator[pl.DataFrame]:
        for job in self._jobs:
            if job.old and not job.keep_old:
                yield from (pl.read_ipc(io.BytesIO(data)) for data in self._store.blobs(job.old.id, "labels"))

    def observe(self, batch: Batch) -> None:
        labels = batch.frame.with_columns(pl.Series(FILE_KEY, batch.file_numbers()))
        # A truth that `derive` makes may rest on any of the labels' columns.
        truths = [labels[name].cast(pl.Float64).to_numpy() for name in self._truths if name in labels.columns]
        absent = np.isnan(truths) if truths else np.array([column.is_null().to_numpy() for column in batch.frame])
        self.waiting.update(np.unique(batch.file_numbers()[absent.any(axis=0)]).tolist())
        matched = labels.filter((~absent).sum(axis=0) > 0).partition_by(FILE_KEY, as_dict=True, include_key=False)
        for (number,), frame in matched.items():
            self._store.add_blob(_draft(number), "labels", frame.write_ipc(None, compression="zstd").getbuffer())

"""Batches that wait in memory while there is room, and then on disk, cut into partitions by key."""

import contextlib
import io
import itertools
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import InputError, reason
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.partitioning import Partitioning, partition
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import BATCH_ROWS, Batch, coalesce
from streammetrics.sources.join.keyed import Keyed, Standing
from streammetrics.sources.join.lookup import bytes_to_look_up

PARTITIONS = 64
_LARGEST_RUN = 96 << 20  # as `bytes_to_look_up` counts
_CROWDED = 4  # times its share of a run, which a partition reaches only if keys repeat
_POSITION = "__position__"


class _Run(NamedTuple):
    """Batches that were cut together."""

    shell: Batch  # with no rows
    standing: Standing
    offsets: list[int]  # in the file: where each partition starts, and where the last ends


class Spill:
    """`depth` counts how often these rows have been cut before.

    `distinct` says which rows of some batches to keep, and is asked where one key fills much of a run.
    """

    def __init__(
        self,
        key_count: int,
        room: int,
        threads: int,
        depth: int,
        distinct: Callable[[list[Keyed]], Ints] | None = None,
    ) -> None:
        self.held: list[Keyed] = []
        self.room, self.threads, self.depth = room, threads, depth
        self._key_count, self._distinct = key_count, distinct
        self._held_bytes = 0
        self._run_bytes = min(_LARGEST_RUN, room // (threads + 2))
        self._runs: list[_Run] = []
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    @property
    def on_disk(self) -> bool:
        return bool(self._runs)

    def add(self, keyed: Keyed) -> None:
        self.held.append(keyed)
        self._held_bytes += bytes_to_look_up(keyed)
        if self._held_bytes > (self.threads * self._run_bytes if self.on_disk else self.room):
            self.flush()

    def flush(self) -> None:
        for shell, standing, pieces in ordered_map(self._cut, self._take_runs(), self.threads):
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(prefix="streammetrics-")  # noqa: SIM115
                    weakref.finalize(self, _close, self._file)  # the last piece to read it may be on any thread
                offsets = list(itertools.accumulate(map(len, pieces), initial=self._file.tell()))
                self._file.writelines(pieces)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"The join cannot spill to {tempfile.gettempdir()}: {reason(error)}. "
                    "Point TMPDIR at a disk with room."
                ) from None
            self._runs.append(_Run(shell, standing, offsets))

    def __iter__(self) -> Iterator[Keyed]:
        """All the rows, in no particular order."""
        yield from self.held
        for number in range(PARTITIONS):
            yield from self.read(number)

    def read(self, number: int) -> Iterator[Keyed]:
        """A partition's rows, in the order in which they were added."""
        for standing, runs in itertools.groupby(self._runs, lambda run: run.standing):
            batches = (self._read(run, number) for run in runs if run.offsets[number] < run.offsets[number + 1])
            for batch in coalesce(batches, BATCH_ROWS // 2):
                yield Keyed.of(batch, self._key_count, standing)

    def _read(self, run: _Run, number: int) -> Batch:
        assert self._file
        with self._lock:
            self._file.seek(run.offsets[number])
            data = self._file.read(run.offsets[number + 1] - run.offsets[number])
        frame = pl.read_ipc_stream(io.BytesIO(data))
        positions = frame.drop_in_place(_POSITION).to_numpy()
        return replace(run.shell, frame=frame, origin=positions)

    def _take_runs(self) -> Iterator[list[Keyed]]:
        """Lets go of the held batches as it goes."""
        waiting, self.held, self._held_bytes = self.held[::-1], [], 0
        while waiting:
            run = [waiting.pop()]
            size = bytes_to_look_up(run[0])
            while waiting and size < self._run_bytes and _alike(run[0], waiting[-1]):
                run.append(waiting.pop())
                size += bytes_to_look_up(run[-1])
            yield run

    def _cut(self, run: list[Keyed]) -> tuple[Batch, Standing, list[bytes]]:
        frame = pl.concat([keyed.batch.frame for keyed in run], rechunk=True)
        frame = frame.hstack([pl.Series(_POSITION, np.concatenate([keyed.batch.positions() for keyed in run]))])
        values = np.hstack([keyed.identities.values for keyed in run])
        cut = partition(values, PARTITIONS, self.depth)
        if self._distinct and np.diff(cut.starts).max() > _CROWDED * frame.height / PARTITIONS:
            rows = self._distinct(run)
            frame, cut = frame[rows], partition(values.take(rows, axis=1), PARTITIONS, self.depth)
        frame = pl.DataFrame([_arranged(column, cut) for column in frame])
        pieces = [b""] * PARTITIONS
        for number, span in cut.spans():
            pieces[number] = frame.slice(span.start, span.stop - span.start).write_ipc_stream(None).getvalue()
        return replace(run[0].batch, frame=pl.DataFrame(), origin=0), run[0].standing, pieces


def _arranged(column: pl.Series, cut: Partitioning) -> pl.Series:
    if column.dtype in (pl.Float64, pl.Int64) and not column.has_nulls():
        return pl.Series(column.name, cut.arranged(column.to_numpy()))
    if isinstance(column.dtype, pl.Categorical):  # each piece would be written with all the categories
        column = column.cast(pl.String)
    return column.gather(cut.order)


def _alike(one: Keyed, other: Keyed) -> bool:
    same_source = one.batch.places is other.batch.places and one.standing == other.standing
    return (
        same_source and one.batch.untyped == other.batch.untyped and one.batch.frame.schema == other.batch.frame.schema
    )


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # a full disk has been reported already
        file.close()

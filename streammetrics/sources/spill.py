"""Batches that wait in memory while they are few, and then on disk, sorted into partitions by key."""

import contextlib
import io
import itertools
import tempfile
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import polars as pl

from streammetrics.errors import InputError, reason
from streammetrics.keys.values import as_text
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import Batch, coalesce

PARTITIONS = 128
_HELD_BYTES = 48 << 20
_POSITION, _PARTITION = "__position__", "__partition__"


class Spill:
    def __init__(self, keys: list[str], threads: int) -> None:
        self._keys, self._threads = keys, threads
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        # For each partition: where its pieces lie in the file, and an emptied batch to refill.
        self._pieces: list[list[tuple[int, int, Batch]]] = [[] for _ in range(PARTITIONS)]

    def hold_or_write(self, batches: Iterable[Batch]) -> list[Batch] | None:
        """The batches if they are few enough to keep in memory; otherwise they go to disk."""
        loads = _loads(batches)
        first = next(loads, [])
        if sum(map(_size, first)) <= _HELD_BYTES:
            return first
        loads = itertools.chain([first], loads)
        del first
        self._write(loads)
        return None

    def write(self, batches: Iterable[Batch]) -> None:
        self._write(_loads(batches))

    def read(self, partition: int) -> Iterator[Batch]:
        for offset, length, shell in self._pieces[partition]:
            assert self._file
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(length)
            frame = pl.read_ipc_stream(io.BytesIO(data))
            positions = frame.drop_in_place(_POSITION).to_numpy()
            yield replace(shell, frame=frame, origin=positions)

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # a full disk has been reported already
                self._file.close()

    def _write(self, loads: Iterable[list[Batch]]) -> None:
        for pieces in ordered_map(self._cut, loads, min(self._threads, 2)):
            try:
                self._file = self._file or tempfile.TemporaryFile(prefix="streammetrics-")  # noqa: SIM115
                for partition, data, shell in pieces:
                    self._pieces[partition].append((self._file.tell(), len(data), shell))
                    self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"The join cannot spill to {tempfile.gettempdir()}: {reason(error)}. "
                    "Point TMPDIR at a disk with room."
                ) from None

    def _cut(self, load: list[Batch]) -> list[tuple[int, memoryview, Batch]]:
        cut = []
        for batch in coalesce(load, rows=1 << 40):
            shell = replace(batch, frame=pl.DataFrame(), origin=0)
            extra = [pl.Series(_POSITION, batch.positions()), self._partition_of(batch.frame)]
            pieces = batch.frame.hstack(extra).partition_by(_PARTITION, as_dict=True, include_key=False)
            cut += [(number, piece.write_ipc_stream(None).getbuffer(), shell) for (number,), piece in pieces.items()]
        return cut

    def _partition_of(self, frame: pl.DataFrame) -> pl.Series:
        """Equal keys share a partition whatever their types, so text that is an integer counts as one."""
        mixed = pl.Series([0], dtype=pl.UInt64)
        for seed, name in enumerate(self._keys):
            key = frame.get_column(name)
            if key.dtype != pl.Int64:
                text = as_text(key)
                key = text.cast(pl.Int64, strict=False).fill_null(text.hash().reinterpret(signed=True))
            mixed = key.hash(seed) ^ mixed
        return (mixed % PARTITIONS).cast(pl.UInt8).alias(_PARTITION)


def _loads(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """Each but the last is just over what is held in memory."""
    load, size = [], 0
    for batch in batches:
        load.append(batch)
        if (size := size + _size(batch)) > _HELD_BYTES:
            yield load
            load, size = [], 0
    if load:
        yield load


def _size(batch: Batch) -> int:
    return int(batch.frame.estimated_size()) + 16 * batch.frame.height

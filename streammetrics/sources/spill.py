"""Batches that wait in memory while they are few, and then on disk, sorted into partitions by key."""

import io
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import polars as pl

from streammetrics.errors import InputError, reason
from streammetrics.keys import as_text
from streammetrics.sources.batch import Batch, coalesce

PARTITIONS = 256
_HELD_BYTES = 48 << 20
_POSITION, _PARTITION = "__position__", "__partition__"


class Spill:
    def __init__(self, keys: list[str]) -> None:
        self.held: list[Batch] = []
        self._keys = keys
        self._held_bytes = 0
        self._file: IO[bytes] | None = None
        # For each partition: where its pieces lie in the file, and an emptied batch to refill.
        self._pieces: list[list[tuple[int, int, Batch]]] = [[] for _ in range(PARTITIONS)]

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def add(self, batch: Batch) -> None:
        self.held.append(batch)
        self._held_bytes += int(batch.frame.estimated_size()) + 16 * batch.frame.height
        if self._held_bytes > _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self.held, self._held_bytes = self.held, [], 0
        try:
            self._file = self._file or tempfile.TemporaryFile(prefix="streammetrics-")  # noqa: SIM115
            for batch in coalesce(held, rows=1 << 40):
                shell = replace(batch, frame=pl.DataFrame(), origin=0)
                extra = [pl.Series(_POSITION, batch.positions()), self._partition_of(batch.frame)]
                pieces = batch.frame.hstack(extra).partition_by(_PARTITION, as_dict=True, include_key=False)
                for (partition,), piece in pieces.items():
                    data = piece.write_ipc_stream(None).getbuffer()
                    self._pieces[partition].append((self._file.tell(), len(data), shell))
                    self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"The join cannot spill to {tempfile.gettempdir()}: {reason(error)}. Point TMPDIR at a disk with room."
            ) from None

    def read(self, partition: int) -> Iterator[Batch]:
        assert self._file
        for offset, length, shell in self._pieces[partition]:
            self._file.seek(offset)
            frame = pl.read_ipc_stream(io.BytesIO(self._file.read(length)))
            positions = frame.drop_in_place(_POSITION).to_numpy()
            yield replace(shell, frame=frame, origin=positions)

    def close(self) -> None:
        if self._file:
            self._file.close()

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

"""A temporary file of 8-byte words, which any thread may write and read."""

import contextlib
import mmap
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from streammetrics.errors import InputError, reason
from streammetrics.kernels.compiling import Ints

_WORD = 8


class Scratch:
    def __init__(self) -> None:
        self._lock, self._reserving, self._words = threading.Lock(), threading.Lock(), 0
        self._map: mmap.mmap | None = None
        with _on_disk():
            self._file = tempfile.TemporaryFile(prefix="streammetrics-")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """What has been mapped lasts as long as it is in use."""
        with contextlib.suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def reserve(self, words: int) -> int:
        with self._reserving:
            self._words += words
            return self._words - words

    def write(self, values: np.ndarray, at: int | None = None) -> int:
        """Returns where they start."""
        at = self.reserve(values.size) if at is None else at
        with self._lock, _on_disk():
            self._file.seek(_WORD * at)
            self._file.write(np.ascontiguousarray(values).data)
            self._file.flush()
        return at

    def read(self, spans: Sequence[tuple[int, int]]) -> Ints:
        """Each span is a start and a count."""
        words, filled = np.empty(sum(count for _, count in spans), dtype=np.int64), 0
        for at, count in spans:
            if not count:
                continue
            with self._lock:
                self._file.seek(_WORD * at)
                self._file.readinto(words[filled : filled + count].data)
            filled += count
        return words

    def mapped(self) -> Ints:
        """All that has been written, read from disk as it is looked at."""
        if not self._words:
            return np.empty(0, dtype=np.int64)
        self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(self._map, dtype=np.int64)

    def release_pages(self) -> None:
        """So that the pages which have been looked at do not count as this process's memory."""
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


@contextlib.contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Rows cannot be set aside in {tempfile.gettempdir()}: {reason(error)}. Point TMPDIR at a disk with room."
        ) from None

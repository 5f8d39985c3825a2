"""A little evidence of each file's rows, from which they can be recognised in another file, in any order."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.kernels.compiling import Ints
from streammetrics.monitor.hashes import HashSet, end_to_end

SAMPLED = 32  # rows of a file: those with the smallest hashes
# Files that are read together learn each other's samples only afterwards, so meanwhile each keeps this many hashes.
_PROVISIONAL = 1 << 12
_NOTHING = np.empty(0, np.int64)


class Sample(NamedTuple):
    """Its own sampled rows come first. The others are rows of its own that other files have sampled."""

    total: int  # of all its rows' hashes, modulo 2^64
    hashes: Ints  # ascending
    counts: Ints  # how many rows have each

    @classmethod
    def of(cls, saved: bytes) -> Sample:
        size = _size_of(saved)
        hashes, counts = np.frombuffer(saved, "<i8", size, 8), np.frombuffer(saved, "<u4", size, 8 + 8 * size)
        return cls(int.from_bytes(saved[:8], "little"), hashes, counts.astype(np.int64))

    @classmethod
    def merged(cls, samples: Sequence[Sample]) -> Sample:
        if len(samples) == 1:
            return samples[0]
        hashes, places = np.unique(end_to_end(sample.hashes for sample in samples), return_inverse=True)
        counts = np.bincount(places, end_to_end(sample.counts for sample in samples), len(hashes))
        return cls(sum(sample.total for sample in samples) % 2**64, hashes, counts.astype(np.int64))

    def saved(self) -> bytes:
        counts = np.minimum(self.counts, 2**32 - 1).astype("<u4")
        return self.total.to_bytes(8, "little") + self.hashes.astype("<i8").tobytes() + counts.tobytes()

    def narrowed(self, size: int, *wanted: HashSet) -> Sample:
        """The smallest hashes, and any others that are wanted."""
        if len(self.hashes) <= size:
            return self
        keep = np.arange(len(self.hashes)) < size
        for each in wanted:
            keep |= each.holds(self.hashes)
        return Sample(self.total, self.hashes[keep], self.counts[keep])


def saved_hashes(saved: Sequence[bytes], most: int = 1 << 62) -> tuple[Ints, Ints]:
    """The first hashes of many samples at once, and the number of the sample that each belongs to."""
    pieces = [each[8 : 8 + 8 * min(most, _size_of(each))] for each in saved]
    sizes = np.array([len(piece) // 8 for piece in pieces], np.int64)
    return np.frombuffer(b"".join(pieces), "<i8"), np.arange(len(pieces)).repeat(sizes)


def _size_of(saved: bytes) -> int:
    """The total takes 8 bytes, each hash 8, and each count 4."""
    return (len(saved) - 8) // 12


class Sampler:
    """Takes the row hashes of some files, from any thread and in any order."""

    def __init__(self, known: HashSet) -> None:
        self._known, self._lock = known, threading.Lock()
        self._samples: dict[int, Sample] = {}

    def add(self, file: int, hashes: Ints) -> None:
        total = int(hashes.view(np.uint64).sum())
        so_far = self._samples.get(file)
        if so_far and len(so_far.hashes) >= _PROVISIONAL:
            keep = hashes <= so_far.hashes[_PROVISIONAL - 1]
            hashes = hashes[keep | self._known.holds(hashes) if self._known else keep]
        sample = Sample(total, *np.unique(hashes, return_counts=True))
        with self._lock:
            if so_far := self._samples.get(file):
                sample = Sample.merged([so_far, sample])
            self._samples[file] = sample.narrowed(_PROVISIONAL, self._known)

    def samples(self, files: int) -> list[Sample]:
        samples = [self._samples.get(file, Sample(0, _NOTHING, _NOTHING)) for file in range(files)]
        neighbours = HashSet([sample.hashes[:SAMPLED] for sample in samples])
        return [sample.narrowed(SAMPLED, self._known, neighbours) for sample in samples]

"""Keys and rows as 64-bit words, which are the same whatever the file's format."""

import contextlib
import functools
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Ints
from streammetrics.keys.identities import Identities, identify
from streammetrics.keys.values import is_text
from streammetrics.sources.batch import Batch
from streammetrics.sources.keys import key_column
from streammetrics.sources.request import Request
from streammetrics.sources.times import time_column

_MULTIPLIERS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


@functools.cache
def hashing_version() -> int:
    """Polars hashes the texts, and may do so differently in another release."""
    return int(key_hashes(identify([pl.Series(["a key", "a key that is longer than most of them are"])])).sum())


def key_hashes(identities: Identities) -> Ints:
    """A lone integer is its own hash, so that ids which rise with time fall in narrow ranges."""
    hashes: Ints = identities.values[0]
    for values in identities.values[1:]:
        hashes = mixed(hashes) + values
    return hashes + identities.kinds * _MULTIPLIERS[0] if len(identities.kinds) else hashes


def mixed(words: Ints) -> Ints:
    bits = words.view(np.uint64)
    for multiplier in _MULTIPLIERS:
        bits = bits ^ (bits >> np.uint64(32))
        bits *= np.uint64(multiplier)
    return bits.view(np.int64)


def row_hashes(batch: Batch, request: Request, time_format: str | None) -> Ints:
    """Of the columns that are asked for. A missing value adds nothing, as if its column were not there."""
    hashes = np.zeros(batch.frame.height, np.int64)
    for name in request.columns:
        if name in batch.frame.columns and (words := _words(batch, name, request, time_format)) is not None:
            values = words.fill_null(0).to_numpy() if words.has_nulls() else words.to_numpy()
            own = mixed(values + zlib.crc32(name.encode()))
            hashes += own * words.is_not_null().to_numpy() if words.has_nulls() else own
    return hashes


def _words(batch: Batch, name: str, request: Request, time_format: str | None) -> pl.Series | None:
    """Compaction may store numbers and times less finely, so float32 and whole seconds are compared."""
    column = batch.frame.get_column(name)
    if column.dtype.is_nested() or column.null_count() == len(column):
        return None
    if name in request.times:
        with contextlib.suppress(InputError):  # the scan raises it again, unless `where` leaves that row out
            return time_column(batch, name, time_format).dt.epoch("s")
    elif name in request.keys:
        key = key_column(batch, name)
        return pl.Series(_hashes_of(key)).set(key.is_null(), None)
    elif column.dtype.is_numeric() or is_text(column.dtype):
        numbers = column.cast(pl.String) if is_text(column.dtype) else column
        singles = numbers.cast(pl.Float64, strict=False).cast(pl.Float32).fill_nan(None)
        bits = (singles.to_numpy() + np.float32(0)).view(np.int32)  # -0.0 becomes 0.0
        words = pl.Series(bits.astype(np.int64))
        return words.set(singles.is_null(), None) if singles.has_nulls() else words
    return None


def _hashes_of(key: pl.Series) -> Ints:
    if not isinstance(key.dtype, pl.Categorical):
        return key_hashes(identify([key]))
    distinct = key.drop_nulls().unique()
    codes = distinct.to_physical().to_numpy()
    by_code = np.zeros(int(codes.max()) + 1, np.int64)
    by_code[codes] = key_hashes(identify([distinct]))
    return by_code.take(key.to_physical().fill_null(0).to_numpy())


def rows_by_file(batch: Batch) -> Iterable[tuple[int, slice]]:
    """The runs of rows that come from one file."""
    if isinstance(batch.origin, int):
        return [(batch.files()[0], slice(0, batch.frame.height))]
    numbers = batch.file_numbers()
    starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist()]
    stops = [*starts[1:], len(numbers)]
    return [(int(numbers[start]), slice(start, stop)) for start, stop in zip(starts, stops, strict=True)]


def end_to_end(arrays: Iterable[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.int64), *arrays])


class HashSet:
    """A table of flags turns away most strangers, for much less than a search of the members costs."""

    def __init__(self, arrays: Sequence[Ints]) -> None:
        self._members = np.sort(end_to_end(arrays))
        self._bits = min(26, len(self._members).bit_length() + 5)
        self._flags = np.zeros(1 << self._bits, np.bool_)
        for hashes in arrays:
            self._flags[self._places(hashes)] = True

    def __bool__(self) -> bool:
        return bool(len(self._members))

    def has_any_between(self, low: int, high: int) -> bool:
        return bool(self._members.searchsorted(low) < self._members.searchsorted(high, "right"))

    def holds(self, hashes: Ints) -> NDArray[np.bool_]:
        held: NDArray[np.bool_] = self._flags.take(self._places(hashes))
        if not held.any():
            return held
        rows = np.flatnonzero(held)
        rows = rows[np.argsort(hashes[rows])]  # a search is several times faster in order
        likely = hashes[rows]
        held[rows] = self._members.take(self._members.searchsorted(likely), mode="clip") == likely
        return held

    def _places(self, hashes: Ints) -> Ints:
        return ((hashes.view(np.uint64) * np.uint64(_MULTIPLIERS[1])) >> np.uint64(64 - self._bits)).view(np.int64)

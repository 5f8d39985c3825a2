"""Key columns of any type as 64-bit words, and back."""

import secrets
import threading
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Ints, Ints2
from streammetrics.keys.index import Index, examples_of
from streammetrics.keys.strips import Words
from streammetrics.keys.values import is_text

# Every 64-bit word can be a key, so null is one drawn at random: 5e-20 that a given key equals it.
_NULL = secrets.randbits(64) - 2**63
_SAMPLE, _MEASURED = 4096, 256
_TEXT_OVERHEAD = 64  # bytes that Polars spends on finding a category, beside its text


class KeyCoder:
    """For columns whose types stay those of `samples`. Threads may share one, and then agree on every word."""

    def __init__(self, samples: Sequence[pl.Series]) -> None:
        self._columns = [_ColumnCoder(sample) for sample in samples]

    @property
    def nbytes(self) -> int:
        """The memory of the texts that the words stand for."""
        return sum(column.nbytes for column in self._columns)

    def words(self, keys: Sequence[pl.Series]) -> Words:
        return [column.words(key) for column, key in zip(self._columns, keys, strict=True)]

    def keys(self, words: Ints2) -> pl.DataFrame:
        return pl.DataFrame([column.values(row) for column, row in zip(self._columns, words, strict=True)])


class _ColumnCoder:
    """A number's word is its bits, and a text's is its code in a categorical."""

    def __init__(self, sample: pl.Series) -> None:
        self.nbytes = 0
        self._codes_seen = 0
        self._measuring = threading.Lock()
        sample = sample.clear()
        if isinstance(sample.dtype, pl.String | pl.Null | pl.Decimal | pl.Int128 | pl.UInt128):
            sample = sample.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
        # Polars forgets a categorical's codes once no column of its type is alive.
        self._sample, self._kind = sample, sample.dtype

    def words(self, key: pl.Series) -> NDArray[np.integer]:
        if not isinstance(self._kind, pl.Categorical):
            return _bits(key)
        if (few := _few_texts(key)) is not None:
            texts, numbers = few
            return self.words(texts).take(numbers)
        if not isinstance(key.dtype, pl.Categorical):
            key = key.cast(pl.String).cast(self._kind)
        codes = key.to_physical()
        words = _bits(codes) if codes.has_nulls() or codes.dtype != pl.UInt32 else codes.to_numpy().view(np.int32)
        self._measure(key, codes.max(), words)
        return words

    def values(self, words: Ints) -> pl.Series:
        kind, key = self._kind, pl.Series(self._sample.name, words)
        if (nulls := words == _NULL).any():
            key = key.scatter(np.flatnonzero(nulls), None)
        if kind.is_float():
            return key.reinterpret(dtype=pl.Float64).cast(kind)
        if kind == pl.UInt64:
            return key.reinterpret(dtype=pl.UInt64)
        if isinstance(kind, pl.Categorical | pl.Enum):
            key = key.cast(self._sample.to_physical().dtype).cat.to(kind)
            return key if isinstance(kind, pl.Enum) else key.cast(pl.String)
        return key.cast(kind)

    def _measure(self, key: pl.Series, highest: object, words: NDArray[np.integer]) -> None:
        """Codes count up from 0, so the highest says how many texts are new. A sample gives their length."""
        with self._measuring:
            if not isinstance(highest, int) or highest < self._codes_seen:
                return
            rows = np.flatnonzero((words >= self._codes_seen) & (words <= highest))
            sample = set(key[rows[:: 1 + len(rows) // _MEASURED]])
            length = sum(len(text.encode()) for text in sample) // len(sample)
            self.nbytes += (highest + 1 - self._codes_seen) * (length + _TEXT_OVERHEAD)
            self._codes_seen = highest + 1


def _few_texts(key: pl.Series) -> tuple[pl.Series, Ints] | None:
    """Some of a column's texts, and each row's number among them, if that is much quicker than coding every row.

    Arrow holds a text as a view of two words: a short text itself, or where a long one lies. So equal views mean equal
    texts, and they repeat wherever texts are short or were expanded from a dictionary.
    """
    if key.dtype != pl.String or len(key) < 8 * _SAMPLE:
        return None
    array = key.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    all_views = np.frombuffer(array.buffers()[1], dtype=np.int64).reshape(-1, 2)
    views = all_views[array.offset : array.offset + len(key)].T
    if key.has_nulls():
        views = np.where(key.is_null().to_numpy(), -1, views)
    index = Index(2)
    index.number(views[:, :_SAMPLE])
    if index.size > _SAMPLE // 2:
        return None
    numbers = index.number(views)
    if index.size > len(key) // 2:
        return None
    return key.gather(examples_of(numbers, index.size)), numbers


def _bits(key: pl.Series) -> NDArray[np.integer]:
    # A cast is the cheaper way, where there is one: to_physical runs a query.
    if is_text(key.dtype):
        key = key.to_physical()
    elif key.dtype.is_float():
        key = key.cast(pl.Float64).reinterpret(dtype=pl.Int64)
    elif key.dtype == pl.UInt64:
        key = key.reinterpret(dtype=pl.Int64)
    if key.has_nulls():
        return key.cast(pl.Int64).fill_null(_NULL).to_numpy()
    return (key if key.dtype.is_integer() else key.cast(pl.Int64)).to_numpy()

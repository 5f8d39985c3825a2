"""Key columns of any type, turned into group numbers and back."""

import secrets
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.kernels.compiling import Ints
from streammetrics.keys.index import Index
from streammetrics.keys.values import is_text

# Every 64-bit word can be a key, so null is one drawn at random: 5e-20 that a given key equals it.
_NULL = secrets.randbits(64) - 2**63
_SAMPLE = 4096


def _fits_word(kind: pl.DataType) -> bool:
    """Whether its values, or their codes, are numbers of up to 64 bits."""
    return not isinstance(kind, pl.String | pl.Null | pl.Decimal | pl.Int128 | pl.UInt128)


class Grouper:
    """Numbers the distinct rows of key columns whose types stay the same from call to call."""

    def __init__(self, width: int) -> None:
        self.index = Index(width)
        self._text: pl.Categorical | None = None
        # Polars forgets a categorical's codes once no column of its type is alive.
        self._samples: list[pl.Series] = []

    def number(self, keys: Sequence[pl.Series]) -> Ints:
        self._samples = self._samples or [self._coded(key.clear()) for key in keys]
        words = [self._words(key) for key in keys]
        alone = len(words) == 1 and words[0].dtype == np.int64
        return self.index.number(np.ascontiguousarray(words[0])[None] if alone else np.stack(words, dtype=np.int64))

    def keys(self) -> pl.DataFrame:
        """The distinct keys, in the order of their numbers."""
        return pl.DataFrame([_values(*pair) for pair in zip(self.index.words(), self._samples, strict=True)])

    def _words(self, key: pl.Series) -> NDArray[np.integer]:
        if (few := _few_texts(key)) is None:
            return _bits(self._coded(key))
        texts, numbers = few
        return _bits(self._coded(texts)).take(numbers)

    def _coded(self, key: pl.Series) -> pl.Series:
        if _fits_word(key.dtype):
            return key
        self._text = self._text or pl.Categorical(pl.Categories.random())
        return key.cast(pl.String).cast(self._text)


def _few_texts(key: pl.Series) -> tuple[pl.Series, Ints] | None:
    """Some of a column's texts, and each row's number among them, if that is much quicker than coding every row.

    Arrow holds a text as a view of two words: a short text itself, or where a long one lies. So equal views mean equal
    texts, and they repeat wherever texts are short or were expanded from a dictionary.
    """
    if key.dtype != pl.String or len(key) < 8 * _SAMPLE:
        return None
    array = key.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    views = np.frombuffer(array.buffers()[1], dtype=np.int64).reshape(-1, 2)[array.offset :][: len(key)].T
    sample = Index(2)
    sample.number(views[:, :_SAMPLE].copy())
    if sample.size > _SAMPLE // 2:
        return None
    index, views = Index(2), views.copy()
    if key.has_nulls():
        views[:, key.is_null().arg_true().to_numpy()] = -1
    numbers = index.number(views)
    rows = np.empty(index.size, dtype=np.int64)
    rows[numbers] = np.arange(len(numbers))
    return key.gather(rows), numbers


def _bits(key: pl.Series) -> NDArray[np.integer]:
    # A cast is the cheaper way, where there is one: to_physical runs a query.
    if is_text(key.dtype):
        key = key.to_physical()
    elif key.dtype.is_float() or key.dtype == pl.UInt64:
        key = (key.cast(pl.Float64) if key.dtype.is_float() else key).reinterpret(dtype=pl.Int64)
    if key.has_nulls():
        return key.cast(pl.Int64).fill_null(_NULL).to_numpy()
    return (key if key.dtype.is_integer() else key.cast(pl.Int64)).to_numpy()


def _values(words: Ints, sample: pl.Series) -> pl.Series:
    kind, key = sample.dtype, pl.Series(sample.name, words)
    if _NULL in words:
        key = key.scatter(np.flatnonzero(words == _NULL), None)
    if kind.is_float() or kind == pl.UInt64:
        return key.reinterpret(dtype=pl.Float64 if kind.is_float() else pl.UInt64).cast(kind)
    if isinstance(kind, pl.Categorical | pl.Enum):
        return key.cast(sample.to_physical().dtype).cat.to(kind).cast(pl.String)
    return key.cast(kind)

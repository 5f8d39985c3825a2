"""Key columns of any type, turned into group numbers and back."""

import secrets
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.compiling import Ints
from streammetrics.statistics.index import Index

# Every 64-bit word can be a key, so null is one drawn at random: 5e-20 that a given key equals it.
_NULL = secrets.randbits(64) - 2**63


def _fits_word(kind: pl.DataType) -> bool:
    """Whether its values, or their codes, are numbers of up to 64 bits."""
    return not isinstance(kind, pl.String | pl.Null | pl.Time | pl.Decimal | pl.Int128 | pl.UInt128)


class Grouper:
    """Numbers the distinct rows of key columns whose types stay the same from call to call."""

    def __init__(self, width: int) -> None:
        self.index = Index(width)
        self._text: pl.Categorical | None = None
        # Polars forgets a categorical's codes once no column of its type is alive.
        self._samples: list[pl.Series] = []

    def number(self, keys: Sequence[pl.Series]) -> Ints:
        keys = [key if _fits_word(key.dtype) else self._categorize(key) for key in keys]
        self._samples = self._samples or [key.clear() for key in keys]
        words = [_words(key) for key in keys]
        alone = len(words) == 1 and words[0].dtype == np.int64
        return self.index.number(np.ascontiguousarray(words[0])[None] if alone else np.stack(words, dtype=np.int64))

    def keys(self) -> pl.DataFrame:
        """The distinct keys, in the order of their numbers."""
        return pl.DataFrame([_values(*pair) for pair in zip(self.index.words(), self._samples, strict=True)])

    def _categorize(self, key: pl.Series) -> pl.Series:
        self._text = self._text or pl.Categorical(pl.Categories.random())
        return key.cast(pl.String).cast(self._text)


def _words(key: pl.Series) -> NDArray[np.integer]:
    physical = key if key.dtype == pl.Int64 else key.to_physical()
    if physical.dtype.is_float():
        physical = physical.cast(pl.Float64)
    if physical.dtype in (pl.Float64, pl.UInt64):
        physical = physical.reinterpret(dtype=pl.Int64)
    if physical.has_nulls():
        physical = physical.cast(pl.Int64).fill_null(_NULL)
    return physical.to_numpy()


def _values(words: Ints, sample: pl.Series) -> pl.Series:
    kind, key = sample.dtype, pl.Series(sample.name, words)
    if _NULL in words:
        key = key.scatter(np.flatnonzero(words == _NULL), None)
    if kind.is_float() or kind == pl.UInt64:
        return key.reinterpret(dtype=pl.Float64 if kind.is_float() else pl.UInt64).cast(kind)
    if isinstance(kind, pl.Categorical | pl.Enum):
        return key.cast(sample.to_physical().dtype).cat.to(kind).cast(pl.String)
    return key.cast(kind)

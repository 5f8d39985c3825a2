"""Key columns of any type, turned into group numbers and back."""

from collections.abc import Sequence

import polars as pl

from streammetrics.kernels.compiling import Ints
from streammetrics.keys.index import Index
from streammetrics.keys.words import KeyCoder


class Grouper:
    """Numbers the distinct rows of key columns whose types stay the same from call to call.

    It is for one thread. Threads that share their groups use one `KeyCoder`, and an `Index` for each partition.
    """

    def __init__(self, width: int) -> None:
        self.index = Index(width)
        self._coder: KeyCoder | None = None

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + (self._coder.nbytes if self._coder else 0)

    def number(self, keys: Sequence[pl.Series]) -> Ints:
        self._coder = self._coder or KeyCoder(keys)
        return self.index.number(self._coder.words(keys))

    def keys(self) -> pl.DataFrame:
        """The distinct keys, in the order of their numbers."""
        return self._coder.keys(self.index.words()) if self._coder else pl.DataFrame()

"""What every statistic can do. Merges, roll-ups, windows and saving know nothing else of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints

NO_FLOATS, NO_INTEGERS = np.empty(0), np.empty(0, dtype=np.int64)


class Saved(NamedTuple):
    floats: Floats = NO_FLOATS
    integers: Ints = NO_INTEGERS
    details: Any = None  # whatever JSON can hold


class Statistic(ABC):
    """A summary of the rows in each of some cells. A cell is one model in one group.

    It never changes once built. However the rows are split and in whatever order the pieces are
    combined, the summary is the same, and a cell with no rows changes nothing.
    """

    @abstractmethod
    def __len__(self) -> int:
        """The number of cells."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @classmethod
    @abstractmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """The cells of all the parts, end to end."""

    @abstractmethod
    def regrouped(self, sources: Ints, targets: Ints, size: int) -> Self:
        """`size` new cells, where cell targets[i] takes in the rows of our cell sources[i]."""

    @abstractmethod
    def saved(self) -> Saved: ...

    @classmethod
    @abstractmethod
    def restored(cls, saved: Saved, size: int) -> Self:
        """Raises ValueError if this is not what `saved` gives for that many cells."""

    @classmethod
    def merged(cls, parts: Sequence[Self], targets: Ints, size: int) -> Self:
        """`size` new cells, where targets[i] takes in cell i of the stacked parts."""
        return cls.stacked(parts).regrouped(np.arange(len(targets)), targets, size)

    def take(self, cells: Ints) -> Self:
        return self.regrouped(cells, np.arange(len(cells)), len(cells))

    def blank(self, size: int) -> Self:
        """Cells with no rows."""
        return self.regrouped(NO_INTEGERS, NO_INTEGERS, size)

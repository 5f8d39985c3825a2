"""The rows with the largest absolute errors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutInts, kernel
from streammetrics.statistics.contract import Saved, Statistic

MOST_ROWS = 10


class WorstRow(NamedTuple):
    truth: float
    prediction: float
    keys: dict[str, str | None]
    place: str

    @property
    def error(self) -> float:
        return abs(self.prediction - self.truth)


@dataclass(frozen=True, slots=True)
class WorstRows(Statistic):
    cells: list[list[WorstRow]]  # worst first

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def nbytes(self) -> int:
        return 400 * sum(map(len, self.cells))  # about what a row takes as Python's objects

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return cls([*part.cells for part in parts])

    def regrouped(self, sources: Ints, targets: Ints, size: int) -> Self:
        gathered: list[list[WorstRow]] = [[] for _ in range(size)]
        for source, target in zip(sources, targets, strict=True):
            gathered[target] += self.cells[source]
        return type(self)([worst_of(rows) for rows in gathered])

    def saved(self) -> Saved:
        return Saved(details=self.cells)

    @classmethod
    def restored(cls, saved: Saved, size: int) -> Self:
        if len(saved.details) != size:
            raise ValueError("the worst rows do not suit their groups")
        return cls([[WorstRow(*row) for row in rows] for rows in saved.details])


def worst_of(rows: Iterable[WorstRow]) -> list[WorstRow]:
    """Ties go to the larger truth, so that any split of the data gives the same rows."""
    return sorted(rows, key=lambda row: (-row.error, -row.truth, -row.prediction, row.place))[:MOST_ROWS]


@np.errstate(over="ignore")
def challengers(y: Floats, p: Floats, w: Floats, held: list[WorstRow]) -> Ints:
    """The few rows of a batch that might displace the worst so far."""
    threshold = held[-1].error if len(held) == MOST_ROWS else np.finfo(float).tiny
    rows = np.empty(len(y), dtype=np.int64)
    rows = rows[: _at_least(y, p, w, threshold, rows)]
    if len(rows) > MOST_ROWS:
        errors = abs(p[rows] - y[rows])
        rows = rows[errors >= np.partition(errors, -MOST_ROWS)[-MOST_ROWS]]
    return rows[np.lexsort([-p[rows], -y[rows], -abs(p[rows] - y[rows])])[:MOST_ROWS]]


@kernel
def _at_least(y: Floats, p: Floats, w: Floats, error: float, out: OutInts) -> int:
    found = 0
    for start in range(0, len(y), 256):
        ys, ps, any_found = y[start : start + 256], p[start : start + 256], False
        for i in range(len(ys)):  # vectorises, and is nearly always all that is needed
            any_found |= abs(ps[i] - ys[i]) >= error
        if not any_found:
            continue
        for i in range(start, start + len(ys)):
            if abs(p[i] - y[i]) >= error and (len(w) == 0 or w[i] > 0):
                out[found] = i
                found += 1
    return found

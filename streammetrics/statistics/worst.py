"""The rows with the largest absolute errors."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Floats, Ints, OutInts, kernel

WORST_ROWS = 10


class WorstRow(NamedTuple):
    pair: int
    truth: float
    prediction: float
    keys: dict[str, str | None]
    place: str

    @property
    def error(self) -> float:
        return abs(self.prediction - self.truth)


def worst_of(rows: Iterable[WorstRow]) -> tuple[WorstRow, ...]:
    """The worst for each pair. Ties go to the larger truth, so that any split of the data gives the same rows."""
    kept: dict[int, list[WorstRow]] = {}
    for row in sorted(rows, key=lambda r: (r.pair, -r.error, -r.truth, -r.prediction, r.place)):
        kept.setdefault(row.pair, []).append(row)
    return tuple(row for ranked in kept.values() for row in ranked[:WORST_ROWS])


def challengers(y: Floats, p: Floats, w: Floats, held: list[WorstRow]) -> Ints:
    """The few rows of a batch that might displace the worst so far."""
    rows = np.empty(len(y), dtype=np.int64)
    rows = rows[: _at_least(y, p, w, held[-1].error if len(held) == WORST_ROWS else np.finfo(float).tiny, rows)]
    if len(rows) <= WORST_ROWS:
        return rows
    ranked = pl.DataFrame({"y": y[rows], "p": p[rows], "row": rows})
    order = [(pl.col("p") - pl.col("y")).abs(), "y", "p", -pl.col("row")]
    return ranked.top_k(WORST_ROWS, by=order)["row"].to_numpy()


@kernel
def _at_least(y: Floats, p: Floats, w: Floats, error: float, out: OutInts) -> int:
    found = 0
    for start in range(0, len(y), 256):
        ys, ps, any_found = y[start : start + 256], p[start : start + 256], False
        for i in range(len(ys)):  # vectorises, and is nearly always all that is needed
            any_found |= abs(ps[i] - ys[i]) >= error
        for i in range(start, start + len(ys) * any_found):
            if abs(p[i] - y[i]) >= error and (len(w) == 0 or w[i] > 0):
                out[found] = i
                found += 1
    return found

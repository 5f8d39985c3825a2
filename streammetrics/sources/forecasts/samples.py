"""Forecasts as lists of samples, which may differ in length."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Floats, Floats2, Ints, OutFloats, kernel, reordering
from streammetrics.keys.values import is_text
from streammetrics.sources.batch import BATCH_VALUES, Batch
from streammetrics.sources.forecasts.point import Point
from streammetrics.sources.numbers import INFINITE

_STRIP = 1 << 16  # samples that are sorted at a time, and so stay in the cache


class Samples(Point):
    """Quantiles are NumPy's linear ones. A list with a missing sample is a missing forecast."""

    def __init__(self, batch: Batch, column: str, y: Floats, point: Floats | None, levels: list[float]) -> None:
        means, self._crps = np.full(len(y), np.nan), np.full(len(y), np.nan)
        self._quantiles = {level: np.full(len(y), np.nan) for level in levels}
        for rows, samples in _strips(batch, column):
            ordered = np.sort(samples, axis=1)  # NaN comes last
            all_finite = _summarize(ordered, y, rows, means, self._crps)
            if not all_finite and (infinite := np.isinf(ordered).any(axis=1)).any():
                raise batch.fault(int(rows[infinite.argmax()]), column, f"holds a sample that {INFINITE}")
            for level, quantiles in self._quantiles.items():
                rank = level * (ordered.shape[1] - 1)
                low, high = ordered[:, int(rank)], ordered[:, min(int(rank) + 1, ordered.shape[1] - 1)]
                quantiles[rows] = low + (high - low) * (rank - int(rank))
        super().__init__(y, means if point is None else np.where(np.isnan(means), np.nan, point))

    def quantile(self, level: float) -> Floats:
        return self._quantiles[level]

    def crps(self) -> Floats:
        return self._crps


def _strips(batch: Batch, column: str) -> Iterator[tuple[Ints, Floats2]]:
    """Some rows whose lists are equally long, and those lists."""
    lists = _lists(batch, column)
    lengths = (lists.arr.len() if isinstance(lists.dtype, pl.Array) else lists.list.len()).fill_null(-1).to_numpy()
    if (empty := lengths == 0).any():
        raise batch.fault(int(empty.argmax()), column, "has no samples. Make it null if the forecast is missing.")
    for length in np.flatnonzero(np.bincount(lengths[lengths > 0])).tolist():
        rows = np.flatnonzero(lengths == length)
        alike = lists if len(rows) == len(lists) else lists.gather(rows)
        for part in _ranges(len(rows), BATCH_VALUES // length):  # a call of Polars costs as much as a strip's sort
            samples = alike[part].explode().cast(pl.Float64).to_numpy().reshape(-1, length)
            for strip in _ranges(len(samples), _STRIP // length):
                yield rows[part][strip], samples[strip]


def _ranges(rows: int, most: int) -> list[slice]:
    step = max(most, 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _lists(batch: Batch, column: str) -> pl.Series:
    lists = batch.frame.get_column(column)
    if is_text(lists.dtype):  # as in CSV or JSON: [1.5, 2, 3], or NumPy's [1.5 2. 3.]
        text = lists.cast(pl.String).str.strip_chars()
        cells = text.str.extract_all(r"[^\[\]\s,]+").list.eval(pl.element().replace(["null", "None"], "nan"))
        lists = cells.cast(pl.List(pl.Float64), strict=False)
        wrong = (lists.list.count_matches(None) > 0) | ~text.str.contains(r"^\[(?s:.*)\]$")
        if len(rows := wrong.arg_true()):
            raise batch.fault(rows[0], column, "is not a list of numbers, such as [1.5, 2, 3].")
    elif lists.dtype == pl.Null:
        lists = lists.cast(pl.List(pl.Float64))
    kind = lists.dtype
    if not (isinstance(kind, pl.List | pl.Array) and (kind.inner.is_numeric() or kind.inner == pl.Null)):
        place = batch.place(0)
        raise InputError(f"{place}: column {column!r} is {kind}, but `samples` takes lists of numbers.", place)
    return lists


@kernel
def _summarize(ordered: Floats2, y: Floats, rows: Ints, means: OutFloats, crps: OutFloats) -> bool:
    """Returns whether all the means are finite."""
    all_finite = True
    for i in range(len(rows)):
        means[rows[i]] = mean = ordered[i, 0] + _mean_above_first(ordered[i])
        crps[rows[i]] = _crps(ordered[i], y[rows[i]])
        all_finite &= math.isfinite(mean)
    return all_finite


@reordering
def _mean_above_first(samples: Floats) -> float:
    total = 0.0
    for k in range(len(samples)):
        total += samples[k] - samples[0]
    return total / len(samples)


@reordering
def _crps(ordered: Floats, y: float) -> float:
    """As twice the mean pinball loss at the levels (k + ½) / m, in which nothing cancels."""
    total, count = 0.0, len(ordered)
    for k in range(count):
        error, rank = ordered[k] - y, np.int32(k) + 0.5
        total += error * (count - rank) if error > 0 else -error * rank
    return 2 * total / (count * count)

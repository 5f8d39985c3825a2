"""Distributions, for quantiles: the values themselves while there are few, and then the middles of their bins.

How many bits are dropped depends only on the set of values, so not on their order or on how they were split.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutFloats, inner, kernel
from streammetrics.statistics.binning import SKETCH_DROPS, middles
from streammetrics.statistics.contract import Saved, Statistic
from streammetrics.statistics.histograms import Histogram

MOST_VALUES = 65_536
_TIE = 1e-12  # of the total weight: sums of weight that differ by less are equal but for rounding


@dataclass(frozen=True, slots=True)
class Sketch(Statistic):
    # The numbers of low bits that may be dropped. The first that leaves at most MOST_VALUES applies, or else the last.
    STEPS: ClassVar[tuple[int, ...]]

    histogram: Histogram  # whose bins are places in `values`
    values: Floats  # ascending and distinct
    dropped: int

    @classmethod
    def of(cls, histogram: Histogram, values: Floats, dropped: int) -> Self:
        """The `values` may be in any order, repeat, or be finer than `dropped` says."""
        used = np.zeros(len(values), dtype=np.bool_)
        used[histogram.bins] = True
        for step in (step for step in cls.STEPS if step >= dropped):
            distinct, own_places = np.unique(middles(bins_of(values[used], step), step), return_inverse=True)
            if len(distinct) <= MOST_VALUES:
                break
        places = np.zeros(len(values), dtype=np.int64)
        places[used] = own_places
        return cls(histogram.rebinned(places[histogram.bins]), distinct, step)

    @property
    def exact(self) -> bool:
        return self.dropped == 0

    def quantiles(self, level: float, weighted: bool) -> Floats:
        """NumPy's: linear, or with weights the inverted CDF. A weighted median splits a tie, as in scikit-learn."""
        histogram, out = self.histogram, np.full(len(self), np.nan)
        starts = histogram.starts(np.arange(len(self) + 1))
        _quantiles(starts, self.values[histogram.bins], histogram.weights, level, weighted, out)
        return out

    def deviations(self) -> Floats:
        """sum(w |x - median(x)|) in each cell."""
        medians = self.quantiles(0.5, weighted=True)
        return self._totals(abs(self.values[self.histogram.bins] - medians[self.histogram.cells]))

    def blur(self) -> Floats:
        """The most by which binning can have changed `deviations`."""
        half_widths = np.spacing(abs(self.values)) * ((1 << self.dropped) >> 1)
        return self._totals(half_widths[self.histogram.bins])

    def _totals(self, by_entry: Floats) -> Floats:
        return np.bincount(self.histogram.cells, by_entry * self.histogram.weights, len(self)).astype(np.float64)

    def __len__(self) -> int:
        return len(self.histogram)

    @property
    def nbytes(self) -> int:
        return self.histogram.nbytes + self.values.nbytes

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        histograms, first = [], 0
        for part in parts:
            histograms.append(part.histogram.rebinned(part.histogram.bins + first))
            first += len(part.values)
        values = np.concatenate([part.values for part in parts])
        return cls.of(Histogram.stacked(histograms), values, max(part.dropped for part in parts))

    def regrouped(self, sources: Ints, targets: Ints, size: int) -> Self:
        histogram = self.histogram.regrouped(sources, targets, size)
        used, places = np.unique(histogram.bins, return_inverse=True)
        return type(self)(histogram.rebinned(places), self.values[used], self.dropped if len(used) else 0)

    def saved(self) -> Saved:
        return Saved(np.append(self.histogram.weights, self.values), self.histogram.entries, self.dropped)

    @classmethod
    def restored(cls, saved: Saved, size: int) -> Self:
        weights, values = np.split(saved.floats, [len(saved.integers)])
        histogram = Histogram.restored(Saved(weights, saved.integers), size)
        if saved.details not in cls.STEPS or (histogram.bins >= len(values)).any():
            raise ValueError("a sketch does not suit its values")
        return cls(histogram, values, saved.details)


class ErrorSketch(Sketch):
    """Of |e|, whose quantiles need only a relative accuracy."""

    STEPS = (0, SKETCH_DROPS)

    @classmethod
    def on_grid(cls, histogram: Histogram) -> Self:
        """From a histogram whose bins are the top bits of the errors."""
        bins, places = np.unique(histogram.bins, return_inverse=True)
        return cls(histogram.rebinned(places), middles(bins, SKETCH_DROPS), SKETCH_DROPS if len(bins) else 0)


class TruthSketch(Sketch):
    """Of y, which may vary little for its size, and so keeps as many bits as it can."""

    STEPS = (*range(0, SKETCH_DROPS, 3), SKETCH_DROPS)


def bins_of(values: Floats, dropped: int) -> Ints:
    return (values + 0.0).view(np.int64) >> dropped  # adding zero turns -0.0 into 0.0


@kernel
def _quantiles(starts: Ints, values: Floats, weights: Floats, level: float, weighted: bool, out: OutFloats) -> None:
    for cell in range(len(out)):
        low, high = starts[cell], starts[cell + 1]
        total = 0.0
        for i in range(low, high):
            total += weights[i]
        if total and weighted:
            out[cell] = _inverted_cdf(values[low:high], weights[low:high], total, level)
        elif total:
            out[cell] = _linear(values[low:high], weights[low:high], level * (total - 1))


@inner
def _linear(values: Floats, counts: Floats, rank: float) -> float:
    """Ranks start at 0. One that falls between two values takes a share of each."""
    i, last_rank = 0, counts[0] - 1
    while last_rank + 1 <= rank:
        i += 1
        last_rank += counts[i]
    value: float = values[i]
    if rank > last_rank:
        value += (rank - last_rank) * (values[i + 1] - value)
    return value


@inner
def _inverted_cdf(values: Floats, weights: Floats, total: float, level: float) -> float:
    last = len(values) - 1
    i, reached = 0, weights[0]
    while i < last and (reached / total < level - _TIE or level == 1):
        i += 1
        reached += weights[i]
    value: float = values[i]
    if level == 0.5 and i < last and reached / total <= level + _TIE:
        value = (value + values[i + 1]) / 2
    return value

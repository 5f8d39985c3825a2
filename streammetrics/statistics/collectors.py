"""How rows become the statistics that are not sums of terms. A collector serves one model on one thread."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streammetrics.kernels.compiling import Floats, Ints, OutFloats, OutInts, kernel
from streammetrics.keys.index import Index
from streammetrics.statistics import layout
from streammetrics.statistics.binning import SKETCH_DROPS, BinCounter, Grid, middles
from streammetrics.statistics.contract import NO_FLOATS, NO_INTEGERS, Statistic
from streammetrics.statistics.histograms import BIN_BITS
from streammetrics.statistics.sketches import MOST_VALUES, ErrorSketch, Sketch, TruthSketch, bins_of
from streammetrics.statistics.sums import Maximum
from streammetrics.statistics.worst import WorstRow, WorstRows, challengers, worst_of

_STRIP = MOST_VALUES * 9 // 8  # rows; one strip of values that seldom repeat shows that they are too many


class Times(NamedTuple):
    ticks: Ints  # the lowest int64 where there is no time
    microseconds_per_tick: float


NO_TIMES = Times(NO_INTEGERS, 1.0)


class Origin(NamedTuple):
    keys: dict[str, str | None]
    place: str


class ModelRows(NamedTuple):
    """Some rows as one model has them. Missing values are NaN.

    `y` and `p` may be float32, if there are no inputs and no collectors.
    """

    y: Floats
    p: Floats
    w: Floats = NO_FLOATS  # empty without weights
    inputs: Sequence[Floats] = ()  # the layout's
    times: Times = NO_TIMES
    origins: Callable[[Ints], list[Origin]] = lambda rows: []
    points: Floats | None = None  # where each row is one quantile: `p`, but NaN other than at the median

    def within(self, span: slice) -> ModelRows:
        """Some of the rows, with all that a tally by key needs."""
        inputs, times = [own[span] for own in self.inputs], self.times._replace(ticks=self.times.ticks[span])
        return ModelRows(self.y[span], self.p[span], self.w[span], inputs, times)

    def last_scored(self, run_starts: Ints) -> ModelRows:
        """The truth, prediction and time of each run's last scored row, or of its first row if none is scored."""
        chosen = np.empty_like(run_starts)
        _find_last_scored(self.y, self.p, run_starts, chosen)
        return ModelRows(self.y[chosen], self.p[chosen], times=self.times._replace(ticks=self.times.ticks[chosen]))


class Collector(Protocol):
    @property
    def nbytes(self) -> int: ...

    def add(self, rows: ModelRows, groups: Ints, size: int) -> None:
        """`groups` has each row's number among the `size` groups so far. It is empty if there is only one."""

    def statistic(self, size: int) -> Statistic: ...


class _Binned:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._counter = grid, BinCounter()

    @property
    def nbytes(self) -> int:
        return self._counter.nbytes

    def add(self, rows: ModelRows, groups: Ints, size: int) -> None:
        self._counter.count(self._grid, rows.y, rows.p, rows.w, groups)

    def statistic(self, size: int) -> Statistic:
        return self._counter.histogram(size)


class _Truths:
    """Numbers the distinct values as they come, and starts again with fewer bits when there are too many."""

    KIND: type[Sketch] = TruthSketch

    def __init__(self) -> None:
        self._restart(0)

    @property
    def nbytes(self) -> int:
        return self._counter.nbytes

    def add(self, rows: ModelRows, groups: Ints, size: int) -> None:
        for start in range(0, len(rows.y), _STRIP):
            strip = slice(start, start + _STRIP)
            self._add_strip(rows.y[strip], rows.p[strip], rows.w[strip], groups[strip])
            if self._bins.size > MOST_VALUES and self._dropped < SKETCH_DROPS:
                sketch = self.statistic(size)
                self._restart(sketch.dropped)
                self._add_values(sketch.values[sketch.histogram.bins], sketch.histogram.weights, sketch.histogram.cells)

    def statistic(self, size: int) -> Sketch:
        values = middles(self._bins.words()[0], self._dropped)
        return self.KIND.of(self._counter.histogram(size), values, self._dropped)

    def _restart(self, dropped: int) -> None:
        self._dropped, self._bins, self._counter = dropped, Index(1), BinCounter()

    def _values(self, y: Floats, p: Floats) -> Floats:
        return y

    def _add_strip(self, y: Floats, p: Floats, w: Floats, groups: Ints) -> None:
        weights = w if len(w) else np.ones(len(y))
        scored = np.flatnonzero(~np.isnan(y) & ~np.isnan(p) & (weights > 0))
        self._add_values(self._values(y, p)[scored], weights[scored], groups[scored] if len(groups) else groups)

    def _add_values(self, values: Floats, weights: Floats, groups: Ints) -> None:
        if len(values):
            places = self._places(bins_of(values, self._dropped))
            self._counter.add(places | groups << BIN_BITS if len(groups) else places, weights)

    def _places(self, bins: Ints) -> Ints:
        return self._bins.number(bins[None])


class _Errors(_Truths):
    """Once bits are dropped the grid is fixed, and a bin is its own place."""

    KIND = ErrorSketch

    def add(self, rows: ModelRows, groups: Ints, size: int) -> None:
        start = 0
        while start < len(rows.y) and not self._dropped:
            strip = slice(start, start + _STRIP)
            super().add(rows.within(strip), groups[strip], size)
            start += _STRIP
        if start < len(rows.y):
            self._counter.count(Grid.SKETCH, rows.y[start:], rows.p[start:], rows.w[start:], groups[start:])

    def statistic(self, size: int) -> Sketch:
        if not self._dropped:
            return super().statistic(size)
        return ErrorSketch.on_grid(self._counter.histogram(size))

    @np.errstate(over="ignore")
    def _values(self, y: Floats, p: Floats) -> Floats:
        return abs(p - y)

    def _places(self, bins: Ints) -> Ints:
        return bins if self._dropped else super()._places(bins)


class _Worst:
    nbytes = 0

    def __init__(self) -> None:
        self._rows: list[WorstRow] = []

    def add(self, rows: ModelRows, groups: Ints, size: int) -> None:
        chosen = challengers(rows.y, rows.p, rows.w, self._rows)
        if len(chosen):
            found = zip(rows.y[chosen].tolist(), rows.p[chosen].tolist(), rows.origins(chosen), strict=True)
            self._rows = worst_of([*self._rows, *(WorstRow(y, p, *origin) for y, p, origin in found)])

    def statistic(self, size: int) -> Statistic:
        return WorstRows([self._rows])


class _Newest:
    """The time of each group's newest scored row, in microseconds."""

    def __init__(self) -> None:
        self._newest = np.empty(0)

    @property
    def nbytes(self) -> int:
        return self._newest.nbytes

    def add(self, rows: ModelRows, groups: Ints, size: int) -> None:
        if size > len(self._newest):
            self._newest = np.append(self._newest, np.full(2 * size - len(self._newest), -np.inf))
        _note_newest(rows.y, rows.p, rows.times.ticks, rows.times.microseconds_per_tick, groups, self._newest)

    def statistic(self, size: int) -> Statistic:
        return Maximum(self._newest[:size, None])


@kernel
def _find_last_scored(y: Floats, p: Floats, starts: Ints, out: OutInts) -> None:
    for run in range(len(starts)):
        row = (starts[run + 1] if run + 1 < len(starts) else len(y)) - 1
        while row > starts[run] and (math.isnan(y[row]) or math.isnan(p[row])):
            row -= 1
        out[run] = row


@kernel
def _note_newest(y: Floats, p: Floats, ticks: Ints, scale: float, groups: Ints, newest: OutFloats) -> None:
    # Times mostly ascend, so from the end nearly every row is older than one already seen.
    for i in range(len(ticks) - 1, -1, -1):
        row = np.uint64(i)
        group, time = np.uint64(groups[row]), ticks[row] * scale
        if time > newest[group] and not (math.isnan(y[row]) or math.isnan(p[row])):
            newest[group] = time


BY_GROUP: dict[str, Callable[[], Collector]] = {
    layout.ERROR_SKETCH: _Errors,
    layout.TRUTH_SKETCH: _Truths,
    layout.NEWEST_TIME: _Newest,
}
# These would be too large to keep for each group.
OVER_ALL_ROWS: dict[str, Callable[[], Collector]] = {
    layout.RESIDUALS: lambda: _Binned(Grid.RESIDUAL),
    layout.TRUTHS_BY_ERRORS: lambda: _Binned(Grid.JOINT),
    layout.WORST_ROWS: _Worst,
}

"""The scale of each series at any cutoff, from a history of any size and in any order.

Rows wait on disk, in partitions by series. Each partition is then sorted, and its running scales at the cutoffs go back
to disk, where they are looked up. Memory holds one partition for each thread, and a few numbers for each series.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.errors import InputError, Place, excerpt
from streammetrics.kernels.compiling import Floats, Ints
from streammetrics.keys.partitioning import partition
from streammetrics.options import Reading, Spec
from streammetrics.resources.threads import for_each, ordered_map, thread_count
from streammetrics.sources.batch import Batch, Piece, describe
from streammetrics.sources.cutoffs import cutoffs_in
from streammetrics.sources.history_columns import HistoryColumns
from streammetrics.sources.numbers import INFINITE, floats
from streammetrics.sources.request import Request
from streammetrics.sources.scales import (
    END,
    OWNER,
    ROW_BITS,
    TIME,
    TRUTH,
    WIDTH,
    in_time_order,
    look_up,
    pack,
    run_through,
)
from streammetrics.sources.scratch import Scratch
from streammetrics.sources.series import SeriesNumbers, Timeline
from streammetrics.sources.source import Source

# Partitions are spread over several files. Threads then write at once, and each file gives its room back once it is
# sorted, so the history is on disk about once and not twice.
_FILES, _PARTITIONS_IN_A_FILE = 16, 128
_ROWS_AT_A_TIME = 1 << 16  # neighbouring partitions are sorted together, up to this many rows


class _Waiting(NamedTuple):
    """The part of a batch that is in one file."""

    position: int  # of the batch's first row
    at: int
    starts: Ints  # of its partitions
    place: Callable[[int], Place]


class _Unsorted(NamedTuple):
    file: Scratch
    waiting: dict[str, list[_Waiting]]  # by truth


class History:
    def __init__(
        self, spec: Spec, reading: Reading, read: Callable[[Request], Iterator[Piece]], predictions: Source
    ) -> None:
        self._spec, self.time = spec, spec.history_time or spec.time or ""
        self._columns = HistoryColumns(spec, reading, self.time)
        self._series, self._timeline = SeriesNumbers(spec.series), Timeline(reading.time_format, reading.input_tz)
        self._truths, threads = list(dict.fromkeys(spec.y_true)), thread_count(reading.threads)
        self._met_a_series = False
        self._example: dict[str, str | None] = {}  # of the predictions' series
        with contextlib.ExitStack() as files, Scratch() as self._positions, Scratch() as self._sorted:
            self._unsorted = [
                _Unsorted(files.enter_context(Scratch()), {truth: [] for truth in self._truths}) for _ in range(_FILES)
            ]
            for_each(self._set_aside, read(self._columns.request), threads)
            self._cutoffs = cutoffs_in(predictions, spec, reading, self._timeline)
            # For each truth and series: where its sorted rows start, and how many there are.
            self._extents = {truth: np.zeros((len(self._series), 2), dtype=np.int64) for truth in self._truths}
            self._cursors = np.empty(len(self._series), dtype=np.int64)
            self._stopping = threading.Event()
            list(ordered_map(self._sort_file, self._unsorted, threads, self._stopping.set))
            self._rows = self._sorted.mapped().reshape(-1, WIDTH)

    def scales(self, batch: Batch, truth: str) -> dict[str, Floats]:
        """For each row of predictions. NaN where its series has too little history."""
        cutoff, series = self._spec.cutoff, self._series.of(batch)
        cutoffs = self._timeline.ticks(batch, cutoff) if cutoff else np.full(len(series), END)
        if cutoff and len(self._cutoffs) and (unforeseen := ~np.isin(cutoffs, self._cutoffs)).any():
            raise batch.fault(int(unforeseen.argmax()), cutoff, "has changed while it was being read. Run again.")
        out, latest = np.empty((2, len(series))), np.empty(len(series), dtype=np.int64)
        look_up(self._rows, self._rows.view(np.float64), self._extents[truth], series, cutoffs, out, latest)
        self._sorted.release_pages()
        if (series < len(self._extents[truth])).any():
            self._met_a_series = True
        elif not self._example:
            self._example = self._series.keys(int(series[0]))
        if not cutoff and self.time in batch.frame.columns:
            reached = latest >= self._timeline.ticks(batch, self.time)
            if reached.any():
                problem = (
                    "lies within its series' `history`. End the history before the forecasts, or name their `cutoff`."
                )
                raise batch.fault(int(reached.argmax()), self.time, problem)
        return {"absolute": out[0], "squared": out[1]}

    def require_any_match(self) -> None:
        if self._example and not self._met_a_series:
            raise InputError(
                f"The `history` has none of the predictions' series, such as {_named(self._example)}. "
                "Check `series`, and how each side writes its keys."
            )

    def _set_aside(self, batch: Batch) -> None:
        if not batch.frame.height:
            return
        batch = self._columns.of(batch)
        series, ticks = self._series.of(batch), self._timeline.ticks(batch, self.time)
        position, place = batch.position(0), self._locator(batch)
        # Neighbouring rows of one series go to their partition as one stretch.
        edges = np.concatenate([[0], np.flatnonzero(series[1:] != series[:-1]) + 1, [len(series)]])
        cut = partition(series[edges[:-1]][None], _FILES * _PARTITIONS_IN_A_FILE)
        row_starts = np.cumulative_sum(np.diff(edges)[cut.order], include_initial=True)[cut.starts]
        for truth in self._truths:
            values, rows = floats(batch, truth), np.empty((len(series), WIDTH), dtype=np.int64)
            if (infinite := np.isinf(values)).any():
                raise batch.fault(int(infinite.argmax()), truth, INFINITE)
            pack(series, ticks, values.view(np.int64), edges, cut.order, rows)
            for number, (file, waiting) in enumerate(self._unsorted):
                starts = row_starts[number * _PARTITIONS_IN_A_FILE : (number + 1) * _PARTITIONS_IN_A_FILE + 1]
                if len(own := rows[starts[0] : starts[-1]]):
                    waiting[truth].append(_Waiting(position, file.write(own), starts - starts[0], place))

    def _locator(self, batch: Batch) -> Callable[[int], Place]:
        """It holds on to nothing that grows with the rows."""
        places, first = batch.places, batch.origin
        if isinstance(first, int):
            return lambda row: describe(places, first + row)
        at = self._positions.write(batch.positions())
        return lambda row: describe(places, int(self._positions.read([(at + row, 1)])[0]))

    def _sort_file(self, unsorted: _Unsorted) -> None:
        """A range of its partitions at a time. The file is closed after the last."""
        for truth, waiting in unsorted.waiting.items():
            waiting.sort(key=lambda each: each.position)  # the order of the input, which threads have disturbed
            before = sum((each.starts for each in waiting), np.zeros(_PARTITIONS_IN_A_FILE + 1, dtype=np.int64))
            edges = np.unique(before // _ROWS_AT_A_TIME, return_index=True)[1].tolist()
            for low, high in itertools.pairwise([*edges, _PARTITIONS_IN_A_FILE]):
                if self._stopping.is_set():
                    return
                self._sort(unsorted, truth, low, high)
        unsorted.file.close()
        unsorted.waiting.clear()

    def _sort(self, unsorted: _Unsorted, truth: str, low: int, high: int) -> None:
        waiting = unsorted.waiting[truth]
        edges = [(each.at, each.starts.item(low), each.starts.item(high)) for each in waiting]
        counts = [end - start for _, start, end in edges]
        spans = [(at + WIDTH * start, WIDTH * (end - start)) for at, start, end in edges]
        rows = unsorted.file.read(spans).reshape(-1, WIDTH)
        if not len(rows):
            return
        order = in_time_order(rows, self._cursors)
        out, extents = np.empty_like(rows), self._extents[truth]
        at = self._sorted.reserve(out.size)  # what stays unwritten takes no room on disk
        truths, scales = rows.view(np.float64), out.view(np.float64)
        kept, repeated = run_through(
            rows, truths, order, self._spec.season, self._cutoffs, at // WIDTH, out, scales, extents
        )
        if repeated:
            owners = np.repeat(np.arange(len(waiting)), counts)
            raise self._twice([(waiting[owners[row]], rows[row]) for row in order[repeated - 1 : repeated + 1]])
        self._sorted.write(out[:kept], at)

    def _twice(self, found: list[tuple[_Waiting, Ints]]) -> InputError:
        places = sorted(waiting.place(int(row[OWNER]) & ((1 << ROW_BITS) - 1)) for waiting, row in found)
        row = found[0][1]
        keys = {**self._series.keys(int(row[OWNER]) >> ROW_BITS), self.time: self._timeline.show(int(row[TIME]))}
        values = " and ".join(f"{row.view(np.float64)[TRUTH]:g}" for _, row in found)
        return InputError(
            f"The history has two rows for {_named(keys)}, "
            f"with {values}: {places[0]} and {places[1]}. Remove one, or add a column to `series`.",
            places[1],
        )


def _named(keys: dict[str, str | None]) -> str:
    return ", ".join(f"{name}={excerpt(key)}" for name, key in keys.items())

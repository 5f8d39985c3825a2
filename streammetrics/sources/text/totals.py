"""A spreadsheet's row of totals, which would be scored as one huge prediction."""

import math
import re
import threading
from collections import defaultdict

import polars as pl

from streammetrics.errors import excerpt
from streammetrics.sources.batch import Batch
from streammetrics.sources.text.relay import Rows

_LABEL = re.compile(r"(?i)(grand |sub)?(totals?|sum):?")


def total_label(line: bytes, separator: str) -> str | None:
    text = line.decode(errors="replace")
    if not _LABEL.search(text):
        return None
    cells = (cell.strip(' "\r\n') for cell in text.split(separator))
    return next(filter(_LABEL.fullmatch, cells), None)


class Totals:
    """Sums a file's blocks as they come, in any order, and judges its last row once all are in."""

    def __init__(self, first_position: int) -> None:
        self._lock = threading.Lock()
        self._sums: dict[str, float] = defaultdict(float)
        self._reached, self._end = first_position, -1  # equal when every row has been seen
        self._last_position = -1
        self._suspect: tuple[Batch, str] | None = None  # the last rows so far, if they end in a label

    def add(self, rows: Rows, batch: Batch, label: str | None) -> None:
        if rows.final and rows.position == self._reached and not self._sums and not label:
            return  # a small file, which need not be summed
        sums = {column.name: _sum(column) for column in batch.frame if column.dtype == pl.Float64}
        with self._lock:
            for name, total in sums.items():
                self._sums[name] += total
            if batch.frame.height and rows.position > self._last_position:
                self._last_position, self._suspect = rows.position, (batch, label) if label else None
            self._reached += len(rows.cut.verdicts)
            if rows.final:
                self._end = rows.position + len(rows.cut.verdicts)
            if self._reached == self._end and self._suspect:
                self._judge(*self._suspect)

    def _judge(self, batch: Batch, label: str) -> None:
        for name, total in self._sums.items():
            value = batch.frame[name][-1]
            # Spreadsheets sum exact values and save rounded ones.
            if isinstance(value, float) and value and math.isclose(value, total - value, rel_tol=0.005):
                problem = f"is the sum of the rows above, in a last row labelled {excerpt(label)}. Remove that row."
                raise batch.fault(batch.frame.height - 1, name, problem)


def _sum(column: pl.Series) -> float:
    total = float(column.sum())
    return float(column.fill_nan(None).sum()) if math.isnan(total) else total

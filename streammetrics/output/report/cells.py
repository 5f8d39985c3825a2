"""A metric's figures as the cells of a table: the value, and under it the interval and the reference."""

import math
from typing import NamedTuple

from streammetrics.explain.profile import FEW_ROWS
from streammetrics.metrics.definition import HIGHER, LOWER, Metric
from streammetrics.views.plan import Column, ColumnRole
from streammetrics.views.scores import Scores
from streammetrics.views.wording import TABLE_DIGITS, column_value, told_apart

GOOD, BAD, UNSURE = "good", "bad", "unsure"
_NOTABLE_CHANGE = 0.02  # where no interval says whether a change is chance


class Detail(NamedTuple):
    text: str
    tone: str = ""


class Cell(NamedTuple):
    text: str
    details: tuple[Detail, ...] = ()
    tone: str = ""


class MetricCells:
    """One metric in each of a view's results."""

    def __init__(self, scores: Scores, metric: Metric, intervals: bool = True, reference: bool = True) -> None:
        self.metric, self._plan, self._counts = metric, scores.plan, scores.frame["n"].to_numpy()
        self._approximate, self._intervals = scores.is_approximate(metric), intervals and scores.plan.level is not None
        self._reference = scores.plan.column(metric, ColumnRole.REFERENCE) if reference else None
        self._change = scores.plan.column(metric, ColumnRole.CHANGE)
        self._column = scores.plan.columns[metric.name]
        self._numbers = {
            own.name: scores.frame[own.name].to_numpy() for own in scores.plan.columns.values() if own.metric == metric
        }

    def spell(self, value: float, column: Column | None = None) -> str:
        return column_value(column or self._column, float(value), self._approximate, TABLE_DIGITS)

    def cell(self, row: int) -> Cell:
        details = self.against_reference(row)
        if not self._intervals:
            return Cell(self.spell(self._numbers[self._column.name][row]), tuple(details))
        value, *bounds = told_apart(self._column, self._with_bounds(self._column, row), self._approximate)
        interval = [Detail(" to ".join(bounds))] if bounds else []
        return Cell(value, (*interval, *details))

    def of_reference(self, row: int) -> str:
        assert self._reference
        return self.spell(self._numbers[self._reference.name][row])

    def against_reference(self, row: int) -> list[Detail]:
        """The reference's figure, and the change from it."""
        if not (self._reference and self._change):
            return []
        theirs = Detail(f"ref. {self.of_reference(row)}")
        change = self._numbers[self._change.name][row]
        return [theirs] if math.isnan(change) else [theirs, Detail(self.spell(change, self._change), self.tone(row))]

    def interval_of_change(self, row: int) -> str:
        bounds = self._with_bounds(self._change, row)[1:] if self._change else []
        return " to ".join(self.spell(bound, self._change) for bound in bounds)

    def tone(self, row: int) -> str:
        """Whether the change from the reference is clearly good or bad."""
        better = self.metric.definition.better
        if not self._change or better not in (LOWER, HIGHER) or self._counts[row] < FEW_ROWS:
            return ""
        change, *bounds = self._with_bounds(self._change, row)
        within_chance = bounds[0] <= 0 <= bounds[1] if bounds else abs(change) < _NOTABLE_CHANGE
        if within_chance or math.isnan(change):
            return ""
        return GOOD if (change < 0) == (better == LOWER) else BAD

    def _with_bounds(self, column: Column, row: int) -> list[float]:
        values = [float(self._numbers[own.name][row]) for own in self._plan.with_bounds(column)]
        return values[:1] if any(map(math.isnan, values)) else values

"""What a check is judged on: a value for each result, and whatever makes that value no proof."""

import datetime as dt
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.differences import is_paired
from streammetrics.metrics.finishing import Totals
from streammetrics.statistics import terms
from streammetrics.statistics.pairing import shared
from streammetrics.views.age import AGE, IN_FUTURE, ages
from streammetrics.views.checks import Check
from streammetrics.views.notes import lacking_baseline
from streammetrics.views.plan import Column, ColumnRole
from streammetrics.views.scores import Scores
from streammetrics.views.wording import UNDEFINED, column_value, number, percent


@dataclass(frozen=True)
class Evidence:
    labels: list[pl.Series]
    words: list[str]  # for the labels
    values: pl.Series
    describe: Callable[[int], str]
    barred: Flags | bool = False  # results that lack too many predictions, and fail whatever their value
    too_near: Flags | bool = False  # results whose estimate passes, but whose true value might not


def of_age(scores: Scores, input_tz: str | None) -> Evidence:
    frame, by = ages(scores, input_tz), scores.plan.grouping.by
    seconds, in_future = frame[AGE], frame[IN_FUTURE]

    def describe(row: int) -> str:
        if seconds[row] is None:
            cause = "the rows are dated in the future" if in_future[row] else "no row was scored"
            return f"{UNDEFINED}, because {cause}"
        aside = ", not counting times in the future" if in_future[row] else ""
        return f"{dt.timedelta(seconds=int(seconds[row]))} old{aside}"

    return Evidence(*_labels(frame, by, list(by), scores), seconds, describe)


def of_count(check: Check, column: Column, scores: Scores) -> Evidence:
    frame, grouping = scores.frame, scores.plan.grouping
    values = frame[column.name]
    if check.percent:  # of the rows with a truth; or for missing truths, of all
        rows = frame["n"] + frame["n_missing_pred"] + (values if column.name == "n_missing_true" else 0)
        values = (values / rows.clip(1)).alias(column.name)

    def describe(row: int) -> str:
        if not check.percent:
            return f"{values[row]:,}"
        return _in_full(check, values[row]) or percent(values[row])

    return Evidence(*_labels(frame, grouping.names, grouping.words, scores), values, describe)


def of_metric(check: Check, column: Column, scores: Scores, allowances: Sequence[Check]) -> Evidence:
    metric = column.metric
    assert metric
    if scores.plan.columns.get(column.name) != column:
        scores = scores.with_view(metrics=(metric.name,))
    values, grouping, paired = scores.frame[column.name], scores.plan.grouping, is_paired(metric.calculation)
    reference = None if column.role == ColumnRole.VALUE else scores.reference

    # The baseline's predictions and the reference's count too, since a gap in those can flatter the model as well.
    lacking = {"": _lacking(scores.estimator.totals, paired)}
    if reference:
        absent, rows = _lacking(reference.estimator.totals, paired)
        lacking[" in the reference"] = reference.matched(absent), reference.matched(rows)
    barred = {place: _beyond(allowances, *counts) for place, counts in lacking.items()}
    causes = functools.cache(lambda: _causes(column, scores))
    approximate, too_near = scores.is_approximate(metric), np.zeros(len(values), dtype=np.bool_)
    if approximate:
        least, most = scores.possible_range(column)
        too_near = check.holds(values.to_numpy()) & ~check.holds_throughout(least, most)

    def describe(row: int) -> str:
        whose, noun = " or a baseline" if paired else "", "total" if grouping.summed else "row"
        gaps = " and ".join(
            f"{absent[row]:,.0f} of {counted(rows[row], noun)}{place} lack a prediction{whose}"
            for place, (absent, rows) in lacking.items()
            if barred[place][row]
        )
        if values[row] is None:
            because = (f"{UNDEFINED}, because {cause}" for cause, results in causes() if results[row])
            return f"{UNDEFINED}, and {gaps}" if gaps else next(because, UNDEFINED)
        said = column_value(column, values[row], approximate)
        if not approximate:
            said = _in_full(check, values[row]) or said
        if too_near[row]:
            said += f", which is too near the limit to tell: {_possible(column, least[row], most[row])}"
        if reference and column.role == ColumnRole.CHANGE and not grouping.names:
            counts = scores.frame["n"][row], reference.matched(reference.estimator.totals.n)[row]
            said += f", with n {number(counts[0])} against {number(counts[1])} in the reference"
        return f"{said}, but {gaps}" if gaps else said

    labels = _labels(scores.frame, grouping.names, grouping.words, scores)
    return Evidence(*labels, values, describe, np.any(list(barred.values()), axis=0), too_near)


def _possible(column: Column, least: float, most: float) -> str:
    if math.isinf(least):
        return "the reference's true value may be zero"
    return f"the true value may be from {column_value(column, least)} to {column_value(column, most)}"


def _in_full(check: Check, value: float) -> str:
    """A value that might be rounded to its threshold, with all its digits. Any other is empty."""
    if value == check.threshold:
        return ""
    if check.percent:
        return f"{100 * value!r}%" if abs(value - check.threshold) <= 5e-5 else ""
    return repr(value) if math.isclose(value, check.threshold, rel_tol=5e-6) else ""


def _causes(column: Column, scores: Scores) -> list[tuple[str, Flags]]:
    """Each reason for the column to have no value, and its results. The first that applies is the one to give."""
    assert column.metric
    calculation, reference, causes = column.metric.calculation, scores.reference, []
    own = scores.estimator.estimate(calculation)
    if column.role != ColumnRole.REFERENCE:
        causes += [(gap.case.cause, gap.results) for gap in own.gaps if not gap.skipped]
    if reference and column.role != ColumnRole.VALUE:
        theirs = reference.estimator.estimate(calculation)
        causes.append(("the reference has no scored rows", reference.lacks_rows))
        causes += [
            (f"in the reference {gap.case.cause}", reference.applies(gap.results))
            for gap in theirs.gaps
            if not gap.skipped
        ]
        causes.append(("the reference's value is zero", reference.matched(theirs.values) == 0))
    if column.bound:
        causes.append(("it has no interval", ~np.isnan(own.values)))
    return causes


def _lacking(totals: Totals, paired: bool) -> tuple[Values, Values]:
    """The rows that have a truth and were not scored, and all that have a truth."""
    absent = totals[terms.missing_pred]
    unpaired = lacking_baseline(totals) if paired and totals.holds([shared(terms.weighted_rows)]) else 0
    return absent + unpaired, totals.n + absent


def _beyond(allowances: Sequence[Check], absent: Values, rows: Values) -> Flags:
    allowed = [check.holds(absent / np.maximum(rows, 1) if check.percent else absent) for check in allowances]
    beyond: Flags = absent > 0
    return beyond & ~np.all(allowed, axis=0) if allowed else beyond


def _labels(
    frame: pl.DataFrame, keys: Sequence[str], words: list[str], scores: Scores
) -> tuple[list[pl.Series], list[str]]:
    if len(scores.plan.models) > 1:
        keys, words = [*keys, "y_pred"], [*words, "model"]
    return [frame.get_column(name) for name in keys], words

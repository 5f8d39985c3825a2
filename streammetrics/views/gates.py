"""Running checks. Nothing that is undefined, missing or out of view lets one pass."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.differences import is_paired
from streammetrics.metrics.finishing import Totals
from streammetrics.statistics import terms
from streammetrics.statistics.pairing import shared
from streammetrics.text import printable
from streammetrics.views.age import AGE, ages
from streammetrics.views.checks import Check
from streammetrics.views.grouping import Grouping
from streammetrics.views.notes import lacking_baseline
from streammetrics.views.plan import COUNTS, Column, Role
from streammetrics.views.scores import Scores
from streammetrics.views.wording import column_value, label, percent, series_of_words

_MOST_FAILURES = 1000  # that an outcome lists
_NAMED = 5  # in its message


@dataclass(frozen=True)
class Outcome:
    """True if the check passed."""

    check: str
    passed: bool
    message: str
    failures: list[dict[str, Any]]  # the keys and values of the results that fail, worst first

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.message


class Outcomes(tuple[Outcome, ...]):
    """True if every check passed."""

    @property
    def passed(self) -> bool:
        return all(self)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(map(str, self))


@dataclass(frozen=True)
class _Evidence:
    """What one check is judged on, for each result."""

    labels: list[pl.Series]
    words: list[str]  # for the labels
    values: pl.Series
    describe: Callable[[int], str]
    barred: Flags | None = None  # results that fail whatever their value


def run_checks(checks: Sequence[Check], scores: Scores, input_tz: str | None = None) -> Outcomes:
    allowances = [check for check in checks if check.allows_missing_predictions]
    outcomes, grouping = [], scores.plan.grouping
    for check in checks:
        if check.column is None:
            outcomes.append(_judge(check, _of_age(scores, input_tz or scores.view.input_tz), grouping))
        elif not any(scores.frame[name].sum() for name in COUNTS):
            outcomes.append(_outcome(check, "the view has no rows"))
        elif check.column.metric:
            outcomes.append(_judge(check, _of_metric(check.column, scores, allowances), grouping))
        else:
            outcomes.append(_judge(check, _of_count(check.column, check.percent, scores), grouping))
    return Outcomes(outcomes)


def _of_age(scores: Scores, input_tz: str | None) -> _Evidence:
    frame, by = ages(scores, input_tz), scores.plan.grouping.by
    seconds = frame[AGE]

    def describe(row: int) -> str:
        return "no scored row" if seconds[row] is None else f"{dt.timedelta(seconds=int(seconds[row]))} old"

    return _Evidence(*_labels(frame, by, list(by), scores), seconds, describe)


def _of_count(column: Column, as_share: bool, scores: Scores) -> _Evidence:
    frame, grouping = scores.frame, scores.plan.grouping
    values = frame[column.name]
    if as_share:  # of the rows with a truth; or for missing truths, of all
        rows = frame["n"] + frame["n_missing_pred"] + (values if column.name == "n_missing_true" else 0)
        values = (values / rows.clip(1)).alias(column.name)
    spell = percent if as_share else "{:,}".format
    return _Evidence(*_labels(frame, grouping.names, grouping.words, scores), values, lambda row: spell(values[row]))


def _of_metric(column: Column, scores: Scores, allowances: Sequence[Check]) -> _Evidence:
    assert column.metric
    if scores.plan.columns.get(column.name) != column:
        scores = scores.with_view(metrics=(column.metric.name,))
    values, grouping, paired = scores.frame[column.name], scores.plan.grouping, is_paired(column.metric.calculation)

    # The baseline's predictions and the reference's count too, since a gap in those can flatter the model as well.
    lacking = {"": _lacking(scores.estimator.totals, paired)}
    if scores.reference and column.role != Role.VALUE:
        theirs = _lacking(scores.reference.estimator.totals, paired)
        lacking[" in the reference"] = scores.reference.matched(theirs[0]), scores.reference.matched(theirs[1])
    barred = {place: _beyond(allowances, *counts) for place, counts in lacking.items()}

    def describe(row: int) -> str:
        said = [column_value(column, values[row], scores.is_approximate(column.metric))]  # type: ignore[arg-type]
        for place, (absent, rows) in lacking.items():
            if barred[place][row]:
                whose = " or a baseline" if paired else ""
                said.append(f"{absent[row]:,.0f} of {counted(rows[row], 'row')}{place} lack a prediction{whose}")
        return ", but ".join(said)

    labels = _labels(scores.frame, grouping.names, grouping.words, scores)
    return _Evidence(*labels, values, describe, np.any(list(barred.values()), axis=0))


def _lacking(totals: Totals, paired: bool) -> tuple[Values, Values]:
    """The rows that have a truth and were not scored, and all that have a truth."""
    absent = totals[terms.missing_pred]
    unpaired = lacking_baseline(totals) if paired and totals.holds([shared(terms.weighted_rows)]) else 0
    return absent + unpaired, totals.n + absent


def _beyond(allowances: Sequence[Check], absent: Values, rows: Values) -> Flags:
    allowed = [
        check.compare(absent / np.maximum(rows, 1) if check.percent else absent, check.threshold)
        for check in allowances
    ]
    beyond: Flags = (absent > 0) & ~np.all(allowed or [False], axis=0)
    return beyond


def _labels(
    frame: pl.DataFrame, keys: Sequence[str], words: list[str], scores: Scores
) -> tuple[list[pl.Series], list[str]]:
    if len(scores.plan.models) > 1:
        keys, words = [*keys, "y_pred"], [*words, "model"]
    return [frame.get_column(name) for name in keys], words


def _judge(check: Check, evidence: _Evidence, grouping: Grouping) -> Outcome:
    values = evidence.values.cast(pl.Float64).to_numpy()
    if not len(values):
        return _outcome(check, "the view has no rows")
    misses = np.isnan(values) | ~check.compare(values, check.threshold)
    failing = np.flatnonzero(misses if evidence.barred is None else misses | evidence.barred)
    # Those with no value come first, then those that are farthest out, then those that only lack predictions.
    distances = np.where(misses, np.nan_to_num(abs(values - check.threshold), nan=np.inf), -1)
    worst = failing[np.argsort(-distances[failing], kind="stable")][:_MOST_FAILURES]
    failures = pl.DataFrame([column.gather(worst) for column in (*evidence.labels, evidence.values)]).to_dicts()

    if not evidence.labels:
        detail = f"over all the rows in view, it is {evidence.describe(0)}"
    else:
        detail = f"it ran on each {series_of_words(evidence.words)}, and "
        keys = [grouping.readable(key) for key in evidence.labels]
        named = [
            f"{label({key.name: key[row] for key in keys})} ({evidence.describe(row)})"
            for row in worst[:_NAMED].tolist()
        ]
        more = f"; and {len(failing) - _NAMED:,} more" if len(failing) > _NAMED else ""
        order = ", worst first" if len(named) > 1 else ""
        detail += (
            f"{len(failing):,} of {len(values):,} failed{order}: {'; '.join(named)}{more}"
            if named
            else f"all {len(values):,} passed"
        )
    if evidence.barred is not None and evidence.barred.any():
        detail += ". To allow for missing predictions, add a check such as 'n_missing_pred<=1%'"
    return _outcome(check, detail, failures)


def _outcome(check: Check, detail: str, failures: list[dict[str, Any]] | None = None) -> Outcome:
    """With no list of failures there was nothing to judge, which fails too."""
    passed = failures == []
    message = f"{'Passed' if passed else 'FAILED'} {check.text}: {detail}."
    return Outcome(check.text, passed, printable(message), failures or [])

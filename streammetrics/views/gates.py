"""Running checks. Nothing that is undefined, missing or out of view lets one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.text import printable
from streammetrics.views.checks import Check
from streammetrics.views.evidence import Evidence, of_age, of_count, of_metric
from streammetrics.views.grouping import Grouping
from streammetrics.views.periods import Period
from streammetrics.views.plan import COUNTS, Column, ColumnRole
from streammetrics.views.scores import Scores
from streammetrics.views.wording import first_few, label, series_of_words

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
class _Judgement:
    passed: bool
    sentences: list[str]
    failures: list[dict[str, Any]]


_NO_ROWS = _Judgement(False, ["the view has no rows"], [])


def run_checks(checks: Sequence[Check], scores: Scores, input_tz: str | None = None) -> Outcomes:
    allowances = [check for check in checks if check.allows_missing_predictions]
    outcomes = []
    for check in checks:
        judged = _run(check, scores, allowances, input_tz or scores.view.input_tz)
        message = f"{'Passed' if judged.passed else 'FAILED'} {check.text}: {'. '.join(judged.sentences)}."
        outcomes.append(Outcome(check.text, judged.passed, printable(message), judged.failures[:_MOST_FAILURES]))
    return Outcomes(outcomes)


def _run(check: Check, scores: Scores, allowances: Sequence[Check], input_tz: str | None) -> _Judgement:
    column, grouping = check.column, scores.plan.grouping
    if column is None:
        return _judge(check, of_age(scores, input_tz), grouping)
    if not any(scores.frame[name].sum() for name in COUNTS):
        return _NO_ROWS
    evidence = of_metric(check, column, scores, allowances) if column.metric else of_count(check, column, scores)
    judged = _judge(check, evidence, grouping)
    if scores.view.last and not grouping.time:  # nothing else shows how long ago that was
        ends = Period.of(scores.state, scores.view).in_words()
        judged = replace(judged, sentences=[*judged.sentences, f"The view is {ends}"]) if ends else judged
    return _with_reference_judged(judged, column, scores) if column.role == ColumnRole.CHANGE else judged


def _with_reference_judged(judged: _Judgement, column: Column, scores: Scores) -> _Judgement:
    """A change proves nothing if a whole group has gone, or if the view is largely set against itself."""
    reference, objections = scores.reference, []
    assert reference
    opening = "But the" if judged.passed else "Also, the"
    unseen = reference.unseen_groups.head(_MOST_FAILURES).to_dicts()
    if unseen:
        count = reference.unseen_groups.height
        named = first_few([label(keys) for keys in unseen[:_NAMED]], count)
        objections.append(f"{opening} view has no rows for {counted(count, 'group')} of the reference: {named}")
    if reference.shared_rows and not scores.plan.grouping.time:
        objections.append(
            f"{opening} reference's range holds {reference.shared_rows:,} of the view's own rows, "
            "which hides a change. Choose a view and a range that do not overlap"
        )
    failures = [{**keys, column.name: None} for keys in unseen] + judged.failures
    return _Judgement(judged.passed and not objections, judged.sentences + objections, failures)


def _judge(check: Check, evidence: Evidence, grouping: Grouping) -> _Judgement:
    values = evidence.values.cast(pl.Float64).to_numpy()
    if not len(values):
        return _NO_ROWS
    misses = ~check.holds(values)
    failing = np.flatnonzero(misses | evidence.barred | evidence.too_near)
    # Those with no value come first, then those that are farthest out, then those whose value is only in doubt.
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
        order = ", worst first" if len(named) > 1 else ""
        if named:
            detail += f"{len(failing):,} of {len(values):,} failed{order}: {first_few(named, len(failing))}"
        else:
            detail += f"all {len(values):,} passed"
    sentences = [detail]
    if (evidence.barred & ~misses).any():
        sentences.append("To allow for missing predictions, add or widen a check such as 'n_missing_pred<=1%'")
    return _Judgement(not failures, sentences, failures)

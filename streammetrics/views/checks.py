"""Checks such as rmse<5, mape<=10% and age<2h."""

from __future__ import annotations

import datetime as dt
import math
import operator
import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from streammetrics.errors import OptionError, listing, suggestion
from streammetrics.keys.buckets import before_end
from streammetrics.metrics.plan import COUNT_COLUMNS
from streammetrics.options import Spec
from streammetrics.options.spans import Span
from streammetrics.text import printable
from streammetrics.views.sheet import Outline, Sheet
from streammetrics.views.wording import key_value, metric_value

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_FORM = re.compile(rf"\s*(.+?)\s*({'|'.join(_COMPARISONS)})\s*([^<>=]+?)\s*")
_MOST_FAILURES = 1000  # rows that an outcome lists


@dataclass(frozen=True)
class Outcome:
    """True if the check passed."""

    check: str
    passed: bool
    message: str
    failures: list[dict[str, Any]]  # the keys and value of the first rows that fail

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
class Check:
    text: str
    column: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str, spec: Spec, outline: Outline) -> Check:
        if not (match := _FORM.fullmatch(text)):
            raise OptionError(
                f"`check` {text!r} must be a column, a comparison and a number, such as 'rmse<5' (quoted, in a shell)."
            )
        column, comparison, limit = match.groups()
        if column == "age":
            if not spec.time:
                raise OptionError(f"`check` {text!r} needs a state accumulated with `time`.")
            return cls(text, column, comparison, Span.parse(limit, "check").seconds)
        numeric = [name for name in outline.columns if name not in ("y_true", "y_pred", *outline.grouping.names)]
        if column not in numeric:
            raise OptionError(
                f"`check` {text!r} names no numeric output column.{suggestion(column, numeric)} There are "
                f"{listing(numeric, 40)}; `metrics` and `ci` add others."
            )
        metric = outline.metric_of(column)
        if (metric is not None and metric.percent) != limit.endswith("%"):
            fix = (
                "is not a percentage: leave out the % sign"
                if limit.endswith("%")
                else f"is a percentage: write the % sign, as in {column}{comparison}10%"
            )
            raise OptionError(f"In `check` {text!r}, {column} {fix}.")
        try:
            # In decimal, so that 7% is the float nearest 0.07.
            threshold = float(Decimal(limit.removesuffix("%")) / (100 if limit.endswith("%") else 1))
        except (InvalidOperation, OverflowError):
            threshold = math.nan
        if not math.isfinite(threshold):
            raise OptionError(f"In `check` {text!r}, {limit!r} is not a number.")
        return cls(text, column, comparison, threshold)

    def run(self, sheet: Sheet) -> Outcome:
        frame = sheet.frame
        if not any(frame[name].sum() for name in COUNT_COLUMNS):
            return self._outcome(False, "the view has no rows")
        if self.column == "age":
            return self._age(sheet)
        failing = frame.filter(~_COMPARISONS[self.comparison](frame[self.column], self.threshold).fill_null(False))
        if not failing.height:
            return self._outcome(True, "")
        labels = [*sheet.outline.grouping.names, *(["y_pred"] if len(sheet.outline.pairs) > 1 else [])]
        rows = [{name: row[name] for name in (*labels, self.column)} for row in failing.head(_MOST_FAILURES).to_dicts()]
        metric, named = sheet.outline.metric_of(self.column), []
        for row in rows[:5]:
            value = metric_value(metric, row[self.column]) if metric else f"{row[self.column]:,}"
            named.append(
                " ".join(
                    [
                        *(f"{name}={key_value(row[name])}" for name in labels),
                        f"({value})" if labels else f"it is {value}",
                    ]
                )
            )
        more = f" and {failing.height - 5:,} more" if failing.height > 5 else ""
        scope = f"{failing.height:,} of {frame.height:,} rows: " if labels else ""
        return self._outcome(False, f"{scope}{', '.join(named)}{more}", rows)

    def _age(self, sheet: Sheet) -> Outcome:
        every, newest = sheet.state.spec.every, sheet.selection.newest
        if every is None or newest.has_nulls():
            return self._outcome(False, "no bucket has scored rows")
        end = before_end(newest, every)
        seconds = max(dt.datetime.now(dt.UTC).timestamp() - end.to_physical().item() / 1e6, 0)
        detail = (
            f"the newest scored bucket ends at {key_value(end.item())}, an age of {dt.timedelta(seconds=int(seconds))}"
        )
        passed = bool(_COMPARISONS[self.comparison](seconds, self.threshold))
        return self._outcome(passed, detail, [] if passed else [{"age_seconds": seconds}])

    def _outcome(self, passed: bool, detail: str, failures: list[dict[str, Any]] | None = None) -> Outcome:
        message = f"{'Passed' if passed else 'FAILED'} {self.text}{': ' if detail else ''}{detail}"
        return Outcome(self.text, passed, printable(message), failures or [])

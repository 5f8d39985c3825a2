"""Checks such as rmse<5, mape<=10% and age<2h, as they are written."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from streammetrics.errors import OptionError, listing, suggestion
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.names import is_metric, metric
from streammetrics.options import View
from streammetrics.options.spans import Span
from streammetrics.state.state import State
from streammetrics.views.plan import Bound, Column, ColumnRole, Plan

_COMPARISONS: dict[str, Callable[[Values, float], Flags]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_FORM = re.compile(rf"\s*(.+?)\s*({'|'.join(_COMPARISONS)})\s*([^<>=]+?)\s*")
_ENDINGS = re.compile(
    f"({ColumnRole.REFERENCE.value}|{ColumnRole.CHANGE.value})?({Bound.LOW.value}|{Bound.HIGH.value})?$", re.IGNORECASE
)
_MAY_BE_SHARES = ("n_missing_true", "n_missing_pred")


@dataclass(frozen=True)
class Check:
    text: str
    column: Column | None  # None for the age, in seconds
    comparison: str
    threshold: float
    percent: bool = False  # the threshold was written as a percentage

    @classmethod
    def parse(cls, text: str, state: State, view: View) -> Check:
        """It may name any metric that the state can give, shown or not."""
        if not (isinstance(text, str) and (match := _FORM.fullmatch(text))):
            raise OptionError(
                f"`check` {text!r} must be a column, a comparison and a number, such as 'rmse<5' (quoted, in a shell)."
            )
        name, comparison, limit = match.groups()
        if name.lower() == "age":
            if not state.spec.time:
                raise OptionError(f"`check` {text!r} needs a state accumulated with `time`.")
            return cls(text, None, comparison, Span.parse(limit, "check").seconds)
        column, percent = _column(text, name, state, view), limit.endswith("%")
        if column.percent and not percent:
            raise OptionError(
                f"In `check` {text!r}, {name} is a percentage: write the % sign, as in {name}{comparison}10%."
            )
        if percent and not (column.percent or column.name in _MAY_BE_SHARES):
            raise OptionError(f"In `check` {text!r}, {name} is not a percentage: leave out the % sign.")
        return cls(text, column, comparison, _threshold(text, limit), percent)

    def holds(self, values: Values) -> Flags:
        """It never does of NaN."""
        return ~np.isnan(values) & _COMPARISONS[self.comparison](values, self.threshold)

    def holds_throughout(self, least: Values, most: Values) -> Flags:
        """For every value in each of these ranges."""
        return self.holds(least) & self.holds(most) & self.holds(np.clip(self.threshold, least, most))

    @property
    def allows_missing_predictions(self) -> bool:
        is_count = self.column is not None and self.column.name == "n_missing_pred"
        return is_count and self.comparison in ("<", "<=", "=", "==")


def _column(text: str, name: str, state: State, view: View) -> Column:
    numeric = Plan.of(state, view).numeric_columns
    if column := numeric.get(name) or numeric.get(name.lower()):
        return column
    if re.search("[<>=]", name) or re.fullmatch(r"[-+\d.]+%?", name):
        raise OptionError(
            f"`check` {text!r} must be one comparison, with the name first, such as 'rmse<=5'. "
            "For several, give several checks."
        )
    stem = _ENDINGS.sub("", name, count=1)
    if is_metric(stem, state.spec):
        own = metric(stem, state.spec)
        columns = Plan.of(state, replace(view, metrics=(own.name,), sort=None)).columns
        ending = name.removeprefix(stem).lower()
        if column := columns.get(own.name + ending):
            return column
        if ending.startswith((ColumnRole.REFERENCE.value, ColumnRole.CHANGE.value)) and view.reference is None:
            raise OptionError(f"`check` {text!r} needs `reference`, the state or range of time to compare with.")
        if not (view.ci or state.spec.ci):
            raise OptionError(f"`check` {text!r} is on an end of an interval, so it needs `ci`, such as 0.95.")
        raise OptionError(f"`check` {text!r} is on an end of an interval, and {name.rpartition('_')[0]} has none.")
    raise OptionError(
        f"`check` {text!r} names no numeric output column.{suggestion(name, numeric)} There are "
        f"{listing(list(numeric), 40)}; `metrics`, `ci` and `reference` add others."
    )


def _threshold(text: str, limit: str) -> float:
    try:
        # In decimal, so that 7% is the float nearest 0.07.
        threshold = float(Decimal(limit.removesuffix("%")) / (100 if limit.endswith("%") else 1))
    except ArithmeticError:
        threshold = math.nan
    if not math.isfinite(threshold):
        raise OptionError(f"In `check` {text!r}, {limit!r} is not a number, such as 1000 or 0.5.")
    return threshold

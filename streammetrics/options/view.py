"""How a state is viewed."""

import datetime as dt
from dataclasses import dataclass
from typing import Any, Literal

from streammetrics.options import forms
from streammetrics.options.declaring import Group, Options, option
from streammetrics.options.spans import Span

VIEW, METRICS, BACKTESTS, OUTPUT = Group.VIEW, Group.METRICS, Group.BACKTESTS, Group.OUTPUT


@dataclass(frozen=True)
class View(Options):
    """None means as accumulated."""

    y_pred: tuple[str, ...] | None = option(forms.names, VIEW, "COLUMN", "Show only this prediction.", repeated=True)
    by: tuple[str, ...] | None = option(
        forms.names, VIEW, "COLUMN", "Keep only this key, and pool over the others.", repeated=True
    )
    every: Span | Literal["all"] | None = option(
        forms.span_or_all, VIEW, "SPAN", "Coarser buckets, or 'all' to pool over time."
    )
    overall: bool = option(forms.switch, VIEW, "", "One row over all keys and times.", False)
    window: Span | None = option(Span.parse, VIEW, "SPAN", "Each bucket together with those before it, such as 7d.")
    since: dt.datetime | None = option(forms.instant, VIEW, "TIME", "The first bucket to include.")
    until: dt.datetime | None = option(forms.instant, VIEW, "TIME", "The first bucket to leave out.")
    last: Span | None = option(Span.parse, VIEW, "SPAN", "Only this long, back from the newest bucket with a truth.")
    metrics: tuple[str, ...] | None = option(
        forms.metric_names, METRICS, "NAMES", "Comma-separated; any that the state supports."
    )
    ci: float | None = option(forms.level, METRICS, "LEVEL", "Another confidence level.")
    cluster: str | None = option(
        forms.text, METRICS, "COLUMN", "A key, or the time column, within which rows may be related (with --ci)."
    )
    average: tuple[str, ...] = option(
        forms.names,
        BACKTESTS,
        "COLUMN",
        "Work out each metric for each value of this key, then average.",
        (),
        repeated=True,
    )
    average_weight: str | None = option(
        forms.text, BACKTESTS, "COLUMN", "Its mean in a group is that group's weight in --average."
    )
    skip_undefined: bool = option(
        forms.switch, BACKTESTS, "", "Leave out of an average the groups in which its metric is undefined.", False
    )
    sum_to: tuple[str, ...] = option(
        forms.names, BACKTESTS, "COLUMN", "Add rows up within this key, and score the totals.", (), repeated=True
    )
    reference: Any = option(
        forms.reference,
        METRICS,
        "STATE",
        "Compare with a state or store, with a range such as 2024-01-01..2024-02-01, or with 'previous'.",
        path=True,
    )
    input_tz: str | None = option(forms.zone, OUTPUT, "ZONE", "The zone of times that have none, for an age check.")
    sort: str | None = option(forms.text, OUTPUT, "COLUMN", "Order rows by this column; -COLUMN for largest first.")
    limit: int | None = option(forms.positive, OUTPUT, "N", "Show only the first rows.")

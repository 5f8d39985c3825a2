"""What is accumulated."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

from streammetrics.errors import OptionError
from streammetrics.options import forms
from streammetrics.options.declaring import Group, Options, as_json, in_words, option
from streammetrics.options.models import Model
from streammetrics.options.spans import Span

COLUMNS, KEYS, METRICS = Group.COLUMNS, Group.KEYS, Group.METRICS

# These say which statistics are kept, and not what they are statistics of. States merge whatever they are.
CHOICE_OF_STATISTICS = ("metrics", "ci", "explain")


@dataclass(frozen=True)
class Spec(Options):
    """It is saved in the state."""

    y_true: tuple[str, ...] = option(
        forms.names, COLUMNS, "COLUMN", "The truth (default y_true).", ("y_true",), repeated=True
    )
    y_pred: tuple[str, ...] = option(
        forms.names, COLUMNS, "COLUMN", "The prediction (default y_pred).", ("y_pred",), repeated=True
    )
    weight: str | None = option(forms.text, COLUMNS, "COLUMN", "Each row's weight.")
    baseline: tuple[str, ...] = option(
        forms.names, COLUMNS, "COLUMN", "The prediction to beat, one for each truth.", (), repeated=True
    )
    derive: tuple[tuple[str, str], ...] = option(
        forms.assignments, COLUMNS, "NAME=SQL", "A column computed from each row.", (), repeated=True
    )
    by: tuple[str, ...] = option(forms.names, KEYS, "COLUMN", "A key to group by.", (), repeated=True)
    time: str | None = option(forms.text, KEYS, "COLUMN", "Each row's time, to bucket by.")
    every: Span | None = option(
        Span.parse, KEYS, "SPAN", "The size of a bucket, such as 15m, 1h, 1d (the default), 1w or 1mo."
    )
    tz: str | None = option(
        forms.zone, KEYS, "ZONE", "The zone whose calendar the buckets follow (default: the column's)."
    )
    metrics: tuple[str, ...] = option(
        forms.metric_names, METRICS, "NAMES", "Comma-separated. 'streammetrics metrics' lists them.", ()
    )
    ci: float | None = option(forms.level, METRICS, "LEVEL", "Add confidence intervals, such as 0.95.")
    explain: bool = option(forms.switch, METRICS, "", "Say what the numbers mean for this data.", False)

    def _completed(self) -> Self:
        if not self.y_pred or len(self.y_true) not in (1, len(self.y_pred)):
            raise OptionError(
                f"There are {len(self.y_true)} `y_true` and {len(self.y_pred)} `y_pred` columns. "
                "Give one truth for several models, or equally many of each for paired outputs."
            )
        if len(self.baseline) not in (0, len(self.y_true)):
            raise OptionError("Give one `baseline` column for each `y_true` column.")
        if not self.time and (self.every or self.tz):
            raise OptionError("`every` and `tz` need `time`, the column that holds each row's time.")
        if self.every and self.every.seconds % 60:
            raise OptionError("`every` must be a whole number of minutes.")
        if len(set(self.keys)) < len(self.keys):
            raise OptionError("A column is named twice in `by` and `time`.")
        if len({(model.truth, model.name) for model in self.models}) < len(self.models):
            raise OptionError("A column is named twice in `y_pred`.")
        return replace(self, every=Span(1, "d")) if self.time and not self.every else self

    @functools.cached_property
    def models(self) -> tuple[Model, ...]:
        """One truth serves every prediction; several are paired with them in order."""
        repeats = len(self.y_pred) // len(self.y_true)
        truths, baselines = self.y_true * repeats, self.baseline * repeats or (None,) * len(self.y_pred)
        return tuple(map(Model, range(len(self.y_pred)), self.y_pred, truths, baselines))

    @functools.cached_property
    def keys(self) -> tuple[str, ...]:
        return (*self.by, self.time) if self.time else self.by

    def as_options(self) -> dict[str, Any]:
        return {name: as_json(getattr(self, name)) for name in self.declared()}

    def conflicts(self, other: Self) -> list[str]:
        """Why the two describe different things, if they do."""
        return [
            f"`{name}` ({in_words(getattr(self, name))} against {in_words(getattr(other, name))})"
            for name in self.declared()
            if name not in CHOICE_OF_STATISTICS and getattr(self, name) != getattr(other, name)
        ]

"""What is accumulated."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from streammetrics.errors import OptionError
from streammetrics.options import forms
from streammetrics.options.declaring import Group, Options, as_json, in_words, option
from streammetrics.options.models import Forecast, Model, central_levels
from streammetrics.options.spans import Span

COLUMNS, KEYS, METRICS = Group.COLUMNS, Group.KEYS, Group.METRICS
BACKTESTS, FORECASTS = Group.BACKTESTS, Group.FORECASTS

EVERY_COLUMN = "*"  # in `slices`
_MODEL = "{model}"
_FORMS = ("quantiles", "level", "quantile_column", "sd", "samples")

# These say which statistics are kept, and not what they are statistics of. States merge whatever they are.
CHOICE_OF_STATISTICS = ("metrics", "ci", "explain", "slices", "average_weight")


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
    slices: tuple[str, ...] = option(
        forms.names, METRICS, "COLUMN", "Look for high error along this column; '*' for all others.", (), repeated=True
    )
    loss: tuple[tuple[str, str], ...] = option(
        forms.assignments,
        METRICS,
        "NAME=SQL",
        "A metric of your own: the mean of this formula in y_true and y_pred.",
        (),
        repeated=True,
    )
    series: tuple[str, ...] = option(
        forms.names, BACKTESTS, "COLUMN", "A key that tells the series of --history apart.", (), repeated=True
    )
    history_time: str | None = option(forms.text, BACKTESTS, "COLUMN", "The time in --history (default: --time).")
    season: int = option(
        forms.positive, BACKTESTS, "N", "The lag of the naive forecast that scales errors (default 1).", 1
    )
    cutoff: str | None = option(forms.text, BACKTESTS, "COLUMN", "The last time in --history that each row may use.")
    average_weight: str | None = option(
        forms.text, BACKTESTS, "COLUMN", "Its mean in a group is that group's weight in --average."
    )
    quantiles: tuple[tuple[float, str], ...] = option(
        forms.columns_by_level, FORECASTS, "LEVEL=COLUMN", "A quantile, as in '0.1={model}_q10'.", (), repeated=True
    )
    level: tuple[float, ...] = option(
        forms.percentages,
        FORECASTS,
        "PERCENT",
        "An interval in MODEL-lo-80 and MODEL-hi-80, for 80.",
        (),
        repeated=True,
    )
    quantile_column: str | None = option(
        forms.text, FORECASTS, "COLUMN", "Each row is one quantile, and this is its level."
    )
    sd: str | None = option(forms.text, FORECASTS, "COLUMN", "A normal forecast's standard deviation: '{model}_sd'.")
    samples: str | None = option(forms.text, FORECASTS, "COLUMN", "A list of samples from each forecast.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        samples = given.get("samples")
        if isinstance(samples, str) and _MODEL not in samples and given.get("y_pred") is None:
            given = {**given, "y_pred": samples}  # the point forecast is then their mean
        return super().of(given)

    def _completed(self) -> Self:
        self._check_forecasts()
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
        if len(set(self.stored_keys)) < len(self.stored_keys):
            raise OptionError("A column is named twice in `by`, `time` and `quantile_column`.")
        if len({(model.truth, model.name) for model in self.models}) < len(self.models):
            raise OptionError("A column is named twice in `y_pred`.")
        return replace(self, every=Span(1, "d")) if self.time and not self.every else self

    @functools.cached_property
    def models(self) -> tuple[Model, ...]:
        """One truth serves every prediction; several are paired with them in order."""
        repeats = len(self.y_pred) // len(self.y_true)
        truths, baselines = self.y_true * repeats, self.baseline * repeats or (None,) * len(self.y_pred)
        return tuple(
            Model(number, truth, self._forecast(name), self._rival(baseline) if baseline else None)
            for number, (name, truth, baseline) in enumerate(zip(self.y_pred, truths, baselines, strict=True))
        )

    @functools.cached_property
    def keys(self) -> tuple[str, ...]:
        return (*self.by, self.time) if self.time else self.by

    @functools.cached_property
    def stored_keys(self) -> tuple[str, ...]:
        """Rows that are one quantile each are kept by level too. Views put the levels together."""
        return (self.quantile_column, *self.keys) if self.quantile_column else self.keys

    @functools.cached_property
    def is_probabilistic(self) -> bool:
        return any(getattr(self, form) for form in _FORMS)

    @property
    def quantile_levels(self) -> list[float]:
        return [level for level, _ in self.models[0].forecast.quantiles]

    def as_options(self) -> dict[str, Any]:
        return {name: as_json(getattr(self, name)) for name in self.declared()}

    def chosen_options(self) -> dict[str, Any]:
        """Those that have a value, other than the season's default."""
        return {name: value for name, value in self.as_options().items() if value and (name, value) != ("season", 1)}

    def conflicts(self, other: Self) -> list[str]:
        """Why the two describe different things, if they do."""
        return [
            f"`{name}` ({in_words(getattr(self, name))} against {in_words(getattr(other, name))})"
            for name in self.declared()
            if name not in CHOICE_OF_STATISTICS and getattr(self, name) != getattr(other, name)
        ]

    def _check_forecasts(self) -> None:
        if self.slices and self.quantile_column:
            raise OptionError("`slices` score whole forecasts, and with `quantile_column` a row is only part of one.")
        if len(given := [f"`{form}`" for form in _FORMS if getattr(self, form)]) > 1:
            raise OptionError(f"{' and '.join(given)} are different forms of forecast. Give one.")
        if len(set(self.y_pred)) > 1 and (fixed := [column for column in self._patterns() if _MODEL not in column]):
            raise OptionError(
                f"Several models cannot share the column {fixed[0]!r}. Write {_MODEL} where their columns differ."
            )

    def _patterns(self) -> list[str]:
        return [*(column for _, column in self.quantiles), *filter(None, [self.sd, self.samples])]

    def _forecast(self, name: str) -> Forecast:
        """A median or a mean of samples can stand in for a point forecast that has no column."""
        quantiles = {level: column.replace(_MODEL, name) for level, column in self.quantiles}
        optional = {name} if quantiles or _MODEL in (self.samples or "") else set()
        for percent in self.level:
            low, high = central_levels(percent)
            quantiles |= {low: f"{name}-lo-{percent}", 0.5: f"{name}-median", high: f"{name}-hi-{percent}"}
            optional = {name, quantiles[0.5]}
        sd, samples = (column and column.replace(_MODEL, name) for column in (self.sd, self.samples))
        if name in (samples, *quantiles.values()):
            optional.discard(name)
        return Forecast(name, tuple(sorted(quantiles.items())), sd, samples, frozenset(optional))

    def _rival(self, name: str) -> Forecast:
        """A baseline may have the same form, or be a point forecast."""
        if not all(_MODEL in column for column in self._patterns()):
            return Forecast(name)
        forecast = self._forecast(name)
        return replace(forecast, optional=forecast.optional | {*forecast.spread})

"""From a name as a user writes it to a metric."""

import functools
import itertools
import math
from dataclasses import replace
lazy import difflib

import numpy as np

from streammetrics.errors import OptionError
from streammetrics.metrics import catalogue
from streammetrics.metrics.calculation import Calculation, Extract, Undefined
from streammetrics.metrics.definition import Definition, Metric
from streammetrics.metrics.differences import can_be_paired, difference_of
from streammetrics.options import Spec
from streammetrics.options.models import Role
from streammetrics.statistics.layout import LEVEL_SETS

DIFF = "_diff"
DISTRIBUTION = (Role.QUANTILE, Role.CRPS, Role.SD)  # the inputs that a point forecast does not have
_PLAIN = Spec()
_UNEVEN_LEVELS = Undefined(
    (Extract(LEVEL_SETS, lambda sets, weighted: np.bincount(sets.cells, minlength=len(sets)).astype(np.float64)),),
    lambda sets: sets > 1,
    "its forecasts do not all have the same levels",
)

# What scikit-learn calls the very same thing.
_SYNONYMS = {
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_percentage_error": "mape",
    "mean_squared_log_error": "msle",
    "root_mean_squared_log_error": "rmsle",
    "median_absolute_error": "median_ae",
    "mean_pinball_loss": "pinball",
    "mean_tweedie_deviance": "tweedie",
    "mean_poisson_deviance": "poisson_deviance",
    "mean_gamma_deviance": "gamma_deviance",
    "explained_variance_score": "explained_variance",
    "r2_score": "r2",
    "d2_tweedie_score": "d2_tweedie",
    "d2_absolute_error_score": "d2_absolute_error",
}
# Others use these for the same thing, though not everyone does.
_OTHER_NAMES = {
    "medae": "median_ae",
    "mean_error": "bias",
    "r_squared": "r2",
    "nse": "r2",
    "sse": "ssr",
    "rss": "ssr",
    "wmape": "wape",
    "correlation": "pearson",
}


def spelled(name: str) -> str:
    """In the catalogue's own words. What follows @ may be a column's name, and so stays as it is."""
    stem, at, argument = name.partition("@")
    return f"{_SYNONYMS.get(stem.lower(), stem.lower())}{at}{argument}"


@functools.lru_cache(maxsize=1024)
def metric(given: str, spec: Spec = _PLAIN) -> Metric:
    """The spec adds its own losses to the catalogue."""
    if given in dict(spec.loss):
        definition = catalogue.own_loss(given)
        assert isinstance(definition.calculation, Calculation)
        return Metric(given, definition, definition.calculation)
    if (own := without_diff(given)) != given:
        return difference_metric(metric(own, spec))
    name = spelled(given)
    namesakes = definitions_named(name)  # within@x comes before within@x%
    definition = namesakes[-1] if name.endswith("%") else namesakes[0]
    calculation, parameter = definition.calculation, definition.parameter
    if isinstance(calculation, Calculation):
        if "@" in name:
            raise OptionError(f"The metric {definition.stem} takes no parameter, so {given!r} is not one.")
    elif parameter and parameter.is_metric and (argument := name.partition("@")[2]):
        ranked = metric(argument, spec)
        return Metric(f"{definition.stem}@{ranked.name}", definition, calculation(ranked))
    else:
        calculation = calculation(_parameter(name, definition))
    if spec.quantile_column and any(own.role in DISTRIBUTION for own in calculation.inputs):
        calculation = replace(calculation, undefined=(_UNEVEN_LEVELS, *calculation.undefined))
    return Metric(name, definition, calculation)


def without_diff(name: str) -> str:
    stem, at, argument = name.partition("@")
    return f"{stem[: -len(DIFF)]}{at}{argument}" if stem.lower().endswith(DIFF) else name


def is_metric(name: str, spec: Spec = _PLAIN) -> bool:
    try:
        metric(name, spec)
    except OptionError:
        return False
    return True


def difference_metric(own: Metric) -> Metric:
    if not can_be_paired(own.calculation):
        raise OptionError(
            f"There is no metric {own.name_with(DIFF)!r}. Only a mean of losses, or its root, "
            "has a difference from the baseline, as mse_diff, rmse_diff and mae_diff do."
        )
    stem = own.definition.stem
    definition = replace(
        own.definition,
        stem=stem + DIFF,
        formula=f"{stem} - {stem}(b), on rows that have both",
        advice="The model's value minus the baseline's. With an interval, it is a test on which to gate a release.",
    )
    return Metric(own.name_with(DIFF), definition, difference_of(own.calculation))


def definitions_named(name: str) -> list[Definition]:
    stem = spelled(name).partition("@")[0]
    if found := [definition for definition in catalogue.CATALOGUE if definition.stem == stem]:
        return found
    examples = {definition.stem: definition.example for definition in reversed(catalogue.CATALOGUE)}
    known = {name: name for name in examples} | _SYNONYMS | _OTHER_NAMES
    meant = next((known[other] for other in known if _is_slip(stem, other)), None)
    hint = f" Did you mean {examples[meant]!r}?" if meant else ""
    raise OptionError(f"There is no metric {name!r}.{hint} 'streammetrics metrics' lists them all.")


def _is_slip(written: str, name: str) -> bool:
    """Short names that differ in one letter are mostly different metrics, as mape and mase are."""
    if len(name) > 7:
        return difflib.SequenceMatcher(None, written, name).ratio() >= 0.88
    swaps = (name[:i] + name[i + 1] + name[i] + name[i + 2 :] for i in range(len(name) - 1))
    return written in itertools.chain([name], swaps)


def _parameter(name: str, definition: Definition) -> float | str:
    parameter, argument = definition.parameter, name.partition("@")[2]
    assert parameter
    if parameter.allows is None and argument:
        return argument
    try:
        number = float(argument.removesuffix("%") if parameter.symbol.endswith("%") else argument)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and parameter.allows and parameter.allows(number)):
        raise OptionError(
            f"In the metric {name!r}, what follows @ must be {parameter.rule}, as in {definition.example}."
        )
    return number

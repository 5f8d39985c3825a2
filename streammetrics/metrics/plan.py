"""From what a user asked for to the statistics that are kept."""

import functools
import re
from collections.abc import Iterable, Iterator

from streammetrics.errors import OptionError
from streammetrics.metrics import catalogue
from streammetrics.metrics.calculation import Calculation
from streammetrics.metrics.definition import LOWER, Metric
from streammetrics.metrics.differences import baseline_of, can_be_paired, difference_of, is_paired
from streammetrics.metrics.names import DISTRIBUTION, is_metric, metric, spelled, without_diff
from streammetrics.options import Spec
from streammetrics.options.models import Role, central_levels
from streammetrics.statistics import forecast_terms, layout, terms
from streammetrics.statistics.layout import Layout, Need
from streammetrics.statistics.pairing import difference, of_baseline, shared

USUAL_LOSSES = ("mae", "mse")
# What is on offer from a normal forecast or from samples, which have every level.
_USUAL_INTERVALS = (80, 95)
_USUAL_LEVELS = (0.025, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.975)
_RESERVED = re.compile(r"n|n_.*|age|y_true|y_pred|.*_(diff|low|high|ref|change)")


def metrics_shown(spec: Spec) -> tuple[str, ...]:
    """Unless a view asks for others."""
    names = list(spec.metrics)
    if not names:
        names += catalogue.DEFAULTS + (catalogue.AGAINST_BASELINE if spec.baseline else ())
        names += ["mase", "rmsse"] if spec.series or spec.cutoff or spec.history_time else []
        names += ["crps", *(f"coverage@{x:g}%" for x in intervals_on_offer(spec))] if spec.is_probabilistic else []
        names += ["crps_diff"] if spec.is_probabilistic and spec.baseline else []
    return tuple(dict.fromkeys([*names, *dict(spec.loss)]))


def intervals_on_offer(spec: Spec) -> list[float]:
    """The central ones, in percent."""
    if spec.sd or spec.samples:
        return list(_USUAL_INTERVALS)
    levels = spec.quantile_levels
    percents = [round(100 - 200 * level, 9) for level in reversed(levels) if level <= 0.495]
    return [percent for percent in percents if percent < 100 and set(central_levels(percent)) <= set(levels)]


def levels_on_offer(spec: Spec) -> list[float]:
    """Those whose calibration `explain` keeps. Nixtla's median is not among them, since it may be absent."""
    if spec.sd or spec.samples:
        return list(_USUAL_LEVELS)
    return [level for level in spec.quantile_levels if not (spec.level and level == 0.5)]


def first_loss(metrics: Iterable[Metric], spec: Spec) -> Metric | None:
    """The first of these on which a model can be judged against its baseline. A difference stands for its loss."""
    for each in metrics:
        own = metric(without_diff(each.name), spec)
        if own.definition.better == LOWER and can_be_paired(own.calculation):
            return own
    return None


def check_meaning(wanted: Metric, spec: Spec) -> None:
    """Refuse a metric that these columns cannot give."""
    calculation, name, stem = wanted.calculation, wanted.name, without_diff(wanted.definition.stem)
    inputs = calculation.inputs
    if is_paired(calculation) and not spec.baseline:
        raise OptionError(f"The metric {name} needs `baseline`, the column with the predictions to beat.")
    if any(own.role == Role.SD for own in inputs) and not spec.sd:
        raise OptionError(f"The metric {name} needs a normal forecast: give `sd`.")
    if stem == "wis" and (spec.sd or spec.samples):
        raise OptionError(f"The metric {name} scores quantiles. For this forecast, use crps.")
    if not spec.is_probabilistic and _uses_distribution(calculation) and not re.search("pinball|calibration", name):
        raise OptionError(
            f"The metric {name} needs a probabilistic forecast: "
            "give `quantiles`, `level`, `quantile_column`, `sd` or `samples`."
        )
    for level in (own.detail for own in inputs if own.role == Role.QUANTILE):
        if spec.quantile_levels and level not in spec.quantile_levels:
            have = ", ".join(f"{each:g}" for each in spec.quantile_levels)
            raise OptionError(f"The metric {name} needs the {level} quantile, and the forecast has only {have}.")
        if spec.sd and level in (0, 1):
            raise OptionError(f"The metric {name} needs the {level} quantile, which for a normal is infinite.")


@functools.lru_cache(maxsize=256)
def layout_for(spec: Spec) -> Layout:
    for name in dict(spec.loss):
        is_taken = is_metric(name) or any(spelled(name) == each.stem for each in catalogue.CATALOGUE)
        if is_taken or _RESERVED.fullmatch(name.lower()) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise OptionError(f"`loss` cannot be named {name!r}. Choose a word that is no metric or output column.")
    needs: list[Need] = [terms.error]  # with the moments, it gives totals
    for each in _kept(spec):
        check_meaning(each, spec)
        # Rows that are one quantile each are not independent, and their scores are put together from the levels.
        if not (spec.quantile_column and _uses_distribution(each.calculation)):
            needs += each.calculation.needs(interval=spec.ci is not None and not spec.quantile_column)
    if spec.baseline:
        needs += [difference(terms.error), *_for_verdicts(spec)]
    if spec.quantile_column:
        needs += [terms.absolute_truth, *forecast_terms.OF_EACH_LEVEL]
        for side in (shared, of_baseline, difference) if spec.baseline else ():
            needs += [shared(terms.absolute_truth), *map(side, forecast_terms.OF_EACH_LEVEL)]
    if spec.quantiles or spec.level:
        needs.append(forecast_terms.crossed_rows)
    if spec.slices:  # to tell a slice's error from chance
        needs += [terms.squared_error, *metric("mae").calculation.needs(interval=spec.weight is not None)]
        needs += metric("mae_diff").calculation.needs(interval=True) if spec.baseline else []
    if spec.average_weight:
        needs += metric(f"mean@{spec.average_weight}").calculation.needs()
    if spec.time:
        needs.append(layout.NEWEST_TIME)
    if spec.explain:
        needs += [layout.RESIDUALS, layout.TRUTHS_BY_ERRORS, layout.WORST_ROWS]
    return Layout(needs, has_quantiles=spec.is_probabilistic)


def _kept(spec: Spec) -> Iterator[Metric]:
    names = list(metrics_shown(spec))
    if spec.explain or not spec.metrics:
        names += catalogue.DEFAULTS + catalogue.ALSO_IN_DEFAULT_STATE
    if spec.explain and spec.is_probabilistic:
        names += [f"coverage@{percent:g}%" for percent in intervals_on_offer(spec)]
        names += [f"calibration@{level}" for level in levels_on_offer(spec)]
    if spec.baseline:
        asked = [name for name in (*spec.metrics, *dict(spec.loss)) if can_be_paired(metric(name, spec).calculation)]
        names += [metric(name, spec).name_with("_diff") for name in asked]
        names += ["mae_diff", "relative_mae", *(() if spec.metrics else catalogue.ALSO_AGAINST_BASELINE)]
    return (metric(name, spec) for name in names)


def _for_verdicts(spec: Spec) -> Iterator[Need]:
    """Each loss that a verdict may be on, with the baseline's own value of it."""
    own = [metric(without_diff(name), spec) for name in metrics_shown(spec) if spec.metrics or name in dict(spec.loss)]
    for loss in own if first_loss(own, spec) else [*own, *map(metric, USUAL_LOSSES)]:
        if can_be_paired(loss.calculation) and not (spec.quantile_column and _uses_distribution(loss.calculation)):
            yield from difference_of(loss.calculation).needs(interval=spec.ci is not None and not spec.quantile_column)
            yield from baseline_of(loss.calculation).needs()


def _uses_distribution(calculation: Calculation) -> bool:
    return any(own.role in DISTRIBUTION for own in calculation.inputs)


def every_layout() -> list[Layout]:
    """Between them, these use every formula that any options could."""
    names = [definition.example for definition in catalogue.CATALOGUE if definition.stem != "wis"]
    every_metric = Spec(metrics=(*names, "d2_tweedie@1", "d2_tweedie@2"), baseline=("b",), ci=0.95, sd="sd")
    others = [Spec(), Spec(metrics=("mape",), level=(80,)), Spec(quantile_column="q", loss=(("own", "1"),))]
    return [layout_for(spec) for spec in (every_metric, *others)] + [
        Layout(metric(name).calculation.needs()) for name in catalogue.DEFAULTS + catalogue.ALSO_IN_DEFAULT_STATE
    ]

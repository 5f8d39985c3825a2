"""From what a user asked for to the statistics that are kept."""

import functools
from collections.abc import Iterable

from streammetrics.errors import OptionError
from streammetrics.metrics import catalogue
from streammetrics.metrics.definition import LOWER, Metric
from streammetrics.metrics.differences import baseline_of, can_be_paired, difference_of, is_paired
from streammetrics.metrics.names import DIFF, metric
from streammetrics.options import Spec
from streammetrics.statistics import layout
from streammetrics.statistics.layout import Layout, Need

USUAL_LOSSES = ("mae", "mse")


def default_metrics(spec: Spec) -> tuple[str, ...]:
    return catalogue.DEFAULTS + (catalogue.AGAINST_BASELINE if spec.baseline else ())


def first_loss(metrics: Iterable[Metric]) -> Metric | None:
    """The first of these on which a model can be judged against its baseline. A difference stands for its loss."""
    for each in metrics:
        stem, at, argument = each.name.partition("@")
        own = metric(f"{stem.removesuffix(DIFF)}{at}{argument}")
        if own.definition.better == LOWER and can_be_paired(own.calculation):
            return own
    return None


@functools.lru_cache(maxsize=256)
def layout_for(spec: Spec) -> Layout:
    requested = [metric(name) for name in spec.metrics]
    kept = list(requested)
    if not requested:
        kept += map(metric, default_metrics(spec) + (catalogue.ALSO_AGAINST_BASELINE if spec.baseline else ()))
    if spec.explain or not requested:
        kept += map(metric, catalogue.DEFAULTS + catalogue.ALSO_IN_DEFAULT_STATE)
    if not spec.baseline and (paired := [each for each in kept if is_paired(each.calculation)]):
        raise OptionError(f"The metric {paired[0].name} needs `baseline`, the column with the predictions to beat.")

    intervals = spec.ci is not None
    needs: list[Need] = [need for each in kept for need in each.calculation.needs(intervals)]
    if spec.baseline:
        loss = first_loss(requested)
        for each in [*requested, *([loss] if loss else map(metric, USUAL_LOSSES))]:
            if can_be_paired(each.calculation):
                needs += [*difference_of(each.calculation).needs(intervals), *baseline_of(each.calculation).needs()]
        needs += metric("mae_diff").calculation.needs(intervals)
        needs += metric("relative_mae").calculation.needs(intervals)
    if spec.time:
        needs.append(layout.NEWEST_TIME)
    if spec.explain:
        needs += [layout.RESIDUALS, layout.TRUTHS_BY_ERRORS, layout.WORST_ROWS]
    return Layout(needs)


def every_layout() -> list[Layout]:
    """Between them, these use every formula that any options could."""
    names = [definition.example for definition in catalogue.CATALOGUE] + ["d2_tweedie@1", "d2_tweedie@2"]
    specs = [Spec(), *(Spec(metrics=(name,), baseline=("baseline",), ci=0.95) for name in names)]
    return [layout_for(spec) for spec in specs]

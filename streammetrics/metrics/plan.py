"""From what a user asked for to the statistics that are kept."""

import functools
from collections.abc import Iterable

from streammetrics.errors import OptionError
from streammetrics.metrics.catalogue import AGAINST_BASELINE, ALSO_IN_DEFAULT_STATE, DEFAULTS, Metric, metric
from streammetrics.options import Spec
from streammetrics.statistics.layout import Feature, Layout

COUNT_COLUMNS = ("n", "n_missing_true", "n_missing_pred")


def metrics_shown(spec: Spec) -> tuple[str, ...]:
    return spec.metrics or DEFAULTS + (AGAINST_BASELINE if spec.baseline else ())


def output_columns(metrics: Iterable[Metric], intervals: bool) -> list[str]:
    """The columns that follow the keys."""
    columns = ["y_true", "y_pred", *COUNT_COLUMNS]
    for each in metrics:
        ends = ("_low", "_high") if intervals and each.calculation.ratio else ()
        columns += [each.name + end for end in ("", *ends)]
    return columns


def check_key_names(keys: Iterable[str], columns: list[str]) -> None:
    for key in keys:
        if key in columns:
            raise OptionError(f"The key {key!r} has the name of an output column. Give it another with `derive`.")


@functools.lru_cache(maxsize=256)
def layout_for(spec: Spec) -> Layout:
    names = [*metrics_shown(spec)]
    if spec.explain or not spec.metrics:
        names += DEFAULTS + ALSO_IN_DEFAULT_STATE
    if spec.baseline:
        names += ["mae_diff", "relative_mae"]  # for the verdict
    needs = [need for name in names for need in metric(name).calculation.needs(spec.ci is not None)]
    layout = Layout([*needs, Feature.HISTOGRAMS] if spec.explain else needs)
    if "baseline" in layout.extras and not spec.baseline:
        wanted = next(name for name in names if name in AGAINST_BASELINE)
        raise OptionError(f"The metric {wanted} needs `baseline`, the column with the predictions to beat.")
    check_key_names(spec.keys, output_columns(map(metric, metrics_shown(spec)), spec.ci is not None))
    return layout

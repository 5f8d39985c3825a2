"""Rows added up within keys, and the totals scored as rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.execution.scan import scan
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.catalogue import TRUTH_MEAN, TRUTH_SPREAD
from streammetrics.metrics.definition import Metric
from streammetrics.metrics.finishing import Totals
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import USUAL_LOSSES
from streammetrics.options import Reading, Spec
from streammetrics.options.models import Role
from streammetrics.sources.rows import PAIR, Preparation
from streammetrics.sources.source import Source
from streammetrics.statistics import terms
from streammetrics.statistics.pairing import difference, shared
from streammetrics.statistics.table import GROUPS, Table, combine

_ROUNDING = 2.0**-48  # the most that a total is off by, as a share of its rows' size


def can_be_totalled(metric: Metric, spec: Spec) -> bool:
    """A total has a truth and a prediction, and nothing else."""
    for own in metric.calculation.inputs:
        if own.role == Role.LOSS:
            columns = Preparation(Spec(loss=spec.loss), Reading(), []).losses[str(own.detail)].columns
            if not set(columns) <= set(PAIR):
                return False
        elif own.role not in (Role.PREDICTION, Role.ROUNDING) and (own.role != Role.QUANTILE or spec.is_probabilistic):
            return False
    return True


def check_totals(spec: Spec, table: Table, metrics: list[Metric]) -> None:
    needs = [terms.error, *([difference(terms.error)] if spec.baseline else [])]
    if any(need.name not in table.statistics for need in needs):
        raise OptionError("The state does not hold what `sum_to` needs. Evaluate again.")
    for each in metrics:
        if not can_be_totalled(each, spec):
            raise OptionError(
                f"`sum_to` adds up truths and predictions alone, so it cannot give {each.name}. "
                "Choose `metrics` such as wape or rmse."
            )


def scored_totals(table: Table, keys: list[str], spec: Spec, metrics: list[Metric], level: float | None) -> Table:
    """Each of the table's groups becomes a row, and those are scored by some of their keys."""
    totals, models = Totals(table, range(table.models), spec.weight is not None), range(table.models)
    truths, predictions = _truths_and_predictions(totals)
    columns = {
        "y_true": _unless(totals[terms.missing_true] > 0, truths),
        "y_pred": _unless((totals[terms.missing_pred] > 0) | totals.unknown([terms.error]), predictions),
    }
    if spec.baseline:
        is_partial = (totals[shared(terms.weighted_rows)] < totals[terms.weighted_rows]) | totals.unknown(
            [difference(terms.error)]
        )
        gaps = totals[difference(terms.error)]
        columns["baseline"] = _unless(is_partial, _whole_if_close(predictions - gaps, abs(truths) + abs(gaps)))
    names: dict[str, Any] = {option: tuple(f"{option} {model}" for model in models) for option in columns}
    rows = pl.DataFrame(
        [
            *(table.keys.get_column(name).alias(f"key {i}") for i, name in enumerate(keys)),
            *(
                pl.Series(names[option][i], values[i :: table.models])
                for option, values in columns.items()
                for i in models
            ),
        ]
    )
    losses = tuple(loss for loss in spec.loss if can_be_totalled(metric(loss[0], spec), spec))
    as_rows = Spec(
        by=tuple(rows.columns[: len(keys)]),
        metrics=(*(each.name for each in metrics), *USUAL_LOSSES),
        ci=level,
        loss=losses,
        **names,
    )
    scored = combine([scan(as_rows, Reading(), Source(tables=rows)).tables[GROUPS]])
    return replace(scored, keys=scored.keys.rename(dict(zip(as_rows.by, keys, strict=True))) if keys else scored.keys)


@np.errstate(over="ignore", invalid="ignore")
def _truths_and_predictions(totals: Totals) -> tuple[Values, Values]:
    weights, errors = totals[terms.weight], totals[terms.error]
    truths = totals[TRUTH_MEAN] * weights
    sizes = abs(truths) + np.sqrt(totals[TRUTH_SPREAD] * weights)  # at least the sum of |y|
    truths = _whole_if_close(truths, sizes)
    return truths, _whole_if_close(truths + errors, sizes + abs(errors))


@np.errstate(invalid="ignore")
def _whole_if_close(values: Values, sizes: Values) -> Values:
    """Totals come by way of a mean. Its rounding must not turn a zero, where many metrics have no value, into 1e-15."""
    whole = np.rint(values)
    return np.where(abs(values - whole) <= _ROUNDING * sizes, whole, values)


def _unless(is_missing: np.ndarray, values: Values) -> Values:
    return np.where(is_missing | ~np.isfinite(values), np.nan, values)

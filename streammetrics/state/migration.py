"""States of format 1, as today's.

Format 1 has a row for each group. Its `statistics` hold, for each model and each name in the metadata, a value and a
correction; the moments come first. Its `sketch` and `histograms` are lists of an owner and a bin, with their weights.
"""

import json
import re
from typing import Any

import numpy as np
import polars as pl

from streammetrics.options import Spec
from streammetrics.state.arrays import as_keys, as_numpy
from streammetrics.state.parts import FILE, Part
from streammetrics.state.state import Provenance, State
from streammetrics.statistics import layout
from streammetrics.statistics.contract import NO_FLOATS, NO_INTEGERS, Statistic
from streammetrics.statistics.histograms import Histogram
from streammetrics.statistics.moments import JointMoments, Moments
from streammetrics.statistics.sketches import ErrorSketch
from streammetrics.statistics.sums import Maximum, Sum
from streammetrics.statistics.table import ALL_ROWS, GROUPS, NO_KEYS, Table
from streammetrics.statistics.worst import WorstRow, WorstRows

_MOMENTS = ("truth_mean", "truth_spread", "prediction_mean", "prediction_spread", "joint_spread")
_RENAMED = {
    "shared_weight": "shared(weight)",
    "shared_rows": "shared(weighted_rows)",
    "shared_absolute_error": "shared(absolute_error)",
    "baseline_absolute_error": "baseline(absolute_error)",
    "baseline_squared_error": "baseline(squared_error)",
    "absolute_difference": "difference(absolute_error)",
    "squared_difference": "difference(squared_error)",
}
# Alone, or as a factor of a product; but not as a column's name, which follows @.
_OLD_NAME = re.compile(rf"(?<![^(])({'|'.join(_RENAMED)})(?![^)])")


def from_format_1(spec: Spec, parts: tuple[Part, ...], columns: dict[str, Any], metadata: dict[str, bytes]) -> State:
    names, models = json.loads(metadata["statistics"]), len(spec.models)
    keys = as_keys(columns["key"]) if spec.keys else NO_KEYS
    size = keys.height * models
    statistics = _fixed(as_numpy(columns["statistics"].values, np.float64).reshape(size, 2 * len(names)), names)
    if any(name.startswith(("median_ae", "quantile_ae")) for name in spec.metrics):
        statistics[layout.ERROR_SKETCH] = ErrorSketch.on_grid(_histogram(columns.get("sketch"), size))
    table = Table(keys, models, statistics)
    if spec.time:
        statistics[layout.NEWEST_TIME] = _bucket_starts(table, spec.time)
    tables = {GROUPS: table}
    if spec.explain:
        tables[ALL_ROWS] = _over_all_rows(columns.get("histograms"), json.loads(metadata["worst_rows"]), models)
    filters = tuple(dict.fromkeys(part.where for part in parts if part.kind == FILE))
    return State(spec, tables, parts, Provenance(filters=filters))


def _fixed(cells: np.ndarray, names: list[str]) -> dict[str, Statistic]:
    statistics: dict[str, Statistic] = {layout.TRUTH_MOMENTS: Moments(cells[:, : Moments.WIDTH])}
    if "joint_spread" in names:
        statistics[layout.JOINT_MOMENTS] = JointMoments(cells[:, : JointMoments.WIDTH])
    for place, name in enumerate(names):
        if name not in _MOMENTS:
            kind = Maximum if name == "worst_error" or name.startswith("max(") else Sum
            renamed = _OLD_NAME.sub(lambda old: _RENAMED[old[0]], name)
            statistics[renamed] = kind(cells[:, 2 * place : 2 * place + kind.WIDTH])
    return statistics


def _bucket_starts(table: Table, time: str) -> Maximum:
    """Format 1 kept no row's own time. A bucket's start never makes its rows seem newer than they are."""
    starts = table.keys.get_column(time).cast(pl.Int64).cast(pl.Float64).fill_null(Maximum.BLANK).to_numpy()
    return Maximum(np.where(table.rows_scored() > 0, starts[:, None], Maximum.BLANK).reshape(-1, 1))


def _over_all_rows(histograms: Any, worst: list[Any], models: int) -> Table:
    in_turn, cells = _histogram(histograms, 2 * models), np.arange(models)
    rows = [[WorstRow(*row) for owner, *row in worst if owner == model] for model in range(models)]
    statistics = {
        layout.RESIDUALS: in_turn.regrouped(2 * cells, cells, models),
        layout.TRUTHS_BY_ERRORS: in_turn.regrouped(2 * cells + 1, cells, models),
        layout.WORST_ROWS: WorstRows(rows),
    }
    return Table(NO_KEYS, models, statistics)


def _histogram(column: Any, size: int) -> Histogram:
    if column is None:
        return Histogram(NO_INTEGERS, NO_FLOATS, size)
    entries, weights = column.values.field("cell"), column.values.field("weight")
    return Histogram.of(as_numpy(entries, np.int64), as_numpy(weights, np.float64), size)

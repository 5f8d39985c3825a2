"""The short way for small arrays and tables. Their rows are checked at once, and wait to be scored with others.

Each function gives None if it takes a scan: for threads, for an option, or to locate a wrong value.
"""

import functools
import math
from typing import Any

import polars as pl
import pyarrow as pa

from streammetrics.execution.arrays import Arrays
from streammetrics.execution.inputs import Inputs
from streammetrics.execution.scan import preparation_for
from streammetrics.kernels.compiling import Floats, kernel
from streammetrics.kernels.intrinsics import LARGEST
from streammetrics.options import Reading, Spec
from streammetrics.sources.batch import BATCH_ROWS, SMALL_ROWS
from streammetrics.sources.frames import read_frames
from streammetrics.sources.rows import Preparation
from streammetrics.sources.source import Source
from streammetrics.state.waiting import CheckedRows
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.layout import Layout


def rows_of_arrays(spec: Spec, layout: Layout, arrays: Arrays, skip_missing: bool) -> CheckedRows | None:
    if arrays.rows > BATCH_ROWS or spec.by or not _has_short_way(spec, layout):
        return None
    models = arrays.by_model()
    return CheckedRows(models) if _all_ordinary(models, skip_missing) else None


def rows_of_table(spec: Spec, layout: Layout, table: Any) -> CheckedRows | None:
    is_small = isinstance(table, pl.DataFrame | pa.RecordBatch | pa.Table) and 0 < len(table) < SMALL_ROWS
    if not is_small or not _has_short_way(spec, layout):
        return None
    preparation, inputs = _steps_for(spec)
    (batch,) = read_frames(table, preparation.request, Source.place)
    rows = preparation.prepare(batch)
    assert rows  # there is no filter
    models = inputs.by_model(rows)
    if not _all_ordinary(models, skip_missing=True):
        return None
    return CheckedRows(models, pl.DataFrame(rows.keys) if rows.keys else None)


def _has_short_way(spec: Spec, layout: Layout) -> bool:
    """A row must be only a truth, a prediction, a weight and keys, and the size of a group must be known."""
    needs_more = spec.time or spec.derive or spec.explain or spec.slices or spec.is_probabilistic or layout.inputs
    return not needs_more and not (spec.by and layout.collected)


@functools.lru_cache(maxsize=64)
def _steps_for(spec: Spec) -> tuple[Preparation, Inputs]:
    reading = Reading.of({})
    preparation = preparation_for(spec, reading)
    return preparation, Inputs(spec, reading, preparation, None)


def _all_ordinary(models: list[ModelRows], skip_missing: bool) -> bool:
    return all(_are_ordinary(own.y, own.p, own.w, skip_missing) for own in models)


@kernel
def _are_ordinary(y: Floats, p: Floats, w: Floats, skip_missing: bool) -> bool:
    wrong = 0
    for i in range(len(y)):
        is_infinite = (abs(y[i]) > LARGEST) | (abs(p[i]) > LARGEST)
        has_diverged = math.isnan(p[i]) & (not math.isnan(y[i])) & (not skip_missing)
        wrong += 1 if is_infinite | has_diverged else 0
    for i in range(len(w)):
        wrong += 0 if (w[i] >= 0) & (w[i] <= LARGEST) else 1
    return not wrong

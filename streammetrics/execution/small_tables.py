"""The short way for a small table with keys. Its rows are checked at once, and wait to be grouped with others."""

import functools
from typing import Any

import polars as pl
import pyarrow as pa

from streammetrics.execution.arrays import are_ordinary
from streammetrics.execution.inputs import Inputs
from streammetrics.execution.scan import preparation_for
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Reading, Spec
from streammetrics.sources.batch import SMALL_ROWS
from streammetrics.sources.frames import copied, read_frames
from streammetrics.sources.rows import Preparation
from streammetrics.sources.source import Source
from streammetrics.state.waiting import KeyedRows
from streammetrics.statistics.collectors import ModelRows


def keyed_rows(spec: Spec, table: Any) -> KeyedRows | None:
    """None if it takes a scan, as it does to locate a wrong value."""
    is_small = isinstance(table, pl.DataFrame | pa.RecordBatch | pa.Table) and 0 < len(table) < SMALL_ROWS
    if not is_small or (steps := _steps_for(spec)) is None:
        return None
    preparation, inputs = steps
    (batch,) = read_frames(table, preparation.request, Source.place)
    rows = preparation.prepare(batch)
    assert rows
    models = inputs.by_model(rows)
    if not all(are_ordinary(own.y, own.p, own.w, True) for own in models):
        return None
    # Copied, since the caller may refill the table's buffers.
    keys = copied(pl.DataFrame(rows.keys))
    return KeyedRows(keys, [ModelRows(own.y.copy(), own.p.copy(), own.w.copy()) for own in models])


@functools.lru_cache(maxsize=64)
def _steps_for(spec: Spec) -> tuple[Preparation, Inputs] | None:
    layout, reading = layout_for(spec), Reading.of({})
    if not spec.by or layout.collected or layout.inputs or spec.slices or spec.derive or spec.is_probabilistic:
        return None
    preparation = preparation_for(spec, reading)
    return preparation, Inputs(spec, reading, preparation, None)

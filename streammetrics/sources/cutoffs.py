"""The cutoffs that predictions have, where a look ahead is cheap. A history then keeps its scales at those alone."""

import itertools

import numpy as np
import polars as pl

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Ints
from streammetrics.options import Reading, Spec
from streammetrics.sources.frames import is_in_memory
from streammetrics.sources.readers import declared_format
from streammetrics.sources.request import Request
from streammetrics.sources.scales import END
from streammetrics.sources.series import Timeline
from streammetrics.sources.source import Source

_UNKNOWN = np.empty(0, dtype=np.int64)
_MOST = 10_000


def cutoffs_in(source: Source, spec: Spec, reading: Reading, timeline: Timeline) -> Ints:
    """In ascending order. Empty if they are unknown."""
    if not spec.cutoff:
        return np.array([END])
    if spec.cutoff in dict(spec.derive) or not _has_columns_at_hand(source, reading):
        return _UNKNOWN
    found = _UNKNOWN
    try:
        for batch in itertools.chain.from_iterable(source.pieces(Request((spec.cutoff,)), reading)):
            found = np.union1d(found, pl.Series(timeline.ticks(batch, spec.cutoff)).unique())
            if len(found) > _MOST:
                return _UNKNOWN
    except InputError:  # the scan reports it, unless `where` drops the row
        return _UNKNOWN
    return found


def _has_columns_at_hand(source: Source, reading: Reading) -> bool:
    if source.tables is not None:
        return is_in_memory(source.tables)
    return all(
        file.size is not None and not file.filesystem and declared_format(file, reading) == "parquet"
        for file in source.files
    )

"""Rows that wait to be grouped, since each grouping has a fixed cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.layout import Layout
from streammetrics.statistics.table import Table, group
from streammetrics.statistics.tally import Tally


class KeyedRows(NamedTuple):
    """They are known to hold no wrong value."""

    keys: pl.DataFrame
    models: list[ModelRows]


def table_of(waiting: Sequence[KeyedRows], layout: Layout) -> Table:
    groups, keys = group([rows.keys for rows in waiting])
    models = [
        ModelRows(
            y=np.concatenate([own.y for own in pieces]),
            p=np.concatenate([own.p for own in pieces]),
            w=np.concatenate([own.w for own in pieces]),
        )
        for pieces in zip(*(rows.models for rows in waiting), strict=True)
    ]
    tally = Tally(layout, len(models), keyed=True)
    tally.grow(keys.height, 0)
    tally.add(models, groups)
    return tally.table(keys)

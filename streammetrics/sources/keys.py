"""Columns that rows are grouped or joined by."""

import polars as pl

from streammetrics.errors import InputError
from streammetrics.keys.values import canonical
from streammetrics.sources.batch import Batch


def key_column(batch: Batch, name: str) -> pl.Series:
    key = batch.frame.get_column(name)
    if key.dtype.is_nested() or isinstance(key.dtype, pl.Object | pl.Binary | pl.Extension):
        raise InputError(
            f"{batch.place(0)}: column {name!r} is {key.dtype}, which cannot be a key. Convert it with `derive`."
        )
    return canonical(key) if key.dtype.is_decimal() else key  # grouping would see only the text 0.10

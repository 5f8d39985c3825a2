"""When two keys are the same, however they were stored.

Keys of one type keep it. Where types meet, all become text, in which 7, 7.0 and "7" agree and
"007" stays apart.
"""

import graphlib
import itertools
from collections.abc import Sequence
from typing import Any

import polars as pl

from streammetrics.keys.spellings import respelled


def is_text(kind: pl.DataType) -> bool:
    """By class, since a categorical with categories of its own does not equal pl.Categorical."""
    return isinstance(kind, pl.String | pl.Categorical | pl.Enum)


def canonical(key: pl.Series) -> pl.Series:
    """One spelling for each value, in the widest type of its kind."""
    if key.dtype.is_float():
        key = _canonical_floats(key)
    kind = key.dtype
    if key.null_count() == len(key):
        return pl.Series(key.name, dtype=pl.Null).extend_constant(None, len(key))
    if kind.is_numeric():
        whole = key.cast(pl.Int64, strict=False)
        if whole.null_count() == key.null_count() and (kind.is_integer() or (whole == key).all()):
            return whole
        if kind.is_decimal():
            return key.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")  # no zeros after the fraction
        return key
    if isinstance(kind, pl.Datetime):
        return key.dt.cast_time_unit("us")
    if isinstance(kind, pl.Duration):
        in_microseconds = key.dt.cast_time_unit("us")
        return in_microseconds if (in_microseconds.cast(kind) == key).all() else key
    if isinstance(kind, pl.Enum):
        spelled = respelled(kind.categories)
        return spelled.cast(pl.Enum(spelled.unique(maintain_order=True))).gather(key.to_physical()).alias(key.name)
    return key if kind in (pl.Boolean, pl.Date) else as_text(key)


def _canonical_floats(key: pl.Series) -> pl.Series:
    if key.dtype != pl.Float64:  # through text, the float32 nearest 0.1 becomes the float64 nearest 0.1
        key = key.cast(pl.String).cast(pl.Float64)
    return key.set(key == 0, 0.0).fill_nan(None)  # -0.0 becomes 0.0


def as_text(key: pl.Series) -> pl.Series:
    kind = key.dtype
    if kind.is_integer():
        return key.cast(pl.String)
    if isinstance(kind, pl.Duration):
        return key.dt.to_string("iso")
    if isinstance(kind, pl.Time):
        return key.dt.to_string("%T%.f")  # a cast drops the fraction
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        key = key.dt.convert_time_zone("UTC")
    return respelled(key.cast(pl.String))


def ordered_key(name: str, column: Any) -> pl.Series:
    """An ordered Arrow dictionary, whose order Polars would forget, as a column that sorts in that order."""
    chunks = getattr(column, "chunks", [column])
    pieces = [in_own_order(pl.Series(name, chunk.dictionary)).gather(pl.Series(chunk.indices)) for chunk in chunks]
    if not pieces:
        return pl.Series(name, column)
    return pl.concat(pieces) if all(piece.dtype == pieces[0].dtype for piece in pieces) else stack(pieces)


def in_own_order(categories: pl.Series) -> pl.Series:
    """Values in a type that sorts them as they stand."""
    if categories.dtype != pl.String and categories.is_sorted():
        return categories
    text = categories if categories.dtype == pl.String else as_text(categories)
    return text.cast(pl.Enum(text.drop_nulls().unique(maintain_order=True)))


def stack(pieces: Sequence[pl.Series]) -> pl.Series:
    """Pieces of one key column, end to end and canonical."""
    if any(piece.dtype != pieces[0].dtype for piece in pieces):
        pieces = _in_one_type([canonical(piece) for piece in pieces])
    return canonical(pl.concat(pieces, rechunk=True))


def _in_one_type(pieces: list[pl.Series]) -> list[pl.Series]:
    kinds = list(dict.fromkeys(piece.dtype for piece in pieces if piece.dtype != pl.Null))
    if len(kinds) < 2:
        return [piece.cast(kinds[0]) for piece in pieces] if kinds else pieces
    if all(isinstance(kind, pl.Duration) for kind in kinds):
        return [piece.cast(pl.Duration("ns")) for piece in pieces]
    texts = [as_text(piece) for piece in pieces]
    order = _shared_order([kind.categories.to_list() for kind in kinds if isinstance(kind, pl.Enum)])
    if order and all(text.is_in(order).all() for text in texts):
        return [text.cast(pl.Enum(order)) for text in texts]
    return texts


def _shared_order(orders: list[list[str]]) -> list[str]:
    """One order that agrees with all of these, or none if they contradict each other."""
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for order in sorted(orders):  # so that it does not matter which came first
        sorter.add(order[0])
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        return []


def frame_of(columns: Sequence[pl.Series], height: int) -> pl.DataFrame:
    """A frame that keeps its height even with no columns."""
    return pl.DataFrame(list(columns)) if columns else pl.DataFrame(height=height)

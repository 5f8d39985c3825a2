"""Fields of a frame's struct columns, by dotted names such as score.value."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from streammetrics.sources.projection import fields_of
from streammetrics.sources.request import Request, missing_column


def choose_columns(request: Request, place: str, present: Sequence[str]) -> dict[str, int]:
    """As `Request.resolve`, but a dotted name that no column has brings the column that it starts with."""
    holders = {name: _holder(name, present) for name in request.columns if "." in name}
    if not any(holders.values()):
        return request.resolve(present, place)
    found = request.find(present)
    names = [name if name in found else holders.get(name) or name for name in request.columns]
    return replace(request, columns=tuple(dict.fromkeys(names))).resolve(present, place)


def with_fields(frame: pl.DataFrame, request: Request, place: str) -> pl.DataFrame:
    """The columns that were asked for, from those that `choose_columns` brought."""
    if not any("." in name for name in request.columns):
        return frame
    known: dict[str, pl.Series] = {}
    waiting = frame.get_columns()
    for column in waiting:  # which grows, so that a column comes before any field of the same name
        known.setdefault(column.name, column)
        if isinstance(column.dtype, pl.Struct):
            waiting.extend(field.alias(f"{column.name}.{field.name}") for field in column.struct.unnest())
    for name in request.columns:
        if name in known:
            continue
        holder = _holder(name, list(known))
        if holder and known[holder].null_count() == frame.height:  # with no values, it may have lost its type
            known[name] = pl.repeat(None, frame.height, eager=True).alias(name)
        elif name not in request.optional:
            raise missing_column(name, list(known), place)
    return pl.DataFrame([known[name] for name in request.columns if name in known])


def field_names(table: Any) -> list[str]:
    """The dotted names of the struct fields in a table of Polars or Arrow, which declare them."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return list(_dotted(table.collect_schema()))
    schema = getattr(table, "schema", None)
    return [".".join(path) for path, _ in fields_of(schema) if path[1:]] if isinstance(schema, pa.Schema) else []


def _dotted(kinds: Mapping[str, Any]) -> Iterator[str]:
    for name, kind in kinds.items():
        if isinstance(kind, pl.Struct):
            fields = {f"{name}.{field.name}": field.dtype for field in kind.fields}
            yield from (*fields, *_dotted(fields))


def _holder(name: str, present: Sequence[str]) -> str | None:
    return max((column for column in present if name.startswith(f"{column}.")), key=len, default=None)

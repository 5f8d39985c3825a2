"""Columns of any numeric type, or of text, as float64."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError
from streammetrics.keys.values import is_text
from streammetrics.sources.batch import Batch

INFINITE = "is infinite. Correct it, or make it a missing value."
MISSING = ["", "na", "n/a", "nan", "null", "none", "#n/a", "<na>"]


def parse_numbers(text: pl.Series, decimal_comma: bool = False) -> tuple[pl.Series, int | None]:
    """The numbers in a text column, and the first row that holds something else."""
    if decimal_comma:
        # A point would be a thousands separator here, so it must not parse.
        text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers, None
    rows = (numbers.is_null() & text.is_not_null()).arg_true()
    cells = text.gather(rows).str.strip_chars().str.replace(r"^\[\s*(.*?)\s*\]$", "${1}").str.replace("−", "-")
    mended = cells.cast(pl.Float64, strict=False)
    wrong = rows.filter(mended.is_null() & ~cells.str.to_lowercase().is_in(MISSING))
    return numbers.scatter(rows, mended), wrong[0] if len(wrong) else None


def number_column(batch: Batch, name: str, booleans: bool = False) -> pl.Series:
    """A float64 column, or an error that locates the first value that is no number."""
    column = batch.frame.get_column(name)
    if column.dtype == pl.Float64:
        return column
    if isinstance(column.dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        if len(long := (lists.list.len() > 1).arg_true()):
            raise batch.fault(long[0], name, "holds several values. Give each output its own column.")
        column = lists.list.first()
    kind = column.dtype
    if is_text(kind):
        text = column.cast(pl.String)
        if booleans:
            text = text.str.replace("^(?i)true$", "1").str.replace("^(?i)false$", "0")
        decimal_comma = batch.untyped.get(name, False)
        numbers, wrong = parse_numbers(text, decimal_comma)
        if wrong is not None:
            raise batch.fault(wrong, name, f"is not a number.{_advice(text[wrong].strip(), decimal_comma)}")
        return numbers
    if not (kind.is_numeric() or kind == pl.Null or (booleans and kind == pl.Boolean)):
        raise InputError(
            f"{batch.place(0)}: column {name!r} is {kind}, not numeric. Name another, or convert it with `derive`."
        )
    return column.cast(pl.Float64)


def floats(batch: Batch, name: str, booleans: bool = False) -> NDArray[np.float64]:
    """As `number_column`, with NaN for what is missing."""
    column = number_column(batch, name, booleans)
    # Filling is vectorised; to_numpy would visit the nulls one by one.
    return (column.fill_null(np.nan) if column.has_nulls() else column).to_numpy()


def _advice(cell: str, decimal_comma: bool) -> str:
    if not decimal_comma and re.fullmatch(r"[+-]?\d*,\d+([eE][+-]?\d+)?", cell):
        return " If its comma is a decimal mark, pass `decimal_comma`; if a thousands separator, save the file without."
    if re.fullmatch(r"[+-]?\d{1,3}([,.'’_\s]\d{2,3})+([.,]\d+)?", cell):  # noqa: RUF001
        return " It seems to have thousands separators. Save the file without them."
    if decimal_comma and "." in cell:
        return " It has a decimal point, in a file read with `decimal_comma`."
    return " Correct it, or leave the cell empty if the value is missing."

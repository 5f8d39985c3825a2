"""When two keys are the same, however they were stored, and how keys sort.

Keys of one type keep it. Where types meet, all become text, in which 7, 7.0 and "7" agree and
"007" stays apart.
"""

from collections.abc import Sequence

import polars as pl

_DATE, _CLOCK = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d"
_TINY = r"^-?([1-9](\.\d+)?e-\d\d?|0\.00000\d{0,15}[1-9])$"  # each library spells these its own way
_MAY_CHANGE = rf"[^\x00-\x7f]|\.0+$|^(True|TRUE|False|FALSE)$|^{_DATE}[ T]|{_TINY}"
_SPELLINGS = (
    (r"^(-?[1-9]\d*|0)\.0+$", "${1}"),
    ("^(True|TRUE)$", "true"),
    ("^(False|FALSE)$", "false"),
    (rf"^({_DATE})[ T]({_CLOCK})(?:\.0*|(\.\d*[1-9])0*)?(Z|[+-][\d:]+)?$", "${1}T${2}${3}${4}"),
    (rf"^({_DATE}T[\d:.]+)\+00(:?00)?$", "${1}Z"),
    (rf"^({_DATE})T00:00:00$", "${1}"),
)


def is_text(kind: pl.DataType) -> bool:
    """By class, since a categorical with categories of its own does not equal pl.Categorical."""
    return isinstance(kind, pl.String | pl.Categorical | pl.Enum)


def canonical(key: pl.Series) -> pl.Series:
    """One spelling for each value, in the widest type of its kind."""
    kind = key.dtype
    if kind.is_float():
        # Through text, the float32 nearest 0.1 becomes the float64 nearest 0.1.
        key = (key if kind == pl.Float64 else key.cast(pl.String).cast(pl.Float64)).fill_nan(None)
        key, kind = key.set(key == 0, 0.0), key.dtype  # not -0.0
    if key.null_count() == len(key):
        return pl.Series(key.name, dtype=pl.Null).extend_constant(None, len(key))
    if kind.is_numeric():
        whole = key.cast(pl.Int64, strict=False)
        if whole.null_count() == key.null_count() and (kind.is_integer() or (whole == key).all()):
            return whole
        if kind.is_decimal():
            return key.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")
        return key
    if isinstance(kind, pl.Datetime):
        return key.dt.cast_time_unit("us")
    return key if kind in (pl.Boolean, pl.Date) else as_text(key)


def as_text(key: pl.Series) -> pl.Series:
    if isinstance(key.dtype, pl.Datetime) and key.dtype.time_zone:
        key = key.dt.convert_time_zone("UTC")
    text = key.dt.to_string("%T%.f") if key.dtype == pl.Time else key.cast(pl.String)  # a cast drops the fraction
    if key.dtype.is_integer() or not text.str.contains(_MAY_CHANGE).any():
        return text
    text = text.str.normalize("NFC")
    for pattern, spelling in _SPELLINGS:
        text = text.str.replace(pattern, spelling)
    if (tiny := text.str.contains(_TINY).fill_null(False)).any():
        text = text.cast(pl.Float64, strict=False).cast(pl.String).zip_with(tiny, text)
    return text


def stack(pieces: Sequence[pl.Series]) -> pl.Series:
    """Pieces of one key column, end to end and canonical."""
    if any(piece.dtype != pieces[0].dtype for piece in pieces):
        pieces = [canonical(piece) for piece in pieces]
        kinds = {piece.dtype for piece in pieces} - {pl.Null()}
        if len(kinds) == 1:
            pieces = [piece.cast(*kinds) for piece in pieces]
        elif kinds:
            pieces = [as_text(piece) for piece in pieces]
    return canonical(pl.concat(pieces, rechunk=True))


def sort_order(keys: pl.DataFrame, descending: bool = False) -> pl.Series:
    """Row numbers in order. Numbers held as text sort as numbers, before other text; nulls come last."""
    columns = []
    for key in keys:
        if key.dtype == pl.String:
            columns.append(key.cast(pl.Float64, strict=False).fill_nan(None))
        columns.append(key)
    columns = [column for column in columns if column.null_count() < len(column)]
    if not columns:
        return pl.int_range(keys.height, eager=True)
    frame = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
    order = pl.arg_sort_by(frame.columns, descending=descending, nulls_last=True, maintain_order=True)
    return frame.select(order).to_series().cast(pl.Int64)


def frame_of(columns: Sequence[pl.Series], height: int) -> pl.DataFrame:
    """A frame that keeps its height even with no columns."""
    return pl.DataFrame(list(columns)) if columns else pl.DataFrame(height=height)

"""The columns that are sliced: which they are, and their cells as numbers, times or texts."""

from dataclasses import replace

import numpy as np
import polars as pl

from streammetrics.errors import OptionError
from streammetrics.keys.buckets import zone_of
from streammetrics.keys.values import is_text
from streammetrics.options import Reading, Spec
from streammetrics.options.spec import EVERY_COLUMN
from streammetrics.sources.batch import Batch
from streammetrics.sources.numbers import as_floats, parse_numbers
from streammetrics.sources.request import Request
from streammetrics.sources.source import Source
from streammetrics.statistics.contract import NO_FLOATS
from streammetrics.statistics.slices import Cells, Kind

DAY = 86_400e6  # microseconds
_ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_CODE = r"^0\d"  # such as 007
_LONG_ID = 2**53  # from here on, neighbouring integers share a float


def with_slices_named(spec: Spec, reading: Reading, source: Source) -> Spec:
    """In place of the star, every column that plays no other role."""
    if EVERY_COLUMN not in spec.slices:
        return spec
    forecasts = [each for model in spec.models for each in (model.forecast, model.rival) if each]
    roles = [*spec.y_true, *(name for each in forecasts for name in (each.point, *each.spread)), *spec.keys]
    roles += [
        *spec.series,
        *(own for own, _ in reading.on),
        *filter(None, [spec.weight, spec.cutoff, spec.history_time]),
    ]
    known = [own for own, _ in reading.on] or [name for name in spec.y_true if name not in dict(spec.derive)]
    is_on_engine = hasattr(source.tables, "npartitions") or hasattr(source.tables, "sparkSession")
    present = (
        list(map(str, source.tables.columns))
        if is_on_engine
        else source.names(reading, () if reading.positional else known)
    )
    present = list(dict.fromkeys([*filter(None, present), *dict(spec.derive)]))
    taken = {*places for places in Request(tuple(roles)).find(present).values()}
    named = [name for name in spec.slices if name != EVERY_COLUMN]
    slices = tuple(dict.fromkeys([*named, *(name for i, name in enumerate(present) if i not in taken)]))
    if present and not slices:
        raise OptionError("`slices` finds no column that plays no other role.")
    return replace(spec, slices=slices)


def cells_of(batch: Batch, column: pl.Series) -> list[Cells]:
    name, kind = column.name, column.dtype
    if kind.is_numeric():
        return _by_size(column)
    if isinstance(kind, pl.Date | pl.Datetime):
        return [Cells(Kind.INSTANT if zone_of(column) else Kind.TIME, _days(column))]
    if isinstance(kind, pl.Duration):
        return [Cells(Kind.DURATION, as_floats(column.dt.total_microseconds()) / DAY)]
    if name in batch.untyped:
        return _by_spelling(column.cast(pl.String), batch.untyped[name])
    if is_text(kind) or isinstance(kind, pl.Boolean | pl.Null | pl.Time):
        return [Cells(Kind.TEXT, column)]
    return [Cells(Kind.LEFT_OUT, NO_FLOATS)]


def _by_size(column: pl.Series) -> list[Cells]:
    """An integer that is too long for a float is an id, and so a text."""
    kind = column.dtype
    is_ready = kind == pl.Int64 and not column.has_nulls()  # a grid takes these as they are
    values = column.to_numpy() if is_ready else as_floats(column)
    is_whole = kind.is_integer() or (isinstance(kind, pl.Decimal) and not kind.scale)
    if not is_whole or -_LONG_ID < np.fmin.reduce(values) <= np.fmax.reduce(values) < _LONG_ID:
        return [Cells(Kind.NUMBER, values)]
    is_id = (values <= -_LONG_ID) | (values >= _LONG_ID)
    numbers, ids = np.flatnonzero(~is_id), np.flatnonzero(is_id)
    return [Cells(Kind.NUMBER, values[numbers], numbers), Cells(Kind.TEXT, column.gather(ids), ids)]


def _by_spelling(text: pl.Series, decimal_comma: bool) -> list[Cells]:
    """Text from a file has no type. Each cell is what it looks like, so that the other rows play no part."""
    spelled = text if decimal_comma or text.head(1).cast(pl.Float64, strict=False).count() else text.unique()
    numbers = parse_numbers(spelled, decimal_comma)[0]
    if spelled is not text:  # most likely words, which are slow to fail as numbers one by one
        numbers = (
            parse_numbers(text, decimal_comma)[0]
            if numbers.count()
            else pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
        )
    is_number = (numbers.is_not_null() & ~text.str.contains(_CODE)).fill_null(False)
    if (is_long := numbers.abs() >= _LONG_ID).any():
        is_number &= ~(is_long & text.str.contains(r"^-?\d+$")).fill_null(False)
    if is_number.sum() == text.count():
        return [Cells(Kind.NUMBER, as_floats(numbers))]
    found, is_other = [(Kind.NUMBER, as_floats(numbers), is_number)], ~is_number
    if (is_time := text.str.contains(_ISO_TIME).fill_null(False)).any():
        iso = text.str.replace(" ", "T", literal=True).str.replace(r"^(.{10})$", "${1}T00:00")
        iso = iso.str.replace(r"^(.{16})(Z|[+-].*)?$", "${1}:00${2}").str.replace(r"Z$", "+00:00")
        for kind, pattern in ((Kind.TIME, "%FT%T%.f"), (Kind.INSTANT, "%FT%T%.f%z")):
            times = iso.str.to_datetime(pattern, time_unit="us", strict=False)
            found.append((kind, _days(times), is_time & times.is_not_null()))
            is_other &= ~found[-1][2]
    cells = [Cells(kind, values[rows.to_numpy()], np.flatnonzero(rows.to_numpy())) for kind, values, rows in found]
    cells.append(Cells(Kind.TEXT, text.filter(is_other), np.flatnonzero(is_other.to_numpy())))
    return [each for each in cells if len(each.values)]


def _days(times: pl.Series) -> np.ndarray:
    return np.asarray(as_floats(times.dt.epoch("us")) / DAY)

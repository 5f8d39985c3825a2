"""From a batch as it was read to the numbers and keys that are scored."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, OptionError
from streammetrics.keys.values import frame_of
from streammetrics.options import Reading, Spec
from streammetrics.sources.batch import Batch
from streammetrics.sources.keys import key_column
from streammetrics.sources.numbers import INFINITE, floats
from streammetrics.sources.request import Request
from streammetrics.sources.sql import Expression
from streammetrics.sources.times import Clock, time_column

FILE_KEY = "__file__"  # as a `by` key, the number of the file that a row came from


def label_column(name: str) -> str:
    """Where a join puts the truth, since the predictions may have a column of the same name."""
    return f"{name} (labels)"


@dataclass(frozen=True)
class Rows:
    batch: Batch
    numbers: dict[str, NDArray[np.float64]]  # by column; NaN is missing
    keys: list[pl.Series]


class Preparation:
    """The columns that a spec needs, and the steps that prepare them."""

    def __init__(self, spec: Spec, reading: Reading, averaged: list[str]) -> None:
        self._spec, self._reading, self._averaged = spec, reading, averaged
        formats = {spec.time: reading.time_format} if spec.time else {}
        self._where = Expression("where", reading.where, formats, spec.tz, spec.by) if reading.where else None
        self._derive = {name: Expression("derive", sql, formats, spec.tz, spec.by) for name, sql in spec.derive}
        self._clock = Clock(spec.every, spec.tz, reading.input_tz) if spec.every else None
        if not spec.time and (reading.time_format or reading.input_tz):
            raise OptionError("`time_format` and `input_tz` need `time`, the column that holds each row's time.")

        self.labelled = [name for name in spec.y_true if reading.joins and name not in self._derive]
        self.truths = [label_column(name) if name in self.labelled else name for name in spec.y_true]
        self.predictions = spec.y_pred
        others = [*spec.y_pred, *spec.baseline, *filter(None, [spec.weight])]
        self._numbers = list(dict.fromkeys([*self.truths, *others]))

        in_sql: list[str] = []
        for step, expression in enumerate([*self._derive.values(), *filter(None, [self._where])]):
            in_sql += [name for name in expression.columns if name not in list(self._derive)[:step]]
        made = {*self._derive, *map(label_column, self.labelled), FILE_KEY}
        read = [name for name in (*self._numbers, *averaged, *spec.keys) if name not in made]
        self._used = {*self._numbers, *averaged, *spec.keys, *(n for e in self._derive.values() for n in e.columns)}
        # Filtering first, where it can, spares `derive` the rows that it might fail on.
        self._early = None
        if self._where and not self._derive.keys() & self._where.columns:
            self._early = self._where
        self.request = Request(
            columns=tuple(dict.fromkeys([*read, *in_sql])),
            numbers=frozenset(self._numbers) - made - set(spec.keys),
            keys=frozenset(spec.by) - {*in_sql, *self._numbers, *averaged},
            times=frozenset([spec.time] if spec.time else []) - made,
            where=self._early,
        )

    def prepare(self, batch: Batch) -> Rows | None:
        """None if no row is left."""
        if self._early:
            batch = self._filter(batch)
        if not batch.frame.height:
            return None
        for name, expression in self._derive.items():
            untyped = {other: comma for other, comma in batch.untyped.items() if other != name}
            if expression.copies and expression.copies in batch.untyped:
                untyped[name] = batch.untyped[expression.copies]
            frame = batch.frame.with_columns(expression.evaluate(batch).alias(name))
            batch = replace(batch, frame=frame, untyped=untyped)
        if not self._early:
            batch = self._filter(batch)
        if not batch.frame.height:
            return None

        numbers = {name: floats(batch, name, booleans=name == self._spec.weight) for name in self._numbers}
        numbers |= {name: floats(batch, name, booleans=True) for name in self._averaged if name not in numbers}
        if self._reading.missing == "raise":
            for name in (*self.truths, *self._spec.y_pred):
                if (absent := np.isnan(numbers[name])).any():
                    place = batch.place(int(absent.argmax()))
                    raise InputError(f"{place}, column {name!r}: the value is missing, and `missing` is 'raise'.")
        keys = [_key(batch, name) for name in self._spec.by]
        if self._clock and self._spec.time:
            keys.append(self._clock.buckets(batch, time_column(batch, self._spec.time, self._reading.time_format)))
        return Rows(batch, numbers, keys)

    def wrong_value(self, rows: Rows) -> InputError:
        """Locate what the kernel refused."""
        batch, numbers = rows.batch, rows.numbers
        for name, values in numbers.items():
            if (infinite := np.isinf(values)).any():
                return batch.fault(int(infinite.argmax()), name, INFINITE)
        assert self._spec.weight
        weights = numbers[self._spec.weight]
        truths = [numbers[self.truths[i % len(self.truths)]] for i in range(len(self._spec.y_pred))]
        scored = [~np.isnan(y) & ~np.isnan(numbers[name]) for y, name in zip(truths, self._spec.y_pred, strict=True)]
        wrong = (weights < 0) | (np.isnan(weights) & np.any(scored, axis=0))
        return batch.fault(
            int(wrong.argmax()), self._spec.weight, "is not a weight, which cannot be negative or missing."
        )

    def _filter(self, batch: Batch) -> Batch:
        if self._where is None or not batch.frame.height:
            return batch
        keep = self._where.keeps(batch)
        kept = [column for column in batch.frame if column.name in self._used]
        return replace(batch, frame=frame_of(kept, len(keep))).filter(keep)


def _key(batch: Batch, name: str) -> pl.Series:
    if name == FILE_KEY:
        return pl.Series(name, batch.file_numbers())
    return key_column(batch, name)

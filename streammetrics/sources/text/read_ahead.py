"""Sources that can be read only once, whose ambiguous cells wait on disk for a row that settles them."""

import pickle
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from streammetrics.keys.values import is_text
from streammetrics.sources.batch import Batch
from streammetrics.sources.dates import has_day_and_month, order_question, shown_order
from streammetrics.sources.numbers import is_ambiguous, mark_question, shown_mark
from streammetrics.sources.places import Places
from streammetrics.sources.request import Request

_IN_MEMORY = 1 << 24  # bytes


class _Doubt(NamedTuple):
    question: Hashable
    column: str
    shown: Callable[[pl.Series], object]


def read_ahead(batches: Iterable[Batch], request: Request, time_format: str | None = None) -> Iterator[Batch]:
    """The batches of one source, in order. None is let go while a later one might yet settle it."""
    batches = iter(batches)
    for batch in batches:
        if doubts := open_doubts(batch, request, time_format):
            yield from _held(batch, batches, doubts, request, time_format)
        else:
            yield batch


def open_doubts(batch: Batch, request: Request, time_format: str | None) -> set[_Doubt]:
    """What this batch needs to know, and neither it nor an earlier one has shown."""
    doubts = set()
    for column in batch.frame:
        if is_text(column.dtype) and column.name not in request.keys:
            if column.name in request.numbers and is_ambiguous(column.cast(pl.String)).any():
                doubts.add(_Doubt(mark_question(column.name), column.name, shown_mark))
            elif not time_format and has_day_and_month(column):
                doubts.add(_Doubt(order_question(column.name), column.name, shown_order))
    return _unanswered(batch, doubts)


def _unanswered(batch: Batch, doubts: set[_Doubt]) -> set[_Doubt]:
    places = Places.of(batch.places)
    return {
        doubt
        for doubt in doubts
        if doubt.column not in batch.frame.columns
        or places.settle(batch.files()[0], doubt.question, doubt.shown, [batch.frame[doubt.column]]) is None
    }


def _held(
    first: Batch, rest: Iterator[Batch], doubts: set[_Doubt], request: Request, time_format: str | None
) -> Iterator[Batch]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as spool:
        count = 0
        for batch in rest:
            origin = batch.origin if isinstance(batch.origin, int) else batch.positions()
            pickle.dump((batch.frame, origin, dict(batch.untyped)), spool)
            count += 1
            doubts = _unanswered(batch, doubts) | open_doubts(batch, request, time_format)
            if not doubts:
                break
        answers = Places.of(first.places).answers
        for doubt in doubts:  # nothing shows it, so nothing need be asked again
            answers.setdefault((first.files()[0], doubt.question), None)
        yield first
        spool.seek(0)
        for _ in range(count):
            frame, origin, untyped = pickle.load(spool)
            yield replace(first, frame=frame, origin=origin, untyped=untyped)

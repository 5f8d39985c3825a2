"""One pass over a source: its pieces are read and scored on several threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from streammetrics.execution.inputs import Inputs
from streammetrics.execution.scorer import Scorer
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Reading, Spec
from streammetrics.resources.progress import progress_bar
from streammetrics.resources.threads import REQUESTS, for_each, ordered_map, thread_count
from streammetrics.sources.batch import Batch, Piece
from streammetrics.sources.files import File
from streammetrics.sources.labels import Join, Matches
from streammetrics.sources.omissions import Omissions
from streammetrics.sources.request import Request
from streammetrics.sources.rows import Preparation
from streammetrics.sources.source import Source
from streammetrics.state.parts import FILE, Part
from streammetrics.state.state import no_rows
from streammetrics.statistics.table import Tables
lazy from streammetrics.execution.features import with_slices_named
lazy from streammetrics.sources.history import History


@dataclass
class Scan:
    tables: Tables
    rows: int = 0  # as read, before `where`
    files_with_rows: set[int] = field(default_factory=set)  # by their numbers in the source
    matches: Matches = field(default_factory=Matches)
    omissions: Omissions = field(default_factory=Omissions)
    remarks: list[str] = field(default_factory=list)  # from listing the labels and the history

    def notes(self) -> list[str]:
        return [*self.remarks, *self.omissions.notes(), *self.matches.notes()]


def preparation_for(spec: Spec, reading: Reading) -> Preparation:
    return Preparation(spec, reading, layout_for(spec).inputs)


def for_source(spec: Spec, reading: Reading, source: Source) -> Spec:
    if not spec.slices:
        return spec
    return with_slices_named(spec, reading, source)


def scan(spec: Spec, reading: Reading, source: Source, make_join: Callable[..., Join] = Join) -> Scan:
    result, spec = Scan(no_rows(spec)), for_source(spec, reading, source)
    preparation = preparation_for(spec, reading)
    threads = thread_count(reading.threads)
    preparation.request = replace(preparation.request, omissions=result.omissions)
    history = _history(spec, reading, source, result) if preparation.is_scaled else None
    scorer = Scorer(spec, preparation, Inputs(spec, reading, preparation, history), threads)
    with progress_bar(reading.progress) as advance:
        counting = threading.Lock()

        def count(files: list[int], rows: int) -> None:
            with counting:
                result.rows += rows
                result.files_with_rows.update(files)
                advance(rows, len(result.files_with_rows) / len(source.files) if len(source.files) > 9 else None)

        def counted(batch: Batch) -> Batch:
            count(batch.files(), batch.frame.height)
            return batch

        def pieces(request: Request) -> Iterator[Piece]:
            return (map(counted, piece) for piece in source.pieces(replace(request, on_skip=count), reading))

        if reading.joins:
            labels = replace(Source.of(reading.labels, reading), place="The labels")
            join = make_join(preparation, reading, lambda request: labels.pieces(request, reading))
            work = join.pieces(pieces)
            result.matches = join.matches
            result.remarks += labels.notes
        else:
            work = pieces(preparation.request)
        for_each(scorer.score, work, scorer.threads)
    if history:
        history.require_any_match()
    result.tables = scorer.tables() or result.tables
    return result


def _history(spec: Spec, reading: Reading, predictions: Source, result: Scan) -> History:
    source = replace(Source.of(reading.history, reading), place="The history")
    result.remarks += source.notes

    def read(request: Request) -> Iterator[Piece]:
        return source.pieces(replace(request, omissions=result.omissions), reading)

    return History(spec, reading, read, predictions)


def file_part(file: File, where: str | None) -> Part:
    name = "/".join([*file.folders, os.path.basename(file.location)])
    part = Part(FILE, file.location, file.fingerprint(), where, name)
    return part._replace(table=file.table.location, version=file.table.version) if file.table else part


def file_parts(files: Sequence[File], where: str | None) -> dict[int, Part]:
    """By the files' numbers. A pipe has no identity, so its rows are anonymous."""
    numbers = [number for number, file in enumerate(files) if file.size is not None]
    threads = REQUESTS if files and files[0].filesystem else 1
    return dict(
        zip(numbers, ordered_map(lambda number: file_part(files[number], where), numbers, threads), strict=True)
    )

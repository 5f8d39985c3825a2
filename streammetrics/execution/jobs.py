"""What workers are asked to do, in a form that means the same on any machine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streammetrics.errors import OptionError
from streammetrics.execution.scan import preparation_for
from streammetrics.options import Reading, Spec
from streammetrics.resources.threads import REQUESTS, ordered_map
from streammetrics.sources.files import File
from streammetrics.sources.footers import read_footer
from streammetrics.sources.readers import declared_format, identified
from streammetrics.sources.request import Request
from streammetrics.sources.source import Source, as_paths, is_iceberg_table
lazy from streammetrics.sources.text.json_files import known_fields

# Bytes in a task: enough to repay its scheduling, and few enough that a retry or a straggler costs seconds.
SMALLEST_TASK, LARGEST_TASK = 1 << 26, 1 << 30
_TASKS_PER_SLOT = 4  # so that slots finish at about the same time
_OPENING = 1 << 19  # what it costs to open a file, in bytes that could have been read instead


@dataclass(frozen=True)
class Job:
    spec: Spec
    reading: Reading
    files: dict[int, File] = field(default_factory=dict)  # by their numbers in the source
    share: float = 0.0  # of the whole scan, for the progress bar

    @classmethod
    def of(cls, spec: Spec, reading: Reading) -> Job:
        preparation_for(spec, reading)  # refuses wrong options before any task starts
        if reading.positional:
            raise OptionError(
                "`positional` pairs rows by their order in the whole source, which workers do not see. "
                "Match them with `on`, or leave out `executor`."
            )
        others: dict[str, Any] = {
            name: _listed(name, reading) for name in ("labels", "history") if getattr(reading, name) is not None
        }
        # Each remote file carries its own client, so the options for one need not travel too.
        return cls(spec, replace(reading, **others, storage_options=None, executor=None, threads=1, progress=False))

    def columns(self, present: Sequence[str]) -> list[int]:
        """Which of a frame's columns the workers need."""
        return sorted(set(self._request().resolve(present, "The data").values()))

    def divided(self, files: Sequence[File], slots: int) -> Iterator[Job]:
        """Small files are bundled, and large Parquet files are cut between row groups."""
        _refuse_pipes(files)
        files = self._with_known_fields(files)
        whole = sum(map(_cost, files))
        size = min(max(whole / (_TASKS_PER_SLOT * slots), SMALLEST_TASK), LARGEST_TASK)
        threads = REQUESTS if any(file.filesystem for file in files) else 1
        bundle: dict[int, File] = {}
        cost = 0
        for number, pieces in enumerate(ordered_map(lambda file: self._cut(file, size), files, threads)):
            if len(pieces) > 1:
                for piece in pieces:
                    yield replace(self, files={number: piece}, share=_cost(piece) / len(pieces) / whole)
                continue
            bundle[number] = pieces[0]
            if (cost := cost + _cost(pieces[0])) >= size:
                yield replace(self, files=bundle, share=cost / whole)
                bundle, cost = {}, 0
        if bundle:
            yield replace(self, files=bundle, share=cost / whole)

    def _request(self) -> Request:
        request = preparation_for(self.spec, self.reading).request
        if keys := [own for own, _ in self.reading.on]:
            borrowable = frozenset(request.columns) - {*keys, *self.spec.y_pred}
            request = Request((*keys, *request.columns), optional=borrowable | request.optional)
        return request

    def _with_known_fields(self, files: Sequence[File]) -> Sequence[File]:
        """A worker cannot tell from its own share whether a field of JSON Lines is omitted, or is in no file."""
        if len(files) < 2 or identified(files[0], self.reading).format != "jsonl":
            return files
        fields = known_fields(files, self._request(), self.reading)
        return [replace(file, known_fields=fields) for file in files]

    def _cut(self, file: File, size: float) -> list[File]:
        wanted = round((file.size or 0) / size)
        if wanted < 2 or declared_format(file, self.reading) != "parquet":
            return [file]
        groups = len(read_footer(0, file).counts)
        step = math.ceil(groups / wanted) or 1
        return [replace(file, row_groups=range(i, min(i + step, groups))) for i in range(0, groups, step)] or [file]


def _listed(option: str, reading: Reading) -> Source:
    given = getattr(reading, option)
    if as_paths(given) is None and not is_iceberg_table(given):
        raise OptionError(
            f"With an `executor`, Dask or Spark, `{option}` must be paths that every worker can read. "
            "Save them as Parquet, or join them to the predictions first."
        )
    source = Source.of(given, reading)
    _refuse_pipes(source.files)
    return source


def _cost(file: File) -> int:
    return (file.size or 0) + _OPENING


def _refuse_pipes(files: Sequence[File]) -> None:
    if pipes := [file.name for file in files if file.size is None]:
        raise OptionError(f"Workers cannot read a pipe ({pipes[0]}). Save it as a file, or read it without them.")

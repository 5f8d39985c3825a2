"""Arrow IPC files and streams."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from streammetrics.sources.batch import ROW_BITS, Batch
from streammetrics.sources.conversions import with_codes_checked
from streammetrics.sources.files import File
from streammetrics.sources.frames import arrow_frames
from streammetrics.sources.request import Request


def read_arrow(file: File, content: Any, first: int, places: Sequence[str], request: Request) -> Iterator[Batch]:
    """`content` is the file's bytes as a buffered stream."""
    with contextlib.ExitStack() as stack:
        if content.peek(6).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(_seekable(file, content, stack))
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(content)
        columns = request.resolve(reader.schema.names, places[first >> ROW_BITS])
        wanted = (with_codes_checked(batch.select(list(columns.values()))) for batch in batches)
        for frame in arrow_frames(wanted, {name: i for i, name in enumerate(columns)}):
            yield Batch(frame, places, first)
            first += frame.height


def _seekable(file: File, content: Any, stack: contextlib.ExitStack) -> Any:
    """An IPC file's index is at its end, so one that is piped or compressed goes through a copy."""
    if file.size is not None and (raw := stack.enter_context(file.open())).read_at(6, 0) == b"ARROW1":
        return raw if file.filesystem else pa.memory_map(file.location)
    copy = stack.enter_context(tempfile.TemporaryFile(prefix="streammetrics-"))  # noqa: SIM115
    shutil.copyfileobj(content, copy)
    return copy

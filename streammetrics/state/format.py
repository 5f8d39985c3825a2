"""A state, and its form as an Arrow IPC file. docs/state-format.md describes the format."""

import functools
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streammetrics.errors import StateError
from streammetrics.metrics.plan import layout_for
from streammetrics.options import Spec
from streammetrics.state.parts import Part
from streammetrics.statistics.bins import NO_BINS, Bins
from streammetrics.statistics.table import NO_KEYS, Table
from streammetrics.statistics.worst import WorstRow

FORMAT_VERSION = 1
_MAGIC = b"ARROW1"
_CHECKSUM = b"streammetrics-crc32:"  # followed by eight hexadecimal digits
_BINS = ("sketch", "histograms")


@dataclass(frozen=True)
class State:
    spec: Spec
    table: Table
    parts: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()  # about the reading; not saved


def encode(state: State) -> memoryview:
    table = state.table
    rows, width = table.values.shape
    columns = {}
    if table.keys.width:
        keys = [key.rechunk().to_arrow() for key in table.keys]
        columns["key"] = pa.StructArray.from_arrays(keys, table.keys.columns)
    columns["statistics"] = pa.FixedSizeListArray.from_arrays(_wrap(table.values.ravel()), width)
    for name in _BINS:
        if count := len((bins := getattr(table, name)).cells):
            offsets = _wrap(np.append(0, np.full(rows, count)))  # all in the first row
            cells = pa.StructArray.from_arrays([_wrap(bins.cells), _wrap(bins.weights)], ["cell", "weight"])
            columns[name] = pa.LargeListArray.from_arrays(offsets, cells)
    metadata = {
        "streammetrics.version": str(FORMAT_VERSION),
        "streammetrics.options": _options_json(state.spec),
        "streammetrics.statistics": json.dumps(table.layout.names),
        "streammetrics.parts": json.dumps(state.parts),
        "streammetrics.worst_rows": json.dumps(table.worst),
        "streammetrics.checksum": _CHECKSUM + b"00000000",
    }
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns), metadata=metadata)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    data = memoryview(sink.getvalue()).cast("B")
    footer = len(data) - 10 - int.from_bytes(data[-10:-6], "little")
    at = footer + bytes(data[footer:]).rfind(_CHECKSUM) + len(_CHECKSUM)
    data[at : at + 8] = _checksum(data, at)
    return data


def decode(data: bytes, name: str) -> State:
    """Nothing is parsed until the checksum has passed, and nothing in a state is ever run."""
    at = data.rfind(_CHECKSUM) + len(_CHECKSUM)
    signed = at >= len(_CHECKSUM)
    if not signed and (not _MAGIC.startswith(data[:6]) or data[6:].endswith(_MAGIC)):
        raise StateError(f"{name} is not a streammetrics state. For predictions, use 'evaluate'.")
    if not signed or data[at : at + 8] != _checksum(memoryview(data), at):
        raise StateError(
            f"{name} is damaged or truncated: its checksum does not match. Copy it again, or recompute it."
        )
    try:
        reader = pa.ipc.open_file(pa.py_buffer(data))
        metadata = {key.decode().removeprefix("streammetrics."): value for key, value in reader.schema.metadata.items()}
        if (version := int(metadata["version"])) > FORMAT_VERSION:
            raise StateError(
                f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade streammetrics."
            )
        return _state(reader.get_batch(0), metadata)
    except (pa.ArrowException, KeyError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"{name} is damaged: it does not follow the state format ({error}).") from None


def _state(batch: Any, metadata: dict[str, bytes]) -> State:
    batch.validate()
    spec, columns = _spec(metadata["options"]), dict(zip(batch.schema.names, batch.columns, strict=True))
    layout, rows = layout_for(spec), batch.num_rows
    if tuple(json.loads(metadata["statistics"])) != layout.names:
        raise ValueError("its statistics do not suit its options")
    values = _unwrap(columns["statistics"].values, np.float64).reshape(rows, len(spec.pairs) * layout.width)
    keys = pl.DataFrame(pa.RecordBatch.from_struct_array(columns["key"])) if spec.keys else NO_KEYS
    if tuple(keys.columns) != spec.keys or keys.height != rows:
        raise ValueError("its keys do not suit its options")
    sketch, histograms = (_bins(columns[name].values) if name in columns else NO_BINS for name in _BINS)
    worst = tuple(WorstRow(*row) for row in json.loads(metadata["worst_rows"]))
    parts = tuple(Part(*part) for part in json.loads(metadata["parts"]))
    return State(spec, Table(layout, keys, values, sketch, histograms, worst), parts)


def _bins(cells: Any) -> Bins:
    return Bins(_unwrap(cells.field("cell"), np.int64), _unwrap(cells.field("weight"), np.float64))


# pyarrow's own conversions import pandas, which would double the time of a small job.


def _wrap(values: np.ndarray) -> Any:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _unwrap(array: Any, kind: type) -> np.ndarray:
    return np.frombuffer(array.buffers()[1] or b"", kind, len(array), 8 * array.offset)


def _checksum(data: memoryview, at: int) -> bytes:
    """Of every byte but its own eight."""
    return b"%08x" % zlib.crc32(data[at + 8 :], zlib.crc32(data[:at]))


@functools.lru_cache(maxsize=64)
def _options_json(spec: Spec) -> str:
    return json.dumps(spec.as_options())


@functools.lru_cache(maxsize=64)
def _spec(options: bytes) -> Spec:
    return Spec.of(json.loads(options))

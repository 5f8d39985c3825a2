"""A state as an Arrow IPC file. docs/state-format.md describes the format."""

import dataclasses
import functools
import itertools
import json
import zlib
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streammetrics.errors import StateError
from streammetrics.metrics.names import is_metric
from streammetrics.options import Spec
from streammetrics.state.arrays import as_arrow, as_keys, as_numpy, as_structs
from streammetrics.state.migration import from_format_1
from streammetrics.state.parts import Part
from streammetrics.state.state import Provenance, State
from streammetrics.statistics.contract import Saved, Statistic
from streammetrics.statistics.kinds import KINDS
from streammetrics.statistics.layout import COUNTS
from streammetrics.statistics.table import GROUPS, NO_KEYS, Table

FORMAT_VERSION = 2
_MAGIC = b"ARROW1"
_CHECKSUM = b"streammetrics-crc32:"  # followed by eight hexadecimal digits
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


def encode(state: State) -> memoryview:
    listed, saved = [], []
    for grouping, table in state.tables.items():
        for name, statistic in sorted(table.statistics.items()):
            saved.append(statistic.saved())
            listed.append([grouping, name, _KIND_NAMES[type(statistic)], saved[-1].details])
    columns = {"floats": _lists([each.floats for each in saved]), "integers": _lists([each.integers for each in saved])}
    for grouping, table in state.tables.items():
        if table.keys.width:
            keys = as_structs(table.keys)
            all_in_first_row = np.append(0, np.full(len(saved), table.height))
            columns[grouping] = pa.LargeListArray.from_arrays(as_arrow(all_in_first_row), keys)
    metadata = {
        "streammetrics.version": str(FORMAT_VERSION),
        "streammetrics.options": _options_json(state.spec),
        "streammetrics.statistics": json.dumps(listed),
        "streammetrics.parts": json.dumps(state.parts),
        "streammetrics.provenance": json.dumps(dataclasses.asdict(state.provenance)),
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
        batch = reader.get_batch(0)
        batch.validate()
        columns, spec = dict(zip(batch.schema.names, batch.columns, strict=True)), _spec(metadata["options"])
        parts = tuple(Part(*part) for part in json.loads(metadata["parts"]))
        state = (from_format_1 if version == 1 else _state)(spec, parts, columns, metadata)
        if tuple(state.table.keys.columns) != spec.stored_keys or any(
            c.name not in state.table.statistics for c in COUNTS
        ):
            raise ValueError("its groups do not suit its options")
        return state
    except (pa.ArrowException, LookupError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"{name} is damaged: it does not follow the state format ({error}).") from None


def _state(spec: Spec, parts: tuple[Part, ...], columns: dict[str, Any], metadata: dict[str, bytes]) -> State:
    listed, models = json.loads(metadata["statistics"]), len(spec.models)
    keys: dict[str, pl.DataFrame] = {}
    statistics: dict[str, dict[str, Statistic]] = {GROUPS: {}}
    floats, integers = _unlisted(columns["floats"], np.float64), _unlisted(columns["integers"], np.int64)
    for (grouping, name, kind, details), own_floats, own_integers in zip(listed, floats, integers, strict=True):
        if grouping not in keys:
            keys[grouping] = as_keys(columns[grouping].values) if grouping in columns else NO_KEYS
        saved = Saved(own_floats, own_integers, details)
        statistics.setdefault(grouping, {})[name] = KINDS[kind].restored(saved, keys[grouping].height * models)
    tables = {grouping: Table(keys[grouping], models, own) for grouping, own in statistics.items()}
    provenance = Provenance(**{name: tuple(items) for name, items in json.loads(metadata["provenance"]).items()})
    return State(spec, tables, parts, provenance)


def _lists(arrays: list[np.ndarray]) -> Any:
    offsets = np.cumsum([0, *map(len, arrays)])
    return pa.LargeListArray.from_arrays(as_arrow(offsets), as_arrow(np.concatenate(arrays)))


def _unlisted(column: Any, kind: type) -> list[np.ndarray]:
    offsets, values = as_numpy(column.offsets, np.int64).tolist(), as_numpy(column.values, kind)
    return [values[low:high] for low, high in itertools.pairwise(offsets)]


def _checksum(data: memoryview, at: int) -> bytes:
    """Of every byte but its own eight."""
    return b"%08x" % zlib.crc32(data[at + 8 :], zlib.crc32(data[:at]))


@functools.lru_cache(maxsize=64)
def _options_json(spec: Spec) -> str:
    return json.dumps(spec.as_options())


@functools.lru_cache(maxsize=64)
def _spec(options: bytes) -> Spec:
    """Its metrics are only what is shown by default, so one that this release does not know is passed over."""
    spec = Spec.of(json.loads(options))
    return dataclasses.replace(spec, metrics=tuple(name for name in spec.metrics if is_metric(name, spec)))

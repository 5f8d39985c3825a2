"""A state as an Arrow IPC file. docs/state-format.md describes the format."""

import dataclasses
import functools
import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.errors import StateError
from streammetrics.metrics.names import is_metric
from streammetrics.options import Spec
from streammetrics.state.arrays import as_arrow, as_keys, as_numpy, as_one_list, as_structs
from streammetrics.state.migration import from_format_1
from streammetrics.state.parts import Part
from streammetrics.state.state import Provenance, State
from streammetrics.statistics.contract import Saved
from streammetrics.statistics.kinds import FIXED_KINDS, KINDS
from streammetrics.statistics.layout import COUNTS
from streammetrics.statistics.packing import Pack, Packed, Packing, Position
from streammetrics.statistics.table import NO_KEYS, Table

FORMAT_VERSION = 2
_MAGIC = b"ARROW1"
_CHECKSUM = b"streammetrics-crc32:"  # followed by eight hexadecimal digits
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


def encode(state: State) -> memoryview:
    arrays: dict[str, Any] = {}
    packs, others = {}, {}
    for grouping, table in state.tables.items():
        statistics = Packed.of(table.statistics, table.height * table.models)
        saved = {name: statistics.others[name].saved() for name in sorted(statistics.others)}
        packs[grouping] = _described(statistics.pack.packing)
        others[grouping] = {name: [_KIND_NAMES[type(statistics[name])], own.details] for name, own in saved.items()}
        if table.keys.width:
            arrays[grouping] = as_structs(table.keys)
        arrays[f"{grouping}/pack"] = as_arrow(statistics.pack.floats.ravel())
        for name, own in saved.items():
            arrays[f"{grouping}/{name}/floats"] = as_arrow(own.floats)
            arrays[f"{grouping}/{name}/integers"] = as_arrow(own.integers)
    metadata = {
        "streammetrics.version": str(FORMAT_VERSION),
        "streammetrics.options": _options_json(state.spec),
        "streammetrics.packs": json.dumps(packs),
        "streammetrics.statistics": json.dumps(others),
        "streammetrics.parts": json.dumps(state.parts),
        "streammetrics.provenance": json.dumps(vars(state.provenance)),
        "streammetrics.checksum": _CHECKSUM + b"00000000",
    }
    lists = [as_one_list(values) for values in arrays.values()]
    data = _as_file(pa.RecordBatch.from_arrays(lists, list(arrays), metadata=metadata))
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
        parts = tuple(Part(*part) for part in json.loads(metadata["parts"].decode()))
        state = (from_format_1 if version == 1 else _state)(spec, parts, columns, metadata)
        has_counts = all(count.name in state.table.statistics for count in COUNTS)
        if tuple(state.table.keys.columns) != spec.stored_keys or not has_counts:
            raise ValueError("its groups do not suit its options")
        return state
    except (pa.ArrowException, LookupError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"{name} is damaged: it does not follow the state format ({error}).") from None


def _state(spec: Spec, parts: tuple[Part, ...], arrays: dict[str, Any], metadata: dict[str, bytes]) -> State:
    tables, models = {}, len(spec.models)
    listed = json.loads(metadata["statistics"].decode())
    for grouping, packing in _packs(metadata["packs"]).items():
        keys = as_keys(arrays[grouping].values) if grouping in arrays else NO_KEYS
        size, others = keys.height * models, {}
        pack = Pack(as_numpy(arrays[f"{grouping}/pack"].values, np.float64).reshape(size, packing.width), packing)
        for name, (kind, details) in listed[grouping].items():
            floats = as_numpy(arrays[f"{grouping}/{name}/floats"].values, np.float64)
            integers = as_numpy(arrays[f"{grouping}/{name}/integers"].values, np.int64)
            others[name] = KINDS[kind].restored(Saved(floats, integers, details), size)
        tables[grouping] = Table(keys, models, Packed(pack, others))
    return State(spec, tables, parts, _provenance(metadata["provenance"]))


def _as_file(batch: Any) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return memoryview(sink.getvalue()).cast("B")


def _checksum(data: memoryview, at: int) -> bytes:
    """Of every byte but its own eight."""
    return b"%08x" % zlib.crc32(data[at + 8 :], zlib.crc32(data[:at]))


def _described(packing: Packing) -> dict[str, Any]:
    places = {name: [_KIND_NAMES[own.kind], own.start] for name, own in packing.by_name.items()}
    return {"width": packing.width, "statistics": places}


@functools.lru_cache(maxsize=64)
def _packs(described: bytes) -> dict[str, Packing]:
    """By grouping."""
    found = {}
    for grouping, pack in json.loads(described).items():
        by_name = {name: Position(FIXED_KINDS[kind], start) for name, (kind, start) in pack["statistics"].items()}
        found[grouping] = Packing(by_name, pack["width"])
    return found


@functools.lru_cache(maxsize=64)
def _provenance(described: bytes) -> Provenance:
    return Provenance(**{name: tuple(items) for name, items in json.loads(described).items()})


@functools.lru_cache(maxsize=64)
def _options_json(spec: Spec) -> str:
    return json.dumps(spec.as_options())


@functools.lru_cache(maxsize=64)
def _spec(options: bytes) -> Spec:
    """Its metrics are only what is shown by default, so one that this release does not know is passed over."""
    spec = Spec.of(json.loads(options))
    return dataclasses.replace(spec, metrics=tuple(name for name in spec.metrics if is_metric(name, spec)))

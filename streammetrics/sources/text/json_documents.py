"""JSON that is one document, and so is parsed whole."""

import json
from typing import Any

from streammetrics.errors import InputError, Place
from streammetrics.sources.request import Request
from streammetrics.sources.text.blocks import Text, not_utf8
from streammetrics.sources.text.fields import Record, named_paths, parse_record

LARGEST_DOCUMENT = 1 << 25  # bytes; as Python's objects it takes about ten times as much

_SHAPES = "Write an array of records, an object of columns, or JSON Lines."


def is_document(lines: list[bytes], request: Request) -> bool:
    """From a file's first whole lines, since the names .json and .jsonl are each used for both."""
    lines = [line for line in lines if line.strip()]
    if not lines or lines[0].lstrip().startswith(b"["):
        return True
    if (first := parse_record(lines[0])) is None:  # either the start of a document, or a torn line
        return not any(line.startswith(b"{") and parse_record(line) for line in lines[1:])
    if len(lines) > 1:
        return False
    # One record may hold lists or objects too, but then it has some wanted column as a plain value.
    paths = named_paths([first])
    names = list(paths)
    for places in request.find(names).values():
        value: Any = first
        for key in paths[names[places[0]]]:
            value = value[key]
        if not isinstance(value, list):
            return False
    return any(isinstance(value, list | dict) for value in first.values())


def read_records(text: Text, request: Request) -> list[Record]:
    place = text.file.place
    content, whole = text.head(LARGEST_DOCUMENT + 1)
    if not whole:
        raise InputError(
            f"{place} is a JSON document of more than the limit of {LARGEST_DOCUMENT >> 20} MB. "
            "Write JSON Lines, as pandas does with orient='records', lines=True.",
            Place(place),
        )
    if not content.strip():
        return []
    try:
        document = json.loads(content.decode())
    except UnicodeDecodeError as error:
        raise not_utf8(Place(place, content.count(b"\n", 0, error.start) + 1)) from None
    except json.JSONDecodeError as error:
        where = Place(place, error.lineno)
        raise InputError(
            f"{where} is not a whole JSON object, nor is the file one JSON document: {error}. {_SHAPES}", where
        ) from None
    except ValueError, RecursionError:
        raise InputError(f"{place} is nested too deeply, or has too long a number.", Place(place)) from None
    return _records(document, request, place)


def _records(document: Any, request: Request, place: str) -> list[Record]:
    if isinstance(document, list):
        for row, record in enumerate(document, 1):
            if not isinstance(record, dict):
                raise InputError(f"{Place(place, row)} is not a JSON object. {_SHAPES}", Place(place, row))
        return document
    if not isinstance(document, dict):
        raise InputError(f"{place} holds no table. {_SHAPES}", Place(place))
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _from_split(document, place)
    names = list(document)
    wanted = [names[i] for found in request.find(names).values() for i in found]
    if wanted and not any(isinstance(document[name], list | dict) for name in wanted):
        return [document]
    if wanted:
        return _from_columns(document, wanted, place)
    tables = [name for name, value in document.items() if value and isinstance(value, list) and _are_records(value)]
    if len(tables) > 1:
        tables = [name for name in tables if request.find(list(named_paths(document[name][:100])))] or tables[:1]
    if len(tables) > 1:
        raise InputError(f"{place} holds several tables: {tables[0]!r} and {tables[1]!r}. Keep one.", Place(place))
    if tables:  # under a name such as "data"
        return list(document[tables[0]])
    by_index = list(document.values())
    if _are_records(by_index) and request.find(list(named_paths(by_index[:100]))):
        return by_index
    return [dict.fromkeys(document)]  # only to list its columns in an error


def _are_records(values: list[Any]) -> bool:
    return all(isinstance(value, dict) for value in values)


def _from_split(document: Record, place: str) -> list[Record]:
    names = [str(name) for name in document["columns"]]
    if len(set(names)) < len(names):
        raise InputError(f"{place}: a column appears twice. Rename one.", Place(place))
    for row, values in enumerate(document["data"], 1):
        if not isinstance(values, list) or len(values) != len(names):
            raise InputError(f"{Place(place, row)} does not have one value for each column.", Place(place, row))
    return [dict(zip(names, values, strict=True)) for values in document["data"]]


def _from_columns(document: Record, wanted: list[str], place: str) -> list[Record]:
    """A column is a list, or as pandas writes it, an object whose keys are the index."""
    columns = {name: document[name] for name in wanted}
    if len({type(column) for column in columns.values()}) > 1:
        raise InputError(
            f"{place}: its columns {', '.join(map(repr, columns))} differ in shape. {_SHAPES}", Place(place)
        )
    if isinstance(columns[wanted[0]], list):
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
            raise InputError(f"{place}: its columns differ in length: {lengths}.", Place(place))
        columns = {name: dict(enumerate(column)) for name, column in columns.items()}
    rows: dict[Any, Record] = {}
    for name, column in columns.items():
        for label, value in column.items():
            rows.setdefault(label, {})[name] = value
    records = list(rows.values())
    if records:  # so that an error for a missing column lists the others
        records[0] = dict.fromkeys(document) | records[0]
    return records

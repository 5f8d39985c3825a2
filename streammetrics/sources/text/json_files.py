"""JSON files of either kind, and which field holds each column."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from streammetrics.errors import Place
from streammetrics.options import Reading
from streammetrics.sources.batch import ROW_BITS, Batch, Piece, as_pieces, describe
from streammetrics.sources.files import File
from streammetrics.sources.numbers import Mark, mark_in_sample
from streammetrics.sources.places import Places
from streammetrics.sources.readers import identified
from streammetrics.sources.request import Request
from streammetrics.sources.text import blocks
from streammetrics.sources.text.blocks import Text, open_text
from streammetrics.sources.text.converting import Converter
from streammetrics.sources.text.fields import Path, Record, cell_at, named_paths, parse_record, text_column
from streammetrics.sources.text.json_documents import is_document, read_records
from streammetrics.sources.text.json_lines import LinesParser, not_a_record
from streammetrics.sources.text.pieces import row_pieces, text_pieces

_HEAD_LINES = 10
_MOST_MENTIONS = 100  # lines in a block that are parsed because they might have a field


def read_json(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    known = Places.of(places)

    @functools.cache
    def path_in_any_file(name: str) -> Path | None:
        known_paths = {".".join(path): path for path in files[0][1].known_fields}
        return _path_among(known_paths, name) or _path_in_files([file for _, file in files], name, reading)

    def read_file(number: int, text: Text) -> Iterator[Piece]:
        lines = text.first_lines(_HEAD_LINES)
        blank = len(lines) == _HEAD_LINES and not b"".join(lines).strip()
        has_lines = blank or reading.input_format == "jsonl" or text.file.start
        if not has_lines and is_document(lines, request):
            return as_pieces(_document(number, text, known, request, reading))
        records = [record for line in lines if (record := parse_record(line)) is not None]
        if not records and not blank and (reading.bad_rows != "skip" or len(lines) < _HEAD_LINES):
            _refuse_first_line(text, lines, Converter(number, text.file, known, request, reading, Mark.UNSEEN))
            return iter(())
        paths = named_paths(records)
        _look_further(paths, text, request, path_in_any_file)
        fields = _resolve(paths, request, text.file.place)
        converter = Converter(number, text.file, known, request, reading, _mark(records, fields, request, reading))
        parser = LinesParser(fields, paths.values(), request.numbers, converter)
        return converter.in_turn(row_pieces(number, text, parser, known, converter.threads))

    def read(group: list[tuple[int, File]]) -> Iterator[Piece]:
        for number, file in group:
            with open_text(file, reading.encoding) as text:
                yield from read_file(number, text)

    return text_pieces(files, read)


def known_fields(files: Sequence[File], request: Request, reading: Reading) -> tuple[Path, ...]:
    """The request's columns that any of these files has. The first lines of the first usually show them all."""
    with open_text(identified(files[0], reading), reading.encoding) as text:
        lines = text.first_lines(_HEAD_LINES)
    if reading.input_format != "jsonl" and is_document(lines, request):
        return ()
    paths = named_paths(filter(None, map(parse_record, lines)))
    elsewhere = request.optional | request.find(list(files[0].partitions)).keys()
    sought = [name for name in request.columns if name not in elsewhere]

    def json_files() -> Iterator[File]:
        return (file for file in (identified(file, reading) for file in files) if file.format == "jsonl")

    found = (_path_among(paths, name) or _path_in_files(json_files(), name, reading) for name in sought)
    return tuple(filter(None, found))


def _path_in_files(files: Iterable[File], name: str, reading: Reading) -> Path | None:
    """Spark leaves out a field that is null, so a whole file may lack one."""
    for file in files:
        if file.size is not None:
            with open_text(replace(file, start=0), reading.encoding) as text:
                for block in (load() for load in text.blocks(0)):
                    if path := _mentioned(block.data[: block.stop].tobytes(), name):
                        return path
    return None


def _path_among(paths: dict[str, Path], name: str) -> Path | None:
    found = Request((name,)).find(list(paths))
    return list(paths.values())[found[name][0]] if found else None


def _document(number: int, text: Text, places: Places, request: Request, reading: Reading) -> Iterator[Batch]:
    if not (records := read_records(text, request)):
        return
    position = (number << ROW_BITS) + 1
    paths = named_paths(records[:_HEAD_LINES])
    if not paths.keys() >= set(request.columns):
        paths = named_paths(records)
    fields = _resolve(paths, request, text.file.place)
    columns = [
        text_column(name, [cell_at(record, path) for record in records], lambda i: describe(places, position + i))
        for name, path in fields.items()
    ]
    mark = _mark(records[:_HEAD_LINES], fields, request, reading)
    yield Converter(number, text.file, places, request, reading, mark).batch(columns, position, len(records), None)


def _refuse_first_line(text: Text, lines: list[bytes], converter: Converter) -> None:
    """For a file that starts with no record at all."""
    if not lines and text.head()[0]:
        raise blocks.too_long(Place(text.file.place, 1))
    for row, line in enumerate(lines, 1):
        if line.strip():
            converter.refuse_or_count(not_a_record(line, Place(text.file.place, row)))


def _look_further(
    paths: dict[str, Path], text: Text, request: Request, elsewhere: Callable[[str], Path | None]
) -> None:
    """Adds the columns that the first records lack, and later ones or other files have."""
    absent = [name for name in request.columns if name not in request.find(list(paths))]
    for name in absent:
        if path := _mentioned(text.head(blocks.BLOCK // 2)[0], name):
            paths[".".join(path)] = path
    found = request.find(list(paths))
    if found or not paths:  # a file with other fields only is some other kind of file
        for name in absent:
            if name not in found and name not in request.optional and (path := elsewhere(name)):
                paths[".".join(path)] = path


def _mentioned(text: bytes, name: str) -> Path | None:
    """The path to a column, if a line of this text has it. A search for its last key spares parsing the rest."""
    last_key = name.strip().rsplit(".")[-1].lower()
    plain_end = re.split(r"[^\w ]", last_key, flags=re.ASCII)[-1]  # anything else might be escaped
    whole_word = rf"(?<!\w{plain_end})" if plain_end == last_key else ""
    key, lowered, at = re.compile(rf'{plain_end}{whole_word}\s*"\s*:'.encode()), text.lower(), 0
    for _ in range(_MOST_MENTIONS):
        mention = key.search(lowered, at)
        if mention is None:
            break
        start = max(text.rfind(end, at, mention.start()) for end in (b"\n", b"\r")) + 1
        line_end = re.compile(rb"[\r\n]|\Z").search(text, mention.start())
        at = line_end.start() if line_end else len(text)
        if path := _path_among(named_paths(filter(None, [parse_record(text[start:at])])), name):
            return path
    return None


def _resolve(paths: dict[str, Path], request: Request, place: str) -> dict[str, Path]:
    in_order = list(paths.values())
    return {name: in_order[i] for name, i in request.resolve(list(paths), place).items()}


def _mark(records: list[Record], fields: dict[str, Path], request: Request, reading: Reading) -> Mark:
    """A JSON number has a decimal point, but a number in a string may be written in any way."""
    paths = [path for name, path in fields.items() if name in request.numbers]
    rows = [[cell_at(record, path) or "" for path in paths] for record in records]
    return Mark.named(reading.decimal_comma) or mark_in_sample(rows, list(range(len(paths))), ",")

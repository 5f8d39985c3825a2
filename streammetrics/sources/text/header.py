"""Where a delimited file's rows begin, and what separates their cells.

Nothing is sniffed blindly. The column names are known, so the header is the line that holds them,
and the separator is the one that splits it so.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streammetrics.sources.request import Request
from streammetrics.sources.text.blocks import LONGEST_ROW

SEPARATORS = "\t;|, "  # a comma may also be a decimal mark, and a space may be anything, so they come last

NUMBER = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")
_RULE = re.compile(r"[\s+|:]*[-=]{2}[-=\s+|:]*")  # drawn under a header

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))


class Header(NamedTuple):
    start: int  # its first line
    end: int  # the line after it
    separator: str
    names: list[str]


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """The rows that are not blank."""
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        if not is_blank(cells):
            yield cells[:-1] if separator == " " and not cells[-1] else cells


def split_line(line: str, separator: str) -> list[str]:
    return next(split_rows([line], separator), [])


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def find_header(lines: list[str], separators: str, request: Request) -> Header:
    """The first line with all the required names, or else the one that looks most like a header."""
    marks = separators.rstrip(" ")
    header = _complete_header(lines, marks, request) if marks else None
    if header is None and " " in separators:
        header = _spaced_header(lines, request)
    if header is None:
        return _likeliest_header(lines, separators, request)
    if header.end < len(lines) and _RULE.fullmatch(lines[header.end]):
        header = header._replace(end=header.end + 1)
    if lines[header.start].startswith("#"):  # NumPy's header is free text, with any separator or none
        for separator in (header.separator, *separators):
            if len(next(split_rows(_uncommented(lines[header.end :]), separator), [])) == len(header.names):
                return header._replace(separator=separator, end=_after_comments(lines, header.end))
    return header


def find_rows(lines: list[str], separators: str) -> Header:
    """For a file with no header: its rows have the usual shape, and begin at the first line that has it."""
    first = _after_comments(lines, 0)

    def shape(separator: str) -> tuple[tuple[int, bool, int], Header]:
        rows = {i: cells for i in range(first, len(lines)) if (cells := split_line(lines[i], separator))}
        numeric = Counter(len(cells) for cells in rows.values() if any(map(NUMBER.fullmatch, cells)))
        widths = numeric or Counter(map(len, rows.values()))
        width = max(reversed(widths), key=widths.__getitem__, default=0)  # in a tie, the later lines are the rows
        start = next((i for i, cells in rows.items() if len(cells) == width), len(lines))
        names = [f"column_{i + 1}" for i in range(width)]
        return (numeric[width], width > 1, widths[width]), Header(start, start, separator, names)

    return max(map(shape, separators), key=lambda scored: scored[0])[1]


def _read_header(lines: list[str], start: int, separator: str, request: Request) -> Header:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    names = [name.strip() for name in next(reader)]
    if lines[start].startswith("#") and names[0] not in request.columns:  # NumPy writes its header as a comment
        names[0] = names[0].lstrip("# ") or ("" if separator == " " else names[0])
    if separator == " ":
        names = [name for name in names if name]
    return Header(start, start + reader.line_num, separator, names)


def _headers_at(lines: list[str], start: int, separators: str, request: Request) -> list[Header]:
    present = [separator for separator in separators if separator in lines[start]] or [separators[-1]]
    return [_read_header(lines, start, separator, request) for separator in present]


def _is_complete(header: Header, request: Request) -> bool:
    found = request.find(header.names).keys()
    return bool(found) and found >= set(request.columns) - request.optional


def _complete_header(lines: list[str], separators: str, request: Request) -> Header | None:
    commented = None
    for start, line in enumerate(lines):
        complete = [h for h in _headers_at(lines, start, separators, request) if _is_complete(h, request)]
        if complete:
            header = max(complete, key=lambda h: (len(request.find(h.names)), len(h.names)))
            if not line.startswith("#"):
                return header
            commented = header  # unless it only describes a header that is yet to come
        elif commented and line.strip() and not line.startswith("#"):
            break
    return commented


def _spaced_header(lines: list[str], request: Request) -> Header | None:
    """A title may well have the names among its words, so this is the last such line above the numbers."""
    found = None
    for start, line in enumerate(lines):
        header = _read_header(lines, start, " ", request)
        if _is_complete(header, request):
            found = header
        elif found and not line.startswith("#"):
            width = len(found.names)
            if width <= len(header.names) <= width + 1 and any(map(NUMBER.fullmatch, header.names)):
                return found
    if found is None:
        return None
    below = next(split_rows(_uncommented(lines[found.end :]), " "), found.names)
    return found if lines[found.start].startswith("#") or 0 <= len(below) - len(found.names) <= 1 else None


def _likeliest_header(lines: list[str], separators: str, request: Request) -> Header:
    """So that the error for a missing column can list the right ones."""
    marks = separators.rstrip(" ")
    if not any(mark in lines[-1] for mark in marks) and " " in separators and " " in lines[-1]:
        marks = " "
    headers = [*_headers_at(lines, start, marks or " ", request) for start in range(len(lines))]
    usual = Counter((header.separator, len(header.names)) for header in headers if len(header.names) > 1)
    return max(headers, key=lambda h: (usual[h.separator, len(h.names)] > 1, len(request.find(h.names)), len(h.names)))


def _uncommented(lines: list[str]) -> list[str]:
    return lines[_after_comments(lines, 0) :]


def _after_comments(lines: list[str], start: int) -> int:
    """A row may begin with #N/A, or a key such as #12."""
    while start < len(lines) and re.match(r"#(?!N/A|\d)|(?i:\"?sep=.\"?\W*$)", lines[start]):
        start += 1
    return start

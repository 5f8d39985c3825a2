"""How a delimited file is written, judged from its first lines.

Nothing is sniffed blindly. The column names are known, so the header is the line that holds them,
and the separator is the one that splits it so.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from streammetrics.errors import InputError
from streammetrics.options import Reading
from streammetrics.sources.chunks import LONGEST_ROW, Text, decode
from streammetrics.sources.request import Request

_SEPARATORS = "\t;|,"  # a comma comes last, since it may also be a decimal mark
_HEAD_LINES = 100

# Marks that cannot be thousands separators, which have one to three digits before and three after.
_SURE_DECIMAL = r"\s*[+-]?(?:(?:0|\d{{4,}})?{0}\d+|\d+{0}(?:\d{{1,2}}|\d{{4,}})|\d+{0}\d+[eE][+-]?\d+)\s*"
_SURE_COMMA, _SURE_POINT = (re.compile(_SURE_DECIMAL.format(mark)) for mark in (",", r"\."))
_BARE, _GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}\s*"), re.compile(r"\s*-?[1-9]\d{0,2}\.\d\d0\s*")

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))


@dataclass(frozen=True)
class Dialect:
    separator: str
    named: int  # cells in the header, without a trailing separator's empty one
    width: int  # cells in every row
    columns: dict[str, int]
    decimal_comma: bool
    trailing: bool  # rows end in a separator that the header lacks


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def read_dialect(text: Text, request: Request, reading: Reading) -> Dialect | None:
    """Moves `text` past the header. None if the file is blank."""
    raw = text.head(_HEAD_LINES)
    lines = [line.decode(errors="replace") for line in raw]
    if not "".join(lines).strip(f"{_SEPARATORS} \r\n") and len(lines) < _HEAD_LINES:
        return None
    if "\0" in lines[0]:
        raise InputError(
            f"{text.place} is not UTF-8 text. Name its `encoding` (such as utf-16), or its `input_format`."
        )
    declared = re.fullmatch(r'(?i)"?sep=(.)"?\W*', lines[0])
    separators = reading.separator or (declared[1] if declared else _SEPARATORS)

    if reading.no_header:
        end = next((i for i, line in enumerate(lines) if i >= bool(declared) and not line.startswith("#")), 0)
        sample = [line for line in lines[end:] if line.strip()]
        separator = next((s for s in separators if all(s in line for line in sample)), separators[-1])
        names = [f"column_{i + 1}" for i in range(len(next(split_rows(sample, separator), [])))]
    else:
        start, end, separator, names = _find_header(lines, separators, request)
        decode(b"".join(raw[start:end]), text.place, start + 1)
    columns = request.resolve(names, text.place)

    rest = (cells for cells in split_rows(lines[end:], separator) if not is_blank(cells))
    first = next(rest, [])
    named = max((i + 1 for i, name in enumerate(names) if name), default=0)
    width = len(first) if len(first) >= named and is_blank(first[len(names) :]) else len(names)
    decimal_comma = reading.decimal_comma
    if decimal_comma is None:
        numbers = [i for name, i in columns.items() if name in request.numbers]
        plain = any(_SURE_POINT.fullmatch(cell) for i, cell in enumerate(first) if i in numbers)  # saves reading on
        decimal_comma = not plain and _shows_decimal_comma([first, *rest], numbers, separator)
    text.skip(sum(map(len, raw[:end])), end)
    return Dialect(separator, named, width, columns, decimal_comma, trailing=width > len(names))


def _find_header(lines: list[str], separators: str, request: Request) -> tuple[int, int, str, list[str]]:
    """The first line with all the required names, or else the one that looks most like a header."""
    required = set(request.columns) - request.optional
    candidates, commented = [], None
    for start, line in enumerate(lines):
        for separator in [s for s in separators if s in line] or separators[-1]:
            reader = split_rows(lines[start:], separator)
            names = [name.strip() for name in next(reader)]
            # NumPy writes its header as a comment.
            if line.startswith("#") and names[0] not in request.columns:
                names[0] = names[0].lstrip("# ") or names[0]
            candidates.append((request.find(names).keys(), start, start + reader.line_num, separator, names))  # type: ignore[attr-defined]
        complete = [c for c in candidates[-len(separators) :] if c[1] == start and c[0] and c[0] >= required]
        if complete:
            header = max(complete, key=lambda c: (len(c[0]), len(c[-1])))[1:]
            if not line.startswith("#"):
                return header
            commented = header  # unless it only describes a header that is yet to come
        elif commented and line.strip() and not line.startswith("#"):
            break
    if commented:
        return commented
    usual = Counter((separator, len(names)) for *_, separator, names in candidates if len(names) > 1)
    return max(candidates, key=lambda c: (len(c[0]), usual[c[-2], len(c[-1])], len(c[-1])))[1:]


def _shows_decimal_comma(rows: list[list[str]], numbers: list[int], separator: str) -> bool:
    own = [[row[i] for row in rows if i < len(row)] for i in numbers]
    # Where commas separate cells, a quoted one in some other column proves little.
    for cells in (own, rows if separator != "," else []):
        if any(map(_SURE_POINT.fullmatch, chain(*cells))):
            return False
        if any(map(_SURE_COMMA.fullmatch, chain(*cells))):
            return True
    # No format writes both 950 and 1.200 for fractions, so that point separates thousands.
    return separator != "," and any(
        any(map(_BARE.fullmatch, column)) and any(map(_GROUPED.fullmatch, column)) for column in own
    )

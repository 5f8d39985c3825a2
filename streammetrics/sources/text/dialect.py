"""How a delimited file is written, judged from its first lines."""

import csv
import re
from dataclasses import dataclass

from streammetrics.errors import InputError, Place
from streammetrics.options import Reading
from streammetrics.sources.numbers import MISSING, Mark, mark_in_sample
from streammetrics.sources.request import Request
from streammetrics.sources.text.blocks import Text, not_utf8, too_long
from streammetrics.sources.text.header import NUMBER, SEPARATORS, Header, find_header, find_rows, is_blank, split_rows

_HEAD_LINES = 100


@dataclass(frozen=True)
class Dialect:
    separator: str
    aligned: bool  # a run of spaces is one separator
    width: int  # cells in every row
    filled: int  # those before a trailing separator that the header lacks
    columns: dict[str, int]
    mark: Mark
    header_bytes: int
    header_rows: int


def read_dialect(text: Text, request: Request, reading: Reading) -> Dialect | None:
    """None if the file is blank."""
    place, raw = text.file.place, text.first_lines(_HEAD_LINES)
    if not raw and text.head()[0]:
        raise too_long(Place(place, 1))
    lines = [line.decode(errors="replace") for line in raw]
    if not "".join(lines).strip(f"{SEPARATORS}\r\n") and len(lines) < _HEAD_LINES:
        return None
    if "\0" in lines[0]:
        message = f"{place} is not UTF-8 text. Name its `encoding` (such as utf-16), or its `input_format`."
        raise InputError(message, Place(place))
    declared = re.fullmatch(r'(?i)"?sep=(.)"?\W*', lines[0])
    separators = reading.separator or (declared[1] if declared else SEPARATORS)
    header = find_rows(lines, separators) if reading.no_header else find_header(lines, separators, request)
    if reading.no_header and not text.file.start:
        _note_preamble(lines[: header.end], bool(declared), request, place)
    try:
        columns = request.resolve(header.names, place)
    except InputError:
        if "\ufffd" in "".join(header.names):
            raise not_utf8(Place(place, header.start + 1)) from None
        raise

    separator, names, body = header.separator, header.names, lines[header.end :]
    numbers = [i for name, i in columns.items() if name in request.numbers]
    first = next(split_rows(body, separator), [])
    if len(first) == len(names) + 1 and _has_row_names(lines, header, numbers, place):
        names, numbers = ["", *names], [i + 1 for i in numbers]
        columns = {name: i + 1 for name, i in columns.items()}
    named = max((i + 1 for i, name in enumerate(names) if name), default=0)
    width = len(first) if len(first) >= named and is_blank(first[len(names) :]) else len(names)
    if separator == " ":
        width = len(names)
    aligned = separator == " " and any(len(cells) > width for cells in csv.reader(body, delimiter=" "))
    return Dialect(
        separator=separator,
        aligned=aligned,
        width=width,
        filled=named if width > len(names) else width,
        columns=columns,
        mark=Mark.named(reading.decimal_comma) or mark_in_sample(split_rows(body, separator), numbers, separator),
        header_bytes=sum(map(len, raw[: header.end])),
        header_rows=header.end,
    )


def _note_preamble(lines: list[str], declares_separator: bool, request: Request, place: str) -> None:
    written = [i for i, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    if preamble := written[1:] if declares_separator else written:
        why = "of another shape above the rows, as a preamble"
        request.omissions.add(len(preamble), "line", why, Place(place, preamble[0] + 1))


def _has_row_names(lines: list[str], header: Header, numbers: list[int], place: str) -> bool:
    """Whether the rows' extra cell is a first one that the header leaves out, as R's write.table does.

    It might instead be a trailing separator, or half of a number with a comma, so there must be a sign.
    """
    rows = list(split_rows(lines[header.end :], header.separator))
    full = [cells for cells in rows if len(cells) == len(header.names) + 1]
    labels = [cells[0].strip() for cells in full]
    if 2 * len(full) <= len(rows) or len(set(labels)) < len(labels) or "" in labels:
        return False

    def fits(shift: int) -> bool:
        cells = [full[0][i + shift].strip() for i in numbers]
        return all(NUMBER.fullmatch(cell) or cell.lower() in MISSING for cell in cells)

    title_line, first_line = lines[header.start], next(line for line in lines[header.end :] if line.strip())
    # R quotes the names of rows and columns, and never a number.
    has_bare_number = re.search(rf"{re.escape(header.separator)}[-\dN]", first_line)
    quoted_by_r = title_line.startswith('"') and first_line.startswith('"') and bool(has_bare_number)
    has_spaced_text = header.separator == " " and len(re.split("  +", first_line.strip())) == len(header.names)
    if not fits(1) or (has_spaced_text and not labels[0].isdigit()):
        return False
    if not fits(0):
        return True
    if any(cells[-1].strip() for cells in full):
        # Where commas separate cells, the extra one may come from 1,200.
        origin = 0 if labels[0] == "0" else 1
        counting = labels == [str(origin + i) for i in range(len(labels))]
        return quoted_by_r or (len(labels) > 1 and (counting or header.separator != ","))
    last = len(header.names) - 1
    if not quoted_by_r or (last in numbers and 0 not in numbers):
        return False
    if all(map(str.isdigit, labels)):
        return True
    row = Place(place, header.end + 1)
    raise InputError(
        f"{row} has one cell more than the header, which may be R's row name or come from a trailing separator. "
        "Add a name for that column to the header.",
        row,
    )

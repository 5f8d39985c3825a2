"""CSV and its relatives."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, Place, counted, excerpt
from streammetrics.options import Reading
from streammetrics.sources.batch import ROW_BITS, Batch, Piece, describe
from streammetrics.sources.files import File
from streammetrics.sources.places import Places
from streammetrics.sources.request import Request
from streammetrics.sources.text import blocks
from streammetrics.sources.text.blocks import Block, Text, open_text
from streammetrics.sources.text.cells import Cells
from streammetrics.sources.text.converting import Converter
from streammetrics.sources.text.dialect import Dialect, read_dialect
from streammetrics.sources.text.header import split_line
from streammetrics.sources.text.pieces import row_pieces, text_pieces
from streammetrics.sources.text.pointing import cells_of
from streammetrics.sources.text.relay import Cut, Rows
from streammetrics.sources.text.shape import ANY_WIDTH, BLANK, GOOD, UNBALANCED, UNCLOSED, CutCells, cut_cells
from streammetrics.sources.text.totals import Totals, total_label


def read_delimited(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    known = Places.of(places)

    def read(group: list[tuple[int, File]]) -> Iterator[Piece]:
        alike: list[_Parser] = []  # files that are wholly in memory
        for number, file in group:
            with open_text(file, reading.encoding) as text:
                if (dialect := read_dialect(text, request, reading)) is None:
                    continue
                parser = _Parser(number, text, dialect, Converter(number, file, known, request, reading, dialect.mark))
                can_wait = len(group) > 1 and text.head()[1] and not file.start and reading.bad_rows != "skip"
                if alike and not (can_wait and dialect == alike[0].dialect):
                    yield from _together(alike)
                    alike = []
                if not can_wait:
                    yield from parser.pieces()
                elif len(text.head()[0]) > dialect.header_bytes:
                    alike.append(parser)
        if alike:
            yield from _together(alike)

    return text_pieces(files, read)


def _together(parsers: list[_Parser]) -> Iterator[Piece]:
    """Small files of one dialect are parsed as one text, unless something in them needs a closer look."""
    if batch := parsers[0].parse_all(parsers):
        yield [batch]
    else:
        for parser in parsers:
            yield from parser.pieces()


class _Parser:
    def __init__(self, number: int, text: Text, dialect: Dialect, converter: Converter) -> None:
        self.dialect, self.header_bytes, self.header_rows = dialect, dialect.header_bytes, dialect.header_rows
        self._number, self._text, self._converter = number, text, converter
        self._first_position = (number << ROW_BITS) + dialect.header_rows + 1
        self._totals = Totals(self._first_position)

    def pieces(self) -> Iterator[Piece]:
        converter = self._converter
        return converter.in_turn(row_pieces(self._number, self._text, self, converter.places, converter.threads))

    def cut(self, data: NDArray[np.uint8], start: int, stop: int, final: bool) -> Cut:
        dialect = self.dialect
        width = ANY_WIDTH if dialect.separator == " " else dialect.width
        return cut_cells(data, start, stop, final, ord(dialect.separator), width)

    def parse(self, rows: Rows) -> Batch:
        def place(row: int) -> Place:
            return describe(self._converter.places, rows.position + row)

        cut, keep = rows.cut, None
        cells = self._cells(cut)
        if cut.verdicts.any():
            keep = cut.verdicts == GOOD
            if len(faulty := np.flatnonzero(cut.verdicts > BLANK).tolist()):
                self._converter.refuse_or_count(self._fault(cut, faulty[0], place(faulty[0])), len(faulty))
        batch = self._converter.batch(self._columns(cells, place), rows.position, len(cut.verdicts), keep)
        last_line = cut.line(batch.position(batch.frame.height - 1) - rows.position) if batch.frame.height else b""
        self._totals.add(rows, batch, total_label(last_line, self.dialect.separator))
        return batch

    def parse_all(self, parsers: list[_Parser]) -> Batch | None:
        """The rows of these files, or None unless each is as plain as can be."""
        bodies = [parser._text.head()[0][self.header_bytes :].rstrip(b"\r\n") + b"\n" for parser in parsers]
        if any(total_label(body[body.rfind(b"\n", 0, -1) + 1 :], self.dialect.separator) for body in bodies):
            return None
        block = Block.of(b"".join(bodies), final=True)
        cut = self.cut(block.data, 0, block.stop, True)
        cells = self._cells(cut)
        row_starts = cut.ends + 1
        file_starts = np.cumsum([0, *map(len, bodies)])
        first_rows = np.searchsorted(row_starts, file_starts)
        if cut.verdicts.any() or (row_starts[first_rows] != file_starts).any():  # a quote may run into the next file
            return None
        shifts = np.array([parser._first_position for parser in parsers]) - first_rows[:-1]
        positions = np.arange(len(cut.verdicts)) + np.repeat(shifts, np.diff(first_rows))
        columns = self._columns(cells, lambda row: describe(self._converter.places, int(positions[row])))
        return self._converter.batch_of_files(columns, positions, [parser._number for parser in parsers])

    @functools.cached_property
    def _wanted(self) -> list[int]:
        return sorted(set(self.dialect.columns.values()))

    def _cells(self, cut: Cut) -> Cells:
        """Also gives the verdict on each row."""
        assert isinstance(cut, CutCells)
        return cells_of(cut, self.dialect, np.array(self._wanted, np.int64))

    def _columns(self, cells: Cells, place: Callable[[int], Place]) -> list[pl.Series]:
        columns = []
        for name, cell in self.dialect.columns.items():
            index = self._wanted.index(cell)
            column = self._converter.plain_numbers(cells, index, name)
            if column is None:
                column, is_ascii = cells.text(index, name, place, self._converter.is_fleeting(name))
                column = column if is_ascii else _trimmed(column)
            columns.append(column)
        return columns

    def _fault(self, cut: Cut, row: int, place: Place) -> InputError:
        dialect = self.dialect
        if cut.verdicts[row] == UNCLOSED:
            limit = blocks.LONGEST_ROW >> 20
            return InputError(
                f"{place}: a quote is opened and never closed, within a row's limit of {limit} MB.", place
            )
        if cut.verdicts[row] == UNBALANCED:
            advice = 'Put quotes around whole cells, and double any inside: "5"" pipe".'
            return InputError(f"{place}: its quotes are unbalanced. {advice}", place)
        line = cut.line(row).decode(errors="replace").rstrip("\r\n")
        count = len(split_line(line, dialect.separator))
        if count >= dialect.width:
            advice = "Look for a thousands separator or decimal comma, or text with a separator and no quotes."
        else:
            advice = "It may be cut off, or a note that is not part of the table."
        ending = " and a trailing separator" if dialect.filled < dialect.width else ""
        return InputError(
            f"{place} has {counted(count, 'cell')} where {dialect.filled}{ending} are expected: {excerpt(line)}. "
            f"{advice} `bad_rows` can skip such rows.",
            place,
        )


def _trimmed(text: pl.Series) -> pl.Series:
    """The kernel knows only ASCII's spaces."""
    text = text.str.strip_chars()
    return text.set(text == "", None) if text.str.len_bytes().min() == 0 else text

"""CSV and its relatives."""

from collections.abc import Iterator, Sequence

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
from streammetrics.sources.text.blocks import Text
from streammetrics.sources.text.cells import Cells
from streammetrics.sources.text.converting import Converter
from streammetrics.sources.text.dialect import Dialect, read_dialect
from streammetrics.sources.text.header import split_line
from streammetrics.sources.text.pieces import row_pieces, text_pieces
from streammetrics.sources.text.pointing import point_at_cells
from streammetrics.sources.text.relay import Cut, Rows
from streammetrics.sources.text.shape import ANY_WIDTH, BLANK, GOOD, UNBALANCED, UNCLOSED, cut_cells
from streammetrics.sources.text.totals import Totals


def read_delimited(
    files: Sequence[tuple[int, File]], places: Sequence[str], request: Request, reading: Reading
) -> Iterator[Piece]:
    known = Places.of(places)

    def read_file(number: int, text: Text) -> Iterator[Piece]:
        dialect = read_dialect(text, request, reading)
        if dialect is None:
            return iter(())
        converter = Converter(number, text.file, known, request, reading, dialect.mark)
        parser = _Parser(dialect, converter, Totals((number << ROW_BITS) + dialect.header_rows + 1))
        return converter.in_turn(row_pieces(number, text, parser, known, reading.encoding))

    return text_pieces(files, reading.encoding, read_file)


class _Parser:
    def __init__(self, dialect: Dialect, converter: Converter, totals: Totals) -> None:
        self.header_bytes, self.header_rows = dialect.header_bytes, dialect.header_rows
        self._dialect, self._converter, self._totals = dialect, converter, totals
        self._wanted = sorted(set(dialect.columns.values()))

    def cut(self, data: NDArray[np.uint8], start: int, stop: int, final: bool) -> Cut:
        dialect = self._dialect
        width = ANY_WIDTH if dialect.separator == " " else dialect.width
        return cut_cells(data, start, stop, final, ord(dialect.separator), width)

    def parse(self, rows: Rows) -> Batch:
        dialect, converter, cut = self._dialect, self._converter, rows.cut
        cells = Cells(cut.data, len(self._wanted), len(cut.verdicts))
        wanted = np.array(self._wanted, np.int64)
        layout = ord(dialect.separator), dialect.width, dialect.filled, dialect.aligned
        point_at_cells(cut.data, cut.ends, cut.row_ends, *layout, wanted, cut.verdicts, cells.views, cells.valid)

        def place(row: int) -> Place:
            return describe(converter.places, rows.position + row)

        irregular = cut.verdicts.any()
        if irregular and len(faulty := np.flatnonzero(cut.verdicts > BLANK)):
            first = int(faulty[0])
            converter.refuse_or_count(self._fault(cut, first, place(first)), len(faulty))
        columns = []
        for name, cell in dialect.columns.items():
            column = converter.plain_numbers(cells, self._wanted.index(cell), name)
            if column is None:
                column, is_ascii = cells.text(self._wanted.index(cell), name, place)
                column = column if is_ascii else _trimmed(column)
            columns.append(column)
        batch = converter.batch(columns, rows.position, len(cut.verdicts), cut.verdicts == GOOD if irregular else None)
        last_line = cut.line(batch.position(batch.frame.height - 1) - rows.position) if batch.frame.height else b""
        self._totals.add(rows, batch, last_line.decode(errors="replace").split(dialect.separator))
        return batch

    def _fault(self, cut: Cut, row: int, place: Place) -> InputError:
        dialect = self._dialect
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

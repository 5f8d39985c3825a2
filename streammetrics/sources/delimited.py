"""CSV and its relatives. Polars parses regular chunks; Python's csv reads the rest, and locates faults."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import InputError, counted, excerpt
from streammetrics.options import Reading
from streammetrics.resources.threads import ordered_map
from streammetrics.sources.batch import Batch
from streammetrics.sources.chunks import Chunk, Text, decode
from streammetrics.sources.dialect import Dialect, is_blank, read_dialect, split_rows
from streammetrics.sources.numbers import parse_numbers
from streammetrics.sources.request import Request
from streammetrics.sources.shape import measure

_TOGETHER = 1 << 22  # bytes
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum):?")


class SmallFile(NamedTuple):
    """One that is yet to be parsed, since many go much faster together."""

    parser: "_Parser"
    chunk: Chunk


def read_delimited(
    text: Text, base: int, places: Sequence[str], request: Request, reading: Reading, threads: int
) -> Iterator[Batch | SmallFile]:
    dialect = read_dialect(text, request, reading)
    if dialect is None:
        return
    parser, small = _Parser(dialect, request, text.place, base, places), text.is_whole
    chunks = text.chunks(lambda data, length: measure(data, length, ord(dialect.separator), dialect.width))
    if small:
        chunks = iter(whole := list(chunks))
        if len(whole) == 1 and whole[0].regular and not _total_label(parser.last_cells(whole[0])):
            yield SmallFile(parser, whole[0])
            return
    sums = dict.fromkeys(request.numbers & dialect.columns.keys(), 0.0)
    last = None
    for batch, last_cells in ordered_map(parser.parse, chunks, threads):
        if batch.frame.height:
            for name in sums:
                if (column := batch.frame.get_column(name)).dtype == pl.Float64:
                    total = float(column.sum())
                    sums[name] += float(column.fill_nan(None).sum()) if math.isnan(total) else total
            last = batch, last_cells
            yield batch
    if last:
        _refuse_total(*last, sums)


def parse_small_files(items: Iterable[Batch | SmallFile]) -> Iterator[Batch]:
    """Neighbours of one dialect are parsed in one call. Batches pass through."""
    for _, alike in itertools.groupby(items, lambda item: isinstance(item, SmallFile) and item.parser.dialect):
        files, size = [], 0
        for item in alike:
            if isinstance(item, Batch):
                yield item
                continue
            files.append(item)
            if (size := size + len(item.chunk.data)) >= _TOGETHER:
                yield from files[0].parser.parse_together(files)
                files, size = [], 0
        if files:
            yield from files[0].parser.parse_together(files)


def _total_label(cells: list[str]) -> str | None:
    return next((cell for cell in cells if _TOTAL.fullmatch(cell.strip(' "\r\n'))), None)


def _refuse_total(batch: Batch, cells: list[str], sums: dict[str, float]) -> None:
    label = _total_label(cells)
    for name, total in sums.items() if label else ():
        value = batch.frame[name][-1]
        # Spreadsheets sum exact values and save rounded ones.
        if isinstance(value, float) and value and math.isclose(value, total - value, rel_tol=0.005):
            problem = f"is the sum of the rows above, in a last row labelled {excerpt(label)}. Remove that row."
            raise batch.fault(batch.frame.height - 1, name, problem)


class _Parser:
    def __init__(self, dialect: Dialect, request: Request, place: str, base: int, places: Sequence[str]) -> None:
        self.dialect, self._request, self._place, self._base, self._places = (dialect, request, place, base, places)
        # Polars takes 1.234 for a decimal even with decimal commas, so those are parsed from text.
        self._plain_numbers = not dialect.decimal_comma

    def parse(self, chunk: Chunk) -> tuple[Batch, list[str]]:
        """The chunk's rows, and the cells of the last."""
        columns = self._fast(chunk) if chunk.regular else None
        if columns is None:
            return self._strict(chunk)
        return self._batch(columns, self._base + chunk.first_row), self.last_cells(chunk)

    def parse_together(self, files: list[SmallFile]) -> Iterator[Batch]:
        rows = [np.arange(chunk.rows) + (parser._base + chunk.first_row) for parser, chunk in files]
        columns = self._fast(Chunk(b"".join(chunk.data for _, chunk in files), 0, sum(map(len, rows)), True))
        if columns is None:
            yield from (parser.parse(chunk)[0] for parser, chunk in files)
        else:
            yield self._batch(columns, np.concatenate(rows))

    def last_cells(self, chunk: Chunk) -> list[str]:
        return chunk.data[chunk.data.rfind(b"\n", 0, -1) + 1 :].decode(errors="replace").split(self.dialect.separator)

    def _fast(self, chunk: Chunk) -> list[pl.Series] | None:
        dialect, plain = self.dialect, self._plain_numbers
        textual = {i for name, i in dialect.columns.items() if name not in self._request.numbers or not plain}
        spare = range(dialect.named, dialect.width) if dialect.trailing else ()
        wanted = sorted({*dialect.columns.values(), *spare})
        numbers = set(dialect.columns.values()) - textual
        schema = {str(i): pl.Float64 if i in numbers else pl.String for i in range(dialect.width)}
        try:
            frame = pl.read_csv(
                chunk.data, has_header=False, separator=dialect.separator, schema=schema, columns=wanted
            )
        except (pl.exceptions.PolarsError, OSError):  # Polars tries to inflate text that starts with x^
            self._plain_numbers = False  # NA, say: the following chunks will have it too
            return self._fast(chunk) if plain else None
        if frame.height != chunk.rows or any(frame[str(i)].str.strip_chars().str.len_bytes().sum() for i in spare):
            return None
        return [frame.get_column(str(i)).alias(name) for name, i in dialect.columns.items()]

    def _strict(self, chunk: Chunk) -> tuple[Batch, list[str]]:
        dialect = self.dialect
        text = decode(chunk.data, self._place, chunk.first_row)
        if dialect.separator != " " and '" ' in text:
            # Python's csv refuses spaces after a closing quote.
            text = re.sub(rf'(?<![^{re.escape(dialect.separator)}\r\n]) *+("(?:[^"]++|"")*+") *', r"\1", text)
        rows, numbers = [], []
        number = chunk.first_row - 1
        try:
            for number, cells in zip(
                itertools.count(chunk.first_row),
                split_rows(io.StringIO(text, newline=""), dialect.separator, strict=True),
            ):
                if not is_blank(cells):
                    if len(cells) != dialect.width or (dialect.trailing and not is_blank(cells[dialect.named :])):
                        raise self._ragged(number, cells)
                    rows.append(cells)
                    numbers.append(number)
        except csv.Error:
            raise InputError(
                f"{self._place}, row {number + 1}: its quotes are unbalanced. "
                'Put quotes around whole cells, and double any inside: "5"" pipe".'
            ) from None
        columns = [pl.Series(name, [cells[i] for cells in rows], pl.String) for name, i in dialect.columns.items()]
        return self._batch(columns, self._base + np.array(numbers, dtype=np.int64)), rows[-1] if rows else []

    def _ragged(self, number: int, cells: list[str]) -> InputError:
        width = self.dialect.named if self.dialect.trailing else self.dialect.width
        advice = (
            "Look for a thousands separator or decimal comma, or text with a separator and no quotes."
            if len(cells) >= self.dialect.width
            else "It may be cut off, or a note that is not part of the table."
        )
        row = excerpt(self.dialect.separator.join(cells))
        ending = " and a trailing separator" if self.dialect.trailing else ""
        return InputError(
            f"{self._place}, row {number} has {counted(len(cells), 'cell')} where {width}{ending} are expected: "
            f"{row}. {advice}"
        )

    def _batch(self, columns: list[pl.Series], origin: int | np.ndarray) -> Batch:
        columns = [
            _trimmed(column) if column.dtype == pl.String and column.name not in self._request.numbers else column
            for column in columns
        ]
        return text_batch(columns, self._places, origin, self._request, self.dialect.decimal_comma)


def text_batch(
    columns: list[pl.Series], places: Sequence[str], origin: int | np.ndarray, request: Request, decimal_comma: bool
) -> Batch:
    """A number column with a bad cell stays text, since `where` may yet leave that row out."""
    for i, column in enumerate(columns):
        if column.name in request.numbers and column.dtype == pl.String:
            numbers, wrong = parse_numbers(column, decimal_comma)
            columns[i] = numbers if wrong is None else column
    untyped = {column.name: decimal_comma for column in columns if column.dtype == pl.String}
    return Batch(pl.DataFrame(columns), places, origin, untyped)


def _trimmed(text: pl.Series) -> pl.Series:
    """An empty cell is null, whether or not it is quoted."""
    text = text.str.strip_chars()
    return text.set(text == "", None) if text.str.len_bytes().min() == 0 else text

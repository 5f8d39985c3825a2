"""JSON Lines. A kernel points at the wanted values, and Python's json reads the odd line."""

import json
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError, Place, excerpt
from streammetrics.sources.batch import Batch, describe
from streammetrics.sources.text.cells import Cells
from streammetrics.sources.text.converting import Converter
from streammetrics.sources.text.fields import Path, Record, cell_at, parse_record, text_column
from streammetrics.sources.text.json_keys import Keys
from streammetrics.sources.text.records import BLANK, GOOD, LEFT_TO_PYTHON, cut_lines, point_at_values, room_for_pattern
from streammetrics.sources.text.relay import Cut, Rows


class LinesParser:
    header_bytes = header_rows = 0

    def __init__(
        self, fields: dict[str, Path], others: Iterable[Path], numbers: frozenset[str], converter: Converter
    ) -> None:
        self._fields, self._converter = fields, converter
        self._columns = {path: i for i, path in enumerate(dict.fromkeys(fields.values()))}
        self._keys = Keys.of(self._columns, others)
        textual = {path for name, path in fields.items() if name not in numbers}
        self._textual = np.array([path in textual for path in self._columns], np.int64)

    def cut(self, data: NDArray[np.uint8], start: int, stop: int, final: bool) -> Cut:
        return cut_lines(data, start, stop)

    def parse(self, rows: Rows) -> Batch:
        def place(row: int) -> Place:
            return describe(self._converter.places, rows.position + row)

        cut, keys = rows.cut, self._keys
        cells = Cells(cut.data, len(self._columns), len(cut.verdicts))
        cells.views.fill(0)  # a record may lack any field
        room = np.full(len(keys.table) + 1, -1), room_for_pattern()
        escaped = np.zeros(len(self._columns), np.int64)
        point_at_values(
            cut.data, cut.ends, *keys, self._textual, cut.verdicts, *room, escaped, cells.views, cells.valid
        )
        records = self._odd_records(cut, place)
        odd_rows = list(records)
        columns = []
        for name, path in self._fields.items():
            index = self._columns[path]
            column = None if records else self._converter.plain_numbers(cells, index, name)
            if column is None:
                column = cells.text(index, name, place, self._converter.is_fleeting(name))[0]
                if escaped[index]:
                    column = self._unescaped(column, cut, place)
            if records:
                values = [cell_at(record, path) for record in records.values()]
                column = column.scatter(odd_rows, text_column(name, values, lambda i: place(odd_rows[i])))
            columns.append(column)
        keep = cut.verdicts == GOOD if cut.verdicts.any() else None
        return self._converter.batch(columns, rows.position, len(cut.verdicts), keep)

    def _odd_records(self, cut: Cut, place: Callable[[int], Place]) -> dict[int, Record]:
        """Reads the lines that the kernel left, and gives the verdict on each."""
        records = {}
        for row in np.flatnonzero(cut.verdicts == LEFT_TO_PYTHON).tolist():
            line = cut.line(row)
            if (record := parse_record(line)) is not None:
                records[row], cut.verdicts[row] = record, GOOD
            elif line.strip():
                self._converter.refuse_or_count(not_a_record(line, place(row)))
            else:
                cut.verdicts[row] = BLANK
        return records

    def _unescaped(self, column: pl.Series, cut: Cut, place: Callable[[int], Place]) -> pl.Series:
        """Each distinct string with a backslash is decoded once."""
        rows = column.str.contains("\\", literal=True).arg_true()
        written = column.gather(rows)
        distinct = written.unique(maintain_order=True)
        decoded: list[str | None] = []
        for text in distinct:
            try:
                decoded.append(json.loads(f'"{text}"', strict=False))
            except ValueError:
                decoded.append(None)
                for row in rows.filter(written == text):
                    if cut.verdicts[row] == GOOD:
                        self._converter.refuse_or_count(not_a_record(cut.line(row), place(row)))
                        cut.verdicts[row] = LEFT_TO_PYTHON
        values = text_column(column.name, decoded, lambda i: place(rows.filter(written == distinct[i])[0]))
        return column.scatter(rows, written.replace_strict(distinct, values))


def not_a_record(line: bytes, place: Place) -> InputError:
    return InputError(
        f"{place} is not a whole JSON object: {excerpt(line.decode(errors='replace').strip())}. "
        "JSON Lines has one object on each line. `bad_rows` can skip other lines.",
        place,
    )

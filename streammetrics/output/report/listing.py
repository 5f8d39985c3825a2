"""A table of the report. Its rows are written here, and not in the template, since their bytes are rationed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from markupsafe import Markup

from streammetrics.output.report.cells import Cell
from streammetrics.text import printable, shortened, width_of

LONGEST_TEXT = 400
# In pixels, for the widest of the fonts that the page may get.
_BOLD, _DIGIT, _SMALL_DIGIT, _PADDING, _PICTURE = 8.4, 7.6, 6.4, 14, 112
_LONGEST_UNBROKEN = 14  # characters of a name that are given room before it wraps


class Row(NamedTuple):
    cells: list[Cell]
    picture: Markup | None = None  # for the column that follows the labels
    style: str = ""  # a class of the style sheet


@dataclass
class Listing:
    title: str
    header: list[str]
    labels: int = 1  # the leading columns that hold text
    picture: str | None = None  # the title of a column of small drawings
    caption: str = ""
    noun: str = ""  # what its rows are, if they can be searched and sorted
    footnotes: list[str] = field(default_factory=list)
    rows: list[Markup] = field(default_factory=list)
    size: int = 0  # of the rows, in bytes
    _widths: dict[int, float] = field(default_factory=dict)

    def filled(self, rows: Iterable[Row], budget: float = math.inf) -> Listing:
        """With as many of these rows as fit in a number of bytes."""
        for row in rows:
            cells = [self._cell(column, cell) for column, cell in enumerate(row.cells)]
            if self.picture is not None:
                cells.insert(self.labels, f"<td>{row.picture or ''}")
            opening = f'<tr class="{row.style}">' if row.style else "<tr>"
            html = f"{opening}{''.join(cells)}</tr>\n"
            size = self.size + len(html.encode())
            if size > budget:
                break
            self.size = size
            self.rows.append(Markup(html))
        return self

    @property
    def titles(self) -> list[str]:
        pictures = [] if self.picture is None else [self.picture]
        return [*self.header[: self.labels], *pictures, *self.header[self.labels :]]

    @property
    def column_widths(self) -> list[int]:
        """The least that each column needs, in pixels."""
        titles = (_BOLD * min(_longest_word(title), _LONGEST_UNBROKEN) for title in self.header)
        widths = [math.ceil(max(title, self._widths.get(i, 0))) + _PADDING for i, title in enumerate(titles)]
        return widths if self.picture is None else [*widths[: self.labels], _PICTURE, *widths[self.labels :]]

    @property
    def has_long_labels(self) -> bool:
        return any(self._widths.get(column, 0) >= _DIGIT * _LONGEST_UNBROKEN for column in range(self.labels))

    @property
    def widest_number(self) -> int:
        return math.ceil(max((width for i, width in self._widths.items() if i >= self.labels), default=0))

    def _cell(self, column: int, cell: Cell) -> str:
        if column < self.labels:
            text = shortened(printable(cell.text), LONGEST_TEXT)
            width = _DIGIT * min(width_of(text), _LONGEST_UNBROKEN)
        else:
            text, width = cell.text, _DIGIT * len(cell.text)
        html = (f'<td class="{cell.tone}">' if cell.tone else "<td>") + escape(text)
        for detail in cell.details:
            opening = f'<small class="{detail.tone}">' if detail.tone else "<small>"
            html += f"{opening}{escape(printable(detail.text))}</small>"
            width = max(width, _SMALL_DIGIT * _longest_word(detail.text))
        self._widths[column] = max(width, self._widths.get(column, 0))
        return html


def bar(length: float, tone: str = "") -> Markup:
    """A horizontal bar, of a length from 0 to 1."""
    if not math.isfinite(length):
        return Markup()
    return Markup('<i class="bar {}" style="width:{:.1f}%"></i>').format(tone, 100 * max(length, 0))


def _longest_word(text: str) -> int:
    return max(map(width_of, text.split()), default=0)

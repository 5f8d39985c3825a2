"""Tables for people: in a terminal, in Markdown and in a notebook."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
lazy import html

import polars as pl

from streammetrics.keys.values import is_text
from streammetrics.output.document import Document
from streammetrics.text import WIDTH, printable, shortened, width_of, wrap
from streammetrics.views import standings
from streammetrics.views.plan import GROUP_COUNT, Column, ColumnRole
from streammetrics.views.wording import APPROXIMATE, column_value, key_value, told_apart

HEAD_ROWS = 40
_GAP = "  "
_NARROWEST_TEXT = 12


@dataclass
class _TextColumn:
    cells: list[str]  # the title, then the rows
    label: bool = False  # labels lead every panel, and stand to the left
    text: bool = False  # only text may be shortened

    @property
    def width(self) -> int:
        return max(map(width_of, self.cells))


def _columns_of(document: Document, most_rows: int | None) -> list[_TextColumn]:
    """The document's rows as text. A view with no keys is turned, to give a line for each metric."""
    scores, plan = document.scores, document.scores.plan
    frame = document.frame if most_rows is None else document.frame.head(most_rows)
    values = [
        _TextColumn([printable(column.name), *_cells(document, column, frame)])
        for column in plan.columns.values()
        if (column.metric and not column.bound) or _is_telling_count(column, scores.frame)
    ]

    names = ["y_true", "y_pred"] if len(scores.state.spec.y_true) > 1 else ["y_pred"]
    if not plan.grouping.names:
        titles = [printable(" / ".join(row)) for row in zip(*(frame[name] for name in names), strict=True)]
        turned = [
            _TextColumn([shortened(title, 36), *(value.cells[i] for value in values)])
            for i, title in enumerate(titles, 1)
        ]
        return [_TextColumn(["metric", *(value.cells[0] for value in values)], label=True, text=True), *turned]
    labels = []
    for name in (*plan.grouping.names, *(names if len(plan.models) > 1 else ())):
        key = plan.grouping.readable(frame[name])
        labels.append(_TextColumn([printable(name), *map(key_value, key)], label=True, text=is_text(key.dtype)))
    return labels + values


def as_text(document: Document, width: int = WIDTH, most_rows: int | None = None) -> str:
    """Columns that do not fit go to further panels, so that no number is ever cut."""
    columns = _columns_of(document, most_rows)
    labels, values = [c for c in columns if c.label], [c for c in columns if not c.label]
    _fit(labels, width - max((value.width for value in values), default=0))
    room = width - sum(label.width + len(_GAP) for label in labels) + len(_GAP)
    panels: list[list[_TextColumn]] = []
    used = room
    for value in values:
        used += value.width + len(_GAP)
        if used > room:
            panels.append([])
            used = value.width + len(_GAP)
        panels[-1].append(value)
    blocks = [_panel(labels + panel) for panel in panels]
    blocks += [wrap(sentence, width) for sentence in _closing(document, most_rows)]
    return "\n\n".join(blocks)


def as_markdown(document: Document) -> str:
    columns = _columns_of(document, None)
    rows: list[Iterable[str]] = [map(_markdown, row) for row in zip(*(column.cells for column in columns), strict=True)]
    rows.insert(1, [":--" if column.label else "--:" for column in columns])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([table, *(_markdown(sentence) for sentence in _closing(document, None))])


def as_notebook_html(document: Document) -> str:
    def row(cells: Any, tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    titles, *rows = zip(*(column.cells for column in _columns_of(document, HEAD_ROWS)), strict=True)
    table = (
        f"<table><thead>{row(titles, 'th')}</thead><tbody>{''.join(row(cells, 'td') for cells in rows)}</tbody></table>"
    )
    sentences = [*_closing(document, HEAD_ROWS), *document.notes]
    paragraphs = "".join(f"<p>{html.escape(printable(sentence))}</p>" for sentence in sentences)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'


def _is_telling_count(column: Column, frame: pl.DataFrame) -> bool:
    return column.role == ColumnRole.COUNT and (column.name in ("n", GROUP_COUNT) or bool(frame[column.name].sum()))


def _cells(document: Document, column: Column, frame: pl.DataFrame) -> list[str]:
    if not column.metric:
        return [f"{count:,}" for count in frame[column.name]]
    approximate = document.scores.is_approximate(column.metric)
    rows = zip(*(frame[own.name] for own in document.scores.plan.with_bounds(column)), strict=True)
    return [_with_interval(column, values, approximate) for values in rows]


def _with_interval(column: Column, values: tuple[Any, ...], approximate: bool) -> str:
    if len(values) == 1 or None in values:
        return column_value(column, values[0], approximate)
    value, low, high = told_apart(column, values, approximate)
    return f"{value} [{low}, {high}]"


def _closing(document: Document, most_rows: int | None) -> list[str]:
    """The sentences under the table. The verdict comes last."""
    sentences = []
    if most_rows is not None and (left_out := document.frame.height - most_rows) > 0:
        sentences.append(f"{left_out:,} more rows are not shown.")
    if any(map(document.scores.is_approximate, document.scores.plan.metrics)):
        sentences.append(APPROXIMATE)
    sentences += [f"Alarm: {each.message}" if each.alarm else each.message for each in document.findings]
    sentences += document.slices.sentences if document.slices else []
    sentences += standings.in_words(document.standings)
    return sentences + [verdict.sentence for verdict in document.verdicts]


def _fit(labels: list[_TextColumn], room: int) -> None:
    widths = [label.width for label in labels]
    while sum(widths) + len(_GAP) * len(labels) > room:
        widest = max(range(len(labels)), key=lambda i: widths[i] if labels[i].text else 0)
        if not labels[widest].text or widths[widest] <= _NARROWEST_TEXT:
            break
        widths[widest] = min(widths[widest] - 1, room)
    for label, width in zip(labels, widths, strict=True):
        label.cells = [shortened(cell, width) for cell in label.cells]


def _panel(columns: list[_TextColumn]) -> str:
    padded = []
    for column in columns:
        width = column.width
        cells = [column.cells[0], "-" * width, *column.cells[1:]]
        spaces = [" " * (width - width_of(cell)) for cell in cells]
        padded.append([cell + gap if column.label else gap + cell for cell, gap in zip(cells, spaces, strict=True)])
    return "\n".join(_GAP.join(line) for line in zip(*padded, strict=True))


def _markdown(text: str) -> str:
    """An underscore inside a word is plain text already."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", printable(text))

"""Altair charts as inline SVG. Users' text stays out of them, in HTML that can wrap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import vl_convert
from markupsafe import Markup

from streammetrics.explain.finding import as_strict_json

# The style sheet gives each colour a value for the light theme, and one for the dark.
COLOURS = tuple(f"var(--series{number})" for number in range(6))
INK, GREY, ALARM = "var(--ink)", "var(--grey)", "var(--bad)"
# Small enough to stay legible when scaled down to a phone.
_WIDTH, _HEIGHT = 440, 250
_STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": None,
    "aria": False,  # a label on every mark would triple the size; the figure has a caption instead
    "view": {"stroke": None},
    "axis": {
        **dict.fromkeys(["labelFontSize", "titleFontSize"], 12),
        **dict.fromkeys(["labelColor", "titleColor"], "var(--quiet)"),
        **dict.fromkeys(["domainColor", "tickColor"], "var(--edge)"),
        "gridColor": "var(--line)",
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "axisQuantitative": {"tickCount": 5, "labelFlush": False, "labelOverlap": True, "labelSeparation": 6},
}


@dataclass(frozen=True)
class Key:
    """An entry in a legend."""

    name: str
    colour: str
    dashed: bool = False


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    svg: Markup | None = None  # without one, the caption says why
    legend: Sequence[Key] = ()


def chart(rows: str = "rows") -> alt.Chart:
    """A chart of the rows that are later given to `draw`. Altair would be slow to validate them."""
    return alt.Chart(alt.NamedData(rows))


def rule(colour: str = INK, /, **position: Any) -> alt.Chart:
    """One dashed line for reference."""
    line: alt.Chart = chart("once").mark_rule(color=colour, strokeWidth=1.3, strokeDash=[4, 3])
    return line.encode(**{channel: alt.datum(float(value)) for channel, value in position.items()})


def axis(values: Any, percent: bool = False) -> alt.Axis:
    """With labels that stay short at any magnitude."""
    size = np.nanmax(np.abs(values), initial=0)
    if size and not 1e-4 < size < 1e13:
        return alt.Axis(format="~e")
    if size >= 1e5 and not percent:
        return alt.Axis(labelExpr="replace(format(datum.value, '~s'), 'G', 'B')")
    return alt.Axis(format=",~%" if percent else ",~r")


def records(**columns: Any) -> list[dict[str, Any]]:
    cells = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    rows: list[dict[str, Any]] = as_strict_json([dict(zip(columns, row, strict=True)) for row in cells])
    return rows


def draw(layers: Any, rows: list[dict[str, Any]], width: int = _WIDTH, height: int = _HEIGHT) -> Markup:
    spec = layers.to_dict(validate=False) | {
        "datasets": {"rows": rows, "once": [{}]},
        "width": width,
        "height": height,
        "autosize": {"type": "fit", "contains": "padding"},
        "padding": 6,
        "config": _STYLE,
    }
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))

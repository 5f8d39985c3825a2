"""Altair charts as inline SVG. Users' text enters only as data, which Vega escapes."""

from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import vl_convert
from markupsafe import Markup

from streammetrics.explain.finding import as_strict_json
from streammetrics.text import printable

BLUE, ORANGE, INK = "#2f6db5", "#e07b1a", "#39424e"
COLOURS = (BLUE, ORANGE, "#2a9d78", "#b5479b", "#7a62c9", "#8c6d31", "#d1495b", "#5c6b7a")
# One size for all, small enough to stay legible when scaled down to a phone.
_WIDTH, _HEIGHT = 420, 250
_TEXT = {"labelFontSize": 12, "labelColor": INK, "titleFontSize": 12, "titleColor": INK, "titleFontWeight": "normal"}
_STYLE = {
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "aria": False,  # a label on every mark would triple the size; the figure has a caption instead
    "view": {"stroke": None},
    "axis": _TEXT | {"gridColor": "#eceff3", "domainColor": "#c5ccd6", "tickColor": "#c5ccd6", "titlePadding": 8},
    "axisQuantitative": {"tickCount": 5, "labelFlush": False, "labelOverlap": True, "labelSeparation": 6},
    "legend": _TEXT | {"orient": "top", "columns": 2, "labelLimit": 170, "columnPadding": 24, "symbolType": "stroke"},
}


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    svg: Markup | None = None  # without one, the caption says why


def chart() -> alt.Chart:
    """A chart of the rows that are later given to `draw`. Altair would be slow to validate them."""
    return alt.Chart(alt.NamedData("rows"))


def rule(colour: str = INK, /, **position: Any) -> alt.Chart:
    """One dashed line for reference."""
    line: alt.Chart = alt.Chart(alt.NamedData("once")).mark_rule(color=colour, strokeWidth=1.5, strokeDash=[4, 3])
    return line.encode(**{channel: alt.datum(float(value)) for channel, value in position.items()})


def axis(values: Any, percent: bool = False) -> alt.Axis:
    """With labels that stay short at any magnitude."""
    size = np.nanmax(np.abs(values), initial=0)
    if size and not 1e-4 < size < 1e13:
        return alt.Axis(format="~e")
    if size >= 1e5 and not percent:
        return alt.Axis(labelExpr="replace(format(datum.value, '~s'), 'G', 'B')")
    return alt.Axis(format=",~%" if percent else ",~r")


def draw(layers: Any, height: int = _HEIGHT, /, **columns: Any) -> Markup:
    cells = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    rows = as_strict_json([dict(zip(columns, row, strict=True)) for row in cells])
    spec = layers.to_dict(validate=False) | {
        "datasets": {"rows": rows, "once": [{}]},
        "width": _WIDTH,
        "height": height,
        "autosize": {"type": "fit", "contains": "padding"},
        "padding": 6,
        "config": _STYLE,
    }
    return Markup(vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]))


def distinct(names: list[str]) -> list[str]:
    """Names for an axis or legend, on which equal ones would be merged. Long ones tend to differ at their ends."""
    names = [name if len(name) <= 20 else f"{name[:9]}…{name[-10:]}" for name in map(printable, names)]
    return names if len(set(names)) == len(names) else [f"{i}. {name}" for i, name in enumerate(names, 1)]

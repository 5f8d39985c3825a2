"""The report's tables. Each holds a bounded number of rows."""

from dataclasses import dataclass, field

import numpy as np

from streammetrics.errors import counted
from streammetrics.explain.finding import rough, share
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.explain.segments import MEASURES, segments_of
from streammetrics.output.document import Document
from streammetrics.output.tables import HEAD_ROWS, columns_of
from streammetrics.statistics.table import Table
from streammetrics.views.wording import key_value, number

_SEGMENTS = 8


@dataclass(frozen=True)
class Listing:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int  # the leading columns that hold text
    bars: list[tuple[float, bool]] = field(default_factory=list)  # for each row: a length up to 1, and if it is marked


def results(document: Document, title: str) -> Listing:
    columns, height = columns_of(document, HEAD_ROWS), document.scores.frame.height
    header, *rows = map(list, zip(*(column.cells for column in columns), strict=True))
    caption = ""
    if (shown := min(document.frame.height, HEAD_ROWS)) < height:
        caption = f"The first {shown:,} of {height:,} results. CSV, JSON and Parquet output can hold them all."
    return Listing(title, caption, header, rows, sum(column.label for column in columns))


def worst_segments(table: Table, profile: Profile) -> list[Listing]:
    segments, listings = segments_of(table, profile), []
    among = segments.rows >= FEW_ROWS
    caption = f"Of {counted(among.sum(), 'segment')} with {FEW_ROWS} rows or more."
    if among.any():
        caption += " Orange marks one that is well above the rest, beyond chance."
    else:
        among, caption = segments.rows > 0, f"No segment has {FEW_ROWS} rows, so this order is mostly chance."
    for measure in MEASURES:
        if not (worst := segments.worst(measure, among, _SEGMENTS)):
            continue
        word, spell = ("absolute", rough) if measure == "mae" else ("percentage", share)
        top = worst[0][measure] or np.inf
        listings.append(
            Listing(
                f"Worst segments by {word} error",
                f"{caption} Overall {measure} is {spell(profile[measure])}.",
                [" / ".join(table.keys.columns), "n", measure],
                [[" / ".join(map(key_value, s["keys"].values())), f"{s['n']:,}", spell(s[measure])] for s in worst],
                1,
                [(each[measure] / top, measure in each["stands_out"]) for each in worst],
            )
        )
    return listings


def worst_rows(profile: Profile) -> Listing | None:
    if not profile.worst:
        return None
    keys = list(profile.worst[0].keys)
    rows = [
        [
            row.place,
            *(key_value(row.keys.get(name)) for name in keys),
            *map(number, (row.truth, row.prediction, row.prediction - row.truth)),
        ]
        for row in profile.worst
    ]
    return Listing("The worst rows", "", ["where", *keys, "truth", "prediction", "error"], rows, 1 + len(keys))

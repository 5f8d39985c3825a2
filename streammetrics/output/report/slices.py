"""The error along each feature, and calibration by predicted decile."""

from typing import Any, NamedTuple

import altair as alt
import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.explain.finding import rough
from streammetrics.explain.profile import FEW_ROWS
from streammetrics.explain.segments import TIMES_THE_REST
from streammetrics.output.report.cells import BAD, UNSURE, Cell, Detail, MetricCells
from streammetrics.output.report.drawing import COLOURS, GREY, Figure, Key, axis, chart, draw, records, rule
from streammetrics.output.report.lineup import Lineup
from streammetrics.output.report.listing import Listing, Row, bar
from streammetrics.output.report.results import MOST_RESULTS
from streammetrics.output.report.summary import Card
from streammetrics.views.slices import Slices
from streammetrics.views.wording import percent

_FEATURES, _MOST_BARS = 6, 16
_BUDGET = 600_000  # bytes


class SliceSection(NamedTuple):
    sentences: list[str]
    worst: Card | None  # if it is an alarm
    figures: list[Figure | Listing]
    listing: Listing


def section(slices: Slices | None, lineup: Lineup) -> SliceSection | None:
    """The features are drawn for the first model."""
    if not (slices and slices.frame.height):
        return None
    # A metric may have any name, so it stays in the frame, and is reached by the row's number.
    described = slices.frame.select("y_pred", "column", "slice", "low", "high", "n", "excess", "alarm")
    every = described.hstack(slices.means).with_row_index("row")
    own = every.filter(y_pred=lineup.overall.plan.models[lineup.first].name)
    # The most telling features are those with an alarm, and then those whose worst slice has most excess.
    features = own.sort("alarm", descending=True, maintain_order=True).partition_by("column", maintain_order=True)
    features = [each for each in features if each.height > 1][:_FEATURES]
    longest = max((_shown(each)["mae"].fill_nan(0).to_numpy().max() for each in features), default=0)
    # Where the baseline does better nearly throughout, marking each such slice would hide those that stand out.
    is_behind = 2 * own["behind_baseline"].sum() > own.height
    marked = pl.col("alarm") & (pl.col("mae") >= TIMES_THE_REST * pl.col("rest_mae")) if is_behind else pl.col("alarm")
    figures: list[Figure | Listing] = [_along(each.with_columns(marked), longest) for each in features]
    figures += filter(None, [_calibration(every, lineup)])
    return SliceSection(slices.sentences, _worst(own, lineup), figures, _listing(slices.frame, every, lineup))


def _shown(feature: pl.DataFrame) -> pl.DataFrame:
    """Ranges in their own order, then texts and nulls, worst first."""
    is_range = pl.col("low").is_not_null() | pl.col("high").is_not_null()
    start = pl.when(is_range).then(pl.col("low").fill_null(-np.inf)).otherwise(np.inf)
    kept = feature if feature.select(is_range.any()).item() else feature.head(_MOST_BARS)
    return kept.sort(start, -pl.col("mae"), maintain_order=True).head(2 * _MOST_BARS)


def _along(feature: pl.DataFrame, longest: float) -> Listing:
    """Every feature's bars are on one scale, so that a telling one can be told from the rest."""
    shown, rows = _shown(feature), []
    for each in shown.iter_rows(named=True):
        cells = [Cell(each["slice"], _tags(each)), Cell(rough(each["mae"])), Cell(f"{each['n']:,}")]
        rows.append(Row(cells, bar(np.divide(each["mae"], longest), BAD if each["alarm"] else "")))
    caption = ""
    if shown.height < feature.height:
        caption = f"Of its {feature.height:,} values, these add most to the error."
    title = f"Error along {feature['column'][0]}"
    return Listing(title, ["slice", "mae", "n"], picture="", caption=caption).filled(rows)


def _tags(each: dict[str, Any]) -> tuple[Detail, ...]:
    if each["alarm"]:
        is_high = each["mae"] >= TIMES_THE_REST * each["rest_mae"] or not each["behind_baseline"]
        return (Detail("stands out" if is_high else "the baseline does better", BAD),)
    return (Detail("few rows", UNSURE),) if each["n"] < FEW_ROWS else ()


def _worst(own: pl.DataFrame, lineup: Lineup) -> Card | None:
    if not (alarms := own.filter("alarm")).height:
        return None
    worst = alarms.row(0, named=True)
    size = f"mae {rough(worst['mae'])}, against {rough(worst['rest_mae'])} elsewhere, on {counted(worst['n'], 'row')}"
    details = [Detail(size), *([Detail("the baseline does better", BAD)] if worst["behind_baseline"] else [])]
    whose = f"for {lineup.names[lineup.first]}" if len(lineup.names) > 1 else ""
    return Card("Worst slice", whose, worst["slice"], details, BAD, "slices")


def _calibration(every: pl.DataFrame, lineup: Lineup) -> Figure | None:
    """Of each model whose own predictions were sliced."""
    models = lineup.overall.plan.models
    places = lineup.order if lineup.overall.plan.has_one_truth else [lineup.first]  # other truths have other units
    legend, rows = [], []
    for place, colour in zip(places, COLOURS, strict=False):
        name = models[place].name
        own = every.filter(pl.col("prediction").is_finite(), y_pred=name, column=name).sort("prediction")
        if own.height > 1:
            legend.append(Key(lineup.names[place], colour))
            rows += [row | {"colour": colour} for row in records(predicted=own["prediction"], actual=own["truth"])]
    if not rows:
        return None
    values = np.array([[row["predicted"], row["actual"]] for row in rows], dtype=np.float64)
    margin = np.ptp(values) / 20
    low, high = float(values.min() - margin), float(values.max() + margin)
    scale, ticks = alt.Scale(domain=[low, high], nice=False, zero=False), axis(values)
    base = chart().encode(
        alt.X("predicted:Q", title="mean prediction", scale=scale, axis=ticks),
        alt.Y("actual:Q", title="mean truth", scale=scale, axis=ticks),
        alt.Color("colour:N", scale=None),
    )
    diagonal = rule(GREY, x=low, y=low, x2=high, y2=high)
    svg = draw(base.mark_line(strokeWidth=1.5) + base.mark_circle(size=44, opacity=1) + diagonal, rows)
    caption = "A point for each range of predictions, about a tenth of the rows. Below the dashed line, they run high."
    return Figure("Calibration by predicted decile", caption, svg, legend if len(models) > 1 else ())


def _listing(frame: pl.DataFrame, every: pl.DataFrame, lineup: Lineup) -> Listing:
    columns = [MetricCells(lineup.overall, each) for each in lineup.headlines]
    values = [frame[each.name].to_numpy() for each in lineup.headlines]
    several = len(lineup.names) > 1

    def row(each: dict[str, Any]) -> Row:
        labels = [Cell(each["slice"], _tags(each)), *([Cell(each["y_pred"])] if several else [])]
        figures = [Cell(column.spell(own[each["row"]])) for column, own in zip(columns, values, strict=True)]
        return Row([*labels, Cell(f"{each['n']:,}"), Cell(percent(each["excess"])), *figures])

    labels = ["slice", "model"] if several else ["slice"]
    header = [*labels, "n", "excess", *(each.name for each in lineup.headlines)]
    caption = "Excess is the share of all absolute error that would go if the slice were like the other rows."
    listing = Listing("Each slice", header, len(labels), caption=caption, noun="slices")
    listing.filled(map(row, every.head(MOST_RESULTS).iter_rows(named=True)), _BUDGET)
    if len(listing.rows) < every.height:
        listing.caption += f" Only the worst {len(listing.rows):,} of {every.height:,} are on this page."
    return listing

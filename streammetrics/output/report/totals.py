"""Tables over all the rows in view: the models side by side, every metric, and the worst rows."""

import numpy as np

from streammetrics.explain.profile import Profile
from streammetrics.metrics.calculation import Values
from streammetrics.output.document import Document
from streammetrics.output.report.cells import Cell, Detail, MetricCells
from streammetrics.output.report.lineup import Lineup, badness, baseline_values, meaning, values_of
from streammetrics.output.report.listing import Listing, Row, bar
from streammetrics.output.report.results import MOST_RESULTS, ResultsTable, telling_counts
from streammetrics.output.report.summary import of_verdict
from streammetrics.views.wording import APPROXIMATE, key_value, number

_MOST_MODELS = 50
_SIDE_BY_SIDE = 5
_BUDGET = 400_000  # bytes


def leaderboard(document: Document, lineup: Lineup) -> Listing:
    """The models' headline figures, and the baseline's in its place among them."""
    overall, lead, places = lineup.overall, lineup.lead, lineup.order[:_MOST_MODELS]
    columns, values = [MetricCells(overall, each) for each in lineup.headlines], values_of(overall, lead)
    baselines = [baseline_values(overall, each) for each in lineup.headlines]
    in_line = lineup.has_one_baseline and baselines[0] is not None
    baseline = baselines[0][0] if in_line and baselines[0] is not None else np.nan
    sizes = np.append(values[places], baseline)
    # Bars invite a comparison, and cannot show a sign.
    longest = np.nanmax(sizes) if lineup.ranked and np.nanmin(sizes) >= 0 else None

    rows = []
    for place in places:
        cells = [
            _beside_baseline(own, place, None if in_line else its) for own, its in zip(columns, baselines, strict=True)
        ]
        verdict = of_verdict(document, lineup, place) if document.verdicts else None
        name = Cell(lineup.names[place], (Detail(verdict.word, verdict.tone),) if verdict else ())
        rows.append(Row([name, Cell(f"{overall.frame['n'][place]:,}"), *cells], bar(values[place] / (longest or 1))))
    if in_line:
        cells = [Cell("" if its is None else own.spell(its[0])) for own, its in zip(columns, baselines, strict=True)]
        name = Cell(overall.plan.models[0].baseline or "", (Detail("the baseline"),))
        row = Row([name, rows[0].cells[1], *cells], bar(baseline / (longest or 1), "grey"), "baseline")
        *losses, its_loss = badness(lead, sizes)
        rows.insert(sum(loss < its_loss for loss in losses), row)

    title = f"The models, best first by {lead.name}" if lineup.ranked else "The models"
    header = ["model", "n", *(each.name for each in lineup.headlines)]
    caption = _about_details(lineup)
    if len(places) < len(lineup.order):
        caption = f"These are the first {len(places)} of {len(lineup.order):,}. {caption}"
    return Listing(title, header, picture="" if longest else None, caption=caption).filled(rows)


def _beside_baseline(figures: MetricCells, place: int, baselines: Values | None) -> Cell:
    cell = figures.cell(place)
    if baselines is None:
        return cell
    return cell._replace(details=(*cell.details, Detail(f"baseline {figures.spell(baselines[place])}")))


def _in_full(figures: MetricCells, place: int, baselines: Values | None) -> Cell:
    cell = _beside_baseline(figures, place, baselines)
    if interval := figures.interval_of_change(place):
        return cell._replace(details=(*cell.details, Detail(f"change {interval}")))
    return cell


def all_metrics(lineup: Lineup) -> Listing:
    """A row for each metric, or for each model if there are many."""
    overall, title = lineup.overall, "Over all rows"
    if len(lineup.order) > _SIDE_BY_SIDE:
        results = ResultsTable(overall, lineup, overall.plan.metrics, bounded=overall.plan.metrics)
        listing = results.listing(title, "models", np.array(lineup.order[:MOST_RESULTS]), _BUDGET)
        if len(listing.rows) < len(lineup.order):
            listing.caption = f"Only the first {len(listing.rows):,} of {len(lineup.order):,} models are on this page."
        return listing

    header = ["metric", *(lineup.names[place] for place in lineup.order)]
    if lineup.has_one_baseline:
        header.append(f"{overall.plan.models[0].baseline} (baseline)")
    counts = telling_counts(overall)
    lines = [[Cell(name), *(Cell(f"{overall.frame[name][place]:,}") for place in lineup.order)] for name in counts]
    for each in overall.plan.metrics:
        figures, baselines = MetricCells(overall, each), baseline_values(overall, each)
        beside = None if lineup.has_one_baseline else baselines
        cells = [_in_full(figures, place, beside) for place in lineup.order]
        if lineup.has_one_baseline and baselines is not None:
            cells.append(Cell(figures.spell(baselines[0])))
        lines.append([Cell(each.name, (Detail(meaning(each)),)), *cells])
    padded = (Row(line + [Cell("")] * (len(header) - len(line))) for line in lines)
    return Listing(title, header, caption=_about_details(lineup)).filled(padded)


def _about_details(lineup: Lineup) -> str:
    overall, sentences = lineup.overall, []
    if overall.plan.level:
        sentences.append(f"Under a figure is its {100 * overall.plan.level:g}% interval.")
    if overall.reference:
        sentences.append("Each has the reference's figure (ref.), and the change from it.")
    if overall.state.spec.baseline and not lineup.has_one_baseline:
        sentences.append("The baseline is scored on the rows that it shares with each model.")
    if any(map(overall.is_approximate, overall.plan.metrics)):
        sentences.append(APPROXIMATE)
    return " ".join(sentences)


def worst_rows(profile: Profile) -> Listing | None:
    if not profile.worst:
        return None
    keys, rows = list(profile.worst[0].keys), []
    for row in profile.worst:
        labels = [row.place, *(key_value(row.keys.get(name)) for name in keys)]
        figures = map(number, (row.truth, row.prediction, row.prediction - row.truth))
        rows.append(Row([Cell(text) for text in (*labels, *figures)]))
    return Listing("The worst rows", ["where", *keys, "truth", "prediction", "error"], 1 + len(keys)).filled(rows)

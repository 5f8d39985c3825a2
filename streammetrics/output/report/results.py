"""A view's results as a table that can be searched and sorted."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from markupsafe import Markup

from streammetrics.explain.finding import period_name
from streammetrics.explain.profile import FEW_ROWS
from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.definition import Metric
from streammetrics.output.report.cells import UNSURE, Cell, Detail, MetricCells
from streammetrics.output.report.lineup import Lineup, baseline_values
from streammetrics.output.report.listing import Listing, Row
from streammetrics.views.plan import ColumnRole
from streammetrics.views.scores import Scores
from streammetrics.views.wording import NAMED, first_few, key_value, label

MOST_RESULTS = 5000
_MARKS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def telling_counts(scores: Scores) -> list[str]:
    """n, then the other counts that are not all zero."""
    counts = (column.name for column in scores.plan.columns.values() if column.role == ColumnRole.COUNT)
    return [name for name in counts if name == "n" or scores.frame[name].sum()]


@dataclass
class ResultsTable:
    scores: Scores
    lineup: Lineup
    metrics: list[Metric]
    bounded: Collection[Metric]  # those whose intervals are shown
    tags: Mapping[int, Detail] = field(default_factory=dict)  # by row of the frame
    picture: Callable[[int], Markup] | None = None
    picture_title: str | None = None

    def listing(self, title: str, noun: str, rows: Ints, budget: float, lean: bool = False) -> Listing:
        """These rows of the frame, while they fit. A `lean` table has intervals and references for its lead alone."""
        scores, lead = self.scores, self.metrics[0]
        columns = [MetricCells(scores, each, each in self.bounded) for each in self.metrics]
        if lean:
            columns[1:] = [MetricCells(scores, each, intervals=False, reference=False) for each in self.metrics[1:]]
        labels = list(scores.plan.grouping.names)
        names_models = len(self.lineup.names) > 1 and bool((rows % len(self.lineup.names) != self.lineup.first).any())
        labels += ["model"] if names_models else []
        counts = telling_counts(scores)
        baselines = baseline_values(scores, lead)
        names = [each.name for each in self.metrics]
        if baselines is not None:
            names.insert(1, f"baseline's {lead.name}")
        listing = Listing(title, [*labels, *counts, *names], len(labels), self.picture_title, noun=noun)
        marks = [self._footnoted(each, listing.footnotes) for each in self.metrics]

        def written() -> Iterator[Row]:
            shown = scores.frame.select(*scores.plan.grouping.names, *counts)[rows]
            for row, record in zip(rows.tolist(), shown.iter_rows(named=True), strict=True):
                figures = [column.cell(row) for column in columns]
                for i, own in enumerate(marks):
                    if own is not None and own[row]:
                        figures[i] = figures[i]._replace(text=f"undefined{str(own[row]).translate(_MARKS)}")
                if baselines is not None:
                    figures.insert(1, Cell(columns[0].spell(baselines[row])))
                sizes = [Cell(f"{record[name]:,}") for name in counts]
                if record["n"] < FEW_ROWS:
                    sizes[0] = sizes[0]._replace(details=(Detail("few rows", UNSURE),))
                yield Row(
                    [*self._labels(row, record, names_models), *sizes, *figures],
                    self.picture(row) if self.picture else None,
                )

        return listing.filled(written(), budget)

    def keys(self, row: int) -> dict[str, str]:
        """Of one result, as text."""
        keys = self.scores.frame.select(self.scores.plan.grouping.names).row(int(row), named=True)
        return dict(zip(keys, self._keys(keys), strict=True))

    def _keys(self, record: Mapping[str, object]) -> list[str]:
        grouping = self.scores.plan.grouping
        texts = [key_value(record[name]) or "(empty)" for name in grouping.by]
        if grouping.time and grouping.every:
            texts.append(period_name(record[grouping.time], grouping.every))  # type: ignore[arg-type]
        return texts

    def _labels(self, row: int, record: Mapping[str, object], with_model: bool) -> list[Cell]:
        names = self.lineup.names
        cells = [Cell(text) for text in self._keys(record)]
        if with_model:
            cells.append(Cell(names[row % len(names)]))
        if row in self.tags:
            cells[0] = cells[0]._replace(details=(self.tags[row],))
        return cells

    def _footnoted(self, metric: Metric, footnotes: list[str]) -> Ints | None:
        """Add a footnote for each reason why the metric is undefined. Returns each row's footnote, or 0."""
        if not self.scores.frame[metric.name].has_nulls():
            return None
        within = "in one of the groups that are averaged, " if self.scores.view.average else ""
        numbers = np.zeros(self.scores.frame.height, dtype=np.int64)
        for gap in self.scores.estimator.estimate(metric.calculation).gaps:
            if gap.skipped:  # an average that leaves groups out has a value, and a note
                continue
            footnote = f"Undefined because {within}{gap.case.cause}{self._which(np.flatnonzero(gap.results))}."
            if footnote not in footnotes:
                footnotes.append(footnote)
            numbers[gap.results] = footnotes.index(footnote) + 1
        return numbers

    def _which(self, rows: Sequence[int] | Ints) -> str:
        if not self.scores.plan.grouping.names:
            return ""
        models = len(self.lineup.names)
        groups = np.unique(np.asarray(rows) // models)
        named = [label(self.keys(group * models)) for group in groups[:NAMED]]
        return f": {first_few(named, len(groups))}"

"""What `evaluate` and `finalize` return."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from streammetrics.errors import OptionError, suggestion
from streammetrics.metrics.names import spelled
from streammetrics.options import View
from streammetrics.output import tables
from streammetrics.output.data import as_flat_numbers
from streammetrics.output.document import Document
from streammetrics.text import wrap
from streammetrics.views.plan import Column
from streammetrics.views.scores import Scores
lazy from streammetrics.explain import Finding
lazy from streammetrics.output.report import as_html
lazy from streammetrics.output.report.plot import plot
lazy from streammetrics.views.checks import Check
lazy from streammetrics.views.gates import Outcomes, run_checks


class Result:
    """A row for each group, time bucket and model, sorted by key unless `sort` says otherwise."""

    def __init__(self, scores: Scores) -> None:
        self._scores, self._document = scores, Document(scores)

    def __getitem__(self, name: str) -> Any:
        """The value in a result of one row. An undefined metric is NaN."""
        frame, columns = self._document.frame, self._scores.plan.columns
        if (column := self._column(name)) is None:
            raise OptionError(
                f"The result has no {name!r}.{suggestion(str(name), columns)} It has {', '.join(columns)}."
            )
        if frame.height != 1:
            raise OptionError(f"The result has {frame.height:,} rows, so {name!r} is not one number. Use to_polars().")
        value = frame.get_column(column.name).item()
        return math.nan if value is None and column.metric else value

    __iter__ = None  # a result is not a sequence: use to_dicts()

    def __contains__(self, name: str) -> bool:
        return self._column(name) is not None

    def _column(self, name: str) -> Column | None:
        columns = self._scores.plan.columns
        return columns.get(name) or columns.get(spelled(str(name)))

    def __len__(self) -> int:
        return self._document.frame.height

    @property
    def notes(self) -> list[str]:
        """What was skipped or is undefined, and why."""
        return list(self._document.notes)

    @property
    def findings(self) -> list[Finding]:
        """What the numbers mean for this data. Empty without `explain`."""
        return list(self._document.findings)

    @property
    def verdicts(self) -> list[str]:
        """Whether each model beats the baseline. Empty without `baseline`."""
        return [verdict.sentence for verdict in self._document.verdicts]

    @property
    def slices(self) -> pl.DataFrame:
        """A row for each slice and model, with the largest `excess` of error first."""
        if not self._document.slices:
            raise OptionError("There are no slices. Name their columns with `slices`, or pass slices='*'.")
        return self._document.slices.frame.clone()

    def check(self, *checks: str | Sequence[str], input_tz: str | None = None) -> Outcomes:
        """Test every row against checks such as "rmse<5". The answer is true if all pass.

        `input_tz` is the zone of times that have none, for a check of their age.
        """
        scores = self._scores
        texts: list[Any] = [
            text for given in checks for text in (given if isinstance(given, list | tuple | set) else [given])
        ]
        if not texts:
            raise OptionError("Give at least one check, such as 'rmse<5'. With none, anything would pass.")
        parsed = [Check.parse(text, scores.state, scores.view) for text in texts]
        return run_checks(parsed, scores, View.of({"input_tz": input_tz}).input_tz)

    def to_polars(self) -> pl.DataFrame:
        return self._document.frame.clone()

    def to_dicts(self) -> list[dict[str, Any]]:
        return self._document.frame.to_dicts()

    def to_pandas(self) -> Any:
        return self._document.frame.to_pandas()

    def to_dict(self) -> dict[str, float]:
        """Flat numbers under names that MLflow accepts: mae, or v2/north/mae with several models and a key."""
        return as_flat_numbers(self._document)

    def to_html(self) -> str:
        """A self-contained report with charts. Needs the `report` extra."""
        return as_html(self._document)

    def plot(self, metric: str | None = None) -> Any:
        """An Altair chart of one metric, by default the first. Needs the `report` extra."""
        return plot(self._scores, metric)

    def __repr__(self) -> str:
        notes = [wrap(f"Note: {note}", indent="  ") for note in self._document.notes]
        return "\n\n".join(filter(None, [tables.as_text(self._document, most_rows=tables.HEAD_ROWS), "\n".join(notes)]))

    def _repr_html_(self) -> str:
        return tables.as_notebook_html(self._document)

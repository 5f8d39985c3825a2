"""What `evaluate` and `finalize` return."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from streammetrics.errors import OptionError, suggestion
from streammetrics.explain import Finding
from streammetrics.output import tables
from streammetrics.output.document import Document
from streammetrics.text import wrap
from streammetrics.views.checks import Check, Outcomes
from streammetrics.views.sheet import Sheet


class Result:
    """A row for each group, time bucket and pair of columns, sorted by key."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._document = Document(sheet)

    def __getitem__(self, column: str) -> Any:
        """The value in a result of one row. An undefined metric is NaN."""
        frame = self._sheet.frame
        if column not in frame.columns:
            raise OptionError(
                f"The result has no {column!r}.{suggestion(column, frame.columns)} It has {', '.join(frame.columns)}."
            )
        if frame.height != 1:
            raise OptionError(
                f"The result has {frame.height:,} rows, so {column!r} is not one number. Use to_polars()."
            )
        value = frame.get_column(column).item()
        return math.nan if value is None and self._sheet.outline.metric_of(column) else value

    __iter__ = None  # a result is not a sequence: use to_dicts()

    def __contains__(self, column: str) -> bool:
        return column in self._sheet.frame.columns

    def __len__(self) -> int:
        return self._sheet.frame.height

    @property
    def notes(self) -> list[str]:
        """What was skipped or is undefined, and why."""
        return list(self._sheet.notes)

    @property
    def findings(self) -> list[Finding]:
        """What the numbers mean for this data. Empty without `explain`."""
        return list(self._document.findings)

    @property
    def verdicts(self) -> list[str]:
        """Whether each model beats the baseline. Empty without `baseline`."""
        return list(self._document.verdicts)

    def check(self, *checks: str | Sequence[str]) -> Outcomes:
        """Test every row against checks such as "rmse<5". The answer is true if all pass."""
        sheet = self._sheet
        texts = [text for given in checks for text in ([given] if isinstance(given, str) else given)]
        return Outcomes(Check.parse(text, sheet.state.spec, sheet.outline).run(sheet) for text in texts)

    def to_polars(self) -> pl.DataFrame:
        return self._sheet.frame.clone()

    def to_dicts(self) -> list[dict[str, Any]]:
        return self._sheet.frame.to_dicts()

    def to_pandas(self) -> Any:
        return self._sheet.frame.to_pandas()

    def to_html(self) -> str:
        """A self-contained report with charts. Needs the `report` extra."""
        from streammetrics.output.report import as_html

        return as_html(self._document)

    def __repr__(self) -> str:
        notes = [wrap(f"Note: {note}", indent="  ") for note in self._sheet.notes]
        return "\n\n".join(filter(None, [tables.as_text(self._document, most_rows=tables.HEAD_ROWS), "\n".join(notes)]))

    def _repr_html_(self) -> str:
        return tables.as_notebook_html(self._document)

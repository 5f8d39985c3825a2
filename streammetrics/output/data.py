"""Rows for programs, at full precision: JSON, CSV and Parquet."""

import dataclasses
import datetime as dt
import io
import json
import re

import polars as pl

from streammetrics.keys.values import is_text
from streammetrics.output.document import Document
from streammetrics.text import UNPRINTABLE, printable
from streammetrics.views.wording import key_value

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def as_json(document: Document) -> str:
    sections: dict[str, object] = {
        "notes": document.notes,
        "checks": [dataclasses.asdict(outcome) for outcome in document.checks],
    }
    if document.scores.state.spec.explain:
        sections["findings"] = [dataclasses.asdict(finding) for finding in document.findings]
    if document.slices:
        sections["slices"] = json.loads(document.slices.frame.write_json())
    if document.verdicts:
        sections["verdicts"] = [verdict.sentence for verdict in document.verdicts]
    rows = _with_iso_times(document.frame).write_json()
    if not rows.isascii() or "\x7f" in rows:
        rows = UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", rows)
    rest = json.dumps(sections, allow_nan=False, default=_as_text)
    return f'{{"rows": {rows}, {rest[1:]}'


def as_flat_numbers(document: Document) -> dict[str, float]:
    """Undefined values are left out. A name is the model if there are several, then the keys, then the column."""
    plan, frame = document.scores.plan, document.frame
    labels = [*(["y_pred"] if len(plan.models) > 1 else []), *plan.grouping.names]
    if len({model.name for model in plan.models}) < len(plan.models):
        labels.insert(0, "y_true")
    numeric = list(plan.numeric_columns)
    levels = [_path_parts([key_value(key) for key in plan.grouping.readable(frame[name])]) for name in labels]
    flat = {}
    for name, part in zip(numeric, _path_parts(numeric), strict=True):
        for *path, value in zip(*levels, frame[name], strict=True):
            if value is not None:
                flat["/".join([*path, part])] = value
    return flat


def _path_parts(texts: list[str]) -> list[str]:
    """In the characters that MLflow allows, and as distinct as they were."""
    safe: dict[str, str] = {}
    taken: set[str] = set()
    for text in dict.fromkeys(texts):
        part = re.sub(r"[^\w. -]|^\.|^$", "_", text.replace("%", "pct").replace("(null)", "null"))
        while part in taken:
            part += "_"
        safe[text] = part
        taken.add(part)
    return [safe[text] for text in texts]


def as_csv(document: Document) -> str:
    columns = [_inert_column(column).alias(_inert(column.name)) for column in document.frame]
    return _with_iso_times(pl.DataFrame(columns)).write_csv().removesuffix("\n")


def as_parquet(document: Document) -> bytes:
    buffer = io.BytesIO()
    document.frame.write_parquet(buffer)
    return buffer.getvalue()


def _as_text(key: object) -> str:
    return key.isoformat() if isinstance(key, dt.date | dt.time) else key_value(key)


def _with_iso_times(frame: pl.DataFrame) -> pl.DataFrame:
    frame = frame.with_columns(pl.selectors.duration().dt.to_string("iso")) if pl.Duration in frame.dtypes else frame
    return frame.with_columns(
        column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else ""))
        for column in frame
        if isinstance(column.dtype, pl.Datetime)
    )


def _inert_column(column: pl.Series) -> pl.Series:
    if not is_text(column.dtype):
        return column
    column = column.cast(pl.String)
    suspects = column.filter(column.str.contains(r"^\s*[=+@-]|[\p{Cc}\p{Cf}]")).unique().to_list()
    return column.replace(suspects, [_inert(text) for text in suspects]) if suspects else column


def _inert(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show a would-be formula as text."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{printable(text)}" if formula else printable(text)

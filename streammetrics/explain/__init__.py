"""What a combination of metrics means for the data at hand."""

from dataclasses import dataclass
from typing import Any

from streammetrics.views.sheet import Sheet


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    evidence: dict[str, Any]


def findings(sheet: Sheet) -> list[Finding]:
    raise NotImplementedError

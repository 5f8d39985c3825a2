"""What is scored: each model with its truth and its baseline, and the inputs that it gives for each row."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


@dataclass(frozen=True)
class Model:
    number: int  # its place in a state
    name: str  # the column of its predictions
    truth: str
    baseline: str | None


class Role(StrEnum):
    COLUMN = "column"
    PREDICTION = "prediction"
    ROUNDING = "rounding"  # how far the error may be off because the truth and prediction are stored as floats


# These differ between a model and its baseline.
_OF_A_FORECAST = frozenset({Role.PREDICTION, Role.ROUNDING})


@dataclass(frozen=True)
class Input:
    """A number in each row that some term needs, beyond the weight, the truth and the prediction."""

    role: Role
    detail: str | float = ""  # such as a column's name
    of_baseline: bool = False

    def for_baseline(self) -> Self:
        return replace(self, of_baseline=True) if self.role in _OF_A_FORECAST else self

"""What the catalogue says of a metric."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streammetrics.metrics.calculation import Calculation

TRUTH, SQUARED, PERCENT, NONE = "the truth's", "the truth's, squared", "percentage", "none"
LOWER, HIGHER, NEARER_ZERO = "lower", "higher", "nearer zero"


@dataclass(frozen=True)
class Parameter:
    symbol: str
    example: str
    rule: str
    allows: Callable[[float], bool] | None  # None for a column's name, or a metric's
    is_metric: bool = False


@dataclass(frozen=True)
class Definition:
    stem: str
    formula: str
    unit: str
    better: str
    advice: str
    calculation: Calculation | Callable[[Any], Calculation]  # with a parameter, a function of it
    parameter: Parameter | None = None

    @property
    def name(self) -> str:
        return f"{self.stem}@{self.parameter.symbol}" if self.parameter else self.stem

    @property
    def example(self) -> str:
        return f"{self.stem}@{self.parameter.example}" if self.parameter else self.stem


@dataclass(frozen=True)
class Metric:
    name: str  # which decides the rest
    definition: Definition = field(compare=False)
    calculation: Calculation = field(compare=False)

    @property
    def percent(self) -> bool:
        return self.definition.unit == PERCENT

    @property
    def argument(self) -> str:
        return self.name.partition("@")[2]

    def name_with(self, ending: str) -> str:
        """Such as pinball_diff@0.9."""
        stem, at, argument = self.name.partition("@")
        return f"{stem}{ending}{at}{argument}"

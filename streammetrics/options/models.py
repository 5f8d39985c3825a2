"""What is scored: each model with its truth and its baseline, and the inputs that it gives for each row."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


@dataclass(frozen=True)
class Forecast:
    """The columns of one model's predictions. It has at most one of quantiles, sd and samples."""

    point: str
    quantiles: tuple[tuple[float, str], ...] = ()  # by ascending level
    sd: str | None = None
    samples: str | None = None
    optional: frozenset[str] = frozenset()  # columns that the input need not have

    @property
    def spread(self) -> list[str]:
        """The columns beyond the point forecast's."""
        return [*(column for _, column in self.quantiles), *filter(None, [self.sd, self.samples])]


@dataclass(frozen=True)
class Model:
    number: int  # its place in a state
    truth: str
    forecast: Forecast
    rival: Forecast | None = None  # the baseline's

    @property
    def name(self) -> str:
        return self.forecast.point

    @property
    def baseline(self) -> str | None:
        return self.rival.point if self.rival else None


class Role(StrEnum):
    COLUMN = "column"
    SCALE = "scale"  # of the row's series, from its history: "absolute" or "squared"
    LEVEL = "level"  # of the row's own quantile
    PREDICTION = "prediction"
    ROUNDING = "rounding"  # how far the error may be off because the truth and prediction are stored as floats
    LOSS = "loss"  # by the user's formula of that name
    QUANTILE = "quantile"  # at that level
    CRPS = "crps"
    SD = "sd"
    CROSSED = "crossed"  # 1 where a quantile lies above one of a higher level


# These are the same for a model and for its baseline.
_OF_THE_ROW = frozenset({Role.COLUMN, Role.SCALE, Role.LEVEL})


@dataclass(frozen=True)
class Input:
    """A number in each row that some term needs, beyond the weight, the truth and the prediction."""

    role: Role
    detail: str | float = ""
    of_baseline: bool = False

    def for_baseline(self) -> Self:
        return self if self.role in _OF_THE_ROW else replace(self, of_baseline=True)


def central_levels(percent: float) -> tuple[float, float]:
    """The ends of a central interval. They are rounded, so that 80% gives the very 0.1 that a user writes."""
    return round((100 - percent) / 200, 12), round((100 + percent) / 200, 12)

"""What every form of forecast can give."""

from collections.abc import Callable

import numpy as np

from streammetrics.kernels.compiling import Floats
from streammetrics.sources.batch import Batch
from streammetrics.sources.numbers import INFINITE

Numbers = Callable[[str], Floats]  # a batch's column, by name


class Point:
    """A forecast that is sure of one value. The other forms replace what they know better."""

    def __init__(self, y: Floats, p: Floats) -> None:
        self.y = y
        self.p = p  # NaN where any part of the forecast is missing

    def quantile(self, level: float) -> Floats:
        return self.p

    def crps(self) -> Floats:
        return abs(self.p - self.y)

    def sd(self) -> Floats:
        return np.zeros(len(self.p))

    def crossed(self) -> Floats:
        return np.zeros(len(self.p))


def refuse_infinite(batch: Batch, column: str, values: Floats) -> None:
    if (infinite := np.isinf(values)).any():
        raise batch.fault(int(infinite.argmax()), column, INFINITE)

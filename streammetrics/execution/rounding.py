"""How far each error may be off, because its truth and prediction are stored as floats."""

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Floats, OutFloats, inner, kernel

# The most by which storing a number in these types changes it, as a share of its size.
_SHARES: dict[pl.DataType | None, float] = {pl.Float32(): 2.0**-24, pl.Float16(): 2.0**-11}
_FLOAT64_SHARE = 2.0**-53


def rounding_of(y: Floats, p: Floats, y_type: pl.DataType | None, p_type: pl.DataType | None) -> Floats:
    out = np.empty(len(y))
    _fill(y, p, _SHARES.get(y_type, _FLOAT64_SHARE), _SHARES.get(p_type, _FLOAT64_SHARE), out)
    return out


@kernel
def _fill(y: Floats, p: Floats, y_share: float, p_share: float, out: OutFloats) -> None:
    for i in range(len(out)):
        out[i] = _rounding(y[i], y_share) + _rounding(p[i], p_share)


@inner
def _rounding(value: float, share: float) -> float:
    """None for a whole number, if its type holds all of that size."""
    most = abs(value) * share
    return 0.0 if (most < 1) & (np.floor(value) == value) else most

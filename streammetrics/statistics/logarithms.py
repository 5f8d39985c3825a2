"""Logarithms of ratios, written so that a loop over them vectorises."""

import math

from streammetrics.kernels.compiling import fusing, inner
from streammetrics.kernels.intrinsics import bits_of, float_from


@inner
def log_of_any(top: float, bottom: float) -> float:
    """ln(top / bottom) for any positive floats. `log_ratio` fails on those at either end of the range."""
    (top, top_lift), (bottom, bottom_lift) = _lifted(top), _lifted(bottom)
    return log_ratio(top, bottom, top - bottom) + (bottom_lift - top_lift)


@inner
def _lifted(value: float) -> tuple[float, float]:
    """The value times a factor that takes it away from the ends, and the factor's logarithm."""
    if value < 1e-290:
        return value * 2.0**64, 64 * math.log(2.0)
    if value > 1e290:
        return value * 2.0**-64, -64 * math.log(2.0)
    return value, 0.0


@fusing
def log_ratio(top: float, bottom: float, difference: float) -> float:
    """ln(top / bottom), given their exact difference. Free of branches and calls, so it vectorises.

    With top / bottom = 2^k (1 + s) / (1 - s), it is k ln 2 + 2 atanh(s). The gap between the bit
    patterns gives a k for which |s| < 0.2, where ten terms of the series reach 5e-16.
    """
    shift = (bits_of(top) - bits_of(bottom) + (1 << 51)) & -(1 << 52)
    scaled = float_from(bits_of(top) - shift)
    s = (difference if shift == 0 else scaled - bottom) / (scaled + bottom)
    t = s * s
    u = t * t
    even = 2 + u * (2 / 5 + u * (2 / 9 + u * (2 / 13 + u * (2 / 17))))
    odd = 2 / 3 + u * (2 / 7 + u * (2 / 11 + u * (2 / 15 + u * (2 / 19))))
    # Adding k to the bits of 1.5 * 2^52 converts it to a float without a scalar instruction.
    k = float_from(bits_of(1.5 * 2.0**52) + (shift >> 52)) - 1.5 * 2.0**52
    return float(k * math.log(2.0) + s * (even + t * odd))

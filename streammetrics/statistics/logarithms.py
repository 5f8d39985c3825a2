"""Logarithms of ratios, and exponentials, written so that a loop over them vectorises."""

import math

import numpy as np

from streammetrics.kernels.compiling import fusing, inner
from streammetrics.kernels.intrinsics import bits_of, float_from

_BIAS, _BIAS_IN_PLACE = 2048, -(1 << 63)  # the second is the first in a float's exponent, as a signed word
_LOG_2_HIGH = 0.693359375  # has so few bits that its multiples are exact
_LOG_2_LOW = -2.1219444005469058277e-4
_SERIES = tuple(1 / math.factorial(n) for n in range(2, 14))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in a float's low bits


@inner
def log_of_any(top: float, bottom: float) -> float:
    """ln(top / bottom) for any positive floats. `log_ratio` fails on those at either end of the range."""
    (top, top_lift), (bottom, bottom_lift) = _lifted(top), _lifted(bottom)
    return log_ratio(top, bottom, log_argument(top, bottom, top - bottom)) + (bottom_lift - top_lift)


@inner
def _lifted(value: float) -> tuple[float, float]:
    """The value times a factor that takes it away from the ends, and the factor's logarithm."""
    if value < 1e-290:
        return value * 2.0**64, 64 * math.log(2.0)
    if value > 1e290:
        return value * 2.0**-64, -64 * math.log(2.0)
    return value, 0.0


@inner
def log_argument(top: float, bottom: float, difference: float) -> float:
    """The s for which top / bottom = 2^k (1 + s) / (1 - s), given their exact difference. It lies within ±0.2."""
    biased = _biased_doublings(top, bottom)
    scaled = float_from(bits_of(top) - (np.int64(biased << np.uint64(52)) - _BIAS_IN_PLACE))
    return float((difference if biased == _BIAS else scaled - bottom) / (scaled + bottom))


@fusing
def log_ratio(top: float, bottom: float, s: float) -> float:
    """ln(top / bottom) is k ln 2 + 2 atanh(s), where s is `log_argument`. Ten terms of the series reach 5e-16."""
    t = s * s
    u = t * t
    low = (2 + t * (2 / 3)) + u * (2 / 5 + t * (2 / 7))
    high = (2 / 9 + t * (2 / 11)) + u * ((2 / 13 + t * (2 / 15)) + u * (2 / 17 + t * (2 / 19)))
    # In the low bits of 2^52, a whole number becomes a float without a scalar instruction.
    k = float_from(bits_of(2.0**52) | np.int64(_biased_doublings(top, bottom))) - (2.0**52 + _BIAS)
    return float(k * math.log(2.0) + s * (low + u * u * high))


@inner
def _biased_doublings(top: float, bottom: float) -> np.uint64:
    """k, from the gap between the bit patterns. With its bias it needs no signed shift, which vectors lack."""
    return np.uint64(bits_of(top) - bits_of(bottom) + (1 << 51) + _BIAS_IN_PLACE) >> np.uint64(52)


@inner
def exp(x: float) -> float:
    one_half, other_half, excess = _exponential(x)
    return (1 + excess) * one_half * other_half


@inner
def expm1(x: float) -> float:
    one_half, other_half, excess = _exponential(x)
    return (one_half * other_half - 1) + one_half * other_half * excess


@fusing
def _exponential(x: float) -> tuple[float, float, float]:
    """e^x is 2^k e^r, with |r| < 0.35. Returns two factors of 2^k, which may itself be out of range, and e^r - 1."""
    x = -750.0 if x < -750 else 750.0 if x > 750 else x
    k = (x * (1 / math.log(2.0)) + _ROUNDER) - _ROUNDER
    r = (x - k * _LOG_2_HIGH) - k * _LOG_2_LOW
    even = odd = 0.0  # two chains of products, which can be worked on at once
    for n in range(len(_SERIES) - 2, -1, -2):
        even, odd = even * (r * r) + _SERIES[n], odd * (r * r) + _SERIES[n + 1]
    half = (k / 2 + _ROUNDER) - _ROUNDER
    return _two_to_the(half), _two_to_the(k - half), r + r * r * (even + r * odd)


@inner
def _two_to_the(whole: float) -> float:
    return float(float_from(bits_of(whole + (_ROUNDER + 1023)) << 52))

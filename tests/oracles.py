"""Every metric, worked out without the package: in exact arithmetic, and by scikit-learn or NumPy."""

import functools
import itertools
import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from sklearn import metrics as sk

BOUND = 1e-12


def ln(value):
    with localcontext(prec=150):
        return Fraction((Decimal(value.numerator) / Decimal(value.denominator)).ln())


class Exact:
    """Rows as fractions. Each method gives a value and the scale that its error is judged against."""

    def __init__(self, y, p, w, b):
        self.rows = [tuple(map(Fraction, row)) for row in zip(y, p, w, b, strict=True) if row[2] > 0]
        self.weight = sum(w for _, _, w, _ in self.rows)

    def average(self, loss):
        return sum(w * loss(y, p, b) for y, p, w, b in self.rows) / self.weight

    def mean(self, loss):
        return self.average(loss), self.average(lambda *row: abs(loss(*row)))

    def covariance(self, one, other):
        return self.average(lambda *row: one(*row) * other(*row)) - self.average(one) * self.average(other)

    def variance(self, value):
        return self.covariance(value, value)


def truth(y, p, b):
    return y


def prediction(y, p, b):
    return p


def error(y, p, b):
    return p - y


def absolute(y, p, b):
    return abs(p - y)


def squared(y, p, b):
    return (p - y) ** 2


def squared_log(y, p, b):
    return ln((1 + p) / (1 + y)) ** 2


def size(value):
    return value, abs(value)


def score(value):
    return value, max(1, abs(value))


def r2(x):
    return 1 - x.average(squared) / x.variance(truth)


def difference(x, loss):
    model, baseline = x.average(loss), x.average(lambda y, p, b: loss(y, b, b))
    return model - baseline, model + baseline


def pearson(x):
    joint = x.covariance(truth, prediction)
    return score(math.copysign(math.sqrt(joint**2 / x.variance(truth) / x.variance(prediction)), joint))


def root_difference(x, loss):
    model, baseline = math.sqrt(x.average(loss)), math.sqrt(x.average(lambda y, p, b: loss(y, b, b)))
    return model - baseline, model + baseline


def ccc(x):
    apart = x.variance(truth) + x.variance(prediction) + x.average(error) ** 2
    return score(2 * x.covariance(truth, prediction) / apart)


def kge(x):
    spread, mean = math.sqrt(x.variance(prediction) / x.variance(truth)), x.average(prediction) / x.average(truth)
    return score(1 - math.hypot(pearson(x)[0] - 1, spread - 1, mean - 1))


def d2_absolute_error(x):
    ordered = sorted((y, w) for y, _, w, _ in x.rows)
    reached = itertools.accumulate(w for _, w in ordered)
    median = next(y for (y, _), weight in zip(ordered, reached, strict=True) if 2 * weight >= x.weight)
    return score(1 - x.average(absolute) / x.average(lambda y, p, b: abs(y - median)))


def nrmse(x):
    mean, magnitude = x.mean(truth)
    value = math.sqrt(x.average(squared)) / abs(mean)
    return value, value * magnitude / abs(mean)


EXACT = {
    "ssr": lambda x: size(x.average(squared) * x.weight),
    "mse": lambda x: x.mean(squared),
    "rmse": lambda x: size(math.sqrt(x.average(squared))),
    "mae": lambda x: x.mean(absolute),
    "bias": lambda x: x.mean(error),
    "r2": lambda x: score(r2(x)),
    "mape": lambda x: x.mean(lambda y, p, b: abs((p - y) / y)),
    "mape_nonzero": lambda x: size(
        x.average(lambda y, p, b: abs((p - y) / y) if y else 0) / x.average(lambda y, p, b: y != 0)
    ),
    "msle": lambda x: size(x.average(squared_log)),
    "rmsle": lambda x: size(math.sqrt(x.average(squared_log))),
    "wape": lambda x: size(x.average(absolute) / x.average(lambda y, p, b: abs(y))),
    "smape": lambda x: x.mean(lambda y, p, b: 2 * abs(p - y) / (abs(y) + abs(p)) if y or p else 0),
    "max_error": lambda x: size(max(abs(p - y) for y, p, _, _ in x.rows)),
    "explained_variance": lambda x: score(1 - x.variance(error) / x.variance(truth)),
    "pinball@0.9": lambda x: x.mean(lambda y, p, b: (y - p) * (Fraction(0.9) - (y < p))),
    "nrmse": nrmse,
    "adjusted_r2@5": lambda x: score(1 - (1 - r2(x)) * (len(x.rows) - 1) / (len(x.rows) - 6)),
    "pearson": pearson,
    "huber@1": lambda x: x.mean(lambda y, p, b: (p - y) ** 2 / 2 if abs(p - y) <= 1 else abs(p - y) - Fraction(1, 2)),
    "within@5": lambda x: x.mean(lambda y, p, b: abs(p - y) <= 5),
    "within@10%": lambda x: x.mean(lambda y, p, b: abs(p - y) <= abs(y) / 10),
    "skill": lambda x: score(1 - x.average(squared) / x.average(lambda y, p, b: (b - y) ** 2)),
    "relative_mae": lambda x: size(x.average(absolute) / x.average(lambda y, p, b: abs(b - y))),
    "mse_diff": lambda x: difference(x, squared),
    "mae_diff": lambda x: difference(x, absolute),
    "rmse_diff": lambda x: root_difference(x, squared),
    "rmsle_diff": lambda x: root_difference(x, squared_log),
    "bias_diff": lambda x: (x.average(lambda y, p, b: p - b), x.average(lambda y, p, b: abs(p - y) + abs(b - y))),
    "mape_diff": lambda x: difference(x, lambda y, p, b: abs((p - y) / y)),
    "wape_diff": lambda x: tuple(value / x.average(lambda y, p, b: abs(y)) for value in difference(x, absolute)),
    "pinball_diff@0.9": lambda x: difference(x, lambda y, p, b: (y - p) * (Fraction(0.9) - (y < p))),
    "within_diff@5": lambda x: difference(x, lambda y, p, b: abs(p - y) <= 5),
    "ccc": ccc,
    "kge": kge,
    "d2_absolute_error": d2_absolute_error,
    "mean@covered": lambda x: x.mean(lambda y, p, b: p >= y),
}

SCIKIT_LEARN = {
    "mse": sk.mean_squared_error,
    "rmse": sk.root_mean_squared_error,
    "mae": sk.mean_absolute_error,
    "r2": sk.r2_score,
    "mape": sk.mean_absolute_percentage_error,
    "msle": sk.mean_squared_log_error,
    "rmsle": sk.root_mean_squared_log_error,
    "explained_variance": sk.explained_variance_score,
    "max_error": lambda y, p, sample_weight: sk.max_error(y, p),
    "pinball@0.9": lambda *rows, **weights: sk.mean_pinball_loss(*rows, alpha=0.9, **weights),
    "poisson_deviance": sk.mean_poisson_deviance,
    "gamma_deviance": sk.mean_gamma_deviance,
    "d2_absolute_error": sk.d2_absolute_error_score,
    "median_ae": sk.median_absolute_error,
    **{f"d2_tweedie@{power}": functools.partial(sk.d2_tweedie_score, power=power) for power in (-1, 0, 1, 1.5, 2, 3)},
    **{
        f"tweedie@{power}": lambda *rows, power=power, **weights: sk.mean_tweedie_deviance(
            *rows, power=power, **weights
        )
        for power in (-1, 0, 1, 1.5, 2, 3)
    },
}

QUANTILES = {"median_ae": 0.5, **{f"quantile_ae@{level}": level for level in (0, 0.1, 0.95, 1)}}


def _scaled(rows, power):
    return np.average(abs(rows["p"] - rows["y"]) ** power / rows[f"scale_{power}"])


# Each takes a pandas frame: of rows with their scales, or with a group's value for each model.
BACKTESTS = {
    "mase": lambda rows: _scaled(rows, 1),
    "msse": lambda rows: _scaled(rows, 2),
    "rmsse": lambda rows: _scaled(rows, 2) ** 0.5,
    "rank@mae": lambda values: values.rank(axis=1).mean(),
    "win_rate@mae": lambda values: (
        values.apply(
            lambda own: sum((own < values[name]) + (own == values[name]) / 2 for name in values if name != own.name)
        ).mean()
        / (values.shape[1] - 1)
    ),
}


def _pinball(y, quantile, level):
    return (y - quantile) * (level - (y < quantile))


def _wis(y, forecast):
    return 2 * np.mean([_pinball(y, values, level) for level, values in forecast.items()], axis=0)


# Each row's score, from its truth and its forecast: quantiles by level, or a SciPy distribution.
FORECASTS = {
    "crps": _wis,
    "wis": _wis,
    "scaled_crps": _wis,  # over the mean of |y|
    "coverage@80%": lambda y, q: (q[0.1] <= y) & (y <= q[0.9]),
    "width@80%": lambda y, q: q[0.9] - q[0.1],
    "winkler@80%": lambda y, q: q[0.9] - q[0.1] + 10 * ((q[0.1] - y) * (y < q[0.1]) + (y - q[0.9]) * (y > q[0.9])),
    "pinball@0.9": lambda y, q: _pinball(y, q[0.9], 0.9),
    "calibration@0.9": lambda y, q: y <= q[0.9],
    "nll": lambda y, distribution: -distribution.logpdf(y),
}


def quantile(y, p, level, weights=None):
    return np.quantile(abs(p - y), level, weights=weights, method="linear" if weights is None else "inverted_cdf")


def assert_same_rows(actual, expected, bound=1e-11):
    """Two results hold the same keys and counts, and metrics that differ only by rounding."""
    actual, expected = actual.to_dicts(), expected.to_dicts()
    assert len(actual) == len(expected)
    for mine, theirs in zip(actual, expected, strict=True):
        assert mine == {
            name: pytest.approx(value, rel=bound, abs=bound) if isinstance(value, float) else value
            for name, value in theirs.items()
        }

"""Every metric: its name, formula, advice, and how it is finished from the statistics.

In the formulas e = prediction - truth, y is the truth, p the prediction, b the baseline's
prediction, w the weight, and mean() is weighted.
"""

import difflib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streammetrics.errors import OptionError
from streammetrics.metrics.calculation import Calculation, Quantile, Ratio, Undefined, any_row, no, of_ratio
from streammetrics.statistics import terms as t

DEFAULTS = ("ssr", "mse", "rmse", "mae", "bias", "r2", "mape", "msle")
ALSO_IN_DEFAULT_STATE = ("rmsle", "mape_nonzero", "wape", "nrmse")
AGAINST_BASELINE = ("skill", "relative_mae", "mse_diff", "mae_diff")

TRUTH, SQUARED, PERCENT, NONE = "the truth's", "the truth's, squared", "percentage", "none"
LOWER, HIGHER = "lower", "higher"
SIGNED, SHARE = (-np.inf, np.inf), (0.0, 1.0)


@dataclass(frozen=True)
class Parameter:
    symbol: str
    example: str
    rule: str
    allows: Callable[[float], bool] | None  # None for a column's name


@dataclass(frozen=True)
class Entry:
    stem: str
    formula: str
    unit: str
    better: str
    advice: str
    calculation: Calculation | Callable[[Any], Calculation]
    parameter: Parameter | None = None

    @property
    def name(self) -> str:
        return f"{self.stem}@{self.parameter.symbol}" if self.parameter else self.stem

    @property
    def example(self) -> str:
        return f"{self.stem}@{self.parameter.example}" if self.parameter else self.stem


ZERO_TRUTH = any_row(t.zero_truths, "a truth is zero", "wape or mape_nonzero")
LOG_DOMAIN = any_row(t.outside_log_domain, "a truth or prediction is -1 or less", "smape or wape")
CONSTANT_TRUTH = no("truth_spread", "the truth is constant", "rmse or mae")
NO_BASELINE = no(t.shared_weight, "no row has a baseline")
PERFECT_BASELINE = no(t.baseline_absolute_error, "the baseline has no error", "mae_diff")
# A mean is known only to within rounding of the magnitudes that it came from.
ZERO_MEAN = Undefined(
    ("truth_mean", t.absolute_truth, t.weight),
    lambda mean, size, weight: abs(mean) <= 2.0**-50 * size / weight,
    "the mean truth is zero",
    "wape or rmse",
)


def _tweedie(power: float) -> Calculation:
    if power == 0:
        return of_ratio(Ratio(t.squared_error))
    truth = "" if power < 0 else ", or a truth is negative" if power < 2 else ", or a truth is not"
    outside = any_row(t.outside_deviance_domain.at(power), f"a prediction is not positive{truth}", "mse or mae")
    return of_ratio(Ratio(t.deviance(power)), outside)


def _adjusted_r2(features: float) -> Calculation:
    too_few = Undefined(
        (t.weighted_rows,), lambda n: n <= features + 1, "there are no more rows than features + 1", "r2"
    )
    return Calculation(
        (t.squared_error, "truth_spread", t.weighted_rows),
        lambda ssr, spread, n: 1 - ssr / spread * (n - 1) / (n - features - 1),
        (too_few, CONSTANT_TRUTH),
    )


def _quantile(level: float) -> Calculation:
    return Calculation((Quantile(level),), np.positive)


def _column_mean(column: str) -> Calculation:
    ratio = Ratio(t.column_sum.of(column), t.column_weight.of(column), bounds=SIGNED, rows=t.column_rows.of(column))
    return of_ratio(ratio, no(ratio.bottom, "the column has no value in any scored row"))


# fmt: off
CATALOGUE = (
    Entry("ssr", "sum(w e²)", SQUARED, LOWER,
          "The total that least squares minimises. It grows with the row count, so compare it only on the same rows.",
          Calculation((t.squared_error,), np.positive)),
    Entry("mse", "mean(e²)", SQUARED, LOWER,
          "Use when large errors cost far more than small ones. A few outliers can dominate it.",
          of_ratio(Ratio(t.squared_error))),
    Entry("rmse", "sqrt(mse)", TRUTH, LOWER,
          "mse in the truth's own unit. Far above mae, it points to outliers.",
          of_ratio(Ratio(t.squared_error, then=np.sqrt))),
    Entry("mae", "mean(|e|)", TRUTH, LOWER,
          "The typical error, where cost grows in step with it. "
          "It rewards the median, so avoid it for mostly-zero truths.",
          of_ratio(Ratio(t.absolute_error))),
    Entry("bias", "mean(e)", TRUTH, "nearer zero",
          "Positive when the model over-predicts. Errors cancel in it, so never use it alone.",
          of_ratio(Ratio(t.error, bounds=SIGNED))),
    Entry("r2", "1 - ssr / sum(w (y - mean(y))²)", NONE, HIGHER,
          "Negative when worse than predicting the mean. "
          "It depends on the truth's spread, so avoid comparing it across data sets.",
          Calculation((t.squared_error, "truth_spread"), lambda ssr, spread: 1 - ssr / spread, (CONSTANT_TRUTH,))),
    Entry("mape", "mean(|e / y|)", PERCENT, LOWER,
          "Easy to explain and free of scale. Avoid it when truths come near zero; it favours under-prediction.",
          of_ratio(Ratio(t.relative_error), ZERO_TRUTH)),
    Entry("mape_nonzero", "mean(|e / y|) over rows with y ≠ 0", PERCENT, LOWER,
          "mape for data with a few zeros. It ignores every error on a zero truth, so avoid it where zeros are common.",
          of_ratio(Ratio(t.relative_error, t.nonzero_weight), no(t.nonzero_weight, "every truth is zero", "mae"))),
    Entry("msle", "mean((ln(1 + p) - ln(1 + y))²)", NONE, LOWER,
          "Use for counts and prices that span orders of magnitude. "
          "Avoid it for values far below 1, where it is just mse.",
          of_ratio(Ratio(t.squared_log_error), LOG_DOMAIN)),
    Entry("rmsle", "sqrt(msle)", NONE, LOWER,
          "Roughly the typical relative error, when small. It punishes under-prediction more than over-prediction.",
          of_ratio(Ratio(t.squared_log_error, then=np.sqrt), LOG_DOMAIN)),
    Entry("wape", "sum(w |e|) / sum(w |y|)", PERCENT, LOWER,
          "A percentage that survives zeros, as in demand forecasts. Large truths dominate it.",
          of_ratio(Ratio(t.absolute_error, t.absolute_truth), no(t.absolute_truth, "every truth is zero", "mae"))),
    Entry("smape", "mean(2 |e| / (|y| + |p|)), with 0/0 as 0", PERCENT, LOWER,
          "Bounded at 200%. Avoid it where zeros are common: any miss on a zero scores the maximum.",
          of_ratio(Ratio(t.symmetric_error, bounds=(0.0, 2.0)))),
    Entry("max_error", "max(|e|)", TRUTH, LOWER,
          "Use for hard tolerances. One row decides it, and it grows with the row count.",
          Calculation((t.worst_error,), np.positive)),
    Entry("explained_variance", "1 - var(e) / var(y)", NONE, HIGHER,
          "What r2 would be with the bias removed. Avoid it alone: it forgives any constant offset.",
          Calculation(("joint_spread", "prediction_spread", "truth_spread"),
                      lambda joint, own, truth: np.minimum((2 * joint - own) / truth, 1), (CONSTANT_TRUTH,))),
    Entry("pinball", "mean(max(-α e, (1 - α) e))", TRUTH, LOWER,
          "Scores a forecast of the α quantile. Avoid comparing it across different α.",
          lambda alpha: of_ratio(Ratio(t.pinball.at(alpha))),
          Parameter("α", "0.9", "between 0 and 1", lambda alpha: 0 <= alpha <= 1)),
    Entry("tweedie", "mean Tweedie deviance of that power", "the truth's, to 2 - power", LOWER,
          "Powers between 1 and 2 suit amounts with many zeros, such as claims. Avoid comparing it across powers.",
          _tweedie, Parameter("power", "1.5", "at most 0, or at least 1", lambda power: not 0 < power < 1)),
    Entry("poisson_deviance", "mean(2 (y ln(y / p) + e))", TRUTH, LOWER,
          "Use for counts. Avoid it if the model can predict zero.",
          _tweedie(1.0)),
    Entry("gamma_deviance", "mean(2 (ln(p / y) + y / p - 1))", NONE, LOWER,
          "Use for positive amounts whose error grows with their size. Avoid it if truths can be zero.",
          _tweedie(2.0)),
    Entry("nrmse", "rmse / |mean(y)|", PERCENT, LOWER,
          "Compares series of different scales. Avoid it when the truth changes sign or its zero is arbitrary.",
          Calculation((t.squared_error, t.weight, "truth_mean"),
                      lambda ssr, weight, mean: np.sqrt(ssr / weight) / abs(mean), (ZERO_MEAN,))),
    Entry("adjusted_r2", "1 - (1 - r2) (n - 1) / (n - k - 1)", NONE, HIGHER,
          "Charges for k features, on the rows that a model was fitted to. On held-out rows use r2.",
          _adjusted_r2, Parameter("k", "5", "a whole number, 0 or more", lambda k: k >= 0 and k.is_integer())),
    Entry("pearson", "cov(y, p) / sqrt(var(y) var(p))", NONE, HIGHER,
          "Whether predictions move with the truth. Avoid it alone: it ignores offset and scale.",
          Calculation(("joint_spread", "prediction_spread", "truth_spread"),
                      lambda joint, own, truth: np.clip(joint / np.sqrt(own) / np.sqrt(truth), -1, 1),
                      (CONSTANT_TRUTH, no("prediction_spread", "the prediction is constant", "r2")))),
    Entry("huber", "mean(e² / 2 if |e| ≤ δ, else δ (|e| - δ / 2))", SQUARED, LOWER,
          "Like mse for small errors and mae for large ones. Avoid it unless a δ suggests itself.",
          lambda delta: of_ratio(Ratio(t.huber.at(delta))),
          Parameter("δ", "1", "above 0", lambda delta: delta > 0)),
    Entry("within", "share of rows with |e| ≤ x", PERCENT, HIGHER,
          "Use for a tolerance in the truth's unit. It is blind to how far the misses go.",
          lambda x: of_ratio(Ratio(t.within.at(x), bounds=SHARE)),
          Parameter("x", "5", "0 or more", lambda x: x >= 0)),
    Entry("within", "share of rows with |e| ≤ x% of |y|", PERCENT, HIGHER,
          "Use for a relative tolerance. A zero truth counts only if predicted exactly.",
          lambda x: of_ratio(Ratio(t.within_percent.at(x), bounds=SHARE)),
          Parameter("x%", "10%", "0% or more", lambda x: x >= 0)),
    Entry("median_ae", "median of |e|, within 0.5%", TRUTH, LOWER,
          "The typical error, whatever the outliers. Avoid it alone: it ignores the worse half.",
          _quantile(0.5)),
    Entry("quantile_ae", "q quantile of |e|, within 0.5%", TRUTH, LOWER,
          "Use for promises such as '95% of errors are below this'. High quantiles need many rows.",
          _quantile, Parameter("q", "0.95", "between 0 and 1", lambda q: 0 <= q <= 1)),
    Entry("skill", "1 - ssr / ssr(b), on rows that have both", NONE, HIGHER,
          "The share of the baseline's squared error that the model removes. Outliers can dominate it.",
          of_ratio(Ratio(t.squared_difference, t.baseline_squared_error, lambda change: 0.0 - change, (-1.0, np.inf),
                         t.shared_rows),
                   NO_BASELINE, PERFECT_BASELINE)),
    Entry("relative_mae", "mae / mae(b), on rows that have both", NONE, LOWER,
          "Below 1 beats the baseline. With a naive forecast as the baseline, it is the out-of-sample scaled error.",
          of_ratio(Ratio(t.shared_absolute_error, t.baseline_absolute_error, rows=t.shared_rows),
                   NO_BASELINE, PERFECT_BASELINE)),
    Entry("mse_diff", "mse - mse(b), on rows that have both", SQUARED, LOWER,
          "Negative beats the baseline. With heavy-tailed errors prefer mae_diff.",
          of_ratio(Ratio(t.squared_difference, t.shared_weight, bounds=SIGNED, rows=t.shared_rows), NO_BASELINE)),
    Entry("mae_diff", "mae - mae(b), on rows that have both", TRUTH, LOWER,
          "Negative beats the baseline. With an interval, it is the test on which to gate a release.",
          of_ratio(Ratio(t.absolute_difference, t.shared_weight, bounds=SIGNED, rows=t.shared_rows), NO_BASELINE)),
    Entry("mean", "mean(column), over scored rows that have it", "the column's", "depends on the column",
          "With derive, any loss that can be written for one row. True and false count as 1 and 0.",
          _column_mean, Parameter("column", "covered", "a column's name", None)),
)
# fmt: on

# What scikit-learn and others call them.
_OTHER_NAMES = {
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_percentage_error": "mape",
    "mean_squared_log_error": "msle",
    "root_mean_squared_log_error": "rmsle",
    "median_absolute_error": "median_ae",
    "medae": "median_ae",
    "mean_pinball_loss": "pinball@0.9",
    "mean_tweedie_deviance": "tweedie@1.5",
    "mean_error": "bias",
    "r2_score": "r2",
    "r_squared": "r2",
    "sse": "ssr",
    "rss": "ssr",
    "mase": "relative_mae",
    "wmape": "wape",
    "correlation": "pearson",
}


@dataclass(frozen=True)
class Metric:
    name: str  # as requested
    entry: Entry
    calculation: Calculation

    @property
    def percent(self) -> bool:
        return self.entry.unit == PERCENT

    @property
    def approximate(self) -> bool:
        return any(isinstance(item, Quantile) for item in self.calculation.inputs)


def entries_named(name: str) -> list[Entry]:
    stem = name.partition("@")[0]
    if entries := [entry for entry in CATALOGUE if entry.stem == stem]:
        return entries
    known = _OTHER_NAMES | {entry.stem: entry.example for entry in reversed(CATALOGUE)}
    nearest = difflib.get_close_matches(stem.lower(), known, n=1)
    hint = f" Did you mean {known[nearest[0]]!r}?" if nearest else ""
    raise OptionError(f"There is no metric {name!r}.{hint} 'streammetrics metrics' lists them all.")


@functools.lru_cache(maxsize=1024)
def metric(name: str) -> Metric:
    _, at, argument = name.partition("@")
    entry = entries_named(name)[-1 if argument.endswith("%") else 0]
    if isinstance(entry.calculation, Calculation):
        if at:
            raise OptionError(f"The metric {entry.stem} takes no parameter, so {name!r} is not one.")
        return Metric(name, entry, entry.calculation)
    parameter = entry.parameter
    assert parameter
    if parameter.allows is None and argument:
        return Metric(name, entry, entry.calculation(argument))
    try:
        number = float(argument.removesuffix("%") if parameter.symbol.endswith("%") else argument)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and parameter.allows and parameter.allows(number)):
        raise OptionError(f"In the metric {name!r}, what follows @ must be {parameter.rule}, as in {entry.example}.")
    return Metric(name, entry, entry.calculation(number))

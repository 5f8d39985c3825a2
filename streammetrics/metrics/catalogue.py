"""Every metric: its name, formula, advice, and how it is finished from the statistics.

In the formulas e = prediction - truth, y is the truth, p the prediction, b the baseline's
prediction, w the weight, and mean() is weighted.
"""

import numpy as np

from streammetrics.metrics import ranking
from streammetrics.metrics.calculation import (
    NEGATED,
    ROOT,
    SAME,
    SHARE,
    SIGNED,
    TOLERANCE,
    Calculation,
    Extract,
    Flags,
    Link,
    Ratio,
    Undefined,
    Values,
    any_row,
    no,
    of_ratio,
)
from streammetrics.metrics.definition import (
    HIGHER,
    LOWER,
    NEARER_ZERO,
    NONE,
    PERCENT,
    SQUARED,
    TRUTH,
    Definition,
    Parameter,
)
from streammetrics.metrics.differences import NO_BASELINE
from streammetrics.options.models import Input, Role
from streammetrics.statistics import forecast_terms as f
from streammetrics.statistics import layout, moments
from streammetrics.statistics import terms as t
from streammetrics.statistics.pairing import difference, of_baseline, shared
from streammetrics.statistics.term import Term

DEFAULTS = ("ssr", "mse", "rmse", "mae", "bias", "r2", "mape", "msle")
ALSO_IN_DEFAULT_STATE = ("rmsle", "mape_nonzero", "wape", "nrmse")
AGAINST_BASELINE = ("skill", "relative_mae", "mse_diff", "mae_diff")
ALSO_AGAINST_BASELINE = ("rmse_diff", "wape_diff")


def _moment(statistic: str, offset: int) -> Extract:
    return Extract(statistic, lambda held, weighted: held.moment(offset))


TRUTH_MEAN = _moment(layout.TRUTH_MOMENTS, moments.TRUTH_MEAN)
TRUTH_SPREAD = _moment(layout.TRUTH_MOMENTS, moments.TRUTH_SPREAD)
PREDICTION_SPREAD = _moment(layout.JOINT_MOMENTS, moments.PREDICTION_SPREAD)
JOINT_SPREAD = _moment(layout.JOINT_MOMENTS, moments.JOINT_SPREAD)
SPREADS = (JOINT_SPREAD, PREDICTION_SPREAD, TRUTH_SPREAD)
TRUTH_DEVIATIONS = Extract(layout.TRUTH_SKETCH, lambda sketch, weighted: sketch.deviations())
TRUTH_BLUR = Extract(layout.TRUTH_SKETCH, lambda sketch, weighted: sketch.blur())

ZERO_TRUTH = any_row(t.zero_truths, "a truth is zero", "wape or mape_nonzero")
LOG_DOMAIN = any_row(t.outside_log_domain, "a truth or prediction is -1 or less", "smape or wape")
ALL_ZERO = no(t.absolute_truth, "every truth is zero", "mae")
ONE_ROW = Undefined((t.weighted_rows,), lambda rows: rows == 1, "there is only one row", "rmse or mae")
NO_SPREAD = (ONE_ROW, no(TRUTH_SPREAD, "the truth is constant", "rmse or mae"))
CONSTANT_PREDICTION = no(PREDICTION_SPREAD, "the prediction is constant", "r2")
PERFECT_BASELINE = no(of_baseline(t.absolute_error), "the baseline has no error", "mae_diff")
# A mean is known only to within rounding of the magnitudes that it came from.
ZERO_MEAN = Undefined(
    (TRUTH_MEAN, t.absolute_truth, t.weight),
    lambda mean, size, weight: abs(mean) <= 2.0**-50 * size / weight,
    "the mean truth is zero",
    "wape or rmse",
)
BLURRED = Undefined(
    (TRUTH_BLUR, TRUTH_DEVIATIONS),
    lambda blur, deviations: blur > TOLERANCE * deviations,
    "the truth varies too little here, beside the rest of the state, to be resolved to 0.5%",
    "r2",
)
POWER = Parameter("power", "1.5", "at most 0, or at least 1", lambda power: not 0 < power < 1)
ALPHA = Parameter("α", "0.9", "between 0 and 1", lambda alpha: 0 <= alpha <= 1)
CENTRAL = Parameter("x%", "80%", "a percentage from 1% up to 100%", lambda percent: 1 <= percent < 100)
RANKED = Parameter("metric", "mae", "a metric's name", None, is_metric=True)
R2 = Calculation((t.squared_error, TRUTH_SPREAD), lambda ssr, spread: 1 - ssr / spread, NO_SPREAD)


def _tweedie(power: float) -> Calculation:
    if power == 0:
        return of_ratio(Ratio(t.squared_error))
    truth = "" if power < 0 else ", or a truth is negative" if power < 2 else ", or a truth is not"
    rows = t.outside_deviance_domain.given(power, power=power)
    return of_ratio(Ratio(t.deviance(power)), any_row(rows, f"a prediction is not positive{truth}", "mse or mae"))


def _d2_tweedie(power: float) -> Calculation:
    """The deviance of always predicting the mean is 2 (sum(w φ(y)) - sum(w) φ(mean(y)))."""
    if power == 0:
        return R2

    def of_the_mean(potentials: Values, weight: Values, mean: Values) -> Values:
        if power in (1, 2):
            own = mean * np.log(mean) if power == 1 else -np.log(mean)
        else:
            own = mean ** (2 - power) / ((1 - power) * (2 - power))
        deviance: Values = 2 * (potentials - weight * own)
        return deviance

    def is_lost(potentials: Values, weight: Values, mean: Values) -> Flags:
        return of_the_mean(potentials, weight, mean) <= 1e-9 * abs(potentials)

    totals = (t.potential(power), t.weight, TRUTH_MEAN)
    cases = (
        Undefined((TRUTH_MEAN,), lambda mean: mean <= 0, "the mean truth is not positive", "r2"),
        Undefined(totals, is_lost, "the truth varies too little for its size", "r2"),
    )
    return Calculation(
        (t.deviance(power), *totals),
        lambda deviance, *rest: 1 - deviance / of_the_mean(*rest),
        (*_tweedie(power).undefined, *NO_SPREAD, *cases),
    )


def _adjusted_r2(features: float) -> Calculation:
    too_few = Undefined(
        (t.weighted_rows,), lambda n: n <= features + 1, "there are no more rows than features + 1", "r2"
    )
    return Calculation(
        (t.squared_error, TRUTH_SPREAD, t.weighted_rows),
        lambda ssr, spread, n: 1 - ssr / spread * (n - 1) / (n - features - 1),
        (too_few, *NO_SPREAD),
    )


def _pearson(joint: Values, own: Values, truth: Values) -> Values:
    return np.clip(joint / np.sqrt(own) / np.sqrt(truth), -1, 1)


def _ccc(joint: Values, own: Values, truth: Values, error: Values, weight: Values) -> Values:
    return np.clip(2 * joint / (own + truth + error * (error / weight)), -1, 1)


def _kge(joint: Values, own: Values, truth: Values, error: Values, weight: Values, mean: Values) -> Values:
    distances = [_pearson(joint, own, truth) - 1, np.sqrt(own / truth) - 1, error / weight / mean]
    kge: Values = 1 - np.linalg.norm(distances, axis=0)
    return kge


def _quantile(level: float) -> Calculation:
    quantile = Extract(layout.ERROR_SKETCH, lambda sketch, weighted: sketch.quantiles(level, weighted))
    return Calculation((quantile,), np.positive)


def _within(term: Term, tolerance: float) -> Calculation:
    return of_ratio(Ratio(term.given(tolerance, tolerance=tolerance, rounding=Input(Role.ROUNDING)), bounds=SHARE))


def _column_mean(column: str) -> Calculation:
    total, weight, rows = (
        term.given(column, value=Input(Role.COLUMN, column)) for term in (t.column_sum, t.column_weight, t.column_rows)
    )
    return of_ratio(
        Ratio(total, weight, bounds=SIGNED, rows=rows), no(weight, "the column has no value in any scored row")
    )


def _scaled(term: Term, kind: str, link: Link = SAME) -> Calculation:
    scale = Input(Role.SCALE, kind)
    cause = "a series has a constant history, or too little of it"
    unscaled = any_row(t.unscaled_rows.given(kind, scale=scale), cause, "`average` with `skip_undefined`")
    return of_ratio(Ratio(term.given(scale=scale), link=link), unscaled)


def own_loss(name: str) -> Definition:
    value = Input(Role.LOSS, name)
    failed = any_row(t.rows_without.given(f"loss:{name}", value=value), "its formula gives no finite value", "COALESCE")
    calculation = of_ratio(Ratio(t.column_sum.named("loss").given(name, value=value), bounds=SIGNED), failed)
    return Definition(
        name, f"mean({name}), by your formula", "the formula's", LOWER, "A loss of your own.", calculation
    )


# fmt: off
CATALOGUE = (
    Definition("ssr", "sum(w e²)", SQUARED, LOWER,
        "The total that least squares minimises. It grows with the row count, so compare it only on the same rows.",
        Calculation((t.squared_error,), np.positive)),
    Definition("mse", "mean(e²)", SQUARED, LOWER,
        "Use when large errors cost far more than small ones. A few outliers can dominate it.",
        of_ratio(Ratio(t.squared_error))),
    Definition("rmse", "sqrt(mse)", TRUTH, LOWER,
        "mse in the truth's own unit. Far above mae, it points to outliers.",
        of_ratio(Ratio(t.squared_error, link=ROOT))),
    Definition("mae", "mean(|e|)", TRUTH, LOWER,
        "The typical error, where cost grows in step with it. "
        "It rewards the median, so avoid it for mostly-zero truths.",
        of_ratio(Ratio(t.absolute_error))),
    Definition("bias", "mean(e)", TRUTH, NEARER_ZERO,
        "Positive when the model over-predicts. Errors cancel in it, so never use it alone.",
        of_ratio(Ratio(t.error, bounds=SIGNED))),
    Definition("r2", "1 - ssr / sum(w (y - mean(y))²)", NONE, HIGHER,
        "Negative when worse than predicting the mean. "
        "It depends on the truth's spread, so avoid comparing it across data sets.",
        R2),
    Definition("mape", "mean(|e / y|)", PERCENT, LOWER,
        "Easy to explain and free of scale. Avoid it when truths come near zero; it favours under-prediction.",
        of_ratio(Ratio(t.relative_error), ZERO_TRUTH)),
    Definition("mape_nonzero", "mean(|e / y|) over rows with y ≠ 0", PERCENT, LOWER,
        "mape for data with a few zeros. It ignores every error on a zero truth, so avoid it where zeros are common.",
        of_ratio(Ratio(t.relative_error, t.nonzero_weight), no(t.nonzero_weight, "every truth is zero", "mae"))),
    Definition("msle", "mean((ln(1 + p) - ln(1 + y))²)", NONE, LOWER,
        "Use for counts and prices that span orders of magnitude. "
        "Avoid it for values far below 1, where it is just mse.",
        of_ratio(Ratio(t.squared_log_error), LOG_DOMAIN)),
    Definition("rmsle", "sqrt(msle)", NONE, LOWER,
        "Roughly the typical relative error, when small. It punishes under-prediction more than over-prediction.",
        of_ratio(Ratio(t.squared_log_error, link=ROOT), LOG_DOMAIN)),
    Definition("wape", "sum(w |e|) / sum(w |y|)", PERCENT, LOWER,
        "A percentage that survives zeros, as in demand forecasts. Large truths dominate it.",
        of_ratio(Ratio(t.absolute_error, t.absolute_truth), ALL_ZERO)),
    Definition("smape", "mean(2 |e| / (|y| + |p|)), with 0/0 as 0", PERCENT, LOWER,
        "Bounded at 200%. Avoid it where zeros are common: any miss on a zero scores the maximum.",
        of_ratio(Ratio(t.symmetric_error, bounds=(0.0, 2.0)))),
    Definition("max_error", "max(|e|)", TRUTH, LOWER,
        "Use for hard tolerances. One row decides it, and it grows with the row count.",
        Calculation((t.worst_error,), np.positive)),
    Definition("explained_variance", "1 - var(e) / var(y)", NONE, HIGHER,
        "What r2 would be with the bias removed. Avoid it alone: it forgives any constant offset.",
        Calculation(SPREADS, lambda joint, own, truth: np.minimum((2 * joint - own) / truth, 1), NO_SPREAD)),
    Definition("pinball", "mean(max(-α e, (1 - α) e))", TRUTH, LOWER,
        "Scores a forecast of the α quantile. Avoid comparing it across different α.",
        lambda alpha: of_ratio(Ratio(f.of_quantile(t.pinball, alpha))),
        ALPHA),
    Definition("tweedie", "mean Tweedie deviance of that power", "the truth's, to 2 - power", LOWER,
        "Powers between 1 and 2 suit amounts with many zeros, such as claims. Avoid comparing it across powers.",
        _tweedie, POWER),
    Definition("poisson_deviance", "mean(2 (y ln(y / p) + e))", TRUTH, LOWER,
        "Use for counts. Avoid it if the model can predict zero.",
        _tweedie(1.0)),
    Definition("gamma_deviance", "mean(2 (ln(p / y) + y / p - 1))", NONE, LOWER,
        "Use for positive amounts whose error grows with their size. Avoid it if truths can be zero.",
        _tweedie(2.0)),
    Definition("nrmse", "rmse / |mean(y)|", PERCENT, LOWER,
        "Compares series of different scales. Avoid it when the truth changes sign or its zero is arbitrary.",
        Calculation((t.squared_error, t.weight, TRUTH_MEAN),
                    lambda ssr, weight, mean: np.sqrt(ssr / weight) / abs(mean), (ZERO_MEAN,))),
    Definition("adjusted_r2", "1 - (1 - r2) (n - 1) / (n - k - 1)", NONE, HIGHER,
        "Charges for k features, on the rows that a model was fitted to. On held-out rows use r2.",
        _adjusted_r2, Parameter("k", "5", "a whole number, 0 or more", lambda k: k >= 0 and k.is_integer())),
    Definition("pearson", "cov(y, p) / sqrt(var(y) var(p))", NONE, HIGHER,
        "Whether predictions move with the truth. Avoid it alone: it ignores offset and scale.",
        Calculation(SPREADS, _pearson, (*NO_SPREAD, CONSTANT_PREDICTION))),
    Definition("ccc", "2 cov(y, p) / (var(y) + var(p) + bias²)", NONE, HIGHER,
        "Lin's concordance: pearson, with a charge for offset and scale. Like r2, it depends on the truth's spread.",
        Calculation((*SPREADS, t.error, t.weight), _ccc, NO_SPREAD)),
    Definition("kge", "1 - sqrt((pearson - 1)² + (sd(p) / sd(y) - 1)² + (mean(p) / mean(y) - 1)²)", NONE, HIGHER,
        "The Kling-Gupta efficiency of 2009, usual in hydrology. Avoid it when the truth's zero is arbitrary.",
        Calculation((*SPREADS, t.error, t.weight, TRUTH_MEAN), _kge, (*NO_SPREAD, CONSTANT_PREDICTION, ZERO_MEAN))),
    Definition("d2_tweedie", "1 - tweedie / that of always predicting mean(y)", NONE, HIGHER,
        "What r2 is to mse, for a Tweedie deviance. Avoid comparing it across powers or data sets.",
        _d2_tweedie, POWER),
    Definition("d2_absolute_error", "1 - mae / that of always predicting median(y)", NONE, HIGHER,
        "What r2 is to mse, for mae. It keeps up to 65,536 values of the truth for each group.",
        Calculation((t.absolute_error, TRUTH_DEVIATIONS), lambda error, deviations: 1 - error / deviations,
                    (*NO_SPREAD, BLURRED), origin=1.0)),
    Definition("huber", "mean(e² / 2 if |e| ≤ δ, else δ (|e| - δ / 2))", SQUARED, LOWER,
        "Like mse for small errors and mae for large ones. Avoid it unless a δ suggests itself.",
        lambda delta: of_ratio(Ratio(t.huber.given(delta, delta=delta))),
        Parameter("δ", "1", "above 0", lambda delta: delta > 0)),
    Definition("within", "share of rows with |e| ≤ x", PERCENT, HIGHER,
        "Use for a tolerance in the truth's unit. It is blind to how far the misses go.",
        lambda x: _within(t.within, x),
        Parameter("x", "5", "0 or more", lambda x: x >= 0)),
    Definition("within", "share of rows with |e| ≤ x% of |y|", PERCENT, HIGHER,
        "Use for a relative tolerance. A zero truth counts only if predicted exactly.",
        lambda x: _within(t.within_percent, x),
        Parameter("x%", "10%", "0% or more", lambda x: x >= 0)),
    Definition("median_ae", "median of |e|", TRUTH, LOWER,
        "The typical error, whatever the outliers. Avoid it alone: it ignores the worse half.",
        _quantile(0.5)),
    Definition("quantile_ae", "q quantile of |e|", TRUTH, LOWER,
        "Use for promises such as '95% of errors are below this'. High quantiles need many rows.",
        _quantile, Parameter("q", "0.95", "between 0 and 1", lambda q: 0 <= q <= 1)),
    Definition("skill", "1 - ssr / ssr(b), on rows that have both", NONE, HIGHER,
        "The share of the baseline's squared error that the model removes. Outliers can dominate it.",
        of_ratio(Ratio(difference(t.squared_error), of_baseline(t.squared_error), NEGATED, (-1.0, np.inf),
                       shared(t.weighted_rows)),
                 NO_BASELINE, PERFECT_BASELINE)),
    Definition("relative_mae", "mae / mae(b), on rows that have both", NONE, LOWER,
        "Below 1 beats the baseline. With a naive forecast as the baseline, it is the out-of-sample scaled error.",
        of_ratio(Ratio(shared(t.absolute_error), of_baseline(t.absolute_error), rows=shared(t.weighted_rows)),
                 NO_BASELINE, PERFECT_BASELINE)),
    Definition("mase", "mean(|e| / scale), where scale = mean(|y[t] - y[t - season]|) in the history", NONE, LOWER,
        "Compares series of any size, zeros included. Below 1, it beats what the naive forecast did in the history.",
        _scaled(t.scaled_absolute_error, "absolute")),
    Definition("msse", "mean(e² / scale), where scale = mean((y[t] - y[t - season])²) in the history", NONE, LOWER,
        "mase for squared errors. It rewards the mean, and so suits series that are mostly zero.",
        _scaled(t.scaled_squared_error, "squared")),
    Definition("rmsse", "sqrt(msse)", NONE, LOWER,
        "The M5 competition's measure. Average it over series, since the root is taken before the average.",
        _scaled(t.scaled_squared_error, "squared", ROOT)),
    Definition("rank", "the model's mean rank by that metric, over the groups in average", NONE, LOWER,
        "No one series can sway it. It says nothing of the size of a win, and changes with the rivals in view.",
        ranking.mean_rank, RANKED),
    Definition("win_rate", "the share of (group, rival) pairs won by that metric, a tie being half", PERCENT, HIGHER,
        "How often the model wins. Like rank, it needs average and several models.",
        ranking.win_rate, RANKED),
    Definition("crps", "mean(E|X - y| - E|X - X'| / 2), for X from the forecast; of quantiles, wis", TRUTH, LOWER,
        "Scores a whole forecast, rewarding both calibration and sharpness. For a point forecast it is mae.",
        of_ratio(Ratio(f.crps))),
    Definition("wis", "2 mean(pinball) over the levels", TRUTH, LOWER,
        "The weighted interval score of the forecast hubs. Compare it only on the same levels.",
        of_ratio(Ratio(f.crps))),
    Definition("scaled_crps", "crps / mean(|y|)", NONE, LOWER,
        "crps free of scale, as wape is for mae. Large truths dominate it.",
        of_ratio(Ratio(f.crps, t.absolute_truth), ALL_ZERO)),
    Definition("coverage", "share of rows in the central x% interval, ends included", PERCENT, "nearer x%",
        "Whether intervals keep their promise. Avoid it alone: a very wide interval covers everything.",
        lambda x: of_ratio(Ratio(f.of_interval(f.covered, x), bounds=SHARE)), CENTRAL),
    Definition("width", "mean(high - low) of the central x% interval", TRUTH, "lower, at equal coverage",
        "How sharp a forecast is. Read it beside coverage.",
        lambda x: of_ratio(Ratio(f.of_interval(f.width, x), bounds=SIGNED)), CENTRAL),
    Definition("winkler", "mean(width + 2 / (1 - x%) times the distance of y outside the interval)", TRUTH, LOWER,
        "Width and coverage in one number, for one interval.",
        lambda x: of_ratio(Ratio(f.of_interval(f.winkler, x))), CENTRAL),
    Definition("calibration", "share of rows with y ≤ the α quantile", PERCENT, "nearer α",
        "Shows which side of a forecast is off. With many tied truths, such as zeros, it runs above α.",
        lambda alpha: of_ratio(Ratio(f.of_quantile(f.at_or_below, alpha), bounds=SHARE)), ALPHA),
    Definition("nll", "mean(-ln of a normal forecast's density at y)", NONE, LOWER,
        "Punishes overconfidence hard, so one outlier can dominate it.",
        of_ratio(Ratio(f.normal_log_loss, bounds=SIGNED), any_row(f.certain_rows, "an sd is zero", "crps"))),
    Definition("mean", "mean(column), over scored rows that have it", "the column's", "depends on the column",
        "For a figure that does not depend on the model; otherwise use loss. True and false count as 1 and 0.",
        _column_mean, Parameter("column", "covered", "a column's name", None)),
)
# fmt: on

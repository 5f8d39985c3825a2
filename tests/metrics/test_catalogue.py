import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from oracles import BACKTESTS, BOUND, EXACT, FORECASTS, QUANTILES, SCIKIT_LEARN, Exact, quantile

import streammetrics as sm
from streammetrics.metrics.catalogue import CATALOGUE

ROWS = 700  # more than one block


def ordinary(seed=0, rows=3000):
    random = np.random.default_rng(seed)
    y = random.lognormal(3, 1, rows)
    return y, y * random.lognormal(0, 0.2, rows), random.uniform(0.1, 5, rows)


def hard(kind):
    random = np.random.default_rng(1)
    y, w = random.uniform(1, 9, ROWS), np.ones(ROWS)
    p, b = y + random.uniform(-1, 1, ROWS), y + random.uniform(-1, 2, ROWS)
    if kind == "large offset":
        y, p, b = y + 1e9, p + 1e9, b + 1e9
    elif kind == "offset prediction":
        p = p + 1e9
    elif kind in ("tiny", "huge"):
        y, p, b = (values * (1e-60 if kind == "tiny" else 1e59) for values in (y, p, b))
    elif kind == "outlier first":
        y[0] = p[0] = 1e12
    elif kind == "weightless outlier first":
        y, p, b = y + 1e9, p + 1e9, b + 1e9
        y[0], p[0], w[0] = 1.0, 2.0, 1e-30
    elif kind == "wild weights":
        y, p, b, w = y + 1e9, p + 1e9, b + 1e9, 10 ** random.uniform(-20, 20, ROWS) * (random.random(ROWS) < 0.9)
    elif kind == "weights that grow from an outlier":
        y, p, b, w = y + 1e9, p + 1e9, b + 1e9, 1.2 ** np.arange(ROWS)
        y[0] = p[0] = 1.0
    elif kind == "equal rows after a light outlier":
        y, p = np.full(ROWS, 0.1), np.full(ROWS, 0.3)
        y[:3], p[:3], w[:3] = 1e6, 1e7, 1e-5
    elif kind == "nearly perfect":
        p = y * (1 + random.normal(0, 1e-13, ROWS))
    elif kind == "all magnitudes":
        y, p, b = 10 ** random.uniform(-60, 60, (3, ROWS))
    elif kind == "near the log's edge":
        y, p = -1 + 10 ** random.uniform(-15, 0, (2, ROWS))
    return pl.DataFrame({"y_true": y, "y_pred": p, "w": w, "b": b, "covered": p >= y})


def test_every_entry_has_an_oracle():
    assert {entry.example for entry in CATALOGUE} <= {*EXACT, *SCIKIT_LEARN, *QUANTILES, *BACKTESTS, *FORECASTS}


@pytest.mark.parametrize("weighted", [False, True])
def test_metrics_agree_with_scikit_learn(weighted):
    y, p, w = ordinary()
    w = w if weighted else None
    result = sm.evaluate(y_true=y, y_pred=p, weight=w, metrics=list(SCIKIT_LEARN))
    for name, oracle in SCIKIT_LEARN.items():
        assert result[name] == pytest.approx(oracle(y, p, sample_weight=w), rel=BOUND), name


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "large offset",
        "offset prediction",
        "tiny",
        "huge",
        "outlier first",
        "weightless outlier first",
        "wild weights",
        "weights that grow from an outlier",
        "equal rows after a light outlier",
        "nearly perfect",
        "all magnitudes",
        "near the log's edge",
    ],
)
def test_metrics_are_within_the_bound_of_exact_arithmetic(kind):
    rows = hard(kind).with_row_index().with_columns(few=pl.col("index") % 3, many=pl.col("index") % 300)
    options = {"weight": "w", "baseline": "b", "metrics": list(EXACT)}
    chunked = sm.Accumulator(**options)
    for chunk in rows.iter_slices(7):
        chunked.update(chunk)
    results = {
        "whole": sm.evaluate(rows, **options),
        "chunked": chunked.finalize(),
        "three groups in turn": sm.evaluate(rows, by="few", overall=True, **options),
        "many small groups": sm.evaluate(rows, by="many", overall=True, **options),
    }
    exact = Exact(*(rows[name] for name in ("y_true", "y_pred", "w", "b")))
    for name, oracle in EXACT.items():
        value, scale = oracle(exact)
        for way, result in results.items():
            assert abs(result[name] - value) <= BOUND * scale, (name, way)
    value, scale = EXACT["r2"](exact)  # the default metrics have a loop of their own
    assert abs(sm.evaluate(rows, weight="w", by="few", overall=True)["r2"] - value) <= BOUND * scale


@pytest.mark.parametrize(("y", "p"), [(3.0, 1e-320), (1e-320, 3.0), (1e-310, 3e-310), (1.7e308, 1.2e308), (2.0, 2.0)])
def test_deviances_hold_at_the_ends_of_float64(y, p):
    truth, prediction = Decimal(y), Decimal(p)
    poisson = 2 * (truth * (truth / prediction).ln() + prediction - truth)
    gamma = float(2 * ((prediction / truth).ln() + truth / prediction - 1))
    result = sm.evaluate(y_true=[y] * 3, y_pred=[p] * 3, metrics="poisson_deviance,gamma_deviance")
    assert result["poisson_deviance"] == pytest.approx(float(poisson), rel=1e-11, abs=0)
    assert result["gamma_deviance"] == pytest.approx(gamma if gamma < math.inf else math.nan, rel=1e-11, nan_ok=True)


@pytest.mark.parametrize("power", ["-2", "1.01", "1.5", "1.99", "3"])
@pytest.mark.parametrize(
    ("y", "p"), [(3.0, 3.03), (1e-60, 1e-58), (1e60, 3e59), (1e-30, 1e30), (1e30, 1e-30), (7.0, 1.0)]
)
def test_the_tweedie_deviance_equals_exact_arithmetic(power, y, p):
    truth, prediction, a = Decimal(y), Decimal(p), 2 - Decimal(float(power))
    exact = 2 * (truth**a / (a * (a - 1)) - truth * prediction ** (a - 1) / (a - 1) + prediction**a / a)
    result = sm.evaluate(y_true=[y] * 9, y_pred=[p] * 9, metrics=f"tweedie@{power}")
    assert result[f"tweedie@{power}"] == pytest.approx(float(exact), rel=1e-11, abs=0)


def test_differences_hold_where_only_some_stretches_of_rows_lack_a_baseline():
    random = np.random.default_rng(0)
    y, p, rival = random.gamma(2, 50, (3, 5000))
    rival[[700, 701, 3000]], y[1500] = np.nan, np.nan
    rows = pl.DataFrame({"y_true": y, "y_pred": p, "rival": rival})
    result = sm.evaluate(rows, baseline="rival", metrics="mae,msle,mae_diff,msle_diff")
    assert result["mae_diff"] == pytest.approx(np.nanmean(abs(p - y) - abs(rival - y)), rel=1e-11)
    log_errors = (np.log1p(p) - np.log1p(y)) ** 2 - (np.log1p(rival) - np.log1p(y)) ** 2
    assert result["msle_diff"] == pytest.approx(np.nanmean(log_errors), rel=1e-11)


@pytest.mark.parametrize("groups", [1, 50_000])
def test_millions_of_equal_terms_do_not_drift(groups):
    keys = np.arange(4_000_000) % groups * (np.arange(4_000_000) % 2)  # one key has half the rows
    rows = pl.DataFrame({"y_true": np.zeros(len(keys)), "y_pred": 0.1, "key": keys})
    assert sm.evaluate(rows, by="key", overall=True)["mae"] == pytest.approx(0.1, rel=1e-14)


def in_shards(frame, shards, **options):
    rows = frame.sample(fraction=1, shuffle=True, seed=shards)
    return sum(sm.Accumulator(**options).update(piece) for piece in rows.iter_slices(-(-len(rows) // shards)))


@pytest.mark.parametrize("rows", [1, 2, 5, 3000, 80_000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shards", [1, 7])
def test_quantiles_are_exact_for_few_errors_and_else_within_half_a_percent(rows, weighted, shards):
    y, p, w = ordinary(rows, 3 * rows)
    p[::5] = y[::5]
    keys = np.arange(len(y)) % 3
    frame = pl.DataFrame({"y_true": y, "y_pred": p, "w": w, "key": keys})
    result = in_shards(frame, shards, weight="w" if weighted else None, by="key", metrics=list(QUANTILES)).finalize()
    exact = len(np.unique(abs(p - y))) <= 65_536
    assert ("~" not in repr(result)) == exact
    for row in result.to_dicts():
        own = keys == row["key"]
        for name, level in QUANTILES.items():
            expected = quantile(y[own], p[own], level, w[own] if weighted else None)
            assert row[name] == pytest.approx(expected, rel=BOUND if exact else 0.005)


@pytest.mark.parametrize("distinct", [65_536, 65_537])
def test_whether_quantiles_are_exact_does_not_depend_on_the_split(distinct):
    frame = pl.DataFrame(
        {"y_true": 0.0, "y_pred": 1.0 + np.arange(3 * distinct) % distinct, "key": np.arange(3 * distinct) % 5}
    )
    results = [
        in_shards(frame, n, metrics="median_ae", by=by).finalize(overall=True) for n in (1, 9) for by in ([], "key")
    ]
    assert len({result["median_ae"] for result in results}) == 1
    assert (results[0]["median_ae"] == frame["y_pred"].median()) == (distinct == 65_536)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_d2_absolute_error_of_many_truths_is_close_under_any_split(offset):
    y, p, _ = ordinary(rows=200_000)
    frame = pl.DataFrame({"y_true": y + offset, "y_pred": p + offset})
    whole, merged = (in_shards(frame, shards, metrics="d2_absolute_error").finalize() for shards in (1, 5))
    assert whole["d2_absolute_error"] == pytest.approx(merged["d2_absolute_error"], rel=BOUND)
    assert whole["d2_absolute_error"] == pytest.approx(SCIKIT_LEARN["d2_absolute_error"](y, p), rel=1e-4)
    assert "~" in repr(whole)


def test_names_may_be_in_any_case_or_scikit_learns():
    result = sm.evaluate(y_true=[0, 0], y_pred=[1, 7], metrics="RMSE,mean_absolute_error,MAE")
    assert result.to_polars().columns[-2:] == ["rmse", "mae"]
    assert (result["RMSE"], result["mean_absolute_error"], bool(result.check("RMSE<6"))) == (5, 4, True)


def test_a_note_counts_shared_rows_once_and_names_its_results():
    rows = {"y_true": [0, 0, 5, 7], "a": [1] * 4, "b": [2] * 4, "c": [3] * 4, "k": ["x", "x", "y", "z"]}
    notes = sm.evaluate(rows, y_pred=["a", "b", "c"], by="k", metrics="mape,r2").notes
    assert "a truth is zero (2 rows). Use wape or mape_nonzero instead. It concerns k=x, y_pred=a; k=x" in notes[0]
    assert notes[1].startswith("r2 is undefined in 6 of 9 results, because there is only one row")


@pytest.mark.parametrize("ci", [None, 0.9])
def test_a_columns_name_may_end_like_a_bound(ci):
    rows = {"y_true": [0, 0], "y_pred": [0, 0], "q": [10, 20], "q_low": [1, 2]}
    result = sm.evaluate(rows, metrics="mean@q,mean@q_low", ci=ci)
    assert (result["mean@q"], result["mean@q_low"]) == (15, 1.5)
    assert ("15 [-16.57, 46.57]" in repr(result)) == ("mean_low@q" in result) == bool(ci)


NAN = math.nan


@pytest.mark.parametrize(
    ("y", "p", "w", "expected"),
    [
        ([200, 300, 150], [190, 250, 140], None, {"ssr": 2700, "mse": 900, "rmse": 30, "mae": 70 / 3}),
        ([200], [180], None, {"mape": 0.1}),
        ([1000], [1200], None, {"msle": math.log(1201 / 1001) ** 2}),
        ([0], [7], None, {"mse": 49, "rmse": 7}),
        (1e9 + np.arange(1, 5), 1e9 + np.array([1, 2, 3, 5]), None, {"r2": 0.8}),
        (np.arange(1, 5) / 2**20, np.array([1, 2, 3, 5]) / 2**20, None, {"r2": 0.8}),
        ([1, 1, 1, 1 + 2**-30], [1, 1, 1, 1], None, {"r2": -1 / 3}),
        ([0.1, 0.1, 0.1], [0.1, 0.1, 0.2], None, {"r2": NAN, "pearson": NAN, "explained_variance": NAN}),
        (np.float32([4096, 1, 1, 1, 1]), np.zeros(5, np.float32), None, {"ssr": 16_777_220}),
        (np.uint8([3, 200]), np.uint8([5, 100]), None, {"mse": 5002, "mae": 51}),
        ([0, 2, 10, 12], [1, 1, 11, 11], None, {"r2": 25 / 26}),
        ([0, 10, 20], [1, 11, 18], None, {"mape": NAN, "mape_nonzero": 0.1, "wape": 2 / 15}),
        ([0, 0], [1, 2], None, {"mape_nonzero": NAN, "wape": NAN, "nrmse": NAN}),
        ([-10, 20], [-12, 22], None, {"mape": 0.15}),
        ([0, 2], [0, 4], None, {"smape": 1 / 3}),
        ([-0.5], [0], None, {"msle": math.log(2) ** 2}),
        ([0, 1], [1, -2], None, {"mse": 5, "mae": 2, "mape": NAN, "msle": NAN, "poisson_deviance": NAN}),
        ([0, 1], [1, 1], None, {"poisson_deviance": 1, "gamma_deviance": NAN, "pearson": NAN, "adjusted_r2@1": NAN}),
        ([0.1, 0.7, -0.7, -0.1], [0, 0, 0, 0], None, {"nrmse": NAN}),
        ([1, 2, 4], [2, 2, 1], [1, 2, 5], {"mse": 23 / 4, "mae": 2, "r2": -281 / 87}),
        ([0, 1], [-9, 3], [0, 3], {"n": 2, "mse": 4, "max_error": 2, "mape": 2, "msle": math.log(2) ** 2}),
        ([1, 2], [3, 4], [0, 0], {"n": 2, "mse": NAN, "ssr": NAN, "median_ae": NAN}),
        ([1, 2], [NAN, NAN], None, {"n": 0, "n_missing_pred": 2, "rmse": NAN}),
        ([1, None, 3, 4], [2, 2, NAN, 6], None, {"n": 2, "n_missing_true": 1, "mse": 2.5, "r2": -1 / 9}),
        ([1e200, 0], [-1e200, 0], None, {"mse": NAN, "r2": NAN, "mae": 1e200}),
        ([0, 0, 0], [1, 2, 3], None, {"median_ae": 2}),
        ([0, 0, 0, 0], [1, 2, 10, 20], [1, 1, 1, 1], {"median_ae": 6, "quantile_ae@0.75": 10}),
        ([1.0, 2.0, 0.7], [1.1, 2.1, 0.8], None, {"within@0.1": 1, "within@0.0999999999": 0}),
        (np.float32([1.0, 2.0, 0.7]), np.float32([1.1, 2.1, 0.8]), None, {"within@0.1": 1, "within@0.09999": 0}),
        (np.float32([1e7, 1e7]), np.float32([1e7 + 1, 1e7 + 3]), None, {"within@0.5": 0, "within@2": 0.5}),
        (np.float32([0.1, 0.1]), np.float32([0.1, 0.10000001]), None, {"within@0": 0.5, "within@0%": 0.5}),
        ([1.0, 0.7, 0.3], [1.1, 0.77, 0.27], None, {"within@10%": 1, "within@9.9999999%": 0}),
        ([100, 100], [110, 111], None, {"within@10%": 0.5, "within@10": 0.5}),
    ],
)
def test_worked_cases_under_every_split(y, p, w, expected):
    metrics = [name for name in expected if name not in ("n", "n_missing_true", "n_missing_pred")]
    for size in range(1, len(y) + 1):
        accumulator = sm.Accumulator(metrics=metrics)
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            accumulator.update(y_true=y[rows], y_pred=p[rows], weight=w and w[rows], missing="skip")
        result = accumulator.finalize()
        assert {name: result[name] for name in expected} == pytest.approx(expected, rel=BOUND, nan_ok=True)


def test_an_even_median_lies_between_the_middle_errors():
    assert sm.evaluate(y_true=[0] * 4, y_pred=[1, 2, 3, 10], metrics="median_ae")["median_ae"] == pytest.approx(
        2.5, 0.005
    )


def test_a_baseline_is_compared_on_shared_rows():
    result = sm.evaluate({"y_true": [0, 0, 0], "y_pred": [10, 20, 99], "b": [30, 40, None]}, baseline="b")
    assert (result["n"], result["skill"], result["mae_diff"]) == (3, 0.8, -20)
    assert any("baseline leave out 1 row" in note for note in result.notes)


def test_undefined_is_confined_to_its_group_and_explained():
    result = sm.evaluate({"y_true": [0, 0, 5, 10], "y_pred": [1, 1, 4, 8], "key": ["a", "a", "b", "b"]}, by="key")
    assert result.to_polars()["mape"].to_list() == [None, 0.2]
    assert "mape is undefined in 1 of 2 results, because a truth is zero (2 rows). Use wape" in " ".join(result.notes)


def test_a_default_state_also_gives_the_related_metrics():
    result = sm.Accumulator().update(y_true=[2, 6], y_pred=[3, 5]).finalize(metrics="rmsle,mape_nonzero,wape,nrmse")
    assert (result["wape"], result["nrmse"]) == (0.25, 0.25)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mean_absolut_error", "Did you mean 'mae'"),
        ("rsme", "Did you mean 'rmse'"),
        ("wmape", "Did you mean 'wape'"),
        *((name, f"no metric '{name}'. 'streammetrics") for name in ("spearman", "mdape", "rmspe", "maape", "mad")),
        ("r2_diff", "no metric 'r2_diff'"),
        ("pinball", "between 0 and 1"),
        ("tweedie@0.5", "at most 0, or at least 1"),
        ("mae@1", "takes no parameter"),
        ("huber@nan", "above 0"),
        ("skill", "needs `baseline`"),
    ],
)
def test_a_wrong_metric_is_refused_with_the_fix(name, message):
    with pytest.raises(sm.OptionError, match=message):
        sm.Accumulator(metrics=name)

import dataclasses
import json

import numpy as np
import polars as pl
import pytest

import streammetrics as sm

N = 6000
ALWAYS = {"error_size", "recommendation"}


@pytest.fixture
def random():
    return np.random.default_rng(7)


def explain(y, p, view=None, options=None, **columns):
    frame = pl.DataFrame({"y_true": y, "y_pred": p, **columns})
    result = sm.Accumulator(explain=True, **options or {}).update(frame).finalize(**view or {})
    json.dumps([dataclasses.asdict(finding) for finding in result.findings], allow_nan=False)
    return {finding.kind: finding for finding in result.findings}


def alarms(found):
    return {kind for kind, finding in found.items() if finding.alarm}


HEALTHY = {
    "normal": lambda r, n: (y := r.normal(100, 15, n), y + r.normal(0, 5, n)),
    "laplace": lambda r, n: (y := r.uniform(50, 150, n), y + r.laplace(0, 4, n)),
    "proportional": lambda r, n: (y := r.lognormal(12, 0.3, n), y * r.normal(1, 0.08, n)),
    "narrow": lambda r, n: (y := r.uniform(280, 300, n), y + r.normal(0, 1, n)),
    "negative": lambda r, n: (y := r.normal(-60, 8, n), y + r.normal(0, 2, n)),
    "counts": lambda r, n: (r.poisson(rate := r.uniform(40, 120, n)), rate),
    "tiny": lambda r, n: (y := r.uniform(1e-9, 2e-9, n), y + r.normal(0, 1e-10, n)),
}


@pytest.mark.parametrize("n", [12, 40, 300, 40_000])
@pytest.mark.parametrize("kind", HEALTHY)
@pytest.mark.parametrize("weight", [None, "w"])
def test_healthy_data_gets_no_alarm(kind, n, weight, random):
    y, p = HEALTHY[kind](random, n)
    columns = {"a": random.integers(0, 4, n), "b": random.integers(0, 200, n), "w": random.exponential(1, n)}
    options = {"by": ["a", "b"], "weight": weight, "y_pred": ["y_pred", "twin"]}
    found = explain(y, p, None, options, twin=2 * y - p if kind != "counts" else p + random.normal(0, 1, n), **columns)
    assert not alarms(found)
    assert ALWAYS <= set(found) <= {*ALWAYS, "ssr_row_counts"}


def test_outliers_are_measured_and_located(random, tmp_path):
    y, p = HEALTHY["normal"](random, N)
    p[100:120] += np.linspace(50, 200, 20)
    pl.DataFrame({"y_true": y, "y_pred": p, "k": np.arange(N) % 3}).write_parquet(tmp_path / "a.parquet")
    outliers, *rest = sm.evaluate(tmp_path / "a.parquet", by="k", explain=True).findings
    squares = np.sort((p - y) ** 2)
    assert (outliers.kind, outliers.alarm, any(finding.alarm for finding in rest)) == ("outliers", True, False)
    assert outliers.evidence["share_of_squared_error"] == pytest.approx(squares[-60:].sum() / squares.sum(), rel=0.01)
    worst = outliers.evidence["worst_rows"][0]
    assert (worst["truth"], worst["prediction"], worst["keys"]) == (y[119], p[119], {"k": "2"})
    assert "a.parquet" in outliers.message
    assert rest[-1].evidence["metrics"][0] == "mae"


def test_error_is_given_in_the_unit_of_the_truth(random):
    y, p = HEALTHY["normal"](random, N)
    found = explain(y, p)
    assert found["error_size"].evidence["truth_std"] == pytest.approx(y.std())
    assert f"{np.abs(p - y).mean():.3g}" in found["error_size"].message
    assert found["recommendation"].evidence["metrics"] == ["rmse", "mape", "r2"]


def test_shuffled_predictions_are_worse_than_the_mean_and_the_mean_is_not(random):
    y, p = HEALTHY["normal"](random, N)
    assert alarms(explain(y, random.permutation(p))) == {"worse_than_mean"}
    assert not alarms(explain(y, np.full(N, y.mean())))


@pytest.mark.parametrize(("offset", "word"), [(3, "too high"), (-3, "too low")])
def test_bias_behind_a_good_r2(offset, word, random):
    y, p = HEALTHY["normal"](random, N)
    found = explain(y, p + offset)
    assert alarms(found) == {"bias"}
    assert word in found["bias"].message
    assert "does not show" in found["bias"].message
    assert found["bias"].evidence["rmse_without_bias"] == pytest.approx((p - y).std())
    assert "bias" in found["recommendation"].evidence["metrics"]


def test_zero_truths_alarm_only_those_who_see_mape(random):
    y = random.poisson(rate := random.uniform(0.5, 8, N))
    found = explain(y, rate)
    assert alarms(found) == {"zero_truths"}
    assert found["zero_truths"].evidence["rows"] == (y == 0).sum()
    assert "wape" in found["recommendation"].evidence["metrics"]
    assert not alarms(explain(y, rate, {"metrics": "wape"}))


def test_truths_near_zero_inflate_mape(random):
    y = random.normal(0, 10, N)
    p = y + random.normal(0, 1, N)
    found, relative = explain(y, p), np.abs(p / y - 1)
    assert alarms(found) == {"near_zero_truths"}
    evidence = found["near_zero_truths"].evidence
    exact = relative[np.abs(y) < evidence["near_zero"]].sum() / relative.sum()
    assert evidence["share_of_mape"] == pytest.approx(exact, abs=0.02)


def test_truths_over_orders_of_magnitude_call_for_relative_metrics(random):
    y = 10 ** random.uniform(1, 5, N)
    p = y * random.normal(1, 0.1, N)
    found = explain(y, p)
    assert found["wide_range"].evidence["percentile_95"] == pytest.approx(np.quantile(y, 0.95), rel=0.03)
    assert "rmsle" in found["recommendation"].evidence["metrics"]
    assert "near_zero_truths" not in found
    bands = found["error_by_size"].evidence["bands"]
    assert len(bands) == 5
    for band in bands:
        inside = (band["low"] <= y) & (y < band["high"])
        assert band["share"] == pytest.approx(inside.mean())
        assert band["mae"] == pytest.approx(np.abs(p - y)[inside].mean(), rel=0.02)
        assert band["wape"] == pytest.approx(np.abs(p - y)[inside].sum() / y[inside].sum(), rel=0.02)


def buildings(random):
    kind = random.choice(["home", "office", "plant"], N)
    y = np.select([kind == "home", kind == "office"], [20, 200], 2000) * random.uniform(0.8, 1.2, N)
    return y, y * random.normal(1, np.where(kind == "home", 0.3, 0.05)), kind


def test_segments_differ_by_absolute_and_by_percentage_error(random):
    y, p, kind = buildings(random)
    found = explain(y, p, {"overall": True}, {"by": ["noise", "kind"]}, kind=kind, noise=random.integers(0, 5, N))
    (plant,), (home,) = (found[f"{word}_segments"].evidence["segments"] for word in ("absolute", "percentage"))
    assert (plant["keys"], home["keys"]) == ({"kind": "plant"}, {"kind": "home"})
    assert plant["mae_of_rest"] == pytest.approx(np.abs(p - y)[kind != "plant"].mean())
    assert alarms(found) == {"percentage_segments"}  # the plants' truths are just larger


def test_a_segment_that_only_two_keys_together_pick_out(random):
    y, p = HEALTHY["normal"](random, N)
    a, b = random.integers(0, 6, (2, N))
    found = explain(y, y + (p - y) * np.where((a == 1) & (b == 4), 2.5, 1), None, {"by": ["a", "b"]}, a=a, b=b)
    assert [each["keys"] for each in found["absolute_segments"].evidence["segments"]] == [{"a": 1, "b": 4}]
    assert found["absolute_segments"].alarm


@pytest.mark.parametrize(("rows", "caution"), [(8, True), (25, True), (60, False)])
def test_a_small_bad_segment_is_named_with_a_caution(rows, caution, random):
    y, p = HEALTHY["normal"](random, N)
    store = np.where(np.arange(N) < rows, 0, random.integers(1, 20, N))
    found = explain(y, y + (p - y) * np.where(store == 0, 7, 1), None, {"by": "k"}, k=store)["absolute_segments"]
    assert found.alarm
    assert [each["keys"] for each in found.evidence["segments"]] == [{"k": 0}]
    assert (f"on only {rows} rows" in found.message) == caution


@pytest.mark.parametrize(
    ("small", "large", "said"),
    [
        (1, 4, "(up to about 1) are missed by about 1 (100%) on average, and the largest (from about 4) by 4 (100%)"),
        (
            2,
            17,
            "(up to about 2) are missed by about 2 (100%) on average, and the largest (from about 17) by 17 (100%)",
        ),
        (
            0.1,
            2.5,
            "about 0.1) are missed by about 0.1 (100%) on average, and the largest (from about 2.5) by 2.5 (100%)",
        ),
        (300, 16000, "by about 300 (100%) on average, and the largest (from about 16,000) by 16,000 (100%)"),
    ],
)
def test_histograms_give_only_figures_that_the_data_has(small, large, said):
    found = explain([float(small), float(large)] * 50, [0.0] * 100)["error_by_size"]
    assert said in found.message
    bands = [(band["low"], band["high"], band["mae"], band["wape"]) for band in found.evidence["bands"]]
    assert bands == [
        (small, small, pytest.approx(small), pytest.approx(1)),
        (large, large, pytest.approx(large), pytest.approx(1)),
    ]


def test_a_wide_range_is_given_in_truths_that_occur():
    found = explain([1.0, 1000.0] * 50, [2.0, 900.0] * 50)["wide_range"]
    assert (found.evidence["percentile_5"], found.evidence["percentile_95"]) == (1, 1000)


def test_large_truths_are_not_blamed_for_errors_that_do_not_grow(random):
    y = 10 ** random.uniform(0, 4, N)
    assert "wide_range" not in explain(y, y + random.normal(0, 1, N))


def test_a_quantile_forecast_is_not_blamed_for_aiming_high(random):
    y = random.normal(100, 15, N)
    found = explain(y, np.full(N, np.quantile(y, 0.9)), None, {"metrics": "pinball@0.9"})
    assert not alarms(found)
    assert found["recommendation"].evidence["metrics"] == ["pinball@0.9"]


def test_mostly_zero_truths_get_no_metric_that_rewards_predicting_zero(random):
    y = random.poisson(rate := random.uniform(0.1, 0.6, N))
    assert np.abs(y).mean() < np.abs(y - rate).mean()
    found = explain(y, rate)
    assert found["recommendation"].evidence["metrics"] == ["rmse", "bias"]
    assert "Use rmse" in found["zero_truths"].message


def test_figures_that_no_row_of_the_table_shows_say_what_they_cover(random):
    y, p = HEALTHY["normal"](random, N)
    columns = {"k": np.arange(N) % 2, "other": p}
    assert explain(y, p)["error_size"].message.startswith("Predictions miss")
    assert explain(y, p, None, {"by": "k"}, **columns)["error_size"].message.startswith("Over all rows: ")
    several = explain(y, p, None, {"by": "k", "y_pred": ["y_pred", "other"]}, **columns)
    assert several["error_size"].message.startswith("other, over all rows: ")
    assert "only 3 rows" in explain(y[:3], p[:3])["error_size"].message


def test_metrics_that_rank_models_differently(random):
    y, steady = HEALTHY["normal"](random, N)
    spiky = y + random.normal(0, np.where(random.random(N) < 0.05, 35, 1))
    options = {"y_pred": ["y_pred", "spiky"]}
    best = explain(y, steady, None, options, spiky=spiky)["rankings_differ"].evidence["best"]
    assert (best["mae"], best["rmse"]) == ("spiky", "y_pred")
    assert "rankings_differ" not in explain(y, steady, None, options, spiky=2 * steady - y)
    outputs = {"y_true": ["y_true", "other"], **options}
    assert "rankings_differ" not in explain(y, steady, None, outputs, spiky=spiky, other=y)


def test_no_model_is_best_among_those_scored_on_different_rows(random):
    y, steady = HEALTHY["normal"](random, N)
    spiky = y + random.normal(0, np.where(random.random(N) < 0.05, 35, 1))
    options, cheap = {"y_pred": ["y_pred", "spiky"]}, y < np.median(y)
    apart = explain(y, np.where(cheap, np.nan, steady), None, options, spiky=np.where(cheap, spiky, np.nan))
    together = explain(y, np.where(cheap, steady, np.nan), None, options, spiky=np.where(cheap, spiky, np.nan))
    assert not any("best" in finding.message for finding in apart.values())
    assert "rankings_differ" in together


def test_ssr_favours_the_model_with_fewer_rows(random):
    y, p = HEALTHY["normal"](random, N)
    sparse, options = np.where(np.arange(N) % 4, np.nan, y + 1.5 * (p - y)), {"y_pred": ["y_pred", "sparse"]}
    found = explain(y, p, None, options, sparse=sparse)
    assert alarms(found) == {"ssr_row_counts"}
    assert "No metric can rank models that were scored on different rows" in found["ssr_row_counts"].message
    assert "ssr_row_counts" not in explain(y, p, {"metrics": "mse"}, options, sparse=sparse)


def test_ssr_blames_the_biggest_group(random):
    y, p = HEALTHY["normal"](random, N)
    small = np.arange(N) < 300
    evidence = explain(y, p + small * (p - y), None, {"by": "k"}, k=small)["ssr_row_counts"].evidence
    assert (evidence["largest_ssr"]["keys"], evidence["largest_mse"]["keys"]) == ({"k": False}, {"k": True})


def test_a_range_of_time_is_explained_from_its_own_sums(random):
    y, p = HEALTHY["normal"](random, N)
    p[:10] += 150
    days = np.datetime64("2024-01-01") + np.arange(N) // 1000 * np.timedelta64(1, "D")
    early, late, whole = (
        explain(y, p, view, {"time": "day"}, day=days)
        for view in ({"until": "2024-01-03"}, {"last": "2d"}, {"since": "2023-01-01", "window": "2d"})
    )
    assert (alarms(early), alarms(late), alarms(whole)) == ({"outliers"}, set(), {"outliers"})
    assert early["outliers"].evidence["worst_rows"] == []
    assert ["partial_view" in found for found in (early, late, whole)] == [True, True, False]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "p"),
    [([1.0], [2.0]), ([0.0] * 50, [0.0] * 50), ([0.0] * 50, [1.0] * 50), ([5.0] * 50, [5.0, 6.0] * 25)]
    + [([size, -size] * 25, [-size, size] * 25) for size in (1e-320, 1e200, 1.7e308)],
)
def test_degenerate_data_still_gets_advice(y, p):
    found = explain(y, p, None, {"by": "k"}, k=np.arange(len(y)) % 2)
    assert len(found["recommendation"].evidence["metrics"]) in (2, 3)
    assert not any("nan" in finding.message for finding in found.values())


@pytest.mark.parametrize("by", [None, "k"])
def test_no_rows_no_findings(by):
    assert sm.Accumulator(by=by, explain=True).finalize().findings == []


def numbers_rounded(value):
    if isinstance(value, dict):
        return {name: numbers_rounded(each) for name, each in value.items()}
    if isinstance(value, list):
        return [numbers_rounded(each) for each in value]
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("weight", [None, "w"])
def test_merged_partitions_give_the_findings_of_one_scan(weight, random, tmp_path):
    y, p, kind = buildings(random)
    y[:5], p[np.flatnonzero(kind == "plant")[::400]] = 0, 9000
    frame = pl.DataFrame({"y_true": y, "a": p, "b": y * 1.09, "kind": kind, "w": random.uniform(0, 2, N)})
    paths = [tmp_path / f"{i}.parquet" for i in range(4)]
    for path, (start, rows) in zip(paths, [(0, 52), (52, 0), (52, 4000), (4052, N)], strict=True):
        frame.slice(start, rows).write_parquet(path)
    options = {"y_pred": ["a", "b"], "by": "kind", "weight": weight, "explain": True}
    parts = [sm.Accumulator.from_bytes(sm.Accumulator(**options).update(path).to_bytes()) for path in paths[::-1]]
    whole, merged = sm.evaluate(paths, **options).findings, sum(parts).finalize().findings
    assert {"outliers", "bias", "percentage_segments", "rankings_differ"} <= {finding.kind for finding in whole}
    assert [dataclasses.asdict(f) for f in merged] == [numbers_rounded(dataclasses.asdict(f)) for f in whole]


def test_findings_under_an_average_say_that_they_pool_rows(random):
    y, p = HEALTHY["normal"](random, N)
    frame = pl.DataFrame({"y_true": y, "y_pred": p, "store": np.arange(N) % 3})
    findings = {each.kind: each.message for each in sm.evaluate(frame, average="store", explain=True).findings}
    assert findings["error_size"].startswith("With all rows pooled: ")
    assert "averages over groups" in findings["pooled_rows"]

"""Published prediction files give their published results, from the command line and as they are."""

import json
import shlex

import pytest

FILES = [
    (
        "hourly_fees.csv --y-true actual_next_hour_avg_fee --y-pred predicted_next_hour_avg_fee --time hour --overall",
        {"mae": 61286.053015115074, "rmse": 107505.86620174184, "r2": 0.45321710060665077, "mape": 0.10610818552157767},
    ),
    (
        "missing_scores.csv --y-true h1 --y-pred score",
        {"n": 166, "rmse": 0.6356807955880015, "r2": 0.5189603388707191},
    ),
    (
        "forecast_cv.csv --y-true y --y-pred AutoNHITS --by unique_id --overall",
        {"mae": 0.7458142914547619, "rmse": 1.1668458039871132},
    ),
    (
        "kaggle_submission.csv --labels kaggle_solution.csv --on Id --y-true TARGET --y-pred TARGET",
        {"rmse": 46.98207907877156, "r2": -20.47772037489353},
    ),
    (
        "flu_forecasts.csv --labels flu_truth.csv --on target_end_date=date --on location "
        "--y-true value --y-pred value --where \"type = 'point'\"",
        {"n": 216, "mae": 256.52777777777777},
    ),
]
NIST = {
    "Longley": (836424.055505915, 0.995479004577296),
    "Norris": (26.6173985294224, 0.999993745883712),
    "Pontius": (1.55761768796992e-6, 0.999999900178537),
    "Wampler4": (835542680000, 0.957478440825662),
    "Wampler5": (8.3554268e15, 0.00224668921574940),
}


@pytest.fixture
def evaluate(cli, public_data, monkeypatch):
    monkeypatch.chdir(public_data)
    return lambda line: json.loads(cli("evaluate", *shlex.split(line), "--format", "json").stdout)


@pytest.mark.parametrize(("line", "expected"), FILES, ids=[line.split()[0] for line, _ in FILES])
def test_results_are_reproduced(evaluate, line, expected):
    (row,) = evaluate(line)["rows"]
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-12)


def test_results_published_to_six_places(evaluate):
    (row,) = evaluate("mlnet_ols.txt --y-true Label --y-pred Score")["rows"]
    assert (row["mae"], row["mse"], row["r2"]) == pytest.approx((0.892619, 1.286446, 0.999929), abs=2e-6)


def test_several_models_and_their_zero_truths(evaluate):
    found = evaluate("forecast_cv.csv --y-true y --y-pred AutoNHITS --y-pred AutoTFT --y-pred AutoDeepAR")
    assert len(found["rows"]) == 3
    assert "(541 rows)" in " ".join(found["notes"])


@pytest.mark.parametrize("name", NIST)
def test_certified_values(evaluate, name):
    (row,) = evaluate(f"nist/{name}.csv --y-true y --y-pred pred")["rows"]
    assert (row["ssr"], row["r2"]) == pytest.approx(NIST[name], rel=1e-9)

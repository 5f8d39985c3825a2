"""Probabilistic forecasts in every form, against their definitions, scoringrules and utilsforecast."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import scoringrules
from oracles import FORECASTS, assert_same_rows
from scipy import stats
from utilsforecast import losses

import streammetrics as sm

LEVELS = (0.025, 0.1, 0.5, 0.9, 0.975)
WIDE = {level: f"{{model}}_q{level}" for level in LEVELS}
OF_QUANTILES = [name for name in FORECASTS if name != "nll"]
ROWS = 600


@pytest.fixture(scope="module")
def rows():
    """Whole numbers, so that truths often equal a quantile."""
    random = np.random.default_rng(0)
    mean = random.uniform(5, 50, ROWS)
    columns = {"id": np.arange(ROWS), "k": np.arange(ROWS) % 3, "w": random.uniform(0, 2, ROWS)}
    columns["y_true"] = np.round(mean + random.normal(0, 3, ROWS))
    for name, sd in (("m", 3.0), ("old", 6.0)):
        columns |= {name: np.round(mean), f"{name}_sd": np.full(ROWS, sd)}
        columns |= {f"{name}_q{level}": np.round(stats.norm(mean, sd).ppf(level)) for level in LEVELS}
    return pl.DataFrame(columns)


def expected(name, rows, forecast, weighted=True):
    y, w = rows["y_true"].to_numpy(), rows["w"].to_numpy() if weighted else None
    score = np.average(FORECASTS[name](y, forecast), weights=w)
    return score / np.average(abs(y), weights=w) if name == "scaled_crps" else score


def quantiles_of(rows, model):
    return {level: rows[f"{model}_q{level}"].to_numpy() for level in LEVELS}


def as_long(rows):
    keys = ("id", "k", "w", "y_true")
    return pl.concat(rows.select(*keys, level=level, m=f"m_q{level}", old=f"old_q{level}") for level in LEVELS)


def test_quantile_columns_follow_their_definitions_in_each_group_of_a_merged_state(rows):
    diffs = ["crps_diff", "winkler_diff@80%", "coverage_diff@80%", "pinball_diff@0.9"]
    options = {"y_pred": "m", "baseline": "old", "quantiles": WIDE, "weight": "w", "by": "k", "metrics": OF_QUANTILES}
    state = sum(sm.Accumulator(**options).update(piece) for piece in rows.iter_slices(250))
    for row in sm.Accumulator.from_bytes(state.to_bytes()).finalize(metrics=OF_QUANTILES + diffs).to_dicts():
        own = rows.filter(k=row["k"])
        for name in OF_QUANTILES:
            assert row[name] == pytest.approx(expected(name, own, quantiles_of(own, "m")), rel=1e-12), name
        for name in diffs:
            new, old = (expected(name.replace("_diff", ""), own, quantiles_of(own, model)) for model in ("m", "old"))
            assert row[name] == pytest.approx(new - old, rel=1e-11), name


def test_quantile_scores_equal_scoringrules(rows):
    y, q = rows["y_true"].to_numpy(), quantiles_of(rows, "m")
    result = sm.evaluate(y_true=y, quantiles=q, metrics="crps,winkler@80%,pinball@0.9,mae")
    assert result["crps"] == pytest.approx(
        scoringrules.crps_quantile(y, np.column_stack([*q.values()]), np.array(LEVELS)).mean()
    )
    assert result["winkler@80%"] == pytest.approx(scoringrules.interval_score(y, q[0.1], q[0.9], 0.2).mean())
    assert result["pinball@0.9"] == pytest.approx(scoringrules.quantile_score(y, q[0.9], 0.9).mean())
    assert result["mae"] == pytest.approx(abs(q[0.5] - y).mean())


@pytest.mark.parametrize("median", [True, False])
def test_nixtlas_intervals_equal_utilsforecast(rows, median):
    names = dict(zip(LEVELS, ("m-lo-95", "m-lo-80", "m-median", "m-hi-80", "m-hi-95"), strict=True))
    names = {level: name for level, name in names.items() if median or level != 0.5}
    frame = rows.select("m", unique_id="k", y="y_true", **{name: f"m_q{level}" for level, name in names.items()})
    options = {"y_true": "y", "y_pred": "m", "by": "unique_id", "level": [80, 95]}
    assert sm.evaluate(frame, **options).to_polars().columns[-3:] == ["crps", "coverage@80%", "coverage@95%"]
    result = sm.evaluate(
        frame, **options, metrics="wis,scaled_crps,coverage@80%,winkler@95%,calibration@0.9"
    ).to_polars()
    theirs = {
        "wis": losses.mqloss(frame, {"m": [*names.values()]}, np.array([*names])).with_columns(pl.col("m") * 2),
        "scaled_crps": losses.scaled_crps(frame, {"m": [*names.values()]}, np.array([*names])),
        "coverage@80%": losses.coverage(frame, ["m"], 80),
        "winkler@95%": losses.winkler_score(frame, ["m"], 95),
        "calibration@0.9": losses.calibration(frame, {"m": "m-hi-80"}),
    }
    for name, table in theirs.items():
        assert result[name].to_list() == pytest.approx(table.sort("unique_id")["m"].to_list()), name


def test_a_row_for_each_quantile_gives_what_columns_do(rows, here):
    diffs = ["crps_diff", "coverage_diff@80%", "mae_diff"]
    shared = {
        "y_pred": "m",
        "baseline": "old",
        "weight": "w",
        "by": "k",
        "metrics": [*OF_QUANTILES, "rmse", "r2", *diffs],
    }
    long = pl.concat([as_long(rows), as_long(rows).head(7).with_columns(level=None)], how="vertical_relaxed")
    long.sample(fraction=1, shuffle=True, seed=0).write_csv("hub.csv", null_value="NA")
    medians = rows.with_columns(m="m_q0.5", old="old_q0.5")
    for view in (
        {},
        {"overall": True},
        {"cluster": "id", "ci": 0.9},
        {"average": "id", "ci": 0.9, "skip_undefined": True},
    ):
        result = sm.evaluate("hub.csv", quantile_column="level", derive={"k": "k + 0"}, **shared, **view)
        wide = sm.evaluate(medians, quantiles=WIDE, **shared, **view)
        assert_same_rows(result, wide, bound=1e-9)
        assert result.verdicts == wide.verdicts
    assert result.notes[0] == "Left out 7 rows with no level in 'level'."
    with ThreadPoolExecutor(2) as pool:
        saved = sm.Accumulator(y_pred="m", quantile_column="level").update("hub.csv", executor=pool).to_bytes()
    defaults = sm.Accumulator.from_bytes(saved).finalize()
    assert (defaults["n"], defaults.to_polars().columns[-2:]) == (ROWS, ["coverage@80%", "coverage@95%"])


def test_levels_with_unequal_counts_make_a_groups_scores_undefined(rows):
    long, options = (
        as_long(rows),
        {"y_pred": "m", "quantile_column": "level", "by": "k", "metrics": "wis,mae,pinball@0.9"},
    )
    gapped = sm.evaluate(long.filter((pl.col("id") != 0) | (pl.col("level") != 0.1)), **options)
    assert gapped.to_polars()["wis"].is_null().to_list() == [True, False, False]
    assert "do not all have the same levels" in gapped.notes[0]
    fewer = long.filter((pl.col("k") != 0) | pl.col("level").is_in([0.025, 0.975]))
    each = sm.evaluate(fewer, **options).to_dicts()[0]
    own = rows.filter(k=0)
    outer = {level: values for level, values in quantiles_of(own, "m").items() if level in (0.025, 0.975)}
    assert (each["n"], each["mae"], each["pinball@0.9"]) == (200, None, None)
    assert each["wis"] == pytest.approx(expected("wis", own, outer, weighted=False))
    assert np.isnan(sm.evaluate(fewer, **options, overall=True)["wis"])


def as_hub(truths, values, levels, **options):
    return sm.evaluate({"y_true": truths, "y_pred": values, "q": levels}, quantile_column="q", **options)


def test_a_forecast_with_no_row_for_its_median_is_missing():
    result = as_hub([1] * 5, [0, 1, 2, 50, 90], [0.1, 0.5, 0.9, 0.1, 0.9], metrics="mae")
    assert (result["n"], result["n_missing_pred"]) == (1, 1)


def test_levels_of_different_forecasts_are_not_taken_for_one():
    assert as_hub([1, 20], [0, 30], [0.1, 0.9], metrics="wis").to_dicts()[0]["wis"] is None


def test_crossed_rows_of_quantiles_cover_nothing():
    assert as_hub([1, 1], [2, 0], [0.1, 0.9], metrics="coverage@80%")["coverage@80%"] == 0


def test_published_forecasts_are_scored_as_they_ship(public_data):
    hub = {"labels": public_data / "flu_truth.csv", "on": ["target_end_date=date", "location"]}
    flu = sm.evaluate(
        public_data / "flu_forecasts.csv", y_true="value", y_pred="value", quantile_column="quantile", **hub
    )
    assert (flu["n"], round(flu["crps"], 1)) == (216, 198.6)
    rows = pl.read_csv(public_data / "forecast_cv.csv")
    result = sm.evaluate(public_data / "forecast_cv.csv", y_true="y", y_pred="AutoTFT", level=80)
    covered = rows["y"].is_between(rows["AutoTFT-lo-80"], rows["AutoTFT-hi-80"])
    assert result["coverage@80%"] == pytest.approx(covered.mean())


def test_normals_equal_scoringrules_and_scipy(rows):
    y, mean, sd = rows["y_true"].to_numpy(), rows["m"].to_numpy() + 0.3, np.geomspace(0.01, 1000, ROWS)
    names = ["coverage@80%", "width@80%", "winkler@80%", "pinball@0.9", "calibration@0.9"]
    result = sm.evaluate(y_true=y, y_pred=mean, sd=sd, weight=rows["w"], metrics=["nll", *names])
    normal = stats.norm(mean, sd)
    assert result["nll"] == pytest.approx(expected("nll", rows, normal), rel=1e-12)
    for name in names:
        assert result[name] == pytest.approx(
            expected(name, rows, {level: normal.ppf(level) for level in LEVELS}), 1e-12
        )
    each = sm.evaluate({"id": rows["id"], "y_true": y, "y_pred": mean, "s": sd}, sd="s", by="id", metrics="crps")
    assert each.to_polars()["crps"].to_list() == pytest.approx(scoringrules.crps_normal(y, mean, sd), rel=1e-13)


def test_a_normal_with_no_spread_is_a_point():
    result = sm.evaluate(y_true=[1, 2], y_pred=[1, 5], sd=[0, 0], metrics="crps,nll,coverage@80%")
    assert (result["crps"], result["coverage@80%"], np.isnan(result["nll"])) == (1.5, 0.5, True)


def test_samples_equal_scoringrules_in_any_container(rows, here):
    y, samples = (
        rows["y_true"].to_numpy(),
        rows["m"].to_numpy()[:, None] + np.random.default_rng(1).normal(0, 3, (ROWS, 30)),
    )
    frame = pl.DataFrame({"y_true": y, "s": samples})
    lists = frame.with_columns(pl.col("s").cast(pl.List(pl.Float64)))
    lists.write_parquet("a.parquet")
    lists.write_ndjson("a.jsonl")
    lists.to_pandas().to_csv("a.csv")
    quantiles = {level: np.quantile(samples, level, axis=1) for level in LEVELS}
    results = [sm.evaluate(source, samples="s") for source in (frame, lists, "a.parquet", "a.jsonl", "a.csv")]
    for result in (sm.evaluate(y_true=y, samples=samples), *results):
        assert result["crps"] == pytest.approx(scoringrules.crps_ensemble(y, samples).mean(), rel=1e-8)
        assert result["coverage@80%"] == pytest.approx(expected("coverage@80%", rows, quantiles, weighted=False))
        assert result["mae"] == pytest.approx(abs(samples.mean(axis=1) - y).mean())
    assert sm.evaluate(y_true=y, y_pred=y + 1, samples=samples)["mae"] == 1


def test_samples_may_differ_in_length_or_be_missing():
    lists = [[3.0], [0.0, 4.0, 1e9], None, [1.0, None], [5.0, 2.0]]
    result = sm.evaluate({"y_true": [1.0] * 5, "s": pl.Series(lists)}, samples="s")
    whole = [np.array(own) for own in (lists[0], lists[1], lists[4])]
    scores = [abs(x - 1).mean() - abs(x[:, None] - x).mean() / 2 for x in whole]
    assert (result["crps"], result["n_missing_pred"]) == (pytest.approx(np.mean(scores), rel=1e-12), 2)


def test_a_training_loop_takes_its_form_from_the_first_arrays():
    accumulator = sm.Accumulator()
    for y in ([0.0], [4.0]):
        accumulator.update(y_true=y, samples=[[1.0, 3.0]])
    assert (sm.Accumulator() + accumulator).finalize()["crps"] == 1.5
    with pytest.raises(sm.OptionError, match="differ in their `samples`"):
        accumulator.update(y_true=[0], y_pred=[1], sd=[1])


def test_a_missing_quantile_is_a_missing_prediction_and_crossed_ones_are_counted():
    rows = {"y_true": [0, 0, 0], "y_pred": [1, 1, 9], "lo": [-1, 3, None], "hi": [1, 2, 1]}
    result = sm.evaluate(rows, quantiles={0.1: "lo", 0.9: "hi"})
    assert (result["n_missing_pred"], result["mae"], result["coverage@80%"]) == (1, 1, 0.5)
    assert any("cross in 1 row" in note for note in result.notes)
    assert [bool(each) for each in result.check("coverage@80%>=50%", "coverage@80%>=75%", "n_missing_pred<=1")] == [
        True,
        False,
        True,
    ]


def test_a_point_baseline_has_the_crps_of_its_absolute_error(rows):
    frame = rows.with_columns(naive=pl.col("y_true") + 2)
    result = sm.evaluate(frame, y_pred="m", baseline="naive", sd="{model}_sd", ci=0.95, metrics="crps,crps_diff")
    assert result["crps_diff"] == pytest.approx(result["crps"] - 2)
    assert "better. Its crps is" in result.verdicts[0]


TABLE = {
    "y_true": [1.0, 2.0],
    "y_pred": [1.0, 2.0],
    "lo": [0.0, -1.0],
    "big": [0.5, np.inf],
    "s": pl.Series([[1.0], []]),
}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": {1.5: "lo"}}, "level 1.5"),
        ({"quantile_column": "big"}, "row 2, column 'big': inf is not a quantile's level"),
        ({"sd": "lo"}, "row 2, column 'lo': -1.0 is not a standard deviation"),
        ({"sd": "big"}, "row 2, column 'big': inf is infinite"),
        ({"quantiles": {0.1: "big"}}, "row 2, column 'big': inf is infinite"),
        ({"samples": "s"}, r"row 2, column 's': \[\] has no samples"),
        ({"samples": "lo"}, "takes lists of numbers"),
        ({"quantiles": {0.1: "{model}_q10"}}, "no column 'y_pred_q10'"),
        (
            {"quantiles": {0.1: "lo"}, "metrics": "coverage@80%"},
            "needs the 0.9 quantile, and the forecast has only 0.1",
        ),
        ({"quantile_column": "q", "derive": {"q": "0.5"}, "metrics": "coverage@80%"}, "needs the 0.1 quantile"),
        ({"quantile_column": "lo", "ci": 0.9}, "needs `cluster`"),
        ({"level": 0.8}, "such as 80"),
        ({"sd": "lo", "level": 80}, "different forms"),
        ({"sd": "lo", "y_pred": ["y_pred", "big"]}, "cannot share"),
        ({"metrics": "crps"}, "needs a probabilistic forecast"),
        ({"metrics": "nll", "level": 80}, "give `sd`"),
    ],
)
def test_a_wrong_forecast_is_explained(options, message):
    with pytest.raises(sm.StreamMetricsError, match=message):
        sm.evaluate(TABLE, **options)

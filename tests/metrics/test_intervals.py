import numpy as np
import polars as pl
import pytest
import statsmodels.api as statsmodels
from scipy import stats

import streammetrics as sm
from streammetrics.metrics.student import student_t

REPEATS, ROWS = 2000, 5000


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_student_t_agrees_with_scipy(level):
    freedom = np.array([1, 2, 3, 4, 7, 30, 299, 300, 5000, 1e9])
    assert student_t(level, freedom) == pytest.approx(stats.t.ppf((1 + level) / 2, freedom), rel=1e-9)


def simulated(errors, **options):
    """Each repeat is a group, so that one scan runs them all."""
    accumulator = sm.Accumulator(by=["repeat", *options.values()], metrics="mse,rmse,mae,bias,wape", ci=0.95)
    for first in range(0, REPEATS, 200):
        e = errors((200, ROWS))
        rows = {"repeat": np.arange(first, first + 200).repeat(ROWS), "site": np.arange(e.size) % 200}
        accumulator.update(pl.DataFrame(rows).with_columns(y_true=10.0, y_pred=10 + e.ravel()))
    return accumulator.finalize(**options).to_polars()


def assert_covers(rows, mse, mae, bias):
    for name, value in {"mse": mse, "rmse": mse**0.5, "mae": mae, "wape": mae / 10, "bias": bias}.items():
        assert 0.93 <= ((rows[f"{name}_low"] <= value) & (value <= rows[f"{name}_high"])).mean() <= 0.97, name


def test_coverage_on_normal_errors():
    assert_covers(simulated(np.random.default_rng(1).standard_normal), 1, (2 / np.pi) ** 0.5, 0)


def test_coverage_on_skewed_errors():
    random = np.random.default_rng(2)
    assert_covers(simulated(lambda shape: random.gamma(4, 1, shape)), 20, 4, 4)


def test_coverage_on_clustered_errors():
    random = np.random.default_rng(3)

    def errors(shape):
        return 0.8 * random.standard_normal(shape) + 0.6 * np.tile(random.standard_normal((shape[0], 200)), ROWS // 200)

    assert_covers(simulated(errors, cluster="site"), 1, (2 / np.pi) ** 0.5, 0)


@pytest.fixture
def rows():
    random = np.random.default_rng(4)
    y, site = random.normal(50, 5, 400), random.integers(0, 35, 400)
    columns = {"y_pred": y + random.normal(site / 30, 1), "old": y + random.normal(0, 2, 400)}
    return pl.DataFrame({"y_true": y, **columns, "site": site, "w": random.uniform(1, 3, 400), "half": site % 2})


def test_a_difference_has_the_paired_t_interval(rows):
    result = sm.evaluate(rows, baseline="old", ci=0.9)
    expected = stats.ttest_rel(*((rows[name] - rows["y_true"]).abs() for name in ("y_pred", "old")))
    assert (result["mae_diff_low"], result["mae_diff_high"]) == pytest.approx(expected.confidence_interval(0.9), 1e-9)


def test_clusters_agree_with_statsmodels_for_each_group(rows):
    for row in sm.evaluate(rows, weight="w", by=["half", "site"], cluster="site", ci=0.95).to_dicts():
        own = rows.filter(half=row["half"])
        model = statsmodels.WLS(
            (own["y_pred"] - own["y_true"]).abs().to_numpy(), np.ones(own.height), own["w"].to_numpy()
        )
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": own["site"].to_numpy()}, use_t=True)
        assert (row["mae_low"], row["mae_high"]) == pytest.approx(fit.conf_int()[0], 1e-9)


def test_the_time_bucket_can_be_the_cluster(rows):
    daily = rows.with_columns(ts=pl.col("site").cast(pl.Date))
    by_day, by_site = (
        sm.evaluate(daily, time="ts", cluster="ts", ci=0.95),
        sm.evaluate(rows, by="site", cluster="site", ci=0.95),
    )
    assert by_day["mae_low"] == pytest.approx(by_site["mae_low"])


def test_intervals_stay_in_range_and_admit_their_doubts():
    few = sm.evaluate(y_true=[1, 1, 1], y_pred=[1, 1, 50], ci=0.95, metrics="rmse,within@1")
    assert (few["rmse_low"], few["within@1_high"]) == (0, 1)
    assert "fewer than 30 rows" in few.notes[-1]
    assert "tail is so heavy" in sm.evaluate(y_true=[1] * 100, y_pred=[2] * 99 + [900], ci=0.95).notes[-1]
    assert np.isnan(sm.evaluate(y_true=[1], y_pred=[2], ci=0.95)["mae_low"])


@pytest.mark.parametrize(
    ("model", "baseline", "word"),
    [("y_pred", "old", ": better."), ("old", "y_pred", ": worse."), ("old", "twin", ": no clear difference.")],
)
def test_the_table_ends_in_a_verdict(rows, model, baseline, word):
    rows = rows.with_columns(twin=pl.col("y_true") + (pl.col("old") - pl.col("y_true")).reverse())
    result = sm.evaluate(rows, y_pred=model, baseline=baseline, ci=0.95)
    assert word in result.verdicts[0]
    assert result.check("mae_diff_high<0").passed == ("better" in word)


def test_a_doubt_attaches_to_its_own_model_only(rows):
    rows = rows.with_columns(wild=rows["y_pred"].clone().scatter(0, 1e6))
    steady, wild = sm.evaluate(rows, y_pred=["y_pred", "wild"], baseline="old", ci=0.95).verdicts
    assert "Take care" not in steady
    assert wild.endswith("Take care: the tail is so heavy that one row dominates.")

import numpy as np
import polars as pl
import pytest
from scipy import stats

import streammetrics as sm

KINDS = {"narrow_intervals", "wide_intervals", "high_coverage", "crossed_quantiles"}


def found(frame, **options):
    findings = sm.evaluate(frame, explain=True, **options).findings
    return {each.kind: each for each in findings if each.kind in KINDS}


def normal(sd, rows=4000, seed=0, offset=0.0):
    """The true standard deviation is 5."""
    random = np.random.default_rng(seed)
    mean = random.uniform(50, 150, rows)
    return pl.DataFrame({"y_true": random.normal(mean, 5), "y_pred": mean + offset, "sd": float(sd)})


@pytest.mark.parametrize(("sd", "kind"), [(3.5, "narrow_intervals"), (7, "wide_intervals")])
def test_intervals_of_the_wrong_width_are_an_alarm(sd, kind):
    frame = normal(sd)
    findings = found(frame, sd="sd")
    assert {name: each.alarm for name, each in findings.items()} == {kind: True}
    distances = ((frame["y_true"] - frame["y_pred"]).abs() / sd).to_numpy()
    assert {each["stated"]: each["observed"] for each in findings[kind].evidence["intervals"]} == {
        level: pytest.approx((distances <= stats.norm.ppf(0.5 + level / 2)).mean()) for level in (0.8, 0.95)
    }


def test_the_side_on_which_truths_escape_is_given():
    frame = normal(5, offset=-6)
    above = (frame["y_true"] > frame["y_pred"] + 5 * stats.norm.ppf(0.975)).mean()
    assert f"and {above:.0%} above it" in found(frame, sd="sd")["narrow_intervals"].message


@pytest.mark.parametrize("rows", [10, 40, 300, 5000])
def test_calibrated_forecasts_raise_nothing(rows):
    assert not any(found(normal(5, rows, seed), sd="sd") for seed in range(20))


@pytest.mark.parametrize("rates", [(0.2, 2), (2, 6)])
def test_right_intervals_for_counts_are_not_called_too_wide(rates):
    random = np.random.default_rng(0)
    rate = random.uniform(*rates, 8000)
    ends = {"y_pred-lo-80": stats.poisson.ppf(0.1, rate), "y_pred-hi-80": stats.poisson.ppf(0.9, rate)}
    findings = found(pl.DataFrame({"y_true": random.poisson(rate), "y_pred": rate, **ends}), level=[80])
    assert {name: each.alarm for name, each in findings.items()} == {"high_coverage": False}


@pytest.mark.parametrize(("rows", "alarm"), [(3, False), (400, True)])
def test_crossed_quantiles_are_counted(rows, alarm):
    reach = pl.when(pl.int_range(pl.len()) < rows).then(-1).otherwise(6.4)
    frame = normal(5).with_columns(low=pl.col("y_pred") - reach, high=pl.col("y_pred") + reach)
    crossed = found(frame, quantiles={0.1: "low", 0.9: "high"})["crossed_quantiles"]
    assert (crossed.evidence["rows"], crossed.alarm) == (rows, alarm)

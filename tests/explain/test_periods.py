import numpy as np
import polars as pl
import pytest

import streammetrics as sm


def about_time(scale=lambda store, day: 1, level=lambda store, day: 1, stores=3, rows=12_000, seed=0, tail=30):
    """Four weeks of sales. `scale` multiplies the errors, and `level` the truths and predictions alike."""
    random = np.random.default_rng(seed)
    store, day = random.integers(0, stores, rows), random.integers(0, 28, rows)
    y = random.uniform(50, 150, rows) * level(store, day)
    error = 4 * random.standard_t(tail, rows) * scale(store, day) * level(store, day)
    dates = np.datetime64("2024-03-01") + day * np.timedelta64(1, "D")
    frame = pl.DataFrame({"y_true": y, "y_pred": y + error, "store": store, "day": dates})
    findings = sm.evaluate(frame, by="store", time="day", explain=True).findings
    return {each.kind: each for each in findings}, store, day, np.abs(error)


def test_one_bad_day_is_named_and_is_no_lasting_rise():
    found, _, day, errors = about_time(lambda store, day: np.where(day == 23, 3, 1))
    (period,) = found["bad_periods"].evidence["periods"]
    assert period["keys"] == {"day": "2024-03-24"}
    assert (period["mae"], period["mae_of_rest"]) == pytest.approx((errors[day == 23].mean(), errors[day != 23].mean()))
    assert "error_rose" not in found


@pytest.mark.parametrize(("stores", "rows", "first_day"), [(3, 12_000, 14), (500, 200_000, 24)])
def test_the_store_whose_error_tripled_is_named_with_the_day(stores, rows, first_day):
    found, store, day, errors = about_time(
        lambda store, day: np.where((store == 1) & (day >= first_day), 3, 1), stores=stores, rows=rows
    )
    (rise,) = found["error_rose"].evidence["rises"]
    assert (rise["keys"], rise["since"]) == ({"store": 1}, f"2024-03-{first_day + 1}")
    assert rise["mae"] == pytest.approx(errors[(store == 1) & (day >= first_day)].mean())
    assert rise["mae_before"] == pytest.approx(errors[(store == 1) & (day < first_day)].mean())


def test_a_rise_in_every_store_is_blamed_on_none():
    found = about_time(lambda store, day: np.where(day >= 7, 2, 1))[0]
    assert [(rise["keys"], rise["since"]) for rise in found["error_rose"].evidence["rises"]] == [({}, "2024-03-08")]


@pytest.mark.parametrize(
    "change",
    [
        {"level": lambda store, day: np.where(day >= 24, 3, 1)},
        {"scale": lambda store, day: np.where((store == 0) & (day >= 14), 0.3, 1), "stores": 2},
    ],
    ids=["busier days", "another store improves"],
)
def test_what_is_no_deterioration_is_not_called_one(change):
    assert not {"error_rose", "bad_periods"} & about_time(**change)[0].keys()


@pytest.mark.parametrize(("stores", "tail"), [(3, 30), (400, 30), (400, 3), (1500, 3)])
def test_noise_raises_hardly_any_alarm_about_segments_or_time(stores, tail):
    kinds = {"error_rose", "bad_periods", "absolute_segments", "percentage_segments"}
    runs = [about_time(stores=stores, tail=tail, seed=seed)[0] for seed in range(20)]
    assert sum(bool(kinds & found.keys()) for found in runs) <= 1

import numpy as np
import pytest

import streammetrics as sm


def verdict(y, p, b, **options):
    return sm.evaluate({"y_true": y, "y_pred": p, "b": b}, baseline="b", **options).verdicts[0]


@pytest.mark.parametrize("metrics", ["pinball@0.9", "r2,pinball@0.9,mae", "pinball_diff@0.9"])
def test_a_verdict_is_on_the_first_loss_that_was_asked_for(metrics):
    said = verdict([0, 0, 0, 10], [10] * 4, [0] * 4, metrics=metrics)
    assert "better on these rows. Its pinball@0.9 is 1.5 (66.67%) lower." in said


@pytest.mark.parametrize("options", [{}, {"ci": 0.95}, {"metrics": "r2"}])
def test_predicting_zero_for_intermittent_demand_is_mixed(options):
    y = 10.0 * (np.random.default_rng(0).random(5000) < 0.3)
    said = verdict(y, np.zeros(5000), np.full(5000, 3.0), **options)
    assert said.startswith("y_pred against b: mixed")
    assert "mae is" in said.split("lower")[0]
    assert "mse is" in said.split("lower")[1]


def test_a_verdict_says_what_share_of_rows_it_covers():
    assert "covers only 1 of the 4 rows with a truth (25.00%)" in verdict([0] * 4, [1, 1, None, None], [2, None, 2, 2])
    assert "there is no verdict on mae, because no row has a baseline" in verdict([0], [1], [None])


def test_a_verdict_on_part_of_the_rows_says_so_at_once():
    rows = {"y_true": [0] * 4, "y_pred": [1, 1, None, None], "old": [2] * 4}
    (verdict,) = sm.evaluate(rows, baseline="old", ci=0.95).verdicts
    assert verdict.startswith("y_pred against old: better on the rows that both predict.")


def test_tables_rank_models_only_on_the_same_rows():
    rows = {
        "y_true": [1, 2, 3, 4],
        "a": [3, 4, 5, 6],
        "b": [1, 2, 3, 9],
        "c": [3, 4, 5, 6],
        "cheap": [1, None, None, None],
    }
    text = " ".join(repr(sm.evaluate(rows, y_pred=["a", "b", "c"])).split())
    assert (
        "Best first, by mae over all rows in view: b, a = c. Best first, by mse over all rows in view: a = c, b."
        in text
    )
    assert "Best" not in repr(sm.evaluate(rows, y_pred=["a", "cheap"]))

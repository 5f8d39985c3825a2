"""The spread of the truth, on rows that make a one-pass formula cancel, against exact fractions."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import streammetrics as sm
from streammetrics.statistics.program import BLOCK

ROWS = 6000
POSITIONS = np.arange(ROWS)
TRUTHS = {
    "far from zero": lambda noise: 1e12 + noise,
    "an outlier starts each block": lambda noise: np.where(POSITIONS % BLOCK < 3, 1e7, noise),
    "a jump": lambda noise: np.where(POSITIONS < 10, 0, 1e9) + noise,
    "mostly missing": lambda noise: np.where(POSITIONS % 2500 < 2400, np.nan, 1e9 + noise),
}
WEIGHTS = {
    "none": None,
    "light at first": np.where(POSITIONS % BLOCK < 3, 1e-30, 1.0),
    "growing": 1.05 ** (POSITIONS % 3000),
    "mostly zero": np.where(POSITIONS % 2500 < 2450, 0.0, 2.0),
}
KEYS = {"one group": POSITIONS * 0, "runs": POSITIONS // 100 % 3, "scattered": POSITIONS % 3}


def unexplained_share(rows):
    y, p, w = ([Fraction(value) for value in rows[name]] for name in ("y_true", "y_pred", "w"))
    mean = sum(map(Fraction.__mul__, w, y, strict=False)) / sum(w)
    errors = sum(weight * (truth - own) ** 2 for truth, own, weight in zip(y, p, w, strict=True))
    return errors / sum(weight * (truth - mean) ** 2 for truth, weight in zip(y, w, strict=True))


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("truths", TRUTHS)
def test_the_share_of_the_spread_that_is_unexplained_keeps_twelve_digits(truths, weights, keys):
    random, w = np.random.default_rng(0), WEIGHTS[weights]
    y = TRUTHS[truths](random.normal(size=ROWS))
    # Errors as wide as the truths keep 1 - r2 large enough to show every digit.
    columns = {"y_true": y, "y_pred": y + 1e10 * random.normal(size=ROWS), "w": 1.0 if w is None else w}
    rows = pl.DataFrame({**columns, "key": KEYS[keys]})
    by = None if keys == "one group" else "key"
    result = sm.evaluate(rows, by=by, weight=None if w is None else "w", metrics="r2,pearson").to_polars()
    for key, r2 in enumerate(result["r2"]):
        scored = rows.filter(pl.col("y_true").is_not_nan(), pl.col("w") > 0, key=key)
        assert (r2 is None) == scored.is_empty()
        if r2 is not None:
            assert 1 - r2 == pytest.approx(float(unexplained_share(scored)), rel=1e-12)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("truths", TRUTHS)
def test_slices_that_are_added_abreast_keep_twelve_digits_too(truths, weights):
    random, w = np.random.default_rng(0), WEIGHTS[weights]
    y = TRUTHS[truths](random.normal(size=ROWS))
    features = {name: random.integers(0, 2, ROWS) for name in "abcde"}
    columns = {"y_true": y, "y_pred": y + 1e10 * random.normal(size=ROWS), "w": 1.0 if w is None else w}
    rows = pl.DataFrame({**columns, **features})
    scored = rows.filter(pl.col("y_true").is_not_nan(), pl.col("w") > 0)
    slices = sm.evaluate(rows, slices=list(features), weight=None if w is None else "w").slices
    assert slices.height == 10
    for label, r2 in slices.select("slice", "r2").drop_nulls().iter_rows():
        assert 1 - r2 == pytest.approx(float(unexplained_share(scored.filter(pl.sql_expr(label)))), rel=1e-12)

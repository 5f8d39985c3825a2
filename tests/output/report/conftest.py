import importlib.util

import numpy as np
import polars as pl
import pytest


@pytest.fixture(autouse=True)
def _extra(require):
    require(all(map(importlib.util.find_spec, ("altair", "jinja2", "vl_convert"))), "the report extra")


@pytest.fixture(scope="session")
def sales():
    """Makes four weeks of sales in which every store has rows. `scale` multiplies the errors of y_pred."""

    def make(stores=("north", "south", "west"), rows=6000, scale=lambda store, day: 1):
        random = np.random.default_rng(3)
        y, store, minutes = (
            random.uniform(50, 150, rows),
            np.arange(rows) % len(stores),
            np.arange(rows) * 40320 // rows,
        )
        return pl.DataFrame(
            {
                "y_true": y,
                "y_pred": y + random.normal(0, 4, rows) * scale(store, minutes // 1440),
                "old": y + random.normal(0, 10, rows),
                "store": pl.Series(stores).gather(store),
                "ts": np.datetime64("2024-01-01", "us") + minutes * np.timedelta64(1, "m"),
                "w": random.uniform(0, 2, rows),
            }
        )

    return make

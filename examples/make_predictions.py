"""Write a file of made-up prices and two models' predictions: make_predictions.py [FILE [ROWS]]"""

import sys

import numpy as np
import polars as pl

path = sys.argv[1] if len(sys.argv) > 1 else "predictions.parquet"
rows = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000

random = np.random.default_rng(0)
price = random.lognormal(4, 0.7, rows)
elapsed = np.sort(random.integers(0, 28 * 86_400_000, rows)).astype("timedelta64[ms]")
pl.DataFrame(
    {
        "ts": np.datetime64("2024-10-01", "ms") + elapsed,
        "store": pl.Series(["north", "south", "west"]).gather(random.integers(0, 3, rows)),
        "price": price,
        "v1": price * random.lognormal(0.02, 0.15, rows),
        "v2": price * random.lognormal(0.00, 0.12, rows),
    }
).with_columns(pl.col("ts").dt.replace_time_zone("UTC")).write_parquet(path)

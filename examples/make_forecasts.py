"""Write made-up daily sales to sales.parquet, and two models' rolling forecasts of them to backtest.parquet."""

import numpy as np
import polars as pl

SHOPS, DAYS, HORIZON = 50, 140, 7
START, DAY = np.datetime64("2024-01-01"), np.timedelta64(1, "D")
SD = 8
Z_90 = 1.2816  # the 0.9 quantile of a standard normal

random = np.random.default_rng(0)
shop, day = np.indices((SHOPS, DAYS)).reshape(2, -1)
expected = 100 + shop + 20 * np.sin(2 * np.pi * day / 7)
sales = pl.DataFrame({"shop": shop, "date": START + day * DAY, "sales": random.normal(expected, SD)})
sales.write_parquet("sales.parquet")

forecasts = sales.with_columns(
    cutoff=START + (day // HORIZON * HORIZON - 1) * DAY,  # the last day that the models had seen
    naive=pl.col("sales").shift(7).over("shop"),
    model=expected,
    model_q10=expected - Z_90 * SD,
    model_q90=expected + Z_90 * SD,
)
forecasts.filter(day >= DAYS - 4 * HORIZON).write_parquet("backtest.parquet")

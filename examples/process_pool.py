"""Share files out among processes. Any concurrent.futures.Executor works the same way."""

import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl

import streammetrics as sm

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2) as pool:
        for day in range(4):
            price = np.random.default_rng(day).uniform(10, 100, 10_000)
            pl.DataFrame({"day": day, "price": price, "predicted": price + 2}).write_parquet(f"{folder}/{day}.parquet")

        print(sm.evaluate(folder, y_true="price", y_pred="predicted", by="day", overall=True, executor=pool))

"""A model's world shifts on the afternoon of its second day. A monitor notices within hours."""

import datetime as dt
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import streammetrics as sm

START, SHIFT = dt.datetime(2024, 10, 1, tzinfo=dt.UTC), 38
random = np.random.default_rng(0)

with tempfile.TemporaryDirectory() as folder:
    landing = Path(folder, "landing")
    landing.mkdir()
    monitor = sm.Monitor(Path(folder, "model.db"), time="ts", every="1h")

    for hour in range(72):
        predicted = random.normal(100, 20, 500)
        actual = predicted + random.normal(3 * max(hour - SHIFT, 0), 10, 500)
        rows = pl.DataFrame({"ts": START + dt.timedelta(hours=hour), "y_true": actual, "y_pred": predicted})
        rows.write_parquet(landing / f"{hour:02}.parquet")

        monitor.run(landing)  # reads only the new file
        recent = monitor.finalize(last="3h", metrics="mae,bias")
        if not (checks := recent.check("mae<=12")):
            print(f"The drift began in hour {SHIFT}, and was caught in hour {hour}.\n\n{recent}\n\n{checks}")
            break
    else:
        raise SystemExit("The drift went unnoticed.")

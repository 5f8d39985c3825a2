"""Does a new model of buildings' energy use beat the one in production?

Prints the metrics, findings and verdicts, and writes report.html into the current folder.
Needs the report extra.
"""

from pathlib import Path

import numpy as np
import polars as pl

import streammetrics as sm

ROWS = 200_000
TYPICAL_KWH = {"home": 30, "shop": 120, "school": 300, "office": 450, "hospital": 900, "factory": 1500}

random = np.random.default_rng(0)
building = random.choice(list(TYPICAL_KWH), ROWS, p=[0.4, 0.2, 0.1, 0.15, 0.05, 0.1])
day = random.integers(0, 120, ROWS)
kwh = pl.Series(building).replace_strict(TYPICAL_KWH).to_numpy() * random.lognormal(0, 0.45, ROWS)

readings = pl.DataFrame(
    {
        "building": building,
        "date": np.datetime64("2025-01-01") + day * np.timedelta64(1, "D"),
        "kwh": kwh,
        "production": kwh * random.lognormal(0, 0.16, ROWS),
        # Better on the whole, but poor on homes, and it drifts upwards in the last month.
        "candidate": kwh * random.lognormal(np.maximum(day - 90, 0) / 300, np.where(building == "home", 0.25, 0.1)),
    }
)

accumulator = sm.Accumulator(
    y_true="kwh", y_pred="candidate", baseline="production", by="building", time="date", ci=0.95, explain=True
)
accumulator.update(readings)

# Errors on one day are related, so days are the independent units, not rows.
result = accumulator.finalize(overall=True, cluster="date")
print(result)
print(result.check("mae_diff_high<0"))

Path("report.html").write_text(result.to_html())
print("Wrote report.html")

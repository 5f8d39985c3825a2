"""Set up, generate five million predictions, and evaluate them."""

import tempfile
from pathlib import Path

from environment import prepare, run

prepare()
with tempfile.TemporaryDirectory() as folder:
    path = str(Path(folder, "predictions.parquet"))
    run("examples/make_predictions.py", path, "5000000")
    options = ["--y-true", "price", "--y-pred", "v1", "--y-pred", "v2"]
    print("$ streammetrics evaluate predictions.parquet", *options, flush=True)
    run("-m", "streammetrics", "evaluate", path, *options)

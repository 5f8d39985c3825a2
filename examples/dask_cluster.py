"""Score files, and a Dask DataFrame, on a Dask cluster. Needs the dask extra."""

import tempfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import streammetrics as sm

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}

if __name__ == "__main__":
    # For a real cluster: Client("tcp://scheduler:8786"), and a folder or URL that every worker can read.
    with (
        LocalCluster(n_workers=2, **LOCAL) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        price = np.random.default_rng(0).uniform(10, 100, 40_000)
        dd.from_pandas(pd.DataFrame({"price": price, "predicted": price + 2}), npartitions=4).to_parquet(folder)

        # Fastest: the workers read the files themselves.
        print(sm.evaluate(folder, y_true="price", y_pred="predicted", executor=client))

        # When Dask has work to do first.
        frame = dd.read_parquet(folder)
        print(sm.evaluate(frame.assign(dear=frame.price > 50), y_true="price", y_pred="predicted", by="dear"))

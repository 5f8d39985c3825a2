import json
import os
import socket
import sys
from concurrent.futures import ProcessPoolExecutor

import polars as pl
import psutil
import pytest

import streammetrics as sm


@pytest.fixture
def dd(needs_dask):
    import dask.dataframe

    return dask.dataframe


def test_files_on_a_cluster_equal_one_process(client, folder, question, assert_same):
    assert_same(sm.evaluate(folder, executor=client, **question), sm.evaluate(folder, **question))
    assert set(
        client.run(lambda: sys.modules["polars"].thread_pool_size() if "polars" in sys.modules else 1).values()
    ) == {1}


@pytest.mark.parametrize("where", ["executor", "default client", "threads"])
def test_a_dataframe_equals_one_process(client, dd, folder, question, assert_same, where):
    import dask

    with dask.config.set(scheduler=client if where == "default client" else None):
        result = sm.evaluate(dd.read_parquet(folder), executor=client if where == "executor" else None, **question)
    assert_same(result, sm.evaluate(folder, **question))


def test_a_dataframe_runs_on_a_forked_pool(dd, folder, assert_same):
    expected = sm.evaluate(folder, by="store")
    with ProcessPoolExecutor(1) as pool:
        assert_same(sm.evaluate(dd.read_parquet(folder), by="store", executor=pool), expected)


def test_only_needed_columns_are_read(client, dd, rows):
    data = rows.to_pandas()

    def read(start, columns=None):
        assert sorted(columns) == ["store", "y_pred", "y_true"]
        return data[start : start + 6000][columns]

    frame = dd.from_map(read, [0, 6000], meta=data.head(0))
    assert sm.evaluate(frame, by="store", executor=client).to_polars().height == 4


def test_the_index_of_a_shuffled_frame_is_a_column(client, dd, folder, assert_same):
    frame = dd.read_parquet(folder).set_index("ts")
    assert_same(sm.evaluate(frame, time="ts", executor=client), sm.evaluate(folder, time="ts"))


def test_a_dataframe_takes_labels_from_files_but_cannot_be_them(dd, folder, assert_same):
    frame = dd.read_parquet(folder).drop(columns=["y_true", "store"])
    assert_same(sm.evaluate(frame, labels=folder, on="id", by="store"), sm.evaluate(folder, by="store"))
    with pytest.raises(sm.OptionError, match="`labels` must be paths"):
        sm.evaluate(folder, labels=frame, on="id")


def test_a_dataframe_is_one_anonymous_part(dd, folder):
    assert [part.kind for part in sm.Accumulator().update(dd.read_parquet(folder)).parts] == ["anonymous"]


def test_a_bad_row_is_the_same_error(client, dd, bad_folder, error_of):
    local = error_of(bad_folder)
    assert error_of(bad_folder, executor=client) == local
    for executor in (client, None):
        message = error_of(dd.read_parquet(bad_folder), executor=executor)
        assert message == local.replace(str(bad_folder / "1.parquet"), "Partition 1 of the data")


def test_a_missing_column_lists_them_all(dd, rows, folder, error_of):
    assert error_of(dd.read_parquet(folder), y_pred="pred") == error_of(rows, y_pred="pred")


@pytest.mark.parametrize("source", ["files", "dataframe"])
def test_a_worker_that_dies_mid_run_changes_nothing(client, dd, folder, tmp_path, assert_same, source):
    from distributed import WorkerPlugin

    grave = tmp_path / "died"

    class DieOnce(WorkerPlugin):
        """With one outcome delivered or waiting, and another just computed."""

        finished = 0

        def transition(self, key, start, finish, **_):
            self.finished += (start, finish) == ("executing", "memory") and str(key).startswith("run-")
            if self.finished == 2:
                try:
                    grave.touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    client.wait_for_workers(2)
    client.register_plugin(DieOnce(), name="die-once")
    options = {"by": "store", "metrics": "rmse,r2,median_ae"}
    result = sm.evaluate(folder if source == "files" else dd.read_parquet(folder), executor=client, **options)
    client.wait_for_workers(2)
    client.unregister_worker_plugin("die-once")
    assert grave.exists()
    assert_same(result, sm.evaluate(folder, **options))


def test_the_test_cluster_listens_only_on_loopback(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [s for p in processes if p.status() != psutil.STATUS_ZOMBIE for s in p.net_connections()]
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_the_command_line_takes_an_address(client, cli, rows, bad_folder):
    rows.write_parquet("relative.parquet", row_group_size=1000)
    printed = cli("evaluate", "relative.parquet", "--dask", client.scheduler.address, "--format", "json").stdout
    expected = rows.select((pl.col("y_pred") - pl.col("y_true")).abs().mean()).item()
    assert json.loads(printed)["rows"][0]["mae"] == pytest.approx(expected, rel=1e-12)
    there = cli("evaluate", bad_folder, "--dask", client.scheduler.address, status=2)
    assert there.stderr == cli("evaluate", bad_folder, status=2).stderr


def test_an_address_with_no_scheduler_is_a_short_error(needs_dask, cli, folder):
    import dask

    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{silent.getsockname()[1]}", "wrong://127.0.0.1"):
            assert "No Dask scheduler answers" in cli("evaluate", folder, "--dask", address, status=2).stderr


def test_without_dask_the_message_says_what_to_install(cli, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    message = cli("evaluate", folder, "--dask", "tcp://127.0.0.1:0", status=2).stderr
    assert "pip install '/path/to/streammetrics[dask]'" in message

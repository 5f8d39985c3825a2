import contextlib
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import polars as pl
import psutil
import pyarrow.parquet as pq
import pytest

import streammetrics as sm
from streammetrics.execution import engines, jobs


@pytest.fixture(scope="module")
def pool(rows):
    """The default, which on Linux forks a process whose Polars is already running."""
    rows.group_by("store").len()
    with ProcessPoolExecutor(2) as pool:
        yield pool


class Inline(Executor):
    """Runs the first few tasks as they are submitted, and leaves the others waiting."""

    _max_workers = 2

    def __init__(self, runs=10**6):
        self.runs, self.tasks, self.futures = runs, [], []

    def submit(self, function, task):
        self.tasks.append(task)
        self.futures.append(future := Future())
        if len(self.futures) <= self.runs:
            future.set_result(function(task))
        return future


def test_a_default_process_pool_equals_one_process(pool, folder, question, assert_same):
    assert_same(sm.evaluate(folder, executor=pool, **question), sm.evaluate(folder, **question))


def test_a_thread_pool_equals_one_process(folder, question, assert_same):
    with ThreadPoolExecutor(3) as threads:
        assert_same(sm.evaluate(folder, executor=threads, **question), sm.evaluate(folder, **question))


def test_whole_files_are_the_parts(pool, folder):
    accumulator = sm.Accumulator().update(folder, executor=pool)
    assert accumulator.parts == sm.Accumulator().update(folder).parts
    with pytest.raises(sm.DuplicatePartError):
        accumulator.update(folder / "0.parquet")


def test_a_named_part_has_the_same_row_count(pool, folder):
    assert sm.Accumulator().update(folder, part="a", executor=pool).parts[0].content == "12000"


def test_the_worst_rows_keep_their_places(pool, folder):
    there, here = (
        sm.Accumulator(explain=True)
        .update(folder, executor=e)
        .state()
        .tables["all_rows"]
        .statistics["worst_rows"]
        .cells[0]
        for e in (pool, None)
    )
    assert there == here != ()


def test_large_files_are_cut_and_small_ones_bundled(folder):
    sm.evaluate(folder, executor=(inline := Inline()))
    shares = [pickle.loads(task.work).files for task in inline.tasks]
    ranges = [share[0].row_groups for share in shares if 0 in share]
    assert len(ranges) > 2
    assert [group for groups in ranges for group in groups] == list(range(18))
    assert any(len(share) > 1 for share in shares)


def test_the_bytes_of_a_task_are_as_documented(folder):
    sm.evaluate(folder / "0.parquet", executor=(inline := Inline()))
    assert max(len(task.work) for task in inline.tasks) < 1500
    assert max(len(future.result()) for future in inline.futures) < 5000


def test_a_bad_row_is_the_same_error_and_changes_nothing(pool, folder, bad_folder, error_of):
    assert error_of(bad_folder, executor=pool) == error_of(bad_folder)
    assert "1.parquet, row 7001" in error_of(bad_folder)
    accumulator = sm.Accumulator().update(folder, executor=pool)
    before = accumulator.to_bytes()
    with pytest.raises(sm.InputError):
        accumulator.update(bad_folder, executor=pool)
    assert accumulator.to_bytes() == before


def test_few_tasks_are_in_flight_and_an_error_cancels_them(folder):
    with pytest.raises(sm.InputError, match="no column 'absent'"):
        sm.evaluate(folder, y_pred="absent", executor=(inline := Inline(runs=1)))
    assert [future.cancelled() for future in inline.futures] == [False, True, True, True]


def test_an_interruption_cancels_the_rest(folder, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("streammetrics.execution.executors.wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sm.evaluate(folder, executor=(inline := Inline(runs=0)))
    assert [future.cancelled() for future in inline.futures] == [True] * 4


def test_progress_counts_every_row_and_ends_complete(folder, monkeypatch):
    steps = []
    bar = contextlib.nullcontext(lambda rows, done: steps.append((rows, done)))
    monkeypatch.setattr(engines, "progress_bar", lambda shown: bar if shown else None)
    sm.evaluate(folder, executor=Inline(), progress=True)
    assert len(steps) > 3
    assert (sum(rows for rows, _ in steps), steps[-1][1]) == (12_000, pytest.approx(1))


def test_relative_paths_mean_what_they_mean_on_the_driver(pool, rows, here, monkeypatch, assert_same):
    pool.submit(os.getpid).result()  # the workers stay in the old folder
    (here / "region=eu" / "day=1").mkdir(parents=True)
    monkeypatch.chdir(here / "region=eu")
    rows.write_csv("day=1/a.csv")
    rows.head(10).write_ndjson("day=1/b.jsonl")
    by = ["region", "day", "store"]
    assert_same(sm.evaluate("day=1", by=by, executor=pool), sm.evaluate("day=1", by=by))


def test_keys_of_different_types_meet_as_they_do_locally(pool, rows, here, assert_same):
    rows.with_columns(store=7).write_parquet("a.parquet")
    rows.write_parquet("b.parquet")
    rows.with_columns(store=None).write_parquet("c.parquet")
    assert_same(sm.evaluate(".", by="store", executor=pool), sm.evaluate(".", by="store"))


def test_zones_must_agree_between_tasks(pool, rows, here, error_of):
    rows.write_parquet("a.parquet")
    rows.with_columns(pl.col("ts").dt.replace_time_zone(None)).write_parquet("b.parquet")
    assert "parquet: Column 'ts' has times in" in error_of(".", time="ts", executor=pool)


def test_labels_give_the_local_result_without_a_count_of_unused_ones(pool, rows, folder, here, error_of):
    rows.select("id", y_true=pl.col("y_true") + 1).head(5000).write_parquet("labels.parquet")
    there, local = (sm.evaluate(folder, labels="labels.parquet", on="id", executor=e) for e in (pool, None))
    assert (there["n"], there["rmse"]) == (local["n"], pytest.approx(local["rmse"], rel=1e-12))
    assert not any("had no prediction" in note for note in there.notes)

    rows.select("y_true", id=-1 - pl.col("id")).write_csv("other.csv")
    assert "No prediction matches a label" in error_of(folder, labels="other.csv", on="id", executor=pool)


def test_what_cannot_be_shared_out_is_refused(pool, rows, folder):
    with pytest.raises(sm.OptionError, match="Give paths, or leave out `executor`"):
        sm.evaluate(rows, executor=pool)
    with pytest.raises(sm.OptionError, match="cannot read a pipe"):
        sm.evaluate("-", executor=pool)
    with pytest.raises(sm.OptionError, match="`labels` must be paths"):
        sm.evaluate(folder, labels=rows, on="id", executor=pool)
    for wrong in (4, "dask", ProcessPoolExecutor):
        with pytest.raises(sm.OptionError, match="a Dask Client or a SparkSession"):
            sm.evaluate(folder, executor=wrong)


def test_a_file_with_no_row_groups_is_no_task_to_cut(rows, here, monkeypatch):
    monkeypatch.setattr(jobs, "LARGEST_TASK", 10)
    pq.ParquetWriter("empty.parquet", rows.to_arrow().schema).close()
    assert sm.Accumulator().update("empty.parquet", executor=Inline()).parts == ()


def test_a_tasks_entry_point_imports_nothing_heavy():
    code = "import sys, streammetrics.execution.worker; print({'polars', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_worker_uses_only_its_share_of_the_cores(folder, monkeypatch, imported_first):
    monkeypatch.delenv("POLARS_MAX_THREADS", raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        whole = pool.submit(pl.thread_pool_size).result() if imported_first else 1
        sm.evaluate(folder, executor=pool)
        if whole == 1:
            assert pool.submit(pl.thread_pool_size).result() == 1
        else:
            (deputy,) = psutil.Process(pool.submit(os.getpid).result()).children()
            assert deputy.cmdline()[-1].endswith("serve(1)")


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forks_deputy_is_kept_replaced_if_it_dies_and_ends_with_the_pool(folder):
    expected = sm.evaluate(folder)["n"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        fork = psutil.Process(pool.submit(os.getpid).result())
        sm.evaluate(folder, executor=pool)
        (first,) = fork.children()
        first.kill()
        with pytest.raises(sm.StreamMetricsError, match=r"A worker failed .* ended with status -9"):
            sm.evaluate(folder, executor=pool)
        assert sm.evaluate(folder, executor=pool)["n"] == expected
        (second,) = fork.children()
    with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        second.wait(10)
    assert not second.is_running() or second.status() == psutil.STATUS_ZOMBIE


def test_notes_about_listing_the_labels_come_back_from_workers(here):
    (here / "labels").mkdir()
    (here / "labels" / "a.csv").write_text("id,y_true\n1,2\n")
    (here / "labels" / "notes.docx").write_text("no data")
    (here / "p.csv").write_text("id,y_pred\n1,3\n")
    alone = sm.evaluate("p.csv", labels="labels", on="id")
    with ThreadPoolExecutor(1) as pool:
        shared = sm.evaluate("p.csv", labels="labels", on="id", executor=pool)
    assert any("notes.docx" in note for note in alone.notes)
    assert shared.notes == alone.notes

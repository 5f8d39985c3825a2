import threading
import time

import pytest

from streammetrics.resources.threads import _core_quota, for_each, ordered_map, thread_count


def test_an_interruption_does_not_wait_for_the_end_of_a_piece():
    seen, started = [], threading.Event()

    def work(item):
        seen.append(item)
        started.set()
        time.sleep(0.001)

    def pieces():
        yield from (range(10_000), range(10_000))
        started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        for_each(work, pieces(), 2)
    assert 0 < len(seen) < 10_000


def test_the_first_error_in_order_is_raised_though_a_later_one_comes_sooner():
    later = threading.Event()

    def work(item):
        if item == "later":
            later.set()
        later.wait()
        raise ValueError(item)

    with pytest.raises(ValueError, match="first"):
        for_each(work, [["first"], ["later"]], 2)


@pytest.mark.parametrize("threads", [2, 4])
@pytest.mark.parametrize("others", [[], [["short"]], [["short"], []]])
def test_threads_that_run_out_help_with_the_last_piece(others, threads):
    seen, everyone = [], threading.Barrier(threads, timeout=30)

    def work(item):
        if item != "short":
            everyone.wait()  # which fewer threads would never pass
        seen.append(item)

    for_each(work, [(item for item in "abcd"), *others], threads)
    assert sorted(seen) == [*"abcd", *(*piece for piece in others)]


def test_the_first_error_of_a_piece_is_raised_whichever_thread_meets_it():
    helping, later = threading.Event(), threading.Event()

    def work(item):
        if item == "the owner's":
            helping.wait()
        elif item == "the helper's":
            helping.set()
            later.wait()
            raise ValueError(item)
        elif item == "later":
            later.set()
            raise ValueError(item)

    with pytest.raises(ValueError, match="helper"):
        for_each(work, [["the owner's", "the helper's", "later"], ["short"]], 2)


def test_items_are_drawn_only_a_little_ahead():
    items = iter(range(1000))
    assert next(ordered_map(str, items, 2)) == "0"
    assert next(items) < 10


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "350000 100000\n", "cpu.max": "800000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_a_container_gets_the_cores_of_its_tightest_quota(tmp_path, files, cores):
    for name, text in {"cgroup": "0::/pod/box\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _core_quota(tmp_path / "cgroup", tmp_path) == cores


def test_polars_limit_on_threads_is_ours_unless_a_count_is_asked_for(monkeypatch):
    monkeypatch.setenv("POLARS_MAX_THREADS", "1")
    assert (thread_count(None), thread_count(5)) == (1, 5)

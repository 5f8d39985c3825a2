import threading
import time

import pytest

from streammetrics.resources.threads import for_each, ordered_map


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


def test_items_are_drawn_only_a_little_ahead():
    items = iter(range(1000))
    assert next(ordered_map(str, items, 2)) == "0"
    assert next(items) < 10

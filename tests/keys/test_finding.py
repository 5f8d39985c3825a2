import numpy as np
import pytest

from streammetrics.kernels.compiling import bounds_checked
from streammetrics.keys import finding
from streammetrics.keys.finding import Entries, Finder, Precedence
from streammetrics.keys.identities import ALL_INTEGERS, Identities

ROWS = 9000


def drawn(random, width, with_kinds):
    """Keys, and the same as tuples."""
    values, kinds = random.integers(-9000, 9000, (width, ROWS)) // 60 ** (width - 1), random.integers(0, 2, ROWS)
    keys = Identities(values, kinds if with_kinds else ALL_INTEGERS)
    return keys, list(zip(*values.tolist(), keys.all_kinds().tolist(), strict=True))


@pytest.mark.parametrize("repeats", ["first", "last"])
@pytest.mark.parametrize(("held_kinds", "asked_kinds"), [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize(("width", "threads"), [(1, 1), (1, 3), (2, 2)])
def test_a_finder_agrees_with_a_dictionary(monkeypatch, width, threads, held_kinds, asked_kinds, repeats):
    monkeypatch.setattr(finding, "_LEAST_REGION", 1000)
    random, rows = np.random.default_rng(0), {}
    (held, held_keys), (asked, asked_keys) = drawn(random, width, held_kinds), drawn(random, width, asked_kinds)
    first_unused, first_spare = 100, ROWS - 1000
    for row, key in enumerate(held_keys):
        if key not in rows or (repeats == "last" and row < first_spare):
            rows[key] = row
    entries = [Entries(held.between(low, high), [np.arange(low, high) / 2]) for low, high in ((0, 7), (7, ROWS))]
    with bounds_checked():
        finder = Finder(entries, Precedence(repeats, first_unused, first_spare), threads)
        found, (halves,) = finder.find(asked)
    assert found.tolist() == [rows.get(key, -1) for key in asked_keys]
    np.testing.assert_array_equal(halves, np.where(found < 0, np.nan, found / 2))
    assert finder.kept_rows().tolist() == sorted(rows.values())
    assert finder.count_unused() == sum(first_unused <= rows[key] < first_spare for key in rows.keys() - asked_keys)


@pytest.mark.parametrize("threads", [1, 4])
def test_the_first_repeat_is_reported_whichever_thread_meets_it(monkeypatch, threads):
    monkeypatch.setattr(finding, "_LEAST_REGION", 1000)
    values = np.concatenate([np.arange(ROWS), np.arange(50, 0, -1)])[None]
    finder = Finder([Entries(Identities(values, ALL_INTEGERS), [])], Precedence("error", 0, 2 * ROWS), threads)
    assert finder.repeat == (ROWS, 50)

import numpy as np
import pytest

from streammetrics.keys.partitioning import partition

ROWS = 40_000


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("count", [1, 7, 64])
def test_equal_keys_meet_and_rows_keep_their_order(width, count):
    words, owners = np.random.default_rng(0).integers(-9, 9, (width, ROWS)), {}
    cut = partition(words, count)
    arranged = cut.arranged(words)
    assert sorted(cut.order) == list(range(ROWS))
    assert (arranged == words[:, cut.order]).all()
    for dtype in (np.float64, np.float32):
        assert (cut.arranged(np.arange(ROWS, dtype=dtype) / 2) == cut.order / 2).all()
    for number, span in cut.spans():
        assert (np.diff(cut.order[span]) > 0).all()
        assert all(owners.setdefault(key, number) == number for key in zip(*arranged[:, span].tolist(), strict=True))


@pytest.mark.parametrize("step", [1, 7919, 2**32, 3_600_000_000])
def test_regular_keys_spread_evenly_and_again_under_another_seed(step):
    words = np.arange(ROWS)[None] * step
    cut = partition(words, 8)
    assert np.diff(cut.starts) == pytest.approx(ROWS / 8, rel=0.1)
    first = cut.arranged(words)[:, : cut.starts[1]]
    assert np.diff(partition(first, 4, seed=1).starts) == pytest.approx(ROWS / 32, rel=0.15)


def test_no_rows_make_no_partitions():
    assert list(partition(np.zeros((2, 0), dtype=np.int64), 4).spans()) == []

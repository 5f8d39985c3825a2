import numpy as np
import polars as pl
import pytest

from streammetrics.keys.order import sort_order

TEXTS = ["-1", "2", "010", "10", "1e3", "A", "a", "nan"]  # in order


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("ids", [3, 256, 300, 70_000])
def test_several_keys_sort_as_tuples_do_with_nulls_last(ids, descending):
    random, rows = np.random.default_rng(0), 2 * ids + 50
    ranks, numbers = random.integers(0, len(TEXTS) + 1, rows), random.permutation(rows) % ids - 2
    texts = pl.Series([*TEXTS, None]).gather(ranks)
    keys = pl.DataFrame({"text": texts, "none": None, "id": numbers})

    def place(row):
        is_word, is_null = ranks[row] >= TEXTS.index("A"), ranks[row] == len(TEXTS)
        sign = -1 if descending else 1
        return is_null, is_word, sign * ranks[row], sign * numbers[row]

    assert sort_order(keys, descending).to_list() == sorted(range(rows), key=place)

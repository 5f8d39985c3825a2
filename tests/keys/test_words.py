from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from streammetrics.keys.groups import Grouper
from streammetrics.keys.words import KeyCoder


def test_threads_that_share_a_coder_agree_on_every_word():
    def batch(seed):
        numbers = pl.Series("n", np.random.default_rng(seed).integers(0, 500, 40_000))
        return [("store " + numbers.cast(pl.String)).alias("k").scatter([3], None), numbers / 2]

    batches = [batch(seed) for seed in range(6)]
    coder = KeyCoder(batches[0])
    with ThreadPoolExecutor(3) as pool:
        words = np.hstack(list(pool.map(coder.words, batches)))
    assert coder.keys(words).equals(pl.concat(map(pl.DataFrame, batches)))
    assert len(np.unique(words[0])) == 501


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical(pl.Categories.random())])
def test_the_memory_of_a_grouper_includes_its_texts_once(kind):
    grouper = Grouper(1)
    for start in (0, 5000, 0):
        grouper.number([pl.Series("k", [f"{i:01000}" for i in range(start, start + 5000)], kind)])
    assert grouper.nbytes == pytest.approx(10_000 * 1000, rel=0.2)

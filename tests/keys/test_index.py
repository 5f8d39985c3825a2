import numpy as np
import pytest

from streammetrics.keys.index import Index

ROWS = 50_000
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def with_stray(values):
    values[777] += 1
    return values


WORDS = {
    "dense": lambda random, batch: random.integers(-50, 3000, ROWS),
    "counting": lambda random, batch: np.arange(ROWS) + batch * ROWS // 2,
    "hours": lambda random, batch: (random.integers(0, 3, ROWS) + batch) * 3_600_000_000,
    "hours and one row off the grid": lambda random, batch: with_stray(random.integers(0, 9, ROWS) * 3600),
    "long runs": lambda random, batch: (np.arange(ROWS) // 1000 + 20 * batch) ** 9,
    "both ends of int64": lambda random, batch: random.choice([LOWEST, HIGHEST, 0][: 2 + batch], ROWS),
    "a step of 2^63": lambda random, batch: random.choice([LOWEST, 0, 1][: 2 + batch], ROWS),
    "anywhere": lambda random, batch: random.integers(LOWEST, HIGHEST, ROWS),
}


@pytest.mark.parametrize("kind", WORDS)
@pytest.mark.parametrize("width", [1, 2, 3])
def test_each_distinct_key_has_one_number_and_the_first_are_in_order(kind, width):
    random, index, seen = np.random.default_rng(0), Index(width), {}
    for batch in range(4):
        words = np.stack([*random.integers(0, 7, (width - 1, ROWS)), WORDS[kind](random, batch)])
        numbers = index.number(words)
        in_order = [seen.setdefault(key, len(seen)) for key in zip(*words.tolist(), strict=True)]
        assert batch or numbers.tolist() == in_order
        assert index.size == len(seen)
        assert (index.words()[:, numbers] == words).all()


@pytest.mark.parametrize("later_ids", [700, 750, 5000])
def test_scattered_ids_beside_another_word_keep_their_numbers_as_new_ids_come(later_ids):
    random, index, seen = np.random.default_rng(0), Index(2), set()
    ids = random.integers(LOWEST, HIGHEST, 5000)
    for known in (700, 700, later_ids, later_ids):
        words = np.stack([ids[random.integers(0, known, ROWS)], random.integers(0, 80, ROWS)])
        numbers = index.number(words)
        seen.update(zip(*words.tolist(), strict=True))
        assert index.size == len(seen)
        assert (index.words()[:, numbers] == words).all()


@pytest.mark.parametrize("spread", [1, 2**20], ids=["on a grid", "hashed"])
@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize("stride", [1, 2, 3, -1])
def test_words_are_read_whatever_their_type_and_stride(spread, kind, stride):
    random, limits = np.random.default_rng(0), np.iinfo(kind)
    values = random.choice([limits.max - 3, limits.max] if spread == 1 else [limits.min, 1, limits.max], 3 * ROWS)
    words = [values.astype(kind)[::stride][:ROWS], random.integers(0, 5, ROWS) ** 2 * spread]
    index = Index(2)
    numbers = index.number(words)
    assert index.size == len(set(zip(*words, strict=True)))
    assert (index.words()[:, numbers] == np.stack(words, dtype=np.int64)).all()


@pytest.mark.parametrize("hours", [[0, 1, 2, 5, 40, 1, -7, 0], [0, 24, 48, 49, 0], [0, 1, 10**9, 1, 2]], ids=str)
def test_keys_keep_their_numbers_while_times_drift(hours):
    random, index, seen = np.random.default_rng(0), Index(2), {}
    for hour in hours:
        words = np.stack([random.integers(0, 80, ROWS), (hour + np.arange(ROWS) // 40_000) * 3_600_000_000])
        in_order = [seen.setdefault(key, len(seen)) for key in zip(*words.tolist(), strict=True)]
        assert index.number(words).tolist() == in_order

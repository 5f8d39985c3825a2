import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm

RANDOM = np.random.default_rng(0)
ROWS = 1_200_000
KEYS = {
    "few": lambda: {"a": RANDOM.integers(0, 20, ROWS)},
    "many": lambda: {"a": RANDOM.integers(0, 200_000, ROWS)},
    "sorted": lambda: {"a": np.arange(ROWS) // 777},
    "drifting": lambda: {"a": RANDOM.integers(0, 500, ROWS) + np.arange(ROWS) // 2000},
    "late strays": lambda: {"a": RANDOM.integers(0, 500, ROWS) - (np.arange(ROWS) % 700_001 > 690_000) * 10**12},
    "sparse": lambda: {"a": RANDOM.integers(0, 2**64, 5000, dtype=np.uint64)[RANDOM.integers(0, 5000, ROWS)]},
    "skewed text": lambda: {"a": "a rather long name, number " + pl.Series(RANDOM.zipf(1.3, ROWS)).cast(pl.String)},
    "short text": lambda: {"a": "s" + pl.Series(RANDOM.integers(0, 900, ROWS)).cast(pl.String)},
    "three, with nulls": lambda: {name: pl.Series(RANDOM.integers(0, 9, ROWS)).replace(0, None) for name in "abc"},
}


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("threads", [1, 3])
def test_groups_equal_a_polars_group_by(kind, threads):
    keys = KEYS[kind]()
    rows = pl.DataFrame({**keys, "y_true": RANDOM.normal(5, 2, ROWS), "y_pred": RANDOM.normal(5, 2, ROWS)})
    error = (pl.col("y_pred") - pl.col("y_true")).abs()
    r2 = pl.when(pl.len() > 1).then(1 - (error**2).mean() / pl.col("y_true").var(ddof=0))
    expected = rows.group_by(*keys).agg(n=pl.len().cast(pl.Int64), mae=error.mean(), max_error=error.max(), r2=r2)
    result = sm.evaluate(rows, by=list(keys), metrics="mae,max_error,r2", threads=threads).to_polars()
    assert_frame_equal(result.select(expected.columns), expected, check_row_order=False, rel_tol=1e-9)


def test_many_small_updates_equal_one():
    rows = pl.DataFrame({"key": RANDOM.integers(0, 30_000, 60_000), "y_true": 1.0, "y_pred": RANDOM.random(60_000)})
    accumulator = sm.Accumulator(by="key")
    for piece in rows.iter_slices(100):
        accumulator.update(piece)
    assert_frame_equal(accumulator.finalize().to_polars(), sm.evaluate(rows, by="key").to_polars())


@pytest.mark.parametrize("metrics", [None, "median_ae"])
def test_a_key_that_never_repeats_meets_the_memory_budget(monkeypatch, metrics):
    monkeypatch.setenv("STREAMMETRICS_MEMORY_LIMIT", "100MB")

    def endless():
        for start in range(0, 10**12, 100_000):
            yield pl.DataFrame({"id": np.arange(start, start + 100_000), "site": 1, "y_true": 1.0, "y_pred": 2.0})

    accumulator = sm.Accumulator(by=["site", "id"], metrics=metrics)
    with pytest.raises(sm.MemoryLimitError, match=r"budget of 100 MB. Column 'id'.*STREAMMETRICS_MEMORY_LIMIT"):
        accumulator.update(endless())
    assert len(accumulator.finalize()) == 0


def test_a_sketch_takes_room_only_for_occupied_bins():
    rows = pl.DataFrame({"id": np.arange(20_000), "y_true": 0.0, "y_pred": RANDOM.lognormal(0, 5, 20_000)})
    with_sketch, without = (
        len(sm.Accumulator(by="id", metrics=m).update(rows).to_bytes()) for m in ("mae,median_ae", "mae")
    )
    assert with_sketch - without < 30 * 20_000


def test_groups_that_threads_share_equal_polars(monkeypatch):
    monkeypatch.setattr("streammetrics.execution.scorer._MOST_PRIVATE_BYTES", 1)
    random, rows = np.random.default_rng(0), 600_000
    ids, shops = random.integers(0, 3000, rows) * 7919, random.choice(["a", "b", "c"], rows)
    frame = pl.DataFrame(
        {"id": ids, "shop": shops, "y_true": random.normal(size=rows), "y_pred": random.normal(size=rows)}
    )
    result = sm.evaluate(frame.iter_slices(70_000), by=["id", "shop"], metrics=["mae", "max_error"], threads=4)
    error = (pl.col("y_true") - pl.col("y_pred")).abs()
    expected = frame.group_by("id", "shop").agg(n=pl.len(), mae=error.mean(), max_error=error.max()).sort("id", "shop")
    assert_frame_equal(result.to_polars().select(expected.columns), expected, check_dtypes=False)


@pytest.mark.parametrize("narrow", [["y_true"], ["y_pred"], ["y_true", "y_pred"]])
@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "y_true"}, {"by": "id"}, {"slices": "id"}, {"metrics": "median_ae,pearson"}, {"baseline": "id"}],
    ids=str,
)
def test_single_precision_scores_as_its_values_do_in_double(monkeypatch, narrow, options):
    monkeypatch.setattr("streammetrics.execution.scorer._MOST_PRIVATE_BYTES", 1)
    random, rows = np.random.default_rng(0), 70_001
    y, p = random.lognormal(0, 9, (2, rows))
    p[1000:1100] = np.nan
    single = pl.DataFrame({"id": np.arange(rows) % 9, "y_true": y, "y_pred": p}).cast(dict.fromkeys(narrow, pl.Float32))
    double = single.cast(dict.fromkeys(narrow, pl.Float64))
    ours, expected = (sm.evaluate(frame[3:], threads=3, **options).to_polars() for frame in (single, double))
    assert_frame_equal(ours, expected, check_exact=True)

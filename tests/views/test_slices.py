import datetime as dt
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.sources import batch, parquet

START = dt.datetime(2024, 1, 1)


def features(seed, rows=20_000):
    random = np.random.default_rng(seed)
    columns = {
        "latitude": random.uniform(37.1, 37.9, rows),
        "signed": random.normal(0, 1, rows),
        "tail": random.lognormal(0, 4, rows) * (random.random(rows) < 0.7),
        "year": random.integers(1950, 2025, rows),
        "rooms": random.integers(1, 6, rows),
        "city": random.choice(["Oslo", "Lima", "Pune", "007", "NA", "Köln"], rows),
        "at": pl.Series(random.integers(0, 90 * 86_400_000_000, rows)).cast(pl.Duration("us")) + START,
        "age": pl.Series(random.uniform(18, 90, rows).round(1)).scatter(np.arange(0, rows, 13), None),
    }
    return pl.DataFrame(columns).with_columns(
        y_true=50.0, error=random.normal(0, 1, rows), w=random.lognormal(0, 1, rows)
    )


def predicted(frame, worse=False):
    return frame.with_columns(y_pred=50 + pl.col("error") * pl.when(worse).then(2.5).otherwise(1)).drop("error")


PLANTED = {
    "latitude": pl.col("latitude").is_between(37.5, 37.6),
    "signed": pl.col("signed") < -1.2,
    "tail": pl.col("tail") > 100,
    "year": pl.col("year") >= 2018,
    "city": pl.col("city") == "Pune",
    "at": pl.col("at").is_between(dt.datetime(2024, 2, 10), dt.datetime(2024, 2, 20)),
    "age": pl.col("age").is_null(),
}


@pytest.mark.parametrize("column", PLANTED)
@pytest.mark.parametrize("seed", range(3))
def test_a_planted_slice_is_ranked_first(column, seed):
    result = sm.evaluate(predicted(features(seed), PLANTED[column]), slices="*")
    first = result.slices.row(0, named=True)
    assert (first["column"], first["alarm"], first["mae"] > 1.3) == (column, True, True)
    assert f"Where {first['slice']} ({first['n']:,} rows): mae is" in " ".join(repr(result).split())


@pytest.mark.parametrize("noise", ["normal", "heavy", "weighted"])
def test_pure_noise_rarely_raises_an_alarm(noise):
    random, alarms = np.random.default_rng(0), 0
    frame = pl.DataFrame(random.normal(size=(3000, 40))).hstack(
        pl.DataFrame(random.zipf(2, (3000, 10)).clip(1, 60).astype(str), list("abcdefghij"))
    )
    for _ in range(20):
        errors = random.standard_t(2, 3000) if noise == "heavy" else random.normal(size=3000)
        rows = frame.with_columns(y_true=0, y_pred=errors, w=random.lognormal(0, 1, 3000))
        alarms += (
            sm.evaluate(rows, slices=frame.columns, weight="w" if noise == "weighted" else None, metrics="mae")
            .slices["alarm"]
            .any()
        )
    assert alarms <= 1


def test_figures_equal_a_direct_evaluation_of_their_ranges():
    rows, options = predicted(features(0), PLANTED["year"]), {"weight": "w", "metrics": "mae,rmse,median_ae,max_error"}
    slices = sm.evaluate(rows, slices=["*", "y_pred"], by="rooms", **options).slices
    total = (rows["w"] * (rows["y_pred"] - 50).abs()).sum()
    assert set(slices["column"]) == {*PLANTED, "y_pred"}
    for row in slices.filter(pl.col("column") != "city").to_dicts():
        x = pl.col("at").dt.epoch("us") / 1e6 if row["column"] == "at" else pl.col(row["column"])
        low, high = -np.inf if row["low"] is None else row["low"], np.inf if row["high"] is None else row["high"]
        inside = (
            x.is_null() if row["slice"].endswith("null") else x.is_between(low, high, closed="left").fill_null(False)
        )
        own, rest = (sm.evaluate(rows.filter(test), **options).to_dicts()[0] for test in (inside, ~inside))
        for name in ("n", "mae", "rmse", "median_ae", "max_error"):
            assert row[name] == pytest.approx(own[name], rel=1e-12)
        assert row["excess"] == pytest.approx((own["mae"] - rest["mae"]) * rows.filter(inside)["w"].sum() / total)
    for column in ("latitude", "signed", "year", "at", "y_pred"):
        counts = slices.filter(column=column)["n"]
        assert (len(counts), counts.min() > 1200, counts.max() < 2800) == (10, True, True), column
    assert slices["excess"].is_sorted(descending=True)


@pytest.mark.parametrize("metrics", [None, "mae", "mae,pearson", "mape,msle,smape,huber@1,within@1,max_error,wape,r2"])
def test_columns_that_are_sliced_together_equal_their_groups(metrics):
    random, count = np.random.default_rng(0), 5003
    columns = {name: random.integers(0, 7, count) for name in "abcdefghijk"}
    columns["f"].sort()
    y = np.where(random.random(count) < 0.03, np.nan, random.poisson(6, count))
    rows = pl.DataFrame({**columns, "y_true": y, "y_pred": random.gamma(6, 1, count)})
    slices = sm.evaluate(rows, slices=list(columns), metrics=metrics).slices
    for name in columns:
        groups = sm.evaluate(rows, by=name, metrics=metrics).to_polars()
        shared = [column for column in groups.columns if column in slices.columns]
        assert len(shared) > 2
        assert_frame_equal(
            slices.filter(column=name).sort("slice").select(shared), groups.select(shared), rel_tol=1e-12
        )


def test_slices_are_the_same_after_any_split_and_from_any_file(here):
    rows = predicted(features(1), PLANTED["city"])
    expected = sm.evaluate(rows, slices="*").slices
    for order in (rows.sort("latitude"), rows.sample(fraction=1, shuffle=True, seed=0)):
        pieces = [order.head(3), order.slice(3, 400), *order.slice(403).iter_slices(7000)]
        states = [sm.Accumulator.from_bytes(sm.Accumulator(slices="*").update(piece).to_bytes()) for piece in pieces]
        assert_frame_equal(sum(reversed(states)).finalize().slices, expected)
        assert_frame_equal(sm.evaluate(iter(pieces), slices="*", threads=3).slices, expected)
    rows.write_csv("a.csv")
    with ThreadPoolExecutor(2) as pool:
        assert_frame_equal(sm.evaluate("a.csv", slices="*", executor=pool).slices, expected)


@pytest.fixture
def wide_groups(here, monkeypatch):
    """A file whose row groups are each too wide for a batch, and the columns that were decoded one by one."""
    monkeypatch.setattr(batch, "BATCH_VALUES", 60_000)
    decoded, column = set(), parquet.FrameMaker.column
    monkeypatch.setattr(parquet.FrameMaker, "column", lambda *given: decoded.add(given[-1]) or column(*given))
    rows = predicted(features(2), PLANTED["city"]).with_columns(
        id=pl.int_range(pl.len()), home=pl.struct("year", "city"), tags=pl.concat_list("rooms", "year")
    )
    Path("rooms=9").mkdir()
    with pq.ParquetWriter("rooms=9/a.parquet", rows.to_arrow().schema) as writer:
        for group in (rows[:7000], rows[:0], rows[7000:14_000], rows[14_000:]):
            writer.write_table(group.to_arrow())
    return rows, decoded


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": "year > 1990", "weight": "w"},
        {"derive": {"age": "2 * age"}, "by": "city", "explain": True},
        {"time": "at", "every": "1w", "metrics": "mae,median_ae"},
    ],
)
def test_columns_that_are_decoded_one_by_one_give_the_same_slices(wide_groups, options):
    rows, decoded = wide_groups
    names = ["tags", "latitude", "year", "city", "at", "age", "rooms", "home.city", "y_pred", "signed"]
    result = sm.evaluate("rooms=9/a.parquet", slices=names, threads=2, **options)
    expected = sm.evaluate(rows, slices=names, **options)
    assert_frame_equal(result.to_polars(), expected.to_polars())
    assert_frame_equal(result.slices, expected.slices)
    assert {"latitude", "home.city"} <= decoded


def test_a_wide_file_that_is_rewritten_is_known_to_a_monitor(wide_groups):
    rows, _ = wide_groups
    monitor = sm.Monitor("store.db", slices=features(0).columns[:8], on_removed="keep")
    monitor.run("rooms=9")
    Path("rooms=9/a.parquet").unlink()
    rows.reverse().write_parquet("rooms=9/b.parquet", row_group_size=1000)
    monitor.run("rooms=9")
    assert monitor.finalize().to_polars()["n"].item() == rows.height


def test_a_damaged_column_is_blamed_on_its_file_when_it_is_decoded(wide_groups):
    content = bytearray(Path("rooms=9/a.parquet").read_bytes())
    start = pq.read_metadata("rooms=9/a.parquet").row_group(2).column(0).data_page_offset
    content[start : start + 16] = bytes(16)
    Path("b.parquet").write_bytes(content)
    with pytest.raises(sm.InputError, match=r"b\.parquet cannot be read"):
        sm.evaluate("b.parquet", slices="*", threads=2)


def test_a_column_that_cannot_be_sliced_is_left_out_with_a_note():
    rows = predicted(features(2, 1500)).with_columns(
        id=pl.format("n{}", pl.int_range(1500)), pair=pl.concat_list("year", "rooms")
    )
    for pieces in (rows, rows.iter_slices(600)):
        result = sum(
            sm.Accumulator(slices="*").update(piece) for piece in ([rows] if pieces is rows else pieces)
        ).finalize()
        assert "Slices leave out id, pair, for having over 1,000 distinct texts" in result.notes[-1]
        assert not {"id", "pair"} & set(result.slices["column"])


def test_the_star_takes_in_the_fields_of_structs(here):
    home = [{"rooms": 1, "place": {"city": "Oslo"}}, {"rooms": 2, "place": {"city": "Lima"}}]
    rows = pl.DataFrame({"y_true": [1.0, 2.0], "y_pred": [1.0, 4.0], "home": home})
    rows.write_parquet("a.parquet")
    for source in ("a.parquet", rows, rows.lazy(), rows.to_arrow(), iter([rows]), rows.to_arrow().to_reader()):
        assert sorted(sm.evaluate(source, slices="*").slices.select("slice", "mae").rows()) == [
            ("home.place.city = Lima", 2),
            ("home.place.city = Oslo", 0),
            ("home.rooms = 1", 0),
            ("home.rooms = 2", 2),
        ]


def test_a_slice_where_the_baseline_does_better_is_an_alarm():
    rows = predicted(features(3)).with_columns(
        old=50 + (pl.col("y_pred") - 50) * pl.when(rooms=5).then(0.5).otherwise(2)
    )
    assert sm.evaluate(rows, baseline="old", slices="rooms").slices.filter("alarm")["slice"].to_list() == ["rooms = 5"]


def test_slices_are_in_json_and_absent_from_a_view_that_they_do_not_cover(cli):
    predicted(features(4, 500)).write_parquet("a.parquet")
    options = ["--slices", "rooms", "--time", "at", "--save", "a.state", "--format", "json"]
    found = json.loads(cli("evaluate", "a.parquet", *options).stdout)["slices"]
    assert ([*found[0]][:6], sum(row["n"] for row in found)) == (["y_pred", "column", "slice", "low", "high", "n"], 500)
    recent = sm.load("a.state").finalize(last="7d")
    assert (recent.slices.height, "Slices cover the whole state" in recent.notes[-1]) == (0, True)


def test_a_slice_with_no_predictions_is_kept_and_named():
    frame = pl.DataFrame({"y_true": [1.0] * 5, "y_pred": [1.0, 2.0, None, None, None], "shop": list("aabbb")})
    result = sm.evaluate(frame, slices="*", metrics="mae")
    assert result.slices.select("slice", "n", "mae").rows() == [("shop = a", 2, 0.5), ("shop = b", 0, None)]
    assert "y_pred has no predictions where shop = b (3 rows)." in result.notes
    assert "too few or too small" in repr(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_standardized_feature_is_cut_at_zero(seed):
    rows = predicted(features(seed))
    ranges = sm.evaluate(rows, slices="signed").slices
    assert ranges.filter(pl.col("high") <= 0)["n"].sum() == (rows["signed"] < 0).sum()
    assert ranges.filter(pl.col("low").abs() < 0.1)["low"].to_list() == [0]


def test_labels_are_the_values_as_they_were_written():
    columns = {"rate": pl.Series([0.1, 0.1], dtype=pl.Float32), "note": ["", " "], "mass": [1e30, 1e30]}
    result = sm.evaluate({"y_true": [1, 2], "y_pred": [1, 3], **columns}, slices="*")
    assert set(result.slices["slice"]) == {"rate = 0.1", "note = ''", "note = ' '", "mass = 1e+30"}


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("kind", "first"), [(pl.Int64, 2**60), (pl.Int64, -(2**60)), (pl.UInt64, 2**64 - 2), (pl.Decimal(38, 0), 10**25)]
)
def test_long_ids_stay_apart(tmp_path, ending, kind, first):
    shops = pl.Series([first, first + 1, first + 1, 7, None], dtype=kind)
    rows, path = pl.DataFrame({"y_true": 0, "y_pred": [1, 2, 4, 8, 9], "shop": shops}), tmp_path / f"rows.{ending}"
    getattr(rows, f"write_{ending}")(path)
    found = dict(sm.evaluate(path, slices="shop").slices.select("slice", "mae").rows())
    assert found == {f"shop = {first}": 1, f"shop = {first + 1}": 3, "shop = 7": 8, "shop is null": 9}


def test_slices_that_could_not_be_shown_are_refused():
    with pytest.raises(sm.OptionError, match="finds no column"):
        sm.evaluate({"y_true": [1, 2], "y_pred": [1, 3]}, slices="*")
    with pytest.raises(sm.OptionError, match="Choose them by `where`"):
        sm.evaluate(predicted(features(0, 10)), slices="city", time="at", last="7d")

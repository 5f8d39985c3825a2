"""Scaled errors, averages, totals, rankings and users' losses, against utilsforecast and pandas."""

import datetime as dt
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracles import BACKTESTS, assert_same_rows
from scipy import stats
from sklearn import metrics
from utilsforecast import losses

import streammetrics as sm

MODELS = ["ets", "lgbm", "naive"]
COLUMNS = {"y_true": "y", "y_pred": MODELS}
SCALED = {"series": "unique_id", "history_time": "ds", "season": 7}
START = dt.date(2024, 1, 1)


@pytest.fixture(scope="module")
def backtest():
    """Series of uneven lengths, with zeros, and one that is constant. Each has three cutoffs."""
    random, past, future = np.random.default_rng(0), [], []
    for number in range(40):
        first, size = int(random.integers(0, 60)), random.lognormal(1, 1.5)
        y = random.poisson(size + 0.5, 120 - first).astype(float) if number else np.full(120 - first, 3.0)
        days = [START + dt.timedelta(day) for day in range(first, 120)]
        past.append(pl.DataFrame({"unique_id": f"s{number}", "store": number % 4, "ds": days, "y": y}))
        for cutoff in (START + dt.timedelta(day) for day in (90, 100, 110)):
            rows = past[-1].filter(pl.col("ds") > cutoff).head(7).with_columns(cutoff=cutoff, price=1.0 + number % 5)
            future.append(rows.with_columns(pl.Series(name, np.round(random.gamma(4, size / 4, 7))) for name in MODELS))
    return pl.concat(past), pl.concat(future)


def merged(rows, shards=4, history=None, **options):
    pieces = rows.sample(fraction=1, shuffle=True, seed=1).iter_slices(-(-rows.height // shards))
    states = [sm.Accumulator(**COLUMNS, **options).update(piece, history=history) for piece in pieces]
    return sm.Accumulator.from_bytes(sum(states).to_bytes())


def values(result, name):
    return result.to_polars()[name].to_list()


@pytest.mark.parametrize("name", ["mase", "msse", "rmsse"])
@pytest.mark.parametrize("order", ["series", "time", "shuffled"])
def test_scaled_errors_equal_utilsforecasts(backtest, name, order):
    past, rows = backtest
    expected = getattr(losses, name)(rows, MODELS, 7, past).sort("unique_id", "cutoff")
    history = {"series": past, "time": past.sort("ds"), "shuffled": past.sample(fraction=1, shuffle=True, seed=0)}[
        order
    ]
    state = merged(rows, history=history, by=["unique_id", "cutoff"], cutoff="cutoff", metrics=name, **SCALED)
    each = state.finalize(y_pred="ets").to_polars().sort("unique_id", "cutoff")
    assert each[name].to_numpy() == pytest.approx(
        [value if np.isfinite(value) else np.nan for value in expected["ets"]], 1e-12, nan_ok=True
    )

    whole = state.finalize(average=["unique_id", "cutoff"])
    assert values(whole, name) == [None] * 3
    assert "a series has a constant history, or too little of it (3 groups)" in whole.notes[0]
    skipping = state.finalize(average=["unique_id", "cutoff"], skip_undefined=True)
    assert values(skipping, name) == pytest.approx(
        expected.filter(pl.col("unique_id") != "s0")[MODELS].mean().row(0), 1e-12
    )
    assert values(skipping, "n_groups") == [120] * 3
    assert f"The average of {name} leaves out 3 groups" in skipping.notes[0]


def test_pooled_scaled_errors_without_a_cutoff_use_the_whole_history():
    history = {"id": [1, 2, 1, 2, 1, 1], "t": [3, 1, 1, 2, 2, 4], "y_true": [7, 10, 1, 20, 3, None]}
    rows = {"id": ["1", "2"], "t": [5, 3], "y_true": [0, 0], "y_pred": [6, 5]}
    result = sm.evaluate(rows, history=history, series="id", history_time="t", metrics="mase,msse,rmsse")
    expected = pd.DataFrame({"y": 0, "p": [6, 5], "scale_1": [3, 10], "scale_2": [10, 100]})
    assert [result[name] for name in ("mase", "msse", "rmsse")] == pytest.approx(
        [BACKTESTS[name](expected) for name in ("mase", "msse", "rmsse")]
    )


@pytest.mark.parametrize("form", ["frame", "parquet", "csv", "batches"])
@pytest.mark.parametrize("distinct", [1, 5, 200])
def test_each_row_is_scaled_at_its_own_cutoff_whether_or_not_cutoffs_can_be_foreseen(here, form, distinct):
    random = np.random.default_rng(distinct)
    history = pl.DataFrame(
        {"id": random.integers(0, 20, 900), "t": random.integers(0, 100, 900), "y_true": random.normal(size=900)}
    ).unique(["id", "t"], maintain_order=True)
    cutoffs = random.choice(random.integers(-5, 110, distinct), 300)
    rows = pl.DataFrame({"id": random.integers(0, 20, 300), "cutoff": cutoffs, "y_true": 0.0, "y_pred": 1.0})
    rows = rows.unique().sort("id", "cutoff")
    rows.write_parquet("rows.parquet", row_group_size=50)
    rows.write_csv("rows.csv")
    source = {"frame": rows, "parquet": "rows.parquet", "csv": "rows.csv", "batches": rows.iter_slices(50)}[form]

    def expected(series, cutoff):
        steps = np.diff(history.filter(pl.col("t") <= cutoff, id=series).sort("t")["y_true"])
        return pytest.approx(1 / abs(steps).mean(), 1e-12) if len(steps) else None

    options = {"history": history, "series": "id", "history_time": "t", "cutoff": "cutoff", "metrics": "mase"}
    result = sm.evaluate(source, by=["id", "cutoff"], **options)
    assert values(result, "mase") == [expected(*key) for key in rows.select("id", "cutoff").rows()]


def test_a_missing_cutoff_matters_only_in_a_row_that_is_scored():
    rows = pl.DataFrame({"cutoff": [2, None], "y_true": 0, "y_pred": 6})
    history = {"t": [1, 2, 3], "y_true": [1, 4, 40]}
    options = {"history": history, "history_time": "t", "cutoff": "cutoff", "metrics": "mase"}
    assert sm.evaluate(rows, where="cutoff IS NOT NULL", **options)["mase"] == 2
    with pytest.raises(sm.InputError, match=r"row 2.*is no time"):
        sm.evaluate(rows, **options)


def test_a_cutoff_that_changes_during_a_scan_is_refused(monkeypatch):
    monkeypatch.setattr("streammetrics.sources.history.cutoffs_in", lambda *_: np.array([3]))
    rows, history = {"cutoff": [2], "y_true": [0], "y_pred": [6]}, {"t": [1, 2, 3], "y_true": [1, 4, 40]}
    with pytest.raises(sm.InputError, match="has changed while it was being read"):
        sm.evaluate(rows, history=history, history_time="t", cutoff="cutoff", metrics="mase")


def test_history_comes_from_any_source_and_on_an_executor(backtest, cli):
    past, rows = backtest
    rows.write_parquet("cv.parquet")
    past.head(1000).write_csv("a.csv")
    past.slice(1000).with_columns(pl.col("ds").cast(pl.Datetime("ns"))).write_parquet("b.parquet")
    options = {**COLUMNS, **SCALED, "cutoff": "cutoff", "metrics": "mase", "where": "unique_id <> 's0'"}
    expected = sm.evaluate(rows, history=past, **options)
    assert_same_rows(sm.evaluate(rows, history=past.iter_slices(50), **options), expected)
    with ThreadPoolExecutor(2) as pool:
        assert_same_rows(sm.evaluate("cv.parquet", history=["a.csv", "b.parquet"], executor=pool, **options), expected)
    flags = (
        "--y-true y --y-pred ets --y-pred lgbm --metrics mase,rmsse,win_rate@mase --history a.csv --history b.parquet"
    )
    flags += " --series unique_id --history-time ds --cutoff cutoff --season 7 --average unique_id --average cutoff"
    assert "Best first, by mase" in cli("evaluate", "cv.parquet", *flags.split(), "--skip-undefined").stdout


@pytest.mark.parametrize(
    ("derive", "history"),
    [
        ({"y_true": "y_true * 2"}, {"id": ["a-1"] * 3, "y_true": [1, 2, 4]}),
        ({"twice": "y_true * 2", "y_true": "twice"}, {"id": ["a-1"] * 3, "y_true": [1, 2, 4]}),
        ({"y_true": "units * price"}, {"id": ["a-1"] * 3, "units": [1, 2, 4], "price": [2, 2, 2]}),
        ({"y_true": "units * price"}, {"id": ["a-1"] * 3, "y_true": [2, 4, 8]}),
        ({"id": "store || '-1'", "y_pred": "y_pred - 5"}, {"store": ["a"] * 3, "y_true": [2, 4, 8]}),
    ],
)
def test_the_history_is_derived_as_the_predictions_are(derive, history):
    rows = {"id": ["a-1"], "store": ["a"], "y_true": [5], "units": [5], "price": [2], "y_pred": [16]}
    past = {**history, "t": [1, 2, 3]}
    assert sm.evaluate(rows, history=past, series="id", history_time="t", derive=derive, metrics="mase")["mase"] == 2


@pytest.mark.parametrize("zoned", ["history", "cutoff"])
def test_input_tz_relates_a_history_to_cutoffs_when_only_one_has_a_zone(zoned):
    hours = [f"2024-01-01T0{hour}:00:00" for hour in range(5)]
    history = {"t": [hour + "Z" for hour in hours] if zoned == "history" else hours, "y_true": [0, 1, 4, 9, 16]}
    cutoff = hours[3] if zoned == "history" else hours[1] + "Z"  # Paris is an hour ahead, so both mean the third row
    rows = {"t": ["2024-01-02T00:00:00"], "cutoff": [cutoff], "y_true": [0], "y_pred": [6]}
    options = {"history": history, "time": "t", "cutoff": "cutoff", "metrics": "mase"}
    assert sm.evaluate(rows, **options, input_tz="Europe/Paris")["mase"] == 3
    with pytest.raises(sm.StreamMetricsError, match="Name the missing zone with `input_tz`"):
        sm.evaluate(rows, **options)


def test_a_longer_history_takes_no_more_memory():
    def peak(days):
        batches = (
            {
                "id": np.tile(np.arange(5000), 20),
                "t": day + np.arange(20).repeat(5000),
                "y_true": day + np.arange(100_000.0),
            }
            for day in range(0, days, 20)
        )
        tracemalloc.start()
        sm.evaluate(
            {"id": [1], "y_true": [0], "y_pred": [1]},
            history=batches,
            series="id",
            history_time="t",
            metrics="mase",
            threads=1,
        )
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(20)  # compiles
    assert peak(800) < 1.3 * peak(80)


@pytest.mark.parametrize(
    ("history", "options", "message"),
    [
        ("1,1,5\n1,2,6\n2,1,5\n1,2,7\n", {}, "two rows for id='1', t='2', with 6 and 7: h.csv, row 3 and h.csv, row 5"),
        ("1,1,5\n1,9,6\n", {}, "row 1, column 't': 9 lies within its series' `history`"),
        ("1,1,5\n1,,6\n", {}, "h.csv, row 3, column 't'"),
        ("1,1,5\n1,2,inf\n", {}, "h.csv, row 3, column 'y_true'"),
        ("01,1,5\n01,2,6\n", {}, "none of the predictions' series, such as id='1'"),
        ("1,2024-01-01,5\n", {"cutoff": "t"}, "holds whole numbers, but the history has times"),
        ("1,1,5\n", {"derive": {"y_true": "y_true / y_pred"}}, "h.csv has no column 'y_pred', which `derive` needs"),
        ("1,1,5\n", {"metrics": "mae"}, "serve mase"),
        ("1,1,5\n", {"history": None}, "need `history`"),
        ("1,1,5\n", {"history_time": None}, "needs `history_time`"),
    ],
)
def test_a_wrong_history_is_explained(here, history, options, message):
    (here / "h.csv").write_text(f"id,t,y_true\n{history}")
    given = {"history": "h.csv", "series": "id", "history_time": "t", "metrics": "mase", **options}
    with pytest.raises(sm.StreamMetricsError, match=message):
        sm.evaluate({"id": [1], "t": [9], "y_true": [0], "y_pred": [1]}, **given)


def per_series(rows, loss=abs):
    table = rows.to_pandas()
    return loss(table[MODELS].sub(table["y"], axis=0)).groupby(table["unique_id"]).mean()


def test_averages_and_rankings_equal_pandas(backtest):
    rows, names = backtest[1], ["mae", "rmse", "rank@mae", "win_rate@mae"]
    state = merged(rows, by=["store", "unique_id"], metrics=names, average_weight="price")
    mae, price = per_series(rows), rows.to_pandas().groupby("unique_id")["price"].mean()
    plain = sm.evaluate(rows, **COLUMNS, metrics=names, average="unique_id")
    assert values(plain, "rmse") == pytest.approx(list((per_series(rows, np.square) ** 0.5).mean()))
    for name in names[2:]:
        assert values(plain, name) == pytest.approx(list(BACKTESTS[name](mae)))
    weighted = state.finalize(average="unique_id", overall=True)
    assert values(weighted, "mae") == pytest.approx(np.average(mae, axis=0, weights=price))
    by_store = sm.evaluate(rows, **COLUMNS, by="store", metrics=names, average="unique_id").to_polars()
    for store in range(4):
        own = per_series(rows.filter(store=store))
        assert by_store.filter(store=store)["rank@mae"].to_list() == pytest.approx(list(own.rank(axis=1).mean()))


def test_an_averages_interval_takes_its_groups_as_units(backtest):
    rows, mae = backtest[1], per_series(backtest[1])
    result = merged(rows, by="unique_id", baseline="naive").finalize(average="unique_id", ci=0.9, y_pred="ets")
    expected = stats.ttest_rel(mae["ets"], mae["naive"]).confidence_interval(0.9)
    assert (result["mae_diff_low"], result["mae_diff_high"]) == pytest.approx(expected)
    assert f"{expected.low:.4g} to {expected.high:.4g}" in result.verdicts[0]
    clustered = sm.evaluate(rows, y_true="y", y_pred="ets", average="unique_id", cluster="store", ci=0.9)
    stores = mae["ets"].groupby(lambda name: int(name[1:]) % 4).mean()
    assert (clustered["mae_low"], clustered["mae_high"]) == pytest.approx(
        np.maximum(stats.ttest_1samp(stores, 0).confidence_interval(0.9), 0)
    )


@pytest.mark.parametrize("second_stage", [{"average": "unique_id"}, {"sum_to": "store"}])
def test_a_window_of_a_second_stage_equals_a_direct_evaluation(backtest, second_stage):
    rows = backtest[1].sample(fraction=0.5, seed=0)
    options = {"y_true": "y", "y_pred": "ets", "time": "ds", "metrics": "mae,rmse"}
    for row in sm.evaluate(rows, **options, **second_stage, window="3d", since="2024-04-03").to_dicts()[:8]:
        inside = rows.filter(pl.col("ds").is_between(row["ds"].date() - dt.timedelta(2), row["ds"].date()))
        stage = {"sum_to": ["store", "ds"]} if "sum_to" in second_stage else second_stage
        direct = sm.evaluate(inside, **options, **stage, overall=True)
        assert (row["n"], row["rmse"]) == (direct["n"], pytest.approx(direct["rmse"]))


def test_outputs_can_be_averaged():
    y, p = np.random.default_rng(0).normal(size=(2, 50, 3)) * [1, 10, 100]
    result = sm.evaluate(y_true=y, y_pred=p, average="y_pred", metrics="rmse,r2")
    assert (result["rmse"], result["r2"]) == pytest.approx(
        (metrics.root_mean_squared_error(y, p), metrics.r2_score(y, p))
    )
    assert result["n_groups"] == 3


def test_totals_equal_pandas(backtest):
    rows = backtest[1].with_columns(
        backtest[1]["lgbm"].clone().scatter([3, 400], None), week=pl.col("ds").dt.truncate("1w")
    )
    totals = rows.to_pandas().groupby(["store", "week"])[["y", *MODELS]].agg(lambda own: own.sum(skipna=False))
    options = {"baseline": "naive", "metrics": "wape,rmse,median_ae,mae_diff,r2", "ci": 0.9}
    expected = sm.evaluate(totals, **COLUMNS, **options)
    direct = sm.evaluate(rows, **COLUMNS, time="ds", every="1w", sum_to=["store", "ds"], **options)
    saved = merged(rows, by=["store", "unique_id"], time="ds", baseline="naive", metrics="mae")
    view = {"metrics": options["metrics"], "ci": 0.9, "every": "1w", "by": []}
    for result in (direct, saved.finalize(sum_to=["store", "ds"], **view)):
        assert_same_rows(result, expected)
        assert result.verdicts == [re.sub("rows (with|that)", r"totals \1", each) for each in expected.verdicts]
    assert 0 < values(direct, "n_missing_pred")[1] < len(totals)


@pytest.mark.parametrize("whole", [True, False])
def test_totals_of_zero_and_of_whole_numbers_are_exact(whole):
    random = np.random.default_rng(0)
    truths = random.integers(-3, 4, 2100) if whole else random.gamma(2, 3, 2100)
    rows = pl.DataFrame({"y_true": truths, "y_pred": 0, "k": random.permutation(2100) // 7})
    options = {"metrics": "poisson_deviance,msle,mape,smape", "by": "k"}
    by_hand = sm.evaluate(rows.group_by("k").sum(), **options)
    assert_same_rows(sm.evaluate(rows, sum_to="k", **options), by_hand)


def test_totals_lie_within_the_outputs_keys_and_can_be_averaged(backtest):
    rows = backtest[1]
    totals = rows.group_by("store", "cutoff", "price").agg(pl.col("y", *MODELS).sum())
    options = {**COLUMNS, "by": "store", "metrics": "mae,under", "loss": {"under": "GREATEST(y_true - y_pred, 0)"}}
    assert_same_rows(sm.evaluate(rows, sum_to=["cutoff", "price"], **options), sm.evaluate(totals, **options))
    assert_same_rows(
        sm.evaluate(rows, sum_to="cutoff", average="price", **options), sm.evaluate(totals, average="price", **options)
    )


def test_a_reference_has_the_same_second_stage(backtest):
    state = merged(backtest[1], by=["store", "unique_id"], time="ds", metrics="mae")
    for stage in ({"average": "unique_id"}, {"sum_to": ["store", "ds"]}):
        view = {**stage, "overall": True, "y_pred": "ets"}
        result = state.finalize(last="10d", reference="previous", **view)
        earlier = state.finalize(since="2024-04-08", until="2024-04-18", **view)
        assert result["mae_ref"] == pytest.approx(earlier["mae"])


def test_a_loss_is_a_metric_like_any_other(backtest):
    rows, loss = backtest[1], {"cost": "price * GREATEST(y_true - y_pred, 0)", "own_mae": "ABS(y_pred - y_true)"}
    options = {
        "y_true": "y",
        "y_pred": ["ets", "lgbm"],
        "baseline": "naive",
        "weight": "price",
        "ci": 0.9,
        "loss": loss,
    }
    result = sm.evaluate(rows, **options, metrics="cost,own_mae,own_mae_diff,mae,mae_diff")
    expected = np.average(rows["price"] * (rows["y"] - rows["lgbm"]).clip(0), weights=rows["price"])
    assert values(result, "cost")[1] == pytest.approx(expected)
    for ending in ("", "_low", "_diff", "_diff_high"):
        assert values(result, f"own_mae{ending}") == pytest.approx(values(result, f"mae{ending}"))
    assert "Its cost is" in sm.evaluate(rows, **options).verdicts[0]


def test_a_loss_sees_the_joined_truth_and_says_where_it_has_no_value():
    rows, labels = {"id": [1, 2], "value": [3.0, 1.0]}, {"id": [1, 2], "value": [1.0, 1.0]}
    loss = {"gap": "y_pred - y_true", "inverse": "1 / (y_pred - y_true)"}
    result = sm.evaluate(rows, labels=labels, on="id", y_true="value", y_pred="value", loss=loss, metrics="mae")
    assert (result["gap"], np.isnan(result["inverse"])) == (1, True)
    assert "its formula gives no finite value (1 row)" in result.notes[0]


def test_error_by_horizon(backtest):
    rows = backtest[1].with_columns(pl.col("ds", "cutoff").cast(pl.Datetime).name.suffix("_at"))
    days = sm.evaluate(rows, y_true="y", y_pred="ets", derive={"h": "ds - cutoff"}, by="h")
    spans = sm.evaluate(rows, y_true="y", y_pred="ets", derive={"h": "ds_at - cutoff_at"}, by="h")
    assert (values(days, "h"), values(spans, "h")) == ([*range(1, 8)], [dt.timedelta(day) for day in range(1, 8)])
    assert values(days, "mae") == pytest.approx(values(spans, "mae"))


def test_no_rank_is_given_among_models_on_different_rows():
    rows = {"k": list("aabb"), "y_true": [1, 2, 3, 4], "p": [1, None, 3, 4], "q": [2, 3, 4, 5]}
    options = {"y_pred": ["p", "q"], "average": "k", "metrics": "mae,rank@mae"}
    assert values(sm.evaluate(rows, **options), "rank@mae") == [None, None]
    skipping = sm.evaluate(rows, **options, skip_undefined=True)
    assert (values(skipping, "rank@mae"), "Best first" in repr(skipping)) == ([1, 2], False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "rank@mae"}, "needs `average`"),
        ({"metrics": "rank@mae", "average": "k"}, "several `y_pred`"),
        ({"metrics": "rank@mean@k", "average": "k"}, "cannot be ranked"),
        ({"skip_undefined": True}, "need `average`"),
        ({"metrics": "mean@k", "sum_to": "k"}, "cannot give mean@k"),
        ({"loss": {"mae": "y_pred"}}, "cannot be named"),
        ({"loss": {"total": "SUM(y_pred)"}}, "`loss`"),
        ({"average": "k", "cluster": "y_true", "ci": 0.9, "derive": {"c": "y_pred"}}, "name of an output"),
        ({"average": "k", "cluster": "c", "ci": 0.9, "derive": {"c": "y_pred"}}, "cuts through"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(sm.OptionError, match=message):
        sm.evaluate({"k": [1, 1], "y_true": [1, 2], "y_pred": [2, 3]}, **options)

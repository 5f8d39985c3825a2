import html
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streammetrics as sm
from streammetrics.metrics.names import metric
from streammetrics.options import Spec
from streammetrics.statistics.table import Table

HISTOGRAM_CHARTS = ["Residual distribution", "Predicted against actual"]
TRENDS = [f"{name} over time" for name in ("mae", "rmse", "r2", "bias")]


@pytest.fixture(scope="module")
def frame(sales):
    return sales()


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def table(page, name):
    """Its rows, each as the first line of its cells by their titles."""
    markup = re.search(rf'<figure class="listing" id="{name}".*?</figure>', page, re.S)[0]
    titles = [text_of(title) for title in re.findall(r"<th[ >].*?</th>", markup)]
    rows = re.findall(r"<tr[ >].*", markup.partition("<tbody>")[2])
    return [dict(zip(titles, map(html.unescape, re.findall(r"<td[^>]*>([^<\n]*)", row)), strict=True)) for row in rows]


def banners(page):
    found = re.findall(r'<div class="banner (\w*)"><b>(.*?)</b>', page.partition("</section>")[0])
    return {word: tone for tone, word in found}


def value(text):
    return pytest.approx(float(text.replace(",", "")), rel=1e-3)


def mae(frame, model="y_pred"):
    return (frame[model] - frame["y_true"]).abs().mean()


def charts(page):
    """The titles of the charts. A value that is not a number would spoil a drawing without any error."""
    assert not re.search(r"\b(NaN|nan|Infinity)\b", page.partition("<body>")[2])
    return [html.unescape(title) for title in re.findall(r'class="chart" role="img" aria-label="(.*?)"><svg', page)]


def test_of_a_million_segments_the_worst_are_kept_and_the_page_says_so():
    random, n = np.random.default_rng(0), 1_000_000
    y = random.lognormal(5, 2, n)
    frame = pl.DataFrame({"y_true": y, "y_pred": y * random.lognormal(0, 1, n), "id": np.arange(n)})
    page = sm.evaluate(frame, by="id", explain=True).to_html()
    assert len(page.encode()) < 5_000_000
    assert charts(page) == HISTOGRAM_CHARTS
    assert "Only the worst 5,000 of 1,000,000 segments" in page
    assert "(log scale)" in page
    worst = np.argsort(-np.abs(frame["y_pred"].to_numpy() - y))[:5000]
    assert [int(row["id"]) for row in table(page, "segments-1")] == worst.tolist()


@pytest.mark.parametrize(("name", "all_fit"), [("store {}", True), ("{} " + "東<" * 400, False)], ids=["short", "long"])
def test_5000_segments_with_everything_stay_under_five_megabytes(name, all_fit, sales):
    frame = sales([name.format(i) for i in range(5000)], 100_000)
    options = {"y_pred": ["y_pred", "old"], "by": "store", "time": "ts", "ci": 0.95, "explain": True}
    page = sm.evaluate(frame, since="2024-01-15", reference="previous", **options).to_html()
    assert len(page.encode()) < 5_000_000
    assert (len({row["store"] for row in table(page, "segments-1")}) == 5000) == all_fit
    assert ("of 5,000 segments are on this page" in page) != all_fit


def test_each_key_has_its_totals_pooled_over_time_and_the_other_keys(frame):
    frame = frame.with_columns(size=pl.col("w") > 1)
    page = sm.evaluate(frame, by=["store", "size"], time="ts", baseline="old").to_html()
    assert [len(table(page, name)) for name in ("segments-1", "segments-2", "segments-3", "periods")] == [3, 2, 6, 28]
    for row in table(page, "segments-1"):
        own = frame.filter(store=row["store"])
        assert (own.height, mae(own), mae(own, "old")) == tuple(value(row[n]) for n in ("n", "mae", "baseline's mae"))
    assert len(table(page, "results")) == 6 * 28


def test_the_store_that_got_worse_is_drawn_and_the_worst_day_named(sales):
    def scale(store, day):
        return np.where((store == 77) & (day >= 24), 3, 1) * np.where(day == 9, 2, 1) * np.where(store < 10, 1.6, 1)

    frame = sales([f"s{i}" for i in range(100)], 60_000, scale)
    page = sm.evaluate(frame, by="store", time="ts").to_html()
    assert "s77" not in [row["store"] for row in table(page, "segments-1")[:10]]
    assert charts(page)[0] == "store=s77"
    assert "Its error has been up since 2024-01-25" in page
    worst = frame.filter(pl.col("ts").dt.day() == 10)
    assert f"Worst day 2024-01-10 mae {mae(worst):.4g}," in text_of(page)


def test_the_header_says_what_was_scored(frame, cli):
    frame.with_columns(pl.col("ts").dt.replace_time_zone("UTC")).write_parquet("a.parquet")
    flags = ["--where", "y_true<120", "--time", "ts", "--tz", "Asia/Tokyo", "--format", "html"]
    header = text_of(re.search(r"<header>.*</header>", cli("evaluate", "a.parquet", *flags).stdout, re.S)[0])
    for fact in ("Source a.parquet", "Filter y_true<120", "Zone Asia/Tokyo", "Time 2024-01-01 to 2024-01-29, by day"):
        assert fact in header


def test_a_failed_check_under_a_good_verdict_says_what_it_ran_on(sales, cli):
    sales(scale=lambda store, day: np.where((store == 1) & (day == 4), 9, 1)).write_parquet("a.parquet")
    flags = "--baseline old --by store --time ts --ci 0.95 --check mae_diff_high<0 --format html"
    page = cli("evaluate", "a.parquet", *flags.split(), status=1).stdout
    assert banners(page) == {"Better": "good", "Check failed": "bad"}
    assert re.search(r"ran on each store and day, .*?: store=south, ts=2024-01-05", page)


def test_a_small_bad_store_is_shown_with_a_caution(frame):
    small = frame.head(25).with_columns(store=pl.lit("kiosk"), y_pred=7 * pl.col("y_pred") - 6 * pl.col("y_true"))
    page = sm.evaluate(pl.concat([frame, small]), by="store", explain=True).to_html()
    assert table(page, "segments-1")[0]["store"] == "kiosk"
    assert re.search(r"Worst store kiosk mae .*? on only 25 rows", text_of(page))
    assert "kiosk stands out" in text_of(page)
    assert "No finding is an alarm" not in page


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        (pl.col("y_pred"), {}, {"Better": "good"}),
        (2 * pl.col("old") - pl.col("y_true"), {}, {"Worse": "bad"}),
        (
            2 * pl.col("y_true") - pl.col("old").shift(1) + pl.col("y_true").shift(1) - pl.col("y_true"),
            {"ci": 0.95},
            {"No clear difference": "unsure"},
        ),
        (pl.col("y_true") + 100 * (pl.col("w") < 0.05), {}, {"Mixed": "unsure"}),
        (pl.when(pl.col("w") < 0.2).then("y_pred"), {}, {"Rows left out": "unsure", "Perhaps better": "unsure"}),
    ],
    ids=["better", "worse", "unclear", "mixed", "partial"],
)
def test_a_verdict_looks_as_good_bad_or_unsure_as_it_is(change, options, expected, frame):
    assert banners(sm.evaluate(frame.with_columns(y_pred=change), baseline="old", **options).to_html()) == expected


def test_three_rows_look_unsure(frame):
    page = sm.evaluate(frame.head(3).with_columns(old=0), baseline="old", explain=True).to_html()
    assert banners(page) == {"Too few rows": "unsure", "Perhaps better": "unsure"}
    assert set(re.findall(r'class="card (\w*)"', page)) == {"unsure"}
    assert "No finding is an alarm" not in page


def test_ten_models_stand_best_first_with_the_baseline_among_them(frame):
    names = [f"gradient_boosting_2024_{i}_learning_rate_0.05_final" for i in range(10)]
    error = pl.col("y_pred") - pl.col("y_true")
    frame = frame.with_columns((pl.col("y_true") + error * (5.3 - i / 2)).alias(name) for i, name in enumerate(names))
    page = sm.evaluate(frame, y_pred=names, baseline="old", time="ts", explain=True).to_html()
    rows = table(page, "leaderboard")
    assert [row["model"] for row in rows] == sorted([*names, "old"], key=lambda name: mae(frame, name))
    assert all(mae(frame, row["model"]) == value(row["mae"]) for row in rows)
    assert re.findall(r"<h2>The errors of (.*?)</h2>", page) == names[:-4:-1]
    assert text_of(re.search(r'<ul class="legend">.*?</ul>', page, re.S)[0]).split()[:2] == names[:-3:-1]


def test_models_scored_on_different_rows_are_not_ranked(frame):
    frame = frame.with_columns(cheap=pl.when(pl.col("y_true") < 60).then("y_true"))
    page = sm.evaluate(frame, y_pred=["old", "cheap"], explain=True).to_html()
    assert [row["model"] for row in table(page, "leaderboard")] == ["old", "cheap"]
    assert banners(page)["Not ranked"] == "unsure"
    assert not re.search(r"best first|the best|is best", page)


def test_the_reference_stands_beside_each_figure(sales):
    frame = sales(scale=lambda store, day: np.where(day >= 14, 2, 1))
    page = sm.evaluate(frame, by="store", time="ts", last="14d", reference="previous").to_html()
    assert banners(page) == {"Worse than the reference": "bad"}
    assert "Reference 2024-01-01 up to 2024-01-15" in text_of(page)
    for rows in (frame, frame.filter(store="west")):
        before, after = (mae(rows.filter((pl.col("ts").dt.day() > 14) == late)) for late in (False, True))
        assert f"{after:.4g} ref. {before:.4g} {after / before - 1:+.2%}" in text_of(page)


def test_a_reference_without_the_keys_still_gives_a_report(frame):
    page = sm.evaluate(frame, by="store", overall=True, reference=sm.Accumulator().update(frame)).to_html()
    assert len(table(page, "segments-1")) == 3
    assert banners(page) == {"No clear change": ""}


@pytest.mark.parametrize("cluster", ["store", "ts"])
def test_no_interval_ignores_the_clusters(cluster, frame):
    page = sm.evaluate(frame, by="store", time="ts", ci=0.95, cluster=cluster).to_html()
    segments = re.search(r'id="segments-1".*?</figure>', page, re.S)[0].partition("<tbody>")[2]
    assert (" to " in segments, "The band is" in page) == (cluster == "ts", cluster == "store")


def test_weeks_without_rows_are_a_gap(frame):
    page = sm.evaluate(frame.filter(~pl.col("ts").dt.day().is_between(8, 21)), by="store", time="ts").to_html()
    lines = re.findall(r'class="mark-line[^>]*><path d="(.*?)"', page) + re.findall(r'<svg><path d="(.*?)"', page)
    assert [line.count("M") for line in lines] == [2] * (2 * 3 + len(TRENDS) + 3)


def test_whole_number_truths_are_shown_as_whole_numbers():
    y = np.tile([1.0, 2.0, 3.0, 5.0], 100)
    page = sm.evaluate(y_true=y, y_pred=np.zeros(400), explain=True).to_html()
    assert [(row["truth"], row["mae"]) for row in table(page, "sizes-0-3")] == [(n, n) for n in "1235"]
    assert {row["wape"] for row in table(page, "sizes-0-4")} == {"100%"}
    assert "90% lie from about -5 to -1." in page


def test_a_store_of_all_zeros_is_undefined_and_says_why(frame):
    frame = frame.with_columns(y_true=pl.when(store="west").then(0).otherwise("y_true"))
    page = sm.evaluate(frame, by="store", metrics="wape").to_html()
    assert [(row["store"], row["wape"]) for row in table(page, "segments-1")][-1] == ("west", "undefined¹")
    assert "1 Undefined because every truth is zero: store=west." in text_of(page)


def test_sort_and_limit_choose_the_rows_of_the_last_table(frame):
    result = sm.evaluate(frame, by="store", time="ts", sort="-rmse", limit=5)
    assert result.to_polars()["rmse"].to_list() == [value(row["rmse"]) for row in table(result.to_html(), "results")]


@pytest.mark.parametrize("metrics", ["bias", "mean@w", "r2", "mae_diff", "max_error,within@5"])
def test_any_metric_may_lead_and_keys_and_times_may_be_null(metrics, frame):
    frame = frame.with_columns(pl.when(pl.col("w") > 0.1).then(name).alias(name) for name in ("store", "ts"))
    page = sm.evaluate(frame, y_pred=["y_pred", "w"], baseline="old", by="store", time="ts", metrics=metrics).to_html()
    assert f"{metrics.split(',')[0]} over time" in charts(page)
    assert {row["store"] for row in table(page, "segments-1")} == {"north", "south", "west", "(null)"}


def test_the_command_turns_explain_on_and_shows_checks(frame, cli, here):
    frame.write_parquet("a.parquet")
    cli("evaluate", "a.parquet", "--weight", "w", "--check", "mae<1", "--output", "report.html", status=1)
    page = (here / "report.html").read_text()
    assert charts(page) == HISTOGRAM_CHARTS
    for text in ("Check failed mae<1", "Weight w", "a.parquet", "No finding is an alarm"):
        assert text in text_of(page)


def test_a_state_without_explain_shows_what_it_holds(frame, cli):
    sm.Accumulator(by="store", time="ts", metrics="median_ae,mae").update(frame).save("a.state")
    page = cli("show", "a.state", "--format", "html").stdout
    assert charts(page)[3:] == ["mae over time", "median_ae over time"]
    assert "accumulated without --explain" in page


def test_a_store(frame, cli):
    frame.write_parquet("a.parquet")
    cli("monitor", "a.parquet", "--store", "a.store", "--time", "ts", "--explain")
    assert charts(cli("show", "a.store", "--format", "html").stdout) == TRENDS + HISTOGRAM_CHARTS


@pytest.mark.parametrize(
    ("view", "text"),
    [({"last": "20d"}, "covers one 3h bucket"), ({"since": "2024-01-05", "window": "1d"}, "One in 2 is drawn")],
)
def test_a_range_of_time_says_what_is_missing_and_long_series_are_thinned(frame, view, text):
    page = sm.evaluate(frame, by="store", time="ts", every="1h", explain=True, **view).to_html()
    assert charts(page)[3:] == TRENDS
    for expected in (text, "not available in this view", "Each store"):
        assert expected in page


STEPS = np.linspace(0, 1, 500)
NOISE = np.sin(np.arange(500))


@pytest.mark.parametrize(
    ("y", "p", "drawn", "text"),
    [
        (np.full(500, 7.0), 7 + NOISE, HISTOGRAM_CHARTS[:1], "the truth is constant"),
        (1e9 + STEPS, 1e9 + NOISE, HISTOGRAM_CHARTS[:1], "varies too little"),
        (280 + 20 * STEPS, 280 + 20 * STEPS + NOISE, HISTOGRAM_CHARTS, "in steps of 8"),
        (STEPS, STEPS, HISTOGRAM_CHARTS[1:], "every residual is zero"),
        (np.floor(3 * STEPS), np.ones(500), HISTOGRAM_CHARTS, "Zero truths"),
        (1e200 * NOISE, 1e200 * STEPS, HISTOGRAM_CHARTS, "overflows"),
        ([1.0], [2.0], HISTOGRAM_CHARTS[:1], "1 row"),
    ],
    ids=["constant", "offset", "narrow", "perfect", "counts", "huge", "one row"],
)
def test_awkward_data(y, p, drawn, text):
    page = sm.evaluate(y_true=y, y_pred=p, explain=True).to_html()
    assert charts(page) == drawn
    assert text in page


@pytest.mark.parametrize("options", [{}, {"by": "store", "time": "ts", "baseline": "old", "ci": 0.9}])
def test_an_empty_state(options):
    page = sm.Accumulator(explain=True, **options).finalize().to_html()
    assert not charts(page)
    assert "No row was scored" in page


def test_many_outputs_are_capped_and_not_ranked():
    y = np.random.default_rng(0).normal(size=(50, 12))
    page = sm.evaluate(y_true=y, y_pred=y + 1).to_html()
    assert not charts(page)
    assert "Of 12 prediction columns" in page


def test_without_the_extra_the_error_says_what_to_install():
    code = "import sys; sys.modules['vl_convert'] = None; import streammetrics.output.report"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert re.search(r"StreamMetricsError: .*pip install '/.*\[report\]'", error)


def test_the_example_writes_only_its_report(here, capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "compare_models.py"))
    assert "candidate against production: better" in capsys.readouterr().out
    assert [path.name for path in here.iterdir()] == ["report.html"]


def test_a_backtest_is_ranked_and_broken_down_by_its_averages(sales):
    frame = sales([f"s{i}" for i in range(12)]).with_columns(cutoff=pl.col("ts").dt.day() // 10)
    # Pooled, y_pred is the better model. It is far worse in one small store, which counts in full in an average.
    small = frame.head(6).with_columns(store=pl.lit("kiosk"), y_pred=pl.col("y_true") + 500)
    frame, models = pl.concat([frame, small]), ["y_pred", "old"]
    options = {"average": ["store", "cutoff"], "metrics": "mae,win_rate@mae", "explain": True, "ci": 0.95}
    page = sm.evaluate(frame, y_pred=models, **options).to_html()
    groups = frame.group_by("store", "cutoff").agg((pl.col(name) - pl.col("y_true")).abs().mean() for name in models)
    assert mae(frame) < mae(frame, "old")
    assert [(row["model"], value(row["mae"])) for row in table(page, "leaderboard")] == [
        (name, groups[name].mean()) for name in ("old", "y_pred")
    ]
    for row in table(page, "segments-1"):
        assert groups.filter(store=row["store"])[row["model"]].mean() == value(row["mae"])
    assert "Averaged over store, cutoff (37 groups)" in text_of(page)
    assert "These figures pool single rows" in page


@pytest.mark.parametrize("view", [{"by": "store", "sum_to": "ts"}, {"sum_to": "store"}, {"sum_to": ["store", "ts"]}])
def test_totals_stay_the_same_totals_in_every_table(view, frame):
    page = sm.evaluate(frame, time="ts", every="1w", explain=True, baseline="old", **view).to_html()
    totals = frame.group_by("store", week=pl.col("ts").dt.truncate("1w").dt.date()).agg(pl.sum("y_true", "y_pred"))
    assert {row["metric"]: row["y_pred"] for row in table(page, "totals")}["mae"] == f"{mae(totals):.4g}"
    assert [value(row["mae"]) for row in table(page, "segments-1")] == sorted(
        (mae(own) for own in totals.partition_by("store")), reverse=True
    )
    for row in table(page, "periods"):
        assert mae(totals.filter(pl.col("week").cast(pl.String) == row["ts"])) == value(row["mae"])


@pytest.mark.parametrize(
    "options",
    [
        {"y_true": ["y_true", "old"], "y_pred": ["y_pred", "w"], "average": "y_pred", "by": "store"},
        {"average": "ts", "by": "store", "ci": 0.95, "skip_undefined": True},
        {"average": "ts"},
        {"average": "store", "window": "7d", "ci": 0.9},
        {"average": "store", "sum_to": "ts", "baseline": "old", "last": "14d", "reference": "previous"},
        {"loss": {"under": "GREATEST(y_true - y_pred, 0)"}, "baseline": "old", "by": "store"},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_headline_is_the_result_over_all_rows(options, frame):
    result = sm.evaluate(frame, time="ts", explain=True, **options)
    lead = next(iter(options.get("loss", ["mae"])))
    headline = re.search(r'id="headlines".*?<b>(.*?)</b>.*?class="value">(.*?)<', result.to_html(), re.S)
    assert (headline[1], value(headline[2])) == (lead, result._scores.overall().frame[lead].item())


def test_forecasts_get_their_calibration_and_coverage_over_time(frame):
    frame = frame.with_columns(y_pred_sd=4.0, old_sd=5.0)
    page = sm.evaluate(frame, y_pred=["old", "y_pred"], sd="{model}_sd", time="ts", explain=True).to_html()
    assert {"Calibration of the quantiles", "coverage@80% over time", "coverage@95% over time"} <= set(charts(page))
    eighty = table(page, "forecasts-2")[0]
    for name in ("y_pred", "old"):
        inside = (frame[name] - frame["y_true"]).abs() <= 1.2815515655 * frame[f"{name}_sd"]
        assert (eighty["interval"], eighty[name]) == ("80%", f"{inside.mean():.2%}")
    assert list(table(page, "leaderboard")[0])[-4:] == ["mae", "crps", "coverage@80%", "rmse"]
    assert "Intervals are too narrow" in page


def test_the_most_telling_features_are_drawn_and_the_worst_slice_named(frame):
    random = np.random.default_rng(0)
    frame = frame.with_columns(**{f"noise{i}": random.normal(size=frame.height) for i in range(10)})
    frame = frame.with_columns(rooms=random.integers(1, 6, frame.height))
    frame = frame.with_columns(y_pred=pl.col("y_pred") + 20 * (pl.col("rooms") == 4))
    page = sm.evaluate(frame, slices="*", explain=True, metrics="rmse").to_html()
    assert re.findall(r"<h3>Error along (\w+)", page)[:1] == ["rooms"]
    assert page.count("<h3>Error along") == 6
    assert [(row["slice"], row["mae"]) for row in table(page, "feature-1")] == [
        (f"rooms = {rooms}", f"{mae(frame.filter(rooms=rooms)):.3g}") for rooms in range(1, 6)
    ]
    assert "Worst slice rooms = 4" in text_of(page)
    assert table(page, "each-slice")[0]["slice"] == "rooms = 4"
    assert "No finding is an alarm" not in page


def test_slicing_the_prediction_gives_calibration_by_decile(frame):
    page = sm.evaluate(frame.with_columns(y_pred=pl.col("y_pred") * 1.2), slices="y_pred").to_html()
    assert charts(page) == ["Calibration by predicted decile"]
    points = re.findall(r'translate\(([\d.]+),([\d.]+)\)" d="M[^"]*A', page)
    across, down = np.array(points, dtype=float).T
    width, height = np.abs(
        np.array(re.search(r'role-mark[^>]*><line [^>]*x2="(.*?)" y2="(.*?)"', page).groups(), float)
    )
    assert len(points) == 10
    assert (1 - down / height < across / width).all()  # predictions that run high lie below the diagonal


def test_the_report_rolls_the_state_up_once_for_each_grouping(sales, monkeypatch):
    result = sm.evaluate(sales(), by="store", time="ts", explain=True)
    rekeyed, groupings = Table.rekeyed, []

    def recording(table, keys):
        groupings.append((tuple(keys.columns), keys.n_unique() if keys.width else 1))
        return rekeyed(table, keys)

    monkeypatch.setattr(Table, "rekeyed", recording)
    result.to_html()
    assert groupings
    assert len(set(groupings)) == len(groupings)


def test_an_average_over_time_may_have_a_reference_with_no_time():
    rows = {"k": list("aabb"), "ts": ["2024-01-01", "2024-01-02"] * 2, "y_true": [0] * 4, "y_pred": [1, 3, 1, 3]}
    page = sm.evaluate(rows, time="ts", average="k", reference=sm.Accumulator(by="k").update(rows)).to_html()
    assert "ref. 2" in page
    assert "+50.00%" in page


def test_a_metric_is_the_same_in_every_plan_that_the_report_makes():
    plain, grouped = Spec.of({}), Spec.of({"by": "store"})
    assert all(metric(name, plain) == metric(name, grouped) for name in ("wape", "pinball@0.9"))
    assert metric("pinball@0.9") != metric("pinball@0.1")

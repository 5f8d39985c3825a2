import html
import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streammetrics as sm

HOSTILE = "</script><img src=x onerror=alert(1)>"
HISTOGRAM_CHARTS = [
    "Residual distribution",
    "Predicted against actual",
    "Absolute error by size of truth",
    "Percentage error by size of truth",
]
TRENDS = [f"{name} over time" for name in ("mae", "rmse", "r2", "bias")]
QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(autouse=True)
def _extra(require):
    require(all(map(importlib.util.find_spec, ("altair", "jinja2", "vl_convert"))), "the report extra")


@pytest.fixture(scope="module")
def frame():
    random, n = np.random.default_rng(3), 6000
    y, shop = random.uniform(50, 150, n), random.choice(["north", "south", HOSTILE], n)
    return pl.DataFrame(
        {
            "y_true": y,
            "y_pred": y + random.normal(0, np.where(shop == HOSTILE, 12, 4)),
            "old": y + random.normal(0, 10, n),
            "shop": shop,
            "ts": np.datetime64("2024-01-01", "us") + np.arange(n) * np.timedelta64(10, "m"),
            "w": random.uniform(0, 2, n),
        }
    )


def charts(page):
    """The titles of the charts. A value that is not a number would spoil a drawing without any error."""
    assert not re.search(r"\b(NaN|nan|Infinity)\b", page)
    return [html.unescape(title) for title in re.findall(r'class="chart" role="img" aria-label="(.*?)"><svg', page)]


def test_it_opens_offline_with_every_chart_drawn_and_text_as_text(frame, tmp_path, require, program):
    require(importlib.util.find_spec("playwright"), "playwright")
    from playwright.sync_api import sync_playwright

    # "constructor" is a property of every JavaScript object.
    frame = frame.rename({"y_pred": HOSTILE}).with_columns(constructor=pl.col("y_true") + 9)
    options = {"y_pred": [HOSTILE, "constructor"], "baseline": "old", "by": "shop", "time": "ts", "ci": 0.95}
    path, problems = tmp_path / "report.html", []
    path.write_text(sm.evaluate(frame, explain=True, **options).to_html(), encoding="utf-8")
    executable, flags = program("chromium"), ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable, args=flags).new_context(offline=True).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request))
        page.goto(path.as_uri())

        assert page.locator("script, img").count() == 0
        for place in ("#findings", "#comparison svg", "#trends svg", ".ranking", "#metrics details"):
            assert "</script>" in page.locator(place).first.text_content()
        assert page.get_by_role("cell", name=HOSTILE, exact=True).first.is_visible()
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            drawn = page.locator(".chart").evaluate_all(
                """charts => charts.map(chart => [...chart.querySelectorAll('.role-mark')]
                       .map(layer => layer.getBoundingClientRect()).map(box => box.width + box.height))"""
            )
            assert len(drawn) == 4 + len(TRENDS) + 2 * len(HISTOGRAM_CHARTS)
            assert all(layers and min(layers) > 0 for layers in drawn)
    assert not problems


def test_a_million_groups_stay_under_three_megabytes():
    random, n = np.random.default_rng(0), 1_000_000
    y = random.lognormal(5, 2, n)
    frame = pl.DataFrame({"y_true": y, "y_pred": y * random.lognormal(0, 1, n), "id": np.arange(n)})
    page = sm.evaluate(frame, by="id", explain=True).to_html()
    assert len(page.encode()) < 3_000_000
    assert charts(page) == HISTOGRAM_CHARTS
    assert "The first 40 of 1,000,000 results" in page
    assert "(log scale)" in page


def test_the_command_turns_explain_on_and_shows_checks(frame, cli, here):
    frame.write_parquet("a.parquet")
    cli("evaluate", "a.parquet", "--weight", "w", "--check", "mae<1", "--output", "report.html", status=1)
    page = (here / "report.html").read_text(encoding="utf-8")
    assert charts(page) == HISTOGRAM_CHARTS
    for text in ("FAILED mae&lt;1", "weighted by w", "a.parquet", "No finding is an alarm"):
        assert text in page


def test_a_state_without_explain_shows_what_it_holds(frame, cli):
    sm.Accumulator(by="shop", time="ts", metrics="median_ae,mae").update(frame).save("a.state")
    page = cli("show", "a.state", "--format", "html").stdout
    assert charts(page) == ["median_ae over time", "mae over time"]
    assert "accumulated without --explain" in page


def test_a_store(frame, cli):
    frame.write_parquet("a.parquet")
    cli("monitor", "a.parquet", "--store", "a.store", "--time", "ts", "--explain")
    assert charts(cli("show", "a.store", "--format", "html").stdout) == TRENDS + HISTOGRAM_CHARTS


@pytest.mark.parametrize(
    ("view", "text"),
    [({"last": "30d"}, "covers 2 buckets of 1h"), ({"since": "2024-01-05", "window": "1d"}, "One in 3 is drawn")],
)
def test_a_range_of_time_says_what_is_missing_and_long_series_are_thinned(frame, view, text):
    page = sm.evaluate(frame, by="shop", time="ts", every="1h", explain=True, **view).to_html()
    assert charts(page) == TRENDS
    for expected in (text, "not available in this view", "Worst segments by absolute error"):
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


@pytest.mark.parametrize("options", [{}, {"by": "shop", "time": "ts", "baseline": "old", "ci": 0.9}])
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
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_models.py"))
    assert "candidate against production: better" in capsys.readouterr().out
    assert [path.name for path in here.iterdir()] == ["report.html"]

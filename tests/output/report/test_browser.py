"""The page in Chromium, with no network."""

import importlib.util

import numpy as np
import polars as pl
import pytest

import streammetrics as sm

MARKUP = '</style></script><img src=x onerror=alert(1)>"\\ `x` {{7*7}}'
LONG = "regional_distribution_centre_" * 6
NAMES = ["東京都渋谷区の店舗", "متجر القاهرة", "Zürich", f"{LONG}A{LONG}", f"{LONG}B{LONG}"]
METRICS = "mae,rmse,r2,bias,mape,wape,smape,mse,ssr,msle,max_error,median_ae,pearson"
QUIET = "gpu quic background-networking component-update sync"
A4 = 703  # pixels between the margins

# The text of every cell or figure that lies outside the page, its table's frame or its own box.
CUT_OFF = """() => [...document.querySelectorAll('td, th, .value, .card small, .legend li, dd, h1, h2, h3')]
    .filter(element => {
        const text = new Range(); text.selectNodeContents(element);
        const box = text.getBoundingClientRect();
        const frames = [element, element.closest('.scroll'), document.documentElement].filter(Boolean);
        return box.width && frames.map(frame => frame.getBoundingClientRect())
            .some(frame => box.left < frame.left - 1 || box.right > frame.right + 1);
    }).map(element => element.textContent)"""


@pytest.fixture
def opened(require, program, tmp_path):
    """Opens a result's report. Any request, error, dialog or breach of the page's policy fails the test."""
    require(importlib.util.find_spec("playwright"), "playwright")
    from playwright.sync_api import sync_playwright

    path, problems = tmp_path / "report.html", []
    executable, flags = program("chromium"), ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]

    def open_report(result, **settings):
        path.write_text(result.to_html())
        page = browser.new_context(offline=True, **settings).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request))
        page.goto(path.as_uri())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        yield open_report
    assert not problems


def column(table, number):
    return table.locator(f"tbody td:nth-child({number})").evaluate_all("cells => cells.map(c => c.firstChild.data)")


def test_any_of_2000_segments_can_be_found_with_its_totals(opened, sales):
    frame = sales([*NAMES, *map(str, range(1995))], 40_000)
    table = opened(sm.evaluate(frame, by="store", time="ts")).locator("#segments-1")
    assert table.locator("output").inner_text() == "Showing 10 of 2,000 segments."
    for query, name in [
        ("12", "12"),
        ("渋谷", NAMES[0]),
        ("القاهرة", NAMES[1]),
        ("ZURICH", NAMES[2]),
        ("_Bre", NAMES[4]),
    ]:
        table.get_by_role("searchbox").fill(query)
        own = frame.filter(store=name)
        assert (column(table, 1)[0], int(column(table, 3)[0])) == (name, own.height)
        assert float(column(table, 4)[0]) == pytest.approx((own["y_pred"] - own["y_true"]).abs().mean(), rel=1e-3)
        assert table.locator("tbody svg").first.is_visible()
    table.get_by_role("searchbox").fill("nowhere")
    assert table.locator("output").inner_text() == "Showing 0 of 0 that match “nowhere”, among 2,000 segments."
    table.get_by_role("searchbox").fill("")
    table.get_by_role("button", name="Show more").click()
    assert table.locator("tbody tr").count() == 110


def test_a_store_and_day_can_be_found_together(opened, sales):
    table = opened(sm.evaluate(sales(), by="store", time="ts")).locator("#results")
    table.get_by_role("searchbox").fill("west 01-28")
    assert (column(table, 1), column(table, 2)) == (["west"], ["2024-01-28"])


def test_columns_sort_as_numbers_with_undefined_last(opened):
    errors = {"a10": -1500.0, "a9": 2e-7, "b": 30.0, "c": -4.0, "d": 12_000.0, "e": None}
    frame = pl.DataFrame({"y_true": 0.0, "y_pred": list(errors.values()), "k": list(errors)})
    table = opened(sm.evaluate(frame, by="k", metrics="bias")).locator("#segments-1")
    for title, expected in [("bias", "d b a9 c a10 e"), ("bias", "a10 c a9 b d e"), ("k", "a9 a10 b c d e")]:
        table.locator("th button").get_by_text(title, exact=True).press("Enter")
        assert column(table, 1) == expected.split()
    assert table.locator("[aria-sort=ascending]").inner_text() == "k"


@pytest.mark.parametrize("models", [1, 3, 7])
def test_no_number_or_name_is_cut_on_a_phone_a_desk_or_paper(models, opened, sales):
    names = [f"{LONG}{i}_final" for i in range(models)]
    frame = sales(NAMES).with_columns((pl.col("y_pred") + i).alias(name) for i, name in enumerate(names))
    frame = frame.with_columns(pl.col("y_true", "old", *names) * 1e4)
    options = {"by": "store", "time": "ts", "last": "14d", "reference": "previous", "ci": 0.95, "metrics": METRICS}
    page = opened(sm.evaluate(frame, y_pred=names, baseline="old", explain=True, **options))
    for media, width in [("screen", 320), ("screen", 375), ("screen", 768), ("screen", 1280), ("print", A4)]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CUT_OFF) == []
    title = "cell => getComputedStyle(cell, '::before').content"
    assert page.locator("#results tbody td:last-child").first.evaluate(title) == '"pearson"'


def test_paper_gets_every_section_and_the_whole_of_a_short_table(opened, sales):
    page = opened(sm.evaluate(sales(), by="store", time="ts", explain=True), color_scheme="dark")
    page.evaluate(
        "addEventListener('beforeprint', () => (window.printed = document.querySelector('#periods output').value))"
    )
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert page.evaluate("window.printed") == "Showing 28 of 28 periods."
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert all(part.is_visible() for part in page.locator("section, table, .chart, .definitions p").all())
    assert page.locator("input:visible, .more:visible").count() == 0


def test_without_its_script_the_page_has_every_row_and_no_dead_control(opened, sales):
    page = opened(sm.evaluate(sales([f"s{i}" for i in range(60)]), by="store", explain=True), java_script_enabled=False)
    assert page.locator("#segments-1 tbody tr:visible").count() == 60
    assert page.locator(".chart:visible").count() == 2
    assert page.locator("input:visible, button:enabled:visible, output:visible").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_lines_stand_out_from_the_page(scheme, opened, sales):
    page = opened(sm.evaluate(sales(), baseline="old", time="ts"), color_scheme=scheme)

    def luminance(selector, style):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{style}")
        channels = np.array(colour.removeprefix("rgb(").removesuffix(")").split(","), dtype=float) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    behind = luminance("body", "backgroundColor")
    assert (behind > 0.5) == (scheme == "light")
    for part in [
        ("h1", "color"),
        (".quiet", "color"),
        (".good b", "color"),
        ("svg text", "fill"),
        (".mark-line path", "stroke"),
    ]:
        contrast = luminance(*part) / behind
        assert max(contrast, 1 / contrast) > 3


def test_users_text_stays_text_and_every_chart_is_drawn(opened, sales, tmp_path):
    frame = sales(["north", "south", MARKUP], scale=lambda store, day: 1 + 2 * (store == 2))
    # "constructor" is a property of every JavaScript object.
    model, key = f"model {MARKUP}", f"key {MARKUP}"
    frame = frame.rename({"y_pred": model, "store": key}).with_columns(constructor=pl.col("y_true") + 9)
    frame.write_parquet(path := tmp_path / "<b>&amp;.parquet")
    options = {"y_pred": [model, "constructor"], "baseline": "old", "by": key, "time": "ts", "ci": 0.95}
    page = opened(sm.evaluate(path, explain=True, slices=key, **options), viewport={"width": 360, "height": 800})

    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
    assert "<b>&amp;.parquet" in page.locator("header").inner_text()
    for place in (
        "header",
        "#leaderboard",
        "#worst",
        "#findings",
        "#segments-1",
        "#segment-trends",
        "#slices",
        ".legend",
    ):
        assert MARKUP in page.locator(place).first.inner_text()
    assert "</style></script>" in page.locator("#segments-1 td").first.evaluate(
        "c => getComputedStyle(c, '::before').content"
    )
    page.locator("#segments-1").get_by_role("searchbox").fill(MARKUP)
    assert MARKUP in page.locator("#segments-1 output").inner_text()
    marks = page.locator(".chart").evaluate_all(
        "charts => charts.map(c => c.querySelectorAll('.role-mark path').length)"
    )
    assert len(marks) == 3 + 4 + 2 * 2
    assert min(marks) > 1

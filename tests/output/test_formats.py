import csv
import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from oracles import BACKTESTS, FORECASTS
from prometheus_client.parser import text_string_to_metric_families

import streammetrics as sm
from streammetrics.output.catalogue import describe

HOSTILE = ["=1+1", "@SUM(A1)", "-5", "-x", "\x1b[31mred\x9b", "[bold]b[/bold]", "a|b", "<b>", 'quote"\\\nline', None]


@pytest.fixture
def hostile(here):
    count = len(HOSTILE)
    rows = {
        "Store Name": HOSTILE,
        "ts": ["2024-01-01T05:00Z"] * count,
        "y_true": [4.0] * count,
        "y_pred": [3.0] * count,
    }
    pl.DataFrame(rows).write_parquet("in.parquet")
    return ["evaluate", "in.parquet", "--by", "Store Name", "--time", "ts"]


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "prometheus"])
def test_no_format_lets_an_escape_through(cli, hostile, format):
    output = cli(*hostile, "--format", format, "--check", "mae<0", status=1).output
    assert not re.search("[\x1b\x9b]", output)
    assert "[bold]b[/bold]" in output.replace("\\", "")


def test_json_is_strict_and_exact(cli, hostile):
    document = json.loads(cli(*hostile, "--format", "json", "--check", "mae<2").stdout, parse_constant=pytest.fail)
    assert {row["Store Name"] for row in document["rows"]} == set(HOSTILE)
    first = document["rows"][0]
    assert (first["ts"], first["r2"], first["mape"]) == ("2024-01-01T00:00:00+00:00", None, 0.25)
    assert first["msle"] == sm.evaluate(y_true=[4], y_pred=[3])["msle"]
    assert document["checks"][0]["passed"]
    assert "r2 is undefined" in document["notes"][0]


def test_no_csv_cell_opens_as_a_formula(cli, hostile):
    rows = list(csv.DictReader(io.StringIO(cli(*hostile, "--format", "csv").stdout)))
    assert {"'=1+1", "'@SUM(A1)", "-5", "'-x"} <= {row["Store Name"] for row in rows}
    assert rows[0]["bias"] == "-1.0"


def test_markdown_and_notebooks_escape_text(cli, hostile):
    markdown = cli(*hostile, "--format", "markdown").stdout
    assert r"| a\|b |" in markdown
    assert r"| \<b\> |" in markdown
    assert "<td>&lt;b&gt;</td>" in sm.evaluate("in.parquet", by="Store Name")._repr_html_()


def test_parquet_holds_the_result(cli, hostile):
    cli(*hostile, "--output", "out.parquet")
    assert pl.read_parquet("out.parquet").equals(sm.evaluate("in.parquet", by="Store Name", time="ts").to_polars())


def test_tables_fit_80_columns_and_cut_no_number():
    keys = ["long " * 40 + "one", "漢字" * 50]
    rows = {"a": keys, "b": keys, "y_true": [1.0, 2.0], "y_pred": [1234567.0, -1e100]}
    text = repr(sm.evaluate(rows, by=["a", "b"], ci=0.95))
    assert max(len(line) + len(re.findall("[漢字]", line)) for line in text.splitlines()) <= 80
    assert "1,524,153,208,356" in text
    assert "1e+200" in text


def test_people_see_percentages_and_approximations():
    text = repr(sm.evaluate(y_true=[200], y_pred=[180], metrics="mape,median_ae"))
    assert re.search(r"mape +10\.00%\nmedian_ae +20$", text)
    y = np.linspace(199, 201, 100_000)
    text = repr(sm.evaluate(y_true=y, y_pred=0.9 * y, metrics="mape,median_ae"))
    assert re.search(r"mape +10\.00%\nmedian_ae +~20", text)


def test_a_score_just_short_of_one_is_not_shown_as_one():
    assert re.search(r"r2 +0\.99999999", repr(sm.evaluate(y_true=[0, 1e5], y_pred=[1, 1e5])))


def test_a_long_table_shows_its_head():
    result = sm.evaluate({"k": np.arange(100), "y_true": np.ones(100), "y_pred": np.ones(100)}, by="k")
    assert "60 more rows are not shown" in repr(result)


def test_prometheus_merges_buckets_and_labels_parameters(cli, here):
    Path("in.csv").write_text("ts,job,y_true,y_pred\n2024-01-01,a,0,1\n2024-01-02,a,0,3\n")
    options = ["--time", "ts", "--by", "job", "--metrics", "mae,mape,within@1,within@5%", "--check", "mae<2.5"]
    cli("evaluate", "in.csv", *options, "--output", "out.prom", status=1)
    families = {family.name: family.samples for family in text_string_to_metric_families(Path("out.prom").read_text())}
    (mae,) = families["streammetrics_mae"]
    assert (mae.labels, mae.value) == ({"monitor": "out", "key_job": "a", "y_true": "y_true", "y_pred": "y_pred"}, 2)
    assert np.isnan(families["streammetrics_mape"][0].value)
    assert {sample.labels["parameter"]: sample.value for sample in families["streammetrics_within"]} == {
        "1": 0.5,
        "5%": 0,
    }
    assert families["streammetrics_rows"][0].value == 2
    assert families["streammetrics_check_passed"][0].value == 0
    assert families["streammetrics_last_success_timestamp_seconds"][0].value > 1.7e9


def test_promtool_accepts_the_output(cli, hostile, program):
    from streammetrics.metrics.catalogue import CATALOGUE

    everything = [
        "--metrics",
        ",".join(entry.example for entry in CATALOGUE if entry.example not in (*BACKTESTS, *FORECASTS)),
        "--derive",
        "covered=y_pred > 1",
    ]
    output = cli(
        *hostile, *everything, "--baseline", "y_pred", "--ci", 0.9, "--check", "mae<5", "--format", "prometheus"
    )
    checked = subprocess.run(
        [program("promtool"), "check", "metrics"], input=output.stdout, text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr


def test_promtool_accepts_the_documented_alert_rules(here, program):
    page = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    Path("rules.yml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    assert subprocess.run([program("promtool"), "check", "rules", "rules.yml"]).returncode == 0


def test_flat_numbers_have_names_that_mlflow_accepts():
    rows = {"store": ["north", "a/b", "a?b", None], "y_true": [1, 2, 4, 0], "v1": [2, 2, 2, 2], "v2": [1, 3, 4, 1]}
    one = sm.evaluate(rows, y_pred="v2", metrics="mae,mape,within@10%").to_dict()
    assert one == {"n": 4, "n_missing_true": 0, "n_missing_pred": 0, "mae": 0.5, "within_10pct": 0.5}
    several = sm.evaluate(rows, y_pred=["v1", "v2"], by="store", metrics="mae").to_dict()
    assert [several[name] for name in ("v1/north/mae", "v2/a_b/mae", "v1/a_b_/mae", "v1/null/mae")] == [1, 1, 2, 2]


def test_flat_names_do_not_depend_on_how_many_rows_there_are():
    rows = {"store": ["north"], "y_true": [1], "v1": [3], "v2": [2]}
    assert sm.evaluate(rows, y_pred="v1", by="store").to_dict()["north/mae"] == 2
    assert sm.evaluate(rows, y_pred=["v1", "v2"], sort="mae", limit=1).to_dict()["v2/mae"] == 1


def test_a_result_contains_every_name_that_it_can_look_up():
    result = sm.evaluate(y_true=[1], y_pred=[3])
    assert [name in result for name in ("mae", "MAE", "mean_absolute_error", "wape")] == [True, True, True, False]


def test_a_difference_is_described_in_any_letter_case():
    assert describe("MAE_DIFF").startswith("mae_diff\n")

"""A store changes with its job."""

import json
import os
from pathlib import Path

import pytest
from oracles import assert_same_rows
from prometheus_client.parser import text_string_to_metric_families

import streammetrics as sm

OPTIONS = {"by": ["site", "kind"], "time": "ts", "every": "1h"}
FLAGS = ["--by", "site", "--by", "kind", "--time", "ts", "--every", "1h"]
MONITOR = ["monitor", "in", "--store", "m.db"]


@pytest.fixture(autouse=True)
def days(here):
    Path("in").mkdir()
    for day in (1, 2, 3):
        rows = [f"2024-03-0{day}T0{i}:00,{i % 2},k{i % 3},{i},{i * i + day},{10 * day + i}\n" for i in range(9)]
        Path(f"in/{day}.csv").write_text("ts,site,kind,y_true,y_pred,size\n" + "".join(rows))


def run(**options):
    monitor = sm.Monitor("m.db", **options)
    assert monitor.run("in").problems == []
    return monitor


def test_options_are_remembered_and_conflicts_refused():
    assert sm.Monitor("m.db", y_pred="typo").run("in").problems
    assert run(y_pred="y_pred", where="y_true > 2", time="ts").finalize(overall=True)["n"] == 18
    assert run().finalize(overall=True)["n"] == 18
    for conflict in ({"by": "site"}, {"where": "y_pred > 0"}, {"every": "1h"}):
        with pytest.raises(sm.OptionError, match=f"conflict.*`{next(iter(conflict))}`"):
            sm.Monitor("m.db", **conflict)


def test_a_filter_that_left_no_rows_can_be_corrected():
    run(where="site = 7")
    assert run(where="site = 1").finalize()["n"] == 12


@pytest.mark.parametrize(
    ("added", "column", "values"),
    [
        ({"metrics": "max_error"}, "max_error", [None, 58, 59]),
        ({"metrics": "mean@size"}, "mean@size", [None, 24, 34]),
        ({"loss": {"one": "1 + 0 * y_true"}}, "one", [None, 1, 1]),
    ],
)
def test_a_later_metric_is_unknown_only_for_files_that_have_gone(added, column, values):
    before = run(time="ts", on_removed="keep").finalize()
    os.remove("in/1.csv")
    run(**added)
    shown = sm.load("m.db").finalize().to_polars()
    assert shown[column].to_list() == values
    assert shown.drop(column).equals(before.to_polars())
    assert not run(**added).run("in").replaced


@pytest.mark.parametrize("added", [{"ci": 0.95}, {"explain": True}, {"slices": "size"}, {"slices": "*"}])
@pytest.mark.parametrize("has_history", [False, True])
def test_intervals_findings_and_slices_can_be_added(cli, added, has_history):
    run(on_removed="keep")
    expected = sm.evaluate("in", **added)
    if has_history:
        os.remove("in/1.csv")
    held = run(**added).finalize()
    assert held["mae"] == pytest.approx(expected["mae"])
    cli("show", "m.db", "--format", "json")
    if not has_history:
        assert_same_rows(held, expected)
        assert [each.kind for each in held.findings] == [each.kind for each in expected.findings]
        if "slices" in added:
            assert sorted(held.slices["column", "slice", "n"].rows()) == sorted(
                expected.slices["column", "slice", "n"].rows()
            )


def test_a_metric_that_no_row_has_is_unknown():
    run(on_removed="keep")
    for path in Path("in").iterdir():
        path.unlink()
    assert run(metrics="mae,max_error").finalize().to_dicts()[0]["max_error"] is None


@pytest.mark.parametrize("less", [{"metrics": "rmse"}, {"every": "1d"}, {"by": "kind"}])
def test_asking_for_less_is_a_view(cli, scans, less):
    whole = run(**OPTIONS).finalize()
    scans.clear()
    expected = sm.load("m.db").finalize(**less)
    assert_same_rows(run(**less).finalize(), expected)
    ((name, value),) = less.items()
    assert len(json.loads(cli(*MONITOR, f"--{name}", value, "--format", "json").stdout)["rows"]) == len(expected)
    assert len(json.loads(cli(*MONITOR, "--every", "all", "--format", "json").stdout)["rows"]) == 6
    assert_same_rows(run().finalize(), whole)
    assert not scans


@pytest.mark.parametrize("view", [["--average", "kind"], ["--sum-to", "kind"], ["--ci", 0.9, "--cluster", "kind"]])
def test_keys_that_only_the_view_needs_do_not_conflict(cli, view):
    flags = ["--by", "site", *view, "--format", "csv"]
    expected = cli("evaluate", "in", *flags).stdout
    for _ in range(2):
        assert cli(*MONITOR, *flags).stdout.splitlines()[0] == expected.splitlines()[0]
    assert len(cli(*MONITOR, "--by", "site", "--format", "csv").stdout.splitlines()) == 3


def test_a_zone_for_an_age_check_can_be_given_later(cli):
    cli(*MONITOR, *FLAGS)
    assert "--input-tz" in cli(*MONITOR, "--check", "age<2h", status=2).stderr
    cli(*MONITOR, "--check", "age<2h", "--input-tz", "Europe/Oslo", status=1)
    cli(*MONITOR, "--check", "age<9999d", "--input-tz", "UTC")


def test_history_is_remembered_and_a_change_to_it_is_applied(monkeypatch, here):
    options = {"series": "site", "history_time": "t", "metrics": "mase"}
    for step in (1, 3):
        rows = "".join(f"{site},{t},{t * step}\n" for site in (0, 1) for t in range(5))
        Path("history.csv").write_text(f"site,t,y_true\n{rows}")
        held = run(history="history.csv", **options) if step == 1 else run()
        assert_same_rows(held.finalize(), sm.evaluate("in", history="history.csv", **options))


def test_every_prometheus_series_names_its_monitor(cli):
    def monitors(*command):
        cli(*command, "--check", "mae<99", "-o", "out.prom")
        families = text_string_to_metric_families(Path("out.prom").read_text())
        return {sample.labels["monitor"] for family in families for sample in family.samples}

    assert monitors(*MONITOR, "--by", "monitor", "--derive", "monitor=site") == monitors("show", "m.db") == {"m"}
    assert monitors("evaluate", "in") == {"out"}
    assert sm.Monitor("m.db").state().provenance.sources == ("in",)

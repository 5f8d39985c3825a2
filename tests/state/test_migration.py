"""States and stores that release 0.1.0 wrote, with the results that it gave. These fixtures are permanent."""

import dataclasses
import datetime as dt
import json
import shutil
import time
from pathlib import Path

import pytest

import streammetrics as sm
from streammetrics.metrics import catalogue, plan
from streammetrics.state import format as state_format
from streammetrics.state import state
from streammetrics.statistics.table import ALL_ROWS
from streammetrics.views import plan as view_plan

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAMES = sorted(path.stem for path in (FIXTURES / "format-1").glob("*.json"))


def assert_gives(held, view, expected):
    rows = json.loads(held.finalize(**view).to_polars().write_json())
    assert rows == [
        {name: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value for name, value in row.items()}
        for row in expected
    ]


def assert_opens_whole(name, folder):
    held = sm.load(shutil.copy(FIXTURES / "format-1" / name, folder))
    expected = json.loads((FIXTURES / "format-1" / f"{name}.json").read_text())
    for each in (held, sm.Accumulator.from_bytes(held.to_bytes())):
        assert len(each.parts) == expected["parts"]
        assert [finding.kind for finding in each.finalize().findings] == expected["findings"]
        for view in expected["views"]:
            assert_gives(each, view["options"], view["rows"])


@pytest.mark.parametrize("name", NAMES)
def test_format_1_opens_whole(here, name):
    assert_opens_whole(name, here)


@pytest.mark.parametrize("name", ["version-1.state", "version-1.db"])
def test_format_1_keeps_its_histograms_and_worst_rows(here, name):
    held = sm.load(shutil.copy(FIXTURES / name, here))
    expected = json.loads((FIXTURES / "version-1.json").read_text())
    expected[2]["median_ae"] = 0.6015625  # its weight splits evenly between 0.5 and 0.7, and 0.1.0 gave the lower
    assert_gives(held, {}, expected)
    assert len(held.parts) == 2
    assert all(statistic.nbytes for statistic in held.state().tables[ALL_ROWS].statistics.values())


@pytest.fixture
def new_default(monkeypatch):
    """A later release, whose defaults need a statistic that today's do not."""
    saved = sm.Accumulator().update(y_true=[1, 2], y_pred=[2, 4]).to_bytes()
    caches = (plan.layout_for, state.no_rows, view_plan.metrics_named)
    monkeypatch.setattr(catalogue, "DEFAULTS", (*catalogue.DEFAULTS, "max_error"))
    for cache in caches:
        cache.cache_clear()
    yield saved
    for cache in caches:
        cache.cache_clear()


def test_a_new_default_metric_changes_no_saved_state(here, new_default):
    assert sm.evaluate(y_true=[1], y_pred=[3])["max_error"] == 2
    for name in NAMES:
        assert_opens_whole(name, here)
    older = sm.Accumulator.from_bytes(new_default)
    assert "max_error" not in older.finalize()
    (row,) = older.update(y_true=[0], y_pred=[6]).finalize().to_dicts()
    assert (row["mae"], row["max_error"]) == (3, None)


def test_a_metric_that_has_left_the_catalogue_does_not_stop_a_state_from_opening():
    held = sm.Accumulator(metrics="mae,max_error").update(y_true=[1], y_pred=[3]).state()
    spec = dataclasses.replace(held.spec, metrics=("mae", "long_forgotten"))
    loaded = sm.Accumulator.from_bytes(state_format.encode(dataclasses.replace(held, spec=spec)))
    assert (loaded.finalize()["mae"], loaded.finalize(metrics="max_error")["max_error"]) == (2, 2)


def test_format_1_merges_with_new_rows():
    old = sm.load(FIXTURES / "format-1" / "catalogue.state")
    before = old.finalize()
    after = old.update({"y_true": [10.0], "y_pred": [12.0], "old": [15.0], "covered": [True]}).finalize()
    assert after["ssr"] == pytest.approx(before["ssr"] + 4)
    assert None not in after.to_dicts()[0].values()


def test_format_1_dates_its_rows_from_their_buckets_start():
    (outcome,) = sm.load(FIXTURES / "format-1" / "sketches.state").finalize(overall=True, y_pred="v2").check("age<1h")
    start = dt.datetime(2024, 10, 28, tzinfo=dt.UTC)
    assert outcome.failures[0]["age_seconds"] == pytest.approx(time.time() - start.timestamp(), abs=60)

import datetime as dt

import numpy as np
import polars as pl
import pytest

import streammetrics as sm


def state(errors, **options):
    """The keys of `errors` are a store and a day of January."""
    rows = [(store, dt.date(2024, 1, day), 0.0, error) for (store, day), error in errors.items()]
    frame = pl.DataFrame(rows, ["store", "ts", "y_true", "y_pred"], orient="row")
    return sm.Accumulator(by="store", time="ts", metrics="mae,bias", **options).update(frame)


def test_a_saved_state_is_pooled_over_its_time_and_matched_on_keys(cli):
    state({("a", 1): 1.0, ("a", 2): -3.0, ("gone", 1): 1.0, ("zero", 1): 0.0}).save("old.state")
    state({("a", 8): 3.0, ("a", 9): 1.0, ("new", 8): 1.0, ("zero", 8): 1.0}).save("new.state")
    result = sm.load("new.state").finalize(reference="old.state")
    assert result.to_polars().select("mae_ref", "mae_change", "bias_change").rows() == [
        (2, 0.5, 4),
        (2, -0.5, 2),
        (None, None, None),
        (0, None, None),
    ]
    notes = " ".join(result.notes)
    assert "no scored rows in 1 of 4 results. It concerns store=new" in notes
    assert "1 group of the reference, such as store=gone" in notes
    assert "mae_ref is zero" in notes
    gate = ["show", "new.state", "--reference", "old.state", "--overall", "--check"]
    assert "+20.00%" in cli(*gate, "mae_change<5%", status=1).stdout
    for format, text in (
        ("json", '"mae_ref":1.25'),
        ("csv", "mae_change"),
        ("prometheus", "streammetrics_mae_change{"),
    ):
        assert text in cli(*gate, "mae_change<21%", "--format", format).stdout
    assert "would be overwritten" in cli(*gate, "n>0", "--format", "csv", "-o", "old.state", status=2).stderr


def test_show_says_when_it_has_merged_states(cli):
    state({("a", 1): 1.6}).save("old.state")
    state({("a", 8): 4.8}).save("new.state")
    assert (
        "Merged 2 states into one. To compare a state with another instead, use --reference"
        in cli("show", "old.state", "new.state").stderr
    )


@pytest.mark.parametrize(
    ("view", "days"),
    [
        ({"last": "7d", "reference": "previous"}, range(15, 22)),
        ({"since": "2024-01-10", "until": "2024-01-13", "reference": "previous"}, range(7, 10)),
        ({"since": "2024-01-25", "reference": "previous"}, range(21, 25)),
        ({"last": "1d", "reference": "2024-01-02..2024-01-05"}, range(2, 5)),
        ({"last": "1d", "reference": (dt.date(2024, 1, 2), "2024-01-03")}, [2]),
    ],
)
def test_a_range_of_time_can_be_the_reference(view, days):
    assert state({("a", day): float(day) for day in range(1, 29)}).finalize(overall=True, **view)["mae_ref"] == np.mean(
        days
    )


def test_several_models_are_matched_by_name():
    rows = {"y_true": [0], "a": [1], "b": [2], "c": [4]}
    old, new = sm.Accumulator(y_pred=["b", "a"]).update(rows), sm.Accumulator(y_pred=["a", "c", "b"]).update(rows)
    assert new.finalize(reference=old).to_polars()["mae_ref"].to_list() == [1, None, 2]
    assert sm.evaluate(rows, y_pred="c", reference=sm.Accumulator(y_pred="a").update(rows))["mae_change"] == 3


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"reference": "previous"}, "needs `last` or `since`"),
        ({"reference": sm.Accumulator()}, "not accumulated by 'store'"),
        ({"reference": sm.Accumulator(weight="w"), "overall": True}, "has a `weight`"),
        ({"reference": "2024-01-01T06:00..2024-01-02"}, "cannot be split"),
        ({"reference": 7}, "Give a saved state"),
    ],
)
def test_a_reference_that_cannot_be_compared_is_refused(view, message):
    with pytest.raises(sm.OptionError, match=message):
        state({("a", 1): 1.0}).finalize(**view)


def test_a_change_fails_for_a_group_that_only_one_side_has():
    both, one = state({("a", 1): 1.0, ("b", 1): 9.0}), state({("a", 1): 1.0})
    (gone,) = one.finalize(reference=both).check("mae_change<5%")
    assert (gone.passed, gone.failures) == (False, [{"store": "b", "mae_change": None}])
    assert "no rows for 1 group of the reference: store=b" in gone.message
    (new,) = both.finalize(reference=one).check("mae_change<5%")
    assert "(undefined, because the reference has no scored rows)" in new.message
    (pooled,) = one.finalize(reference=both, overall=True).check("mae_change<5%")
    assert "-80.00%, with n 1 against 2 in the reference" in pooled.message


def test_a_view_cannot_pass_by_being_compared_with_itself():
    drifted = state({("a", day): 1.0 if day < 28 else 2.0 for day in range(1, 29)})
    result = drifted.finalize(overall=True, reference="2024-01-01..2024-01-28")
    (outcome,) = result.check("mae_change<10%")
    assert (result["mae_change"], outcome.passed) == (pytest.approx(1 / 28), False)
    assert "holds 27 of the view's own rows" in outcome.message
    by_day = drifted.finalize(reference="2024-01-01..2024-01-28")
    assert [bool(outcome) for outcome in by_day.check("mae_change<10%", "mae_change<=100%")] == [False, True]
    assert "of which the view also holds 27" in " ".join(by_day.notes)


def test_previous_lies_before_all_that_a_window_holds():
    rising = state({("a", day): float(day) for day in range(1, 29)})
    result = rising.finalize(last="1d", window="7d", reference="previous")
    assert (result["mae"], result["mae_ref"]) == (25, 18)


def test_a_reference_that_measures_something_else_is_named_or_refused():
    rows = {"y_true": [1], "cents": [100], "y_pred": [2]}
    notes = sm.evaluate(rows, metrics="mae", reference=sm.Accumulator(y_true="cents").update(rows)).notes
    assert notes == ["The view's `y_true` is y_true, but the reference's is cents."]
    old = sm.Accumulator(loss={"cost": "2 * y_pred"}).update(rows)
    assert sm.evaluate(rows, loss={"cost": "2*y_pred"}, reference=old)["cost_change"] == 0
    with pytest.raises(sm.OptionError, match="The `loss` cost is"):
        sm.evaluate(rows, loss={"cost": "y_pred"}, reference=old)


REPEATS, SITES, EACH = 1500, 60, 10


def simulated(seed, site_sd, scale, same_sites=None):
    """Each repeat is a group. Errors are normal, with a site's own offset, and those of `old` move with them."""
    random = np.random.default_rng(seed)
    offsets = np.random.default_rng(same_sites or seed + 50).normal(0, site_sd, REPEATS * SITES).repeat(EACH)
    errors, others = offsets + random.normal(0, np.sqrt(1 - site_sd**2), (2, len(offsets)))
    rows = {"repeat": np.arange(REPEATS).repeat(SITES * EACH), "site": np.tile(np.arange(SITES).repeat(EACH), REPEATS)}
    y = random.uniform(50, 150, len(offsets))
    frame = pl.DataFrame(
        {**rows, "y_true": y, "y_pred": y + scale * errors, "old": y + 1.5 * (0.6 * errors + 0.8 * others)}
    )
    options = {"by": ["repeat", "site"], "baseline": "old", "metrics": "mae,rmse,wape,pinball@0.9", "ci": 0.95}
    return sm.Accumulator(**options).update(frame)


def coverage(result, name, truth):
    rows = result.to_polars()
    return ((rows[f"{name}_low"] <= truth) & (rows[f"{name}_high"] >= truth)).mean()


@pytest.mark.parametrize(("site_sd", "view"), [(0.0, {"by": "repeat"}), (0.6, {"cluster": "site"})])
def test_intervals_of_differences_and_changes_cover_the_truth(site_sd, view):
    new, gap = simulated(1, site_sd, 1.0), 1 - 1.5 * np.sqrt(1 + 0.96 * site_sd**2)  # in the errors' sd
    truths = {
        "rmse_diff": gap,
        "wape_diff": gap * (2 / np.pi) ** 0.5 / 100,
        "pinball_diff@0.9": gap / (2 * np.pi) ** 0.5,
    }
    result = new.finalize(metrics=list(truths), **view)
    for name, truth in truths.items():
        assert 0.93 <= coverage(result, name, truth) <= 0.97, name
    for same_sites in (None, 51):
        changes = new.finalize(metrics="mae", reference=simulated(2, site_sd, 0.8, same_sites), **view)
        assert 0.93 <= coverage(changes, "mae_change", 0.25) <= 0.97

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streammetrics as sm

RESULT = {"y_true": [100, 100, 0], "y_pred": [107, 107, 9], "store": ["a", "a", "b"]}


@pytest.mark.parametrize(
    ("check", "passed"),
    [("rmse<8", True), ("rmse < 7", False), ("mape<=7%", True), ("mape<7%", False), ("n>=2", True), ("r2>-1", False)],
)
def test_a_check_compares_a_column(check, passed):
    assert bool(sm.evaluate(RESULT, where="store = 'a'").check(check)) == passed


def test_a_check_names_the_rows_that_fail():
    (outcome,) = sm.evaluate(RESULT, by="store").check("mape<50%")
    assert (
        outcome.message
        == "FAILED mape<50%: it ran on each store, and 1 of 2 failed: store=b (undefined, because a truth is zero)."
    )
    assert outcome.failures == [{"store": "b", "mape": None}]


def test_an_empty_view_fails_every_check():
    assert not any(sm.Accumulator(time="ts").finalize(overall=True).check("n<5", "mae<1", "age<1h"))


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("mape<0.1", "write the % sign"),
        ("mae<5%", "leave out"),
        ("rsme<1", "Did you mean 'rmse'"),
        ("mae", "such as"),
        ("mae<x", "not a number"),
        ("mae<1e999999999", "not a number"),
        ("AGE<2h", "`time`"),
        ("mae<5 and rmse<6", "one comparison"),
        ("5>mae", "name first"),
        ("mae_high<5", "needs `ci`"),
        ("mae_change<5%", "needs `reference`"),
        ([5], "such as"),
    ],
)
def test_a_wrong_check_is_refused(check, message):
    with pytest.raises(sm.OptionError, match=message):
        sm.evaluate(RESULT).check(check)


def test_a_check_says_what_it_ran_on_and_lists_the_worst_first():
    rows = {"y_true": [0] * 4, "y_pred": [6, 1, 9, 7], "store": list("aabb"), "ts": ["2024-01-01", "2024-01-02"] * 2}
    state = sm.Accumulator(by="store", time="ts").update(rows)
    failed, passed = state.finalize().check("mae<5", "n>0")
    assert [failure["mae"] for failure in failed.failures] == [9, 7, 6]
    assert "it ran on each store and day, and 3 of 4 failed, worst first: store=b, ts=2024-01-01" in failed.message
    assert passed.message == "Passed n>0: it ran on each store and day, and all 4 passed."
    assert str(state.finalize(overall=True).check("mae<6")) == "Passed mae<6: over all the rows in view, it is 5.75."


def test_a_check_may_name_a_metric_that_is_held_but_not_shown():
    assert [bool(each) for each in sm.evaluate(RESULT).check("wape<12%", "wape<11%")] == [True, False]


def test_a_limit_hides_no_failure():
    assert not sm.evaluate(RESULT, by="store", sort="mae", limit=1).check("mae<8")


def gappy(missing, **options):
    predictions = [None] * missing + [1.0] * (200 - missing)
    return sm.evaluate({"y_true": [0.0] * 200, "y_pred": predictions, "old": [2.0] * 200}, baseline="old", **options)


@pytest.mark.parametrize(
    ("missing", "allowance", "passed"),
    [
        (0, [], True),
        (1, [], False),
        (2, ["n_missing_pred<=2"], True),
        (3, ["n_missing_pred<=2"], False),
        (2, ["n_missing_pred<=1%"], True),
        (3, ["n_missing_pred<=1%"], False),
        (3, ["n_missing_pred>=0", "n>0"], False),
    ],
)
def test_missing_predictions_fail_a_metric_unless_another_check_allows_them(missing, allowance, passed):
    outcomes = gappy(missing, ci=0.95).check("mae<5", "mae_diff_high<0", *allowance)
    assert [outcome.passed for outcome in outcomes[:2]] == [passed, passed]
    assert (f"{missing} of 200 rows lack a prediction" in outcomes[0].message) != passed


VIEWS = [{}, {"overall": True}, {"last": "1d"}, {"window": "2d"}, {"last": "1d", "reference": "previous"}]
VIEWS += [{"last": "1d", "every": "all", "reference": "2024-01-01..2024-01-03"}]
ROW = st.tuples(st.sampled_from("ab"), st.integers(1, 3), st.integers(1, 9), st.integers(0, 20), st.integers(0, 20))


@settings(max_examples=150)
@given(st.lists(ROW, min_size=1, max_size=12), st.sampled_from(VIEWS), st.data())
def test_blanking_predictions_never_makes_a_failing_check_pass(rows, view, data):
    whole = pl.DataFrame(rows, ["k", "ts", "y_true", "y_pred", "old"], orient="row").with_columns(
        ts=pl.date(2024, 1, "ts")
    )
    blanks = st.lists(st.booleans(), min_size=len(rows), max_size=len(rows))
    blanked = whole.with_columns(whole[name].set(pl.Series(data.draw(blanks)), None) for name in ("y_pred", "old"))
    checks = ["mae<5", "rmse_high<15", "r2>0", "mae_diff<0", "mae_diff_high<4", "wape<100%"]
    checks += ["mae_change<10%", "mae_ref>5"] if "reference" in view else []
    before, after = (
        sm.Accumulator(by="k", time="ts", baseline="old", ci=0.8).update(frame).finalize(**view).check(checks)
        for frame in (whole, blanked)
    )
    assert [new.check for old, new in zip(before, after, strict=True) if new.passed and not old.passed] == []


def hours_ago(*rows, **options):
    """Each row is its age in hours, its store and its prediction."""
    now = dt.datetime.now(dt.UTC)
    frame = pl.DataFrame(
        [(now - dt.timedelta(hours=age), store, 1.0, prediction) for age, store, prediction in rows],
        {"ts": pl.Datetime("us", "UTC"), "store": pl.String, "y_true": pl.Float64, "y_pred": pl.Float64},
        orient="row",
    )
    return sm.Accumulator(time="ts", **options).update(frame)


@pytest.mark.parametrize("every", ["1h", "1d", "1y"])
def test_age_runs_from_the_newest_scored_rows_own_time(every):
    state = hours_ago((30, "a", 1), (14, "a", 1), (1, "a", None), (-24 * 900, "a", 1), every=every)
    merged = sm.Accumulator.from_bytes((state + hours_ago((20, "a", 1), every=every)).to_bytes())
    assert [bool(outcome) for outcome in merged.finalize().check("age<2h", "age<839m", "age<841m")] == [
        False,
        False,
        True,
    ]


def test_age_names_a_group_that_last_left_empty():
    state = hours_ago((0, "north", 1), (24 * 30, "south", 1), (0, "west", None), by="store", every="1h")
    (outcome,) = state.finalize(last="3h").check("age<2h")
    assert "first: store=west (undefined, because no row was scored); store=south (30 days, 0:00:" in outcome.message
    assert state.finalize(last="3h", overall=True).check("age<2h")


def test_age_needs_the_zone_of_times_that_have_none():
    tokyo = dt.datetime.now(ZoneInfo("Asia/Tokyo")).replace(tzinfo=None) - dt.timedelta(hours=3)
    rows = {"ts": [tokyo], "y_true": [1], "y_pred": [1]}
    state = sm.Accumulator(time="ts").update(rows)
    with pytest.raises(sm.OptionError, match="`input_tz`"):
        state.finalize().check("age<2h")
    checks = ["age<179m", "age<181m"]
    for outcomes in (
        state.finalize().check(checks, input_tz="Asia/Tokyo"),
        state.finalize(input_tz="Asia/Tokyo").check(checks),
        sm.evaluate(rows, time="ts", input_tz="Asia/Tokyo", tz="UTC").check(checks),
    ):
        assert [bool(outcome) for outcome in outcomes] == [False, True]


def test_an_outage_of_predictions_does_not_slide_last_back():
    state = hours_ago(*((age, "a", None if age < 3 else 1) for age in range(9)), every="1h")
    result = state.finalize(last="3h", overall=True)
    assert (result["n"], result["n_missing_pred"], bool(result.check("mae<5"))) == (0, 3, False)


def test_a_value_is_never_rounded_to_the_threshold_that_it_misses():
    absolute, relative = sm.evaluate({"y_true": [8], "y_pred": [9 + 2**-20]}).check("mae<=1", "mape<=12.5%")
    assert absolute.message.endswith(f"it is {1 + 2**-20}.")
    assert "it is 12.50001" in relative.message


def test_age_says_when_it_passed_over_times_in_the_future():
    state = hours_ago((30, "a", 1), (-48, "a", 1), (-48, "b", 1), (5, "c", 1), by="store", every="1h")
    message = state.finalize().check("age<2h")[0].message
    assert "store=b (undefined, because the rows are dated in the future); store=a (1 day, 6:00:" in message
    assert message.count("not counting times in the future") == 1


def test_last_says_which_time_it_covers_and_counts_the_rows_that_it_cannot_place():
    rows = {"ts": ["2024-01-01", "2024-01-02", None, None, "2199-01-01"], "y_true": [0] * 5, "y_pred": [1] * 5}
    result = sm.evaluate(rows, time="ts", last="1d", overall=True, metrics="mae")
    assert result.notes == [
        "The view's range of time leaves out 2 rows with no time in 'ts'.",
        "The view's range of time leaves out 1 row dated in the future.",
    ]
    assert "The view is the time from 2024-01-02 00:00 up to 2024-01-03 00:00." in result.check("mae<2")[0].message


def sketched(median, **options):
    """Too many distinct errors to keep, all in the bin from 1 to 1 + 1/128 or the like."""
    errors = median + np.linspace(-1e-4, 1e-4, 70_001)
    return sm.Accumulator(metrics="median_ae", **options).update(y_true=np.zeros(len(errors)), y_pred=errors)


def test_an_estimate_passes_only_if_the_true_value_must():
    result = sketched(1.007).finalize()
    assert result["median_ae"] < 1.005
    near, clear = result.check("median_ae<1.005", "median_ae<1.01")
    assert (near.passed, clear.passed) == (False, True)
    assert near.message.endswith("too near the limit to tell: the true value may be from 0.998912 to 1.00895.")
    assert not any(result.check("median_ae!=1.007", f"median_ae=={result['median_ae']}"))
    assert not sketched(1.001).finalize().check("median_ae>1.002")


def test_a_change_between_estimates_allows_for_both():
    result = sketched(1.0075).finalize(reference=sketched(1.0003))  # a rise of 0.72%
    assert result["median_ae_change"] == 0
    checks = ["median_ae_change<0.7%", "median_ae_change<1.1%", "median_ae_ref>1.001", "median_ae_ref>0.99"]
    assert [outcome.passed for outcome in result.check(checks)] == [False, True, False, True]


def test_a_tie_between_estimates_proves_no_rank():
    errors = np.linspace(1, 1.001, 70_000)
    rows = {"k": np.arange(70_000) % 2, "y_true": errors * 0, "a": errors, "b": errors + 0.002}
    result = sm.evaluate(rows, y_pred=["a", "b"], average="k", metrics="rank@median_ae")
    assert result.to_polars()["rank@median_ae"].to_list() == [1.5, 1.5]  # truly 1 and 2
    assert [outcome.passed for outcome in result.check("rank@median_ae<1.6", "rank@median_ae<=2")] == [False, True]


def test_an_estimated_score_is_in_doubt_by_its_distance_from_one():
    truths = np.random.default_rng(0).random(70_000)
    result = sm.evaluate(y_true=truths, y_pred=np.full(70_000, np.median(truths)), metrics="d2_absolute_error")
    checks = ["d2_absolute_error>-0.001", "d2_absolute_error>-0.006"]
    assert [outcome.passed for outcome in result.check(checks)] == [False, True]

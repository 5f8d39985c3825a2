import datetime as dt

import pytest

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
    assert outcome.message == "FAILED mape<50%: 1 of 2 rows: store=b (undefined)"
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
        ("age<2h", "`time`"),
    ],
)
def test_a_wrong_check_is_refused(check, message):
    with pytest.raises(sm.OptionError, match=message):
        sm.evaluate(RESULT).check(check)


def test_age_runs_from_the_end_of_the_newest_scored_bucket():
    now = dt.datetime.now(dt.UTC)
    times = [now - dt.timedelta(hours=4), now, now + dt.timedelta(days=900)]
    result = sm.evaluate({"ts": times, "y_true": [1, None, 1], "y_pred": [1, 1, 1]}, time="ts", every="1h")
    assert [bool(outcome) for outcome in result.check("age<3h", "age<241m")] == [False, True]

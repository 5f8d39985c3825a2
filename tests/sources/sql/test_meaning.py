"""What ordinary expressions mean from each format, and how the others are refused."""

import datetime as dt
import pickle
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import streammetrics as sm
from streammetrics.sources.batch import Batch
from streammetrics.sources.sql import Expression
from streammetrics.sources.sql.compiler import FUNCTIONS

DAY = dt.date(2024, 1, 31)
# Each row's error is a power of two, so their sum says which rows were kept.
TABLE = pl.DataFrame(
    {
        "y": 0,
        "p": [1, 2, 4],
        "q": pl.Series([0.1, 0.5, 0.9], dtype=pl.Float32),
        "h": [1, 0, -3],
        "big": [4 * 10**9, 0, -4 * 10**9],
        "made": DAY,
        "target": [DAY + dt.timedelta(days) for days in (0, 3, 19)],
        "ts": [dt.datetime(2024, 1, 31, 3), dt.datetime(2024, 1, 31, 7), dt.datetime(2024, 2, 2, 7)],
        "k": pl.Series(["north", "South", None], dtype=pl.Categorical),
        "gap": [None, 7, 9],
        "flag": [True, False, None],
    }
)


@pytest.fixture(params=["parquet", "csv"])
def table(request, write):
    return write(TABLE, "data.parquet") if request.param == "parquet" else write(TABLE.write_csv())


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("q IN (0.1, 0.5)", 1 + 2),
        ("q >= 0.9", 4),
        ("q BETWEEN 0.1 AND 0.1", 1),
        ("target - made <= 7", 1 + 2),
        ("ts - made <= INTERVAL 7 HOUR", 1 + 2),
        ("ts > made + INTERVAL '6 hours'", 2 + 4),
        ("big * big > 0", 1 + 4),
        ("big * big * big < 0", 4),
        ("DATE_TRUNC('month', ts) = '2024-02-01'", 4),
        ("made + 7 > target", 1 + 2),
        ("made + gap > target", 2),
        ("DATE_DIFF('day', made, ts) = 2", 4),
        ("h % 2 = -1 AND h // 2 = -1", 4),
        ("h & 1 = 1 AND h | 2 = 3", 1),
        ("flag = 1", 1),
        ("h = true", 1),
        ("h <> 0 AND 6 // h > 0", 1),
        ("CASE WHEN h = 0 THEN true ELSE 6 % h = 1 END", 2),
        ("k ILIKE 's%' OR k ~ 'rt'", 1 + 2),
        ("k NOT IN ('north')", 2),
        ("COALESCE(gap, h) > 1", 2 + 4),
        ("COALESCE(target, '2024-01-01') + INTERVAL 1 DAY > '2024-02-02'", 2 + 4),
        ("h > 0 AND ts >= '2024-01-01'", 1),
    ],
)
def test_a_filter_keeps_the_same_rows_from_each_format(score, table, where, kept):
    result = score(table, where=where)
    assert result["mae"] * result["n"] == pytest.approx(kept)


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("target - made", [0, 3, 19]),
        ("ts - made", [dt.timedelta(hours=hours) for hours in (3, 7, 55)]),
        ("target + 1", [dt.date(2024, 2, day) for day in (1, 4, 20)]),
        ("h * 0.5", [0.5, 0, -1.5]),
        ("STRFTIME(ts, '%a %H')", ["Wed 03", "Wed 07", "Fri 07"]),
    ],
)
def test_a_derived_key_is_the_same_from_each_format(groups, table, sql, keys):
    assert groups(table, "key", derive={"key": sql}) == dict(zip(keys, [1, 2, 4], strict=True))


@pytest.mark.parametrize("where", ["a > b", "(a) > (b)", "((a > (b)))", '"a" > b', "a - (b) = 1", "NOT (a) <= b"])
def test_parentheses_change_nothing(score, write, where):
    assert score(write("y,p,a,b\n0,1,010,09\n0,2,08,010\n"), where=where)["mae"] == 1


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("1 < h < 5", "cannot be chained"),
        ("a = b = c", "cannot be chained"),
        ("h > 1 & h < 5", "AND or OR"),
        ("(h > 1) | (h < 5)", "Write AND, OR and NOT"),
        ("(h > 1) || (h < 5)", "Write AND, OR and NOT"),
        ("h = 1; h = 2", "one expression"),
        ("k = 'north", "quote"),
        ("sale price", "double quotes"),
        ("ts > NOW()", "when each row is read"),
        ("lowr(k) = 'a'", "Did you mean 'lower'"),
        ("LOG1P(h) > 0", "LN(1 + x)"),
        ("RANDOM() < 0.5", "not supported"),
        ("h IN (SELECT 1)", "depend on batching"),
        ("ABS(h, 2) > 0", "wrong number of arguments"),
        ("EXTRACT(huor FROM ts) = 1", "Did you mean 'hour'"),
        ("ts > DATE '2024-13-01'", "is not a time"),
        ("ts > made + INTERVAL '1 fortnight'", "is not an interval"),
        ("STRFTIME(ts, '%Q') = ''", "%Q is not supported"),
        ("REGEXP_MATCHES(k, '(')", "not a regular expression"),
        ("k LIKE other", "the same for every row"),
        ("UPPER(k)", "not true or false"),
        ("h + " * 2000 + "1 > 0", "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
def test_what_the_text_shows_is_refused_before_any_data(sql, message):
    with pytest.raises(sm.OptionError) as caught:
        Expression("where", sql, {}, None)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("where", "row", "message"),
    [
        ("ts - made <= 7", 1, "INTERVAL 7 DAY"),
        ("6 // h > 0", 2, "NULLIF"),
        ("q // 2 = 0", 1, "FLOOR(a / b)"),
        ("CAST(big AS INTEGER) > 0", 1, "TRY_CAST"),
        ("big * big * big * big > 0", 1, "overflows"),
        ("target >= '2024-02-03 12:00'", 2, "TIMESTAMP"),
        ("ts > '2024-01-01T00:00:00Z'", 1, "AT TIME ZONE"),
        ("made + big > target", 1, "years 1 to 9999"),
    ],
)
def test_what_the_data_shows_is_refused_with_its_row(score, table, where, row, message):
    with pytest.raises(sm.InputError) as caught:
        score(table, where=where)
    assert message in str(caught.value)
    assert caught.value.place.row == row + table.endswith("csv")  # a header is a row


@pytest.mark.parametrize(
    "dates",
    [
        ("01.03.2024", "04.03.2024", "20.03.2024"),
        ("3/1/24", "3/4/24", "3/20/24"),
        ("1 Mar 2024", "Mar 4 2024", "2024/03/20"),
    ],
)
def test_dates_as_people_write_them_differ_by_whole_days(groups, write, dates):
    name = write("y,p,made,target\n0,1,{0},{1}\n0,2,{0},{2}\n0,4,{2},{2}\n".format(*dates))
    assert groups(name, derive={"k": "target - made"}) == {3: 1, 19: 2, 0: 4}


def test_numbers_as_people_write_them_are_computed_with(score, write):
    name = write('y,p,a\n0,1,"1,200.5"\n0,2,"1,300"\n0,4,?\n0,8,7\n')
    assert score(name, where="a - 1 > 1000")["mae"] == 1.5


def test_quoted_numbers_rank_cells_only_where_text_and_numbers_agree(score, refusal, write):
    assert score(write("y,p,month\n0,1,02\n0,2,11\n"), where="month >= '03'")["mae"] == 2
    assert "Drop the quotes" in refusal(write("y,p,month\n0,1,2\n0,2,11\n"), where="month >= '3'")


def cells(**columns):
    return Batch(pl.DataFrame(columns), ["data"], 1, dict.fromkeys(columns, False))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("a + 1", "d || ''", ["3", "10.5", None]), ("COALESCE(a, b)", "d * 2", [4, 19, 14])],
)
def test_a_derived_column_keeps_each_rows_type(first, second, expected):
    def run(batch):
        derived = Expression("derive", first, {}, None).derive(batch, "d", reused=True)
        return Expression("derive", second, {}, None).evaluate(derived).to_list()

    batch = cells(a=["2", "9.5", "NA"], b=["x", "x", "7"])
    assert run(batch) == expected == [run(batch.take([row]))[0] for row in range(3)]


def test_a_list_is_indexed_from_one(score):
    data = pl.DataFrame({"y": [0, 0, 0], "outputs": [[1.0, 2.0], [3.0, 6.0], [5.0]]})
    assert score(data, derive={"p": "outputs[2]"}, where="outputs[-1] <> 5")["mae"] == 4


def test_an_expression_survives_pickling():
    loss = Expression("loss", "ABS(y_true - y_pred) * w.y_true", {}, None)
    assert loss.columns == ("y_true", "y_pred", "w.y_true")
    batch = cells(**{"y_true": ["1"], "y_pred": ["4"], "w.y_true": ["2"]})
    assert pickle.loads(pickle.dumps(loss)).evaluate(batch).to_list() == [6]


def test_sqlglot_is_imported_only_for_sql():
    program = "import sys, streammetrics.sources.sql; sys.exit('sqlglot' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[3] / "docs" / "sql.md").read_text()
    listed = {FUNCTIONS[name].build for name in FUNCTIONS if f"`{name.upper()}`" in manual}
    unlisted = {name for name in FUNCTIONS if name.islower() and FUNCTIONS[name].build not in listed}
    assert {name for name in unlisted if not name.startswith("to_")} == {
        "dayofmonth",
        "weekday",
        "weekofyear",
        "timezone",
    }


@pytest.mark.parametrize(("kind", "typed"), [(pl.Float32, "x::FLOAT"), (pl.Decimal(9, 2), "x::DECIMAL(9, 2)")])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("x = 0.1", 1),
        ("x <= 0.1", 1),
        ("x > 0.3", 4),
        ("x >= 0.7", 4),
        ("x IN (0.1, 0.7)", 1 + 4),
        ("x BETWEEN 0.1 AND 0.3", 1 + 2),
        ("{typed} * 3 = 0.3", 1),
    ],
)
def test_narrow_fractions_keep_the_same_rows_from_text_as_from_parquet(write, kind, typed, where, kept):
    rows = pl.DataFrame({"x": pl.Series(["0.1", "0.3", "0.7"]).cast(kind), "y_true": 0, "y_pred": [1, 2, 4]})
    for path in (write(rows, "data.parquet"), write(rows.write_csv())):
        result = sm.evaluate(path, where=where.format(typed=typed))
        assert result["mae"] * result["n"] == kept

import datetime as dt

import polars as pl
import pytest

from streammetrics.sources import batch

# Each row's error is a power of two, so their sum says which rows were kept.
TABLE = """y,p,h,g,code,other,ts,flag,id
0,1,2,10,01,1,2024-01-01T05:00:00,true,9007199254740992
0,2,10,9,1,1,2024-01-01 07:00:00,False,9007199254740993
0,4,9.5,NA,US,US,2024-01-02,,5
0,8,,09,NA,7,,TRUE,
0,16,NaN,3,7,US,2024-02-01T00:00:00.5,false,6
"""


@pytest.fixture(params=["together", "row by row"])
def table(request, write):
    header, *rows = TABLE.splitlines()
    if request.param == "together":
        return write(TABLE)
    request.getfixturevalue("monkeypatch").setattr(batch.coalesce, "__defaults__", (1,))
    return [write(f"{header}\n{row}\n", f"{i}.csv") for i, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("h > 9", 2 + 4),
        ("h < g", 1),
        ("g + g = 18", 2 + 8),
        ("h / 4 = 0.5", 1),
        ("h IN (2, 9.5)", 1 + 4),
        ("h BETWEEN 3 AND 10", 2 + 4),
        ("h IS NULL", 8 + 16),
        ("COALESCE(g, 0) < 5", 4 + 16),
        ("COALESCE(h, g) > 8", 2 + 4 + 8),
        ("code = '01'", 1),
        ("code = 'NA'", 8),
        ("code IN ('1', 'US')", 2 + 4),
        ("code LIKE '%1'", 1 + 2),
        ("code = other", 2 + 4),
        ("code || other = 'NA7'", 8),
        ("code <> 'US' AND h > 1", 1 + 2),
        ("id = 9007199254740993", 2),
        ("flag", 1 + 8),
        ("NOT flag", 2 + 16),
        ("flag = 'False'", 2),
        ("flag = true AND h > 1", 1),
        ("ts > '2024-01-01 06:00'", 2 + 4 + 16),
        ("'2024-01-01T06:00' > ts", 1),
        ("ts = '2024-01-02'", 4),
        ("ts >= DATE '2024-01-02'", 4 + 16),
        ("ts BETWEEN '2024-01-01' AND '2024-01-02'", 1 + 2 + 4),
        ("ts LIKE '2024-02%'", 16),
        ("DATE(ts) = '2024-01-01'", 1 + 2),
        ("EXTRACT(hour FROM ts) = 7", 2),
        ("ts IS NULL", 8),
        ("p > 4", 8 + 16),
        ("1 = 1", 31),
    ],
)
def test_where_on_text_does_not_depend_on_batching(score, table, where, kept):
    result = score(table, where=where)
    assert result["mae"] * result["n"] == pytest.approx(kept)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("code", {"01": 1, "1": 2, "US": 4, "NA": 8, "7": 16}),
        ("code || '-' || other", {"01-1": 1, "1-1": 2, "US-US": 4, "NA-7": 8, "7-US": 16}),
        ("CAST(h AS VARCHAR)", {"2": 1, "10": 2, "9.5": 4, None: 8, "NaN": 16}),
        ("CASE WHEN p < 4 THEN code ELSE 'rest' END", {"01": 1, "1": 2, "rest": 28 / 3}),
        ("CASE WHEN h < g THEN 'low' ELSE 'high' END", {"low": 1, "high": 7.5}),
        ("h * 2", {4: 1, 20: 2, 19: 4, None: 12}),
        ("h + 1", {3: 1, 11: 2, 10.5: 4, None: 12}),
        ("id + 0", {9007199254740992: 1, 9007199254740993: 2, 5: 4, None: 8, 6: 16}),
        ("EXTRACT(month FROM ts)", {1: 7 / 3, 2: 16, None: 8}),
    ],
)
def test_derived_keys_do_not_depend_on_batching(groups, table, sql, expected):
    def as_text(found):
        return {None if key is None else str(key).removesuffix(".0"): mae for key, mae in found.items()}

    assert as_text(groups(table, derive={"k": sql})) == pytest.approx(as_text(expected))


@pytest.mark.parametrize("where", ["code > 0", "code < p", "h < code"])
def test_text_among_numbers_is_located(refusal, write, where):
    assert refusal(write(TABLE), where=where).startswith("data.csv, row 4, column 'code': 'US' is not a number")


def test_na_is_a_value_in_a_key(groups, table):
    assert groups(table, "code", where="code IS NOT NULL")["NA"] == 8


@pytest.mark.parametrize(
    "sql",
    ["AVG(p)", "p - AVG(p)", "MAX(p) OVER (PARTITION BY y)", "COUNT(*)", "ROW_NUMBER() OVER ()", "SUM(p) + p"],
)
def test_aggregates_are_refused(refusal, sql):
    data = {"y": [1.0, 2.0], "p": [1.0, 3.0]}
    assert "depend on batching" in refusal(data, derive={"d": sql})
    assert "depend on batching" in refusal(data, where=f"{sql} > 0")


@pytest.mark.parametrize(
    ("where", "message"), [("y >", "not valid SQL"), ("y + 1", "not true or false"), ("z > 1", "no column 'z'")]
)
def test_bad_sql_is_explained(refusal, where, message):
    assert message in refusal({"y": [1.0], "p": [1.0]}, where=where)


def test_nan_is_null(score):
    data = {"y": [0, 0], "p": [1, 2], "x": [float("nan"), 5.0]}
    assert score(data, where="x > 1")["mae"] == 2
    assert score(data, where="x IS NULL")["mae"] == 1
    assert score(data, derive={"d": "SQRT(1 - p)"}, where="d IS NULL")["mae"] == 2


@pytest.mark.parametrize(
    ("kind", "value", "sql", "expected"),
    [
        (pl.UInt8, 200, "x + x", 400),
        (pl.UInt8, 3, "x - 5", -2),
        (pl.Int32, 2**30, "x * x", 2**60),
        (pl.Int32, 2**30, "POWER(x, 3)", 2**90),
        (pl.Int32, 2, "POWER(x, -1)", 0.5),
        (pl.UInt64, 3, "x - 5", -2),
        (pl.Int64, 1, "x / 3.0", 1 / 3),
        (pl.Int64, 1, "x * 0.1 * 0.1", 0.01),
        (pl.Int64, 1, "x / 2", 0.5),
        (pl.Float32, 2**24, "x + 1e0", 2**24 + 1),
    ],
)
def test_arithmetic_neither_wraps_nor_rounds(score, kind, value, sql, expected):
    frame = pl.DataFrame({"y": [0], "x": pl.Series([value], dtype=kind)})
    assert score(frame, derive={"p": sql})["bias"] == expected


def test_whole_numbers_in_text_do_not_wrap(score, write):
    assert score(write("y,x\n0,5000000000\n"), derive={"p": "x * x"})["bias"] == 2.5e19


def test_derived_columns_play_any_role_and_build_on_each_other(score, write):
    name = write("a;b;t\n1,5;2;2024-01-01\n2,5;4,25;2024-01-01\n")
    derive = {"y": "a", "p": "b + y", "w": "p > 4", "day": "t"}
    assert score(name, derive=derive, weight="w", time="day")["mae"] == 4.25


def test_where_spares_the_rows_that_it_drops(score, write):
    assert score(write("y,p,k\n1,2,a\n1,failed,b\n"), where="k = 'a'", derive={"d": "p * 2"})["mae"] == 1


def test_many_text_columns_in_one_expression(score, write):
    names = [f"c{i}" for i in range(12)]
    name = write(f"y,p,{','.join(names)}\n0,1{',1' * 12}\n0,2{',2' * 12}\n")
    assert score(name, where=" AND ".join(f"{n} = '2'" for n in names))["mae"] == 2
    assert score(name, where=f"c0 LIKE '2' AND {' + '.join(names[1:])} > 0")["mae"] == 2


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("t >= '2024-10-27'", [2, 4]),
        ("t < '2024-10-27T01:00:00Z'", [1, 2]),
        ("t >= TIMESTAMP '2024-10-27 02:30:00+01:00'", [4]),
        ("t = '2024-10-27T00:30:00Z'", [2]),
        ("t > '2024-01-01T00:00Z' AND EXTRACT(hour FROM t) = 2", [2, 4]),
    ],
)
def test_zoned_times_meet_literals_by_wall_clock_or_by_offset(score, write, where, kept):
    text = ["2024-10-26T21:30:00Z", "2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"]  # 02:30 twice in Berlin
    frame = pl.DataFrame({"y": 0, "p": [1, 2, 4], "t": text})
    zoned = frame.with_columns(pl.col("t").str.to_datetime(time_zone="UTC").dt.convert_time_zone("Europe/Berlin"))
    assert score(zoned, where=where)["ssr"] == sum(e * e for e in kept)
    from_text = score(write(frame.write_csv()), where=where, time="t", tz="Europe/Berlin", overall=True)
    assert from_text["ssr"] == sum(e * e for e in kept)


@pytest.mark.parametrize(
    "where", ["d = '2024-01-02'", "d > '2024-01-01'", "d IN ('2024-01-02')", "d > DATE '2024-01-01'"]
)
def test_dates_meet_literals(score, where):
    assert score({"y": [0, 0], "p": [1, 2], "d": [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]}, where=where)["mae"] == 2


@pytest.mark.parametrize("cell", ["01/02/2024", "1706745600"])
@pytest.mark.parametrize("where", ["t > '2024-01-15'", "t > TIMESTAMP '2024-01-15 00:00:00'", "DATE(t) IS NOT NULL"])
def test_a_time_is_never_guessed(refusal, write, cell, where):
    assert "`time_format`" in refusal(write(f"y,p,t\n0,1,{cell}\n"), where=where)


@pytest.mark.parametrize(
    ("time_format", "cells"), [("%d/%m/%Y", ("02/01/2024", "01/02/2024")), ("epoch_s", (1704153600, 1706745600))]
)
@pytest.mark.parametrize("where", ["t > '2024-01-15'", "EXTRACT(month FROM t) = 2"])
def test_time_format_applies_in_sql(score, write, time_format, cells, where):
    for source in (write("y,p,t\n0,1,{}\n0,2,{}\n".format(*cells)), {"y": [0, 0], "p": [1, 2], "t": cells}):
        assert score(source, time="t", time_format=time_format, where=where)["mae"] == 2


def test_rows_keep_their_numbers_through_a_filter(refusal, monkeypatch):
    monkeypatch.setattr(batch, "BATCH_ROWS", 2)
    assert "row 5" in refusal({"y": [0, 1, 0, 0, 1], "p": [1, 1, 1, 1, float("inf")]}, where="y = 1")


def test_each_use_of_a_cell_reads_it_as_it_needs(score, write):
    assert score(write("y,p,a\n0,1,05\n0,2,5\n0,5,10\n"), where="a = '05' OR a > 9")["mae"] == 3


@pytest.mark.parametrize("cell", ["2024-01-02", "true"])
def test_a_date_or_boolean_among_numbers_is_located(refusal, write, cell):
    assert f"row 3, column 'h': '{cell}' is not a number" in refusal(
        write(f"y,p,h\n0,1,5\n0,1,{cell}\n"), where="h > 1"
    )

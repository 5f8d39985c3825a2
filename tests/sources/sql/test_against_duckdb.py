"""Drawn expressions give DuckDB's answer or are refused. STREAMMETRICS_SQL_EXAMPLES asks for more of them."""

import datetime as dt
import math
import os
import random
import string
from decimal import Decimal

import duckdb
import polars as pl
import pytest

import streammetrics as sm
from streammetrics.sources.batch import Batch
from streammetrics.sources.sql import Expression

EXAMPLES = int(os.environ.get("STREAMMETRICS_SQL_EXAMPLES", "120"))
ROWS = 48
WALLS = [
    dt.datetime(*fields)
    for fields in [
        (2024, 1, 31),
        (2024, 1, 31, 3),
        (2024, 2, 29, 23, 59, 59, 500_000),
        (2024, 3, 30, 1, 30),
        (2024, 3, 31, 1, 30),
        (2024, 4, 1, 0, 30),
        (2024, 9, 27, 0, 30),
        (2024, 10, 26, 0, 30),
        (2024, 10, 28, 1, 30),
        (2024, 10, 27, 0, 30),
        (2024, 10, 27, 1, 30),
        (2021, 1, 3, 12, 0, 7, 250),
        (1969, 12, 31, 23, 30, 0, 1500),
    ]
]
WORDS = ["north", "North", "a_b", "a%b", " pad ", "héllo wörld", "straße", "ΟΔΟΣ", "x-1-y", "aab", "a\nb", "q٣"]
FRACTIONS = [0.0, 0.1, 0.5, 0.9, 1.0, -1.5, 2.5, 3.0, 0.285, -2.55, -7.25, 1234.5678]
WAITS = {
    dt.timedelta(hours=hours): text
    for hours, text in {
        0: "00:00:00",
        0.5: "0:30:00",
        -6: "-06:00:00",
        23.99: "0 days 23:59:24",
        36: "36:00:00",
    }.items()
}
COLUMNS = {
    "i8": (pl.Int8, [0, 1, 2, -3, 7, 127, -128]),
    "u8": (pl.UInt8, [0, 1, 3, 10, 200, 255]),
    "i32": (pl.Int32, [1, 2, -7, 15, 25, 1000]),
    "i64": (pl.Int64, [0, 1, -5, 12, 4 * 10**9, 2**53 + 1]),
    "u64": (pl.UInt64, [1, 2, 9, 2**63 + 5]),
    "f32": (pl.Float32, FRACTIONS),
    "f64": (pl.Float64, [*FRACTIONS, math.nan, 1e18]),
    "money": (pl.Decimal(9, 2), [Decimal(text) for text in ["0", "0.1", "1.25", "-2.55", "2.5", "-0.5", "100"]]),
    "flag": (pl.Boolean, [True, False]),
    "word": (pl.String, WORDS),
    "code": (pl.Categorical, WORDS),
    "level": (pl.Enum(["north", "low", "high"]), ["north", "low", "high"]),
    "made": (pl.Date, [wall.date() for wall in WALLS]),
    "target": (pl.Date, [wall.date() for wall in WALLS]),
    "naive": (pl.Datetime("us"), WALLS),
    "zoned": (pl.Datetime("ns", "UTC"), [wall.replace(tzinfo=dt.UTC) for wall in WALLS]),
    "wait": (pl.Duration("us"), list(WAITS)),
}


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


# Each sort of value: its leaves, and the forms that make one from others.
LEAVES = {
    "whole": forms("i8; u8; i32; i64; u64; i8; i32; 0; 1; 2; 7; (-3); 1000"),
    "small": forms("i8; u8; 1; 2; 0; (-2); 7"),
    "number": forms("f32; f64; money; f32; f64; money; i32; i64; u8; 0.1; 0.5; 0.9; 2.5; 1e-1; 3; (-1.5)"),
    "truth": forms("flag; flag; flag; true; false"),
    "text": forms("word; code; level; word; code; 'north'; 'a'; 'low'; ''"),
    "date": forms("made; target; made; DATE '2024-01-31'"),
    "naive": forms("naive; naive; naive; TIMESTAMP '2024-01-31 03:00:00'"),
    "time": forms("naive; zoned; made; zoned"),
    "zoned": forms("zoned"),
    "length": forms("wait; wait; INTERVAL '6 hours'; INTERVAL 1 DAY; INTERVAL '-2 days 90 minutes'"),
    "order": forms("=; <>; <; <=; >; >=; !=; IS DISTINCT FROM; IS NOT DISTINCT FROM"),
    "unit": forms("year; quarter; month; week; day; hour; minute; second; millisecond"),
    "part": forms("""year; quarter; month; week; day; hour; minute; second; millisecond; microsecond; isodow
        dayofweek; dayofyear; isoyear; yearweek; decade; century; millennium; weekday"""),
    "places": forms("0; 1; 2; -1; 3"),
    "quoted": forms("'2024-01-31'; '2024-01-31 03:00:00'; '2024-03-31T00:00:00'; '2024-10-27'"),
    "like": forms("'n%'; '%a_b%'; '_'; '%'; 'N%H'; '%.%'; 'a_b'; '%ö%'; '%Σ'"),
    "regex": forms(r"'^n'; 'a+b'; '\d'; '(\w+) (\w+)'; '[a-c]'; 'h$'; '\bw'; 'a*'; '(.)[^\w]'; '(?i)NORTH|x'; '\s'"),
    "piece": forms("'a'; '-'; 'th'; ' '; ''; 'ö'; '$1'"),
}
CHOICES = """COALESCE({0}, {0}); NULLIF({0}, {0}); IF({{truth}}, {0}, {0}); GREATEST({0}, {0}); LEAST({0}, {0}, {0})
    CASE WHEN {{truth}} THEN {0} WHEN {{truth}} THEN {0} END; CASE {{small}} WHEN 1 THEN {0} ELSE {0} END"""
TESTS = """{0} {{order}} {0}; {0} {{order}} {0}; {0} BETWEEN {0} AND {0}; {0} IN ({0}, {0}); {0} NOT IN ({0}, NULL)
    {0} IS NULL; {0} IS NOT NULL"""
FORMS = {
    "whole": forms("""{whole} + {whole}; {whole} - {whole}; {whole} * {whole}; {whole} // i32; {whole} % i32; -{whole}
        {whole} + {small} * {small} - {small} % 3; ABS({whole}); SIGN({number}); ROUND({whole}, {places})
        LENGTH({text}); STRLEN({text}); STRPOS({text}, {piece}); POSITION({piece} IN {text}); {date} - {date}
        EXTRACT({part} FROM {time}); {part}({time}); DATE_PART('dow', {time}); DATE_DIFF('{unit}', {time}, {time})
        TRY_CAST({number} AS INTEGER); CAST({truth} AS INTEGER); TRY_CAST({whole} AS UTINYINT); EPOCH_MS({time})
        TRY_CAST({text} AS INTEGER); EXTRACT(day FROM {time} - {time}); HOUR({time} - {time}); MINUTE({length})"""),
    "number": forms("""{number} + {number}; {number} - {whole}; {number} * {number}; {number} / {number}; -{number}
        {whole} / {whole}; {number} % 2.5; {number} - {number} * {number} / 3; ABS({number}); ROUND({number})
        ROUND({number}, {places}); TRUNC({number}); TRUNC({number}, 1); FLOOR({number}); CEIL({number})
        SQRT({number}); LN({number}); LOG({number}); LOG2({number}); LOG(2, {number}); EXP({small}); ATAN({number})
        POWER({number}, {small}); {number} ^ 2; CAST({number} AS DOUBLE); CAST({number} AS FLOAT); COS({small})
        TRY_CAST({number} AS DECIMAL(9, 1)); EPOCH({time}); EPOCH({length}); TRY_CAST({text} AS DOUBLE)"""),
    "truth": forms("""{truth} AND {truth}; {truth} OR {truth}; NOT {truth}; {truth} IS TRUE; {truth} IS NOT FALSE
        NOT {number} > {number} OR {truth} AND {text} = {text}; {time} {order} {quoted}; f32 IN (0.1, 0.5)
        {time} BETWEEN {quoted} AND {quoted}; {time} {order} {time}; zoned {order} '2024-10-27T00:30:00Z'
        {text} LIKE {like}; {text} NOT ILIKE {like}; {text} LIKE 'a!%_' ESCAPE '!'; REGEXP_MATCHES({text}, {regex})
        REGEXP_FULL_MATCH({text}, {regex}, 'i'); STARTS_WITH({text}, {text}); ENDS_WITH({text}, {piece})
        CONTAINS({text}, {text}); {whole} IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 1000); CAST({number} AS BOOLEAN)
        {text} IN ('north', 'low'); {length} {order} '6 hours'
        CAST(CAST({time} AS TIMESTAMP) AS TIME) {order} '03:00:00'"""),
    "text": forms("""{text} || {text}; {text} || {small}; CONCAT({text}, {date}, {truth}); UPPER({text}); LOWER({text})
        CONCAT_WS('-', {text}, {text}); TRIM({text}); LTRIM({text}, {piece}); TRIM(TRAILING 'h' FROM {text})
        SUBSTR({text}, {small}); SUBSTRING({text}, {places}, {small}); SUBSTRING({text} FROM 2 FOR 3)
        LEFT({text}, {small}); RIGHT({text}, {small}); REPLACE({text}, {piece}, {piece}); REVERSE({text})
        SPLIT_PART({text}, {piece}, {places}); LPAD({text}, 7, 'xy'); RPAD({text}, {places}, '0')
        REGEXP_REPLACE({text}, {regex}, {piece}); REGEXP_REPLACE({text}, {regex}, '<\\0>', 'g')
        REGEXP_EXTRACT({text}, {regex}); REGEXP_EXTRACT({text}, '(.)(o)', 1); CAST({whole} AS VARCHAR)
        STRFTIME({time}, '%Y-%m %-d %j %a %H:%M:%S.%f %I%p %G %V %U %y'); DAYNAME({time}); MONTHNAME({time})
        CAST(DATE_TRUNC('millisecond', {time}) AS VARCHAR); CAST(ROUND(SQRT(u8), 2) AS VARCHAR)"""),
    "date": forms("""{date} + {small}; {date} - {small}; CAST({time} AS DATE); DATE({time}); LAST_DAY({time})
        MAKE_DATE(2024, MONTH({time}), 28)"""),
    "naive": forms("""{naive} + {length}; {naive} - INTERVAL 1 MONTH; DATE_TRUNC('{unit}', {date}); {date} + {length}
        CAST({time} AS TIMESTAMP); zoned AT TIME ZONE 'Asia/Kolkata'
        STRPTIME(STRFTIME({time}, '%d/%m/%Y'), '%d/%m/%Y')"""),
    "time": forms("""{time} + {length}; {time} - {length}; {time} + INTERVAL '1 month 1 day' * {small}; {date}; {naive}
        DATE_TRUNC('{unit}', {time}); {time} + INTERVAL ({small}) DAY; {zoned}"""),
    "zoned": forms("TO_TIMESTAMP({small} * 1e6); {zoned} + {length}; DATE_TRUNC('{unit}', {zoned})"),
    "length": forms("{time} - naive; zoned - {time}; {length} + {length}; {length} * {small}; -{length}"),
}
for sort in FORMS:
    if sort != "time":  # an empty cell does not say whether its column has a zone
        FORMS[sort] += forms(CHOICES.format(f"{{{sort}}}"))
    FORMS["truth"] += forms(TESTS.format(f"{{{sort}}}"))


def draw(rng, sort, depth, confusion):
    """Our text and DuckDB's, in which NaN is made null. With some `confusion`, a value is of the wrong sort."""
    if sort in FORMS and rng.random() < confusion:
        sort = rng.choice(list(FORMS))
    if sort not in FORMS or depth == 0 or rng.random() < 0.15:
        return (rng.choice(LEAVES[sort]),) * 2
    ours = theirs = ""
    for text, inner, _, _ in string.Formatter().parse(rng.choice(FORMS[sort])):
        our_part, their_part = draw(rng, inner, depth - 1, confusion) if inner else ("", "")
        ours, theirs = ours + text + our_part, theirs + text + their_part
    if sort == "number":
        theirs = f"CASE WHEN ({theirs})::VARCHAR NOT LIKE '%nan' THEN {theirs} END"
    return f"({ours})", f"({theirs})"


def drawn_table(rng):
    columns = {
        name: pl.Series(rng.choices([*values, None], k=ROWS), dtype=kind) for name, (kind, values) in COLUMNS.items()
    }
    return pl.DataFrame(columns).with_columns(y=0, p=pl.Series(2**row for row in range(ROWS)))  # p's sum names its rows


def stored(table, form):
    """The file, its rows as a batch, and the table that it stands for."""
    if form == "parquet":
        table.write_parquet("t.parquet")
        return "t.parquet", Batch(pl.read_parquet("t.parquet"), ["t.parquet"], 1), table
    waits = pl.Series([WAITS.get(wait) for wait in table["wait"]])
    table.with_columns(wait=waits).write_csv("t.csv")
    cells = pl.read_csv("t.csv", infer_schema=False)
    fractions = cells.select(pl.col("f32", "money").cast(pl.Float64))  # text does not say how wide a fraction is
    return "t.csv", Batch(cells, ["t.csv"], 1, dict.fromkeys(cells.columns, False)), table.with_columns(fractions)


def oracle(table, zone):
    """DuckDB's values, or None where its whole numbers overflow and ours widen."""
    connection = duckdb.connect(config={"threads": 1})
    plain = table.with_columns(pl.col("code", "level").cast(pl.String), pl.col("f64").fill_nan(None))
    connection.register("given", plain.with_columns(pl.col("zoned").dt.cast_time_unit("us")).to_arrow())
    connection.execute("SET disabled_optimizers = 'expression_rewriter'")  # it mistakes DATE_TRUNC on dates
    connection.execute(f"SET TimeZone = '{zone}'; CREATE TABLE t AS FROM given")

    def answer(sql):
        try:
            return [value for (value,) in connection.execute(f"SELECT {sql} FROM t").fetchall()]
        except duckdb.Error as error:
            return None if "verflow" in str(error) or "out of range" in str(error) else str(error)

    return answer


def same(ours, theirs):
    if isinstance(ours, float | Decimal) and isinstance(theirs, float | Decimal | int):
        return math.isclose(ours, theirs, rel_tol=1e-14)
    if isinstance(ours, int) and isinstance(theirs, float):
        return float(ours) == theirs
    if isinstance(ours, dt.datetime) and isinstance(theirs, dt.datetime) and ours.tzinfo and theirs.tzinfo:
        return ours.timestamp() == theirs.timestamp()
    return ours == theirs


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_an_expression_gives_duckdbs_answer_or_is_refused(here, form, zone):
    rng = random.Random(f"{form} {zone} {EXAMPLES}")
    _, batch, table = stored(drawn_table(rng), form)
    answer, agreed, wrong = oracle(table, zone), 0, []
    for _ in range(EXAMPLES):
        sort = rng.choice([*FORMS, "truth", "truth", "number"])
        sql, their_sql = draw(rng, sort, rng.randint(1, 3), confusion=0.03 if form == "parquet" else 0)
        try:
            expression = Expression("derive", sql, {}, zone)
            derived = expression.derive(batch, "result")
            if "result" in derived.untyped:  # still cells, which a later use will read
                kind = answer(f"typeof({their_sql})")[0]
                derived = Expression("derive", f"result::{kind}", {}, zone).derive(derived, "result")
            ours = derived.frame["result"].to_list()
        except sm.StreamMetricsError:
            continue
        theirs = answer(their_sql)
        if isinstance(theirs, str):
            wrong.append((sql, theirs))
        elif theirs is not None:
            agreed += 1
            pairs = enumerate(zip(ours, theirs, strict=True))
            wrong += [(sql, pair, table.row(row, named=True)) for row, pair in pairs if not same(*pair)][:1]
    assert not wrong, "\n".join(map(str, wrong))
    assert agreed > 0.8 * EXAMPLES


def test_untidy_cells_give_the_same_together_as_alone():
    rng = random.Random(0)
    cells = drawn_table(rng).head(6).drop("wait").cast(pl.String).with_columns(wait=pl.lit("06:00:00"))
    strays = ["NA", None, "007", "2", "2.50", "2024-01-31", "true"]
    untidy = pl.DataFrame([column.scatter(rng.randrange(6), rng.choice(strays)) for column in cells])
    batch, compared = Batch(untidy, ["t.csv"], 1, dict.fromkeys(untidy.columns, False)), 0

    def run(expression, rows):
        try:
            return expression.derive(batch.take(rows), "result", reused=True).frame["result"].cast(pl.String).to_list()
        except sm.InputError:
            return None

    for _ in range(EXAMPLES // 3):
        sql, _ = draw(rng, rng.choice(["truth", "number", "text", "date"]), 2, confusion=0)
        try:
            expression = Expression("derive", sql, {}, None)
        except sm.OptionError:
            continue
        alone = [run(expression, [row]) for row in range(6)]
        assert run(expression, list(range(6))) == (None if None in alone else [value for (value,) in alone]), sql
        compared += None not in alone
    assert compared > EXAMPLES // 10


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_filter_scores_the_rows_that_duckdb_keeps(here, score, form):
    rng = random.Random(form)
    trimmed = drawn_table(rng).with_columns(pl.col("word", "code").cast(pl.String).str.strip_chars())  # as CSV is
    name, _, table = stored(trimmed.cast({"code": pl.Categorical}), form)
    answer, agreed = oracle(table, "UTC"), 0
    for _ in range(EXAMPLES // 3):
        sql, their_sql = draw(rng, "truth", 2, confusion=0)
        try:
            result = score(name, where=f"{sql} OR p = 1")  # one row is always left
        except sm.StreamMetricsError:
            continue
        if kept := answer(f"{their_sql} OR p = 1"):
            assert round(result["mae"] * result["n"]) == table["p"].filter(pl.Series(kept)).sum(), sql
            agreed += 1
    assert agreed > 0.8 * (EXAMPLES // 3)

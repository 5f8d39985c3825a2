import datetime as dt
import random
from decimal import Decimal

import polars as pl
import pyarrow.parquet as pq
import pytest

import streammetrics as sm
from streammetrics.sources.batch import Batch
from streammetrics.sources.sql import Bounds, Expression

HOURS = [dt.datetime(2024, 10, 26, 22) + dt.timedelta(minutes=30 * i) for i in range(12)] + [dt.datetime(2024, 1, 1)]
NUMBERS = ["0", "1", "-2", "0.1", "0.9", "1e-1", "16777217", "9007199254740993", "'1'", "NULL", "1 + 1", "0.9::FLOAT"]
TIMES = ["'2024-10-27'", "'2024-10-27 02:30'", "'2024-10-27T00:30:00Z'", "DATE '2024-10-28' - 1", "'2024-06-01'"]
# A type, its values, and what they are compared with.
COLUMNS = {
    "whole": (pl.Int64, [0, 1, 2, -2, 16777216, 2**53, 2**53 + 1], NUMBERS),
    "single": (pl.Float32, [0, 0.1, 0.9, 1, 16777216, float("nan"), float("inf")], NUMBERS),
    "double": (pl.Float64, [0, 0.1, 0.9, -2, float("nan")], NUMBERS),
    "money": (pl.Decimal(9, 2), [Decimal("0.1"), Decimal("0.9"), Decimal(1)], NUMBERS),
    "flag": (pl.Boolean, [True, False], ["true", "false", "1"]),
    "word": (pl.String, ["a", "B", "é", "", "2024-10-27T00:00"], ["'a'", "'b'", "''", "'é'", "'2024-10-27'"]),
    "day": (pl.Date, [dt.date(2024, 10, day) for day in (26, 27, 28)], TIMES),
    "naive": (pl.Datetime("us"), HOURS, TIMES),
    "zoned": (pl.Datetime("us", "Europe/Berlin"), [hour.replace(tzinfo=dt.UTC) for hour in HOURS], TIMES),
    "folder": (pl.String, ["1", "01", "0.9", "NA"], NUMBERS),
}


def draw(rng, depth):
    if depth and rng.random() < 0.6:
        return rng.choice(["({} AND {})", "({} OR {})", "(NOT {})"]).format(draw(rng, depth - 1), draw(rng, depth - 1))
    name = rng.choice(list(COLUMNS))
    symbol = rng.choice(["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"])
    form = rng.choice(["{0} {1} {2}", "{2} {1} {0}", "{0} BETWEEN {2} AND {3}", "{0} IN ({2}, {3})", "{0} IS NULL"])
    return f"({form.format(name, symbol, *rng.choices(COLUMNS[name][2], k=2))})"


def row_group(rng):
    """Some rows, and what Parquet's statistics and their folder say of them."""
    height, folder = rng.randint(1, 3), rng.choice([*COLUMNS["folder"][1], None])
    columns = {
        name: pl.Series(rng.choices([*values, None], k=height), dtype=kind)
        for name, (kind, values, _) in COLUMNS.items()
    }
    frame = pl.DataFrame(columns)
    pq.write_table(frame.to_arrow(), "t.parquet")
    group, known = pq.read_metadata("t.parquet").row_group(0), {}
    for i, name in enumerate(frame.columns):
        statistics = group.column(i).statistics
        if statistics.has_min_max:
            known[name] = Bounds(statistics.min, statistics.max, statistics.null_count > 0)
        elif statistics.null_count == height:
            known[name] = Bounds(None, None)
    batch = Batch(frame.with_columns(folder=pl.lit(folder, pl.String)), ["t"], 1, {"folder": False})
    return batch, known | {"folder": folder}


@pytest.mark.parametrize("tz", [None, "Europe/Berlin"])
def test_bounds_never_exclude_a_row_that_passes(here, tz):
    rng = random.Random(str(tz))
    groups, excluded = [row_group(rng) for _ in range(12)], 0
    for _ in range(300):
        sql = draw(rng, 2)
        expression = Expression("where", sql, {}, tz)
        for batch, known in groups:
            if expression.may_keep(known):
                continue
            try:
                assert not expression.keeps(batch).any(), (sql, batch.frame)
            except sm.StreamMetricsError:
                continue
            excluded += 1
    assert excluded > 600


@pytest.mark.parametrize("tz", [None, "Europe/Berlin"])
def test_bounds_never_vouch_for_a_row_that_fails(here, tz):
    rng = random.Random(str(tz))
    groups, vouched = [row_group(rng) for _ in range(12)], 0
    for _ in range(300):
        sql = draw(rng, 2)
        expression = Expression("where", sql, {}, tz)
        for batch, known in groups:
            if not expression.keeps_all(known):
                continue
            try:
                assert expression.keeps(batch).all(), (sql, batch.frame)
            except sm.StreamMetricsError:
                continue
            vouched += 1
    assert vouched > 300


@pytest.mark.parametrize(
    ("where", "possible"),
    [
        ("n > 9", False),
        ("n >= 9", True),
        ("NOT n BETWEEN 1 AND 9", False),
        ("n IN (0, 10) OR n IS NULL", False),
        ("n = 10 OR unknown = 1", True),
        ("n = 10 AND unknown = 1", False),
        ("n * 2 > 100", True),
        ("ts >= DATE '2024-03-10' - INTERVAL 7 DAY", False),
        ("ts >= '2024-03-02'", True),
        ("UPPER(region) = 'SOUTH' AND n > 0", False),
        ("region > 0", True),  # the scan reports that it is no number
    ],
)
def test_bounds_exclude_what_they_clearly_can(where, possible):
    known = {
        "n": Bounds(1, 9, False),
        "ts": Bounds(dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 2)),
        "region": "north",
    }
    assert Expression("where", where, {}, None).may_keep(known) == possible

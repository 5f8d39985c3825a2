import datetime as dt
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.kernels.compiling import bounds_checked
from streammetrics.options import Reading
from streammetrics.options.spans import Span
from streammetrics.sources.batch import BATCH_VALUES
from streammetrics.sources.request import Request
from streammetrics.sources.source import Source
from streammetrics.sources.times import Clock

FRAME = pl.DataFrame({"k": ["a", "b"], "y": [1.5, 2], "p": [2.0, 4.25]})


def test_partitions_that_fail_where_are_not_decoded(score, refusal, write, here):
    for day in ("2024-01-01", "2024-01-02", "2024-01-10"):
        write(FRAME.drop("k"), f"t/day={day}/a.parquet")
    damaged = here / "t/day=2024-01-01/a.parquet"
    damaged.write_bytes(b"PAR1" + b"\xff" * 40 + damaged.read_bytes()[44:])
    assert score("t", where="day > '2024-01-01'")["n"] == 4
    assert "day=2024-01-01/a.parquet cannot be read" in refusal("t", where="day < '2024-01-10'")
    assert "`where` leaves none" in refusal("t", where="day > '2025-01-01'")


def test_parquet_files_of_all_sizes_keep_their_row_numbers(score, refusal, here):
    sizes = [10, 0, 20, 40_000, 5, 900_000, 7]
    for wrong in (None, 2, 3, 5, 6):
        for number, size in enumerate(sizes):
            p = np.ones(size)
            p[-1:] = np.inf if number == wrong else 1
            pq.write_table(pa.table({"y": np.zeros(size), "p": p}), f"{number}.parquet", row_group_size=30_000)
        if wrong is None:
            assert score("*.parquet")["ssr"] == sum(sizes)
        else:
            assert refusal("*.parquet").startswith(f"{wrong}.parquet, row {sizes[wrong]}, column 'p'")


def test_spark_times_beyond_nanoseconds_keep_their_year(score, here):
    times = [dt.datetime(1500, 6, 1), dt.datetime(2024, 6, 1), dt.datetime(9999, 6, 1)]
    pq.write_table(pa.table({"y": [0] * 3, "p": [1] * 3, "t": times}), "a.parquet", flavor="spark", store_schema=False)
    assert score("a.parquet", time="t").to_polars()["t"].to_list() == [time.replace(tzinfo=dt.UTC) for time in times]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_int96_times_are_what_their_writer_says_they_were(score, here, zone):
    times = pa.array([dt.datetime(2024, 3, 1, 20)], pa.timestamp("us", zone))
    pq.write_table(pa.table({"y": [0], "p": [1], "t": times}), "a.parquet", use_deprecated_int96_timestamps=True)
    [day] = score("a.parquet", time="t").to_polars()["t"]
    assert (day.day, day.tzinfo and str(day.tzinfo)) == (2 if zone else 1, zone)


@pytest.mark.parametrize("keys", [["a", "b"], [7, 8], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]])
@pytest.mark.parametrize("row_group", [3, 25, 50])
def test_row_groups_of_any_size_are_streamed(groups, refusal, here, monkeypatch, keys, row_group):
    monkeypatch.setattr("streammetrics.sources.parquet.SMALL_ROWS", 1)
    monkeypatch.setattr("streammetrics.sources.runs.SMALL_ROWS", 1)
    monkeypatch.setattr("streammetrics.sources.runs.BATCH_ROWS", 4)
    table = {"P": [1, 3] * 25, "k": keys * 25, "y": [0] * 50, "x": [0] * 44 + [float("inf")] * 6, "y.z": [1] * 50}
    pq.write_table(pa.table(table), "a.parquet", row_group_size=row_group)
    assert groups("a.parquet") == {keys[0]: 1, keys[1]: 3}
    assert refusal("a.parquet", y_true="x").startswith("a.parquet, row 45, column 'x'")


@pytest.mark.parametrize("where", ["k = 1", "k = 1 AND p > 0"])
def test_skipped_files_are_parts_like_any_other(write, where):
    for k in (1, 2):
        write(FRAME.drop("k"), f"t/k={k}/{k}.parquet")
    assert len(sm.Accumulator(y_true="y", y_pred="p").update("t", where=where).parts) == 2
    assert [
        part.content for part in sm.Accumulator(y_true="y", y_pred="p").update("t", where=where, part="a").parts
    ] == ["4"]
    monitor = sm.Monitor("m.db", y_true="y", y_pred="p", where=where)
    monitor.run("t")
    Path("t/k=2/2.parquet").rename("t/k=1/2.parquet")
    monitor.run("t")
    assert monitor.finalize()["n"] == 4


@pytest.mark.parametrize("rows", [1, 40_000])
def test_list_columns_may_differ_in_order(score, here, rows):
    table = pa.table({"y": [[10.0]] * rows, "p": [[12.0]] * rows})
    for order in ("yp", "py"):
        pq.write_table(table.select(list(order)), f"{order}.parquet", store_schema=False)
    assert score("*.parquet")["bias"] == 2


def test_uuids_meet_their_text(groups, write):
    key = uuid.UUID("0123abcd-4567-89ef-0011-2233445566ff")
    table = pa.table({"k": pa.array([key.bytes, None], pa.uuid()), "y": [0, 0], "p": [1, 5]})
    pq.write_table(table, "a.parquet", store_schema=False)
    assert groups(["a.parquet", write(f"k,y,p\n{key},0,3\n")]) == {str(key): 2, None: 5}


def test_periods_are_their_starts(groups, here):
    frame = pd.DataFrame({"k": pd.PeriodIndex(["2024-01", "2024-03", None], freq="M"), "y": 0, "p": [1, 2, 3]})
    frame.to_parquet("a.parquet")
    expected = {dt.datetime(2024, 1, 1): 1, dt.datetime(2024, 3, 1): 2, None: 3}
    assert groups("a.parquet") == groups("a.parquet", time="k") == groups(frame) == expected


def test_periods_are_known_in_a_process_that_has_not_imported_pandas(here):
    pd.DataFrame({"k": pd.Period("2024-03", "M"), "y_true": 0, "y_pred": np.ones(40_000)}).to_parquet("a.parquet")
    command = [sys.executable, "-m", "streammetrics", "evaluate", "a.parquet", "--by", "k", "--format", "csv"]
    assert "2024-03-01" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("method", ["write_parquet", "write_ipc"])
def test_an_enum_keeps_its_order(groups, here, method):
    levels = ["low", "mid", "high"]
    getattr(pl.DataFrame({"k": pl.Series(levels[::-1], dtype=pl.Enum(levels)), "y": 0, "p": 1}), method)("a")
    assert list(groups("a")) == levels


def test_small_files_may_each_have_their_own_dictionary(groups, here):
    for i, keys in enumerate([["a", "b"], ["b", None], ["c", "a"], [None, None]]):
        pq.write_table(pa.table({"k": pa.array(keys * 600, pa.string()), "y": [0] * 1200, "p": [i] * 1200}), f"{i}.pq")
    assert groups(".") == pytest.approx({"a": 1, "b": 0.5, "c": 2, None: 7 / 3})


def test_other_extension_types_are_read_as_stored(groups, refusal, here):
    pq.write_table(pa.table({"k": pa.array(["[]"], pa.json_()), "y": [0], "p": [1]}), "a.parquet")
    assert groups("a.parquet") == {"[]": 1}
    pd.DataFrame({"k": pd.interval_range(0, 1), "y": 0, "p": 1}).to_parquet("b.parquet")
    assert "cannot be a key" in refusal("b.parquet", by="k")


def test_the_widest_decimals_are_numbers(score, here):
    columns = {name: pa.array([Decimal(value)], pa.decimal256(76, 38)) for name, value in (("y", 0), ("p", "1.25"))}
    pq.write_table(pa.table(columns), "a.parquet")
    assert score("a.parquet")["mae"] == 1.25


@pytest.mark.parametrize("damage", ["row count", "name", "code", "value"])
def test_damage_that_the_format_can_show_is_an_error(refusal, here, capfd, damage):
    random = np.random.default_rng(0)
    y, keys = random.random(50_000), random.integers(0, 50, 50_000).astype(str)
    options = {"compression": "none", "use_dictionary": ["k"], "write_page_checksum": damage == "value"}
    pq.write_table(pa.table({"k": keys, "y": y, "p": y, "unused": y}), "a.parquet", **options)
    content, metadata = bytearray(Path("a.parquet").read_bytes()), pq.read_metadata("a.parquet")
    at, wrong = {
        "row count": (content.rindex(b"\x16\xa0\x8d\x06"), b"\x16\xa0\x8c"),
        "name": (content.index(b"unused"), b"\xff"),
        "code": (metadata.row_group(0).column(0).data_page_offset + 500, b"\xff" * 6),
        "value": (content.index(y[9].tobytes()), bytes(8)),
    }[damage]
    content[at : at + len(wrong)] = wrong
    Path("a.parquet").write_bytes(content)
    assert refusal("a.parquet", by="k").startswith("a.parquet ")
    assert not capfd.readouterr().err


@pytest.fixture
def sorted_rows():
    """Row groups of 40,000 rows, in which every column tells the groups apart, or has gaps in only some."""
    i = np.arange(200_000)
    group = i // 40_000
    return pl.DataFrame(
        {
            "i": i,
            "y": np.zeros(len(i)),
            "p": np.sin(i),
            "x": np.where(i == 5, np.nan, group / 10).astype(np.float32),
            "k": np.array(["a", "b", "b", "é", "f"])[group],
            "mixed": np.array(["u", "v", "w", "long enough not to be inline"])[(i + group) % (group % 3 + 2)],
            "t": np.datetime64("2024-01-01", "ns") + i * np.timedelta64(1_000_000_001, "ns"),
        }
    ).with_columns(
        gap=pl.when(pl.col("i").is_between(40_001, 159_999)).then(pl.col("i") // 40_000),
        zoned=pl.col("t").dt.replace_time_zone("Asia/Tokyo"),
        day=pl.col("t").dt.date(),
        big=pl.col("i").cast(pl.UInt64) + pl.lit(2**63 - 100_000, pl.UInt64),
        price=(pl.col("i") // 40_000).cast(pl.Decimal(9, 2)),
    )


WRITERS = {
    "pyarrow": lambda frame, name: pq.write_table(frame.to_arrow(), name, row_group_size=40_000),
    "polars": lambda frame, name: frame.write_parquet(name, row_group_size=40_000),
    "duckdb": lambda frame, name: duckdb.from_arrow(frame.to_arrow()).write_parquet(name, row_group_size=40_960),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_statistics_never_change_an_answer(score, here, sorted_rows, writer):
    WRITERS[writer](sorted_rows, "a.parquet")
    frame = pl.read_parquet("a.parquet")
    for where in (
        "i >= 159999",
        "x IS NULL",
        "x = 0.1 OR x >= 0.4",
        "NOT (x > 0)",
        "k > 'f'",
        "gap IS NULL",
        "gap <> 2",
        "COALESCE(gap, 7) = 7",
        "t > '2024-01-01 11:06:39'",
        "zoned < '2024-01-01 10:00:00+09:00'",
        "day = '2024-01-03'",
        "big > 9223372036854775807",
        "price > 2.5",
        "gap >= 1",
        "i >= 40000 AND k <> 'f'",
        "i < 80000 OR x > 0.25",
    ):
        found, expected = score("a.parquet", where=where), score(frame, where=where)
        assert (where, found["n"], found["mae"]) == (where, expected["n"], pytest.approx(expected["mae"]))
    for by in ("k", "gap", "day", "x", ["mixed", "k"]):
        assert_frame_equal(score("a.parquet", by=by).to_polars(), score(frame, by=by).to_polars(), rel_tol=1e-9)


def spoil(name, group, column):
    chunk, content = pq.read_metadata(name).row_group(group).column(column), bytearray(Path(name).read_bytes())
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    content[start : start + 20] = b"\xff" * 20
    Path(name).write_bytes(content)


def test_row_groups_that_fail_where_are_not_decoded(score, refusal, here, sorted_rows):
    Path("t/store=7").mkdir(parents=True)
    WRITERS["pyarrow"](sorted_rows, "t/store=7/a.parquet")
    spoil("t/store=7/a.parquet", 1, sorted_rows.columns.index("p"))
    assert "cannot be read" in refusal("t")
    for where in ("i >= 160000", "k = 'f'", "t >= '2024-01-02 20:26:40'", "store = 8 OR i >= 160000 AND p < 2"):
        assert score("t", where=where)["n"] == 40_000


def test_a_column_that_passes_where_throughout_a_row_group_is_not_decoded(score, refusal, here, sorted_rows):
    WRITERS["pyarrow"](sorted_rows, "a.parquet")
    spoil("a.parquet", 3, sorted_rows.columns.index("i"))
    assert score("a.parquet", where="i >= 100000")["n"] == 100_000
    assert score("a.parquet", where="i >= 100000", derive={"p": "2", "y": "0"})["ssr"] == 400_000
    assert "cannot be read" in refusal("a.parquet", where="i >= 100000", weight="i")


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
@pytest.mark.parametrize("rows", [3, 64, 1000, 300_001])
def test_null_floats_are_missing(score, here, kind, rows):
    random = np.random.default_rng(rows)
    y, p = random.integers(1, 100, (2, rows)).astype(float)
    no_y, no_p = random.random((2, rows)) < [[0.03], [0.5]]
    no_y[0] = no_p[0] = False
    no_y[-1] = True
    table = pa.table({"y": pa.array(y, kind, mask=no_y), "p": pa.array(p, kind, mask=no_p)})
    for name in ("a.parquet", "b.parquet"):
        pq.write_table(table.slice(name == "b.parquet"), name, row_group_size=70_001)
    errors = abs(p - y)[~no_y & ~no_p]
    with bounds_checked():
        found = score("*.parquet")
    assert (found["n"], found["ssr"]) == (2 * len(errors) - 1, 2 * (errors**2).sum() - errors[0] ** 2)
    assert score("a.parquet", where="y IS NOT NULL", derive={"p": "COALESCE(p, y)"})["n"] == (~no_y).sum()


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(("rows", "columns", "length"), [(3000, 1, 4000), (200_000, 1, 50), (200_000, 50, None)])
def test_batches_are_sized_by_their_values(here, name, rows, columns, length):
    values = pa.array(np.zeros(rows * (length or 1)))
    values = pa.ListArray.from_arrays(np.arange(rows + 1) * length, values) if length else values
    table = pa.table({f"x{i}": values for i in range(columns)})
    if name == "a.parquet":
        pq.write_table(table, name)
    else:
        with pa.ipc.new_file(name, table.schema) as writer:
            writer.write_table(table)
    pieces = Source.of(name, Reading()).pieces(Request(tuple(table.column_names)), Reading())
    heights = [batch.frame.height for piece in pieces for batch in piece]
    assert sum(heights) == rows
    assert BATCH_VALUES / 2 < max(heights) * columns * (length or 1) <= BATCH_VALUES


def test_a_key_that_is_constant_in_a_row_group_is_not_decoded(score, here, sorted_rows):
    WRITERS["pyarrow"](sorted_rows, "a.parquet")
    spoil("a.parquet", 1, sorted_rows.columns.index("k"))
    counts = score("a.parquet", by="k").to_polars().select("k", "n")
    assert dict(counts.rows()) == {"a": 40_000, "b": 80_000, "é": 40_000, "f": 40_000}


def test_a_scan_by_keys_does_not_import_pandas(here, sorted_rows):
    WRITERS["pyarrow"](sorted_rows, "a.parquet")
    scan = "sm.Accumulator(y_true='y', y_pred='p', by=['k', 'mixed', 'day']).update('a.parquet')"
    program = f"import sys, streammetrics as sm; {scan}; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("gap", [None, float("nan"), "null"])
def test_times_within_one_bucket_are_decoded_only_if_a_row_may_not_be_scored(here, gap):
    times = np.datetime64("2024-01-01", "ns") + np.arange(120_000) * np.timedelta64(1, "s")  # a day is 86,400
    p = pl.Series(np.ones(len(times)))
    p = p if gap is None else p.scatter(39_999, None if gap == "null" else gap)
    WRITERS["pyarrow"](pl.DataFrame({"p": p, "t": times}), "a.parquet")
    clock = Clock(Span.parse("1d", "every"), None, None)
    request = Request(("p", "t"), numbers=frozenset("p"), times=frozenset("t"), clock=clock)
    pieces = Source.of("a.parquet", Reading()).pieces(request, Reading())
    expected = times.copy()
    expected[40_000:80_000] = times[79_999]
    if gap is None:
        expected[:40_000] = times[39_999]
    assert np.array_equal(pl.concat(batch.frame["t"] for piece in pieces for batch in piece).to_numpy(), expected)

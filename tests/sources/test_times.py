import datetime as dt
import gzip

import numpy as np
import polars as pl
import pytest

NAIVE = dt.datetime(2024, 2, 1, 13)
UTC = NAIVE.replace(tzinfo=dt.UTC)


@pytest.fixture
def times(write):
    return lambda *cells: write("t;y;p\n" + "".join(f"{cell};0;1\n" for cell in cells))


@pytest.mark.parametrize(
    ("cell", "options", "bucket"),
    [
        ("2024-02-01T13:05:00", {}, NAIVE),
        ("2024-02-01 13:05", {}, NAIVE),
        ("2024-02-01T13:59:59.999999999", {}, NAIVE),
        ("2024-02-01 13:05:00,123", {}, NAIVE),
        ("2024-02-01", {}, NAIVE.replace(hour=0)),
        ("2024-02-01T13:05:00Z", {}, UTC),
        ("2024-02-01 13:05:00 UTC", {}, UTC),
        ("2024-02-01T18:35:00+05:30", {}, UTC),
        ("2024-02-01 08:05:00 -0500", {}, UTC),
        ("2024-02-01 14:05:00+01", {}, UTC),
        ("01/02/2024 13:05", {"time_format": "%d/%m/%Y %H:%M"}, NAIVE),
        ("01/02/2024 14:05 +0100", {"time_format": "%d/%m/%Y %H:%M %z"}, UTC),
        ("20240201", {"time_format": "%Y%m%d"}, NAIVE.replace(hour=0)),
        ("2024-02", {"time_format": "%Y-%m"}, NAIVE.replace(hour=0)),
        ("2024/02/01 13:05", {}, NAIVE),
        ("2024.2.1 13.05.00", {}, NAIVE),
        ("1 Feb 2024 1:05 pm", {}, NAIVE),
        ("01-FEB-24 13:05", {}, NAIVE),
        ("01FEB2024:13:05:00", {}, NAIVE),
        ("February 1st, 2024 at 12:05 AM", {}, NAIVE.replace(hour=0)),
        ("Thu, 01 Feb 2024 13:05:00 GMT", {}, UTC),
        ("Thu Feb  1 13:05:00 2024", {}, NAIVE),
        ("01/Feb/2024:07:35:00 -0530", {}, UTC),
        ("20240201T130500Z", {}, UTC),
        ("02/02/2024", {}, dt.datetime(2024, 2, 2)),
        ("2024-02", {}, NAIVE.replace(hour=0)),
        ("2024-02-01 13", {"time_format": "%Y-%m-%d %H"}, NAIVE),
        ("2/1/24 1 PM", {"time_format": "%m/%d/%y %I %p"}, NAIVE),
        ("2.2024", {"time_format": "%m.%Y"}, NAIVE.replace(hour=0)),
        ("2024", {"time_format": "%Y"}, dt.datetime(2024, 1, 1)),
        ("2024-W05", {"time_format": "%G-W%V"}, dt.datetime(2024, 1, 29)),
        ("2024-032", {"time_format": "%Y-%j"}, NAIVE.replace(hour=0)),
        ("2024-02-01 13:05:00.25", {"time_format": "%Y-%m-%d %H:%M:%S.%f"}, NAIVE),
        ("1706792700.5", {"time_format": "epoch_s"}, UTC),
        ("1706792700000", {"time_format": "epoch_ms"}, UTC),
        ("2024-02-01 14:05", {"input_tz": "Europe/Berlin", "tz": "UTC"}, UTC),
    ],
)
def test_times_are_parsed_and_missing_ones_form_a_bucket(groups, times, cell, options, bucket):
    assert groups(times("", cell, "NA"), time="t", every="1h", **options) == {bucket: 1, None: 1}


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["2024-02-01", "01/02/2024"], {}, "row 3, column 't': '01/02/2024' is ambiguous"),
        (["2024-02-30"], {}, "row 2, column 't': '2024-02-30' is not a time"),
        (["13/02/2024", "02/13/2024"], {}, "row 3, column 't': '02/13/2024' is no date with the day first"),
        (["25/03/24"], {}, "is ambiguous"),
        (["1 Marble 2024"], {}, "is not a time"),
        (["2024/03/01 13:00 PM"], {}, "is not a time"),
        (["1706792700"], {}, "`time_format`"),
        (["2024-02-01 13:00", "2024-02-01 13:00Z"], {}, "row 3, column 't': '2024-02-01 13:00Z' mixes"),
        (["13/02/2024"], {"time_format": "%m/%d/%Y"}, "does not match `time_format`"),
        (["01/02/24"], {"time_format": "%d/%m/%Y"}, "`time_format`"),
        (["1706792700000"], {"time_format": "epoch_s"}, "out of range"),
        (["2024-02-01"], {"time_format": "%Q"}, "`time_format`"),
        (["2024-02-01"], {"tz": "UTC"}, "`input_tz`"),
        (["2024-03-31 02:30"], {"input_tz": "Europe/Berlin"}, "skipped or repeated"),
        (["2024-10-27 02:30"], {"input_tz": "Europe/Berlin", "every": "1h"}, "skipped or repeated"),
    ],
)
def test_times_are_never_guessed(refusal, times, cells, options, message):
    assert message in refusal(times(*cells), time="t", **options)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        ([NAIVE, None], {}),
        ([NAIVE.date(), None], {}),
        (pl.Series([NAIVE, None], dtype=pl.Datetime("ns")), {}),
        (np.array([NAIVE, "NaT"], "datetime64[s]"), {}),
        (pl.Series(["2024-02-01", None], dtype=pl.Categorical), {}),
        ([20240201, None], {"time_format": "%Y%m%d"}),
        ([20240201.0, float("nan")], {"time_format": "%Y%m%d"}),
    ],
)
def test_times_of_any_type(groups, column, options):
    assert groups({"t": column, "y": [0, 0], "p": [1, 2]}, time="t", **options) == {dt.datetime(2024, 2, 1): 1, None: 2}


def test_naive_and_zoned_files_do_not_mix(refusal, write):
    files = [write(pl.DataFrame({"t": [t], "y": 0, "p": 1}), f"{i}.parquet") for i, t in enumerate([NAIVE, UTC])]
    assert "`input_tz` and `tz`" in refusal(files, time="t")


def test_a_file_without_times_has_no_zone(groups, write):
    files = [write("t,y,p\n,0,2\n", "a.csv"), write("t,y,p\n2024-02-01T13:00Z,0,1\n", "b.csv")]
    assert groups(files, time="t", every="1h") == {UTC: 1, None: 2}


MARCH = {dt.datetime(2024, 3, 1): 1, dt.datetime(2024, 3, 25): 2}


def late_evidence(early, late):
    return pl.DataFrame({"t": [early] * 300 + [late], "y": 0, "p": [1] * 300 + [2]})


@pytest.mark.parametrize(
    "dates", [("01.03.2024", "25.03.2024"), ("3/1/2024 9:05 AM", "3/25/2024 1:05 PM"), ("3/1/24", "3/25/24")]
)
@pytest.mark.parametrize("form", ["csv", "csv.gz", "jsonl", "parquet"])
def test_a_late_row_settles_day_against_month(groups, write, chunking, dates, form):
    frame = late_evidence(*dates)
    text = frame.write_ndjson() if form == "jsonl" else frame.write_csv()
    name = write(
        gzip.compress(text.encode()) if form == "csv.gz" else frame if form == "parquet" else text, f"a.{form}"
    )
    assert groups(name, time="t") == MARCH
    assert groups(name, time="t", where="p = 1") == {dt.datetime(2024, 3, 1): 1}


def test_a_late_row_settles_a_pipe(pipe, groups, chunking):
    assert groups(pipe(late_evidence("01/03/2024", "25/03/2024").write_csv()), time="t") == MARCH


def test_each_file_settles_its_own_dates(groups, refusal, write):
    write("t,y,p\n01/03/2024,0,1\n25/03/2024,0,2\n", "in/a.csv")
    write("t,y,p\n03/01/2024,0,1\n03/25/2024,0,2\n", "in/b.csv")
    assert groups("in", time="t") == MARCH
    write("t,y,p\n03/01/2024,0,1\n", "in/c.csv")
    assert "c.csv, row 2, column 't': '03/01/2024' is ambiguous" in refusal("in", time="t")

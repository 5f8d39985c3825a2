import datetime as dt

import numpy as np
import pandas as pd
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
        (["2024-02-01", "01/02/2024"], {}, "row 3, column 't': '01/02/2024' is not an ISO 8601 time"),
        (["2024-02-30"], {}, "row 2, column 't': '2024-02-30' is not an ISO 8601 time"),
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


def test_a_fixed_offset_of_half_an_hour_is_read_as_utc(groups, here):
    frame = pd.DataFrame({"t": pd.to_datetime(["2024-02-01 18:35+05:30"]), "y": 0, "p": 1})
    frame.to_parquet("a.parquet")
    frame.to_feather("a.arrow")
    for source in (frame, "a.parquet", "a.arrow"):
        assert groups(source, time="t", every="1h") == {UTC: 1}

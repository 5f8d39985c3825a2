import json
import os
import threading
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import streammetrics as sm
from streammetrics.state import format as state_format
from streammetrics.statistics.packing import Packing, Position
from streammetrics.statistics.sums import Sum


@pytest.fixture
def data():
    rows = {"y_true": [1, 2], "y_pred": [2, 5], "key": ["a", "b"]}
    return sm.Accumulator(by="key", metrics="mae,median_ae").update(rows).to_bytes()


def test_any_arrow_tool_can_open_a_state(data):
    table = pa.ipc.open_file(data).read_all()
    assert json.loads(table.schema.metadata[b"streammetrics.options"])["by"] == ["key"]
    assert pl.read_ipc(data)["groups"][0].struct.field("key").to_list() == ["a", "b"]


def test_every_flipped_bit_is_noticed(data):
    for at in range(len(data)):
        damaged = bytearray(data)
        damaged[at] ^= 1 << at % 8
        with pytest.raises(sm.StateError, match="damaged"):
            sm.Accumulator.from_bytes(damaged)


def test_every_truncation_is_noticed(data):
    for length in range(len(data)):
        with pytest.raises(sm.StateError, match="truncated"):
            sm.Accumulator.from_bytes(data[:length])


def test_other_files_are_not_mistaken_for_states():
    for other in (b"y_true,y_pred\n1,2\n", pl.DataFrame({"a": [1]}).write_ipc(None).getvalue()):
        with pytest.raises(sm.StateError, match="not a streammetrics state"):
            sm.Accumulator.from_bytes(other)


@pytest.mark.parametrize("start", [-1, 5])
def test_a_statistic_cannot_lie_outside_its_row(start):
    with pytest.raises(ValueError, match="does not fit"):
        Packing({"error": Position(Sum, start)}, width=6)


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(state_format, "FORMAT_VERSION", 3)
        newer = sm.Accumulator().to_bytes()
    with pytest.raises(sm.StateError, match=r"format version 3.*Upgrade"):
        sm.Accumulator.from_bytes(newer)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_old_file(here, monkeypatch, failure):
    def fail(_):
        raise failure

    Path("a.state").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((KeyboardInterrupt, sm.StreamMetricsError)):
        sm.Accumulator().save("a.state")
    assert {path.name: path.read_bytes() for path in here.iterdir()} == {"a.state": b"old"}


def test_saving_keeps_a_private_file_private(here):
    Path("a.state").touch(0o600)
    sm.Accumulator().save("a.state")
    assert Path("a.state").stat().st_mode & 0o777 == 0o600


def test_a_state_passes_through_a_named_pipe(here):
    os.mkfifo("pipe")
    threading.Thread(target=sm.Accumulator().update(y_true=[1], y_pred=[4]).save, args=["pipe"], daemon=True).start()
    assert sm.load("pipe").finalize()["mae"] == 3


def test_keys_keep_their_types_and_order():
    levels = pl.Enum(["low", "mid", "high"])
    rows = pl.DataFrame({"k": pl.Series(["high", "low", "mid"], dtype=levels), "y_true": 0, "y_pred": [3, 1, 2]})
    state = sm.Accumulator(by=["k", "h"]).update(rows.with_columns(h=pl.duration(hours=30)))
    result = sm.Accumulator.from_bytes(state.to_bytes()).finalize(metrics="mae")
    assert result.to_polars()["k"].to_list() == ["low", "mid", "high"]
    assert "1d6h" in repr(result)


def test_a_state_keeps_its_filters_and_notes(here):
    Path("a.csv").write_text("y_true,y_pred\n0,1\n0,5\n0,1,2\n")
    state = sm.Accumulator().update("a.csv", where="y_pred > 2", bad_rows="skip").update(y_true=[0], y_pred=[1])
    loaded = sm.Accumulator.from_bytes(state.to_bytes())
    assert loaded.state().provenance.filters == ("y_pred > 2", None)
    assert "a.csv, row 4" in loaded.finalize().notes[0]


@pytest.mark.parametrize(
    "key",
    [
        pl.Series([2**64 - 1], dtype=pl.UInt64),
        pl.Series([1_700_000_000_000_000]).cast(pl.Datetime("us", "Asia/Kolkata")),
        pl.Series([19_000]).cast(pl.Date),
        pl.Series([0.5]),
        pl.Series([True]),
        pl.Series([None]),
    ],
)
def test_a_key_is_loaded_as_it_was_saved(key):
    state = sm.Accumulator(by="k").update(pl.DataFrame({"k": key, "y_true": 0, "y_pred": 1}))
    assert_frame_equal(sm.Accumulator.from_bytes(state.to_bytes()).state().table.keys, state.state().table.keys)

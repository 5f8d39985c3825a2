import json
import os
import shutil
import threading
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import streammetrics as sm
from streammetrics.state import format as state_format

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def data():
    rows = {"y_true": [1, 2], "y_pred": [2, 5], "key": ["a", "b"]}
    return sm.Accumulator(by="key", metrics="mae,median_ae").update(rows).to_bytes()


def test_any_arrow_tool_can_open_a_state(data):
    table = pa.ipc.open_file(data).read_all()
    assert json.loads(table.schema.metadata[b"streammetrics.options"])["by"] == ["key"]
    assert pl.read_ipc(data)["key"].struct.field("key").to_list() == ["a", "b"]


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


def test_a_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(state_format, "FORMAT_VERSION", 2)
        newer = sm.Accumulator().to_bytes()
    with pytest.raises(sm.StateError, match=r"format version 2.*Upgrade"):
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


@pytest.mark.parametrize("name", ["version-1.state", "version-1.db"])
def test_files_of_format_version_1_open_whole(here, name):
    """These fixtures are permanent: never write them again."""
    held = sm.load(shutil.copy(FIXTURES / name, here))
    expected = json.loads((FIXTURES / "version-1.json").read_text())
    rows = json.loads(held.finalize().to_polars().write_json())
    assert rows == [
        {name: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value for name, value in row.items()}
        for row in expected
    ]
    assert len(held.parts) == 2
    assert held.state().table.worst
    assert len(held.state().table.histograms.cells)

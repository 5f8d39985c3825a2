import datetime as dt
import json
import struct
import sys
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import streammetrics as sm
from streammetrics.execution import jobs

deltalake = pytest.importorskip("deltalake")
pyroaring = pytest.importorskip("pyroaring")
pytestmark = pytest.mark.usefixtures("here")


def rows(start, stop, **more):
    ids = np.arange(start, stop)
    keys = np.array(["a b/c%", "007", "7"])[ids % 3]
    return pa.table({"id": ids, "k": keys, "y": ids * 1.0, "p": ids + np.sin(ids), **more})


def own_rows(path="t"):
    return pa.table(
        deltalake.QueryBuilder().register("t", deltalake.DeltaTable(path)).execute("SELECT * FROM t").read_all()
    )


def commit(*actions, path="t"):
    version = deltalake.DeltaTable(path).version() + 1
    Path(f"{path}/_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def last_action(kind, path="t"):
    lines = [line for log in sorted(Path(path).glob("_delta_log/*.json")) for line in log.read_text().splitlines()]
    return [action[kind] for action in map(json.loads, lines) if kind in action][-1]


def delete_by_vector(numbers):
    """Gives the file that was added last a deletion vector, as the Delta protocol lays it out."""
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + pyroaring.BitMap(numbers).serialize()
    path = Path(f"t/deletion_vector_{uuid.uuid4()}.bin").absolute()
    path.write_bytes(b"\x01" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    added, features = last_action("add"), ["deletionVectors"]
    commit(
        {
            "protocol": {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": features,
                "writerFeatures": features,
            }
        },
        {"remove": {"path": added["path"], "dataChange": True, "deletionVector": added.get("deletionVector")}},
        {"add": {**added, "deletionVector": {**vector, "cardinality": len(numbers)}}},
    )


def test_overwritten_rows_are_not_scored(score):
    deltalake.write_deltalake("t", pa.table({"y": [10, 20], "p": [0, 0]}))
    deltalake.write_deltalake("t", pa.table({"y": [10, 20], "p": [11, 21]}), mode="overwrite")
    for source in ("t", "t/", ".", "t/*.parquet", "**/*.parquet", "*", Path("t").absolute()):
        result = score(source)
        assert (result["n"], result["mae"], list(result.notes)) == (2, 1, [])
    assert score(list(Path("t").glob("*.parquet")))["n"] == 4  # a file that is named is just that file


@pytest.mark.parametrize("partition_by", [None, ["k"]])
def test_a_table_agrees_with_its_own_reader_through_every_change(agrees, partition_by):
    name = "a 100% table"

    def write(table, **options):
        deltalake.write_deltalake(name, table, partition_by=partition_by, **options)

    def table():
        return deltalake.DeltaTable(name)

    def merge():
        merger = table().merge(rows(80, 120).set_column(3, "p", [np.zeros(40)]), "s.id = t.id", "s", "t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    for change in (
        lambda: write(rows(0, 50)),
        lambda: write(rows(10, 70), mode="overwrite"),
        lambda: write(rows(70, 100), mode="append"),
        lambda: table().delete("id % 4 = 0"),
        merge,
        lambda: table().optimize.compact(),
        lambda: table().create_checkpoint(),
        lambda: write(rows(200, 210, model=["new"] * 10), mode="append", schema_mode="merge"),
    ):
        change()
        agrees(name, own_rows(name), by="k")
    agrees(name, own_rows(name), by="model")


def test_a_subfolder_or_pattern_means_the_live_files_that_it_matches(score, refusal, monkeypatch):
    for mode in ("error", "overwrite"):
        deltalake.write_deltalake("runs/model=a", rows(0, 30), partition_by=["k"], mode=mode)
    deltalake.write_deltalake("runs/model=b", rows(0, 3))
    assert [score(path)["n"] for path in ("runs/model=a/k=7", "runs/*/k=*7", "runs/model=a/k=7/*.parquet")] == [
        10,
        20,
        10,
    ]
    assert score("runs", by="model").to_polars().select("model", "n").rows() == [("a", 30), ("b", 3)]
    assert "Only the live files of the Delta table" in refusal("runs/model=a/_delta_log")
    Path("links").mkdir()
    Path("links/latest").symlink_to("../runs/model=a/k=7")
    assert score("links")["n"] == score("links/latest")["n"] == 10
    monkeypatch.chdir("runs/model=a/k=7")
    assert score(".")["n"] == score("*.parquet")["n"] == 10


def test_partition_values_have_the_tables_types(groups, score):
    times = [dt.datetime(2024, 3, 2, 3, tzinfo=dt.UTC), dt.datetime(2024, 3, 2, 9, tzinfo=dt.UTC), None]
    table = pa.table({"code": ["010", "9", None], "h": [10, 9, None], "t": times, "y": [0] * 3, "p": [1, 2, 4]})
    deltalake.write_deltalake("t", table, partition_by=["code", "h", "t"])
    assert groups("t", "h") == {10: 1, 9: 2, None: 4}
    assert groups("t", "code") == {"010": 1, "9": 2, None: 4}
    assert [score("t", where=where)["mae"] for where in ("h > 9", "code > '5'", "h IS NULL")] == [1, 2, 4]
    days = groups("t", time="t", tz="America/New_York", where="t IS NOT NULL")
    assert {day.day: mae for day, mae in days.items()} == {1: 1, 2: 2}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping_follows_a_rename(agrees, score, mode):
    table = rows(0, 30, score=[{"value": 2.0}] * 30).rename_columns({"y": "p", "p": "y"})
    deltalake.write_deltalake("t", table, partition_by=["k"], configuration={"delta.columnMapping.mode": mode})
    metadata = last_action("metaData")
    schema = json.loads(metadata["schemaString"])
    for field in schema["fields"]:
        field["name"] = {"y": "p", "p": "y"}.get(field["name"], field["name"])
    commit({"metaData": {**metadata, "schemaString": json.dumps(schema)}})
    agrees("t", rows(0, 30), by="k")
    assert score("t", y_pred="score.value")["bias"] == pytest.approx(2 - 14.5)


@pytest.mark.parametrize("length", [20, 300_000])
def test_deletion_vectors_are_honoured(agrees, refusal, monkeypatch, length):
    table = rows(0, length)
    table = table.set_column(3, "p", [np.where(table["id"].to_numpy() == 3, np.inf, table["p"])])
    deltalake.write_deltalake("t", rows(-5, 0))
    deltalake.write_deltalake(
        "t", table, mode="append", writer_properties=deltalake.WriterProperties(max_row_group_size=50_001)
    )
    delete_by_vector([0, 1])
    assert ", row 4, column 'p': inf" in refusal("t")
    deleted = sorted({0, 1, 3, *range(7, length - 5, 3), *range(length // 3, 2 * length // 3)})
    delete_by_vector(deleted)
    live = pl.DataFrame(own_rows())
    assert live.height == length + 5 - len(deleted)
    agrees("t", live, by="k")
    agrees("t", live.filter(pl.col("id") > length - 9), where=f"id > {length - 9}")
    counted = sm.Accumulator(y_true="y", y_pred="p").update("t", where=f"id > {length - 9}", part="all")
    assert counted.parts[0].content == str(live.height)
    monkeypatch.setattr(jobs, "SMALLEST_TASK", 1)
    with ThreadPoolExecutor(2) as pool:
        agrees("t", live, by="k", executor=pool)


def test_a_file_with_another_deletion_vector_is_another_part():
    def scanned():
        return sm.Accumulator(y_true="y", y_pred="p").update("t")

    deltalake.write_deltalake("t", rows(0, 10))
    delete_by_vector([0])
    before = scanned()
    assert before.merge(scanned(), skip_duplicates=True).finalize()["n"] == 9
    delete_by_vector([1])
    with pytest.raises(sm.DuplicatePartError, match="already counted at version 1"):
        before.merge(scanned(), skip_duplicates=True)


def test_a_deletion_vector_that_databricks_wrote(public_data):
    result = sm.evaluate(
        public_data / "delta/table-with-dv-small", y_true="value", y_pred="p", derive={"p": "value * 2"}
    )
    assert (result["n"], result["mse"]) == (8, 25.5)  # 0 and 9 are deleted


def test_a_table_serves_as_labels(score):
    deltalake.write_deltalake("t", pa.table({"id": [1, 2], "y": [0, 0]}))
    deltalake.write_deltalake("t", pa.table({"id": [1, 2], "y": [10, 20]}), mode="overwrite")
    Path("p.txt").write_text("id,p\n2,23\n1,11\n")
    assert score("p.txt", labels="t", on="id", input_format="csv")["mae"] == 2


def test_a_table_of_several_files_has_no_order_to_pair_by(refusal):
    deltalake.write_deltalake("t", rows(0, 3), partition_by=["k"])
    assert "have no order" in refusal("t", labels=pl.DataFrame({"y": [1, 2, 3]}), positional=True)


def test_what_cannot_be_honoured_is_refused_by_name(refusal, monkeypatch):
    deltalake.write_deltalake("t", rows(0, 3))
    next(Path("t").glob("*.parquet")).unlink()
    assert "is in the Delta table at" in refusal("t")
    features = ["timeMachine"]
    commit(
        {
            "protocol": {
                "minReaderVersion": 3,
                "minWriterVersion": 7,
                "readerFeatures": features,
                "writerFeatures": features,
            }
        }
    )
    assert "timeMachine" in refusal("t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.delitem(sys.modules, "streammetrics.sources.tables.delta")
    monkeypatch.delattr("streammetrics.sources.tables.delta")
    assert "needs the delta extra" in refusal("t")


def test_a_compacted_table_does_not_count_twice_in_one_state():
    for start in (0, 30):
        deltalake.write_deltalake("t", rows(start, start + 30), mode="append")
    whole, early = (sm.Accumulator(y_true="y", y_pred="p").update("t", where=where) for where in (None, "id < 10"))
    whole.save("whole.state")
    deltalake.DeltaTable("t").optimize.compact()
    with pytest.raises(sm.DuplicatePartError, match="already counted at version 1"):
        sm.load("whole.state").update("t")
    assert early.update("t", where="id >= 10").finalize()["n"] == 60

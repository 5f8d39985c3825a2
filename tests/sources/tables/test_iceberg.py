import datetime as dt
import json
import struct
import uuid
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streammetrics as sm

pytest.importorskip("pyiceberg")
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import BucketTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType, StringType
from pyroaring import BitMap

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def rows(start, stop):
    ids = np.arange(start, stop, dtype=np.int32)
    keys = np.array(["a b/c%", "007", "7"])[ids % 3]
    return pa.table({"id": ids, "k": keys, "y": ids * 1.0, "p": (ids + np.sin(ids)).astype(np.float32)})


@pytest.fixture
def create(here):
    catalog = SqlCatalog("test", uri=f"sqlite:///{here}/catalog.db", warehouse=here.as_uri())
    catalog.create_namespace("db")
    yield lambda schema: catalog.create_table("db.t", schema, location=f"{here.as_uri()}/t")
    catalog.close()


def add_deletes(table, content, format, kind=DataFileContent.POSITION_DELETES):
    """Commits a delete file, which pyiceberg reads but does not write."""
    path = Path(f"t/data/{uuid.uuid4()}-deletes").absolute()
    path.write_bytes(content)
    facts = {"file_path": path.as_uri(), "partition": Record(), "record_count": 1, "file_size_in_bytes": len(content)}
    file = DataFile.from_args(content=kind, file_format=format, **facts)
    file.spec_id = 0
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def parquet(columns):
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def puffin(path, numbers):
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<qi", 1, 0) + BitMap(numbers).serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    properties = {"referenced-data-file": path, "cardinality": str(len(numbers))}
    facts = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    footer = json.dumps({"blobs": [{**facts, "offset": 4, "length": len(blob), "properties": properties}]}).encode()
    return b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"


def test_a_table_agrees_with_its_own_reader_through_every_change(agrees, create):
    table = create(rows(0, 1).schema)

    def repartition():
        table.update_spec().add_identity("k").add_field("id", BucketTransform(2), "bucket").commit()
        table.append(rows(200, 220))

    for change in (
        lambda: table.append(rows(0, 50)),
        lambda: table.overwrite(rows(10, 70)),
        lambda: table.append(rows(70, 100)),
        lambda: table.delete("id < 20 or id = 75"),
        lambda: table.upsert(rows(90, 110).set_column(2, "y", [np.zeros(20)]), join_cols=["id"]),
        repartition,
        lambda: table.overwrite(table.scan().to_arrow()),  # compaction
    ):
        change()
        for source in (table, table.metadata_location):
            agrees(source, table.scan().to_arrow(), by="k")
    with ProcessPoolExecutor(1) as pool:
        agrees(table, table.scan().to_arrow(), by="k", executor=pool)


def test_columns_are_followed_by_id_through_schema_changes(agrees, create, score):
    old = rows(0, 30).append_column("score", [[{"a": 1.0, "b": 2.0}] * 30]).rename_columns({"y": "truth"})
    table = create(old.schema)
    table.append(old)
    table.update_schema().rename_column("truth", "y").rename_column("score.b", "value").delete_column("k").commit()
    with table.update_schema() as update:
        update.update_column("p", DoubleType()).update_column("id", LongType()).add_column("k", StringType())
    table.append(pa.table({"id": [2**40], "y": [1.0], "p": [0.1], "k": ["new"]}))
    agrees(table, table.scan().to_arrow(), by="k")  # the old k is gone, though its name is back
    agrees(table, table.scan().to_arrow(), by="id")
    assert score(table, y_pred="score.value")["bias"] == pytest.approx(2 - 14.5)


def test_an_imported_file_is_read_by_the_name_mapping(agrees, create, here):
    old = rows(0, 9).rename_columns({"y": "truth"}).append_column("day", [[dt.date(2024, 3, 1)] * 9])
    pq.write_table(old, "outside.parquet")
    table = create(old.schema)
    table.update_spec().add_identity("day").commit()
    table.add_files([str(here / "outside.parquet")])
    table.update_schema().rename_column("truth", "y").commit()
    agrees(table, table.scan().to_arrow(), by="day")
    pq.write_table(old.drop_columns("day"), "outside.parquet")  # as Hive keeps it
    agrees(table, table.scan().to_arrow(), by="day")


def test_position_deletes_and_deletion_vectors_are_honoured(agrees, create, score):
    table = create(rows(0, 1).schema)
    table.append(rows(0, 20))
    table.append(rows(20, 40))
    one, other = (task.file.file_path for task in table.scan().plan_files())
    add_deletes(table, parquet({"file_path": [one, one, other], "pos": [0, 5, 19]}), FileFormat.PARQUET)
    add_deletes(table, parquet({"file_path": [one, one], "pos": [5, 6]}), FileFormat.PARQUET)
    add_deletes(table, puffin(other, [1, 2, 19]), FileFormat.PUFFIN)
    table.append(rows(40, 50))
    assert score(table)["n"] == 44
    agrees(table, table.scan().to_arrow(), by="id")


def test_equality_deletes_are_refused_by_name(create, refusal):
    table = create(rows(0, 1).schema)
    table.append(rows(0, 20))
    add_deletes(table, parquet({"id": [1]}), FileFormat.PARQUET, DataFileContent.EQUALITY_DELETES)
    assert "it has equality deletes" in refusal(table)


def test_a_folder_needs_a_version_hint(create, score, refusal):
    table = create(pa.schema({"y": pa.int64(), "p": pa.int64()}))
    assert "has no rows" in refusal(table)
    table.append(pa.table({"y": [10, 20], "p": [0, 0]}))
    first = Path(table.metadata_location.removeprefix("file://"))
    table.overwrite(pa.table({"y": [10, 20], "p": [11, 21]}))
    newest = Path(table.metadata_location.removeprefix("file://"))
    for path in ("t", "t/data", "t/data/*.parquet", "t/**/*.parquet"):
        assert "is an Iceberg table" in refusal(path)
        assert newest.name in refusal(path)
    assert score(first)["mae"] == 15

    Path("t/metadata/version-hint.text").write_text(newest.name)
    assert score("t")["mae"] == score("t/data")["mae"] == 1
    first.rename("t/metadata/v1.metadata.json")
    newest.rename("t/metadata/v2.metadata.json")
    Path("t/metadata/version-hint.text").write_text("1\n")  # its writer died between the commit and the hint
    assert score("t")["mae"] == 1


def test_a_table_serves_as_labels(create, score, write):
    table = create(pa.schema({"id": pa.int64(), "y": pa.int64()}))
    table.append(pa.table({"id": [1, 2], "y": [0, 0]}))
    table.overwrite(pa.table({"id": [1, 2], "y": [10, 20]}))
    assert score(write("id,p\n2,23\n1,11\n"), labels=table, on="id")["mae"] == 2


def test_two_versions_of_a_table_are_not_scored_together(create):
    table = create(rows(0, 1).schema)
    table.append(rows(0, 100))
    first = table.metadata_location
    table.overwrite(rows(0, 10))
    with pytest.raises(sm.InputError, match="given at two versions"):
        sm.evaluate([first, table.metadata_location], y_true="y", y_pred="p")
    assert sm.evaluate([table.metadata_location] * 2, y_true="y", y_pred="p")["n"] == 10

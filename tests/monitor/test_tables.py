"""A monitor of a table always holds its current snapshot."""

import numpy as np
import pyarrow as pa
import pytest
from histories import counted_ids

import streammetrics as sm

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Delete operation did not match")]


def rows(start, stop):
    ids = np.arange(start, stop)
    return pa.table({"id": ids, "y_true": ids * 1.0, "y_pred": ids + np.sin(ids)})


@pytest.mark.parametrize("on_removed", [None, "keep"])
def test_a_delta_table_is_followed_through_its_log(scans, on_removed):
    deltalake = pytest.importorskip("deltalake")
    monitor = sm.Monitor("m.db", by="id", on_removed=on_removed)
    changes = [
        (lambda: deltalake.write_deltalake("t", rows(0, 10)), range(10), 1),
        (lambda: deltalake.write_deltalake("t", rows(10, 20), mode="append"), range(20), 1),
        (lambda: deltalake.DeltaTable("t").delete("id < 3"), range(3, 20), 1),
        (lambda: deltalake.DeltaTable("t").optimize.compact(), range(3, 20), 1),
        (lambda: deltalake.DeltaTable("t").vacuum(0, False, False), range(3, 20), 0),
        (lambda: deltalake.write_deltalake("t", rows(50, 55), mode="overwrite"), range(50, 55), 1),
        (lambda: deltalake.DeltaTable("t").delete(), [], 0),
    ]
    for change, ids, files_read in changes:
        scans.clear()
        change()
        assert monitor.run("t").problems == []
        assert (counted_ids(monitor), len(scans)) == (list(ids), files_read)


def test_an_iceberg_table_is_followed_through_its_snapshots_and_schemas(here, scans):
    catalog = pytest.importorskip("pyiceberg.catalog.sql").SqlCatalog(
        "test", uri=f"sqlite:///{here}/catalog.db", warehouse=here.as_uri()
    )
    catalog.create_namespace("db")
    table, monitor = catalog.create_table("db.t", rows(0, 1).schema), sm.Monitor("m.db", by="id")

    def swap_columns():
        for old, new in (("y_true", "spare"), ("y_pred", "y_true"), ("spare", "y_pred")):
            with table.update_schema() as update:
                update.rename_column(old, new)

    changes = [
        (lambda: table.append(rows(0, 10)), 1),
        (lambda: table.append(rows(10, 20)), 1),
        (lambda: table.delete("id < 3"), 1),
        (swap_columns, 2),
        (lambda: table.delete("id >= 10"), 0),
    ]
    for change, files_read in changes:
        scans.clear()
        change()
        assert monitor.run(table).problems == []
        own = table.scan().to_arrow()
        assert (counted_ids(monitor), len(scans)) == (sorted(own["id"].to_pylist()), files_read)
        assert monitor.finalize(overall=True)["bias"] == pytest.approx(sm.evaluate(own)["bias"])
    table.delete()
    assert (monitor.run(table).problems, counted_ids(monitor)) == ([], [])
    catalog.close()

"""Logs for a monitor to follow. Each row has its own id, so a result says which were counted, and how often."""

import gzip
import json
import os
import random
import time
from pathlib import Path

import streammetrics as sm


def predicted(row):
    return round(random.Random(row).uniform(1, 1000), 3)


def lines(name, rows, header=False):
    if ".csv" in str(name):
        return "id,y_true,y_pred\n" * header + "".join(f"{row},0,{predicted(row)}\n" for row in rows)
    return "".join(json.dumps({"id": row, "y_true": 0, "y_pred": predicted(row)}) + "\n" for row in rows)


def append(name, rows):
    path = Path(name)
    path.parent.mkdir(exist_ok=True, parents=True)
    with path.open("a") as file:
        file.write(lines(name, rows, header=not file.tell()))


def compress(name, keep=False):
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    if not keep:
        os.remove(name)


def age(*names):
    """As if they had been still for a while."""
    for name in names:
        os.utime(name, ns=(then := time.time_ns() - 120 * 10**9, then))


def counted_ids(monitor):
    """An id appears as often as its row was counted."""
    rows = monitor.finalize().to_polars().select("id", "n").rows()
    return sorted(int(row) for row, times in rows for _ in range(times))


def held_ids(source="in", **options):
    monitor = sm.Monitor("m.db", by="id", **options)
    assert monitor.run(source).problems == []
    return counted_ids(monitor)

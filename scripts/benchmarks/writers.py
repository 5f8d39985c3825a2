"""Each writes an iterable of frames to a path. Those named for a library leave its settings alone."""

import itertools
import os
import tempfile

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

PIECE = 1_000_000  # rows in each frame


def _batches(frames):
    tables = (frame.to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames)
    first = next(tables)
    batches = (batch for table in itertools.chain([first], tables) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)


def _lazy(frames):
    frames = iter(frames)
    first = next(frames)
    return pl.io.plugins.register_io_source(lambda *pushed: itertools.chain([first], frames), schema=first.schema)


def plain(frames, path):
    """The kindest case: large Snappy row groups, with a dictionary only where one pays."""
    batches = _batches(frames)
    few = [name for name in batches.schema.names if name in ("store", "region", "url") or name.startswith("unused")]
    with pq.ParquetWriter(path, batches.schema, compression="snappy", use_dictionary=few) as writer:
        for batch in batches:
            writer.write_batch(batch)


def with_pyarrow(frames, path):
    """Rows arrive 500,000 at a time, and each lot becomes a row group."""
    batches = _batches(piece for frame in frames for piece in frame.iter_slices(PIECE // 2))
    with pq.ParquetWriter(path, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def with_polars(frames, path):
    _lazy(frames).sink_parquet(path)


def with_duckdb(frames, path):
    import duckdb

    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.from_arrow(_batches(frames)).write_parquet(str(path))


def with_spark(frames, path):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        plain(frames, f"{scratch}/rows.parquet")
        with SparkSession.builder.config(map=settings).getOrCreate() as spark:
            spark.read.parquet(f"{scratch}/rows.parquet").write.parquet(str(path.resolve()))


def delta(frames, path):
    from deltalake import write_deltalake

    write_deltalake(path, _batches(frames))


def giant(frames, path):
    table = _batches(frames).read_all()
    pq.write_table(table, path, row_group_size=len(table), use_dictionary=False)


def gzip(frames, path):
    with pa.output_stream(path, "gzip") as stream:
        for number, frame in enumerate(frames):
            stream.write(frame.write_csv(include_header=number == 0).encode())


PARQUET = {"plain": plain, "pyarrow": with_pyarrow, "polars": with_polars, "duckdb": with_duckdb, "spark": with_spark}

# By the ending of a file's name.
WRITERS = {
    **{f"{name}.parquet": write for name, write in PARQUET.items()},
    "giant.parquet": giant,
    "delta": delta,
    "csv": lambda frames, path: _lazy(frames).sink_csv(path),
    "quoted.csv": lambda frames, path: _lazy(frames).sink_csv(path, quote_style="always", line_terminator="\r\n"),
    "csv.gz": gzip,
    "jsonl": lambda frames, path: _lazy(frames).sink_ndjson(path),
}

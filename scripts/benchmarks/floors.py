"""What the libraries alone take to read a job's columns, on every core. It bounds what we could gain."""

import functools
import glob
import io
import os
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow._parquet import ParquetReader  # without ParquetFile's cost for each file

from benchmarks import peers

_TEXT_BLOCK, _SMALL_FILE = 1 << 23, 1 << 19  # bytes
_READER_OPTIONS = {"pre_buffer": False, "page_checksum_verification": True}


def reading(path, columns):
    """A contender, if the path is one plain CSV file or holds Parquet."""
    if path.endswith(".csv"):
        return _converting(path, columns)
    files = sorted(glob.glob(peers.pattern(path)))
    if not files[0].endswith(".parquet"):
        return None
    schema = pq.read_schema(files[0])
    leaves = [schema.get_field_index(name) for name in columns]
    texts = [leaf for leaf in leaves if not pa.types.is_primitive(schema.field(leaf).type)]

    def by_row_group(file):
        metadata = pq.read_metadata(file)
        for group in range(metadata.num_row_groups):
            yield functools.partial(_decode_row_group, file, metadata, group, leaves, texts)

    if os.path.getsize(files[0]) < _SMALL_FILE:
        return lambda: _on_every_core(functools.partial(_decode_small_file, file, leaves) for file in files)
    return lambda: _on_every_core(*by_row_group(file) for file in files)


def _on_every_core(tasks):
    tasks, cores = list(tasks), os.process_cpu_count()

    def work(core):
        for task in tasks[core::cores]:
            task()

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(work, range(cores)))


def _decode_row_group(path, metadata, group, leaves, texts):
    """Text stays dictionary codes, and checksums are verified, as in our scans."""
    with pa.OSFile(path) as source:
        reader = ParquetReader()
        reader.open(source, metadata=metadata, read_dictionary=texts, buffer_size=1 << 14, **_READER_OPTIONS)
        for _ in reader.iter_batches(1 << 19, [group], leaves, use_threads=False):
            pass


def _decode_small_file(path, leaves):
    with io.FileIO(path) as source:
        reader = ParquetReader()
        reader.open(pa.BufferReader(source.read()), **_READER_OPTIONS)
        reader.read_all(leaves, use_threads=False)


def _converting(path, columns):
    """The bytes are read, and Arrow converts the numbers and times. Finding their cells is done here, off the clock."""
    typed = pl.read_csv(path, columns=columns, n_rows=100, try_parse_dates=True).to_arrow().schema
    wanted = pa.schema(field for field in typed if pa.types.is_primitive(field.type))
    cells = pl.read_csv(path, columns=wanted.names, infer_schema=False).to_arrow().to_batches(1 << 17)

    def read(start):
        with pa.OSFile(path) as file:
            file.read_at(_TEXT_BLOCK, start)

    tasks = [functools.partial(read, start) for start in range(0, os.path.getsize(path), _TEXT_BLOCK)]
    tasks += [functools.partial(batch.cast, wanted) for batch in cells]
    return functools.partial(_on_every_core, tasks)

"""Generated predictions: a log-normal truth, and predictions within about 20% of it."""

import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

ROW_GROUP = 1_000_000
YEAR, START = 365 * 86400 * 10**6, 1_704_067_200 * 10**6  # microseconds, from 2024


def _names(pattern, numbers):
    return pl.Series([pattern.format(i) for i in range(numbers.max() + 1)]).gather(numbers)


def _with_nulls(values, random):
    return pl.Series(np.where(random.random(len(values)) < 0.05, np.nan, values), nan_to_null=True)


def _times(fractions):
    return pl.Series(START + (fractions * YEAR).astype(np.int64)).cast(pl.Datetime("us", "UTC"))


def _prediction(random, y, at):
    return y * random.lognormal(0, 0.1, len(y))


# Each takes a generator, the truth, and each row's place in the whole from 0 to 1.
COLUMNS = {
    "y": lambda random, y, at: y,
    "p": _prediction,
    **{f"p{i}": _prediction for i in range(2, 9)},
    **{f"unused{i}": lambda random, y, at: random.integers(0, 9, len(y), dtype=np.int8) for i in range(200)},
    "w": lambda random, y, at: random.uniform(0.5, 2, len(y)),
    "y_int": lambda random, y, at: np.ceil(y).astype(np.int32),
    "p_float32": lambda random, y, at: _prediction(random, y, at).astype(np.float32),
    "y_nulls": lambda random, y, at: _with_nulls(y, random),
    "p_nulls": lambda random, y, at: _with_nulls(_prediction(random, y, at), random),
    "store": lambda random, y, at: random.integers(0, 1000, len(y)),
    "region": lambda random, y, at: _names("region_{}", random.integers(0, 50, len(y))),
    "user": lambda random, y, at: random.integers(0, 1_000_000, len(y)),
    "sparse": lambda random, y, at: random.integers(1, 10_001, len(y)) * 0x5851F42D4C957F2D,
    "zipf": lambda random, y, at: random.zipf(1.3, len(y)) % 100_000,
    "url": lambda random, y, at: _names("catalogue/household/kitchen/item-{:08}/en", random.zipf(1.3, len(y)) % 5000),
    "ts": lambda random, y, at: _times(at),
    "shuffled_ts": lambda random, y, at: _times(random.random(len(y))),
    "text_ts": lambda random, y, at: _times(at).dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
    "id": lambda random, y, at: at.view(np.int64),
}


def frame(columns, start, count, total):
    y, at = np.random.default_rng(start).lognormal(3, 1, count), np.arange(start, start + count) / total
    return pl.DataFrame(
        {name: COLUMNS[name](np.random.default_rng([start, zlib.crc32(name.encode())]), y, at) for name in columns}
    )


class Data:
    def __init__(self, folder, rows):
        self.folder, self.rows = Path(folder), rows
        self.folder.mkdir(parents=True, exist_ok=True)

    def made(self, name, make):
        """The path of a file or folder, made if it is not there yet."""
        path = self.folder / name
        if not path.exists():
            make(draft := self.folder / f"draft-{name}")
            draft.rename(path)
        return str(path)

    def file(self, columns, kind="parquet", rows=None):
        rows = rows or self.rows

        def parquet(path):
            pieces = (frame(columns, start, min(ROW_GROUP, rows - start), rows) for start in range(0, rows, ROW_GROUP))
            first = next(pieces).to_arrow(compat_level=pl.CompatLevel.oldest())
            few = [name for name in columns if name in ("store", "region", "url") or name.startswith("unused")]
            with pq.ParquetWriter(path, first.schema, compression="snappy", use_dictionary=few) as writer:
                writer.write_table(first)
                for piece in pieces:
                    writer.write_table(piece.to_arrow(compat_level=pl.CompatLevel.oldest()))

        def plain():
            return pl.scan_parquet(self.file(columns, rows=rows))

        def gzip(path):
            with pa.output_stream(path, "gzip") as stream, open(self.file(columns, "csv", rows), "rb") as text:
                stream.upload(text)

        def many(path):
            path.mkdir()
            for number, piece in enumerate(plain().collect().iter_slices(max(rows // 5000, 1))):
                if kind == "files":
                    piece.write_parquet(path / f"{number:04}.parquet")
                else:
                    piece.write_csv(path / f"{number:04}.csv")

        makers = {
            "parquet": parquet,
            "zstd.parquet": lambda path: plain().sink_parquet(path),
            "giant.parquet": lambda path: pq.write_table(
                plain().collect().to_arrow(), path, row_group_size=rows, use_dictionary=False
            ),
            "shuffled.parquet": lambda path: plain().collect().sample(fraction=1, shuffle=True).write_parquet(path),
            "csv": lambda path: plain().sink_csv(path),
            "csv.gz": gzip,
            "jsonl": lambda path: plain().sink_ndjson(path),
            "files": many,
            "csv-files": many,
        }
        return self.made(f"{'-'.join(columns[:6])}-{len(columns)}x{rows}.{kind}", makers[kind])

"""Generated files, which are kept in a folder for later runs."""

import os
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.columns import PLAIN, frame
from benchmarks.writers import PARQUET, PIECE, WRITERS

FULL_SIZE = 100_000_000


class Data:
    """`rows` is the scale: every size is in proportion to it, and as stated when it is FULL_SIZE."""

    def __init__(self, folder, rows, data_set=PLAIN):
        self.folder, self.rows, self.data_set = Path(folder, data_set.name).resolve(), rows, data_set
        self.folder.mkdir(parents=True, exist_ok=True)

    def scaled(self, rows):
        return max(int(rows) * self.rows // FULL_SIZE, 1000)

    def made(self, name, make):
        """The path of a file or folder, made if it is not there yet."""
        path = self.folder / name
        if not path.exists():
            drafts = self.folder / f"draft-{os.getpid()}-{name}"
            drafts.mkdir()
            try:
                make(drafts / name)
                (drafts / name).rename(path)
            finally:
                shutil.rmtree(drafts)
        return str(path)

    def file(self, columns, kind="parquet", rows=None):
        """`kind` is one of WRITERS, or "parquet", "shuffled.parquet", "files", "3000-files" or "csv-files"."""
        rows, columns = rows or self.rows, [*columns, *self.data_set.other_columns]
        kind = f"{self.data_set.writer}.parquet" if kind == "parquet" else kind
        parquet = PARQUET[self.data_set.writer]

        def shuffled(frames, path):
            parquet(pl.concat(frames).sample(fraction=1, shuffle=True, seed=0).iter_slices(PIECE), path)

        writers = WRITERS | {
            "shuffled.parquet": shuffled,
            "files": _in_many(5000, "parquet", lambda frames, path: frames[0].write_parquet(path)),
            "3000-files": _in_many(3000, "parquet", parquet),
            "csv-files": _in_many(5000, "csv", lambda frames, path: frames[0].write_csv(path)),
        }
        frames = (frame(columns, at, min(PIECE, rows - at), rows, self.data_set) for at in range(0, rows, PIECE))
        name = f"{'-'.join(columns[:3])}-{zlib.crc32(' '.join(columns).encode()):08x}-{rows}.{kind}"
        return self.made(name, lambda path: writers[kind](frames, path))

    def repeated(self, path, times):
        """A folder that holds one file under several names, which takes no more disk."""

        def link(folder):
            folder.mkdir()
            for number in range(times):
                os.link(path, folder / f"{number}{Path(path).suffix}")

        return self.made(f"{Path(path).name}-x{times}", link)


def _in_many(count, ending, write):
    def write_many(frames, folder):
        folder.mkdir()
        rows = pl.concat(frames)
        for number, piece in enumerate(rows.iter_slices(max(len(rows) // count, 1))):
            write([piece], folder / f"{number:04}.{ending}")

    return write_many


@dataclass(frozen=True)
class File:
    """A file that a workload needs, with its rows at full size. Called with the data, it gives its path."""

    columns: tuple[str, ...]
    rows: float
    kind: str = "parquet"
    times: int = 1

    def __call__(self, data):
        path = data.file(self.columns, self.kind, data.scaled(self.rows))
        return data.repeated(path, self.times) if self.times > 1 else path

    def size(self, data):
        return in_words(data.scaled(self.rows) * self.times)


def in_words(rows):
    return f"{rows / 1e6:.3g}M rows" if rows >= 1e6 else f"{rows:,} rows"


def needs(*inputs):
    """Declares a workload's inputs, so that they can be generated ahead. It gets their paths as further arguments."""

    def declare(workload):
        def run(data, repeats):
            return workload(data, repeats, *(make(data) for make in inputs))

        run.inputs = inputs
        return run

    return declare

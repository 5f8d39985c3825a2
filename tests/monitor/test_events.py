"""Any history of file events leaves the store holding just the rows that it should."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import streammetrics as sm

ANY_FILE = st.integers(0, 99)
with_files = precondition(lambda self: self.files)


class FileEvents(RuleBasedStateMachine):
    """Each row has a key of its own, so the result says exactly which rows were counted, and how often."""

    @initialize(on_removed=st.sampled_from(["keep", "drop"]), on_rewritten=st.sampled_from(["replace", "add"]))
    def start(self, on_removed, on_rewritten):
        self.root = Path(tempfile.mkdtemp())
        self.folder = self.root / "in"
        self.folder.mkdir()
        self.keeps, self.adds = on_removed == "keep", on_rewritten == "add"
        self.monitor = sm.Monitor(self.root / "m.db", by="id", on_removed=on_removed, on_rewritten=on_rewritten)
        self.numbers = itertools.count(100)
        self.files, self.counted, self.history, self.broken = {}, {}, [], set()
        self.settled = set()  # files that the last run saw under their present names

    def teardown(self):
        if hasattr(self, "root"):
            self.run()
            shutil.rmtree(self.root)

    def pick(self, index):
        return sorted(self.files)[index % len(self.files)]

    def write(self, name, mode):
        self.files[name].append(row := next(self.numbers))
        with open(self.folder / name, mode) as file:
            file.write("id,y_true,y_pred\n" * (mode == "w") + f"{row},0,1\n")

    @rule()
    def arrive(self):
        self.files[name := f"{next(self.numbers)}.csv"] = []
        self.write(name, "w")

    @with_files
    @rule(index=ANY_FILE)
    def grow(self, index):
        self.write(self.pick(index), "a")

    @with_files
    @rule(index=ANY_FILE)
    def touch(self, index):
        os.utime(self.folder / self.pick(index), (index, next(self.numbers)))

    @with_files
    @rule(index=ANY_FILE)
    def rename(self, index):
        old, new = self.pick(index), f"{next(self.numbers)}.csv"
        os.rename(self.folder / old, self.folder / new)
        self.files[new], self.counted[new] = self.files.pop(old), self.counted.pop(old, [])

    @rule()
    def move_the_folder(self):
        self.folder = self.folder.rename(self.root / f"in{next(self.numbers)}")
        self.settled.clear()

    @with_files
    @rule(index=ANY_FILE)
    def remove(self, index):
        os.remove(self.folder / (name := self.pick(index)))
        del self.files[name]
        self.history += self.counted.pop(name, []) * self.keeps

    @with_files
    @rule(index=ANY_FILE)
    def rewrite(self, index):
        # Renamed and rewritten between two runs, a file is one that went and another that came.
        if (name := self.pick(index)) not in self.settled:
            self.run()
        self.history += self.counted.pop(name, []) * self.adds
        self.files[name] = []
        self.write(name, "w")
        self.run()

    @rule()
    def arrive_unreadable(self):
        (self.folder / (name := f"{next(self.numbers)}.parquet")).write_bytes(b"PAR1")
        self.broken.add(name)

    @rule()
    def stream(self):
        row = next(self.numbers)
        for expected in (True, False):
            assert self.monitor.update({"id": [str(row)], "y_true": [0], "y_pred": [1]}, part=f"t:{row}") == expected
        self.history.append(row)

    @rule()
    def run(self):
        assert len(self.monitor.run(self.folder).problems) == len(self.broken)
        self.counted, self.settled = {name: list(rows) for name, rows in self.files.items()}, set(self.files)
        expected = sorted([*self.history, *itertools.chain(*self.files.values())])
        assert self.monitor.finalize().to_polars().select("id", "n").rows() == [(str(row), 1) for row in expected]


TestFileEvents = pytest.mark.filterwarnings("error::ResourceWarning")(FileEvents.TestCase)
TestFileEvents.settings = settings(max_examples=10, stateful_step_count=25)

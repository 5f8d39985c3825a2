"""Seeded histories of all that happens to logs and labels, against a model of the rows that should be held."""

import contextlib
import itertools
import os
import random
import shutil
from pathlib import Path

import polars as pl
import pytest
from histories import age, append, compress, predicted

import streammetrics as sm
from streammetrics.monitor import intake, portions, records
from streammetrics.state import store

LOGS = ("in/p.jsonl", "in/q.csv")


class Killed(BaseException):
    """Like a kill, it leaves the run no chance to commit."""


class History:
    def __init__(self, seed, interruptions):
        self.chance, self.interruptions = random.Random(seed), interruptions
        self.keeps, self.has_labels = seed % 4 != 3, seed % 2 == 1
        self.corrects_in_later_files = seed % 3 == 0
        options = {"on_removed": "keep" if self.keeps else "drop", "on_rewritten": "add" if self.keeps else "replace"}
        if self.has_labels:
            duplicates = "last" if self.corrects_in_later_files else "error"
            options |= {"labels": "labels", "on": "id", "duplicate_labels": duplicates}
        for folder in ("in", "labels"):
            Path(folder).mkdir()
        self.monitor = sm.Monitor("m.db", by="id", metrics="bias", **options)
        self.numbers = itertools.count(1000)
        self.files = {}  # the rows of each
        self.label_files = {}  # the truths in each, by row
        self.truths = {}  # as the last run should have seen them
        self.expired = {}  # rows that are kept, with their truths
        self.seen, self.labels_are_seen = set(), True

    def new_rows(self):
        return [next(self.numbers) for _ in range(self.chance.randint(3, 40))]

    def closed_files(self):
        return sorted(self.files.keys() - set(LOGS))

    def move(self, old, new):
        os.rename(old, new)
        self.files[new] = self.files.pop(old)

    # What writers and housekeeping do, before a run or in the middle of it.

    def arrive(self):
        name, rows = f"in/h{next(self.numbers)}.{self.chance.choice(['csv', 'jsonl'])}", self.new_rows()
        append(name, rows)
        self.files[name] = rows

    def grow(self):
        log, rows = self.chance.choice(LOGS), self.new_rows()
        append(log, rows)
        self.files.setdefault(log, []).extend(rows)

    def rotate(self):
        if not self.files.get(log := self.chance.choice(LOGS)):
            return
        rotated = f"{log}-{next(self.numbers)}"
        if self.chance.random() < 0.6:
            rotated = f"{log}.1"
            for number, ending in itertools.product(range(60, 0, -1), ("", ".gz")):
                if f"{log}.{number}{ending}" in self.files:
                    self.move(f"{log}.{number}{ending}", f"{log}.{number + 1}{ending}")
        if self.chance.random() < 0.5:
            self.move(log, rotated)
        else:
            shutil.copy(log, rotated)
            os.truncate(log, 0)
            self.files[rotated], self.files[log] = self.files[log], []
        if self.chance.random() < 0.7:
            append(log, rows := self.new_rows())
            self.files[log] = rows

    def zip(self):
        if plain := [name for name in self.closed_files() if not name.endswith((".gz", ".parquet"))]:
            compress(name := self.chance.choice(plain))
            self.files[f"{name}.gz"] = self.files.pop(name)

    def compact(self, pause=lambda: None):
        if len(closed := self.closed_files()) < 2:
            return
        inputs = self.chance.sample(closed, self.chance.randint(2, min(4, len(closed))))
        rows = [row for name in inputs for row in self.files.pop(name)]
        self.chance.shuffle(rows)
        for share in (rows,) if self.chance.random() < 0.7 else (rows[::2], rows[1::2]):
            self.files[name := f"in/c{next(self.numbers)}.parquet"] = share
            pl.DataFrame({"id": share, "y_true": 0, "y_pred": map(predicted, share)}).write_parquet(name)
        pause()
        for name in inputs:
            os.remove(name)

    def label(self):
        labelled = {row for truths in self.label_files.values() for row in truths}
        rows = [row for own in self.files.values() for row in own]
        rows = rows if self.corrects_in_later_files else [row for row in rows if row not in labelled]
        if self.has_labels and rows:
            chosen = self.chance.sample(rows, min(len(rows), self.chance.randint(1, 60)))
            self.write_labels(f"labels/{next(self.numbers)}.csv", {row: self.chance.randint(1, 99) for row in chosen})

    def correct(self):
        if self.label_files:
            truths = self.label_files[name := self.chance.choice(sorted(self.label_files))]
            self.write_labels(name, truths | {self.chance.choice(sorted(truths)): self.chance.randint(100, 999)})

    def write_labels(self, name, truths):
        Path(name).write_text("id,y_true\n" + "".join(f"{row},{truth}\n" for row, truth in truths.items()))
        self.label_files[name], self.labels_are_seen = truths, False

    # What happens only between runs. Nothing expires before a run has had the chance to see it.

    def compact_slowly(self):
        self.compact(pause=lambda: self.monitor.run("in"))
        self.run()

    def expire(self):
        if closed := self.closed_files():
            name = self.chance.choice(closed)
            if not (self.seen.issuperset(self.files[name]) and self.labels_are_seen):
                self.run()
            os.remove(name)
            rows = self.files.pop(name)
            self.expired |= {row: self.truth_of(row) for row in rows if self.keeps}

    def expire_labels(self):
        if self.label_files:
            name = self.chance.choice(sorted(self.label_files))
            if not (self.seen.issuperset(self.label_files[name]) and self.labels_are_seen):
                self.run()
            os.remove(name)
            del self.label_files[name]
            self.labels_are_seen = False

    def rest(self):
        age(*self.files, *self.label_files)

    def kill(self):
        def die():
            raise Killed

        self.interruptions.at(self.chance.randrange(60), die)
        with contextlib.suppress(Killed):
            self.monitor.run("in")
        self.interruptions.cancel()

    def change_during_run(self):
        actions = [self.grow, self.rotate, self.rotate, self.rotate, self.zip, self.compact, self.correct]
        self.interruptions.at(self.chance.randrange(40), self.chance.choice(actions))
        assert self.monitor.run("in").problems == []
        self.interruptions.cancel()
        assert all(scored + unlabelled == 1 for scored, unlabelled, _ in self.held().values())

    def run(self):
        assert self.monitor.run("in").problems == []
        for name in sorted(self.label_files):
            self.truths |= self.label_files[name]
        rows = [row for own in self.files.values() for row in own]
        self.seen, self.labels_are_seen = self.seen | set(rows), True
        truths = self.expired | {row: self.truth_of(row) for row in rows}
        assert self.held() == {
            row: (0, 1, None) if truth is None else (1, 0, round(predicted(row) - truth, 3))
            for row, truth in truths.items()
        }

    def truth_of(self, row):
        return self.truths.get(row) if self.has_labels else 0

    def held(self):
        rows = self.monitor.finalize().to_polars().select("id", "n", "n_missing_true", "bias").rows()
        return {int(row): (n, missing, None if bias is None else round(bias, 3)) for row, n, missing, bias in rows}


WEIGHTS = {
    History.arrive: 4,
    History.grow: 5,
    History.rotate: 4,
    History.zip: 2,
    History.compact: 1,
    History.compact_slowly: 1,
    History.label: 3,
    History.correct: 1,
    History.expire: 2,
    History.expire_labels: 1,
    History.rest: 1,
    History.kill: 2,
    History.change_during_run: 3,
    History.run: 3,
}


@pytest.mark.filterwarnings("error::ResourceWarning")
@pytest.mark.parametrize("seed", range(12))
def test_the_store_holds_the_rows_that_it_should(here, monkeypatch, interruptions, seed):
    # Small enough that short histories are committed in steps, cut into segments, bundled and folded.
    monkeypatch.setattr(intake, "_STEP_FILES", 3)
    monkeypatch.setattr(portions, "_SEGMENT_BYTES", 400)
    monkeypatch.setattr(store, "_BUNDLED", 2)
    monkeypatch.setattr(records, "_KEPT_APART", 2)
    history = History(seed, interruptions)
    for event in history.chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=70):
        print(event.__name__)
        event(history)
    history.run()

"""Predictions joined to truth that is held elsewhere, one partition of the keys at a time."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import InputError, counted, excerpt
from streammetrics.keys.values import as_text, canonical, is_text, stack
from streammetrics.options import Reading
from streammetrics.resources.threads import ordered_map, thread_count
from streammetrics.sources.batch import BATCH_ROWS, Batch, Piece, as_pieces, coalesce, describe
from streammetrics.sources.keys import key_column
from streammetrics.sources.numbers import INFINITE, floats
from streammetrics.sources.request import Request
from streammetrics.sources.rows import Preparation, label_column
from streammetrics.sources.spill import PARTITIONS, Spill

Reader = Callable[[Request], Iterator[Piece]]
_POSITION, _LABEL = "__position__", "__label__"
_REMEMBERED = -1  # the position of a label that no file holds any more


class LabelError(InputError):
    """The fault lies in the labels, not in the predictions."""


@dataclass
class Matches:
    """What a join has found so far."""

    predictions: int = 0
    matched: int = 0
    unused_labels: int = 0
    prediction_key: str = "none"
    label_key: str = "none"

    def notes(self) -> list[str]:
        return [f"{counted(self.unused_labels, 'label')} had no prediction."] if self.unused_labels else []

    def require_any(self) -> None:
        if self.predictions and not self.matched:
            raise InputError(
                f"No prediction matches a label. The predictions have keys such as {self.prediction_key}; "
                f"the labels, {self.label_key}. Check `on`, and how each side writes its keys."
            )


class _Lookup(NamedTuple):
    labels: pl.DataFrame  # one for each key, with its position
    untyped: dict[str, bool]
    keyless: int  # labels that nothing can match


class Join:
    """A monitor passes labels that it `remembers`, which current ones override, and is told of each
    joined batch through `observe`, as the batch's label columns with null keys where none matched."""

    def __init__(
        self,
        preparation: Preparation,
        reading: Reading,
        read_labels: Reader,
        remembers: Iterable[pl.DataFrame] = (),
        observe: Callable[[Batch], None] | None = None,
    ) -> None:
        self.matches = Matches()
        self._preparation, self._reading, self._read_labels = preparation, reading, read_labels
        self._remembers, self._observe = remembers, observe
        self._keys = [f"__key_{i}__" for i in range(len(reading.on))]
        self._borrowed: list[str] = []  # columns that the predictions lack

    def pieces(self, read_predictions: Reader) -> Iterator[Piece]:
        return as_pieces(self._batches(read_predictions))

    def _batches(self, read_predictions: Reader) -> Iterator[Batch]:
        wanted, own_keys = self._preparation.request, [own for own, _ in self._reading.on]
        columns = tuple(dict.fromkeys([*own_keys, *wanted.columns]))
        optional = frozenset(wanted.columns) - {*own_keys, *self._preparation.predictions}
        request = Request(columns, wanted.numbers - set(own_keys), optional=optional)
        batches = itertools.chain.from_iterable(read_predictions(request))
        if (first := next(batches, None)) is None:
            return
        self._borrowed = [name for name in wanted.columns if name not in first.frame.columns]
        kept = [name for name in wanted.columns if name in first.frame.columns]
        predictions = (
            self._keyed(self._unborrowed(batch), own_keys, kept) for batch in itertools.chain([first], batches)
        )
        del first

        threads = thread_count(self._reading.threads)
        labels, waiting = Spill(self._keys, threads), Spill(self._keys, threads)
        with contextlib.closing(labels), contextlib.closing(waiting):
            if (held := labels.hold_or_write(self._labels())) is not None:
                yield from self._join(predictions, self._lookup(held))
                return
            waiting.write(predictions)
            lookups = ordered_map(lambda n: self._lookup(list(labels.read(n))), range(PARTITIONS), min(threads, 2))
            with contextlib.closing(lookups):  # its threads must end before the files close
                for partition, lookup in enumerate(lookups):
                    yield from self._join(waiting.read(partition), lookup)

    def _unborrowed(self, batch: Batch) -> Batch:
        """Which side a column comes from must not depend on the order of the files."""
        if own := [name for name in self._borrowed if name in batch.frame.columns]:
            raise InputError(
                f"{batch.place(0)}: column {own[0]!r} is here, but earlier predictions take it from the labels. "
                "Give it to all the predictions or to none."
            )
        return batch

    def _labels(self) -> Iterator[Batch]:
        keys, truths = [theirs for _, theirs in self._reading.on], self._preparation.labelled
        numbers = frozenset(truths) | (self._preparation.request.numbers & set(self._borrowed))
        request = Request(tuple(dict.fromkeys([*keys, *truths, *self._borrowed])), numbers - set(keys))
        try:
            for batch in itertools.chain.from_iterable(self._read_labels(request)):
                values = [pl.Series(label_column(name), floats(batch, name)) for name in truths]
                for name, column in zip(truths, values, strict=True):
                    if len(infinite := column.is_infinite().arg_true()):
                        raise batch.fault(infinite[0], name, INFINITE)
                keyed = self._keyed(batch, keys, self._borrowed)
                yield replace(keyed, frame=keyed.frame.hstack(values))
        except InputError as error:
            raise LabelError(str(error), error.place) from None
        for frame in self._remembers:
            untyped = {name: False for name in self._borrowed if frame.schema.get(name) == pl.String}
            yield Batch(frame, (), np.full(frame.height, _REMEMBERED), untyped)

    def _keyed(self, batch: Batch, keys: list[str], others: list[str]) -> Batch:
        batch_columns = Request(tuple(others)).resolve(batch.frame.columns, batch.place(0).source)
        columns = [
            canonical(key_column(batch, name)).alias(alias) for name, alias in zip(keys, self._keys, strict=True)
        ]
        columns += [batch.frame.to_series(i) for i in batch_columns.values()]
        columns = [c.cast(pl.String) if is_text(c.dtype) else c for c in columns]
        return replace(
            batch, frame=pl.DataFrame(columns), untyped={n: v for n, v in batch.untyped.items() if n in others}
        )

    def _join(self, predictions: Iterable[Batch], lookup: _Lookup) -> Iterator[Batch]:
        matches, labels, untyped = self.matches, lookup.labels.with_row_index(_LABEL), lookup.untyped
        used = (labels.drop_in_place(_POSITION) == _REMEMBERED).to_numpy().copy()
        if labels.height and matches.label_key == "none":
            matches.label_key = self._show(labels, 0, 1)
        for batch in coalesce(predictions, max(4 * BATCH_ROWS, labels.height)):
            if not matches.predictions:
                matches.prediction_key = self._show(batch.frame, 0, 0)
            left, right = batch.frame.with_columns(pl.Series(_POSITION, batch.positions())), labels
            for key in self._keys:
                if left.schema[key] != right.schema[key] or left.schema[key] == pl.Null:
                    left, right = (side.with_columns(as_text(side[key])) for side in (left, right))
            joined = left.join(right, on=self._keys, how="left")
            found = joined.drop_in_place(_LABEL)
            used[found.drop_nulls().to_numpy()] = True
            matches.predictions += len(found)
            matches.matched += found.count()
            origin = joined.drop_in_place(_POSITION).to_numpy()
            if self._observe:
                theirs = [name for name in labels.columns if name != _LABEL]
                self._observe(
                    Batch(
                        joined.select(pl.when(found.is_not_null()).then(pl.selectors.by_name(theirs))),
                        batch.places,
                        origin,
                    )
                )
            yield Batch(joined.drop(self._keys), batch.places, origin, {**batch.untyped, **untyped})
        matches.unused_labels += int((~used).sum()) + lookup.keyless

    def _lookup(self, batches: list[Batch]) -> _Lookup:
        for name in self._borrowed:
            batches = _in_one_type(batches, name)
        values = [*map(label_column, self._preparation.labelled), *self._borrowed]
        frames = [pl.DataFrame(schema={**dict.fromkeys(values, pl.Null), _POSITION: pl.Int64})]
        frames += [
            b.frame.drop(self._keys).with_columns(pl.Series(_POSITION, b.positions()))
            for b in coalesce(batches, 1 << 40)
        ]
        keys = [stack([batch.frame.get_column(key) for batch in batches] or [pl.Series(key, [])]) for key in self._keys]
        labels = pl.concat(frames, how="diagonal_relaxed").hstack(keys)
        keyed = labels.drop_nulls(self._keys)
        untyped = {name: comma for batch in batches for name, comma in batch.untyped.items()}
        return _Lookup(self._distinct(keyed, batches[0].places if batches else ()), untyped, len(labels) - len(keyed))

    def _distinct(self, labels: pl.DataFrame, files: Sequence[str]) -> pl.DataFrame:
        if not labels.height or labels.n_unique(self._keys) == labels.height:
            return labels
        choice = self._reading.duplicate_labels
        if choice == "error":
            current = labels.filter(pl.col(_POSITION) != _REMEMBERED)
            twice = current.filter(current.select(self._keys).is_duplicated()).sort(*self._keys, _POSITION)
            if twice.height:
                places = " and ".join(str(describe(files, position)) for position in twice[_POSITION][:2])
                raise LabelError(
                    f"The label key {self._show(twice, 0, 1)} occurs twice: {places}. "
                    "Add a column to `on`, or say with `duplicate_labels` whether the first or the last counts."
                )
        ranked = labels.sort(pl.col(_POSITION) == _REMEMBERED, _POSITION, descending=[False, choice == "last"])
        return ranked.unique(self._keys, keep="first")

    def _show(self, frame: pl.DataFrame, row: int, side: int) -> str:
        cells = [as_text(frame.get_column(key).slice(row, 1))[0] for key in self._keys]
        return ", ".join(f"{names[side]}={excerpt(cell)}" for names, cell in zip(self._reading.on, cells, strict=True))


def _in_one_type(batches: list[Batch], name: str) -> list[Batch]:
    """Where files differ in a column's type it becomes untyped text, since a cast could merge values."""
    if len({batch.frame.schema.get(name, pl.Null()) for batch in batches} - {pl.Null()}) < 2:
        return batches
    return [
        replace(b, frame=b.frame.with_columns(as_text(b.frame[name])), untyped={name: False, **b.untyped})
        if name in b.frame.columns
        else b
        for b in batches
    ]

"""What a reader is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from streammetrics.errors import InputError, Place, excerpt, listing, suggestion
from streammetrics.sources.batch import Batch
from streammetrics.sources.omissions import Omissions
lazy from streammetrics.sources.times import Clock


class Filter(Protocol):
    columns: tuple[str, ...]

    def keeps(self, batch: Batch) -> pl.Series:
        """True or false for each row."""

    def may_keep(self, bounds: Mapping[str, Any]) -> bool:
        """False only if no row within these bounds can pass."""


@dataclass(frozen=True)
class Request:
    columns: tuple[str, ...]
    numbers: frozenset[str] = frozenset()  # will be read as numbers
    keys: frozenset[str] = frozenset()  # serve only to group by, so text may come as a categorical
    times: frozenset[str] = frozenset()  # will be read as times
    optional: frozenset[str] = frozenset()
    postponable: frozenset[str] = frozenset()  # are wanted only once, through `Batch.columns`
    where: Filter | None = None  # a reader may skip files and row groups whose every row this would drop
    # Where statistics show that every row passes, a reader may mark its batches so, and leave out `where_only`.
    keeps_all: Callable[[Mapping[str, Any]], bool] = lambda bounds: False
    where_only: frozenset[str] = frozenset()
    # Set if each row's time serves only for its bucket and for the newest scored time, and no row is filtered out.
    clock: Clock | None = None
    on_skip: Callable[[list[int], int], None] = lambda files, rows: None
    on_names: Callable[[Sequence[str]], None] = lambda names: None  # is told each table's columns, before its rows
    omissions: Omissions = field(default_factory=Omissions)

    def find(self, present: Sequence[str]) -> dict[str, list[int]]:
        """Where each column is among `present`. An exact name beats one with other case, spaces or hyphens."""
        found = {}
        for name in self.columns:
            if name in present:
                found[name] = [i for i, other in enumerate(present) if other == name]
            elif loose := [i for i, other in enumerate(present) if _loose(other) == _loose(name)]:
                found[name] = loose
        return found

    def resolve(self, present: Sequence[str], place: str) -> dict[str, int]:
        self.on_names(present)
        found = self.find(present)
        for name in self.columns:
            if name not in found and name not in self.optional:
                raise missing_column(name, present, place)
            if len(found.get(name, ())) > 1:
                numbers = " and ".join(str(i + 1) for i in found[name])
                raise InputError(
                    f"{place}: column {name!r} appears twice (columns {numbers}). Rename one.", Place(place)
                )
        return {name: matches[0] for name, matches in found.items()}


def missing_column(name: str, present: Sequence[str], place: str) -> InputError:
    option = f" Name yours with `{name}`." if name in ("y_true", "y_pred") else ""
    columns = listing([excerpt(column) for column in present], 40) or "none"
    return InputError(
        f"{place} has no column {name!r}.{suggestion(name, present)} Its columns: {columns}.{option}", Place(place)
    )


def _loose(name: str) -> str:
    return name.strip().casefold().replace(" ", "_").replace("-", "_")

"""Sums, maxima and moments side by side in one array, as a scan fills them.

Taken one at a time, each would cost a pass over all that memory, and in a small table a dozen calls. So they are
merged and saved together, as one statistic.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from streammetrics.kernels.compiling import Floats2, Ints, Ints2, OutFloats2, kernel
from streammetrics.statistics import terms
from streammetrics.statistics.contract import Statistic
from streammetrics.statistics.layout import JOINT_MOMENTS, TRUTH_MOMENTS, Layout
from streammetrics.statistics.moments import JointMoments, Moments, add_moments
from streammetrics.statistics.sums import Fixed, Maximum, Sum, add_sum
from streammetrics.statistics.term import Kind

_SUM, _MAXIMUM, _MOMENTS, _JOINT_MOMENTS = range(4)
_STEPS = {Sum: _SUM, Maximum: _MAXIMUM, Moments: _MOMENTS, JointMoments: _JOINT_MOMENTS}
_STEP, _START = range(2)  # the columns of `Packing.steps`


class Position(NamedTuple):
    kind: type[Fixed]
    start: int

    @property
    def stop(self) -> int:
        return self.start + self.kind.WIDTH


class Packing:
    """Where each statistic lies in a row. One may be the start of another, as the weight is of the moments."""

    def __init__(self, by_name: Mapping[str, Position], width: int) -> None:
        if not all(own.kind in _STEPS and own.start >= 0 and own.stop <= width for own in by_name.values()):
            raise ValueError("a statistic does not fit its row")
        self.by_name, self.width = dict(by_name), width
        narrowest_first = sorted(by_name.values(), key=lambda position: position.kind.WIDTH)
        widest = sorted({own.start: own for own in narrowest_first}.values(), key=lambda position: position.start)
        self.steps = np.array([[_STEPS[own.kind], own.start] for own in widest], dtype=np.int64).reshape(-1, 2)
        self.blank = np.zeros(width)
        for position in widest:
            self.blank[position.start : position.stop] = position.kind.BLANK

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packing) and self.width == other.width and self.by_name == other.by_name


class Pack(Fixed):
    __slots__ = ("packing",)

    def __init__(self, floats: Floats2, packing: Packing) -> None:
        self.floats, self.packing = floats, packing

    def _with(self, floats: Floats2) -> Self:
        return type(self)(floats, self.packing)

    def _blank_floats(self, size: int) -> OutFloats2:
        return np.full((size, self.packing.width), self.packing.blank)

    def _fold(self, rows: Floats2, sources: Ints, targets: Ints, out: OutFloats2) -> None:
        _fold_packs(rows, sources, targets, self.packing.steps, out)


class Packed(Mapping[str, Statistic]):
    """Statistics by name: those in a pack, and the others."""

    __slots__ = ("others", "pack")

    def __init__(self, pack: Pack, others: Mapping[str, Statistic]) -> None:
        self.pack, self.others = pack, others

    @classmethod
    def of(cls, statistics: Mapping[str, Statistic], size: int) -> Packed:
        """A copy, unless they are packed already. Each has `size` cells."""
        if isinstance(statistics, Packed):
            return statistics
        by_name, pieces, others, width = {}, [np.empty((size, 0))], {}, 0
        for name, statistic in sorted(statistics.items()):
            if isinstance(statistic, Fixed) and type(statistic) in _STEPS:
                by_name[name] = Position(type(statistic), width)
                pieces.append(statistic.floats)
                width += statistic.WIDTH
            else:
                others[name] = statistic
        return cls(Pack(np.hstack(pieces), Packing(by_name, width)), others)

    @classmethod
    def filled(cls, layout: Layout, cells: Floats2, collected: Mapping[str, Statistic]) -> Packed:
        """What a tally holds, with no copy."""
        return cls(Pack(cells, _packing_of(layout)), collected)

    def __getitem__(self, name: str) -> Statistic:
        if (position := self.pack.packing.by_name.get(name)) is None:
            return self.others[name]
        return position.kind(self.pack.floats[:, position.start : position.stop])

    def __contains__(self, name: object) -> bool:
        return name in self.pack.packing.by_name or name in self.others

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.pack.packing.by_name, self.others)

    def __len__(self) -> int:
        return len(self.pack.packing.by_name) + len(self.others)


@functools.lru_cache(maxsize=256)
def _packing_of(layout: Layout) -> Packing:
    by_name = {TRUTH_MOMENTS: Position(Moments, 0), terms.weight.name: Position(Sum, 0)}
    if layout.joint:
        by_name[JOINT_MOMENTS] = Position(JointMoments, 0)
    for start, term in zip(range(layout.first_term, layout.width, 2), layout.terms, strict=True):
        by_name[term.name] = Position(Maximum if term.kind == Kind.MAXIMUM else Sum, start)
    return Packing(by_name, layout.width)


@kernel
def _fold_packs(rows: Floats2, sources: Ints, targets: Ints, steps: Ints2, out: OutFloats2) -> None:
    for i in range(len(sources)):
        row, total = rows[sources[i]], out[targets[i]]
        for number in range(len(steps)):
            step, start = steps[number, _STEP], steps[number, _START]
            if step == _SUM:
                add_sum(total, row, start)
            elif step == _MAXIMUM:
                total[start] = max(total[start], row[start])
            else:
                add_moments(total[start:], row[start:], step == _JOINT_MOMENTS)

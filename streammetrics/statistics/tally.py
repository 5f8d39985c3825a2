"""Statistics while a scan is filling them. They become tables at its end."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Ints, OutFloats2
from streammetrics.keys.groups import Grouper
from streammetrics.statistics import terms
from streammetrics.statistics.collectors import BY_GROUP, OVER_ALL_ROWS, Collector, ModelRows
from streammetrics.statistics.contract import Statistic
from streammetrics.statistics.layout import JOINT_MOMENTS, TRUTH_MOMENTS, Layout
from streammetrics.statistics.moments import JointMoments, Moments
from streammetrics.statistics.program import program_for
from streammetrics.statistics.scattering import flush_pending
from streammetrics.statistics.scoring import ONE_GROUP, aligned_zeros, score
from streammetrics.statistics.sums import Maximum, Sum
from streammetrics.statistics.table import ALL_ROWS, GROUPS, NO_KEYS, Table, Tables
from streammetrics.statistics.term import Kind

_NO_ROWS = np.zeros((0, 0))
_LARGE_BATCH = 1 << 15  # a smaller one is likely to be the only one


class Tally:
    """For one thread at a time, and for keys whose types stay the same."""

    def __init__(self, layout: Layout, models: int, keys: int) -> None:
        self._layout, self._program = layout, program_for(layout)
        self._grouper = Grouper(keys) if keys else None
        # For each model, a row for each group.
        self._rows = [np.zeros((0 if keys else 1, layout.width)) for _ in range(models)]
        self._pending = [_NO_ROWS] * models
        self._by_group, self._over_all = (
            {name: [makers[name]() for _ in range(models)] for name in layout.collected if name in makers}
            for makers in (BY_GROUP, OVER_ALL_ROWS)
        )

    @property
    def groups(self) -> int:
        return self._grouper.index.size if self._grouper else 1

    @property
    def nbytes(self) -> int:
        floats = len(self._rows) * (self._layout.width + self._program.pending_width)
        collected = sum(collector.nbytes for own in self._by_group.values() for collector in own)
        return self.groups * floats * 8 + collected + (self._grouper.nbytes if self._grouper else 0)

    def add(self, keys: Sequence[pl.Series], models: Sequence[ModelRows]) -> bool:
        """Returns False if a row holds a wrong value; the tally is then spoilt."""
        groups = self._number(self._grouper, keys) if self._grouper else ONE_GROUP
        for model, rows in enumerate(models):
            pending, table = self._pending[model], self._rows[model]
            if not score(self._program, rows.y, rows.p, rows.w, rows.inputs, groups, pending, table):
                return False
            for collectors in self._by_group.values():
                collectors[model].add(rows, groups, self.groups)
            for collectors in self._over_all.values():
                collectors[model].add(rows if rows.points is None else rows._replace(p=rows.points), ONE_GROUP, 1)
        return True

    def tables(self) -> Tables:
        """The tally takes no more rows after this."""
        program, models = self._program, len(self._rows)
        by_model = [rows[: self.groups] for rows in self._rows]
        if self._grouper:
            for rows in by_model:
                flush_pending(self._pending.pop(0), program.terms, program.lanes, program.joint, rows)
        cells = by_model[0] if models == 1 else np.stack(by_model, axis=1).reshape(-1, self._layout.width)
        keys = self._grouper.keys() if self._grouper else NO_KEYS
        statistics = statistics_in(cells, self._layout) | _collected(self._by_group, self.groups)
        tables = {GROUPS: Table(keys, models, statistics, distinct=not keys.width)}
        if self._over_all:
            tables[ALL_ROWS] = Table(NO_KEYS, models, _collected(self._over_all, 1))
        return tables

    def _number(self, grouper: Grouper, keys: Sequence[pl.Series]) -> Ints:
        known, groups = self.groups, grouper.number(keys)
        if self.groups > len(self._rows[0]):
            # Pages of zeros cost no memory until they are written, so there is room to spare.
            room = 3 * self.groups if known or len(groups) >= _LARGE_BATCH else self.groups
            for model in range(len(self._rows)):
                self._rows[model] = _grown(self._rows[model][:known], room, self._layout.width)
                self._pending[model] = _grown(self._pending[model][:known], room, self._program.pending_width)
        return groups


def empty_tables(layout: Layout, models: int, key_names: Sequence[str]) -> Tables:
    """What a tally gives for no rows, but with nothing to compile."""
    keys = pl.DataFrame(schema=dict.fromkeys(key_names, pl.Null)) if key_names else NO_KEYS
    statistics = statistics_in(np.zeros((keys.height * models, layout.width)), layout)
    by_group, over_all = (
        {name: makers[name]().statistic(0).blank(groups * models) for name in layout.collected if name in makers}
        for makers, groups in ((BY_GROUP, keys.height), (OVER_ALL_ROWS, 1))
    )
    tables = {GROUPS: Table(keys, models, statistics | by_group)}
    return tables | {ALL_ROWS: Table(NO_KEYS, models, over_all)} if over_all else tables


def statistics_in(cells: OutFloats2, layout: Layout) -> dict[str, Statistic]:
    """Views of the columns that hold each statistic."""
    found: dict[str, Statistic] = {
        TRUTH_MOMENTS: Moments(cells[:, : Moments.WIDTH]),
        terms.weight.name: Sum(cells[:, : Sum.WIDTH]),  # the first of the moments
    }
    if layout.joint:
        found[JOINT_MOMENTS] = JointMoments(cells[:, : JointMoments.WIDTH])
    for at, term in zip(range(layout.first_term, layout.width, 2), layout.terms, strict=True):
        kind = Maximum if term.kind == Kind.MAXIMUM else Sum
        found[term.name] = kind(cells[:, at : at + kind.WIDTH])
    return found


def _collected(collectors: Mapping[str, list[Collector]], groups: int) -> dict[str, Statistic]:
    found = {}
    for name, own in collectors.items():
        parts = [collector.statistic(groups) for collector in own]
        if len(parts) == 1:
            found[name] = parts[0]
            continue
        # Stacked, they stand model by model, and cells go group by group.
        cells = np.arange(groups * len(parts))
        found[name] = parts[0].stacked(parts).regrouped(cells.reshape(len(parts), -1).T.ravel(), cells, len(cells))
    return found


def _grown(rows: OutFloats2, height: int, width: int) -> OutFloats2:
    grown = aligned_zeros(height, width)
    grown[: len(rows), : rows.shape[1]] = rows
    return grown

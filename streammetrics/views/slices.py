"""Where a model fails: each sliced column's values, or about ten ranges of them, with their metrics."""

import datetime as dt
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.errors import counted, listing
from streammetrics.kernels.compiling import Ints
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.catalogue import TRUTH_MEAN
from streammetrics.metrics.finishing import Totals, finish
from streammetrics.metrics.intervals import interval
from streammetrics.metrics.names import metric
from streammetrics.metrics.student import student_t
from streammetrics.sources.numbers import MISSING
from streammetrics.statistics import layout, terms
from streammetrics.statistics.grids import lowest_of
from streammetrics.statistics.slices import KEYS, MOST_TEXTS, Kind
from streammetrics.statistics.table import SLICES, Table
from streammetrics.text import printable
from streammetrics.views.scores import Scores
from streammetrics.views.wording import NAMED, duration, key_value, number, percent

_RANGES = 10
_LEEWAY = 0.015  # of a column's rows, by which a cut may move to reach a rounder number
_FALSE_ALARMS = 0.02  # the share of runs on pure noise in which any slice is an alarm, at the most
_DAY = 86_400e6  # microseconds
_DESCRIPTION = {"column": pl.String, "slice": pl.String, "low": pl.Float64, "high": pl.Float64}


class Slices(NamedTuple):
    frame: pl.DataFrame
    sentences: list[str]
    notes: list[str]
    means: pl.DataFrame  # row for row with `frame`, whatever the metrics


class _Slice(NamedTuple):
    rows: Ints  # of the state's table
    column: str
    label: str
    low: float | None = None
    high: float | None = None


def slices_of(scores: Scores) -> Slices:
    table, notes = _usable(scores)
    found = list(_cut(table))
    sources = np.concatenate([np.empty(0, np.int64), *(each.rows for each in found)])
    targets = np.arange(len(found)).repeat([len(each.rows) for each in found])
    totals = scores.estimator.totals_of(table.regrouped(sources, targets, pl.DataFrame(height=len(found))))

    models = scores.plan.models
    described = pl.DataFrame(
        [(each.column, each.label, each.low, each.high) for each in found], _DESCRIPTION, orient="row"
    )
    frame = described[np.arange(len(found)).repeat(len(models))]
    frame.insert_column(0, pl.Series("y_pred", [model.name for model in models] * len(found), pl.String))
    comparison = _Comparison(totals, frame["column"], scores)
    values = [pl.Series(own.name, finish(own.calculation, totals)[0], nan_to_null=True) for own in scores.plan.metrics]
    excess = pl.Series("excess", comparison.excess, nan_to_null=True)
    frame = frame.hstack(
        [pl.Series("n", totals.n.astype(np.int64)), *values, excess, pl.Series("alarm", comparison.alarms)]
    )

    order = np.argsort(-np.nan_to_num(comparison.excess, nan=-np.inf).round(12), kind="stable")
    unpredicted = np.where(totals.n > 0, 0, totals[terms.missing_pred])
    order = order[(totals.n + unpredicted)[order] > 0]
    notes += _without_predictions(frame, unpredicted)
    with np.errstate(all="ignore"):
        truth = totals[TRUTH_MEAN]
        means = {"truth": truth, "prediction": truth + totals[terms.error] / totals[terms.weight]}
    facts = {"mae": comparison.mae, "rest_mae": comparison.rest_mae, "behind_baseline": comparison.behind_baseline}
    return Slices(
        frame[order],
        comparison.sentences(frame, order) if found else [],
        notes,
        pl.DataFrame({**means, **facts})[order],
    )


def _usable(scores: Scores) -> tuple[Table, list[str]]:
    """The state's slices, without the columns that would mislead."""
    state, none = scores.state, np.empty(0, dtype=np.int64)
    if SLICES not in state.tables:
        blank = state.table.regrouped(none, none, pl.DataFrame(schema=KEYS))
        return blank, ["There are no slices, because some rows were accumulated without `slices`."]
    table = state.tables[SLICES]
    table = Table(table.keys.cast(KEYS), table.models, table.statistics)  # type: ignore[arg-type]
    if scores.selection.included.height < state.table.height:
        return table.take(none), ["Slices cover the whole state, so a view with `since`, `until` or `last` has none."]
    is_whole = _all_rows(table).sum() == table.keys["column"].n_unique() * _all_rows(state.table).sum()
    if is_whole and int(Kind.LEFT_OUT) not in table.keys["kind"].to_numpy():
        return table, []
    keys = (
        table.keys.with_columns(rows=_all_rows(table))
        .group_by("column")
        .agg(pl.col("rows").sum(), pl.col("kind").max())
    )
    reasons = {
        f"having over {MOST_TEXTS:,} distinct texts, or values that are not single ones": pl.col("kind")
        == int(Kind.LEFT_OUT),
        "being absent from some of the rows": pl.col("rows") < _all_rows(state.table).sum(),
    }
    left_out = {reason: sorted(keys.filter(test)["column"]) for reason, test in reasons.items()}
    notes = [f"Slices leave out {listing(names, 8)}, for {reason}." for reason, names in left_out.items() if names]
    unwanted = table.keys["column"].is_in([*names for names in left_out.values()])
    return table.take(np.flatnonzero(~unwanted.to_numpy())), notes


def _without_predictions(frame: pl.DataFrame, counts: Values) -> list[str]:
    """For each model, the largest slices in which it predicted nothing."""
    if not counts.any():
        return []
    blank = frame.with_columns(n=counts.astype(np.int64)).filter(pl.col("n") > 0).sort("n", descending=True)
    notes = []
    for (model,), own in blank.group_by("y_pred", maintain_order=True):
        places = [f"{label} ({counted(rows, 'row')})" for label, rows in own.select("slice", "n").iter_rows()]
        notes.append(f"{printable(model)} has no predictions where {listing(places, NAMED)}.")
    return notes


def _all_rows(table: Table) -> Values:
    return np.asarray(np.sum([table.values(count.name)[:, 0] for count in layout.COUNTS], axis=0))


def _cut(table: Table) -> Iterator[_Slice]:
    """Column by column: its ranges, its texts, and its nulls."""
    keys, counts = table.keys, table.rows_scored().max(axis=1)
    if keys["text"].count():  # among numbers or times, NA is no text
        kind = pl.col("kind")
        is_missing = pl.col("text").str.to_lowercase().is_in(MISSING) & (kind < int(Kind.TEXT)).any().over("column")
        keys = keys.with_columns(kind=pl.when(is_missing).then(int(Kind.NULL)).otherwise(kind))
    alike = keys.with_row_index().group_by("column", "kind", "dropped").agg("index")
    bins, texts = keys["bin"].to_numpy(), keys["text"]
    for column, own_kind, dropped, members in sorted(alike.iter_rows()):
        rows = np.array(members)
        if own_kind == Kind.NULL:
            yield _Slice(rows, column, f"{column} is null")
        elif own_kind == Kind.TEXT:
            for text, row in sorted(zip(texts[rows], members, strict=True)):
                yield _Slice(np.array([row]), column, f"{column} = {key_value(text if text.strip() else repr(text))}")
        else:
            rows = rows[bins[rows].argsort()]
            yield from _ranges(column, Kind(own_kind), dropped, bins[rows], rows, counts[rows])


def _ranges(column: str, kind: Kind, dropped: int, bins: Ints, rows: Ints, counts: Values) -> Iterator[_Slice]:
    lowest, starts = lowest_of(bins, dropped), _cuts(counts, bins)
    inner_edges = np.where(_follows_negatives(bins), 0.0, lowest)[starts]
    edges = [None, *(_edge(kind, value) for value in inner_edges.tolist()), None]
    for (start, low), (end, high) in itertools.pairwise(zip([0, *starts, len(rows)], edges, strict=True)):
        if not dropped and end - start == 1:
            label = f"{column} {_equals(kind, _edge(kind, lowest[start]))}"
        elif low is None:
            label = f"any {column}" if high is None else f"{column} < {_spelled(kind, high)}"
        elif high is None:
            label = f"{column} ≥ {_spelled(kind, low)}"
        else:
            label = f"{_spelled(kind, low)} ≤ {column} < {_spelled(kind, high)}"
        yield _Slice(rows[start:end], column, label, low, high)


def _cuts(counts: Values, bins: Ints) -> list[int]:
    """The bins at which ranges of similar counts start. A value that holds a range's worth of rows stands alone."""
    if len(bins) <= 1.5 * _RANGES:
        return list(range(1, len(bins)))
    total = max(counts.sum(), 1)
    before = (counts.cumsum() - counts) / total
    roundness = np.where((bins == 0) | _follows_negatives(bins), np.inf, bins & -bins)
    large = np.flatnonzero(counts >= total / _RANGES)
    cuts = {*large.tolist(), *(large + 1).tolist()}
    distances = abs(before - np.arange(1, _RANGES)[:, np.newaxis] / _RANGES)  # a row for each cut
    is_near = distances <= np.maximum(distances.min(axis=1, keepdims=True), _LEEWAY)
    cuts.update(np.where(is_near, roundness, -np.inf).argmax(axis=1).tolist())
    return sorted(cuts - {0, len(bins)})


def _follows_negatives(bins: Ints) -> Flags:
    """True for the bin, if there is one, whose range may as well start at zero."""
    return (bins >= 0) & (np.roll(bins, 1) < 0)


def _edge(kind: Kind, lowest: float) -> float:
    """A number, or the seconds of the first microsecond that is not below it."""
    if kind == Kind.NUMBER:
        return float(lowest)
    microseconds = round(lowest * _DAY)
    return (microseconds + (microseconds / _DAY < lowest)) / 1e6


def _equals(kind: Kind, value: float) -> str:
    if kind == Kind.NUMBER and abs(value) < 2**53 and len(repr(value)) > 15 and float(np.float32(value)) == value:
        value = float(str(np.float32(value)))
    return f"= {_spelled(kind, value)}"


def _spelled(kind: Kind, edge: float) -> str:
    if kind == Kind.NUMBER:
        return f"{edge:.0f}" if math.isfinite(edge) and edge.is_integer() and abs(edge) < 1e16 else repr(edge)
    if kind == Kind.DURATION:
        return duration(dt.timedelta(seconds=edge))
    time = key_value(dt.datetime(1970, 1, 1) + dt.timedelta(seconds=edge))
    return f"{time} UTC" if kind == Kind.INSTANT else time.removesuffix(" 00:00")


class _Comparison:
    """Each slice's absolute error against that of the rest of its column, and against the baseline's."""

    @np.errstate(all="ignore")
    def __init__(self, totals: Totals, columns: pl.Series, scores: Scores) -> None:
        models = len(totals.models)
        families = columns.rle_id().to_numpy().astype(np.int64) * models + np.arange(len(columns)) % models

        def rest(values: Values) -> Values:
            return np.bincount(families, values)[families] - values

        mae, weighted = metric("mae").calculation.ratio, scores.state.spec.weight is not None
        assert mae
        error, weight, rows = totals[terms.absolute_error], totals[terms.weight], totals[terms.weighted_rows]
        # The sums of w²e², w²|e| and w².
        if weighted:
            squares, cross, squared_weights = (totals[term] for term in mae.products().values())
        else:
            squares, cross, squared_weights = totals[terms.squared_error], error, rows
        self.mae, self.rest_mae = error / weight, rest(error) / rest(weight)
        self.excess = weight * (self.mae - self.rest_mae) / (error + rest(error))

        # The rest's scatter keeps a lucky run of like errors from being an alarm, and a slice's own, one outlier.
        own = _scatter(self.mae, squares, cross, squared_weights) * rows / (rows - 1)
        others = _scatter(self.rest_mae, rest(squares), rest(cross), rest(squared_weights))
        like_the_rest = others * squared_weights / rest(squared_weights)
        variance = np.maximum(own, like_the_rest) / weight**2 + others / rest(weight) ** 2
        tests = max(len(totals) * (2 if scores.state.spec.baseline else 1), 1)
        level = 1 - 2 * _FALSE_ALARMS / tests  # each test is one-sided
        margin = student_t(level, np.minimum(rows, rest(rows)) - 1) * np.sqrt(variance)
        self.above_rest: Flags = self.mae - self.rest_mae > margin + 1e-9 * self.mae
        self.behind_baseline = np.zeros(len(totals), dtype=np.bool_)
        if scores.state.spec.baseline and (difference := metric("mae_diff").calculation.ratio):
            self.behind_baseline = interval(difference, totals, None, level).low > 0
        self.alarms = self.above_rest | self.behind_baseline
        self._can_tell = bool(np.isfinite(margin).any())

    def sentences(self, frame: pl.DataFrame, order: Ints) -> list[str]:
        alarms, several = order[self.alarms[order]], frame["y_pred"].n_unique() > 1
        looked_at = counted(frame["slice"].n_unique(), "slice")
        if not len(alarms) and not self._can_tell:
            return ["The slices are too few or too small to be told apart."]
        if not len(alarms):
            return [f"Of {looked_at}, none has more error than the rest, beyond chance."]
        if not self.above_rest.any() and len(alarms) > NAMED:
            behind = counted(frame["slice"].gather(alarms).n_unique(), "slice")
            return [
                f"Of {looked_at}, none has more error than the rest, beyond chance.",
                f"The baseline does better in {behind}.",
            ]
        standing_out = "1 stands" if len(alarms) == 1 else f"{len(alarms):,} stand"
        said = [f"Of {looked_at}, {standing_out} out beyond chance{', these the most' if len(alarms) > NAMED else ''}:"]
        for row in alarms[:NAMED].tolist():
            facts = []
            if self.above_rest[row]:
                facts.append(
                    f"mae is {number(self.mae[row], 3)}, against {number(self.rest_mae[row], 3)} elsewhere, "
                    f"which explains {percent(self.excess[row])} of all the error"
                )
            if self.behind_baseline[row]:
                facts.append("the baseline does better")
            whose = f"{frame['y_pred'][row]}, where" if several else "Where"
            said.append(f"{whose} {frame['slice'][row]} ({counted(frame['n'][row], 'row')}): {'; and '.join(facts)}.")
        return said


def _scatter(mean: Values, squares: Values, cross: Values, weights: Values) -> Values:
    """sum(w² (|e| - mean)²)"""
    return np.maximum(squares - 2 * mean * cross + mean**2 * weights, 0)

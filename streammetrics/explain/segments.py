"""Groups that carry error out of proportion, by absolute and by percentage error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, keys_at, rough, share
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.keys.order import sort_order
from streammetrics.metrics.calculation import Flags, Values
from streammetrics.metrics.finishing import Totals
from streammetrics.statistics import terms
from streammetrics.statistics.table import Table
from streammetrics.views.grouping import Grouping
from streammetrics.views.scores import Scores
from streammetrics.views.wording import NAMED, first_few, label

MEASURES = {"mae": terms.weight, "wape": terms.absolute_truth}  # what each divides absolute error by
SUMMED = (terms.weighted_rows, terms.weight, terms.absolute_error, terms.squared_error, terms.absolute_truth)
TIMES_THE_REST = 1.5
_FEWEST_ROWS = 5  # of a group that stands out; fewer are single outliers
_MOST_FOR_FEW_ROWS = 3  # a relative variance; past it, a bad group would hide behind the tail that it makes itself
LISTED = 10  # in a finding's evidence


@dataclass(frozen=True)
class Segments:
    """One model's groups under some keys."""

    keys: pl.DataFrame
    rows: Values
    row_share: Values
    error_share: Values  # of absolute error
    values: dict[str, Values]  # by measure, like the next two
    rest: dict[str, Values]  # over all other groups
    stands_out: dict[str, Any]

    @property
    def alarming(self) -> Flags:
        """Large truths are expected to have large errors, so a high mae with an ordinary wape is no alarm."""
        ordinary = np.isfinite(self.rest["wape"]) & (self.values["wape"] < TIMES_THE_REST * self.rest["wape"])
        flags: Flags = self.stands_out["wape"] | (self.stands_out["mae"] & ~ordinary)
        return flags

    def worst(self, measure: str, among: Any, most: int) -> list[dict[str, Any]]:
        """The highest of the chosen groups. Ties go by key, so that the order of the data does not matter."""
        values = self.values[measure].astype(np.float32)  # rounding in the sums must not break a tie
        chosen = np.flatnonzero(among & ~np.isnan(values))
        if len(chosen) > most:
            chosen = chosen[values[chosen] >= np.partition(values[chosen], -most)[-most]]
        chosen = chosen[sort_order(self.keys[chosen]).to_numpy()]
        return [
            {
                "keys": keys_at(self.keys, i),
                "n": int(self.rows[i]),
                **{name: self.values[name][i] for name in MEASURES},
                **{f"{name}_of_rest": self.rest[name][i] for name in MEASURES},
                "share_of_rows": self.row_share[i],
                "share_of_error": self.error_share[i],
                "stands_out": [name for name in MEASURES if self.stands_out[name][i]],
            }
            for i in chosen[np.argsort(-values[chosen], kind="stable")][:most].tolist()
        ]


def groupings(scores: Scores) -> list[Table]:
    """The rows in view under each `by` key alone, then under all of them. Empty if the state lacks the sums."""
    rollups, names = scores.selection.rollups, scores.plan.grouping.by or scores.state.spec.by
    if not can_be_judged(scores):
        return []
    sums = [term.name for term in SUMMED]
    return [rollups.by(Grouping(by), only=sums) for by in key_sets(names)]


def key_sets(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Each key alone, then all of them together."""
    alone: list[tuple[str, ...]] = [(name,) for name in names]
    return [*alone, names] if len(names) > 1 else alone


def can_be_judged(scores: Scores) -> bool:
    """Whether there are groups to compare, and the state holds the sums for it."""
    rows = scores.selection.included
    return rows.height > 1 and not scores.estimator.totals_of(rows).unknown(SUMMED).any()


def relative_variance(rows: Values, weight: Values, error: Values, squared: Values, profile: Profile) -> Values:
    """Of the mae of some rows, as a share of its square.

    Their own scatter keeps one outlier from condemning them, and the overall scatter keeps a lucky run of similar
    errors from doing so. Only many rows can show that they are free of the overall tail.
    """
    own = np.fmax(squared * weight / error**2, 1) - 1
    overall = (profile["rmse"] / profile["mae"]) ** 2 - 1
    least = np.where(rows < FEW_ROWS, min(overall, _MOST_FOR_FEW_ROWS), min(overall, 1))
    variance: Values = np.fmax(own, least) / profile.independent(rows)
    return variance


def luckiest(count: int) -> float:
    """The standard errors that rule out chance. The luckiest of G groups is about sqrt(2 ln G) out."""
    return float(2 + np.sqrt(2 * np.log(count)))


@np.errstate(all="ignore")
def segments_of(table: Table, profile: Profile) -> Segments:
    totals = Totals(table, [profile.number], profile.weighted)
    rows, weight, error = totals[terms.weighted_rows], totals[terms.weight], totals[terms.absolute_error]
    other_rows = rows.sum() - rows
    variance = relative_variance(rows, weight, error, totals[terms.squared_error], profile)
    # The other rows are taken to scatter as much as the group's own.
    chance = luckiest(len(rows)) * np.sqrt(variance * (1 + rows / other_rows))
    judged = (rows >= _FEWEST_ROWS) & (other_rows >= FEW_ROWS)
    values, rest, stands_out = {}, {}, {}
    for measure, term in MEASURES.items():
        base = totals[term]
        values[measure] = np.where(base > 0, error / base, np.nan)
        rest[measure] = (error.sum() - error) / (base.sum() - base)
        times = values[measure] / rest[measure]
        stands_out[measure] = judged & (times >= TIMES_THE_REST) & (np.log(times) > chance)
    return Segments(table.keys, rows, weight / weight.sum(), error / error.sum(), values, rest, stands_out)


def about_segments(tables: list[Table], profile: Profile) -> Iterator[Finding]:
    candidates = [segments_of(table, profile) for table in tables]
    for measure in MEASURES:
        if found := [each for each in candidates if each.stands_out[measure].any()]:
            # Finer keys must explain clearly more of the error to be preferred.
            merits = [_excess(each, measure) / each.keys.width**0.25 for each in found]
            yield _finding(found[int(np.argmax(merits))], measure, profile)


def against_the_rest(segment: dict[str, Any], measure: str) -> str:
    """For one of `Segments.worst`."""
    spell = rough if measure == "mae" else share
    caution = f", though on only {counted(segment['n'], 'row')}" if segment["n"] < FEW_ROWS else ""
    return f"{measure} {spell(segment[measure])} against {spell(segment[f'{measure}_of_rest'])} elsewhere{caution}"


def _excess(segments: Segments, measure: str) -> float:
    """The share of error that would go if the groups that stand out were like the rest."""
    avoidable = segments.error_share * (1 - segments.rest[measure] / segments.values[measure])
    return float(avoidable[segments.stands_out[measure]].sum())


def _finding(segments: Segments, measure: str, profile: Profile) -> Finding:
    flagged = segments.stands_out[measure]
    worst, count = segments.worst(measure, flagged, LISTED), int(flagged.sum())
    word = "absolute" if measure == "mae" else "percentage"
    phrases = [f"{label(each['keys'])} has {against_the_rest(each, measure)}" for each in worst[:NAMED]]
    rows, error = segments.row_share[flagged].sum(), segments.error_share[flagged].sum()
    message = (
        f"By {word} error, {counted(count, 'segment')} of {len(flagged):,} {'stands' if count == 1 else 'stand'} out, "
        f"with {share(rows)} of {'the weight' if profile.weighted else 'rows'} and {share(error)} of the absolute "
        f"error: {first_few(phrases, count)}."
    )
    alarm = bool(segments.alarming[flagged].any())
    if not alarm:
        message += " In percent the errors there are ordinary: the truths are just larger."
    elif (segments.values["mae"] <= segments.rest["mae"])[flagged].all():
        message += " In the truth's unit the errors there are no larger than elsewhere: the truths are smaller."
    evidence = {"count": count, "share_of_rows": rows, "share_of_error": error, "segments": worst}
    title = f"Segments with high {word} error"
    return profile.finding(f"{word}_segments", title, message, alarm=alarm, overall=False, **evidence)

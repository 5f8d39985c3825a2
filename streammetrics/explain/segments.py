"""Groups that carry error out of proportion, by absolute and by percentage error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from streammetrics.errors import counted
from streammetrics.explain.finding import Finding, keys_at, rough, share
from streammetrics.explain.profile import FEW_ROWS, Profile
from streammetrics.keys.values import frame_of, sort_order
from streammetrics.metrics.calculation import Values
from streammetrics.metrics.finishing import Totals
from streammetrics.statistics import terms
from streammetrics.statistics.table import Table
from streammetrics.views.scores import Scores
from streammetrics.views.wording import label

MEASURES = {"mae": terms.weight, "wape": terms.absolute_truth}  # what each divides absolute error by
_TIMES_THE_REST = 1.5
_NAMED, _LISTED = 3, 10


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
    """The rows in view under each `by` key alone, then under all of them. None if the state lacks the sums."""
    rows, names = scores.selection.included, scores.plan.grouping.by or scores.state.spec.by
    needs = [terms.absolute_error, terms.squared_error, *MEASURES.values()]
    if rows.height < 2 or scores.estimator.totals_of(rows).unknown(needs).any():
        return []
    return [
        rows
        if list(chosen) == rows.keys.columns
        else rows.rekeyed(frame_of([rows.keys.get_column(name) for name in chosen], rows.height))
        for chosen in [(name,) for name in names] + [names] * (len(names) > 1)
    ]


@np.errstate(all="ignore")
def segments_of(table: Table, profile: Profile) -> Segments:
    totals = Totals(table, [profile.number], profile.weighted)
    rows, weight, error = totals[terms.weighted_rows], totals[terms.weight], totals[terms.absolute_error]
    # The relative scatter of |e|. A group's own keeps one outlier from condemning it; the overall
    # one keeps a lucky run of similar errors from doing so.
    scatter = np.fmax(totals[terms.squared_error] * weight / error**2, 1) - 1
    scatter = np.sqrt(np.fmax(scatter, min((profile["rmse"] / profile["mae"]) ** 2 - 1, 1)))
    doubt = scatter * np.sqrt(1 / profile.independent(rows) + 1 / profile.independent(rows.sum() - rows))
    # The luckiest of G groups is about sqrt(2 ln G) standard errors out.
    chance = (2 + np.sqrt(2 * np.log(len(rows)))) * doubt
    judged = np.minimum(rows, rows.sum() - rows) >= FEW_ROWS
    values, rest, stands_out = {}, {}, {}
    for measure, term in MEASURES.items():
        base = totals[term]
        values[measure] = np.where(base > 0, error / base, np.nan)
        rest[measure] = (error.sum() - error) / (base.sum() - base)
        times = values[measure] / rest[measure]
        stands_out[measure] = judged & (times >= _TIMES_THE_REST) & (np.log(times) > chance)
    return Segments(table.keys, rows, weight / weight.sum(), error / error.sum(), values, rest, stands_out)


def about_segments(tables: list[Table], profile: Profile) -> Iterator[Finding]:
    candidates = [segments_of(table, profile) for table in tables]
    for measure in MEASURES:
        if found := [each for each in candidates if each.stands_out[measure].any()]:
            # Finer keys must explain clearly more of the error to be preferred.
            yield _finding(
                max(found, key=lambda each: _excess(each, measure) / each.keys.width**0.25), measure, profile
            )


def _excess(segments: Segments, measure: str) -> float:
    """The share of error that would go if the groups that stand out were like the rest."""
    avoidable = segments.error_share * (1 - segments.rest[measure] / segments.values[measure])
    return float(avoidable[segments.stands_out[measure]].sum())


def _finding(segments: Segments, measure: str, profile: Profile) -> Finding:
    flagged = segments.stands_out[measure]
    worst, count = segments.worst(measure, flagged, _LISTED), int(flagged.sum())
    word, spell = ("absolute", rough) if measure == "mae" else ("percentage", share)
    named = "; ".join(
        f"{label(each['keys'])} has {measure} {spell(each[measure])} against "
        f"{spell(each[f'{measure}_of_rest'])} elsewhere"
        for each in worst[:_NAMED]
    )
    rows, error = segments.row_share[flagged].sum(), segments.error_share[flagged].sum()
    message = (
        f"By {word} error, {counted(count, 'segment')} of {len(flagged):,} {'stands' if count == 1 else 'stand'} out, "
        f"with {share(rows)} of {'the weight' if profile.weighted else 'rows'} and {share(error)} of the error: "
        f"{named}{f'; and {count - _NAMED:,} more' if count > _NAMED else ''}."
    )
    # Large truths are expected to have large errors.
    alarm = not (segments.values["wape"] < _TIMES_THE_REST * segments.rest["wape"])[flagged].all()
    if not alarm:
        message += " In percent the errors there are ordinary: the truths are just larger."
    evidence = {"count": count, "share_of_rows": rows, "share_of_error": error, "segments": worst}
    return profile.finding(f"{word}_segments", f"Segments with high {word} error", message, alarm=alarm, **evidence)

"""Findings about comparisons that would mislead."""

import itertools
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from streammetrics.explain.finding import Finding, as_strict_json, keys_at, rough, share
from streammetrics.explain.profile import FEW_ROWS, Profile, measure
from streammetrics.metrics.names import metric
from streammetrics.statistics import terms
from streammetrics.text import printable
from streammetrics.views.scores import Scores
from streammetrics.views.wording import label

_REWARDS = {
    "mae": "the typical error",
    "rmse": "the largest errors",
    "mape": "errors on small truths",
    "rmsle": "relative errors",
}
_SSR_TITLE = "ssr compares different row counts"


def rankings(models: list[Profile], mape_is_reliable: bool) -> Iterator[Finding]:
    """Two metrics with different winners, each by more than chance would give."""
    rows = min(model.rows for model in models)
    if len(models) < 2 or rows < FEW_ROWS:
        return
    lead = 1.01 + 3 / np.sqrt(models[0].independent(rows))
    names = [name for name in _REWARDS if mape_is_reliable or name != "mape"]
    defined = [name for name in names if not any(np.isnan(model[name]) for model in models)]
    best = {name: min(models, key=itemgetter(name)) for name in defined}
    for one, other in itertools.combinations(best, 2):
        sides = ((one, best[one], best[other]), (other, best[other], best[one]))
        if all(loser[name] > lead * winner[name] for name, winner, loser in sides):
            first, second = (_win(*side) for side in sides)
            yield models[0].finding(
                "rankings_differ",
                "The metrics disagree on the best model",
                f"{first}, but {second}. Choose by what costs more: {_REWARDS[one]} or {_REWARDS[other]}.",
                alarm=True,
                of_truth=True,
                best={name: model.model for name, model in best.items()},
                scores={model.model: {name: model[name] for name in best} for model in models},
            )
            return


def _win(name: str, winner: Profile, loser: Profile) -> str:
    spell = share if metric(name).percent else rough
    return f"{winner.model} is best by {name} ({spell(winner[name])} against {spell(loser[name])} for {loser.model})"


def ssr_of_models(models: list[Profile]) -> Iterator[Finding]:
    """For models that were scored on different rows."""
    by_rows = sorted(models, key=lambda model: model.rows)
    fewest, most = by_rows[0], by_rows[-1]
    if "ssr" not in most.shown or most.rows < 1.01 * fewest.rows:
        return
    misleads = min(models, key=itemgetter("ssr")) is not min(models, key=itemgetter("mse"))
    effect = "No metric can rank models that were scored on different rows: make one the `baseline` to pair them."
    yield most.finding(
        "ssr_row_counts",
        _SSR_TITLE,
        f"ssr grows with the row count, and {fewest.model} has {fewest.rows:,} rows "
        f"where {most.model} has {most.rows:,}. {effect}",
        alarm=misleads,
        of_truth=True,
        scores={model.model: {"n": model.rows, "ssr": model["ssr"], "mse": model["mse"]} for model in models},
    )


def ssr_of_groups(scores: Scores) -> Iterator[Finding]:
    """The group with the largest ssr looks the worst, but may only be the biggest."""
    table, models = scores.selection.table, scores.plan.models
    if table.height < 2 or not any(each.name == "ssr" for each in scores.plan.metrics):
        return
    values, counts = measure(scores, table, ("ssr", "mse")), table.values(terms.weighted_rows.name)
    for column, model in enumerate(models):
        ssr, mse = (np.nan_to_num(values[name][column :: len(models)]) for name in ("ssr", "mse"))
        rows = counts[:, model.number]
        largest, worst = int(ssr.argmax()), int(np.where(rows >= FEW_ROWS, mse, 0).argmax())
        if FEW_ROWS <= rows[worst] <= rows[largest] / 2 and mse[worst] > 2 * mse[largest]:
            big, bad = (
                {"keys": keys_at(table.keys, i), "n": int(rows[i]), "ssr": ssr[i], "mse": mse[i]}
                for i in (largest, worst)
            )
            message = (
                f"ssr grows with the row count. For {model.name}, it is largest at {label(big['keys'])} "
                f"({big['n']:,} rows), but mse is {rough(mse[largest])} there and {rough(mse[worst])} at "
                f"{label(bad['keys'])} ({bad['n']:,} rows). Compare mse instead."
            )
            evidence = {"y_true": model.truth, "y_pred": model.name, "largest_ssr": big, "largest_mse": bad}
            yield Finding("ssr_row_counts", _SSR_TITLE, printable(message), as_strict_json(evidence))
            return

"""What a combination of metrics means for the data at hand."""

import numpy as np

from streammetrics.explain.advice import recommendation
from streammetrics.explain.comparisons import rankings, ssr_of_groups, ssr_of_models
from streammetrics.explain.errors import about_errors
from streammetrics.explain.finding import Finding
from streammetrics.explain.forecasts import about_forecasts
from streammetrics.explain.periods import about_time
from streammetrics.explain.profile import Profile, profiles
from streammetrics.explain.segments import about_segments, groupings
from streammetrics.explain.truths import about_truth, by_size
from streammetrics.statistics.table import ALL_ROWS, Table
from streammetrics.views.rivals import share_their_rows
from streammetrics.views.scores import Scores

__all__ = ["Finding", "findings"]


# An undefined value is NaN, which passes no threshold.
@np.errstate(all="ignore")
def findings(asked: Scores) -> list[Finding]:
    """About all the rows in view. Alarms come first, and the recommended metrics last."""
    scores = asked.pooled()
    pooled = scores is not asked
    models, tables = profiles(scores, pooled), groupings(scores)
    found = [*about_forecasts(scores, models), *(() if pooled else ssr_of_groups(scores))]
    for truth in dict.fromkeys(profile.truth for profile in models):
        rivals = [model for model in scores.plan.models if model.truth == truth]
        comparable = share_their_rows(scores.selection.included, rivals)
        found += _about([profile for profile in models if profile.truth == truth], tables, comparable)
    found += about_time(scores, models)
    if models and pooled:
        shown = "averages over groups" if asked.view.average else "scores of totals"
        message = f"The findings pool single rows, so their figures differ from the metrics, which are {shown}."
        found.append(Finding("pooled_rows", "The findings are about single rows", message, {}))
    if models and (cause := _without_histograms(scores)):
        message = f"{cause}, so the findings rest on sums alone, and say nothing of the error by size of truth."
        found.append(Finding("partial_view", "The findings rest on sums alone", message, {}))
    return sorted(found, key=lambda finding: (not finding.alarm, finding.kind == "recommendation"))


def _without_histograms(scores: Scores) -> str | None:
    if ALL_ROWS not in scores.state.tables:
        return "Some of the rows were accumulated without `explain`"
    if scores.selection.included.height < scores.state.table.height:
        return "The histograms and worst rows cover the whole state, and cannot be cut by `since`, `until` or `last`"
    return None


def _about(models: list[Profile], tables: list[Table], comparable: bool) -> list[Finding]:
    """The findings about one truth and the models that predict it."""
    # What is said of the truth is said once, of the first model that shows it.
    of_truth = {finding.kind: finding for model in reversed(models) for finding in about_truth(model)}
    found = []
    for model in models:
        found += [*about_errors(model), *about_segments(tables, model), *by_size(model)]
    found += of_truth.values()
    if not models[0].pooled:  # the best model on pooled rows need not be the best in the table
        found += rankings(models, "near_zero_truths" not in of_truth) if comparable else ssr_of_models(models)
    return [*found, recommendation(models[0], {finding.kind for finding in found})]

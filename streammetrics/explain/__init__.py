"""What a combination of metrics means for the data at hand."""

import numpy as np

from streammetrics.explain.advice import recommendation
from streammetrics.explain.comparisons import rankings, ssr_of_groups, ssr_of_models
from streammetrics.explain.errors import about_errors
from streammetrics.explain.finding import Finding
from streammetrics.explain.profile import Profile, profiles
from streammetrics.explain.segments import about_segments, groupings
from streammetrics.explain.truths import about_truth, by_size
from streammetrics.statistics.table import Table
from streammetrics.views.sheet import Sheet

__all__ = ["Finding", "findings"]


# An undefined value is NaN, which passes no threshold.
@np.errstate(all="ignore")
def findings(sheet: Sheet) -> list[Finding]:
    """About all the rows in view. Alarms come first, and the recommended metrics last."""
    pairs, tables, found = profiles(sheet), groupings(sheet), list(ssr_of_groups(sheet))
    for truth in dict.fromkeys(profile.truth for profile in pairs):
        found += _about([profile for profile in pairs if profile.truth == truth], tables)
    if pairs and len(sheet.selection.included.values) < len(sheet.state.table.values):
        message = (
            "The histograms and worst rows cover the whole state and cannot be cut by time, so with `since`, `until` "
            "or `last` the findings rest on sums alone, and say nothing of the error by size of truth."
        )
        found.append(Finding("partial_view", "Only part of the state is in view", message, {}))
    return sorted(found, key=lambda finding: (not finding.alarm, finding.kind == "recommendation"))


def _about(models: list[Profile], tables: list[Table]) -> list[Finding]:
    """The findings about one truth and the models that predict it."""
    # What is said of the truth is said once, of the first model that shows it.
    of_truth = {finding.kind: finding for model in reversed(models) for finding in about_truth(model)}
    found = []
    for model in models:
        found += [*about_errors(model), *about_segments(tables, model), *by_size(model)]
    found += [*of_truth.values(), *rankings(models, "near_zero_truths" not in of_truth), *ssr_of_models(models)]
    return [*found, recommendation(models[0], {finding.kind for finding in found})]

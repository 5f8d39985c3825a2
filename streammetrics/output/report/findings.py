"""Which findings go on the page. Each thing is said once."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from streammetrics.errors import listing
from streammetrics.explain import Finding

_MOST = 24  # alarms, and others


class Chosen(NamedTuple):
    alarms: list[Finding]
    context: list[Finding]
    left_out: int


def choose(findings: list[Finding], models: list[str]) -> Chosen:
    """Each kind of alarm, for the first model that raises it; and context for the first model and the truth."""
    absolute = [_segments_in(each) for each in findings if each.kind == "absolute_segments"]
    findings = [each for each in findings if each.kind != "percentage_segments" or _segments_in(each) not in absolute]
    places = {name: place for place, name in enumerate(models)}

    def place(finding: Finding) -> int:
        return places.get(finding.evidence.get("y_pred", ""), 0)

    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for each in sorted((each for each in findings if each.alarm), key=place):
        alike[each.title, each.evidence.get("y_true", "")].append(each)
    alarms = [_standing_for(own) for own in alike.values()][:_MOST]
    context = [each for each in findings if not each.alarm and place(each) == 0][:_MOST]
    return Chosen(alarms, context, len(findings) - len(alarms) - len(context))


def _standing_for(alike: list[Finding]) -> Finding:
    first, *others = alike
    if not others:
        return first
    models = listing([each.evidence["y_pred"] for each in others], 3)
    return replace(first, message=f"{first.message} There is such an alarm for {models} too.")


def _segments_in(finding: Finding) -> tuple[str, set[str]]:
    return finding.evidence["y_pred"], {str(segment["keys"]) for segment in finding.evidence["segments"]}

"""The catalogue as text: for `streammetrics metrics`, and for the manual."""

from streammetrics.metrics.catalogue import CATALOGUE, DEFAULTS
from streammetrics.metrics.definition import Definition
from streammetrics.metrics.differences import can_be_paired
from streammetrics.metrics.names import DIFF, definitions_named, difference_metric, metric, without_diff
from streammetrics.text import wrap


def facts(definition: Definition) -> dict[str, str]:
    calculation = metric(definition.example).calculation
    cases = [case.cause for case in calculation.undefined]
    described = {
        "Formula": definition.formula,
        "Unit": definition.unit,
        "Better": definition.better,
        "Undefined": f"when {'; or when '.join(cases)}" if cases else "only with no rows, or on overflow",
        "Interval": "yes" if calculation.ratio else "no",
        "Paired": metric(definition.example).name_with(DIFF) if can_be_paired(calculation) else "",
        "Advice": definition.advice,
    }
    if parameter := definition.parameter:
        described["Parameter"] = f"{parameter.symbol} is {parameter.rule}, as in {definition.example}"
    return {title: text for title, text in described.items() if text}


def _definitions(name: str) -> list[Definition]:
    own = without_diff(name)
    found = definitions_named(own)
    return found if own == name else [difference_metric(metric(each.example)).definition for each in found]


def describe(name: str) -> str:
    blocks = [
        "\n".join(
            [
                definition.name,
                *(wrap(f"  {title + ':':<11}{text}", indent=" " * 13) for title, text in facts(definition).items()),
            ]
        )
        for definition in _definitions(name)
    ]
    return "\n\n".join([*blocks, LEGEND])


def overview() -> str:
    lines = [wrap(f"{'*' if e.stem in DEFAULTS else ' '} {e.name:<20}{e.formula}", indent=" " * 22) for e in CATALOGUE]
    closing = wrap("* marks the defaults. 'streammetrics metrics NAME' says when to use or avoid one.")
    return "\n".join([*lines, "", LEGEND, closing])


LEGEND = wrap("y is the truth, p the prediction, e = p - y, b the baseline and w the weight; mean() is weighted.")

"""The catalogue as text: for `streammetrics metrics`, and for the manual."""

from streammetrics.metrics.catalogue import CATALOGUE, DEFAULTS, Entry, entries_named, metric
from streammetrics.text import wrap


def facts(entry: Entry) -> dict[str, str]:
    calculation = metric(entry.example).calculation
    cases = [case.cause for case in calculation.undefined]
    described = {
        "Formula": entry.formula,
        "Unit": entry.unit,
        "Better": entry.better,
        "Undefined": f"when {'; or when '.join(cases)}" if cases else "only with no rows, or on overflow",
        "Interval": "yes" if calculation.ratio else "no",
        "Advice": entry.advice,
    }
    if parameter := entry.parameter:
        described["Parameter"] = f"{parameter.symbol} is {parameter.rule}, as in {entry.example}"
    return described


def describe(name: str) -> str:
    blocks = [
        "\n".join(
            [entry.name, *(wrap(f"  {title + ':':<11}{text}", indent=" " * 13) for title, text in facts(entry).items())]
        )
        for entry in entries_named(name)
    ]
    return "\n\n".join([*blocks, LEGEND])


def overview() -> str:
    lines = [wrap(f"{'*' if e.stem in DEFAULTS else ' '} {e.name:<20}{e.formula}", indent=" " * 22) for e in CATALOGUE]
    closing = wrap("* marks the defaults. 'streammetrics metrics NAME' says when to use or avoid one.")
    return "\n".join([*lines, "", LEGEND, closing])


LEGEND = wrap("y is the truth, p the prediction, e = p - y, b the baseline and w the weight; mean() is weighted.")

"""Whether each model beats the baseline, in one sentence."""

from typing import Any

from streammetrics.text import printable
from streammetrics.views.sheet import Sheet
from streammetrics.views.wording import number, percent


def verdicts(sheet: Sheet) -> list[str]:
    """Judged by mean absolute error, over all the rows in view."""
    spec = sheet.state.spec
    if not spec.baseline:
        return []
    overall, sentences = sheet.overall(metrics=("mae_diff", "relative_mae")), []
    for i, row in enumerate(overall.frame.iter_rows(named=True)):
        baseline = spec.baseline[overall.outline.pairs[i] % len(spec.baseline)]
        doubts = [f" Take care: {cause}." for cause, rows in overall.doubts.get("mae_diff", {}).items() if rows[i]]
        verdict = _verdict(row, overall.outline.level)
        sentences.append(printable(f"{row['y_pred']} against {baseline}: {verdict}{''.join(doubts)}"))
    return sentences


def _verdict(row: dict[str, Any], level: float | None) -> str:
    difference, low, high = row["mae_diff"], row.get("mae_diff_low"), row.get("mae_diff_high")
    if difference is None:
        return "no row has both, so there is no verdict."
    share = "" if row["relative_mae"] is None else f" ({percent(abs(row['relative_mae'] - 1))})"
    size = f"{number(abs(difference), 4)}{share} {'higher' if difference > 0 else 'lower'}"
    effect = f"Its mae is {size if difference else 'the same'}"
    if level is None or low is None or high is None:
        word = "better" if difference < 0 else "worse" if difference > 0 else "no difference"
        advice = "" if level else " With `ci`, an interval shows whether that could be chance."
        return f"{word} on these rows. {effect}.{advice}"
    word = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
    return (
        f"{word}. {effect}; the {100 * level:g}% interval of the difference is {number(low, 4)} to {number(high, 4)}."
    )

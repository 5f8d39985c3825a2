"""Whether each model beats the baseline, in one sentence."""

from streammetrics.text import printable
from streammetrics.views.sheet import Sheet
from streammetrics.views.wording import number, percent


def verdicts(sheet: Sheet) -> list[str]:
    """Judged by mean absolute error, over all the rows in view."""
    spec, level = sheet.state.spec, sheet.outline.level
    if not spec.baseline:
        return []
    overall = sheet.overall(metrics=("mae_diff", "relative_mae"))
    shaky = any(note.startswith("Do not trust") and "mae_diff" in note for note in overall.notes)
    sentences = []
    for pair, row in zip(overall.outline.pairs, overall.frame.iter_rows(named=True), strict=True):
        subject = printable(f"{row['y_pred']} against {spec.baseline[pair % len(spec.baseline)]}")
        difference, low, high = row["mae_diff"], row.get("mae_diff_low"), row.get("mae_diff_high")
        if difference is None:
            sentences.append(f"{subject}: no row has both, so there is no verdict.")
            continue
        share = "" if row["relative_mae"] is None else f" ({percent(abs(row['relative_mae'] - 1))})"
        effect = f"Its mae is {number(abs(difference), 4)}{share} {'higher' if difference > 0 else 'lower'}"
        effect = effect if difference else "Its mae is the same"
        if level is None or low is None or high is None:
            word = "better" if difference < 0 else "worse" if difference > 0 else "no difference"
            caveat = (
                "With `ci`, an interval shows whether that could be chance."
                if level is None
                else "There is too little data for an interval."
            )
            sentences.append(f"{subject}: {word} on these rows. {effect}. {caveat}")
            continue
        word = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
        bounds = f"the {100 * level:g}% interval of the difference is {number(low, 4)} to {number(high, 4)}"
        sentences.append(
            f"{subject}: {word}. {effect}; {bounds}{', but see the notes on its trustworthiness' if shaky else ''}."
        )
    return sentences

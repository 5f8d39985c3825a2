"""The functions that cover most uses."""

from collections.abc import Mapping
from typing import Any, Unpack

from streammetrics.accumulator import Accumulator
from streammetrics.errors import InputError
from streammetrics.execution.arrays import options_for_arrays
from streammetrics.options import Reading, Spec, View
from streammetrics.options.declaring import deal
from streammetrics.state.state import State
from streammetrics.statistics import terms
from streammetrics.storage.whole_files import Location
from streammetrics.views.plan import Plan, check_slices_are_shown, pool_after_scan, showing_given_keys, with_keys_for
from streammetrics.views.reference import with_reference_opened
from streammetrics.views.scores import Scores
lazy from streammetrics.options.keywords import EvaluateOptions
lazy from streammetrics.result import Result
lazy from streammetrics.state.opening import open_state

# Files go under one name where no state outlives the scan, which spares them their fingerprints.
UNSAVED = "unsaved"


def evaluate(
    source: Any = None,
    *,
    y_true: Any = None,
    y_pred: Any = None,
    weight: Any = None,
    quantiles: Any = None,
    sd: Any = None,
    samples: Any = None,
    **options: Unpack[EvaluateOptions],
) -> Result:
    """Score a source in one pass.

    With a source, `y_true`, `y_pred`, `weight`, `quantiles`, `sd` and `samples` name its columns.
    Without one, they are arrays.
    """
    columns = {
        "y_true": y_true,
        "y_pred": y_pred,
        "weight": weight,
        "quantiles": quantiles,
        "sd": sd,
        "samples": samples,
    }
    accumulated, read, viewed = deal(options, Spec, Reading, View)
    pool_after_scan(accumulated, viewed)
    if source is None:
        read |= columns
        accumulated |= options_for_arrays(columns)
    else:
        accumulated |= columns
        read.setdefault("part", UNSAVED)
    view = with_reference_opened(View.of(viewed), read.get("storage_options"))
    view = showing_given_keys(view, accumulated)
    accumulator = Accumulator(**with_keys_for(view, accumulated))
    check_slices_are_shown(accumulated, view)
    if source is not None:
        Plan.of(accumulator.state(), view)  # refuses now what would fail after the scan
    state = accumulator.update(source, **read).state()
    require_scored_rows(state)
    return Result(Scores.of(state, view))


def load(path: Location, *, storage_options: Mapping[str, Any] | None = None) -> Accumulator:
    """Open a saved state, or what a monitor store holds now."""
    return Accumulator.from_state(open_state(path, storage_options))


def require_scored_rows(state: State) -> None:
    if state.table.rows_scored().any():
        return
    no_truth, no_prediction = (
        state.table.values(term.name).sum(axis=0).max() for term in (terms.missing_true, terms.missing_pred)
    )
    if no_truth + no_prediction:
        cause = f"{no_truth:,.0f} have no truth and {no_prediction:,.0f} no prediction"
    else:
        cause = "`where` leaves none" if any(state.provenance.filters) else "the input has none"
    raise InputError(" ".join([f"No row was scored: {cause}.", *state.provenance.notes]))

"""The two functions that cover most uses."""

from collections.abc import Mapping
from typing import Any, Unpack

from streammetrics.accumulator import Accumulator
from streammetrics.errors import InputError
from streammetrics.monitor.store import Store, is_store
from streammetrics.options import EvaluateOptions, Reading, Spec, View, split
from streammetrics.result import Result
from streammetrics.state import format as state_format
from streammetrics.state.format import State
from streammetrics.statistics import terms
from streammetrics.storage import remote, whole_files
from streammetrics.views.sheet import Outline

# Files go under one name where no state outlives the scan, which spares them their fingerprints.
UNSAVED = "unsaved"


def evaluate(
    source: Any = None,
    *,
    y_true: Any = None,
    y_pred: Any = None,
    weight: Any = None,
    **options: Unpack[EvaluateOptions],
) -> Result:
    """Score a source in one pass.

    With a source, `y_true`, `y_pred` and `weight` name its columns. Without one, they are arrays.
    """
    columns = {"y_true": y_true, "y_pred": y_pred, "weight": weight}
    accumulated, reading, view = split(options, Spec, Reading, View)
    accumulator = Accumulator(**accumulated, **({} if source is None else columns))
    Outline.of(accumulator.state().spec, View.of(view))
    if source is not None:
        reading.setdefault("part", UNSAVED)
    accumulator.update(source, **reading, **(columns if source is None else {}))
    require_scored_rows(accumulator.state(), reading.get("where"))
    return accumulator.finalize(**view)


def load(path: whole_files.Location, *, storage_options: Mapping[str, Any] | None = None) -> Accumulator:
    """Open a saved state, or what a monitor store holds now."""
    if not remote.is_url(str(path)) and is_store(path):
        with Store.reading(path) as store:
            return Accumulator.from_state(store.state())
    return Accumulator.from_state(state_format.decode(whole_files.read_bytes(path, storage_options), str(path)))


def require_scored_rows(held: State, where: str | None) -> None:
    if held.table.rows_scored().any():
        return
    no_truth, no_prediction = (
        held.table.statistic(term.name).sum(axis=0).max() for term in (terms.missing_true, terms.missing_pred)
    )
    if no_truth + no_prediction:
        cause = f"{no_truth:,.0f} have no truth and {no_prediction:,.0f} no prediction"
    else:
        cause = "`where` leaves none" if where else "the input has none"
    raise InputError(f"No row was scored: {cause}.")

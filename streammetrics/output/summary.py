"""What a state holds, for `streammetrics info`."""

from collections import Counter

from streammetrics.errors import counted, listing
from streammetrics.metrics.catalogue import CATALOGUE
from streammetrics.metrics.differences import can_be_paired
from streammetrics.metrics.names import difference_metric, metric
from streammetrics.metrics.plan import metrics_shown
from streammetrics.options.declaring import in_words
from streammetrics.state.state import State
from streammetrics.text import wrap
from streammetrics.views.grouping import as_times
from streammetrics.views.levels import with_whole_forecasts
from streammetrics.views.plan import can_give
from streammetrics.views.wording import key_value

_TITLES = 16  # columns


def summary(state: State, name: str, size: int | None) -> str:
    facts = {option: in_words(value) for option, value in state.spec.chosen_options().items()}
    state = with_whole_forecasts(state)
    spec, provenance = state.spec, state.provenance
    facts["sources"] = listing(provenance.sources)
    facts["filters"] = "; ".join(where or "none" for where in provenance.filters)
    kinds = Counter(part.kind for part in state.parts)
    facts["parts"] = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()) or "none"
    rows = state.table.rows_scored().sum(axis=0).max()
    facts["rows"] = f"{rows:,.0f} scored, in {counted(state.table.height, 'group')}"
    if spec.time and len(times := as_times(state.table.keys.get_column(spec.time)).drop_nulls()):
        facts["time range"] = f"buckets from {key_value(times.min())} to {key_value(times.max())}"
    facts["size"] = "" if size is None else counted(size, "byte")
    facts["can give"] = ", ".join(_on_offer(state))
    lines = [wrap(f"  {title:<{_TITLES}}{text}", indent=" " * (_TITLES + 2)) for title, text in facts.items() if text]
    return "\n".join([wrap(name), *lines])


def _on_offer(state: State) -> list[str]:
    """Where any parameter would do, as for a quantile, the catalogue's example stands for all."""
    metrics = [
        metric(name, state.spec)
        for name in (*metrics_shown(state.spec), *(definition.example for definition in CATALOGUE))
    ]
    metrics += [difference_metric(each) for each in metrics if can_be_paired(each.calculation)]
    return list(dict.fromkeys(each.name for each in metrics if can_give(state, each)))

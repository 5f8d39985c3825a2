"""The options that a store remembers, and how a later run's options meet them."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from streammetrics.errors import OptionError
from streammetrics.execution.scan import preparation_for
from streammetrics.metrics import catalogue
from streammetrics.metrics.plan import metrics_shown
from streammetrics.monitor.hashes import hashing_version
from streammetrics.options import Reading, Spec, View
from streammetrics.options.declaring import as_json, deal, in_words
from streammetrics.options.reading import Policies
from streammetrics.options.spec import CHOICE_OF_STATISTICS
from streammetrics.sources.listing import list_files
from streammetrics.sources.source import as_paths
from streammetrics.state.state import State, no_rows
from streammetrics.state.store import Store, is_store
from streammetrics.state.total import NO_ZONE
from streammetrics.storage import remote
from streammetrics.storage.whole_files import Location
from streammetrics.views.plan import Plan, check_key_names

# These change no number, and one of them may hold credentials.
_NOT_REMEMBERED = ("storage_options", "threads", "progress")
# These only say what to do with input that would otherwise be refused.
_MAY_CHANGE = ("bad_rows", "duplicate_labels")


@dataclass
class Settings:
    spec: Spec
    reading: Reading
    view: dict[str, Any]  # the options that ask for less than the store holds
    to_save: dict[str, Any]  # the store's settings that must change
    starts_afresh: bool = False

    def view_with(self, options: Mapping[str, Any]) -> dict[str, Any]:
        pooled = ("by", "every") if options.get("overall") else ()
        own = {name: value for name, value in self.view.items() if name not in pooled}
        return own | {name: value for name, value in options.items() if value is not None}

    def save(self, store: Store) -> None:
        if self.starts_afresh:
            store.clear()
        for name, value in self.to_save.items():
            store.set(name, value)


def settings_for(path: Location, options: Mapping[str, Any]) -> Settings:
    """Neither creates nor changes a store, and does not wait for a run."""
    if not is_store(path):
        return reconcile(None, options)
    with Store.reading(path) as store:
        return reconcile(store, options)


def reconcile(store: Store | None, options: Mapping[str, Any]) -> Settings:
    """Until a store holds rows its options can be corrected. After that it can gain metrics, or be viewed."""
    accumulated, read, answers = deal(options, Spec, Reading, Policies)
    view: dict[str, Any] = {}
    given_spec, (given_reading, passing) = _as_json(Spec.checked(accumulated)), _reading_options(read)
    saved = store.database.settings() if store else {}
    kept_spec, kept_reading = saved.get("accumulated", {}), saved.get("read", {})
    to_save, holds_rows = Policies.checked(answers), bool(store and store.holds_rows())

    if holds_rows:
        if "input_tz" in given_reading.keys() - kept_reading.keys() and saved.get("zone") == NO_ZONE:
            view["input_tz"] = given_reading.pop("input_tz")
        kept = Spec.of(kept_spec)
        if "loss" in given_spec:  # a new name is one more metric
            given_spec["loss"] = as_json(tuple((dict(kept.loss) | dict(given_spec["loss"])).items()))
        view |= _narrower(kept, given_spec)
        own = {name: value for name, value in given_spec.items() if name not in view or name in CHOICE_OF_STATISTICS}
        asked = Spec.of(kept_spec | own)
        without_new_losses = replace(asked, loss=asked.loss[: len(kept.loss)])
        _refuse_conflicts(without_new_losses.conflicts(kept), Reading.of(kept_reading), given_reading)
        if (spec := _widened(kept, asked)) != kept:
            to_save["accumulated"] = spec.as_options()
        if spec.metrics != kept.metrics:
            shown = saved.get("shown") or metrics_shown(kept)
            to_save["shown"] = list(dict.fromkeys([*shown, *asked.metrics]))
    else:
        spec = Spec.of(kept_spec | given_spec)
        to_save |= {"accumulated": spec.as_options(), "shown": None}
    to_save["read"] = kept_reading | given_reading
    reading = Reading.of(to_save["read"] | passing)
    if reading.positional:
        raise OptionError("A monitor's files come and go, so `positional` has no order to follow. Match with `on`.")
    check_key_names(spec)
    preparation_for(spec, reading)  # refuses what makes no sense

    to_save = {name: value for name, value in to_save.items() if value != saved.get(name)}
    starts_afresh = not holds_rows and ("accumulated" in to_save or "read" in to_save)
    return Settings(spec, reading, view, to_save, starts_afresh)


def recipe_of(store: Store, reading: Reading) -> str:
    """A digest of all that a state depends on, but for its own rows and their labels."""
    # Options at their defaults are left out, so that a release that adds one outdates nothing.
    defaults, paths = Spec().as_options(), _path_options()
    accumulated = {name: value for name, value in store.spec.as_options().items() if value != defaults[name]}
    read = {
        name: value
        for name, value in store.setting("read", {}).items()
        if name not in (*paths, "bad_rows") and value != getattr(Reading(), name)
    }
    consulted = [
        (file.location, file.size, file.modified, file.deleted and file.deleted.digest)
        for name in paths
        if name != "labels" and getattr(reading, name)
        for file in list_files(getattr(reading, name), reading, [])
    ]
    facts = json.dumps([accumulated, read, consulted, hashing_version()], sort_keys=True)
    return hashlib.blake2b(facts.encode(), digest_size=6).hexdigest()


def remembered_paths(reading: Reading) -> list[str]:
    return [path for name in _path_options() for path in getattr(reading, name) or ()]


def _path_options() -> list[str]:
    return [name for name, option in Reading.declared().items() if option.path]


def _reading_options(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those to remember, and those for this time only."""
    read = Reading.checked(given)
    passing = {name: read.pop(name) for name in _NOT_REMEMBERED if name in read}
    if "part" in read or "executor" in read:
        raise OptionError(
            "A monitor reads files itself and knows each by its content, so it takes no `part` or `executor`."
        )
    for name in read.keys() & _path_options():
        if (paths := as_paths(read[name])) is None or "-" in paths:
            raise OptionError(f"A monitor's `{name}` must be paths, since later runs read them again.")
        for url in filter(remote.is_url, paths):
            remote.connect(url, passing.get("storage_options"))  # refuses one that holds credentials
        read[name] = [path if remote.is_url(path) else os.path.abspath(os.path.expanduser(path)) for path in paths]
    return _as_json(read), passing


def _as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_json(value) for name, value in options.items()}


def _narrower(kept: Spec, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that differ from the store's, and that a view of it can give."""
    view = {}
    for name in given.keys() & View.declared():
        if name in CHOICE_OF_STATISTICS:
            view[name] = given[name]
        elif given[name] != as_json(getattr(kept, name)):
            with contextlib.suppress(OptionError):
                Plan.of(State.empty(kept), View.of({name: given[name]}))
                view[name] = given[name]
    return view


def _widened(kept: Spec, asked: Spec) -> Spec:
    """What keeps the statistics of both. It is `kept` itself if that has them all."""
    choices = {name: getattr(asked, name) or getattr(kept, name) for name in CHOICE_OF_STATISTICS}
    for name, value in choices.items():
        if isinstance(value, tuple):
            choices[name] = tuple(dict.fromkeys([*getattr(kept, name), *value]))
    choices |= {"ci": kept.ci or asked.ci, "metrics": kept.metrics, "loss": asked.loss}
    both = replace(kept, **choices)
    if asked.metrics and not _statistics(replace(both, metrics=asked.metrics)) <= _statistics(both):
        both = replace(both, metrics=tuple(dict.fromkeys([*(kept.metrics or _kept_by_default(kept)), *asked.metrics])))
    return both


def _kept_by_default(spec: Spec) -> tuple[str, ...]:
    against_baseline = catalogue.ALSO_AGAINST_BASELINE if spec.baseline else ()
    return metrics_shown(spec) + catalogue.ALSO_IN_DEFAULT_STATE + against_baseline


def _statistics(spec: Spec) -> set[tuple[str, str]]:
    return {(grouping, name) for grouping, table in no_rows(spec).items() for name in table.statistics}


def _refuse_conflicts(conflicts: list[str], before: Reading, given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        # Labels and history may move: rows that are scored stay scored.
        may_change = name in _MAY_CHANGE or (name in _path_options() and getattr(before, name))
        if value != as_json(getattr(before, name)) and not may_change:
            conflicts.append(f"`{name}` ({in_words(value)} against {in_words(getattr(before, name))})")
    if conflicts:
        raise OptionError(
            f"These options conflict with the store's: {'; '.join(conflicts)}. Leave them out, or start a new store."
        )

"""The options that a store remembers, and how a later run's options meet them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streammetrics.errors import OptionError
from streammetrics.execution.scan import preparation_for
from streammetrics.options import Reading, Spec
from streammetrics.options.declaring import as_json, deal, in_words
from streammetrics.options.reading import Policies
from streammetrics.options.spec import CHOICE_OF_STATISTICS
from streammetrics.sources.source import as_paths
from streammetrics.state.store import Store
from streammetrics.storage import remote

# These change no number, and one of them may hold credentials.
_NOT_REMEMBERED = ("storage_options", "threads", "progress")


def reconcile(store: Store, options: Mapping[str, Any]) -> tuple[Spec, Reading]:
    """Until a store holds rows its options can be corrected. After that, only its policies can."""
    accumulated, read, answers = deal(options, Spec, Reading, Policies)
    accumulated, read, policies = Spec.checked(accumulated), Reading.checked(read), Policies.checked(answers)
    passing = {name: read.pop(name) for name in _NOT_REMEMBERED if name in read}
    if "part" in read or "executor" in read:
        raise OptionError(
            "A monitor reads files itself and knows each by its content, so it takes no `part` or `executor`."
        )
    if "labels" in read:
        if (paths := as_paths(read["labels"])) is None:
            raise OptionError("A monitor's `labels` must be paths, since later runs read them again.")
        for url in filter(remote.is_url, paths):
            remote.connect(url, passing.get("storage_options"))  # refuses one that holds credentials
        read["labels"] = [path if remote.is_url(path) else os.path.abspath(os.path.expanduser(path)) for path in paths]

    kept_spec, kept_reading = store.setting("accumulated", {}), store.setting("read", {})
    given_spec, given_reading = (
        {name: as_json(value) for name, value in given.items()} for given in (accumulated, read)
    )
    spec, reading = Spec.of(kept_spec | given_spec), Reading.of(kept_reading | given_reading | passing)
    if not store.is_empty:
        before = Reading.of(kept_reading)
        conflicts = spec.conflicts(store.spec) + _other_statistics(spec, store.spec)
        conflicts += [
            f"`{name}` ({in_words(value)} against {in_words(getattr(before, name))})"
            for name, value in given_reading.items()
            # Labels may move: rows that are scored stay scored.
            if value != as_json(getattr(before, name)) and not (name == "labels" and before.on)
        ]
        if conflicts:
            raise OptionError(
                f"These options conflict with the store's: {'; '.join(conflicts)}. "
                "Leave them out, or start a new store."
            )
    preparation_for(spec, reading)  # refuses what makes no sense
    store.set("accumulated", spec.as_options())
    store.set("read", kept_reading | given_reading)
    for name, value in policies.items():
        store.set(name, value)
    return spec, reading


def _other_statistics(spec: Spec, kept: Spec) -> list[str]:
    spec, kept = (replace(each, metrics=tuple(sorted(each.metrics))) for each in (spec, kept))
    return [
        f"`{name}` ({in_words(getattr(spec, name))} against {in_words(getattr(kept, name))})"
        for name in CHOICE_OF_STATISTICS
        if getattr(spec, name) != getattr(kept, name)
    ]

"""The options that a store remembers, and how a later run's options meet them."""

import os
from collections.abc import Mapping
from typing import Any

from streammetrics.errors import OptionError
from streammetrics.execution.scan import preparation_for
from streammetrics.monitor.store import Store
from streammetrics.options import Reading, Spec, clean, option_names, plain, split
from streammetrics.sources.source import as_paths
from streammetrics.storage import remote

POLICIES = ("on_removed", "on_rewritten")
# These change no number, and one of them may hold credentials.
_NOT_REMEMBERED = ("storage_options", "threads", "progress")


def settle(store: Store, options: Mapping[str, Any]) -> tuple[Spec, Reading]:
    """Until a store holds rows its options can be corrected. After that, only its policies can."""
    policies = clean({name: options.get(name) for name in POLICIES}, POLICIES)
    accumulated, read = split({name: value for name, value in options.items() if name not in POLICIES}, Spec, Reading)
    accumulated, read = clean(accumulated, option_names(Spec)), clean(read, option_names(Reading))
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
    given_spec, given_reading = ({name: plain(value) for name, value in given.items()} for given in (accumulated, read))
    spec, reading = Spec.of(kept_spec | given_spec), Reading.of(kept_reading | given_reading | passing)
    if not store.is_empty:
        before = Reading.of(kept_reading)
        conflicts = spec.differences(store.spec) + [
            f"`{name}` ({value!r} against {plain(getattr(before, name))!r})"
            for name, value in given_reading.items()
            # Labels may move: rows that are scored stay scored.
            if value != plain(getattr(before, name)) and not (name == "labels" and before.on)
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

"""The monitor command."""

import contextlib
import itertools
import signal
import sys
import time
from dataclasses import replace
from typing import Any

from streammetrics.cli.messages import say
from streammetrics.cli.options import Output, Pooling, Watching
from streammetrics.cli.presenting import Presenter, check_destinations
from streammetrics.errors import BusyError, OptionError
from streammetrics.monitor.monitor import Monitor
from streammetrics.monitor.settings import remembered_paths, settings_for
from streammetrics.options import Reading, Spec, View
from streammetrics.options.declaring import deal
from streammetrics.options.reading import Policies
from streammetrics.sources.listing import list_files, would_match
from streammetrics.state.state import Provenance, State
from streammetrics.state.store import Store, is_store
from streammetrics.storage import remote
from streammetrics.views.plan import pool_after_scan, showing_given_keys, with_keys_for

_QUESTIONS = {
    "on_removed": "when a file goes away, until you have said `on_removed` keep|drop",
    "on_rewritten": "when a file is rewritten, until you have said `on_rewritten` replace|add",
}


def monitor(options: dict[str, Any]) -> int:
    paths = options.pop("sources")
    options.setdefault("progress", sys.stderr.isatty())
    watched, policies, accumulated, read, viewed, pooled, shown = deal(
        options, Watching, Policies, Spec, Reading, View, Pooling, Output
    )
    watching, credentials = Watching.of(watched), Reading.checked(read).get("storage_options")
    path = watching.store
    if not path or remote.is_url(path):
        raise OptionError("--store must name a local file.")
    pool_after_scan(accumulated, viewed)
    as_given = accumulated
    if "by" in accumulated or not is_store(path):
        accumulated = with_keys_for(View.of(viewed), accumulated)
    settings = settings_for(path, accumulated | read | policies)
    if "by" in settings.view:  # without the keys that the view only needs
        settings.view["by"] = None if pooled.get("no_by") else as_given["by"]
    presenter = Presenter(settings.view_with(viewed), pooled, shown, credentials)
    presenter.view = showing_given_keys(presenter.view, as_given)
    presenter.prepare(State.empty(settings.spec))
    _check_destinations(path, presenter, [*paths, *remembered_paths(settings.reading)], credentials)
    watcher = Monitor(path, **accumulated, **read, **policies)
    if watcher.created and (open_questions := [text for name, text in _QUESTIONS.items() if not policies.get(name)]):
        say(f"Created {path}. A run will stop {', and '.join(open_questions)}.")

    def poll(quiet: bool) -> int:
        run = watcher.run(paths)
        is_news = run.added or run.replaced or run.removed or run.problems
        if quiet and not (presenter.output or presenter.checks or is_news):
            return 0
        for problem in run.problems:
            say(f"Left out until the next run: {problem}")
        say(str(run))
        with Store.reading(path) as store:
            state, succeeded = store.state(with_parts=False), store.setting("succeeded", 0.0)
        state = replace(state, provenance=state.provenance + Provenance(notes=tuple(run.notes)))
        status = presenter.present(state, succeeded, path)
        return 2 if run.problems else status

    if watching.watch is None:
        return poll(quiet=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):  # the step under way rolls back
        for polls in itertools.count():
            try:
                poll(quiet=polls > 0)
            except BusyError as error:
                say(str(error))
            time.sleep(watching.watch)
    return 0


def _check_destinations(store: str, presenter: Presenter, inputs: list[str], credentials: remote.Options) -> None:
    output, locations = presenter.output, presenter.inputs
    if output and would_match(inputs, output):
        raise OptionError(f"--output {output} lies among the sources, and would be read. Put it elsewhere.")
    if output:
        files = list_files(inputs, Reading(storage_options=credentials), [], may_be_empty=True)
        locations = [*locations, *(file.location for file in files)]
    check_destinations([None if is_store(store) else store, output], locations, credentials)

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
from streammetrics.options import Reading, Spec, View
from streammetrics.options.declaring import deal
from streammetrics.options.reading import Policies
from streammetrics.sources.listing import list_files, would_match
from streammetrics.state.state import Provenance, State
from streammetrics.state.store import Store, is_store
from streammetrics.storage import remote
from streammetrics.views.plan import with_keys_for


def monitor(options: dict[str, Any]) -> int:
    paths = options.pop("sources")
    options.setdefault("progress", sys.stderr.isatty())
    watched, policies, accumulated, read, viewed, pooled, shown = deal(
        options, Watching, Policies, Spec, Reading, View, Pooling, Output
    )
    watching, credentials = Watching.of(watched), Reading.checked(read).get("storage_options")
    path, presenter = watching.store, Presenter(viewed, pooled, shown, credentials)
    if not path or remote.is_url(path):
        raise OptionError("--store must name a local file.")
    if not is_store(path) or "by" in accumulated:
        accumulated = with_keys_for(presenter.view, accumulated)
    if not is_store(path):
        presenter.prepare(State.empty(Spec.of(accumulated)))
    check_destinations([None if is_store(path) else path, presenter.output], presenter.inputs, credentials)
    if presenter.output and would_match(paths, presenter.output):
        raise OptionError(f"--output {presenter.output} lies among the sources, and would be read. Put it elsewhere.")
    watcher = Monitor(path, **accumulated, **read, **policies)
    with Store.reading(path) as store:
        presenter.prepare(State.empty(store.spec))
        labels = store.setting("read").get("labels", [])
    if presenter.output:
        inputs = list_files([*paths, *labels], Reading(storage_options=credentials), [], may_be_empty=True)
        check_destinations([presenter.output], [file.location for file in inputs], credentials)
    if watcher.created:
        say(
            f"Created {path}. If a file later goes away or changes, the run will stop until you have said "
            "`on_removed` keep|drop or `on_rewritten` replace|add."
        )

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
        status = presenter.present(state, succeeded)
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

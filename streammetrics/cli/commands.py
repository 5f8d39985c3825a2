"""What each command does. Each takes the options that were given, and returns the exit status."""

import contextlib
import itertools
import signal
import sys
import time
from dataclasses import replace
from typing import Any

from streammetrics.accumulator import Accumulator
from streammetrics.api import UNSAVED, load, require_scored_rows
from streammetrics.cli.messages import say
from streammetrics.cli.presenting import Presenter, check_destinations
from streammetrics.errors import BusyError, OptionError, StateError, StreamMetricsError, counted
from streammetrics.execution import engines
from streammetrics.monitor.monitor import Monitor
from streammetrics.monitor.settings import POLICIES
from streammetrics.monitor.store import Store, is_store
from streammetrics.options import Reading, Spec, View, split
from streammetrics.sources.files import list_files, would_match
from streammetrics.sources.source import Source
from streammetrics.storage import remote

Options = dict[str, Any]


def evaluate(options: Options) -> int:
    paths, save, address = options.pop("sources"), options.pop("save", None), options.pop("dask", None)
    credentials = _credentials(options)
    accumulated, read, viewed, shown = split(
        {"progress": sys.stderr.isatty(), **options}, Spec, Reading, View, Presenter
    )
    presenter, view, reading = Presenter(**shown), View.of(viewed), Reading.of(read)
    if presenter.chosen_format == "html":
        accumulated["explain"] = True
    presenter.prepare(Spec.of(accumulated), view)
    if save == "-":
        raise OptionError("--save needs a file or URL.")
    source = Source.of(paths, reading)
    labels = Source.of(reading.labels, reading) if reading.joins else Source()
    check_destinations([save, presenter.output], (file.location for file in source.files + labels.files), credentials)

    accumulator = Accumulator(**accumulated)
    if not save:
        read.setdefault("part", UNSAVED)
    with engines.dask_client(address) if address else contextlib.nullcontext() as read["executor"]:
        accumulator.update(source, **read)
    if save:
        accumulator.save(save, storage_options=credentials)
    else:
        require_scored_rows(accumulator.state(), reading.where)
    return presenter.present(accumulator.state(), view, credentials)


def merge(options: Options) -> int:
    credentials, output = _credentials(options), options.pop("output")
    if output == "-":
        raise OptionError("--output needs a file or URL.")
    merged = _merged(options, output)[0]
    merged.save(output, storage_options=credentials)
    say(f"Saved {counted(len(merged.parts), 'part')} to {output}.")
    return 0


def show(options: Options) -> int:
    credentials = _credentials(options)
    merged, succeeded = _merged(options, options.get("output"))
    viewed, shown = split(options, View, Presenter)
    return Presenter(**shown).present(merged.state(), View.of(viewed), credentials, succeeded)


def monitor(options: Options) -> int:
    paths, path, pause = options.pop("sources"), options.pop("store"), options.pop("watch", None)
    credentials = _credentials(options)
    policies = {name: options.pop(name) for name in POLICIES if name in options}
    accumulated, read, viewed, shown = split(
        {"progress": sys.stderr.isatty(), **options}, Spec, Reading, View, Presenter
    )
    presenter, view = Presenter(**shown), View.of(viewed)
    if remote.is_url(path):
        raise OptionError("--store must be a local file.")
    if not is_store(path):
        presenter.prepare(Spec.of(accumulated), view)
    check_destinations([None if is_store(path) else path, presenter.output], (), credentials)
    if presenter.output and would_match(paths, presenter.output):
        raise OptionError(f"--output {presenter.output} lies among the sources, and would be read. Put it elsewhere.")
    watcher = Monitor(path, **accumulated, **read, **policies)
    with Store.reading(path) as store:
        presenter.prepare(store.spec, view)
        labels = store.setting("read").get("labels", [])
    if presenter.output:
        inputs = list_files([*paths, *labels], Reading(storage_options=credentials), [], may_be_empty=True)
        check_destinations([presenter.output], (file.location for file in inputs), credentials)
    if watcher.created:
        say(
            f"Created {path}. If a file later goes away or changes, the run will stop until you have said "
            "`on_removed` keep|drop or `on_rewritten` replace|add."
        )

    def poll(quiet: bool) -> int:
        run = watcher.run(paths)
        if quiet and not (
            presenter.output or presenter.check or run.added or run.replaced or run.removed or run.problems
        ):
            return 0
        for problem in run.problems:
            say(f"Left out until the next run: {problem}")
        say(str(run))
        with Store.reading(path) as store:
            state, succeeded = store.state(with_parts=False), store.setting("succeeded", 0.0)
        status = presenter.present(replace(state, notes=tuple(run.notes)), view, credentials, succeeded)
        return 2 if run.problems else status

    if pause is None:
        return poll(quiet=False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):  # the step under way rolls back
        for polls in itertools.count():
            try:
                poll(quiet=polls > 0)
            except BusyError as error:
                say(str(error))
            time.sleep(pause)
    return 0


def _credentials(options: Options) -> remote.Options:
    """Turn the KEY=VALUE pairs into a dict, in place."""
    if not all("=" in pair for pair in options.get("storage_options", ())):
        raise OptionError("`storage_options` takes KEY=VALUE.")
    options["storage_options"] = dict(pair.split("=", 1) for pair in options.get("storage_options", ())) or None
    credentials: remote.Options = options["storage_options"]
    return credentials


def _merged(options: Options, output: str | None) -> tuple[Accumulator, float | None]:
    """The states as one, and the oldest last success of any stores among them. Removes its own options."""
    credentials, expected = options.pop("storage_options"), options.pop("expect_parts", None)
    skip_duplicates = options.pop("skip_duplicates", False)
    # Any extension will do for a state, and one that is named twice is a duplicate.
    reading = Reading(storage_options=credentials, input_format="arrow")
    files = [file for path in options.pop("states") for file in list_files([path], reading, [])]
    check_destinations([output], (file.location for file in files), credentials)
    merged, successes = None, []
    for file in files:
        state = load(file.name, storage_options=credentials)
        try:
            merged = merged.merge(state, skip_duplicates=skip_duplicates) if merged else state
        except StreamMetricsError as error:
            raise StateError(f"{file.name}: {error}") from None
        if not file.filesystem and is_store(file.name):
            with Store.reading(file.name) as store:
                successes.append(store.setting("succeeded", 0.0))
    assert merged
    if expected is not None and len(merged.parts) != expected:
        raise StateError(f"The states hold {counted(len(merged.parts), 'part')}, but --expect-parts is {expected:,}.")
    return merged, min(successes, default=None)

"""The commands that work on saved states: merge, show and info."""

from dataclasses import replace
from typing import Any

import click

from streammetrics.accumulator import Accumulator
from streammetrics.api import load
from streammetrics.cli.messages import say
from streammetrics.cli.options import Destination, Merging, Output, Pooling
from streammetrics.cli.presenting import Presenter, check_destinations
from streammetrics.errors import OptionError, StateError, StreamMetricsError, counted
from streammetrics.options import Reading, View
from streammetrics.options.declaring import deal
from streammetrics.output.summary import summary
from streammetrics.sources.files import File
from streammetrics.sources.listing import list_files
from streammetrics.state.opening import open_state
from streammetrics.state.state import Provenance
from streammetrics.state.store import Store, is_store
from streammetrics.storage import remote


def merge(options: dict[str, Any]) -> int:
    files, credentials = _listed(options)
    destination, merging = deal(options, Destination, Merging)
    output = Destination.of(destination).output
    if output in (None, "-"):
        raise OptionError("--output needs a file or URL, for the merged state.")
    check_destinations([output], [file.location for file in files], credentials)
    merged = _merged(files, Merging.of(merging), credentials)
    merged.save(output, storage_options=credentials)
    say(f"Saved {counted(len(merged.parts), 'part')} to {output}.")
    return 0


def show(options: dict[str, Any]) -> int:
    files, credentials = _listed(options)
    viewed, pooled, merging, shown = deal(options, View, Pooling, Merging, Output)
    presenter = Presenter(viewed, pooled, shown, credentials)
    check_destinations([presenter.output], [*(file.location for file in files), *presenter.inputs], credentials)
    state = _merged(files, Merging.of(merging), credentials).state()
    if len(files) > 1:
        note = f"Merged {len(files):,} states into one. To compare a state with another instead, use `reference`."
        state = replace(state, provenance=state.provenance + Provenance(notes=(note,)))
    succeeded = _oldest_success(files)
    is_one_store = len(files) == 1 and succeeded is not None
    return presenter.present(state, succeeded, files[0].name if is_one_store else None)


def info(options: dict[str, Any]) -> int:
    files, credentials = _listed(options)
    click.echo("\n\n".join(summary(open_state(file.name, credentials), file.name, file.size) for file in files))
    return 0


def _listed(options: dict[str, Any]) -> tuple[list[File], remote.Options]:
    """Any extension will do for a state, and one that is named twice is a duplicate. Removes its own options."""
    reading = Reading.of({"storage_options": options.pop("storage_options", None), "input_format": "arrow"})
    files = [*list_files([path], reading, []) for path in options.pop("sources")]
    return files, reading.storage_options


def _merged(files: list[File], merging: Merging, credentials: remote.Options) -> Accumulator:
    merged = load(files[0].name, storage_options=credentials)
    for file in files[1:]:
        state = load(file.name, storage_options=credentials)
        try:
            merged.merge(state, skip_duplicates=merging.skip_duplicates)
        except StreamMetricsError as error:
            raise StateError(f"{file.name}: {error}") from None
    if merging.expect_parts not in (None, len(merged.parts)):
        raise StateError(
            f"The states hold {counted(len(merged.parts), 'part')}, but --expect-parts is {merging.expect_parts:,}."
        )
    return merged


def _oldest_success(files: list[File]) -> float | None:
    """Of the stores among these files."""
    successes = []
    for file in files:
        if not file.filesystem and is_store(file.name):
            with Store.reading(file.name) as store:
                successes.append(store.setting("succeeded", 0.0))
    return min(successes, default=None)

"""The evaluate command. Like the others, it takes the options that were given and returns the exit status."""

import contextlib
import sys
from typing import Any

from streammetrics.accumulator import Accumulator
from streammetrics.api import UNSAVED, require_scored_rows
from streammetrics.cli.options import Output, Pooling, Saving
from streammetrics.cli.presenting import Presenter, check_destinations
from streammetrics.errors import OptionError
from streammetrics.execution.engines import dask_client
from streammetrics.options import Reading, Spec, View
from streammetrics.options.declaring import deal
from streammetrics.sources.source import Source
from streammetrics.views.plan import check_slices_are_shown, pool_after_scan, showing_given_keys, with_keys_for


def evaluate(options: dict[str, Any]) -> int:
    paths = options.pop("sources")
    options.setdefault("progress", sys.stderr.isatty())
    accumulated, read, viewed, pooled, saved, shown = deal(options, Spec, Reading, View, Pooling, Saving, Output)
    pool_after_scan(accumulated, viewed)
    reading, save = Reading.of(read), Saving.of(saved).save
    presenter = Presenter(viewed, pooled, shown, reading.storage_options)
    if presenter.format == "html":
        accumulated["explain"] = True
    presenter.view = showing_given_keys(presenter.view, accumulated)
    accumulator = Accumulator(**with_keys_for(presenter.view, accumulated))
    presenter.prepare(accumulator.state())
    if not save:
        check_slices_are_shown(accumulated, presenter.view)
    if save == "-":
        raise OptionError("--save needs a file or URL.")
    source = Source.of(paths, reading)
    others = [Source.of(given, reading) for given in (reading.labels, reading.history) if given is not None]
    inputs = [*(file.location for each in (source, *others) for file in each.files), *presenter.inputs]
    check_destinations([save, presenter.output], inputs, reading.storage_options)

    if not save:
        read.setdefault("part", UNSAVED)
    with dask_client(reading.executor) if reading.executor else contextlib.nullcontext() as executor:
        read["executor"] = executor
        accumulator.update(source, **read)
    if save:
        accumulator.save(save, storage_options=reading.storage_options)
    else:
        require_scored_rows(accumulator.state())
    return presenter.present(accumulator.state())

"""From a state to what the user sees: checks, a format, a destination and an exit status."""

import importlib
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from streammetrics.cli.messages import as_flags, say
from streammetrics.cli.options import Output, Pooling
from streammetrics.errors import OptionError, StreamMetricsError, reason
from streammetrics.options import View
from streammetrics.output import data, tables
from streammetrics.output.document import Document
from streammetrics.state.state import State
from streammetrics.storage import remote, whole_files
from streammetrics.views.checks import Check
from streammetrics.views.gates import run_checks
from streammetrics.views.plan import Plan
from streammetrics.views.reference import with_reference_opened
from streammetrics.views.scores import Scores
lazy from streammetrics.output.prometheus import as_prometheus
lazy from streammetrics.output.report import as_html
lazy from streammetrics.state.store import is_store

_EXTENSIONS = {
    ".txt": "table",
    ".json": "json",
    ".csv": "csv",
    ".md": "markdown",
    ".markdown": "markdown",
    ".parquet": "parquet",
    ".prom": "prometheus",
    ".html": "html",
    ".htm": "html",
}
_WITHOUT_SLICES = ("csv", "parquet", "prometheus")


class Presenter:
    def __init__(
        self,
        viewed: Mapping[str, Any],
        pooled: Mapping[str, Any],
        shown: Mapping[str, Any],
        credentials: remote.Options,
    ) -> None:
        view, output = View.of(viewed), Output.of(shown)
        if Pooling.of(pooled).no_by:
            if view.by:
                raise OptionError("`by` keeps some keys, and `no_by` none. Give one.")
            view = replace(view, by=())
        self.inputs = [_location(view.reference)] if isinstance(view.reference, str) else []
        self.view = with_reference_opened(view, credentials)
        self.output = None if output.output == "-" else output.output
        self.format, self.checks = output.format or _format_of(self.output), output.check
        self._credentials = credentials

    def prepare(self, state: State) -> list[Check]:
        """Refuse now whatever would fail after the scan."""
        Plan.of(state, self.view)
        if self.format == "parquet" and not self.output and sys.stdout.isatty():
            raise OptionError("Parquet is not for a terminal. Pass --output FILE.")
        if self.format == "html":
            importlib.import_module("streammetrics.output.report")  # says what to install, if need be
        return [Check.parse(text, state, self.view) for text in self.checks]

    def present(self, state: State, succeeded: float | None = None, store: str | None = None) -> int:
        checks, scores = self.prepare(state), Scores.of(state, self.view)
        monitor = Path(store or self.output or Document.monitor).stem
        document = Document(scores, run_checks(checks, scores), monitor=monitor, respell=as_flags)
        content = self._render(document if succeeded is None else replace(document, succeeded=succeeded))
        self._write(f"{content}\n".encode() if isinstance(content, str) else content)
        for note in document.notes:
            say(f"Note: {note}")
        if self.format in _WITHOUT_SLICES and document.slices:
            say(f"Note: {self.format} has no place for slices. For them, use --format table, json, markdown or html.")
        for outcome in document.checks:
            say(outcome.message)
        return 0 if all(document.checks) else 1

    def _write(self, content: bytes) -> None:
        if self.output:
            whole_files.write_bytes(self.output, content, self._credentials)
            return
        if self.format == "table":
            content = content.decode().encode(sys.stdout.encoding, "backslashreplace")
        try:
            click.echo(content, nl=False)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise StreamMetricsError(f"Standard output cannot be written: {reason(error)}.") from None

    def _render(self, document: Document) -> str | bytes:
        match self.format:
            case "table" if sys.stdout.isatty() and not self.output:
                return tables.as_text(document, shutil.get_terminal_size().columns, self.view.limit or tables.HEAD_ROWS)
            case "table":
                return tables.as_text(document)
            case "markdown":
                return tables.as_markdown(document)
            case "prometheus":
                return as_prometheus(document)
            case "html":
                return as_html(document)
            case "json":
                return data.as_json(document)
            case "csv":
                return data.as_csv(document)
            case _:
                return data.as_parquet(document)


def _format_of(output: str | None) -> str:
    extension = Path(output or "result.txt").suffix.lower()
    if extension not in _EXTENSIONS:
        raise OptionError(
            f"--output {output} does not end in one of {', '.join(_EXTENSIONS)}. Pass --format, or --save for a state."
        )
    return _EXTENSIONS[extension]


def _location(path: str) -> str:
    return path if remote.is_url(path) else os.path.realpath(os.path.expanduser(path))


def check_destinations(
    destinations: Iterable[str | None], inputs: Iterable[str], storage_options: remote.Options
) -> None:
    """Each must be writable, and neither an input (given by its resolved location) nor another output."""
    taken = set(inputs)
    for path in destinations:
        if path is None or path == "-":
            continue
        location = _location(path)
        if remote.is_url(path):
            remote.connect(path, storage_options)
        else:
            folder = os.path.dirname(location)
            if os.path.isdir(location):
                raise OptionError(f"{path} is a folder. Name a file to write.")
            is_device_or_pipe = os.path.exists(path) and not os.path.isfile(path)
            if not os.access(path if is_device_or_pipe else folder, os.W_OK):
                raise OptionError(
                    f"{path} cannot be written: "
                    f"{folder} {'is read-only' if os.path.isdir(folder) else 'does not exist'}."
                )
        if location in taken or is_store(location):
            raise OptionError(
                f"{path} is an input, a monitor store or another output, and would be overwritten. Choose another name."
            )
        taken.add(location)

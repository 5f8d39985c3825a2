"""From a state to what the user sees: checks, a format, a destination and an exit status."""

import importlib
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from streammetrics.cli.messages import as_flags, say
from streammetrics.errors import OptionError, suggestion
from streammetrics.monitor.store import is_store
from streammetrics.options import Spec, View
from streammetrics.output import data, tables
from streammetrics.output.document import Document
from streammetrics.state.format import State
from streammetrics.storage import remote, whole_files
from streammetrics.views.checks import Check
from streammetrics.views.sheet import Outline, Sheet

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


@dataclass(frozen=True)
class Presenter:
    format: str | None = None
    output: str | None = None
    sort: str | None = None
    limit: int | None = None
    check: tuple[str, ...] = ()

    @property
    def chosen_format(self) -> str:
        if self.format or self.output in (None, "-"):
            return self.format or "table"
        if (extension := Path(self.output or "").suffix.lower()) not in _EXTENSIONS:
            raise OptionError(
                f"--output {self.output} does not end in one of {', '.join(_EXTENSIONS)}. "
                "Pass --format, or --save for a state."
            )
        return _EXTENSIONS[extension]

    def prepare(self, spec: Spec, view: View) -> list[Check]:
        """Refuse now whatever would fail after the scan."""
        outline = Outline.of(spec, view)
        if self.sort and self.sort not in outline.columns and self.sort.removeprefix("-") not in outline.columns:
            hint = suggestion(self.sort, outline.columns)
            raise OptionError(
                f"--sort {self.sort!r} is not an output column.{hint} There are {', '.join(outline.columns)}."
            )
        if self.chosen_format == "parquet" and not self.output and sys.stdout.isatty():
            raise OptionError("Parquet is not for a terminal. Pass --output FILE.")
        if self.chosen_format == "html":
            importlib.import_module("streammetrics.output.report")  # says what to install, if need be
        return [Check.parse(text, spec, outline) for text in self.check]

    def present(self, state: State, view: View, storage_options: remote.Options, succeeded: float | None = None) -> int:
        checks = self.prepare(state.spec, view)
        sheet = Sheet.of(state, view)
        sheet = replace(sheet, notes=[as_flags(note) for note in sheet.notes])
        document = Document(sheet, tuple(check.run(sheet) for check in checks), self.sort, self.limit, respell=as_flags)
        content = self._render(document if succeeded is None else replace(document, succeeded=succeeded))
        encoded = f"{content}\n".encode() if isinstance(content, str) else content
        if self.output not in (None, "-"):
            whole_files.write_bytes(self.output or "", encoded, storage_options)
        elif self.chosen_format == "table":
            click.echo(encoded.decode().encode(sys.stdout.encoding, "backslashreplace"), nl=False)
        else:
            click.echo(encoded, nl=False)
        for note in sheet.notes:
            say(f"Note: {note}")
        for outcome in document.checks:
            say(outcome.message)
        return 0 if all(document.checks) else 1

    def _render(self, document: Document) -> str | bytes:
        match self.chosen_format:
            case "table" if sys.stdout.isatty() and not self.output:
                return tables.as_text(document, shutil.get_terminal_size().columns, self.limit or tables.HEAD_ROWS)
            case "table":
                return tables.as_text(document)
            case "markdown":
                return tables.as_markdown(document)
            case "prometheus":
                from streammetrics.output.prometheus import as_prometheus

                return as_prometheus(document)
            case "html":
                from streammetrics.output.report import as_html

                return as_html(document)
        writers: dict[str, Any] = {"json": data.as_json, "csv": data.as_csv, "parquet": data.as_parquet}
        content: str | bytes = writers[self.chosen_format](document)
        return content


def check_destinations(
    destinations: Iterable[str | None], inputs: Iterable[str], storage_options: remote.Options
) -> None:
    """Each must be writable, and neither an input (given by its resolved location) nor another output."""
    taken = set(inputs)
    for path in destinations:
        if path is None or path == "-":
            continue
        location = path
        if remote.is_url(path):
            remote.connect(path, storage_options)
        else:
            location = os.path.realpath(os.path.expanduser(path))
            folder = os.path.dirname(location)
            if os.path.isdir(location):
                raise OptionError(f"{path} is a folder. Name a file to write.")
            if not os.access(path if os.path.exists(path) and not os.path.isfile(path) else folder, os.W_OK):
                raise OptionError(
                    f"{path} cannot be written: "
                    f"{folder} {'is read-only' if os.path.isdir(folder) else 'does not exist'}."
                )
        if location in taken or is_store(location):
            raise OptionError(
                f"{path} is an input, a monitor store or another output, and would be overwritten. Choose another name."
            )
        taken.add(location)

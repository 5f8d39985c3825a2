"""How input is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from streammetrics.errors import OptionError
from streammetrics.options import forms
from streammetrics.options.declaring import Group, Options, option

ROWS, FILES, RUNNING = Group.ROWS, Group.FILES, Group.RUNNING


@dataclass(frozen=True)
class Reading(Options):
    where: str | None = option(forms.text, ROWS, "SQL", "Score only the rows for which this is true.")
    missing: str = option(
        forms.text,
        ROWS,
        "CHOICE",
        "What to do with a missing truth or prediction (default skip, and count).",
        "skip",
        choices=("skip", "raise"),
    )
    labels: Any = option(forms.anything, ROWS, "SOURCE", "Files that hold the truth.", repeated=True, path=True)
    on: tuple[tuple[str, str], ...] = option(  # the predictions' column and the labels'
        forms.join_keys,
        ROWS,
        "KEY[=KEY]",
        "The column that joins predictions to labels, and its name there.",
        (),
        repeated=True,
    )
    positional: bool = option(
        forms.switch, ROWS, "", "In place of --on: row i of the predictions meets row i of the labels.", False
    )
    duplicate_labels: str = option(
        forms.text,
        ROWS,
        "CHOICE",
        "Which label counts when a key has several (default error).",
        "error",
        choices=("error", "first", "last"),
    )
    bad_rows: str = option(
        forms.text,
        ROWS,
        "CHOICE",
        "What to do with a row of text that cannot be parsed (default error).",
        "error",
        choices=("error", "skip"),
    )
    history: Any = option(
        forms.anything,
        Group.BACKTESTS,
        "SOURCE",
        "The past of each series, for mase, msse and rmsse.",
        repeated=True,
        path=True,
    )
    input_format: str | None = option(
        forms.text,
        FILES,
        "CHOICE",
        "Default: by content and extension.",
        choices=("parquet", "arrow", "csv", "tsv", "jsonl", "json", "npy"),
    )
    separator: str | None = option(forms.separator, FILES, "CHAR", "Default: the one that the header uses.")
    decimal_comma: bool | None = option(
        forms.switch,
        FILES,
        "",
        "The decimal mark. Default: as the file's numbers show.",
        flags=("--decimal-comma/--decimal-point",),
    )
    encoding: str = option(forms.encoding, FILES, "NAME", "Of text files (default utf-8).", "utf-8")
    no_header: bool = option(forms.switch, FILES, "", "Columns are named column_1, column_2 and so on.", False)
    time_format: str | None = option(
        forms.text, FILES, "PATTERN", "A strftime pattern, epoch_s or epoch_ms, for times that could be misread."
    )
    input_tz: str | None = option(forms.zone, FILES, "ZONE", "The zone of times that are written without one.")
    storage_options: Mapping[str, Any] | None = option(
        forms.settings, FILES, "KEY=VALUE", "A setting for s3://, gs:// or az:// URLs.", repeated=True
    )
    part: str | None = option(
        forms.text, Group.STATES, "NAME", "A name for these rows, so that a merge can recognise them."
    )
    executor: Any = option(
        forms.anything, RUNNING, "ADDRESS", "Read the files on the Dask cluster with this scheduler.", flags=("--dask",)
    )
    threads: int | None = option(
        forms.positive, RUNNING, "N", "Threads that score rows (default: one for each core, up to 16)."
    )
    progress: bool = option(
        forms.switch, RUNNING, "", "Default: shown on a terminal.", False, flags=("--progress/--no-progress",)
    )

    def _completed(self) -> Self:
        if self.on and self.positional:
            raise OptionError("`on` matches rows by key, and `positional` by their order. Give one.")
        if self.joins != bool(self.on or self.positional):
            raise OptionError(
                "`labels` and `on` go together: the truth's files, and the key to match rows by. "
                "`positional` can stand in for `on`, to match them by their order."
            )
        return self

    @property
    def joins(self) -> bool:
        return self.labels is not None


@dataclass(frozen=True)
class Policies(Options):
    """What a monitor does about files that it has already counted."""

    on_removed: str | None = option(
        forms.text, Group.MONITOR, "CHOICE", "Keep or drop the rows of a file that has gone.", choices=("keep", "drop")
    )
    on_rewritten: str | None = option(
        forms.text,
        Group.MONITOR,
        "CHOICE",
        "Replace, or add to, the rows of a file whose content has changed.",
        choices=("replace", "add"),
    )

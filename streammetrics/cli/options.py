"""The options that only the command line has."""

from dataclasses import dataclass

from streammetrics.options import forms
from streammetrics.options.declaring import Group, Options, option

FORMATS = ("table", "json", "csv", "markdown", "parquet", "prometheus", "html")


@dataclass(frozen=True)
class Output(Options):
    check: tuple[str, ...] = option(
        forms.texts,
        Group.OUTPUT,
        "TEST",
        "Exit with 1 unless every row passes, as in 'rmse<5', 'mape<=10%' or 'age<2h'.",
        (),
        repeated=True,
    )
    format: str | None = option(
        forms.text, Group.OUTPUT, "CHOICE", "Default: by the extension of --output, or else table.", choices=FORMATS
    )
    output: str | None = option(
        forms.text, Group.OUTPUT, "FILE", "Write the result here, atomically.", flags=("--output", "-o"), path=True
    )


@dataclass(frozen=True)
class Pooling(Options):
    no_by: bool = option(forms.switch, Group.VIEW, "", "Pool over all keys, but keep time.", False)


@dataclass(frozen=True)
class Saving(Options):
    save: str | None = option(
        forms.text, Group.STATES, "STATE", "Also save the state, to merge or show later.", path=True
    )


@dataclass(frozen=True)
class Merging(Options):
    skip_duplicates: bool = option(
        forms.switch, Group.STATES, "", "Ignore a state whose parts are all present already.", False
    )
    expect_parts: int | None = option(
        forms.count, Group.STATES, "N", "Fail unless the states hold exactly this many parts."
    )


@dataclass(frozen=True)
class Destination(Options):
    output: str | None = option(
        forms.text, Group.STATES, "STATE", "Where to save the merged state.", flags=("--output", "-o"), path=True
    )


@dataclass(frozen=True)
class Watching(Options):
    store: str | None = option(
        forms.text, Group.MONITOR, "FILE", "The file that remembers options, files and states. Required.", path=True
    )
    watch: float | None = option(forms.seconds, Group.MONITOR, "SECONDS", "Keep polling.")

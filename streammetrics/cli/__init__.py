"""The command line. This module imports nothing heavy, so that --help is instant."""

import contextlib
import os
import signal
import sys
from typing import Any

import click

from streammetrics.cli import flags
from streammetrics.cli.messages import say
from streammetrics.errors import StreamMetricsError


class _Commands(click.Group):
    """The one place where errors are printed."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamMetricsError as error:
            say(f"Error: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            say("Interrupted. No partial result was written.")
            sys.exit(130)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="streammetrics")
def main() -> None:
    """Regression metrics for prediction files of any size.

    Exit status: 0; 1 when a check fails; 2 for bad usage or input.
    """


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@flags.accumulated
@flags.reading
@click.option("--part", metavar="NAME", help="A name for these rows, so that a merge can recognise them.")
@click.option("--dask", metavar="ADDRESS", help="Read the files on the Dask cluster with this scheduler.")
@click.option("--save", metavar="STATE", help="Also save the state, to merge or show later.")
@flags.selection
@flags.output
def evaluate(**options: Any) -> None:
    """Score files, folders, globs or URLs in one pass. '-' is standard input."""
    _run("evaluate", options)


@main.command()
@click.argument("states", metavar="STATE...", nargs=-1, required=True)
@click.option("--output", "-o", metavar="STATE", required=True, help="Where to save the merged state.")
@flags.merging
def merge(**options: Any) -> None:
    """Merge saved states or monitor stores into one state."""
    _run("merge", options)


@main.command()
@click.argument("states", metavar="STATE...", nargs=-1, required=True)
@flags.narrowing
@flags.selection
@flags.merging
@flags.output
def show(**options: Any) -> None:
    """Show the metrics in saved states or a monitor store, without reading the data again."""
    _run("show", options)


@main.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--store", metavar="FILE", required=True, help="The file that remembers options, files and states.")
@flags.choice("--on-removed", "Keep or drop the rows of a file that has gone.")
@flags.choice("--on-rewritten", "Replace, or add to, the rows of a file whose content has changed.")
@click.option("--watch", metavar="SECONDS", type=click.FloatRange(0, 1e6, min_open=True), help="Keep polling.")
@flags.accumulated
@flags.reading
@flags.selection
@flags.output
def monitor(**options: Any) -> None:
    """Score what is new in a growing folder, exactly once, and show the total."""
    _run("monitor", options)


@main.command()
@click.argument("name", required=False)
def metrics(name: str | None) -> None:
    """List the metrics, or give one's formula and when to use or avoid it."""
    from streammetrics.output.catalogue import describe, overview

    click.echo(describe(name) if name else overview())


def _run(command: str, options: dict[str, Any]) -> None:
    # Starting a linear algebra library's threads takes longer than scoring a small file, and none is used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from streammetrics.cli import commands

    # Polars hooks Ctrl-C and passes it on too, so one press could interrupt twice. This takes the hook out.
    with contextlib.suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))

    # Only what the user gave is passed on, so that defaults are declared once and a store keeps its own.
    given = {name: value for name, value in options.items() if value is not None and value != ()}
    sys.exit(getattr(commands, command)(given))

"""The command line. This module imports nothing heavy, so that --help is instant."""

import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import click

from streammetrics.cli.flags import Command, declared
from streammetrics.cli.messages import say
from streammetrics.cli.options import Destination, Merging, Output, Pooling, Saving, Watching
from streammetrics.errors import StreamMetricsError, reason
from streammetrics.options import Reading, Spec, View
from streammetrics.options.reading import Policies
lazy from streammetrics.kernels.compiling import compile_all
lazy from streammetrics.metrics.plan import every_layout
lazy from streammetrics.output.catalogue import describe, overview
lazy from streammetrics.statistics.program import loops_of

_CREDENTIALS = {"storage_options": Reading.declared()["storage_options"]}


class _Commands(click.Group):
    """The one place where errors are printed. Status 1 is kept for a failed check, so click must never choose it."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _failures_reported():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_reported():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@contextlib.contextmanager
def _failures_reported() -> Iterator[None]:
    try:
        yield
    except SystemExit, click.exceptions.Exit, click.UsageError:
        raise
    except KeyboardInterrupt:
        _stop("Interrupted. No partial result was written.", 130)
    except StreamMetricsError as error:
        _stop(f"Error: {error}")
    except MemoryError:
        _stop("Error: out of memory. Group by fewer keys, use fewer --threads, or lower STREAMMETRICS_MEMORY_LIMIT.")
    except BrokenPipeError:  # whoever was reading has seen enough
        _stop("")
    except OSError as error:
        _stop(f"Error: {error.filename or 'input or output'} failed: {reason(error)}.")
    except BaseException as error:  # a library's panic is no Exception
        _stop(f"Error: an unexpected {type(error).__name__}: {reason(error)}.")


def _stop(message: str, status: int = 2) -> NoReturn:
    with contextlib.suppress(OSError):
        if message:
            say(message)
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and then choose a status of its own
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="streammetrics")
def main() -> None:
    """Regression metrics for prediction files of any size.

    \b
        streammetrics evaluate predictions.parquet --y-true price --y-pred v1

    Exit status: 0; 1 when a check fails; 2 for any other failure.
    """


def console() -> None:
    """The installed command. A run is short and makes few cycles, so collecting them would only slow its start."""
    gc.set_threshold(500_000)
    _stand_in_for_closed_streams()
    try:
        main()
    finally:
        gc.freeze()


def _stand_in_for_closed_streams() -> None:
    """A daemon may close them. Then messages are dropped, input is empty, and to print a result is an error."""
    sys.stdin = sys.stdin or os.fdopen(os.open(os.devnull, os.O_RDONLY))
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")  # so that writing fails
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="backslashreplace")


def _run(command: str, options: dict[str, Any]) -> None:
    # Starting a linear algebra library's threads takes longer than scoring a small file, and none is used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    module = importlib.import_module(f"streammetrics.cli.{_MODULES[command]}")

    # Polars hooks Ctrl-C and passes it on too, so one press could interrupt twice. This takes the hook out.
    with contextlib.suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
    sys.exit(getattr(module, command)(options))


_MODULES = {"evaluate": "evaluating", "merge": "states", "show": "states", "info": "states", "monitor": "monitoring"}

for _command in (
    Command(
        "evaluate",
        "SOURCE",
        declared(Spec, Reading, View, Pooling, Saving, Output),
        _run,
        """Score files, folders, tables, patterns or URLs in one pass. '-' is standard input.

        \b
            streammetrics evaluate predictions.parquet --y-true price --y-pred v1 --by store --time ts
        """,
    ),
    Command(
        "merge",
        "STATE",
        declared(Destination, Merging) | _CREDENTIALS,
        _run,
        """Merge saved states or monitor stores into one state.

        \b
            streammetrics merge shards/ --output all.state
        """,
    ),
    Command(
        "show",
        "STATE",
        declared(View, Pooling, Merging, Output) | _CREDENTIALS,
        _run,
        """Show the metrics in saved states or a monitor store, without reading the data again.

        \b
            streammetrics show new.state --reference old.state --check 'mae_change<5%'
        """,
    ),
    Command(
        "monitor",
        "SOURCE",
        declared(Watching, Policies, Spec, Reading, View, Pooling, Output, without=("part", "executor")),
        _run,
        """Score what is new in a growing folder or table, exactly once, and show the total.

        \b
            streammetrics monitor landing/ --store model.db --time ts --every 1h --last 3h --check 'mae<12'
        """,
    ),
    Command("info", "FILE", _CREDENTIALS, _run, "Say what a state or monitor store holds, and what it can give."),
):
    main.add_command(_command)


@main.command()
@click.argument("name", required=False)
def metrics(name: str | None) -> None:
    """List the metrics, or give one's formula and when to use or avoid it."""
    click.echo(describe(name) if name else overview())


@main.command("compile")
def compile_kernels() -> None:
    """Compile every kernel now, as when building an image."""
    say(f"The kernels are in {compile_all(dict.fromkeys(*loops_of(own) for own in every_layout()))}.")

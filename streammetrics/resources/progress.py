"""The progress bar, on standard error and only on a terminal."""

import contextlib
import time
from collections.abc import Callable, Iterator

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

# Takes the rows just read, and the share of the whole job that is done, if known.
Advance = Callable[[int, float | None], None]


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Advance]:
    if not shown:
        yield lambda rows, done: None
        return
    console = Console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
    hidden = not (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task, start, count = bar.add_task("starting", total=None), time.perf_counter(), 0

        def advance(rows: int, done: float | None) -> None:
            nonlocal count
            count += rows
            text = f"{count:,} rows, {count / (time.perf_counter() - start):,.0f} rows/s"
            bar.update(task, description=text, total=None if done is None else 1, completed=done)

        yield advance

"""Threads that stay a bounded distance ahead of their consumer."""

import contextlib
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
lazy from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from streammetrics.resources.forks import refuse_lost_pools

# Each thread holds a batch, and beyond this many they only wait for memory bandwidth.
_MOST_THREADS = 16
REQUESTS = 8  # in flight to an object store


def thread_count(asked: int | None) -> int:
    """The threads for a scan. Asking Polars would import it and start its pool, which a later fork would lose."""
    refuse_lost_pools()
    if asked:
        return asked
    cores = os.process_cpu_count() or 1
    chosen = os.environ.get("POLARS_MAX_THREADS", "")
    allowed = int(chosen) if chosen.isdecimal() else _core_quota()
    return max(1, min(cores, allowed, _MOST_THREADS))


@functools.cache
def _core_quota(own_groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """The whole cores that this process's control groups allow it, as in a container."""
    limits = []  # each is "QUOTA PERIOD", in microseconds
    with contextlib.suppress(OSError):  # version 1
        limits.append(" ".join((root / f"cpu/cpu.cfs_{name}_us").read_text() for name in ("quota", "period")))
    with contextlib.suppress(OSError, IndexError):
        own = Path(own_groups.read_text().splitlines()[-1].split(":", 2)[2].lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):
                limits.append((root / group / "cpu.max").read_text())
    quotas = [int(quota) // int(period) for quota, period in map(str.split, limits) if quota.isdecimal()]
    return min(quotas, default=_MOST_THREADS)


def for_each[T](function: Callable[[T], None], pieces: Iterable[Iterable[T]], threads: int) -> None:
    """Call a function on every item. Each piece goes to one thread, and those that run out help with the last ones.

    So an item may be drawn while the one before is in use. All threads stop after an error or Ctrl-C.
    """
    stopping = threading.Event()
    errors: dict[tuple[int, int], Exception] = {}  # by the numbers of the piece and of its item

    def work_through(piece: _SharedPiece[T]) -> None:
        number = 0
        try:
            while not stopping.is_set():
                with piece.lock:
                    number = next(piece.item_numbers)
                    item = next(piece.items, None)
                if item is None:
                    piece.is_finished = True
                    return
                function(item)
        except Exception as error:
            errors[piece.number, number] = error
            raise

    def take_turn(turn: list[_SharedPiece[T]]) -> None:
        for piece in turn:
            work_through(piece)

    try:
        for _ in ordered_map(take_turn, _turns(iter(pieces), threads), threads, stopping.set):
            pass
    except Exception:
        if not errors:
            raise
    if errors:  # the first in order, whichever thread was quickest
        raise errors[min(errors)]


class _SharedPiece[T]:
    """Threads take turns to draw its items, which may mean decoding them."""

    def __init__(self, number: int, items: Iterable[T]) -> None:
        self.number, self.items = number, iter(items)
        self.item_numbers, self.lock = itertools.count(), threading.Lock()
        self.is_finished = False


def _turns[T](pieces: Iterator[Iterable[T]], threads: int) -> Iterator[list[_SharedPiece[T]]]:
    """Each piece on its own, and then for each other thread all those that have items left."""
    first = list(itertools.islice(pieces, 2 if threads > 1 else 0))
    # A lone piece is drawn here, item by item, so that a small one starts no threads.
    pieces = ([item] for item in first[0]) if len(first) == 1 else itertools.chain(iter(first), pieces)
    del first
    unfinished: list[_SharedPiece[T]] = []
    number = 0
    for number, piece in enumerate(pieces):
        unfinished = [own for own in unfinished if not own.is_finished] + [_SharedPiece(number, piece)]
        yield unfinished[-1:]
    for helper in range(threads - 1 if number else 0):
        first_helped = helper % len(unfinished)
        yield unfinished[first_helped:] + unfinished[:first_helped]


def ordered_map[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int, on_stop: Callable[[], None] = lambda: None
) -> Generator[R]:
    """Like `map`. Items are drawn on the caller's thread, and errors surface in the items' order."""
    _reuse_memory()
    items = iter(items)
    first = list(itertools.islice(items, 2 if threads > 1 else 0))
    if len(first) < 2:
        yield from map(function, itertools.chain(first, items))
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="streammetrics")
    try:
        pending: deque[Future[R]] = deque(pool.submit(function, item) for item in first)
        del first
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        on_stop()
        pool.shutdown(cancel_futures=True)


@functools.cache
def _reuse_memory() -> None:
    """Once it has freed a block this large, glibc reuses the memory of smaller ones.

    Until then it returns each batch's arrays to the system, and the next batch pays for fresh pages.
    """
    np.empty(30 << 20, dtype=np.uint8)

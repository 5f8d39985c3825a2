"""The files of a source, as its batches know them."""

import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, cast

lazy import polars as pl

from streammetrics.keys.values import is_text
lazy from streammetrics.sources.batch import Piece

# Given a file's number and some columns, reads those that it has from its first row. Nothing, if it is a pipe.
Reread = Callable[[int, tuple[str, ...]], Iterable["Piece"]]


class Places(list[str]):
    """What messages call each file, and what has been learned about each.

    A cell such as 01/02/2024 cannot be read alone, but another row of its file may show how.
    """

    def __init__(self, names: Iterable[str], reread: Reread = lambda number, columns: ()) -> None:
        super().__init__(names)
        self.answers: dict[tuple[int, Hashable], Any] = {}  # by file and question
        # For a file that is read from its middle. Counting takes a pass, so it waits until a row is named.
        self.rows_before: dict[int, Callable[[], int]] = {}
        self._reread, self._lock = reread, threading.RLock()

    @classmethod
    def of(cls, places: Sequence[str]) -> Places:
        return places if isinstance(places, Places) else cls(places)

    def settle[T](
        self, number: int, question: Hashable, shown: Callable[[pl.Series], T | None], at_hand: Sequence[pl.Series]
    ) -> T | None:
        """What these columns of one file show: in the cells at hand, or else anywhere. The first answer stands."""
        with self._lock:
            if (number, question) not in self.answers:
                answer = _first(shown(column) for column in at_hand if is_text(column.dtype))
                if answer is None:
                    columns = self._text_columns(number, tuple(column.name for column in at_hand))
                    if (first := next(columns, None)) is None:
                        return None  # it cannot be read again, so later rows may yet settle it
                    answer = _first(map(shown, itertools.chain([first], columns)))
                self.answers[number, question] = answer
            return cast(T | None, self.answers[number, question])

    def _text_columns(self, number: int, names: tuple[str, ...]) -> Iterator[pl.Series]:
        for batch in itertools.chain.from_iterable(self._reread(number, names)):
            if not (columns := [column for column in batch.frame if is_text(column.dtype)]):
                return
            yield from columns

    def __reduce__(self) -> tuple[Any, ...]:
        return Places, (list(self),)


def _first[T](answers: Iterable[T | None]) -> T | None:
    return next((answer for answer in answers if answer is not None), None)

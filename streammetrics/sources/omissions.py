"""What the readers left out of a scan, so that nothing is skipped without a word."""

import threading
from typing import NamedTuple

from streammetrics.errors import Place, counted

_adding = threading.Lock()


class Omitted(NamedTuple):
    number: int
    first: Place


class Omissions:
    """Counts by kind, which any thread may add to, and which travel back from workers."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[str, str], Omitted] = {}

    def add(self, number: int, noun: str, why: str, first: Place) -> None:
        """For example: 3, "row", "that cannot be parsed", and where the first of them is."""
        with _adding:
            held = self._kinds.get((noun, why), Omitted(0, first))
            earliest = min(held.first, first, key=lambda place: (place.source, place.row or 0))
            self._kinds[noun, why] = Omitted(held.number + number, earliest)

    def merge(self, other: Omissions) -> None:
        for (noun, why), omitted in other._kinds.items():
            self.add(omitted.number, noun, why, omitted.first)

    def listed(self) -> list[tuple[int, str, str, Place]]:
        """As they would be added."""
        return [(number, noun, why, first) for (noun, why), (number, first) in self._kinds.items()]

    def notes(self) -> list[str]:
        return [
            f"Left out {counted(number, noun)} {why}{', the first at' if number > 1 else ':'} {first}."
            for (noun, why), (number, first) in sorted(self._kinds.items())
        ]

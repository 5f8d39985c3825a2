"""Lengths of time, spelled as in Polars: 15m, 1h30m, 1d, 2w, 1mo, 1q, 1y."""

import re
from dataclasses import dataclass

from streammetrics.errors import OptionError

HOUR, DAY = 3600, 86400
_SECONDS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_PIECE = r"(\d{1,7})(mo|[smhdwqy])"


@dataclass(frozen=True)
class Span:
    count: int
    unit: str  # "s" is elapsed time; "d", "w" and "mo" follow the calendar

    @classmethod
    def parse(cls, text: str, option: str) -> Span:
        pieces = re.findall(_PIECE, text) if re.fullmatch(f"({_PIECE})+", str(text)) else []
        units = {unit for _, unit in pieces}
        span = cls(0, "s")
        if units <= _MONTHS.keys():
            span = cls(sum(int(count) * _MONTHS[unit] for count, unit in pieces), "mo")
        elif units <= _SECONDS.keys():
            base = "w" if units == {"w"} else "d" if units <= {"w", "d"} else "s"
            span = cls(sum(int(count) * _SECONDS[unit] for count, unit in pieces) // _SECONDS[base], base)
        if not 0 < span.seconds <= 200 * 366 * DAY:
            raise OptionError(
                f"`{option}` is {text!r}. Give a length of time up to 200 years, "
                "such as 15m, 6h, 1d, 1w, 1mo, 1q or 1y."
            )
        return span

    @property
    def seconds(self) -> int:
        """The usual length, with a month as 30 days."""
        return self.count * _SECONDS.get(self.unit, 30 * DAY)

    def nests_in(self, coarser: Span) -> bool:
        """Whether each bucket of this size lies inside one bucket of the other."""
        if self.unit == coarser.unit or {self.unit, coarser.unit} == {"s", "d"}:
            return coarser.seconds % self.seconds == 0
        return DAY % self.seconds == 0

    def divides(self, length: Span) -> bool:
        """Whether `length` is a whole number of buckets of this size."""
        if "mo" in (self.unit, length.unit):
            return self.nests_in(length)
        return length.seconds % self.seconds == 0

    def __str__(self) -> str:
        larger = {"s": (("h", HOUR), ("m", 60)), "mo": (("y", 12), ("q", 3))}.get(self.unit, ())
        unit, size = next((pair for pair in larger if self.count % pair[1] == 0), (self.unit, 1))
        return f"{self.count // size}{unit}"

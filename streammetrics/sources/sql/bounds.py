"""Whether rows within given bounds could pass a filter, or fail it. Whatever is not understood could do either."""

import datetime as dt
import functools
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from streammetrics.sources.sql.coercion import readings_of
from streammetrics.sources.sql.columns import Columns
from streammetrics.sources.sql.literals import time_in
from streammetrics.sources.sql.tree import Call, Column, Node, columns_in
from streammetrics.sources.sql.values import VARIES, Need


class Bounds(NamedTuple):
    """The least and greatest value of a column in some rows. Both are None if every value is null."""

    low: Any
    high: Any
    has_nulls: bool = True


Known = Mapping[str, Bounds | str | None]  # text is a folder's value, which every row has
Cells = tuple[tuple[str, str | None], ...]

_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_FLOAT32_ERROR, _FLOAT32_TINY, _FLOAT32_HUGE = 1e-6, 1e-37, 1e38
_WIDEST_OFFSET = dt.timedelta(hours=16)
_TICK = dt.timedelta(microseconds=1)  # nanoseconds may have been rounded either way
_CLOCK_CHANGE = dt.timedelta(hours=2)  # by which wall clocks can be out of order


class Judge:
    def __init__(self, columns: Columns, evaluate: Callable[[Node, Need, Cells], Any]) -> None:
        """`evaluate` gives a node's value for one row of cells, or VARIES if it has none."""
        self._columns, self._evaluate = columns, functools.lru_cache(maxsize=4096)(evaluate)

    def may_be(self, wanted: bool, node: Node, known: Known) -> bool:
        """Whether a condition may be true, or may be false, rather than null."""
        names = columns_in(node)
        cells = tuple((name, cell) for name in names if name in known and not isinstance(cell := known[name], Bounds))
        if len(cells) == len(names):
            return self._evaluate(node, Need.BOOLEAN, cells) in (wanted, VARIES)
        match node:
            case Call("NOT", (condition,)):
                return self.may_be(not wanted, condition, known)
            case Call("AND" | "OR" as name, conditions):
                enough = all if wanted == (name == "AND") else any
                return enough(self.may_be(wanted, condition, known) for condition in conditions)
            case Call("IS NULL", (Column(name),)) if isinstance(bounds := known.get(name), Bounds):
                return _may_be_null(bounds) if wanted else bounds.low is not None
            case Column(name) if isinstance(bounds := known.get(name), Bounds) and isinstance(bounds.low, bool):
                return wanted in (bounds.low, bounds.high)
            case Call(name, (Column(column), *others)) if name in (*_MIRRORED, "IN", "BETWEEN"):
                return self._may_compare(wanted, name, column, others, known)
            case Call(name, (other, Column(column))) if name in _MIRRORED:
                return self._may_compare(wanted, _MIRRORED[name], column, [other], known)
        return True

    def must_be(self, wanted: bool, node: Node, known: Known) -> bool:
        """Whether a condition is sure to be true, or sure to be false, and so is never null."""
        match node:
            case Call("NOT", (condition,)):
                return self.must_be(not wanted, condition, known)
            case Call("AND" | "OR" as name, conditions):
                enough = all if wanted == (name == "AND") else any
                return enough(self.must_be(wanted, condition, known) for condition in conditions)
        # A condition that is understood is null only where one of its columns is, or else in every row.
        bounds = [each for name in columns_in(node) if isinstance(each := known.get(name), Bounds)]
        if any(map(_may_be_null, bounds)):
            return False
        return not self.may_be(not wanted, node, known) and self.may_be(wanted, node, known)

    def _may_compare(self, wanted: bool, name: str, column: str, others: Sequence[Node], known: Known) -> bool:
        bounds = known.get(column)
        if not isinstance(bounds, Bounds) or any(columns_in(other) for other in others):
            return True
        if bounds[:2] == (None, None):
            return False
        constants = [self._evaluate(other, Need.ANY, ()) for other in others]
        if isinstance(bounds.low, str) and column in self._columns.time_formats:
            return True
        try:
            (low, high), *spans = self._spans(bounds, constants)
            if not low <= high:  # NaN
                return True
            symbols = {"BETWEEN": [">=", "<="], "IN": ["="] * len(spans)}.get(name, [name])
            outcomes = [
                _may_hold(symbol if wanted else _OPPOSITE[symbol], low, high, *span)
                for symbol, span in zip(symbols, spans, strict=True)
            ]
        except TypeError, ValueError, ArithmeticError:
            return True
        return all(outcomes) if wanted == (name == "BETWEEN") else any(outcomes)

    def _spans(self, bounds: Bounds, constants: Sequence[Any]) -> list[tuple[Any, Any]]:
        """The column and then each constant, as ranges in one type that allow for any rounding."""
        pairs = [(bounds.low, bounds.high), *((constant, constant) for constant in constants)]
        ends = [*pair for pair in pairs]
        if all(type(end) in (int, Decimal) for end in ends) or all(type(end) is str for end in ends):
            return pairs
        if all(type(end) in (int, Decimal, float) for end in ends):
            return [(_nudged(float(low), -1), _nudged(float(high), 1)) for low, high in pairs]
        if not isinstance(bounds.low, dt.date):
            raise TypeError
        low, high = _timestamp(bounds.low), _timestamp(bounds.high)
        return [
            (low - _TICK, high + _TICK),
            *(self._instants(_timestamp(c), low.tzinfo is not None) for c in constants),
        ]

    def _instants(self, time: dt.datetime, zoned: bool) -> tuple[dt.datetime, dt.datetime]:
        if not zoned:
            return time, time
        if time.tzinfo:
            return time - _CLOCK_CHANGE, time + _CLOCK_CHANGE
        if not self._columns.tz:  # the column's own zone is not known here
            time = time.replace(tzinfo=dt.UTC)
            return time - _WIDEST_OFFSET, time + _WIDEST_OFFSET
        readings = readings_of(time, self._columns.tz)
        return min(readings) - _CLOCK_CHANGE, max(readings) + _CLOCK_CHANGE


def _may_be_null(bounds: Bounds) -> bool:
    return bounds.low is None or bounds.has_nulls or isinstance(bounds.low, float)  # NaN is not counted


_time_in = functools.lru_cache(maxsize=256)(time_in)  # each row group asks about the same constants


def _timestamp(time: Any) -> dt.datetime:
    if isinstance(time, str) and (written := _time_in(time)):
        time = written.constant
    if not isinstance(time, dt.datetime):
        return dt.datetime.combine(time, dt.time())
    return time.astimezone(dt.UTC) if time.tzinfo else time


def _nudged(number: float, direction: int) -> float:
    """Beyond where a comparison in float32 could put it."""
    if abs(number) > _FLOAT32_HUGE:
        return direction * float("inf")
    return number + direction * (abs(number) * _FLOAT32_ERROR + _FLOAT32_TINY)


def _may_hold(symbol: str, low: Any, high: Any, least: Any, most: Any) -> bool:
    """Of some value from `low` to `high`, and some constant from `least` to `most`."""
    return bool(
        {
            "=": low <= most and least <= high,
            "<>": not low == high == least == most,
            "<": low < most,
            "<=": low <= most,
            ">": high > least,
            ">=": high >= least,
        }[symbol]
    )

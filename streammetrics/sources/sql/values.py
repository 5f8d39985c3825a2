"""What a part of an expression compiles to, and the table of functions that combine such parts."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import Any, NamedTuple

import polars as pl

from streammetrics.sources.sql.tree import RefusalError

BOOLEAN, TEXT, NOTHING, UNTYPED = pl.Boolean(), pl.String(), pl.Null(), pl.Unknown()
SMALL, WHOLE, HUGE, SINGLE, DOUBLE = pl.Int32(), pl.Int64(), pl.Int128(), pl.Float32(), pl.Float64()
DATE, TIMESTAMP, INSTANT = pl.Date(), pl.Datetime("us"), pl.Datetime("us", "UTC")
DURATION, TIME_OF_DAY = pl.Duration("us"), pl.Time()
DECIMAL_DIGITS = 38
VARIES = sentinel("VARIES")  # in place of a constant


class Need(Enum):
    """What a use of a value asks it to be."""

    ANY = auto()  # whatever it is, and a cell stays untyped
    OWN = auto()  # whatever it is, and a cell is what its spelling suggests
    TEXT = auto()
    NUMBER = auto()
    FLOAT = auto()
    INTEGER = auto()
    BOOLEAN = auto()
    TIME = auto()  # a date or a timestamp
    DURATION = auto()


class Fault(NamedTuple):
    """Rows that have no answer. They are an error only if the result depends on them."""

    rows: pl.Expr
    problem: str


@dataclass(frozen=True, eq=False)
class Value:
    expr: pl.Expr
    kind: pl.DataType
    constant: Any = VARIES
    faults: tuple[Fault, ...] = ()
    # Cells have no type: `expr` is their text, and `reread` gives them as a use needs them. Stored text, and numbers
    # with a `time_format`, can be reread too, but only as times.
    reread: Callable[[Need], Value] | None = None
    present: pl.Expr | None = None  # where cells hold a value, since NA is text but no value
    coded: Callable[[list[str]], pl.Expr] | None = None  # tests membership without unpacking a dictionary
    is_time_column: bool = False
    is_computed: bool = False  # a constant that was worked out, not written
    largest: int | None = None  # of a whole number, if its type would allow more
    # As in DuckDB, a duration counts calendar months and days apart. `expr` includes the days, at 24 hours each.
    months: pl.Expr | None = None
    days: pl.Expr | None = None

    @property
    def is_untyped(self) -> bool:
        return isinstance(self.kind, pl.Unknown)

    @property
    def is_constant(self) -> bool:
        return self.constant is not VARIES

    @property
    def is_time(self) -> bool:
        return isinstance(self.kind, pl.Date | pl.Datetime)

    @property
    def zone(self) -> str | None:
        return self.kind.time_zone if isinstance(self.kind, pl.Datetime) else None

    @property
    def scale(self) -> int:
        return self.kind.scale if isinstance(self.kind, pl.Decimal) else 0

    def magnitude(self) -> int:
        """What a whole number cannot exceed, on either side of zero."""
        return int(abs(self.constant or 0)) if self.is_constant else self.largest or range_of(self.kind).stop

    def is_present(self) -> pl.Expr:
        return self.expr.is_not_null() if self.present is None else self.present

    def fixed(self, role: str) -> Any:
        if not self.is_constant or self.constant is None:
            raise RefusalError(f"{role} must be written out, and be the same for every row.")
        return self.constant

    def describe(self) -> str:
        if isinstance(self.constant, str):
            return f"the text {self.constant!r}"
        if self.kind.is_numeric():
            return "a whole number" if self.kind.is_integer() else "a number with a fraction"
        return _NOUNS.get(type(self.kind), f"a value of type {self.kind}")


_NOUNS: dict[type, str] = {
    pl.Boolean: "a boolean",
    pl.String: "text",
    pl.Date: "a date",
    pl.Datetime: "a timestamp",
    pl.Duration: "a duration",
    pl.Time: "a time of day",
}
_LITERAL_KINDS = {bool: BOOLEAN, float: DOUBLE, str: TEXT, dt.date: DATE, dt.time: TIME_OF_DAY, type(None): NOTHING}


def literal(constant: Any, kind: pl.DataType | None = None) -> Value:
    if kind is None:
        kind = _kind_of(constant)
    if isinstance(constant, dt.datetime) and constant.tzinfo:  # its wall clock may be ambiguous
        constant = constant.astimezone(dt.UTC)
        return Value(pl.lit(constant).cast(kind), kind, constant)
    return Value(pl.lit(constant, kind), kind, constant)


def _kind_of(constant: Any) -> pl.DataType:
    if type(constant) is int:
        return next(kind for kind in (SMALL, WHOLE, HUGE) if constant in range_of(kind))
    if isinstance(constant, Decimal):
        return pl.Decimal(DECIMAL_DIGITS, max(0, -int(constant.as_tuple().exponent)))
    if isinstance(constant, dt.datetime):
        return INSTANT if constant.tzinfo else TIMESTAMP
    return _LITERAL_KINDS[type(constant)]


NULL = literal(None)
_BITS: dict[type, int] = {pl.Int8: 8, pl.Int16: 16, pl.Int32: 32, pl.Int64: 64}
_BITS |= {pl.UInt8: 8, pl.UInt16: 16, pl.UInt32: 32, pl.UInt64: 64}


def range_of(kind: pl.DataType) -> range:
    size = 1 << _BITS.get(type(kind), 128)
    return range(size) if kind.is_unsigned_integer() else range(-size // 2, size // 2)


def checked(expr: pl.Expr, kind: pl.DataType, wrong: pl.Expr, problem: str) -> Value:
    """A value that has no answer where `wrong` is true."""
    return Value(pl.when(~wrong).then(expr), kind, faults=(Fault(wrong, problem),))


def quotient(dividend: pl.Expr, divisor: pl.Expr | int) -> pl.Expr:
    """Of whole numbers, toward zero as in SQL. Polars rounds down."""
    rounded_away = (dividend % divisor != 0) & ((dividend < 0) != (divisor < 0))
    return dividend // divisor + rounded_away.cast(pl.Int8)


def remainder(dividend: pl.Expr, divisor: pl.Expr | int) -> pl.Expr:
    """Of whole numbers, with the sign of the dividend."""
    return dividend - quotient(dividend, divisor) * divisor


class Function(NamedTuple):
    build: Callable[..., Value]
    needs: Sequence[Need]  # of each argument; the last stands for any others
    # For each argument, the rows whose result depends on it. By default, all do.
    reaches: Callable[..., Sequence[pl.Expr]] | None


FUNCTIONS: dict[str, Function] = {}


def function[Builder: Callable[..., Value]](
    names: str, *needs: Need, reaches: Callable[..., Sequence[pl.Expr]] | None = None
) -> Callable[[Builder], Builder]:
    """Enters a function in the table, under names that commas separate."""

    def enter(build: Builder) -> Builder:
        FUNCTIONS.update(dict.fromkeys(names.split(", "), Function(build, needs or [Need.ANY], reaches)))
        return build

    return enter

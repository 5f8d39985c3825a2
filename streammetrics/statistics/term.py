"""A term is a number worked out for each row. Most statistics are the sum, or the maximum, of one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

from streammetrics.options.models import Input

Formula = Callable[..., float]

# The operands that every row has: its weight, truth and prediction, and what became of it.
W, Y, P, STATUS = "w", "y", "p", "status"
SCORED, WEIGHTLESS, NO_TRUTH, NO_PREDICTION = 0.0, 1.0, 2.0, 3.0

# What a row that is not scored holds in place of its truth, its prediction and its other inputs. Its weight is 0.
HARMLESS = 1.0


class Kind(IntEnum):
    SUM = 0
    COUNT = 1  # a sum of ones and zeros
    MAXIMUM = 2  # of values that are not negative


@dataclass(frozen=True)
class Term:
    name: str  # also that of its statistic, in a state
    formula: Formula = field(compare=False)
    operands: tuple[Operand, ...] = field(compare=False)  # the formula's arguments
    kind: Kind = field(default=Kind.SUM, compare=False)

    def named(self, name: str) -> Term:
        return replace(self, name=name)

    def given(self, label: str | float | None = None, /, **operands: Operand) -> Term:
        """With values for some of the formula's parameters. The label tells it from the same term with others."""
        bound = tuple(operands.get(each, each) if isinstance(each, str) else each for each in self.operands)
        return replace(self, name=self.name if label is None else f"{self.name}@{label}", operands=bound)

    def times(self, other: Term) -> Term:
        return Term(f"({self.name})*({other.name})", _product, (self, other))

    def largest(self) -> Term:
        return Term(f"max({self.name})", _magnitude, (self,), Kind.MAXIMUM)


Operand = str | float | Input | Term


def term(formula: Formula, kind: Kind = Kind.SUM) -> Term:
    """A formula's parameters name its operands. Those other than w, y, p and status are bound with `given`."""
    code = formula.__code__
    return Term(formula.__name__, formula, code.co_varnames[: code.co_argcount], kind)


def count(formula: Formula) -> Term:
    return term(formula, Kind.COUNT)


def maximum(formula: Formula) -> Term:
    return term(formula, Kind.MAXIMUM)


def _product(left: float, right: float) -> float:
    return left * right


def _magnitude(value: float) -> float:
    return abs(value)

"""An expression, reduced to columns, literals and calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal


class RefusalError(Exception):
    """Why an expression is refused: whole sentences that follow its text in a message."""


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Literal:
    value: bool | int | float | Decimal | str | None
    written: str = field(init=False)  # keeps 1, 1.0 and true apart as keys of a cache

    def __post_init__(self) -> None:
        object.__setattr__(self, "written", repr(self.value))


@dataclass(frozen=True)
class Call:
    name: str  # a function in lower case; an operator as a symbol or in upper case
    arguments: tuple[Node, ...]


Node = Column | Literal | Call


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)


def columns_in(node: Node) -> list[str]:
    return list(dict.fromkeys(part.name for part in walk(node) if isinstance(part, Column)))

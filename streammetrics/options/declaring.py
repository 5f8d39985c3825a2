"""How an option is declared, and how users' keywords become checked values."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, Self

from streammetrics.errors import OptionError, suggestion
from streammetrics.options.spans import Span


class Group(Enum):
    """The headings of --help, in order."""

    COLUMNS = "What is scored"
    KEYS = "Groups and time"
    METRICS = "Metrics"
    BACKTESTS = "Backtests"
    FORECASTS = "Probabilistic forecasts"
    ROWS = "Which rows"
    FILES = "Reading files"
    MONITOR = "Monitoring"
    STATES = "States"
    VIEW = "The view"
    OUTPUT = "Checks and output"
    RUNNING = "Running"


@dataclasses.dataclass(frozen=True)
class Option:
    form: Callable[[Any, str], Any]  # checks a value, and gives it its one shape
    group: Group
    metavar: str  # empty for a switch
    help: str
    repeated: bool = False
    choices: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # if they are other than --its-name
    path: bool = False  # in a configuration file, it is relative to that file

    def checked(self, value: Any, name: str) -> Any:
        if self.choices and value not in self.choices:
            raise OptionError(f"`{name}` is {value!r}. Choose from {', '.join(self.choices)}.")
        return self.form(value, name)


def option(form: Any, group: Group, metavar: str, help: str, default: Any = None, **details: Any) -> Any:
    """A field of an `Options` class. No value appears in a repr, since some hold credentials."""
    declared = Option(form, group, metavar, help, **details)
    return dataclasses.field(default=default, repr=False, metadata={"option": declared})


@dataclasses.dataclass(frozen=True)
class Options:
    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return cls(**cls.checked(given))._completed()

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Option]:
        return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Each option on its own. None means not given."""
        (own,), declared = deal(given, cls), cls.declared()
        return {name: declared[name].checked(value, name) for name, value in own.items() if value is not None}

    def _completed(self) -> Self:
        """Refuse options that contradict each other, and fill in defaults that depend on others."""
        return self


def deal(given: Mapping[str, Any], *kinds: type[Options]) -> list[dict[str, Any]]:
    """Give each option to the first of these kinds that has it."""
    dealt: list[dict[str, Any]] = [{} for _ in kinds]
    for name, value in given.items():
        for kind, own in zip(kinds, dealt, strict=True):
            if name in kind.declared():
                own[name] = value
                break
        else:
            known = [*kind.declared() for kind in kinds]
            raise OptionError(f"There is no option {name!r} here.{suggestion(name, known)}")
    return dealt


def as_json(value: Any) -> Any:
    """A checked value as JSON would give it back. Every form accepts this shape too."""
    if isinstance(value, tuple):
        return [as_json(item) for item in value]
    return str(value) if isinstance(value, Span) else value


def in_words(value: Any) -> str:
    """A value for a message, as a user would have written it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple | list):
        items = ["=".join(map(str, item)) if isinstance(item, tuple | list) else str(item) for item in value]
        return ", ".join(items) or "not given"
    return "not given" if value is None else str(value)

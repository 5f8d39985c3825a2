"""A command whose flags, help and configuration file all follow from the declarations of its options."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
lazy import tomllib

import click

from streammetrics.errors import OptionError, reason, suggestion
from streammetrics.options import forms
from streammetrics.options.declaring import Group, Option, Options

_TYPES: dict[Any, type] = {forms.level: float, forms.seconds: float, forms.positive: int, forms.count: int}
_CONFIG = Option(forms.text, Group.RUNNING, "FILE", "Options from a TOML file, under their Python names. Flags win.")


def declared(*kinds: type[Options], without: tuple[str, ...] = ()) -> dict[str, Option]:
    """Where two kinds have an option of one name, the first has it."""
    options: dict[str, Option] = {}
    for kind in kinds:
        options |= {name: each for name, each in kind.declared().items() if name not in (*options, *without)}
    return options


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Command(click.Command):
    def __init__(
        self, name: str, noun: str, options: Mapping[str, Option], run: Callable[[str, dict[str, Any]], None], help: str
    ) -> None:
        self.options, self._noun, self._run = options, noun, run
        paths = click.Argument(["sources"], metavar=f"{noun}...", nargs=-1)
        flags = [_flag(name, each) for name, each in {**options, "config": _CONFIG}.items()]
        super().__init__(name, params=[paths, *flags], callback=self._call, help=help)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[Group, list[tuple[str, str]]] = {group: [] for group in Group}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records[self.options.get(parameter.name or "", _CONFIG).group].append(record)
        for group, own in records.items():
            if own:
                with formatter.section(group.value):
                    formatter.write_dl(own)

    def _call(self, **values: Any) -> None:
        # Only what the user gave is passed on, so that defaults are declared once and a store keeps its own.
        given = {name: value for name, value in values.items() if value is not None and value != ()}
        if "config" in given:
            given = self._configured(given.pop("config")) | given
        if not given.get("sources"):
            raise click.UsageError(f"Missing argument '{self._noun}...'.")
        self._run(self.name or "", given)

    def _configured(self, path: str) -> dict[str, Any]:
        try:
            with open(path, "rb") as stream:
                settings = tomllib.loads(stream.read().decode("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise OptionError(f"--config {path} cannot be read: {reason(error)}.") from None
        known = ["sources", *self.options]
        for name, value in settings.items():
            if name not in known:
                raise OptionError(f"{path}: '{self.name}' has no option {name!r}.{suggestion(name, known)}")
            if name == "reference" and _is_range_of_time(value):
                continue
            if name == "sources" or self.options[name].path:
                paths = [_beside(path, each) for each in forms.texts(value, name)]
                settings[name] = paths if name == "sources" or self.options[name].repeated else _only(paths, name)
        return settings


def _flag(name: str, option: Option) -> click.Option:
    names = [*(option.flags or [flag_of(name)]), name]
    if not option.metavar:
        return click.Option(names, help=option.help, is_flag=True, default=None)
    if option.choices:
        return click.Option(names, help=option.help, type=click.Choice(option.choices))
    help = f"{option.help} Repeatable." if option.repeated else option.help
    kind = _TYPES.get(option.form, str)
    return click.Option(names, help=help, metavar=option.metavar, multiple=option.repeated, type=kind)


def _is_range_of_time(reference: Any) -> bool:
    return reference == "previous" or isinstance(forms.reference(reference, "reference"), tuple)


def _beside(config: str, path: str) -> str:
    """Standard input and a URL are not paths."""
    if path == "-" or re.match(r"[\w+]{2,}://", path):
        return path
    return os.path.join(os.path.dirname(config), os.path.expanduser(path))


def _only(paths: list[str], name: str) -> str:
    if len(paths) != 1:
        raise OptionError(f"`{name}` takes one path.")
    return paths[0]

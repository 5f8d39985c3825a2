"""What the command line says on standard error."""

import re
import sys

import click

from streammetrics.options import CHOICES, Reading, Spec, View, option_names
from streammetrics.text import printable, wrap

_OPTIONS = {
    *CHOICES,
    "skip_duplicates",
    "check",
    *(name for kind in (Spec, Reading, View) for name in option_names(kind)),
}


def as_flags(text: str) -> str:
    """Respell the options in a message as the command line has them."""
    return re.sub(
        r"`(\w+)`", lambda match: f"--{match[1].replace('_', '-')}" if match[1] in _OPTIONS else match[0], text
    )


def say(message: str) -> None:
    """Wrapped on a terminal; one line in a log."""
    message = as_flags(message)
    click.echo(wrap(message, indent="  ") if sys.stderr.isatty() else printable(message), err=True)

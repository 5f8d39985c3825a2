"""What the command line says on standard error."""

import re
import sys

import click

from streammetrics.cli.flags import declared, flag_of
from streammetrics.cli.options import Merging, Output, Pooling, Saving, Watching
from streammetrics.options import Reading, Spec, View
from streammetrics.options.reading import Policies
from streammetrics.text import printable, wrap

_OPTIONS = declared(Spec, Reading, View, Policies, Merging, Output, Pooling, Saving, Watching)


def as_flags(text: str) -> str:
    """Respell the options in a message as the command line has them."""
    return re.sub(r"`(\w+)`", lambda match: flag_of(match[1]) if match[1] in _OPTIONS else match[0], text)


def say(message: str) -> None:
    """Wrapped on a terminal; one line in a log."""
    message = as_flags(message)
    click.echo(wrap(message, indent="  ") if sys.stderr.isatty() else printable(message), err=True)

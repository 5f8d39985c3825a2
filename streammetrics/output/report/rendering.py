"""From the parts of the page to its HTML."""

import base64
import functools
import hashlib
import re
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from streammetrics.options import Spec, View
from streammetrics.text import printable

_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff]+( +[\u0590-\u08ff]+)*")


def render(parts: dict[str, Any]) -> str:
    script = resources.files(__package__).joinpath("report.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _template().render(parts, script=Markup(script), script_hash=digest)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"sentence": _sentence, "css_string": _css_string}
    return environment.get_template("report.html.jinja")


def _sentence(text: str) -> Markup:
    """Escaped, with options as code. Words that run right to left are isolated, or they would move the numbers."""
    options = "|".join({*Spec.declared(), *View.declared()})
    html = re.sub(f"`({options})`", r"<code>\1</code>", str(escape(printable(text))))
    return Markup(_RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", html))


def _css_string(text: str) -> Markup:
    """All but letters and digits are written as numbers, so that nothing can end the string or the style sheet."""
    return Markup('"' + re.sub("[^A-Za-z0-9]", lambda match: f"\\{ord(match[0]):06x}", printable(text)) + '"')

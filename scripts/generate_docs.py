"""Write the pages of the manual that come from the code. A test checks that they are current."""

from pathlib import Path

import click

from streammetrics.cli import main
from streammetrics.metrics.catalogue import CATALOGUE
from streammetrics.output.catalogue import facts

DOCS = Path(__file__).resolve().parent.parent / "docs"
MARK = "<!-- Below this line, scripts/generate_docs.py writes the page. -->\n"


def metrics():
    for entry in CATALOGUE:
        described = facts(entry)
        advice, described["Formula"] = described.pop("Advice"), f"`{described['Formula']}`"
        yield f"### {entry.name}\n\n{advice}\n\n" + "".join(f"- {name}: {text}\n" for name, text in described.items())


def commands():
    root = click.Context(main, info_name="streammetrics", terminal_width=110, **main.context_settings)
    for name, command in main.commands.items():
        yield f"## {name}\n\n```text\n{command.get_help(click.Context(command, root, name))}\n```\n"


def pages():
    for path, sections in ((DOCS / "metrics.md", metrics), (DOCS / "commands.md", commands)):
        yield path, "\n".join([path.read_text("utf-8").split(MARK)[0] + MARK, *sections()])


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text, "utf-8")

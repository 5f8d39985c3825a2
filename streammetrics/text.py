"""Text that is safe to print."""

import re
import textwrap

WIDTH = 80

# Control characters, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text, with nothing that a terminal would act on."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def wrap(sentence: str, width: int = WIDTH, indent: str = "") -> str:
    return textwrap.fill(
        printable(sentence), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )

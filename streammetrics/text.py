"""Text that is safe to print."""

import re
import textwrap

lazy from rich.cells import cell_len, set_cell_size

WIDTH = 80

# Control characters, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text, with nothing that a terminal would act on."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def wrap(sentence: str, width: int = WIDTH, indent: str = "") -> str:
    text = printable(sentence)
    if not text.isascii():  # while lines are filled, a wide character gets a second one to count
        text = "".join(character.ljust(width_of(character), "\0") for character in text)
    lines = textwrap.fill(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return lines.replace("\0", "")


def shortened(text: str, width: int) -> str:
    """From the middle, since long names tend to differ at their ends. A number held as text stays whole."""
    if width_of(text) <= width or re.fullmatch(r"[-+.\d]{1,40}", text):
        return text
    tail = (width - 3) // 2
    return f"{set_cell_size(text, width - 3 - tail)}...{set_cell_size(text[::-1], tail)[::-1]}"


def width_of(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return cell_len(text)

"""LIKE, and regular expressions in DuckDB's syntax, which is RE2's."""

import polars as pl

from streammetrics.sources.sql.strings import lower
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import BOOLEAN, TEXT, Need, Value, function, literal

# These are ASCII in RE2, and would take in all of Unicode in Polars.
_CLASSES = {"d": "[0-9]", "w": "[0-9A-Za-z_]", "s": r"[\t\n\f\r ]"}
_ESCAPES = _CLASSES | {letter.upper(): f"[^{members[1:]}" for letter, members in _CLASSES.items()}
_ESCAPES |= {"b": r"(?-u:\b)", "<": "<", ">": ">"}


@function("LIKE", Need.TEXT)
def like(text: Value, pattern: Value, escape: Value | None = None) -> Value:
    mark = escape.fixed("The escape character") if escape else ""
    regex, characters = "", iter(pattern.fixed("The pattern"))
    for character in characters:
        if character != mark:
            regex += {"%": ".*", "_": "."}.get(character) or pl.escape_regex(character)
        elif escaped := next(characters, None):
            regex += pl.escape_regex(escaped)
        else:
            raise RefusalError("The pattern ends with its escape character.")
    return Value(text.expr.str.contains(f"(?s)^{regex}$"), BOOLEAN)


@function("ILIKE", Need.TEXT)
def like_in_any_case(text: Value, pattern: Value, escape: Value | None = None) -> Value:
    pattern.fixed("The pattern")
    return like(lower(text), literal(pl.select(lower(pattern).expr).item()), escape)


def _regex(pattern: Value, options: Value | None, allowed: str = "cis") -> str:
    """In Polars' syntax."""
    flags = options.fixed("The options") if options else ""
    if not set(flags) <= set(allowed):
        raise RefusalError(f"The options of this regular expression can be {', '.join(allowed)}.")
    regex, characters, in_class = "", iter(pattern.fixed("The pattern")), False
    for character in characters:
        if character == "\\":
            escaped = next(characters, "")
            regex += _ESCAPES.get(escaped, f"\\{escaped}")
            continue
        if in_class and (character in "&~" or (character == "-" and regex.endswith("-"))):  # operators in Polars
            regex += "\\"
        elif in_class and character == "[":
            raise RefusalError(r"Write [ as \[ inside a class, and [[:alpha:]] and its like as ranges.")
        opens_class = regex.endswith(("[", "[^")) and not regex.endswith((r"\[", r"\[^"))
        in_class = character == "[" or (in_class and (character != "]" or opens_class))
        regex += character
    modes = ("i" if flags.rfind("i") > flags.rfind("c") else "") + ("s" if "s" in flags else "")
    try:
        pl.Series([""]).str.contains(regex)
    except pl.exceptions.PolarsError:
        raise RefusalError(f"{pattern.constant!r} is not a regular expression that it can use.") from None
    return f"(?{modes}:{regex})"


@function("regexp_matches", Need.TEXT)
def matches(text: Value, pattern: Value, options: Value | None = None) -> Value:
    return Value(text.expr.str.contains(_regex(pattern, options)), BOOLEAN)


function("~*", Need.TEXT)(lambda text, pattern: matches(text, pattern, literal("i")))


@function("regexp_full_match", Need.TEXT)
def matches_whole(text: Value, pattern: Value, options: Value | None = None) -> Value:
    return Value(text.expr.str.contains(f"^{_regex(pattern, options)}$"), BOOLEAN)


@function("regexp_extract", Need.TEXT, Need.TEXT, Need.INTEGER, Need.TEXT)
def extract(text: Value, pattern: Value, group: Value | None = None, options: Value | None = None) -> Value:
    index = group.fixed("The group") if group else 0
    if not 0 <= index <= 9:
        raise RefusalError("The group must lie between 0 and 9.")
    found = text.expr.str.extract(_regex(pattern, options), index)
    return Value(pl.when(text.is_present()).then(found.fill_null("")), TEXT)


@function("regexp_replace", Need.TEXT)
def substitute(text: Value, pattern: Value, replacement: Value, options: Value | None = None) -> Value:
    regex = _regex(pattern, options, allowed="cisg")
    groups = len(pl.Series([""]).str.extract_groups(f"({regex})").struct.fields)  # with the whole match
    written, characters = "", iter(replacement.fixed("The replacement"))
    for character in characters:
        if character != "\\":
            written += "$$" if character == "$" else character
        elif (escaped := next(characters, "")) == "\\":
            written += escaped
        elif escaped.isdecimal() and int(escaped) < groups:
            written += f"${{{escaped}}}"
        else:
            raise RefusalError(rf"The replacement has \{escaped}, which is not one of the pattern's groups.")
    everywhere = options is not None and "g" in options.constant
    return Value((text.expr.str.replace_all if everywhere else text.expr.str.replace)(regex, written), TEXT)

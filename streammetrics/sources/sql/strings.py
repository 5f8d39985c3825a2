"""Functions on text."""

import functools
from collections.abc import Callable

import polars as pl

from streammetrics.sources.sql.casts import as_text
from streammetrics.sources.sql.tree import RefusalError
from streammetrics.sources.sql.values import BOOLEAN, SMALL, TEXT, WHOLE, Need, Value, checked, function, literal

_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))  # Unicode's class Zs
_LONGEST = 2**31 - 1


def _joined(values: tuple[Value, ...], separator: str, skip_nulls: bool) -> Value:
    texts = [as_text(value) for value in values]
    joined = pl.concat_str([text.expr for text in texts], separator=separator, ignore_nulls=skip_nulls)
    return Value(joined, TEXT, faults=tuple(*text.faults for text in texts))


function("||")(lambda left, right: _joined((left, right), "", skip_nulls=False))
function("concat")(lambda first, *others: _joined((first, *others), "", skip_nulls=True))


@function("concat_ws", Need.TEXT, Need.ANY)
def concat_with_separator(separator: Value, first: Value, *others: Value) -> Value:
    return _joined((first, *others), separator.fixed("The separator"), skip_nulls=True)


@function("lower, lcase", Need.TEXT)
def lower(text: Value) -> Value:
    """DuckDB maps each letter to one other, whatever its neighbours. Polars would not, for these."""
    return Value(text.expr.str.replace_many(["İ", "Σ"], ["i", "σ"]).str.to_lowercase(), TEXT)


@function("upper, ucase", Need.TEXT)
def upper(text: Value) -> Value:
    capitals = text.expr.str.replace_all("ß", "ẞ", literal=True).str.to_uppercase()
    return checked(capitals, TEXT, capitals.str.len_chars() != _length(text), "A letter has no single capital.")


def _length(text: Value) -> pl.Expr:
    return text.expr.str.len_chars().cast(WHOLE)


def _count(number: Value) -> pl.Expr:
    return number.expr.cast(pl.Int128).clip(-_LONGEST, _LONGEST).cast(WHOLE)


function("length, len, char_length, character_length", Need.TEXT)(lambda text: Value(_length(text).cast(SMALL), SMALL))
function("strlen", Need.TEXT)(lambda text: Value(text.expr.str.len_bytes().cast(WHOLE), WHOLE))
function("bit_length", Need.TEXT)(lambda text: Value(text.expr.str.len_bytes().cast(WHOLE) * 8, WHOLE))
function("reverse", Need.TEXT)(lambda text: Value(text.expr.str.reverse(), TEXT))
function("starts_with, prefix", Need.TEXT)(lambda text, part: Value(text.expr.str.starts_with(part.expr), BOOLEAN))
function("ends_with, suffix", Need.TEXT)(lambda text, part: Value(text.expr.str.ends_with(part.expr), BOOLEAN))
function("contains", Need.TEXT)(lambda text, part: Value(text.expr.str.contains(part.expr, literal=True), BOOLEAN))


def _slice(text: Value, start: pl.Expr, end: pl.Expr) -> Value:
    """Positions count from 0, and may lie beyond either end."""
    start, end = start.clip(0), end.clip(0)
    part = text.expr.str.slice(start, (end - start).clip(0))
    return Value(pl.when(start.is_not_null() & end.is_not_null()).then(part), TEXT)


@function("substring, substr", Need.TEXT, Need.INTEGER)
def substring(text: Value, first: Value, length: Value | None = None) -> Value:
    """A negative position counts from the end, and a negative length reaches backward."""
    position, count = _count(first), _count(length or literal(_LONGEST))
    start = pl.when(position < 0).then(_length(text) + position).otherwise(position - 1)
    part = _slice(text, start + count.clip(upper_bound=0), start + count.clip(0))
    if length is None:
        return part
    # There, DuckDB's answer depends on whether the other rows are all ASCII.
    outside = (position < 0) & (start < 0) | (count < 0) & (start > _length(text))
    return checked(part.expr, TEXT, outside.fill_null(False), "SUBSTRING counts backward from outside the text.")


@function("left", Need.TEXT, Need.INTEGER)
def left(text: Value, number: Value) -> Value:
    count = _count(number)
    return _slice(text, pl.lit(0), pl.when(count < 0).then(_length(text) + count).otherwise(count))


@function("right", Need.TEXT, Need.INTEGER)
def right(text: Value, number: Value) -> Value:
    count = _count(number)
    return _slice(text, pl.when(count < 0).then(-count).otherwise(_length(text) - count), _length(text))


@function("strpos, instr", Need.TEXT)
def position(text: Value, part: Value) -> Value:
    wanted = part.fixed("The text to find")
    before = text.expr.str.splitn(wanted, 2).struct[0].str.len_chars().cast(SMALL) if wanted else pl.lit(0, SMALL)
    return Value(text.expr.str.contains(wanted, literal=True).cast(SMALL) * (before + 1), SMALL)


@function("replace", Need.TEXT)
def replace(text: Value, old: Value, new: Value) -> Value:
    wanted, replacement = old.fixed("The text to replace"), new.fixed("The replacement")
    return Value(text.expr.str.replace_all(wanted, replacement, literal=True) if wanted else text.expr, TEXT)


@function("split_part", Need.TEXT, Need.TEXT, Need.INTEGER)
def split_part(text: Value, separator: Value, number: Value) -> Value:
    index = number.fixed("The number of the part")
    parts = text.expr.str.split(separator.fixed("The separator"))
    part = parts.list.get(index - 1 if index > 0 else index, null_on_oob=True).fill_null("") if index else pl.lit("")
    return Value(pl.when(text.is_present()).then(part), TEXT)


def _trim(strip: str, text: Value, characters: Value | None = None) -> Value:
    unwanted = characters.fixed("What to trim") if characters else _SPACES
    return Value(getattr(text.expr.str, strip)(unwanted) if unwanted else text.expr, TEXT)


function("trim", Need.TEXT)(functools.partial(_trim, "strip_chars"))
function("ltrim", Need.TEXT)(functools.partial(_trim, "strip_chars_start"))
function("rtrim", Need.TEXT)(functools.partial(_trim, "strip_chars_end"))


def _pad(join: Callable[[pl.Expr, pl.Expr], pl.Expr], text: Value, length: Value, filler: Value) -> Value:
    width, fill = max(0, length.fixed("The length to pad to")), filler.fixed("The padding")
    if not fill or width > 10_000:
        raise RefusalError("Padding needs at least one character, and a length of at most 10,000.")
    padding = _slice(literal(fill * width), pl.lit(0), width - _length(text))
    return Value(join(text.expr.str.slice(0, width), padding.expr), TEXT)


function("lpad", Need.TEXT, Need.INTEGER, Need.TEXT)(functools.partial(_pad, lambda text, padding: padding + text))
function("rpad", Need.TEXT, Need.INTEGER, Need.TEXT)(functools.partial(_pad, lambda text, padding: text + padding))

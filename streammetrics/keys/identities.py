"""Keys as words that are equal whenever the keys are the same, whatever their types and with no table of texts.

An integer or a time is held exactly. Any other key is a 128-bit hash of its text: among a billion keys, the chance
that any two share one is 1e-21.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streammetrics.kernels.compiling import Bytes, Ints, Ints2, OutBytes, inner, kernel
from streammetrics.kernels.intrinsics import word_at
from streammetrics.keys.groups import Grouper
from streammetrics.keys.values import as_text, canonical, is_text

ALL_INTEGERS = np.zeros(0, dtype=np.int64)  # stands for kinds that are all _INTEGER

_INTEGER, _CLOCK_TIME, _INSTANT, _NULL = range(4)  # kinds; that of a text is the second half of its hash
_KIND_MULTIPLIER = 0x2545F4914F6CDD1D
_WORDS, _DIGITS, _UNSURE = range(3)  # forms of text: one that has no other spelling, a plain integer, and the rest
_TIME_FORMATS = (
    (r"^\d{4}-\d\d-\d\d$", "%F", _CLOCK_TIME),
    (r"^\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d{1,6})?$", "%FT%T%.f", _CLOCK_TIME),
    (r"^\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(\.\d{1,6})?Z$", "%FT%T%.fZ", _INSTANT),
)
# Arrow's view of a text is 16 bytes: its length, then up to 12 bytes of text, or else ending in the text's offset.
_VIEW, _LONGEST_INLINE = 16, 12
_HIGH_BITS = 0x8080808080808080 - 2**64  # of each byte, which only text outside ASCII sets
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _EXPONENT, _TRUE, _FALSE = b"09-+.eTF"


class Identities(NamedTuple):
    values: Ints2  # a row for each key column
    kinds: Ints  # one word for what all of a row's values mean, or ALL_INTEGERS

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.kinds.nbytes

    def all_kinds(self) -> Ints:
        return self.kinds if len(self.kinds) else np.zeros(self.values.shape[1], dtype=np.int64)

    def between(self, start: int, end: int) -> Identities:
        return Identities(np.ascontiguousarray(self.values[:, start:end]), self.kinds[start:end])

    def same_as(self, other: Identities) -> bool:
        if not np.array_equal(self.values, other.values):
            return False
        return len(self.kinds) == len(other.kinds) == 0 or np.array_equal(self.all_kinds(), other.all_kinds())


def identify(keys: Sequence[pl.Series]) -> Identities:
    """Nulls have an identity too, which is that of no other key."""
    values, kinds = zip(*map(_identify_column, keys), strict=True)
    matrix = values[0][np.newaxis] if len(keys) == 1 else np.stack(values)
    if not any(map(len, kinds)):
        return Identities(matrix, ALL_INTEGERS)
    terms = [own if len(own) else np.zeros(len(keys[0]), dtype=np.int64) for own in kinds]
    return Identities(matrix, functools.reduce(lambda total, own: total * _KIND_MULTIPLIER + own, terms))


def _identify_column(key: pl.Series) -> tuple[Ints, Ints]:
    if key.dtype != pl.Int64:
        key = key.cast(pl.String) if is_text(key.dtype) else canonical(key)
    if key.dtype == pl.Int64:
        values, kinds = key.fill_null(0).to_numpy() if key.has_nulls() else key.to_numpy(), ALL_INTEGERS
    elif isinstance(key.dtype, pl.Date | pl.Datetime):
        times = key.cast(pl.Datetime("us")) if key.dtype == pl.Date else key
        values = times.cast(pl.Int64).fill_null(0).to_numpy()
        kinds = np.full(len(key), _INSTANT if getattr(key.dtype, "time_zone", None) else _CLOCK_TIME)
    else:
        values, kinds = _identify_text((key if key.dtype == pl.String else as_text(key)).fill_null("0"))
    if key.has_nulls():
        kinds = np.where(key.is_null().to_numpy(), _NULL, kinds if len(kinds) else _INTEGER)
    return values, kinds


def _identify_text(text: pl.Series) -> tuple[Ints, Ints]:
    forms = _forms(text)
    if not (forms == _UNSURE).any():
        return _identify_spelled(text, forms)
    # Respelling is slow, but the texts that need it, such as dates, mostly repeat.
    grouper = Grouper(1)
    numbers = grouper.number([text])
    distinct = as_text(grouper.keys().to_series())
    values, kinds = _identify_spelled(distinct, _forms(distinct))
    return values.take(numbers), kinds.take(numbers) if len(kinds) else kinds


def _identify_spelled(text: pl.Series, forms: Bytes) -> tuple[Ints, Ints]:
    if (forms == _DIGITS).all() and not (integers := text.cast(pl.Int64, strict=False)).has_nulls():
        return integers.to_numpy(), ALL_INTEGERS
    values, kinds = (text.hash(seed).to_numpy().view(np.int64) for seed in (1, 2))
    if (forms == _WORDS).all():
        return values, kinds
    values, kinds = values.copy(), kinds.copy()

    def hold_exactly(rows: Ints, parsed: pl.Series, kind: int) -> None:
        rows = rows[parsed.is_not_null().to_numpy()]
        values[rows], kinds[rows] = parsed.drop_nulls().cast(pl.Int64).to_numpy(), kind

    digits, unsure = np.flatnonzero(forms == _DIGITS), np.flatnonzero(forms == _UNSURE)
    hold_exactly(digits, text.gather(digits).cast(pl.Int64, strict=False), _INTEGER)
    for pattern, time_format, kind in _TIME_FORMATS:
        if len(rows := unsure[text.gather(unsure).str.contains(pattern).to_numpy()]):
            times = text.gather(rows).str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
            hold_exactly(rows, times, kind)
    return values, kinds


def _forms(text: pl.Series) -> Bytes:
    array = text.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    if len(array.buffers()) > 3:  # long texts lie in several buffers; the older layout gathers them into one
        array = pl.Series(text.rechunk().to_arrow()).to_arrow(compat_level=pl.CompatLevel.newest())
    _, all_views, *contents = array.buffers()
    if len(contents) > 1:  # as past 4 GB
        return np.full(len(text), _UNSURE, dtype=np.uint8)
    views = np.frombuffer(all_views, dtype=np.uint8)[_VIEW * array.offset : _VIEW * (array.offset + len(text))]
    forms = np.empty(len(text), dtype=np.uint8)
    _classify(views, np.frombuffer(contents[0] if contents else b"", dtype=np.uint8), forms)
    return forms


@kernel
def _classify(views: Bytes, long_texts: Bytes, forms: OutBytes) -> None:
    for row in range(len(forms)):
        head, tail = word_at(views, _VIEW * row), word_at(views, _VIEW * row + 8)
        length = head & 0xFFFFFFFF
        if length <= _LONGEST_INLINE:
            start, ored = _VIEW * row + 4, head | tail
            form = _form(views, start, start + length) if length else _WORDS
        else:
            start = (tail >> 32) & 0xFFFFFFFF
            ored = word_at(long_texts, start + length - 8)
            for at in range(start, start + length - 8, 8):
                ored |= word_at(long_texts, at)
            form = _form(long_texts, start, start + length)
        forms[row] = _UNSURE if ored & _HIGH_BITS else form


@inner
def _form(data: Bytes, start: int, end: int) -> int:
    length, first = end - start, data[start]
    if first in (_TRUE, _FALSE):
        return _UNSURE if length <= len("false") else _WORDS
    if length >= len("2024-01-01") and data[start + 4] == _MINUS and data[start + 7] == _MINUS:
        return _UNSURE
    digits = start + 1 if first == _MINUS else start
    at = digits
    while at < end and _ZERO <= data[np.uint64(at)] <= _NINE:
        at += 1
    if at == digits:
        return _WORDS
    if at == end:
        return _WORDS if data[digits] == _ZERO and length > 1 else _DIGITS  # 007 is a code
    has_exponent = data[at] == _EXPONENT and at == digits + 1 and at + 1 < end and data[at + 1] in (_PLUS, _MINUS)
    return _UNSURE if data[at] == _POINT or has_exponent else _WORDS

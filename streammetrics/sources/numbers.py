"""Columns of any numeric type, or of text, as float64."""

import re
from collections.abc import Hashable, Iterable
from enum import Enum

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streammetrics.errors import InputError
from streammetrics.keys.values import is_text
from streammetrics.sources.batch import Batch

INFINITE = "is infinite. Correct it, or make it a missing value."
MISSING = ["", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "?", ".", "\\n"]  # in lower case

_SPACES = " '\u2019\u00a0\u202f\u2009"  # which, like apostrophes, can only separate thousands
_CURRENCIES = "$€£¥₹"
_AMBIGUOUS = rf"^[\s{_CURRENCIES}(+−-]*[1-9]\d{{0,2}}[.,]\d{{3}}[\s{_CURRENCIES})-]*$"
_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.+-"}
_C_NAN = r"^[+-]?nan\([a-z0-9_]*\)$"  # such as -nan(ind) on Windows. Arrow reads these as NaN too.
_EVIDENCE_ROWS = 1000
_IN_NUMPY = pl.Float64 | pl.Float32 | pl.Int64 | pl.Int32


class Mark(Enum):
    """What is known of a file's decimal mark."""

    POINT = "."
    COMMA = ","
    UNSEEN = "unseen"  # 1.200 is a decimal, as nearly always, and 1,200 is refused
    DOUBTFUL = "doubtful"  # both are refused

    @property
    def is_sure(self) -> bool:
        return self in (Mark.POINT, Mark.COMMA)

    @classmethod
    def named(cls, decimal_comma: bool | None) -> Mark | None:
        return None if decimal_comma is None else cls.COMMA if decimal_comma else cls.POINT


def _fraction(mark: str) -> str:
    """A number whose one mark cannot separate thousands, which has one to three digits before and three after."""
    return rf"(?:0|\d{{4,}})?[{mark}]\d+|\d+[{mark}](?:\d\d?|\d{{4,}})|\d+[{mark}]\d+[eE][+-]?\d+"


def _thousands(separators: str) -> str:
    """Groups of three, or as in India, of two and then three."""
    return rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+|[1-9]\d?(?:[{separators}]\d\d)+[{separators}]\d{{3}}"


def _showing(mark: str, other: str) -> str:
    twice = rf"[1-9]\d{{0,2}}(?:[{other}]\d\d\d?)+[{other}]\d{{3}}"
    return rf"{_fraction(mark)}|(?:{_thousands(other + _SPACES)})[{mark}]\d+|{twice}"


def _whole_cell(pattern: str) -> str:
    return rf"(?m)^[\s{_CURRENCIES}+−-]*(?:{pattern})[\s{_CURRENCIES}-]*$"


_SHOWING = {Mark.POINT: _whole_cell(_showing(".", ",")), Mark.COMMA: _whole_cell(_showing(",", "."))}
_FRACTIONS = {mark: _whole_cell(_fraction(mark.value)) for mark in _SHOWING}


def mark_question(column: str) -> Hashable:
    return "decimal mark", column


def is_ambiguous(text: pl.Series) -> pl.Series:
    return text.str.contains(_AMBIGUOUS)


def shown_mark(column: pl.Series) -> Mark | None:
    """The mark that most of the cells that leave no doubt have. The first few usually settle it."""
    text = column.cast(pl.String)
    for cells in (text.head(_EVIDENCE_ROWS), text):
        counts = {mark: cells.str.contains(pattern).sum() for mark, pattern in _SHOWING.items()}
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
    return None


def mark_in_sample(sample: Iterable[list[str]], numbers: list[int], separator: str) -> Mark:
    """What a file's first rows show: in the number columns, or failing that in the others."""

    def shown(patterns: dict[Mark, str], cells: str) -> list[Mark]:
        has_marks = "." in cells or "," in cells
        return [mark for mark, pattern in patterns.items() if has_marks and re.search(pattern, cells)]

    rows = []
    for row in sample:
        if marks := shown(_SHOWING, "\n".join(row[i] for i in numbers if i < len(row))):
            return marks[0]
        rows.append(row)
    columns = ["\n".join(row[i] for row in rows if i < len(row)) for i in numbers]
    own = "\n".join(columns)
    # Where commas separate cells, a quoted one in some other column proves little.
    marks = shown(_FRACTIONS, "\n".join(*row for row in rows))
    if separator == ",":
        return Mark.POINT if Mark.POINT in marks or ("." in own and "," not in own) else Mark.UNSEEN
    if marks == [Mark.COMMA] and "." in own and separator != ";":  # the other column may hold lists, such as 1,2
        return Mark.DOUBTFUL
    if len(marks) == 1:
        return marks[0]
    # Few formats write both 950 and 1.200 for fractions.
    bare, grouped = _whole_cell(r"[1-9]\d{0,2}"), _whole_cell(r"[1-9]\d{0,2}\.\d\d0")
    mixed = any("." in column and re.search(bare, column) and re.search(grouped, column) for column in columns)
    return Mark.DOUBTFUL if mixed else Mark.UNSEEN


def read_numbers(text: pl.Series, mark: Mark) -> tuple[pl.Series, pl.Series]:
    """The numbers in a text column, and the rows that hold something else."""
    plain = text
    if mark == Mark.COMMA:  # a point would separate thousands here, so it must not parse as it stands
        plain = text.str.replace_many([".", ","], ["!", "."])
    elif mark == Mark.DOUBTFUL:
        plain = text.set(is_ambiguous(text).fill_null(False), "!")
    numbers = plain.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers, pl.Series(dtype=pl.UInt32)
    rows = (numbers.is_null() & text.is_not_null()).arg_true()
    cells = text.gather(rows)
    spelled = cells.str.strip_chars().str.to_lowercase()
    rows_with_values = ~(spelled.is_in(MISSING) | spelled.str.contains(_C_NAN))
    rows, cells = rows.filter(rows_with_values), cells.filter(rows_with_values)
    if not len(rows):
        return numbers, rows
    bare = _undecorated(cells, mark)
    mended = _without_thousands(bare, mark).cast(pl.Float64, strict=False)
    if not mark.is_sure:  # a price seldom has three decimals
        doubtful = cells.str.contains(f"[,{_CURRENCIES}]") | (mark == Mark.DOUBTFUL)
        mended = mended.set(is_ambiguous(bare) & doubtful, None)
    wrong = rows.filter(mended.is_null() & ~bare.str.to_lowercase().is_in(MISSING))
    return numbers.scatter(rows, mended), wrong


def _undecorated(cells: pl.Series, mark: Mark) -> pl.Series:
    """Without a list's brackets or a currency sign, and with an accountant's (7) and 7- as -7."""
    element = ".*?" if mark == Mark.COMMA else "[^,]*?"
    cells = cells.str.strip_chars().str.replace_many({"−": "-", **_FULL_WIDTH})
    for pattern, plain in (
        (rf"^\[\s*({element})\s*\]$", "${1}"),
        (rf"^([(+-]?)[{_CURRENCIES}]\s*(.+)|^(.+?)\s*[{_CURRENCIES}]$", "${1}${2}${3}"),
        (r"^\((\d.*)\)$|^(\d.*)-$", "-${1}${2}"),
    ):
        if cells.str.contains(pattern).any():
            cells = cells.str.replace(pattern, plain)
    return cells


def _without_thousands(cells: pl.Series, mark: Mark) -> pl.Series:
    point, other = (",", ".") if mark == Mark.COMMA else (".", ",")
    grouped = cells.str.contains(rf"^[+-]?(?:{_thousands(other + _SPACES)})(?:[{point}]\d*)?$")
    plain = cells.str.replace_all(f"[{other}{_SPACES}]", "").zip_with(grouped, cells.str.replace(f"[{other}]", "!"))
    return plain.str.replace(",", ".", literal=True)


def parse_numbers(text: pl.Series, decimal_comma: bool = False) -> tuple[pl.Series, int | None]:
    """The numbers that a text column shows without help from its file, and the first row that holds something else."""
    numbers, wrong = read_numbers(text, Mark.COMMA if decimal_comma else Mark.UNSEEN)
    return numbers, wrong[0] if len(wrong) else None


def number_column(batch: Batch, name: str, booleans: bool = False) -> pl.Series:
    """A float64 column, or an error that locates the first value that is no number."""
    column = batch.frame.get_column(name)
    if column.dtype == pl.Float64:
        return column
    if isinstance(column.dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        if len(long := (lists.list.len() > 1).arg_true()):
            raise batch.fault(long[0], name, "holds several values. Give each output its own column.")
        column = lists.list.first()
    kind = column.dtype
    if is_text(kind):
        text = column.cast(pl.String)
        if booleans:
            text = text.str.replace("^(?i)true$", "1").str.replace("^(?i)false$", "0")
        return _from_text(batch, text)
    if not (kind.is_numeric() or kind == pl.Null or (booleans and kind == pl.Boolean)):
        place = batch.place(0)
        raise InputError(
            f"{place}: column {name!r} is {kind}, not numeric. Name another, or convert it with `derive`.", place
        )
    return column.cast(pl.Float64)


def floats(batch: Batch, name: str, booleans: bool = False) -> NDArray[np.float64]:
    """As `number_column`, with NaN for what is missing."""
    column = batch.frame.get_column(name)
    return as_floats(column if column.dtype.is_numeric() else number_column(batch, name, booleans))


def as_floats(column: pl.Series) -> NDArray[np.float64]:
    """From any type of number, with NaN for null."""
    if isinstance(column.dtype, _IN_NUMPY) and not column.has_nulls():
        # NumPy reuses the memory of the last batch, which is still in the cache. Polars' cast does not.
        return column.to_numpy().astype(np.float64, copy=False)
    # Filling is vectorised; to_numpy would visit the nulls one by one.
    return column.cast(pl.Float64).fill_null(np.nan).to_numpy()


def _from_text(batch: Batch, text: pl.Series) -> pl.Series:
    whole = text.cast(pl.Int64, strict=False)
    if whole.null_count() == text.null_count():
        return whole.cast(pl.Float64)

    def read(part: Batch, cells: pl.Series, mark: Mark | None) -> pl.Series:
        numbers, wrong = read_numbers(cells, mark or Mark.UNSEEN)
        if len(wrong):
            raise part.fault(wrong[0], cells.name, f"is not a number. {_advice(cells[wrong[0]].strip(), mark)}")
        return numbers

    if batch.untyped.get(text.name):
        return read(batch, text, Mark.COMMA)
    return batch.read_as_settled(text, mark_question(text.name), shown_mark, read)


def _advice(cell: str, mark: Mark | None) -> str:
    if re.match(_AMBIGUOUS, cell):
        return (
            "Nothing in the file shows whether that is a decimal mark or one of its thousands separators. "
            "Say which mark is the decimal one with `decimal_comma` (--decimal-comma or --decimal-point)."
        )
    if mark == Mark.COMMA and re.match(_SHOWING[Mark.POINT], cell):
        return "It has a decimal point, in a file that is read with `decimal_comma`."
    if re.match(_SHOWING[Mark.COMMA], cell):
        return (
            "It has a decimal comma, where other numbers have points. If they separate thousands, pass `decimal_comma`."
        )
    return "Correct it, or leave the cell empty if the value is missing."

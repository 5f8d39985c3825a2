"""Times as people and spreadsheets write them, such as 1 Mar 2024 or 3/25/2024 1:05 PM."""

import re
from collections.abc import Hashable
from enum import Enum

import polars as pl

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: i for i, name in enumerate(_MONTHS, 1) for length in (3, len(name))} | {"sept": 9}

# These are matched against lower case.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_MONTH = r"((?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_GAP, _LOOSE_GAP = r"(?:[-/]|\. ?)", r"[-/., ]*"
_YEAR = r"(\d{4}|\d\d)"
_EITHER_WAY = rf"(\d\d?){_GAP}(\d\d?){_GAP}{_YEAR}"
# Each way to write a date, and its year, month and day.
_FORMS = {
    rf"(\d{{4}}){_GAP}(\d\d?){_GAP}(\d\d?)\.?": "$1 $2 $3",
    rf"{_DAY}{_LOOSE_GAP}{_MONTH}{_LOOSE_GAP}{_YEAR}": "$3 $2 $1",
    rf"{_MONTH}{_LOOSE_GAP}{_DAY}[-/, ]+{_YEAR}": "$3 $1 $2",
    rf"(\d{{4}}){_LOOSE_GAP}{_MONTH}{_LOOSE_GAP}{_DAY}": "$1 $2 $3",
    r"(\d{4})[-/](\d\d)": "$1 $2 1",
    rf"{_MONTH}{_LOOSE_GAP}(\d{{4}})": "$2 $1 1",
}
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?)?"
    r"\s?(?:(?P<half>[ap])\.?m\.?)? ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_ANY_DATE = re.sub(r"\((?!\?)", "(?:", "|".join([_EITHER_WAY, *_FORMS]))  # with no groups of its own
_WHOLE = rf"^{_WEEKDAY}(?P<date>{_ANY_DATE})(?:(?:[t_:]|,? +(?:at )?){_CLOCK})?$".replace(r"\d", "[0-9]")
_REARRANGED = {
    r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)": "$1-$2-$3 $4:$5:$6",  # ISO 8601's basic format
    r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$": "$2 $1 $4 $3",  # C's ctime
}

TIME_SPELLING = f"(?i){_WHOLE}"


class Order(Enum):
    DAY_FIRST = "$3 $2 $1"
    MONTH_FIRST = "$3 $1 $2"


def order_question(column: str) -> Hashable:
    return "order of day and month", column


def has_day_and_month(column: pl.Series) -> bool:
    """Whether the first value is a date whose numbers do not say which is which."""
    first = column.drop_nulls().head(100).cast(pl.String).str.to_lowercase()
    return bool(first.str.contains(rf"^\s*{_WEEKDAY}{_EITHER_WAY}\b").any())


def shown_order(column: pl.Series) -> Order | None:
    """What the first date with a day past 12 shows."""
    pattern = rf"(?i)^\s*{_WEEKDAY}({_EITHER_WAY})(?:\D|$)"
    dates = column.cast(pl.String).unique(maintain_order=True).str.extract(pattern)
    dates = dates.drop_nulls().unique(maintain_order=True)
    for date, (first, second, year) in zip(dates, dates.str.extract_all(r"\d+").to_list(), strict=True):
        if 1 <= int(first) <= 12 < int(second) <= 31:
            return Order.MONTH_FIRST
        # 25/03/24 might also be 24 March 2025.
        year_is_last = len(year) == 4 or int(year) > 31 or "." in date
        if 1 <= int(second) <= 12 < int(first) <= 31 and year_is_last:
            return Order.DAY_FIRST
    return None


def is_either_way(text: pl.Series) -> pl.Series:
    return text.str.contains(rf"(?i)^{_WEEKDAY}{_EITHER_WAY}(?:\D|$)")


def written_times(text: pl.Series, order: Order | None) -> pl.DataFrame:
    """Each cell's `time`, null if it cannot be read, and whether it is `zoned`, in which case the time is in UTC."""
    distinct = text.unique()
    rows = text.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
    return _distinct_times(distinct, order)[rows]


def _distinct_times(text: pl.Series, order: Order | None) -> pl.DataFrame:
    text = text.str.to_lowercase()
    for pattern, replacement in _REARRANGED.items():
        if text.str.contains(pattern).any():
            text = text.str.replace(pattern, replacement)
    parts = text.str.extract_groups(_WHOLE).struct.unnest()
    dates = parts["date"].unique()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "p"))
    offset = (60 * number("hours") + number("minutes")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    seconds = 3600 * hour + 60 * (number("minute") - offset) + number("second")
    micros = 10**6 * seconds + pl.col("fraction").str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    last_hour = pl.when(half.is_null()).then(23).otherwise(12)
    possible = (number("hour") <= last_hour) & (number("minute") < 60) & (number("second") < 60)
    possible &= (number("hours") < 24) & (number("minutes") < 60)
    midnight = pl.col("date").replace_strict(dates, _midnights(dates, order), return_dtype=pl.Int64)
    return parts.select(
        time=pl.when(possible).then(midnight + micros).cast(pl.Datetime("us")),
        zoned=pl.col("utc").is_not_null() | pl.col("sign").is_not_null(),
    )


def _midnights(dates: pl.Series, order: Order | None) -> pl.Series:
    """In microseconds."""
    if order is None:  # 01/01/2024 is the same either way, but 01/01/24 might begin with its year
        day_first, month_first = (_midnights(dates, either) for either in Order)
        in_doubt = (day_first != month_first) | dates.str.contains(rf"^\d\d?{_GAP}\d\d?{_GAP}\d\d$")
        return day_first.set(in_doubt.fill_null(True), None)
    forms = _FORMS | {_EITHER_WAY: order.value}
    date = pl.col("date")
    spelled = [
        pl.when(date.str.contains(f"^{form}$")).then(date.str.replace(f"^{form}$", fields))
        for form, fields in forms.items()
    ]
    fields = pl.coalesce(spelled).str.split(" ")
    year, month, day = (fields.list.get(i, null_on_oob=True) for i in range(3))
    century = pl.when(year.cast(pl.Int64) < 69).then(pl.lit("20")).otherwise(pl.lit("19"))  # as POSIX has it
    year = pl.when(year.str.len_bytes() == 2).then(century + year).otherwise(year)
    month = month.replace({name: str(number) for name, number in _MONTH_NUMBERS.items()})
    iso = pl.concat_str(year, month, day, separator="-")
    return dates.to_frame("date").select(iso.str.to_date("%Y-%m-%d", strict=False).dt.epoch("us")).to_series()

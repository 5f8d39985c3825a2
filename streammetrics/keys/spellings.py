"""The one text for a key that can be written in several ways."""

import polars as pl

_DATE = r"\d{4}-\d\d-\d\d"
_TINY = r"^-?([1-9](\.\d+)?e-\d\d?|0\.00000\d{0,15}[1-9])$"  # each library spells these its own way
_LARGE = r"^(?<sign>-?)(?<first>[1-9])(?:\.(?<rest>\d+))?e\+(?<power>\d\d)$"  # as R writes 100000; 12e3 may be a code
_TIME = (
    rf"^(?<date>{_DATE})[ T](?<minute>\d\d:\d\d)(?:(?<second>:\d\d)(?:\.0*|(?<fraction>\.\d*[1-9])0*)?)?"
    r" ?(?<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?$"
)
# identities.py spares texts this search, and must let through every one that it finds.
_MAY_CHANGE = rf"[^\x00-\x7f]|^-?\d+\.0+$|^(True|TRUE|False|FALSE)$|^{_DATE}[ T]|{_TINY}|{_LARGE}"
_MAY_CHANGE = _MAY_CHANGE.replace(r"\d", "[0-9]")  # Unicode's digits make each call slow to compile


def respelled(text: pl.Series) -> pl.Series:
    rows = text.str.contains(_MAY_CHANGE).arg_true()
    if rows.is_empty():
        return text
    before = text.gather(rows)
    distinct = before.unique()
    after = (
        distinct.str.normalize("NFC")
        .str.replace(r"^(-?[1-9]\d*|0)\.0+$", "${1}")
        .str.replace("^(True|TRUE)$", "true")
        .str.replace("^(False|FALSE)$", "false")
    )
    for pattern, respell in ((_TINY, _tiny_numbers), (_LARGE, _large_numbers), (_TIME, _times)):
        if len(found := after.str.contains(pattern).arg_true()):
            old = after.gather(found)
            after = after.scatter(found, respell(old).fill_null(old))
    return text.clone().scatter(rows, before.replace_strict(distinct, after))


def _tiny_numbers(text: pl.Series) -> pl.Series:
    return text.cast(pl.Float64).cast(pl.String)


def _large_numbers(text: pl.Series) -> pl.Series:
    """Whole numbers in full, digit by digit, since a float would round them."""
    rest, power = pl.col("rest").fill_null(""), pl.col("power").cast(pl.UInt32)
    digits = pl.concat_str("sign", "first", rest.str.pad_end(power, "0"))
    parts = text.str.extract_groups(_LARGE).struct.unnest()
    return parts.select(pl.when(rest.str.len_bytes() <= power).then(digits)).to_series()


def _times(text: pl.Series) -> pl.Series:
    """ISO 8601 with seconds. An instant is in UTC, and a midnight with no zone is its date."""
    clock = pl.concat_str("date", pl.lit("T"), "minute", pl.col("second").fill_null(":00"))
    fraction = pl.col("fraction").fill_null("")
    offset = pl.col("zone").str.replace("Z|UTC", "+00").str.replace(":", "").str.pad_end(5, "0")
    instant = (clock + offset).str.to_datetime("%Y-%m-%dT%H:%M:%S%z", time_unit="ms", time_zone="UTC", strict=False)
    in_utc = instant.dt.to_string("%Y-%m-%dT%H:%M:%S") + fraction + "Z"
    as_written = (clock + fraction).str.strip_suffix("T00:00:00")
    parts = text.str.extract_groups(_TIME).struct.unnest()
    return parts.select(pl.when(pl.col("zone").is_null()).then(as_written).otherwise(in_utc)).to_series()

import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streammetrics.kernels.compiling import bounds_checked
from streammetrics.keys.identities import identify
from streammetrics.keys.values import as_text, canonical

NOON = dt.datetime(2024, 1, 2, 12, 0, 0, 5000)
TYPED = [
    *([value] for value in (0, 7, -7, 100000, 2**63 - 1, -(2**63), 7.0, 0.5, 1e-7, 1e20, True, Decimal("0.50"), None)),
    *([value] for value in (NOON, NOON.date(), NOON.replace(tzinfo=dt.UTC), dt.datetime(2024, 1, 2), NOON.time())),
    [dt.date(1970, 1, 1)],
    [dt.timedelta(0)],
    pl.Series([2**63], dtype=pl.UInt64),
]
TEXTS = [
    *("", "-", "0", "-0", "7", "07", "+7", "7.0", "-7.00", "0.5", "1e+05", "1e5", "1e-07", "0.0000001", "1e+20"),
    *("True", "TRUE", "true", "T", "\u00e9", "e\u0301", str(2**63), str(2**63 - 1), str(-(2**63)), str(10**20)),
    *("2024-01-02", "2024-01-02 00:00", "2024-01-02 12:00:00.005", "2024-01-02T13:00:00.0050+01:00", "2024-02-31"),
    *("2024-01-02T12:00:00.005000001", "2024-01-02T11:59:60", "2024-01-02T12:00:00", "12:00:00.005"),
]


def identities(*keys):
    with bounds_checked():
        found = identify(keys)
    return list(zip(*found.values.tolist(), found.all_kinds().tolist(), strict=True))


def assert_same_classes(words, texts):
    assert len(set(words)) == len(set(texts)) == len(set(zip(words, texts, strict=True)))


def test_keys_of_any_type_are_identical_exactly_when_their_texts_are():
    columns = [*map(pl.Series, TYPED), *(pl.Series([text]) for text in TEXTS), pl.Series([*TEXTS, None])]
    words = [word for column in columns for word in identities(column)]
    assert_same_classes(words, [text for column in columns for text in as_text(canonical(column))])


@settings(max_examples=200)
@given(st.lists(st.sampled_from(TEXTS) | st.text("01-+.e", max_size=6), min_size=1, max_size=6))
def test_a_text_has_one_identity_whatever_its_neighbours(texts):
    respelled = as_text(pl.Series(texts)).to_list()
    alone = [identities(pl.Series([text]))[0] for text in respelled]
    assert identities(pl.Series(texts)) == alone
    assert_same_classes(alone, respelled)


@pytest.mark.parametrize("length", [*range(26), 200])
def test_an_accent_is_noticed_anywhere_in_a_text(length):
    composed, decomposed = ([f"{'x' * length}{e}{'x' * after}" for after in range(18)] for e in ("\u00e9", "e\u0301"))
    assert [identities(pl.Series([text]))[0] for text in decomposed] == identities(pl.Series(composed))


def test_texts_may_be_sliced_or_lie_in_several_buffers():
    numbers = pl.Series(range(10**15, 10**15 + 5000))
    assert identities(pl.Series([str(number) for number in numbers])[7:]) == identities(numbers[7:])


@pytest.mark.parametrize("other", [None, dt.date(1970, 1, 1)])
def test_kinds_do_not_trade_places_between_columns(other):
    zero, other = pl.Series([0]), pl.Series([other])
    assert len({*identities(zero, other), *identities(other, zero), *identities(zero, zero)}) == 3

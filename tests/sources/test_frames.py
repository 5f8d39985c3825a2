import array
import datetime as dt
import importlib.util
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import streammetrics as sm

DATA = {"k": ["a", "b", "a", None], "y": [1, None, 3, 4], "p": [2.0, 2.0, 5.0, 8.0]}
SOURCES = {
    "Polars": lambda: pl.DataFrame(DATA),
    "Polars lazy": lambda: pl.LazyFrame(DATA),
    "Polars enum": lambda: pl.DataFrame(DATA, schema_overrides={"k": pl.Enum(["b", "a"])}),
    "Arrow batch": lambda: pa.record_batch(DATA),
    "Arrow table": lambda: pa.Table.from_batches(pa.table(DATA).to_batches(1)),
    "Arrow dictionary": lambda: pa.table({**DATA, "k": pa.array(DATA["k"]).dictionary_encode()}),
    "Arrow reader": lambda: pa.table(DATA).to_reader(1),
    "Arrow dataset": lambda: ds.dataset(pa.table(DATA)),
    "pandas": lambda: pd.DataFrame(DATA).assign(unused=object()),
    "pandas nullable": lambda: pd.DataFrame(DATA).convert_dtypes(),
    "pandas objects": lambda: pd.DataFrame(DATA, dtype=object),
    "pandas category": lambda: pd.DataFrame(DATA).astype({"k": "category"}),
    "pandas index": lambda: pd.DataFrame(DATA).set_index("k"),
    "DuckDB": lambda: duckdb.from_arrow(pa.table(DATA)),
    "generator": lambda: pl.DataFrame(DATA).iter_slices(1),
    "mixed list": lambda: [pa.table(DATA)[:1], pl.DataFrame(DATA).clear(), pd.DataFrame(DATA)[1:]],
    "dict": lambda: DATA,
    "dict of arrays": lambda: {name: np.array(values) for name, values in DATA.items()},
    "dict of Series": lambda: {name: pd.Series(values) for name, values in DATA.items()},
    "records": lambda: pl.DataFrame(DATA).to_dicts(),
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_table_gives_one_result(groups, score, refusal, make):
    assert groups(make()) == {"a": 1.5, "b": None, None: 4}
    assert score(make(), where="k = 'a' AND y > 1")["mae"] == 2
    assert "has no column 'q'" in refusal(make(), y_pred="q")


ARRAYS = {
    "list": [1, 2.5, None],
    "tuple": (1, 2.5, float("nan")),
    "NumPy scalars": [np.int64(1), 2.5, None],
    "narrow NumPy scalars": [np.uint8(1), np.float32(2.5), np.nan],
    "arrays of no dimension": [np.array(1), np.array(2.5), np.array(np.nan)],
    "nested lists": [[np.int64(1)], [2.5], [np.nan]],
    "decimals": [Decimal(1), Decimal("2.5"), Decimal("NaN")],
    "pandas NA": [1, 2.5, pd.NA],
    "text": np.array(["1", "2.5", "nan"]),
    "float16": np.array([1, 2.5, np.nan], np.float16),
    "long double": np.array([1, 2.5, np.nan], np.longdouble),
    "big-endian": np.array([1, 2.5, np.nan], ">f8"),
    "strided": np.array([np.nan, 0, 2.5, 0, 1])[::-2],
    "column": np.array([[1], [2.5], [np.nan]]),
    "masked": np.ma.masked_equal([1, 2.5, -9999], -9999),
    "array module": array.array("f", [1, 2.5, np.nan]),
    "pandas": pd.Series([1, 2.5, None], index=[2, 0, 1], dtype="Float64"),
    "pandas objects": pd.Series([np.int64(1), "2.5", None]),
    "pandas sparse": pd.Series([1, 2.5, np.nan], dtype="Sparse[float]"),
    "Polars": pl.Series([1, 2.5, None], dtype=pl.Float32),
    "Arrow": pa.chunked_array([[1.0], [2.5, None]]),
}


@pytest.mark.parametrize("y", ARRAYS.values(), ids=ARRAYS)
def test_every_kind_of_array_gives_one_result(score, y):
    p = pd.Series([2, 2, 2])
    for result in (sm.evaluate(y_true=y, y_pred=p), score({"y": y, "p": p})):
        assert (result["n"], result["n_missing_true"], result["bias"]) == (2, 1, 0.25)


@pytest.mark.parametrize(
    "y",
    [
        [1.0, "high"],
        [1.0, dt.date(2024, 1, 1)],
        [1.0, object()],
        [True, None],
        np.array([True, False]),
        np.array([1j, 2]),
        np.array(["2024-01-01", "2024-01-02"], "datetime64[s]"),
        np.array([1, 2], "timedelta64[s]"),
        [1.0, float("inf")],
        [1, 10**400],
        [1.0],
        [[1.0], [1.0, 2.0]],
        np.zeros((2, 1, 2)),
    ],
    ids=lambda y: repr(y)[:25],
)
def test_wrong_arrays_are_refused(score, y):
    with pytest.raises(sm.InputError):
        sm.evaluate(y_true=y, y_pred=[1, 2])
    with pytest.raises(sm.InputError):
        score({"y": y, "p": [1, 2]})


def test_narrow_integers_do_not_wrap(score):
    y, p = np.array([3, 200], np.uint8), np.array([5, 100], np.uint8)
    for result in (sm.evaluate(y_true=y, y_pred=p), score(pa.table({"y": y, "p": p}))):
        assert (result["mse"], result["mae"]) == (5002, 51)
    assert score({"y": [np.uint8(1), 300], "p": [1, 300]})["n"] == 2


def test_decimals_are_numbers(score):
    data = {"y": ["1000.10", "2000.20"], "p": ["1000.00", "2000.50"]}
    assert score(pl.DataFrame(data).cast(pl.Decimal(38, 18)))["mae"] == pytest.approx(0.2, rel=1e-11)


def test_a_mask_hides_integers():
    result = sm.evaluate(y_true=np.ma.masked_equal([1, -9999, 3], -9999), y_pred=[2, 2, 5])
    assert (result["n"], result["mse"]) == (2, 2.5)


def test_booleans_are_weights_in_a_table_as_in_arrays(score):
    y, p, w = [0, 0], [1, 2], [False, True]
    assert sm.evaluate(y_true=y, y_pred=p, weight=w)["mae"] == score({"y": y, "p": p, "w": w}, weight="w")["mae"] == 2


def test_pandas_bins_and_periods_are_keys(groups):
    frame = pd.DataFrame({"y": 0, "p": [1, 3], "t": pd.period_range("2024-01", periods=2, freq="M")})
    assert groups(frame.assign(k=pd.cut(frame["p"], [0, 2, 4]))) == {"(0, 2]": 1, "(2, 4]": 3}
    assert groups(frame, time="t") == {dt.datetime(2024, 1, 1): 1, dt.datetime(2024, 2, 1): 3}


def test_a_generator_may_refill_its_arrays(score):
    def batches():
        p = np.zeros(3)
        for value in range(4):
            p[:] = value
            yield {"y": np.zeros(3), "p": p}

    assert score(batches())["mae"] == 1.5


def failing_batches():
    yield from [pa.record_batch({"y": np.zeros(50_000), "p": np.ones(50_000)})] * 4
    raise RuntimeError("the feed broke")


def failing_plan():
    p = pl.when(pl.col("y") < 399_999).then(pl.lit("1")).otherwise(pl.lit("x")).cast(pl.Float64)
    return pl.LazyFrame({"y": np.arange(400_000)}).with_columns(p=p)


def failing_reader():
    return pa.RecordBatchReader.from_batches(next(failing_batches()).schema, failing_batches())


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("make", "error"), [(failing_batches, RuntimeError), (failing_reader, RuntimeError), (failing_plan, sm.InputError)]
)
def test_a_source_that_fails_midway_adds_nothing(make, error, threads):
    accumulator = sm.Accumulator(y_true="y", y_pred="p").update(DATA)
    with pytest.raises(error):
        accumulator.update(make(), threads=threads)
    assert accumulator.finalize()["n"] == 3


@pytest.mark.parametrize("source", [5, np.zeros(3), [1.0], pd.Series([1.0]), pl.Series([1.0]), pa.chunked_array([[1]])])
def test_what_is_no_table_is_explained(refusal, source):
    assert "Arrays go by keyword" in refusal(source)


@pytest.mark.parametrize(
    "keys",
    [
        [2**53, 2**53 + 1, float("nan")],
        [2**53, 2**53 + 1, 0.5],
        np.ma.masked_equal([2**53, 2**53 + 1, 0], 0),
        pd.Series([uuid.UUID(int=1), uuid.UUID(int=2), None]),
        np.array([b"\xff", b"\xfe", b"a"]),
    ],
)
def test_keys_in_arrays_stay_apart(groups, keys):
    assert sorted(groups({"k": keys, "y": [0, 0, 0], "p": [1, 2, 3]}).values()) == [1, 2, 3]


@pytest.mark.parametrize("table", [dict, pd.DataFrame])
def test_mixed_objects_are_not_forced_into_one_type(groups, refusal, table):
    day, noon = dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)
    assert groups(table({"t": [day, noon], "y": [0, 0], "p": [1, 2]}), time="t", every="1h")[noon] == 2
    assert "mixes" in refusal(table({"t": [noon, noon.replace(tzinfo=dt.UTC)], "y": [0, 0], "p": [1, 2]}), time="t")
    assert "'True' is not a number" in refusal(table({"y": [1.5, True], "p": [1, 2]}))


def over(buffer, text):
    """An Arrow batch that shares its numbers and its long texts with these buffers."""
    offsets = pa.py_buffer(np.arange(len(buffer) + 1, dtype=np.int32) * 20)
    keys = pa.Array.from_buffers(pa.string(), len(buffer), [None, offsets, pa.py_buffer(text)])
    return pa.record_batch({"k": keys, "y": np.zeros(len(buffer)), "p": buffer})


REFILLED = {
    "Arrow batches": lambda batches: batches,
    "Arrow tables": lambda batches: map(pa.table, batches),
    "Arrow reader": lambda batches: pa.RecordBatchReader.from_batches(over(np.zeros(0), b"").schema, batches),
    "Polars": lambda batches: map(pl.DataFrame, batches),
    "Polars lazy": lambda batches: map(pl.LazyFrame, batches),
    "dicts of Arrow arrays": lambda batches: (dict(zip("kyp", b.columns, strict=True)) for b in batches),
    "lists": lambda batches: ([batch] for batch in batches),
}


@pytest.mark.parametrize("rows", [1, 3, 40_000])
@pytest.mark.parametrize("wrap", REFILLED.values(), ids=REFILLED)
def test_a_generator_may_refill_the_buffers_under_its_tables(groups, wrap, rows):
    def batches():
        p, text = np.zeros(rows), np.zeros(20 * rows, np.uint8)
        for value in (1, 2, 9):
            p[:], text[:] = value, ord(str(value))
            yield over(p, text)

    assert groups(wrap(batches())) == {"1" * 20: 1, "2" * 20: 2, "9" * 20: 9}


@pytest.mark.parametrize("kind", ["float64", "int64", "float32", "Float64"])
def test_a_generator_may_refill_one_pandas_frame(score, kind):
    def batches():
        frame = pd.DataFrame({"y": [0, 0], "p": [0, 0]}, dtype=kind)
        for value in (1, 2, 9):
            frame.loc[:, "p"] = value
            yield frame

    assert score(batches())["mae"] == 4


@pytest.mark.parametrize("month", [1, 7])
@pytest.mark.parametrize("minutes", [300, 330, 345, 570, 630, 765, -210, -150, 75])
@pytest.mark.parametrize("table", [pa.table, pd.DataFrame, dict])
def test_a_fixed_zone_keeps_its_own_calendar(groups, table, minutes, month):
    midnight = dt.datetime(2024, month, 2, tzinfo=dt.timezone(dt.timedelta(minutes=minutes)))
    times = [midnight + dt.timedelta(minutes=after) for after in (-1, 0, 60, 1439)]
    days = groups(table({"t": times, "y": [0] * 4, "p": [1, 2, 3, 7]}), time="t")
    assert {(start.day, start.hour, start.minute): mae for start, mae in days.items()} == {(1, 0, 0): 1, (2, 0, 0): 4}


def test_a_fixed_zone_holds_instants(groups):
    table = pa.table({"t": [dt.datetime.fromisoformat("2024-01-02T01:00+05:30")], "y": [0], "p": [1]})
    assert groups(table, time="t", tz="UTC") == {dt.datetime(2024, 1, 1, tzinfo=dt.UTC): 1}


class Tensor:
    """Behaves as PyTorch's does towards NumPy, since PyTorch is too large to install for one test."""

    def __init__(self, values, requires_grad=False):
        self.values, self.requires_grad = values, requires_grad

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad or self.values.itemsize == 2:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad, or on BFloat16")
        return self.values

    def detach(self):
        return Tensor(self.values)

    def cpu(self):
        return self

    def double(self):
        return Tensor(self.values.astype(float), self.requires_grad)

    def is_floating_point(self):
        return True

    def element_size(self):
        return self.values.itemsize


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float32"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda values: Tensor(values, requires_grad=True)])
def test_narrow_floats_and_tensors_that_need_a_gradient(score, require, kind, wrap):
    require(importlib.util.find_spec("ml_dtypes"), "ml_dtypes")
    importlib.import_module("ml_dtypes")
    p = wrap(np.array([1.5, 3], kind))
    assert sm.evaluate(y_true=[1, 1], y_pred=p)["mae"] == score({"y": [1, 1], "p": p})["mae"] == 1.25


@pytest.mark.parametrize("kind", ["float16", "float32", ">f4"])
@pytest.mark.parametrize("wrap", [np.asarray, np.ma.asarray, list, pd.DataFrame])
def test_a_tolerance_allows_for_the_rounding_of_narrow_arrays(kind, wrap):
    y, p = np.array([1.0, 2.0, 0.7, 3.0], kind), np.array([1.1, 2.1, 0.8, 3.2], kind)
    assert sm.evaluate(y_true=wrap(y), y_pred=wrap(p), metrics="within@0.1")["within@0.1"] == 0.75


@pytest.mark.parametrize("kind", ["uint8", ">i2", "int32", "uint64", "float16", "longdouble"])
@pytest.mark.parametrize("rows", [2, 600_000])
def test_arrays_of_any_type_are_subtracted_in_double_precision(kind, rows):
    y, p = np.resize([200, 3], rows).astype(kind), np.resize([0, 255], rows).astype(kind)
    result = sm.evaluate(y_true=y, y_pred=p, weight=np.full(rows, 2, kind))
    assert (result["bias"], result["mse"]) == (26, (200**2 + 252**2) / 2)


@pytest.mark.parametrize("kind", ["longdouble", ">f8", ">f4", "float16", ">i4"])
@pytest.mark.parametrize("wrap", [np.asarray, np.ma.asarray])
def test_samples_and_columns_may_be_of_any_type(score, kind, wrap):
    y, samples = wrap(np.array([1, 2], kind)), wrap(np.ones((2, 3), kind))
    assert sm.evaluate(y_true=y, samples=samples)["mae"] == score({"y": y, "p": samples[:, 0]})["mae"] == 0.5


def test_an_array_of_weights_is_widened_before_a_formula():
    arrays = {"y_true": [1, 2], "y_pred": [1, 3], "weight": np.float32([1e20, 1e20])}
    assert sm.evaluate(**arrays, derive={"weight": "weight * weight"})["mae"] == 0.5


def test_run_end_encoding_is_read(groups):
    def runs(*values):
        return pa.RunEndEncodedArray.from_arrays([1, 3, 4], list(values))[1:]

    columns = {"k": runs("z", "a", "b"), "y": runs(9, 0, 1), "p": runs(9.0, 2.0, 4.0)}
    for source in (columns, pa.table(columns), pa.table(columns).to_reader()):
        assert groups(source) == {"a": 2, "b": 3}
    assert sm.evaluate(y_true=columns["y"], y_pred=columns["p"])["mae"] == pytest.approx(7 / 3)


def test_int128_may_be_unused_or_a_key(score, groups):
    frame = pl.DataFrame({"k": pl.Series([2**100, 1], dtype=pl.Int128), "y": 0, "p": [1, 3]})
    assert score(frame)["mae"] == score(frame.lazy())["mae"] == score(frame.iter_slices(1))["mae"] == 2
    assert groups(frame) == {"1": 3, str(2**100): 1}


NESTED = [
    {"y": 0, "score": {"value": 1, "of": {"k": "a"}}},
    {"y": 0, "score": {"value": 2.5, "of": {"k": "b"}}},
    {"y": 0, "score": None},
]


@pytest.mark.parametrize(
    "make",
    [
        lambda table: table,
        lambda table: table.to_reader(1),
        ds.dataset,
        pl.DataFrame,
        pl.LazyFrame,
        duckdb.from_arrow,
        lambda table: pd.DataFrame(NESTED),
        lambda table: NESTED,
    ],
)
def test_a_dotted_name_is_a_field_of_a_struct(groups, refusal, make):
    table = pa.Table.from_pylist(NESTED)
    assert groups(make(table), "score.of.k", y_pred="score.value") == {"a": 1, "b": 2.5, None: None}
    assert "Did you mean 'score.value'?" in refusal(make(table), y_pred="score.valeu")


def test_a_column_with_a_dot_in_its_name_beats_a_field(score):
    frame = pl.DataFrame({"s": [{"y": 1, "p": 9}], "s.p": [3]})
    assert score(frame, y_true="s.y", y_pred="s.p")["mae"] == 2


@pytest.mark.parametrize("make", [lambda frame: frame, pl.DataFrame.lazy, lambda frame: frame.iter_slices(100_000)])
def test_a_late_row_settles_day_and_month(groups, make):
    frame = pl.DataFrame({"t": ["01/03/2024"] * 600_000 + ["25/03/2024"], "y": 0, "p": 1})
    assert list(groups(make(frame), time="t")) == [dt.datetime(2024, 3, 1), dt.datetime(2024, 3, 25)]

import gzip
from pathlib import Path

import numpy as np
import pytest

import streammetrics as sm

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize("kind", ["<f8", ">f4", "<f2", "<i2"])
def test_lone_columns_need_no_names(kind):
    np.save("y.npy", np.arange(600_000).astype(kind) if kind == "<f8" else np.zeros(600_000, kind))
    np.save("p.npy", np.load("y.npy").reshape(-1, 1) + 2)
    result = sm.evaluate("p.npy", labels="y.npy", positional=True)
    assert (result["n"], result["bias"]) == (600_000, 2)


@pytest.mark.parametrize("order", ["C", "F"])
def test_there_is_a_column_for_each_output(order):
    np.save("y.npy", np.zeros((4, 2), order=order))
    np.save("p.npy", np.array([[1.0, 5.0]] * 4, order=order))
    named = sm.evaluate("p.npy", labels="y.npy", positional=True, y_true=["a", "b"], y_pred=["pa", "pb"])
    assert named.to_polars()["mae"].to_list()[:2] == [1, 5]
    assert sm.evaluate("p.npy", y_true="column_2", y_pred="column_1")["bias"] == -4
    with pytest.raises(sm.InputError, match="Its columns: 'column_1', 'column_2'"):
        sm.evaluate("p.npy")


def test_an_array_pairs_with_a_file_of_another_format(write):
    np.save("a.npy", [1.0, 2.0])
    assert sm.evaluate("a.npy", labels=write("y_true\n0\n0\n"), positional=True)["bias"] == 1.5
    assert sm.evaluate(write("k,y_pred\na,0\na,0\n"), labels="a.npy", positional=True, by="k")["bias"] == -1.5


def test_the_fields_of_a_structured_array_are_its_columns(groups, refusal, write):
    rows = [("a", 0, 1, 0, "2024-01-01"), ("b", 0, 3, np.inf, "2024-01-02")]
    np.save("a.npy", np.array(rows, [("k", "U3"), ("y", "i4"), ("p", "f8"), ("x", "f4"), ("t", "M8[s]")]))
    assert groups("a.npy") == groups(write(gzip.compress(Path("a.npy").read_bytes()), "a.npy.gz")) == {"a": 1, "b": 3}
    assert list(groups("a.npy", time="t").values()) == [1, 3]
    assert refusal("a.npy", y_pred="x").startswith("a.npy, row 2, column 'x'")


def test_objects_other_shapes_and_truncated_files_are_refused(refusal, write):
    np.save("objects.npy", np.array([{}, 1]), allow_pickle=True)
    assert "never unpickled" in refusal("objects.npy")
    np.save("cube.npy", np.zeros((2, 2, 2)))
    assert "has shape (2, 2, 2)" in refusal("cube.npy")
    assert "must be whole" in refusal(write(Path("cube.npy").read_bytes()[:-8], "cut.npy"))

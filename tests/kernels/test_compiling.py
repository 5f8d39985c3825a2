import math
import threading
import types

import numpy as np
import pytest

from streammetrics.kernels.compiling import (
    Bytes,
    Floats,
    Ints2,
    OutFloats,
    OutInts,
    Pointer,
    address_of_kernel,
    bounds_checked,
    inner,
    kernel,
)
from streammetrics.kernels.intrinsics import call_at, count_ones, matches, trailing_zeros, word_at


@kernel
def scale(values: Floats, factor: float, out: OutFloats) -> None:
    for i in range(len(values)):
        out[i] = factor * values[i]


@kernel
def describe(table: Ints2, row: int, negate: bool) -> tuple[bool, int, float, bool, int]:
    last = table[row][-1]
    return negate, -last if negate else last, table.size / 4, not negate, len(table)


@inner
def _element(data: Bytes, at: int) -> int:
    return data[at]


@kernel
def read(data: Bytes, byte_at: int, word_from: int, block_from: int) -> tuple[int, int, int]:
    return _element(data, byte_at), word_at(data, word_from), matches(data, block_from, 3)


def read_only(array):
    array.flags.writeable = False
    return array


def test_scalars_and_tuples_come_back_as_python_values():
    table = np.array([[1, 2, 3], [4, 5, -(2**62)]])
    assert repr(describe(table, np.int32(1), True)) == repr((True, 2**62, 1.5, False, 2))
    assert describe(table[:1].astype(np.longlong), 0, np.False_) == (False, 3, 0.75, True, 1)


def test_read_only_and_empty_arrays_are_read():
    out = np.zeros(3)
    assert scale(read_only(np.arange(3.0)), 2, out) is None
    scale(np.empty(0), 5.0, out)
    assert out.tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    "wrong",
    [
        np.zeros(4, np.float32),
        np.zeros(4, np.int64),
        np.zeros(4, np.dtype(float).newbyteorder()),
        np.zeros(4, object),
        np.zeros(8)[::2],
        np.zeros(4)[::-1],
        np.zeros((4, 1)),
        np.zeros(()),
        read_only(np.zeros(4)),
        [0.0] * 4,
        bytearray(32),
        None,
    ],
)
def test_a_wrong_array_is_refused_by_name(wrong):
    with pytest.raises(
        TypeError, match="`out` of scale must be a writable, contiguous, 1-dimensional array of float64"
    ):
        scale(np.ones(4), 2.0, wrong)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((np.ones((2, 3), int).T, 0, True), TypeError),
        ((np.ones((2, 3), "M8[s]"), 0, True), TypeError),
        ((np.ones((2, 3), int), 0.5, True), TypeError),
        ((np.ones((2, 3), int), 2**63, True), OverflowError),
        ((np.ones((2, 3), int), 0), TypeError),
    ],
)
def test_other_wrong_arguments_are_refused(arguments, error):
    with pytest.raises(error):
        describe(*arguments)


@pytest.mark.parametrize("offsets", [(70, 0, 0), (0, 63, 0), (0, -1, 0), (0, 0, 7)])
def test_bounds_checks_cover_inner_functions_and_operations(offsets):
    data = np.arange(70, dtype=np.uint8)
    with bounds_checked():
        assert read(data, 69, 62, 1) == (69, int(data[62:].view(np.int64)[0]), 0b100)
        with pytest.raises(IndexError, match="read failed a bounds check"):
            read(data, *offsets)


def test_integers_wrap_round():
    @kernel
    def grows(value: int) -> bool:
        return value + 1 > value

    assert [grows(value) for value in (0, 2**63 - 1)] == [True, False]


def test_bits_are_counted():
    @kernel
    def count(bits: int) -> tuple[int, int]:
        return count_ones(bits), trailing_zeros(bits)

    assert [count(bits) for bits in (0, 0b101000, -1)] == [(0, 64), (2, 3), (64, 0)]


def test_python_runs_while_a_kernel_does():
    @kernel
    def wait_for_reply(flags: OutInts, same_flags: OutInts) -> bool:
        for turn in range(1, 10**10):
            flags[turn & 1] = turn  # for all that LLVM knows, this changes the reply
            if same_flags[2]:
                return True
        return False

    flags, replies = np.zeros(3, np.int64), []
    thread = threading.Thread(target=lambda: replies.append(wait_for_reply(flags, flags)))
    thread.start()
    while thread.is_alive() and not flags[0]:
        thread.join(0.001)
    flags[2] = 1
    thread.join()
    assert replies == [True]


@kernel
def call(address: int, values: Floats) -> float:
    return call_at(address, values, 1, 10.0)


def test_closures_that_differ_only_in_what_they_hold_get_their_own_code():
    def loop_of(formula):
        step = inner(formula)

        def loop(values: Pointer, at: int, x: float) -> float:
            return step(values[at], x)

        return loop

    def shifted(shift):
        return lambda value, x: value * x + shift

    module = types.ModuleType("formulas")
    module.power = inner(lambda value, x: math.pow(x, value))
    formulas = [shifted(1.0), shifted(2.0), lambda value, x: module.power(value, x), shifted(1.0)]
    addresses = [address_of_kernel(loop_of(formula)) for formula in formulas]
    assert [call(address, np.array([0.0, 3.0])) for address in addresses] == [31, 32, 1000, 31]
    assert addresses[0] == addresses[3]


def test_a_kernel_that_needs_numba_to_run_is_refused():
    @kernel
    def exponent(value: float) -> int:
        return math.frexp(value)[1]

    with pytest.raises(TypeError, match="numba_frexp"):
        exponent(8.0)

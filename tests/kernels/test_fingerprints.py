import pytest

from streammetrics.kernels.fingerprints import fingerprint

SOURCE = """
import enum, types
import numpy as np
from streammetrics.kernels.compiling import fusing, inner
from streammetrics.kernels.intrinsics import operation

class Grid(enum.IntEnum):
    JOINT = 2

BLOCK, ZERO, MASK, TABLE, PAIR, UNUSED = 512, 0.0, np.uint64(7), np.arange(2000), (1, (2, 3)), 10
other = types.ModuleType("other")
other.LIMIT, other.UNREAD = 16, 20

@operation(int)
def count(ir, builder, bits):
    return builder.ctpop(bits)

@inner
def callee(x, step=4):
    return count(x) + step + BLOCK + ZERO

def closure(shift):
    def function(x):
        nested = lambda: other.LIMIT
        return callee(x) * shift + MASK + TABLE[x] + PAIR[1][1] + Grid.JOINT.value + nested()
    return function

function = closure(100)
"""


def fingerprint_of(source):
    namespace = {}
    exec(source, namespace)
    return fingerprint(namespace["function"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* shift", "+ shift"),
        ("+ step", "- step"),
        ("step=4", "step=5"),
        ("512", "512.0"),
        ("0.0,", "-0.0,"),
        ("uint64(7)", "int64(7)"),
        ("np.arange(2000)", "np.where(np.arange(2000) == 900, 0, np.arange(2000))"),
        ("(2, 3)", "(2, 4)"),
        ("JOINT = 2", "JOINT = 3"),
        ("16, 20", "17, 20"),
        ("ctpop", "bswap"),
        ("@inner", "@fusing"),
        ("closure(100)", "closure(101)"),
    ],
)
def test_an_edit_to_anything_that_a_function_reaches_changes_its_fingerprint(old, new):
    assert fingerprint_of(SOURCE.replace(old, new)) != fingerprint_of(SOURCE)


@pytest.mark.parametrize(("old", "new"), [(")), 10", ")), 11"), ("16, 20", "16, 21"), ("@inner", "# Why.\n\n@inner")])
def test_other_edits_do_not(old, new):
    assert old in SOURCE
    assert fingerprint_of(SOURCE.replace(old, new)) == fingerprint_of(SOURCE)


def test_an_attribute_is_not_taken_for_a_global_of_the_same_name():
    assert fingerprint_of(f"{SOURCE}value = object()") == fingerprint_of(SOURCE)


def test_the_last_of_hundreds_of_globals_counts():
    names = [f"constant_{number}" for number in range(300)]
    source = f"{' = '.join(names)} = 0\nfunction = lambda: ({', '.join(names)})\n"
    assert fingerprint_of(f"{source}constant_299 = 1") != fingerprint_of(source)

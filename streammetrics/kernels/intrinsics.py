"""The few machine operations that Numba has no spelling for. All are portable LLVM."""

import sys
from collections.abc import Callable
from typing import Any, cast

from streammetrics.kernels.compiling import IntPointer, Pointer, SmallIntPointer
from streammetrics.kernels.definitions import Operation, kind_of

LANES = 4  # floats in a vector, which LLVM splits where the processor's are shorter
LINE = 8  # words in a line of the cache
LARGEST = sys.float_info.max  # to compare with, since LLVM turns a test for infinity into slow tests of bits
WINDOW = 56  # bits that one load holds, wherever in a byte they start


def operation(result: Any, reach: int = 0) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(ir, builder, *operands)` into a function for kernels.

    `ir` is llvmlite's module. Arrays arrive as pointers, and integers as 64 bits. If the first operands are an
    array and an offset, `reach` is how many elements are touched from there, for bounds checks.
    """
    return lambda emit: cast(Callable[..., Any], Operation(emit, kind_of(result), reach))


@operation(int)
def bits_of(ir: Any, builder: Any, number: Any) -> Any:
    return builder.bitcast(number, ir.IntType(64))


@operation(float)
def float_from(ir: Any, builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@operation(int)
def count_ones(ir: Any, builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@operation(int)
def trailing_zeros(ir: Any, builder: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64 if none is."""
    return builder.cttz(bits, ir.IntType(1)(0))


@operation(int, reach=8)
def word_at(ir: Any, builder: Any, data: Any, offset: Any) -> Any:
    """The eight bytes from `offset`, which need not be aligned."""
    return builder.load(_place(builder, data, offset, ir.IntType(64)), align=1)


@operation(int)
def bits_from(ir: Any, builder: Any, words: Any, position: Any) -> Any:
    """The WINDOW bits from a position that counts bits. It reads eight bytes, from the one that holds the first."""
    int64 = ir.IntType(64)
    data = builder.bitcast(words, ir.IntType(8).as_pointer())
    word = builder.load(_place(builder, data, builder.lshr(position, int64(3)), int64), align=1)
    return builder.and_(builder.lshr(word, builder.and_(position, int64(7))), int64((1 << WINDOW) - 1))


@operation(int)
def prefetch(ir: Any, builder: Any, array: Any, offset: Any) -> Any:
    """Start fetching the element at a flat offset into the cache. Any offset is safe."""
    address, int32 = _place(builder, array, offset, ir.IntType(8)), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    for_reading, into_nearest_cache, as_data = int32(0), int32(3), int32(1)
    builder.call(function, [address, for_reading, into_nearest_cache, as_data])
    return offset


@operation(int, reach=64)
def matches(ir: Any, builder: Any, data: Any, offset: Any, byte: Any) -> Any:
    """One bit for each of the 64 bytes from `offset`, set where it equals `byte`."""
    int8, int32 = ir.IntType(8), ir.IntType(32)
    vector = ir.VectorType(int8, 64)
    block = builder.load(_place(builder, data, offset, vector), align=1)
    first = builder.insert_element(vector(None), builder.trunc(byte, int8), int32(0))
    repeated = builder.shuffle_vector(first, first, ir.VectorType(int32, 64)(None))
    return builder.bitcast(builder.icmp_unsigned("==", block, repeated), ir.IntType(64))


@operation(Pointer)
def address_of(ir: Any, builder: Any, floats: Any, offset: Any) -> Any:
    """A pointer to the float at a flat offset. Unlike a slice, it costs no test of its bounds."""
    return builder.gep(floats, [offset])


@operation(IntPointer)
def address_in(ir: Any, builder: Any, integers: Any, offset: Any) -> Any:
    """The same for integers."""
    return builder.gep(integers, [offset])


@operation(Pointer)
def floats_at(ir: Any, builder: Any, address: Any, offset: Any) -> Any:
    """A pointer to an element of one of the arrays that were given to `addresses_of`."""
    return builder.gep(builder.inttoptr(address, ir.DoubleType().as_pointer()), [offset])


@operation(IntPointer)
def integers_at(ir: Any, builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(64).as_pointer())


@operation(SmallIntPointer)
def small_integers_at(ir: Any, builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(32).as_pointer())


@operation(int)
def add_lanes(ir: Any, builder: Any, target: Any, at: Any, *values: Any) -> Any:
    """target[at : at + LANES] += values, with one store."""
    vectors = Vectors(ir, builder, LANES)
    vectors.add_to(target, at, vectors.of(*values))
    return at


@operation(int)
def add_to_each(ir: Any, builder: Any, values: Any, first: Any, at: Any, *targets: Any) -> Any:
    """target[at : at + LANES] += values[first : first + LANES], for each target."""
    vectors = Vectors(ir, builder, LANES)
    vector = vectors.load(values, first)
    for target in targets:
        vectors.add_to(target, at, vector)
    return at


@operation(int)
def add_columns(ir: Any, builder: Any, a: Any, b: Any, c: Any, d: Any, first: Any, target: Any, *places: Any) -> Any:
    """For each of four columns from `first`, add its values in the rows a, b, c and d to the target, at its place."""
    vectors = Vectors(ir, builder, LANES)
    for place, column in zip(places, vectors.columns(first, a, b, c, d), strict=True):
        vectors.add_to(target, place, column)
    return first


@operation(int)
def transpose(ir: Any, builder: Any, a: Any, b: Any, c: Any, d: Any, first: Any, out: Any, stride: Any) -> Any:
    """The same four columns become rows of `out` that are `stride` apart."""
    vectors = Vectors(ir, builder, LANES)
    for row, column in enumerate(vectors.columns(first, a, b, c, d)):
        vectors.store(out, builder.mul(stride, stride.type(row)), column)
    return first


@operation(float)
def call_at(ir: Any, builder: Any, address: Any, *operands: Any) -> Any:
    """Call the C function at `address`, which returns a double."""
    signature = ir.FunctionType(ir.DoubleType(), [operand.type for operand in operands])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), operands)


class Vectors:
    """Writes an operation's instructions on vectors of floats. Offsets and lanes may be constants."""

    def __init__(self, ir: Any, builder: Any, lanes: int) -> None:
        self._ir, self._builder, self._kind = ir, builder, ir.VectorType(ir.DoubleType(), lanes)

    def of(self, *values: Any) -> Any:
        vector = self._kind(None)
        for lane, value in enumerate(values):
            value = self._kind.element(value) if isinstance(value, float) else value
            vector = self._builder.insert_element(vector, value, self._ir.IntType(32)(lane))
        return vector

    def picked(self, left: Any, right: Any, *lanes: int) -> Any:
        """The lanes of `right` are numbered on from those of `left`."""
        return self._builder.shuffle_vector(left, right, self._ir.VectorType(self._ir.IntType(32), len(lanes))(lanes))

    def columns(self, first: Any, *rows: Any) -> tuple[Any, ...]:
        """Four of them, from `first`, of four rows."""
        (a, b, c, d), picked = (self.load(row, first) for row in rows), self.picked
        even = picked(a, b, 0, 4, 2, 6), picked(c, d, 0, 4, 2, 6)
        odd = picked(a, b, 1, 5, 3, 7), picked(c, d, 1, 5, 3, 7)
        return picked(*even, 0, 1, 4, 5), picked(*odd, 0, 1, 4, 5), picked(*even, 2, 3, 6, 7), picked(*odd, 2, 3, 6, 7)

    def none(self, flags: Any, *lanes: int) -> Any:
        """Whether the flags in all these lanes are off."""
        bits = self._ir.IntType(self._kind.count)
        chosen = self._builder.and_(self._builder.bitcast(flags, bits), bits(sum(1 << lane for lane in lanes)))
        return self._builder.icmp_unsigned("==", chosen, bits(0))

    def load(self, floats: Any, at: Any) -> Any:
        return self._builder.load(self._address(floats, at), align=8)

    def store(self, floats: Any, at: Any, vector: Any) -> None:
        self._builder.store(vector, self._address(floats, at), align=8)

    def add_to(self, floats: Any, at: Any, vector: Any) -> None:
        self.store(floats, at, self._builder.fadd(self.load(floats, at), vector, flags=["contract"]))

    def _address(self, floats: Any, at: Any) -> Any:
        return _place(self._builder, floats, self._ir.IntType(64)(at) if isinstance(at, int) else at, self._kind)


def _place(builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    """A pointer to a value of this kind, at an offset that counts the array's elements."""
    return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())

"""The few machine operations that Numba has no spelling for. All are portable LLVM."""

from collections.abc import Callable
from typing import Any, cast

from streammetrics.kernels.compiling import Pointer
from streammetrics.kernels.definitions import Operation, kind_of

LANES = 8  # floats in a vector, which LLVM splits where the processor's are shorter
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


@operation(int)
def leading_zeros(ir: Any, builder: Any, bits: Any) -> Any:
    """How many bits lie above the highest that is set, or 64 if none is."""
    return builder.ctlz(bits, ir.IntType(1)(0))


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


@operation(int)
def add_lanes(ir: Any, builder: Any, target: Any, at: Any, values: Any, start: Any) -> Any:
    """target[at : at + LANES] += values[start : start + LANES]"""
    vector = ir.VectorType(ir.DoubleType(), LANES)
    place = _place(builder, target, at, vector)
    total = builder.fadd(builder.load(place, align=8), builder.load(_place(builder, values, start, vector), align=8))
    builder.store(total, place, align=8)
    return at


@operation(int)
def transpose(
    ir: Any, builder: Any, matrix: Any, stride: Any, rows: Any, first: Any, column: Any, out: Any, at: Any
) -> Any:
    """Write the square matrix[rows[first:], column:], of side LANES, to out[at:] column by column."""
    int64, vector, mask = ir.IntType(64), ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(32), LANES)
    lines = []
    for i in range(LANES):
        row = builder.load(builder.gep(rows, [builder.add(first, int64(i))]))
        start = builder.add(builder.mul(row, stride), column)
        lines.append(builder.load(_place(builder, matrix, start, vector), align=8))
    half = LANES // 2
    zips = [mask([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):  # three perfect shuffles of eight rows
        lines = [builder.shuffle_vector(lines[i], lines[i + half], order) for i in range(half) for order in zips]
    for i, line in enumerate(lines):
        builder.store(line, _place(builder, out, builder.add(at, int64(i * LANES)), vector), align=8)
    return at


@operation(float)
def call_at(ir: Any, builder: Any, address: Any, *operands: Any) -> Any:
    """Call the C function at `address`, which returns a double."""
    signature = ir.FunctionType(ir.DoubleType(), [operand.type for operand in operands])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), operands)


def _place(builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    """A pointer to a value of this kind, at an offset that counts the array's elements."""
    return builder.bitcast(builder.gep(array, [offset]), kind.as_pointer())

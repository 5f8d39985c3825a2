"""The few machine operations that Numba has no spelling for. All are portable LLVM."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8  # floats in a vector, which LLVM splits where the processor's are shorter

_WORD, _INT, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def _operation(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *operands)` into a function for kernels. Arrays arrive as pointers."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
            ]
            return emit(builder, *operands)

        def typed(_context: Any, *operands: Any) -> Any:
            return result(types.StarArgTuple.from_types(operands)), generate

        return cast(Callable[..., Any], intrinsic(typed))

    return define


@_operation(types.int64)
def bits_of(builder: Any, number: Any) -> Any:
    return builder.bitcast(number, _WORD)


@_operation(types.float64)
def float_from(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.DoubleType())


@_operation(types.int64)
def count_ones(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_operation(types.int64)
def trailing_zeros(builder: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set, or 64 if none is."""
    return builder.cttz(bits, ir.IntType(1)(0))


@_operation(types.int64)
def leading_zeros(builder: Any, bits: Any) -> Any:
    """How many bits lie above the highest that is set, or 64 if none is."""
    return builder.ctlz(bits, ir.IntType(1)(0))


@_operation(types.int64)
def word_at(builder: Any, data: Any, offset: Any) -> Any:
    """The eight bytes from `offset`, which need not be aligned."""
    return builder.load(builder.bitcast(builder.gep(data, [offset]), _WORD.as_pointer()), align=1)


@_operation(types.int64)
def prefetch(builder: Any, array: Any, offset: Any) -> Any:
    """Start fetching the element at a flat offset into the cache. Any offset is safe."""
    signature = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    address = builder.bitcast(builder.gep(array, [offset]), _BYTE.as_pointer())
    builder.call(function, [address, _INT(0), _INT(3), _INT(1)])
    return offset


@_operation(types.int64)
def matches(builder: Any, data: Any, offset: Any, byte: Any) -> Any:
    """One bit for each of the 64 bytes from `offset`, set where it equals `byte`."""
    vector = ir.VectorType(_BYTE, 64)
    block = builder.load(builder.bitcast(builder.gep(data, [offset]), vector.as_pointer()), align=1)
    first = builder.insert_element(vector(None), builder.trunc(byte, _BYTE), _INT(0))
    repeated = builder.shuffle_vector(first, first, ir.VectorType(_INT, 64)(None))
    return builder.bitcast(builder.icmp_unsigned("==", block, repeated), _WORD)


@_operation(types.CPointer(types.float64))
def address_of(builder: Any, floats: Any, offset: Any) -> Any:
    """A pointer to the float at a flat offset. Unlike a slice, it costs no test of its bounds."""
    return builder.gep(floats, [offset])


@_operation(types.int64)
def add_lanes(builder: Any, target: Any, at: Any, values: Any, start: Any) -> Any:
    """target[at : at + LANES] += values[start : start + LANES]"""
    place = _vector_at(builder, target, at)
    total = builder.fadd(builder.load(place, align=8), builder.load(_vector_at(builder, values, start), align=8))
    builder.store(total, place, align=8)
    return at


@_operation(types.int64)
def transpose(builder: Any, matrix: Any, stride: Any, rows: Any, first: Any, column: Any, out: Any, at: Any) -> Any:
    """Write the square matrix[rows[first:], column:], of side LANES, to out[at:] column by column."""
    vectors = []
    for i in range(LANES):
        row = builder.load(builder.gep(rows, [builder.add(first, _WORD(i))]))
        vectors.append(
            builder.load(_vector_at(builder, matrix, builder.add(builder.mul(row, stride), column)), align=8)
        )
    half = LANES // 2
    zips = [ir.VectorType(_INT, LANES)([start + i // 2 + i % 2 * LANES for i in range(LANES)]) for start in (0, half)]
    for _ in range(half.bit_length()):  # three perfect shuffles of eight rows
        vectors = [builder.shuffle_vector(vectors[i], vectors[i + half], mask) for i in range(half) for mask in zips]
    for i, vector in enumerate(vectors):
        builder.store(vector, _vector_at(builder, out, builder.add(at, _WORD(i * LANES))), align=8)
    return at


def _vector_at(builder: Any, floats: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(floats, [offset]), _VECTOR.as_pointer())


@_operation(types.float64)
def call_at(builder: Any, address: Any, *operands: Any) -> Any:
    """Call the C function at `address`, which returns a double."""
    signature = ir.FunctionType(ir.DoubleType(), [operand.type for operand in operands])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), operands)

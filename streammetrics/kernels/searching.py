"""A machine operation for hash tables."""

from typing import Any

from streammetrics.kernels.intrinsics import LINE, operation


@operation(int, reach=LINE)
def words_that_match(ir: Any, builder: Any, words: Any, offset: Any, mask: Any, wanted: Any) -> Any:
    """One bit for each of the LINE words from `offset`, set where `word & mask` equals `wanted`."""
    int32, vector = ir.IntType(32), ir.VectorType(ir.IntType(64), LINE)

    def repeated(word: Any) -> Any:
        first = builder.insert_element(vector(None), word, int32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(int32, LINE)(None))

    line = builder.load(builder.bitcast(builder.gep(words, [offset]), vector.as_pointer()), align=8)
    equal = builder.icmp_unsigned("==", builder.and_(line, repeated(mask)), repeated(wanted))
    return builder.zext(builder.bitcast(equal, ir.IntType(LINE)), ir.IntType(64))

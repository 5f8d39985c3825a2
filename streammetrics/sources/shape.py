"""A check of a delimited text's shape, at several gigabytes a second.

Parsers that read only some columns shift long rows, pad short ones and lose rows between stray
quotes, all silently. A chunk goes to the fast parser only if it has none of those.
"""

from streammetrics.kernels.compiling import Bytes, inner, kernel
from streammetrics.kernels.intrinsics import count_ones, matches

_QUOTE, _LF, _CR, _SPACE, _TAB = b'"\n\r \t'


@kernel
def measure(data: Bytes, length: int, separator: int, width: int) -> tuple[int, int, bool]:
    """Where the last whole row ends, the number of rows, and whether all of them are regular.

    A regular row has `width` cells, is not blank, ends in LF or CRLF, and has quotes only around
    whole cells. Bytes are taken 64 at a time, as bit masks; only quotes and line ends are visited.
    """
    end, rows, cells = 0, 0, 1
    regular, row_regular, quoted = True, True, False
    closed_at = -2
    for base in range(0, length, 64):
        valid = -1 if length - base >= 64 else (1 << (length - base)) - 1
        separators = matches(data, base, separator) & valid
        events = (matches(data, base, _QUOTE) | matches(data, base, _LF) | matches(data, base, _CR)) & valid
        while events:
            before = (events & -events) - 1
            events &= events - 1
            at = base + count_ones(before)
            if not quoted:
                cells += count_ones(separators & before)
            separators &= ~before
            byte, following = data[at], data[at + 1] if at + 1 < length else _LF

            if byte == _QUOTE and quoted:
                quoted, closed_at = False, at
                row_regular &= following in (separator, _QUOTE, _LF, _CR)
            elif byte == _QUOTE:
                # Straight after a closing quote, this is the second half of an escaped one.
                quoted = at == end or data[at - 1] == separator or at == closed_at + 1
                if not quoted:
                    row_regular, quoted = False, _only_spaces_before(data, end, at, separator)
            elif not quoted and (byte == _LF or following != _LF):
                regular &= row_regular and byte == _LF and cells == width and not _is_blank(data, end, at, separator)
                end, rows, cells, row_regular = at + 1, rows + 1, 1, True
        if not quoted:
            cells += count_ones(separators)
    return end, rows, regular


@inner
def _only_spaces_before(data: Bytes, start: int, at: int, separator: int) -> bool:
    while at > start and data[at - 1] == _SPACE:
        at -= 1
    return bool(at == start or data[at - 1] == separator)


@inner
def _is_blank(data: Bytes, start: int, end: int, separator: int) -> bool:
    while start < end and data[start] in (separator, _SPACE, _TAB, _QUOTE, _CR):
        start += 1
    return start == end

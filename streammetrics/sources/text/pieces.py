"""Text files as pieces: a block of a large file, or several small files whole."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streammetrics.sources.batch import ROW_BITS, Batch, Piece, coalesce, describe
from streammetrics.sources.files import File
from streammetrics.sources.places import Places
from streammetrics.sources.text import blocks
from streammetrics.sources.text.blocks import Text, open_text
from streammetrics.sources.text.relay import Baton, Cut, Leg, Rows

_FILES_TOGETHER = 128


class Parser(Protocol):
    """Reads the rows of one file."""

    header_bytes: int
    header_rows: int

    def cut(self, data: NDArray[np.uint8], start: int, stop: int, final: bool) -> Cut: ...

    def parse(self, rows: Rows) -> Batch: ...


# The pieces of some files, which it opens in turn.
ReadFiles = Callable[[list[tuple[int, File]]], Iterator[Piece]]


def text_pieces(files: Sequence[tuple[int, File]], read: ReadFiles) -> Iterator[Piece]:
    def together(group: list[tuple[int, File]]) -> Piece:
        return coalesce(itertools.chain.from_iterable(read(group)))

    group: list[tuple[int, File]] = []
    size = 0
    for number, file in files:
        small = file.size is not None and file.size <= blocks.BLOCK // 2
        if group and (not small or size >= blocks.BLOCK // 4 or len(group) >= _FILES_TOGETHER):
            yield together(group)
            group, size = [], 0
        if small:
            group.append((number, file))
            size += file.size or 0
        else:
            yield from read([(number, file)])
    if group:
        yield together(group)


def row_pieces(number: int, text: Text, parser: Parser, places: Places, threads: int) -> Iterator[Piece]:
    """A piece for each block of one file."""

    def legs(text: Text, names: Sequence[str]) -> Iterator[Leg]:
        leg: Leg | Baton = Baton((number << ROW_BITS) + parser.header_rows + 1, b"")
        for load in text.blocks(parser.header_bytes, threads):
            leg = Leg(load, parser.cut, leg, functools.partial(describe, names))
            yield leg

    def count_rows_before(file: File) -> int:
        with open_text(replace(file, start=0, end=file.start), text.encoding) as earlier:
            return sum(len(leg.take_rows().cut.verdicts) for leg in legs(earlier, list(places)))

    def parse(leg: Leg) -> Iterator[Batch]:
        batch = parser.parse(leg.take_rows())
        if batch.frame.height:
            yield batch

    if text.file.start:
        places.rows_before[number] = functools.cache(functools.partial(count_rows_before, text.file))
    return map(parse, legs(text, places))

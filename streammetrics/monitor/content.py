"""A file as one run sees it: its bytes once decompressed, their digests, and where its rows end."""

import codecs
import contextlib
import dataclasses
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import Ints
from streammetrics.options import Reading
from streammetrics.resources.threads import ordered_map, thread_count
from streammetrics.sources.files import File
from streammetrics.sources.readers import identified
from streammetrics.sources.request import Request
from streammetrics.sources.text.blocks import LONGEST_ROW, open_text
from streammetrics.sources.text.json_documents import is_document
from streammetrics.storage import remote

HEAD = 1 << 12  # bytes whose hash starts a digest, so that a file can be recognised without reading it all
FORMAT_1 = "sha256:"  # starts a digest of the stored bytes
IN_TABLE = "table:"  # starts the digest of a table's file
UNSURE = -1  # a modification time that matches no file's, so the content is compared again

_BLOCK = 1 << 19  # small enough to be summed while it is in the core's cache
_MARK_EVERY = 1 << 23
_TICK = 2 * 10**9  # nanoseconds within which a second write may leave a file's time unchanged
_STILL = 60 * 10**9  # after which a last line with no line end is taken to be whole
_LONGEST_QUOTED = 1 << 16  # bytes of an unfinished row; past that, its quote is more likely a stray one
_WORTH_QUOTES = 1 << 25  # new bytes up to which quotes are followed, to see whether the last line end ends a row
_QUOTE = ord('"')


@dataclass(slots=True, unsafe_hash=True)
class _HeldFile(File):
    """Read through a descriptor, whatever happens to its name."""

    descriptor: int = -1

    def open(self) -> pa.NativeFile:
        return pa.OSFile(f"/proc/self/fd/{self.descriptor}")


def head_of(digest: str) -> str:
    """Without the eight digits of its checksum."""
    return digest[:-8]


class Content:
    """A digest is a hash of the head, then the CRC-32 of all the bytes, which can be carried on from an earlier one."""

    def __init__(self, file: File, reading: Reading, request: Request, handles: contextlib.ExitStack | None) -> None:
        """With `handles`, a local text file stays open until they close. Raises InputError if it cannot be read."""
        self.inode, self._threads = 0, thread_count(reading.threads)
        if not file.filesystem:
            file = self._opened(file, handles)
        self.file = file = identified(file, reading)
        self._age = abs(time.time_ns() - file.modified)
        self._head = self._bytes(0, HEAD)
        self._marks: dict[int, int] = {}  # checksums by length, all from one pass
        if file.filesystem:  # now, while other objects are being fetched too
            self._measured()
        self.has_lines = _has_lines(file, reading, request)
        self._line_end = b"\r" if b"\r" in self._head[:-1] and b"\n" not in self._head else b"\n"

    @property
    def length(self) -> int:
        return max(self._measured())

    @property
    def modified(self) -> int:
        return self.file.modified if self._age > _TICK else UNSURE

    def head(self, length: int) -> str:
        return hashlib.blake2b(self._head[:length], digest_size=6).hexdigest()

    def digest(self, length: int) -> str:
        """Of the first bytes."""
        return f"{self.head(length)}{self._checksum(self._mark_before(length), length):08x}"

    def starts_with(self, length: int, digest: str) -> bool:
        if digest.startswith(FORMAT_1):
            return (length, digest) in self.format_1_digests([length])
        return self.head(length) == head_of(digest) and length <= self.length and self.digest(length) == digest

    def format_1_digests(self, lengths: Iterable[int]) -> set[tuple[int, str]]:
        """The file may have been compressed before its digest was taken, or since."""
        found, lengths = set(), sorted(set(lengths))
        for file in {self.file, replace(self.file, compression=None)} if lengths else ():
            with file.content() as stream:
                digest, at = hashlib.sha256(), 0
                for length in lengths:
                    while block := stream.read(min(_BLOCK, length - at)):
                        digest.update(block)
                        at += len(block)
                    if at < length:
                        break
                    found.add((length, FORMAT_1 + digest.hexdigest()))
        return found

    def still_holds(self, start: int = 0, stop: int = 0) -> bool:
        """Whether the head and these bytes are as they were first seen, and so are the ones that were read since."""
        file = self.file
        try:
            if file.filesystem:
                info = file.filesystem.get_file_info(remote.path_of(file.location))
                return (info.size, info.mtime_ns or 0) == (file.size, file.modified)
            status = os.stat(file.descriptor if isinstance(file, _HeldFile) else file.location)
            if (status.st_ino, status.st_size, status.st_mtime_ns) == (self.inode, file.size, self.modified):
                return True
            end = min(mark for mark in self._measured() if mark >= stop)
            same_head = self._bytes(0, len(self._head)) == self._head
            return same_head and self._checksum(self._mark_before(start), end) == self._marks[end]
        except OSError, InputError:
            return False

    def finished_length(self, start: int) -> int:
        """Without a last row that may still be being written. A row begins at `start`."""
        file, length = self.file, self.length
        if not self.has_lines or file.compression or file.filesystem or self._age >= _STILL or start >= length:
            return length
        follows_quotes = file.format != "jsonl" and length - start <= _WORTH_QUOTES
        if follows_quotes and length - (end := self.last_row_end(start, length)) <= _LONGEST_QUOTED:
            return end
        for first in (max(start, length - HEAD), max(start, length - LONGEST_ROW)):
            if (found := self._bytes(first, length).rfind(self._line_end)) >= 0:
                return first + found + 1
        return start if length - start <= LONGEST_ROW else length  # the reader refuses so long a row

    def ends_line_at(self, offset: int) -> bool:
        return not offset or self._bytes(offset - 1, offset) in b"\r\n"

    def last_row_end(self, start: int, stop: int) -> int:
        return max((int(ends[-1]) for ends in self._row_ends(start, stop) if len(ends)), default=start)

    def start_of_row(self, row: int) -> int:
        """Rows count from 1, header and all. 0 if there is no such row."""
        before = row - 1
        for ends in self._row_ends(0, self.length) if before else ():
            if before <= len(ends):
                return int(ends[before - 1])
            before -= len(ends)
        return 0

    def _opened(self, file: File, handles: contextlib.ExitStack | None) -> File:
        """A listing may be out of date by now, so the file is asked for its size and time again."""
        with file.blamed():
            if handles and file.format in (None, "csv", "jsonl", "json") and os.path.isdir("/proc/self/fd"):
                handles.callback(os.close, descriptor := os.open(file.location, os.O_RDONLY))
                fields = {field.name: getattr(file, field.name) for field in dataclasses.fields(File)}
                file = _HeldFile(**fields, descriptor=descriptor)
            status = os.stat(file.descriptor if isinstance(file, _HeldFile) else file.location)
        self.inode = status.st_ino
        return replace(file, size=status.st_size, modified=status.st_mtime_ns)

    def _measured(self) -> dict[int, int]:
        if not self._marks:
            marks, length, checksum = {0: 0}, 0, 0
            for count, own in self._stretches():
                length, checksum = length + count, isal_zlib.crc32_combine(checksum, own, count)
                marks[length] = checksum
            self._marks = marks
        return self._marks

    def _stretches(self) -> Iterable[tuple[int, int]]:
        """The length and checksum of each part of the content, in order. Threads share those of a large file."""
        if len(self._head) < HEAD:
            return [_summed([memoryview(self._head)])]
        if self.file.compression:
            return [_summed(self._blocks(0, None))]
        starts = range(0, self.file.size or 0, _MARK_EVERY)
        return ordered_map(lambda start: _summed(self._blocks(start, start + _MARK_EVERY)), starts, self._threads)

    def _mark_before(self, offset: int) -> int:
        return max(mark for mark in self._measured() if mark <= offset)

    def _checksum(self, mark: int, length: int) -> int:
        return _summed(self._blocks(mark, length), self._marks[mark])[1]

    def _row_ends(self, start: int, stop: int) -> Iterator[Ints]:
        """The offsets after the line ends that lie outside quotes."""
        quotes_before = 0
        for block in self._blocks(start, stop):
            data = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(data == ord(self._line_end))
            if self.file.format != "jsonl":
                quotes = np.flatnonzero(data == _QUOTE)
                ends = ends[(quotes_before + np.searchsorted(quotes, ends)) % 2 == 0]
                quotes_before += len(quotes)
            yield ends + start + 1
            start += len(block)

    def _bytes(self, start: int, stop: int) -> bytes:
        return b"".join(map(bytes, self._blocks(start, stop)))

    def _blocks(self, start: int, stop: int | None) -> Iterator[memoryview]:
        """Each is overwritten by the next."""
        file = self.file
        if not file.compression:
            size = file.size or 0
            stop = size if stop is None else min(size, stop)
        if stop is not None and start >= stop:
            return
        with contextlib.ExitStack() as stack:
            if file.compression:
                stream = stack.enter_context(file.content())
                for passed in range(0, start, _BLOCK):
                    stream.read(min(_BLOCK, start - passed))
            else:
                stack.enter_context(file.blamed())
                stream = stack.enter_context(file.open())
                stream.seek(start)
            most = _MARK_EVERY if file.filesystem else _BLOCK  # each read of an object is a request
            room = np.empty(most if stop is None else min(most, stop - start), np.uint8).data
            while start != stop and (count := stream.readinto(room if stop is None else room[: stop - start])):
                yield room[:count]
                start += count


class TableContent(Content):
    """A table never edits a file, so its log says all that there is to know, and none of the file is hashed."""

    def __init__(self, file: File, request: Request) -> None:
        self.file, self.inode, self.has_lines = file, 0, False
        self._marks, self._digest = {file.size or 0: 0}, table_digest(file, request)

    @property
    def modified(self) -> int:
        return self.file.modified

    def digest(self, length: int) -> str:
        return self._digest

    def starts_with(self, length: int, digest: str) -> bool:
        return digest == self._digest

    def still_holds(self, start: int = 0, stop: int = 0) -> bool:
        return True


def is_in_table(file: File) -> bool:
    """Spark's streaming sink keeps no schema, and its files expire as those of any folder do."""
    return bool(file.table and file.table.columns)


def table_digest(file: File, request: Request) -> str:
    """Of what decides its rows: those that are deleted, its partition, and what the wanted columns mean today."""
    assert file.table
    columns = file.table.columns
    wanted = [columns[i] for found in request.find([column.name for column in columns]).values() for i in found]
    facts = file.deleted and file.deleted.digest, {key: str(value) for key, value in file.partitions.items()}
    meanings = [(column.name, str(column.kind), column.field_id, str(column.default)) for column in wanted]
    return IN_TABLE + hashlib.blake2b(repr((facts, meanings)).encode(), digest_size=8).hexdigest()


def _summed(blocks: Iterable[memoryview], checksum: int = 0) -> tuple[int, int]:
    length = 0
    for block in blocks:
        length, checksum = length + len(block), isal_zlib.crc32(block, checksum)
    return length, checksum


def _has_lines(file: File, reading: Reading, request: Request) -> bool:
    """Whether it can be read from any row on. In UTF-16 and the like, a line end is not a byte of its own."""
    line_ends = "\n\n".encode(reading.encoding).removeprefix(codecs.BOM_UTF8)
    if file.format not in ("csv", "tsv", "jsonl") or len(line_ends) != 2:
        return False
    if file.format != "jsonl" or reading.input_format == "jsonl":
        return True
    with open_text(file, reading.encoding) as text:
        lines = text.first_lines(10)
    if len(lines) == 1 and lines[0].startswith(b"{") and not lines[0].rstrip().endswith(b"}"):
        return True  # a first record that is still being written
    return not b"".join(lines).strip() or not is_document(lines, request)

"""Which rows of a file must be read: those that are new, and those whose state is out of date."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streammetrics.monitor.content import Content
from streammetrics.monitor.records import FOLDED, RELABELLED, Record, Segment
from streammetrics.sources.files import File

# A late label has a whole segment read again, so the newest rows of a log are kept in segments of about this size.
_SEGMENT_BYTES = 1 << 23
_OLDER_BY = 4  # times the size of the next, for the segments of a long log that is met for the first time


@dataclass(eq=False)
class Portion:
    """The rows between two offsets, which become a segment or are added to one."""

    content: Content
    start: int
    stop: int
    replaces: Sequence[Segment] = ()
    extends: Segment | None = None
    is_tail: bool = True  # so that the file's record then ends where this does
    rows_before: int = 0
    draft: int = 0  # owns its chunks until it has a segment

    @property
    def file(self) -> File:
        file = self.content.file
        if not self.content.has_lines:
            return file
        return replace(file, start=self.start, end=None if self.stop == self.content.length else self.stop)


def portions_of(content: Content, record: Record, recipe: str, in_segments: bool) -> list[Portion]:
    """`content` starts with what the record has taken in. Whatever can no longer be read again is left alone."""
    own = [segment for segment in record.segments if segment.recipe != FOLDED]
    relabelled = [segment for segment in own if segment.recipe == RELABELLED]
    has_grown, start, replaces = content.length > record.length, record.length, []
    if not content.has_lines and len(own) < len(record.segments):
        return []
    if own and _must_start_over(content, record, recipe, has_grown, bool(relabelled)):
        start, replaces, relabelled = own[0].start, own, []
    elif own and has_grown and (own[-1] in relabelled or not content.ends_line_at(start)):
        start, replaces = own[-1].start, own[-1:]
    portions = [
        Portion(content, segment.start, segment.stop, [segment], is_tail=False)
        for segment in relabelled
        if segment not in replaces
    ]
    stop = content.finished_length(start) if has_grown else record.length
    # An empty file is read all the same, since only its reader knows whether it may be empty.
    if stop == start and not replaces and content.has_lines:
        return portions
    if not (has_grown or replaces or not record.digest):
        return portions

    extends = own[-1] if own and not replaces and not _is_full(own[-1], in_segments) else None
    rows_before = sum(segment.rows for segment in record.segments if segment.stop <= start)
    first, *later = itertools.pairwise([start, *(_cuts(content, start, stop) if in_segments else ()), stop])
    portions.append(Portion(content, *first, replaces, extends, rows_before=rows_before))
    return portions + [Portion(content, *edges) for edges in later]


def _must_start_over(content: Content, record: Record, recipe: str, has_grown: bool, is_relabelled: bool) -> bool:
    if any(segment.recipe not in (recipe, RELABELLED, FOLDED) for segment in record.segments):
        return True
    if record.folders != "/".join(content.file.folders):
        return True
    if not content.has_lines:
        return has_grown or is_relabelled
    return is_relabelled and bool(content.file.compression)  # where each segment would cost all those before it


def _is_full(segment: Segment, in_segments: bool) -> bool:
    """Adding to a segment rewrites its state. Without labels, each may be larger than the one before."""
    return segment.stop - segment.start >= max(_SEGMENT_BYTES, 0 if in_segments else segment.start // _OLDER_BY)


def _cuts(content: Content, start: int, stop: int) -> list[int]:
    if not content.has_lines or content.file.compression:
        return []
    sizes = (_SEGMENT_BYTES * _OLDER_BY**age for age in itertools.count())
    cuts = [start]
    for size in reversed(list(itertools.takewhile(lambda size: 2 * size < stop - start, sizes))):
        cuts.append(content.last_row_end(cuts[-1], stop - size))
    return sorted(set(cuts) - {start})

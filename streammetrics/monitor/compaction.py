"""Whether the rows of a file that has gone have expired, or have been compacted into files that are still there.

Where rows seldom repeat, a file's sampled rows turning up elsewhere is the evidence, and it holds however the rows were
split, sorted or mixed with others. Where they often repeat, only an exact match of counts and sums will do.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from streammetrics.kernels.compiling import Ints
from streammetrics.monitor.hashes import HashSet
from streammetrics.monitor.records import Record
from streammetrics.monitor.samples import SAMPLED, Sample, saved_hashes
from streammetrics.statistics.layout import COUNTS
from streammetrics.statistics.sums import Sum
from streammetrics.statistics.table import Table

_BEYOND_CHANCE = 1e-6
_LEAST_CHANCE = 0.01  # that a row turns up in an unrelated file, however rare repeats have been so far
_FEWEST_ROWS = 3  # of a file, below which only a sum can tell
_OFTEN = 4  # other files that hold a sampled row, on average, past which its turning up shows nothing
_MOST_SUBSETS = 12  # files of which every subset is tried; of more, only neighbours by name are
_MOST_RECEIVERS = 100  # the newest files, in which an exact match is sought


@dataclass
class Fates:
    """By the record of each file that has gone, the files that hold its rows."""

    moved: dict[Record, list[Record]] = field(default_factory=dict)
    doubtful: dict[Record, list[Record]] = field(default_factory=dict)  # some of its rows, or perhaps all


def fates_of(leaving: Sequence[Record], present: Sequence[Record], others: Sequence[Record], new: Set[Record]) -> Fates:
    """`others` only show how often rows repeat. `new` are those of the present files that this run has found."""
    fates = Fates()
    leaving = [record for record in leaving if _is_sampled(record)]
    if not (leaving and HashSet([_hashes_of(leaving)]).holds(_hashes_of(present)).any()):
        return fates
    evidence = _Evidence(leaving, present, others)
    for record in evidence.leaving if evidence.rows_seldom_repeat else ():
        evidence.judge_by_sample(record, fates)
    for receiver in sorted(evidence.receivers, key=lambda record: (-record.run, record.id))[:_MOST_RECEIVERS]:
        evidence.judge_by_sum(receiver, receiver in new, fates)
    return fates


def moved_by_states(
    leaving: Sequence[Record], new: Iterable[Record], table_of: Callable[[Record], Table]
) -> dict[Record, list[Record]]:
    """For files that went before they were sampled as today's are: neighbours whose states add up to a new file's."""
    if len(leaving) < 2:
        return {}
    leaving = sorted(leaving, key=lambda record: record.location)
    tables, moved = list(map(table_of, leaving)), dict[Record, list[Record]]()
    rows_before = list(itertools.accumulate(map(_rows_in, tables), initial=0))
    stops = {rows: stop for stop, rows in enumerate(rows_before)}
    for receiver in new:
        rows = _rows_in(whole := table_of(receiver))
        for start, before in enumerate(rows_before):
            stop = stops.get(before + rows, 0)
            if stop >= start + 2 and _adds_up(tables[start:stop], whole):
                moved |= {record: [receiver] for record in leaving[start:stop]}
                break
    return moved


def _rows_in(table: Table) -> int:
    return int(sum(table.values(count.name)[:, 0].sum() for count in COUNTS))


def _adds_up(tables: Sequence[Table], whole: Table) -> bool:
    return all(
        math.isclose(sum(table.values(name).sum() for table in tables), whole.values(name).sum(), rel_tol=1e-6)
        for name, statistic in whole.statistics.items()
        if type(statistic) is Sum and all(name in table.statistics for table in tables)
    )


def _hashes_of(records: Sequence[Record]) -> Ints:
    return saved_hashes([segment.sample for record in records for segment in record.segments if segment.sample])[0]


class _Evidence:
    def __init__(self, leaving: Sequence[Record], present: Sequence[Record], others: Sequence[Record]) -> None:
        self._samples = {record: sample for record in leaving if (sample := _sample_of(record))}
        self.leaving = sorted(self._samples, key=lambda record: record.location)
        # For each file that is leaving, how often it has each of its sampled rows.
        self._sampled = {
            record: dict(zip(sample.hashes[:SAMPLED].tolist(), sample.counts.tolist(), strict=False))
            for record, sample in self._samples.items()
        }
        self._present, self._other_rows = set(present), sum(record.rows for record in (*present, *others))
        wanted = HashSet([sample.hashes[:SAMPLED] for sample in self._samples.values()])
        self._counts = _counts_of(wanted, [*present, *others])
        self.receivers = {*counts for counts in self._counts.values()} & self._present
        self._by_run: dict[int, set[Record]] = defaultdict(set)
        for record in present:
            self._by_run[record.run].add(record)

        rows = Counter(*sampled for sampled in self._sampled.values())
        self._tries = rows.total()
        holdings = sum(times * (times - 1 + len(self._counts[row])) for row, times in rows.items())
        self.rows_seldom_repeat = holdings <= _OFTEN * self._tries
        self._own_rows = sum(len(sampled) * record.rows for record, sampled in self._sampled.items()) / self._tries
        self._own_repeats = sum(count - 1 for sampled in self._sampled.values() for count in sampled.values())
        self._repeats: Counter[Record] = Counter()  # how often each other file has any of the sampled rows
        for row in rows.elements() if self.rows_seldom_repeat else ():
            self._repeats.update(self._counts[row])
        self._chances: dict[Record | int, float] = {}

    def judge_by_sample(self, record: Record, fates: Fates) -> None:
        """One file may have taken its rows, or those that arrived in one run may have shared them."""
        sampled = self._sampled[record]
        holders = {*self._counts[row] for row in sampled} & self._present
        groups: dict[Record | int, set[Record]] = {holder: {holder} for holder in holders}
        groups |= {holder.run: self._by_run[holder.run] for holder in holders}
        receivers: set[Record] = set()
        for name, group in groups.items():
            found = sum(not group.isdisjoint(self._counts[row]) for row in sampled)
            if _at_least(found, len(sampled), self._chance(name, group)) < _BEYOND_CHANCE:
                receivers |= group & holders
        if not receivers and len(sampled) >= _FEWEST_ROWS and self._is_only_in(record, holders):
            receivers = holders
        if receivers:
            fate = fates.moved if self._lies_in(record, receivers) else fates.doubtful
            fate[record] = sorted(receivers, key=lambda receiver: receiver.location)

    def judge_by_sum(self, receiver: Record, is_new: bool, fates: Fates) -> None:
        """A file with the very rows of two or more that have gone was made from them."""
        inside = [
            record
            for record in self.leaving
            if fates.moved.get(record, [receiver]) == [receiver]
            and record.rows < receiver.rows
            and self._lies_in(record, {receiver})
        ]
        undecided, sample = [record for record in inside if record not in fates.moved], _sample_of(receiver)
        # Sums of one row repeated are only counts, which agree too easily to tell on a file that was there before.
        if not undecided or len(inside) < 2 or not sample or not (is_new or len(sample.hashes) > 1):
            return
        for subset in self._summing_to(inside, sample.total):
            if sum(record.rows for record in subset) == receiver.rows:
                for record in subset:
                    fates.moved[record] = [receiver]
                    fates.doubtful.pop(record, None)
                return
        if is_new and sum(record.rows for record in inside) < receiver.rows:
            fates.doubtful |= {record: [receiver] for record in undecided}

    def _summing_to(self, records: list[Record], total: int) -> Iterator[Sequence[Record]]:
        totals = [self._samples[record].total for record in records]
        first_with: dict[int, int] = {}
        for stop, running in enumerate(itertools.accumulate(totals, initial=0)):
            if (start := first_with.get((running - total) % 2**64)) is not None:
                yield records[start:stop]
            first_with.setdefault(running % 2**64, stop)
        for size in range(2, len(records)) if len(records) <= _MOST_SUBSETS else ():
            for subset in itertools.combinations(records, size):
                if sum(self._samples[record].total for record in subset) % 2**64 == total:
                    yield subset

    def _lies_in(self, record: Record, receivers: set[Record]) -> bool:
        return record.rows <= sum(receiver.rows for receiver in receivers) and all(
            sum(self._counts[row][receiver] for receiver in receivers) >= count
            for row, count in self._sampled[record].items()
        )

    def _is_only_in(self, record: Record, holders: set[Record]) -> bool:
        """Too few rows to beat chance still tell, if each is in one other place, and those arrived together."""
        is_once = all(
            count == 1 and self._counts[row].total() == 1 and not holders.isdisjoint(self._counts[row])
            for row, count in self._sampled[record].items()
        )
        return is_once and len({holder.run for holder in holders}) == 1

    def _chance(self, name: Record | int, group: set[Record]) -> float:
        """That a sampled row is in these files by accident, going by its repeats in all the others, and one more."""
        if name not in self._chances:
            rows = sum(record.rows for record in group)
            repeats = self._own_repeats + self._repeats.total() - sum(self._repeats[record] for record in group)
            expected = (repeats + 1) / self._tries * rows / (self._own_rows + self._other_rows - rows)
            self._chances[name] = max(_LEAST_CHANCE, -math.expm1(-expected))
        return self._chances[name]


def _counts_of(wanted: HashSet, records: list[Record]) -> dict[int, Counter[Record]]:
    """For each of these rows, how often each file has it."""
    counts: dict[int, Counter[Record]] = defaultdict(Counter)
    saved = [(record, segment.sample) for record in records for segment in record.segments if segment.sample]
    hashes, owners = saved_hashes([sample for _, sample in saved])
    for owner in np.unique(owners[wanted.holds(hashes)]).tolist():
        record, sample = saved[owner][0], Sample.of(saved[owner][1])
        held = wanted.holds(sample.hashes)
        for row, count in zip(sample.hashes[held].tolist(), sample.counts[held].tolist(), strict=True):
            counts[row][record] += count
    return counts


def _sample_of(record: Record) -> Sample | None:
    """None if some of its rows were never sampled."""
    saved = [segment.sample for segment in record.segments if segment.sample]
    return Sample.merged(list(map(Sample.of, saved))) if _is_sampled(record) else None


def _is_sampled(record: Record) -> bool:
    return record.rows > 0 and all(segment.sample for segment in record.segments)


def _at_least(found: int, tries: int, chance: float) -> float:
    """The binomial tail."""
    return sum(math.comb(tries, k) * chance**k * (1 - chance) ** (tries - k) for k in range(found, tries + 1))

"""The kernels against Python's csv and json, with bounds checked, in blocks of many sizes."""

import csv
import gzip
import io
import json
import random
from dataclasses import replace

import pytest

from streammetrics.errors import InputError
from streammetrics.kernels.compiling import bounds_checked
from streammetrics.options import Reading
from streammetrics.sources.readers import read_files
from streammetrics.sources.request import Request
from streammetrics.sources.source import Source
from streammetrics.sources.text import blocks


@pytest.fixture(autouse=True)
def checked():
    with bounds_checked():
        yield


def read(name, columns, order=list, part=None, **options):
    """Each row's number and cells."""
    reading = Reading(**options)
    files = [replace(file, **part or {}) for file in Source.of(name, reading).files]
    pieces = order(list(read_files(files, Request(columns), reading)))
    batches = [batch for piece in pieces for batch in piece]
    return sorted((batch.place(i).row, *row) for batch in batches for i, row in enumerate(batch.frame.rows()))


@pytest.fixture
def vary(monkeypatch, write):
    """Saves text, perhaps compressed, and picks the size of blocks."""

    def save(text, name, rng):
        for setting, sizes in {"BLOCK": (7, 61, 200, 1 << 16), "OVERLAP": (0, 9, 300), "HEAD": (16, 1 << 16)}.items():
            monkeypatch.setattr(blocks, setting, rng.choice(sizes) if len(text) < 3000 else 1000)
        return write(gzip.compress(text.encode()), name + ".gz") if rng.random() < 0.2 else write(text, name)

    return save


def scraps(rng, alphabet, longest):
    return "".join(rng.choices(alphabet, k=rng.randrange(rng.choice([4, 16, longest]))))


def test_what_csv_writes_is_read_back(vary):
    rng = random.Random(1)
    for _ in range(120):
        separator, count = rng.choice(",;\t"), rng.choice([3, 20, 150])
        rows = [[scraps(rng, 'aaab é,;\t"\\\n\r', 90) + "x" for _ in "abc"] for _ in range(count)]
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(text, delimiter=separator, quoting=quoting).writerows([["a", "b", "c"], ["x"] * 3, *rows])
        expected = [(i, c.strip(), a.strip()) for i, (a, _, c) in enumerate([["x"] * 3, *rows], 2)]
        name = vary(text.getvalue(), "a.csv", rng)
        assert read(name, ("c", "a"), rng.choice([list, reversed])) == expected


def test_any_columns_are_found_among_many_of_any_length(vary):
    rng = random.Random(4)
    for _ in range(40):
        names = [f"c{i}" for i in range(rng.choice([3, 70, 200]))]
        longest = rng.choice([2, 9, 150])
        rows = [[str(rng.randrange(10)) * rng.randrange(1, longest) for _ in names] for _ in range(5)]
        chosen = rng.sample(range(len(names)), 3)
        name = vary("".join(",".join(row) + "\n" for row in [names, *rows]), "a.csv", rng)
        expected = [(number, *(row[i] for i in chosen)) for number, row in enumerate(rows, 2)]
        assert read(name, tuple(names[i] for i in chosen)) == expected


@pytest.mark.parametrize("line", ["1\n", ' "1"\n', "\n" * 9 + "1\n"])
def test_rows_may_be_very_short(write, line):
    rows = read(write("a\n" + line * 3000, "a.csv"), ("a",))
    step = line.count("\n")
    assert [row for row in rows if row[1]] == [(1 + step * i, "1") for i in range(1, 3001)]


def test_any_bytes_are_read_as_csv_reads_them_or_refused_at_the_same_row(vary):
    rng = random.Random(2)
    for _ in range(400):
        lines = [rng.choice(["1,2", '"x,\n",2', '1,"a""b"', scraps(rng, 'aaa,,"\n\r', 20)]) for _ in range(8)]
        text = "a,b\n1,2\n" + rng.choice(["\n", "\r\n", "\r"]).join(lines)
        expected, fault, row = [], None, 0
        try:
            for row, cells in enumerate(csv.reader(io.StringIO(text, newline=""), strict=True), 1):
                if row == 1 or not "".join(cells).strip('," \r\n'):
                    continue
                if len(cells) != 2:
                    fault = row
                    break
                expected.append((row, *(cell.strip() or None for cell in cells)))
        except csv.Error:
            fault = row + 1
        name = vary(text, "a.csv", rng)
        if fault is None:
            assert read(name, ("a", "b")) == expected, text
        else:
            with pytest.raises(InputError) as caught:
                read(name, ("a", "b"))
            assert caught.value.place.row == fault, text
            assert read(name, ("a", "b"), bad_rows="skip")[: len(expected)] == expected, text


def json_value(rng, depth):
    kind = rng.randrange(8 if depth else 6)
    if kind == 6:
        return [json_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 7:
        return {rng.choice(["a", "b", "é", "a long key", "a long kez"]): json_value(rng, depth - 1) for _ in range(3)}
    return [None, True, rng.randrange(-99, 99), rng.randrange(999) / 4, *[scraps(rng, 'aaé"\\/{}[],: \n', 90)] * 2][
        kind
    ]


def as_cell(record, *path):
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    if isinstance(record, float):
        return str(record).removesuffix(".0")
    return record if record is None or isinstance(record, str) else json.dumps(record)


FIRST_LINE = '{"a": 1, "é": 1, "b": {"a long key": 1}}'


def json_record(rng):
    return {key: json_value(rng, 3) for key in rng.sample(["a", "b", "c", "é", "ü"], rng.randrange(5))}


def with_other_values(rng, value):
    if isinstance(value, dict):
        return {key: with_other_values(rng, own) for key, own in value.items()}
    if isinstance(value, list):
        return [with_other_values(rng, own) for own in value]
    return json_value(rng, 1 if rng.random() < 0.1 else 0)


def perhaps_torn(rng, line):
    torn = line[: rng.randrange(len(line))] + rng.choice(["", FIRST_LINE])
    return rng.choice([line] * 5 + [torn, FIRST_LINE[:-1] + "," + line[1:]])


def assert_read_as_json_reads(vary, rng, lines):
    lines, expected = [FIRST_LINE, FIRST_LINE, *lines], []
    for row, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
        except ValueError:
            continue
        expected.append((row, as_cell(record, "a"), as_cell(record, "é"), as_cell(record, "b", "a long key")))
    name = vary(rng.choice(["\n", "\r\n"]).join(lines), "a.jsonl", rng)
    assert read(name, ("a", "é", "b.a long key"), rng.choice([list, reversed]), bad_rows="skip") == expected


def test_lines_are_read_as_json_reads_them_and_torn_ones_are_not(vary):
    rng = random.Random(3)
    for _ in range(120):
        styles = [
            {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([",:", (" , ", " : ")])} for _ in range(20)
        ]
        assert_read_as_json_reads(vary, rng, [perhaps_torn(rng, json.dumps(json_record(rng), **own)) for own in styles])


def test_lines_that_differ_only_in_their_values_or_in_one_key(vary):
    rng = random.Random(4)
    for _ in range(60):
        record, spacing, lines = json_record(rng), rng.choice([",:", (" , ", " : ")]), []
        for _ in range(40):
            line = json.dumps(with_other_values(rng, record), ensure_ascii=False, separators=spacing)
            renamed = line.replace(*rng.sample(['"a"', '"b"', '"a long key"', '"a long kez"'], 2), 1)
            lines.append(rng.choice([line] * 5 + [renamed, perhaps_torn(rng, line), line + "}", ""]))
        assert_read_as_json_reads(vary, rng, lines)


def test_lines_with_thousands_of_values_and_lines_with_none(write):
    long = [json.dumps({"vector": [i] * 3000, "a": i}) for i in range(3)]
    cells = [cell for _, cell in read(write("\n".join(long + ["{}"] * 50_000 + long), "a.jsonl"), ("a",))]
    assert cells == ["0", "1", "2", *[None] * 50_000, "0", "1", "2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl"])
def test_a_file_may_be_read_from_one_row_to_another(write, chunking, name, encoding):
    is_json = name.endswith("jsonl")
    lines = ['{"a": "é"}\n' if is_json else "a,b\n"]
    lines += [f'{{"a": "é{i}"}}\n' if is_json else f'é{i},"x\ny"\n' for i in range(2, 2000)]
    content = ("".join(lines) + '{"a": ').encode(encoding)
    write(gzip.compress(content) if name.endswith("gz") else content, name)
    start, end = (len("".join(lines[:count]).encode(encoding)) for count in (1900, 1902))
    options = {"encoding": encoding.removesuffix("-sig")}
    assert read(name, ("a",), part={"start": start, "end": end}, **options) == [(1901, "é1901"), (1902, "é1902")]
    assert read(name, ("a",), part={"start": end, "end": end}, **options) == []
    with pytest.raises(InputError) as caught:
        read(name, ("a",), part={"start": start}, **options)
    assert caught.value.place[:2] == (name, 2000)

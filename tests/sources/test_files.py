import datetime as dt
import gzip
import io
import os
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FRAME = pl.DataFrame({"k": ["a", "b"], "y": [1.5, 2], "p": [2.0, 4.25]})


def saved(method, **options):
    buffer = io.BytesIO()
    getattr(FRAME, method)(buffer, **options)
    return buffer.getvalue()


CSV, PARQUET = saved("write_csv"), saved("write_parquet")
FORMATS = {
    "a.parquet": PARQUET,
    "a.PQ": PARQUET,
    "a.parquet.gzip": PARQUET,
    "part-00000": PARQUET,
    "a.arrow": saved("write_ipc"),
    "a.feather": saved("write_ipc", compression="zstd"),
    "a.arrows": saved("write_ipc_stream"),
    "a.arrow.gz": gzip.compress(saved("write_ipc")),
    "a.CSV": CSV,
    "a.txt": CSV,
    "a.tsv": saved("write_csv", separator="\t"),
    "a.csv.gz": gzip.compress(CSV),
    "members.csv.gz": gzip.compress(CSV[:15]) + gzip.compress(CSV[15:]),
    "a.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "a.jsonl": saved("write_ndjson"),
    "a.ndjson.gz": gzip.compress(saved("write_ndjson")),
    "r[1] (copy).csv": CSV,
}


@pytest.fixture
def pipe(monkeypatch):
    def feed(content):
        reader, writer = os.pipe()
        os.write(writer, content)
        os.close(writer)
        monkeypatch.setattr(sys, "stdin", stream := os.fdopen(reader))
        opened.append(stream)
        return "-"

    opened = []
    yield feed
    for stream in opened:
        stream.close()


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_read_from_a_file_a_folder_and_a_pipe(groups, refusal, write, pipe, name):
    assert groups(write(FORMATS[name], f"in/{name}")) == groups("in") == {"a": 0.5, "b": 2.25}
    if FORMATS[name] is PARQUET:
        assert "Parquet cannot be read from a pipe" in refusal(pipe(PARQUET))
    else:
        assert groups(pipe(FORMATS[name])) == {"a": 0.5, "b": 2.25}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", b"", "zero bytes"),
        ("a.parquet", PARQUET[:-20], "truncated"),
        ("a.parquet", PARQUET[:4] + bytes(100) + PARQUET[104:], "cannot be read"),
        ("a.arrow", saved("write_ipc")[:-20], "cannot be read"),
        ("a.arrows", saved("write_ipc_stream")[:-20], "cannot be read"),
        ("a.csv.gz", gzip.compress(CSV)[:-10], "cannot be read"),
        ("a.csv.zst", pa.compress(CSV, "zstd", asbytes=True)[:-5], "cannot be read"),
        ("a.xlsx", b"PK\x03\x04....", "Export the sheet as CSV"),
        ("a.csv.bz2", b"BZh51AY&SY", "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_unsupported_file_is_named(refusal, write, name, content, message):
    found = refusal([write(PARQUET, "good.parquet"), write(content, name)], by="k")
    assert found.startswith(name)
    assert message in found


def test_folders_skip_markers_and_unfinished_output(score, write):
    write(FRAME, "out/deep/part-0.parquet")
    for name in ("_SUCCESS", ".part-0.parquet.crc", "_temporary/0/a.parquet", ".hidden/a.parquet", "notes.md"):
        write(PARQUET, f"out/{name}")
    assert score("out")["n"] == score("out/**/*.parquet")["n"] == 2
    assert "notes.md" in " ".join(score("out").notes)


def test_a_recursive_pattern_skips_what_a_folder_would(score, write):
    write(FRAME, "out/a/part-0.parquet")
    write("# Notes\n", "out/a/_SUCCESS")
    assert score("out/**")["n"] == score("out/*")["n"] == 2


def test_brackets_are_a_name_before_they_are_a_pattern(score, write):
    write(FRAME.head(1), "r1.parquet")
    assert score(write(FRAME, "r[1].parquet"))["n"] == 2


def test_a_pattern_works_in_a_folder_with_brackets(score, write):
    write(FRAME, "run[1]/a.parquet")
    write(FRAME.head(1), "run1/a.parquet")
    assert score("run[1]/*.parquet")["n"] == 2


def test_a_file_matched_twice_is_read_once(score, write, here):
    write(CSV, "in/a.csv")
    Path("link.csv").symlink_to("in/a.csv")
    assert score(["in", "in/*.csv", here / "in/a.csv", "link.csv"])["n"] == 2
    assert score(here.glob("in/*.csv"))["n"] == 2


def test_what_is_not_there_is_an_error(refusal, write):
    assert "*.parquet matches no data file" in refusal([write(CSV), "*.parquet"])
    assert refusal("date.csv") == "date.csv does not exist. Did you mean 'data.csv'?"


def test_files_may_differ_in_column_order(score, write):
    result = score([write("y,p\n10,11\n", "a.csv"), write("p,y\n22,20\n33,30\n", "b.csv")])
    assert (result["r2"], result["mape"]) == pytest.approx((0.93, 0.1))


def test_files_may_differ_in_type_and_empty_ones_have_no_effect(score, write):
    files = [
        write(pl.DataFrame({"y": [1, 2], "p": [1, 3]}), "a.parquet"),
        write(FRAME.clear(), "empty.parquet"),
        write("y,p\n", "header.csv"),
        write("", "nothing.csv"),
        write(pl.DataFrame({"x": ["a", "b"], "p": [3, 4], "y": [3.5, 4.25]}), "b.parquet"),
    ]
    assert score(files)["mse"] == score(files[::-1])["mse"] == 21 / 64


def test_a_fault_is_located_among_files_that_share_a_scan(refusal, write):
    for i in range(4):
        write(pl.DataFrame({"y": [1.0, 2.0, float("inf") if i == 2 else 3.0], "p": 1.0}), f"in/{i}.parquet")
    assert refusal("in").startswith("in/2.parquet, row 3, column 'y': inf")


@pytest.mark.parametrize("value", [True, dt.datetime(2024, 1, 1), b"1", {"a": 1}])
def test_a_column_that_is_not_numeric_is_refused(refusal, write, value):
    assert "not numeric" in refusal(write(pl.DataFrame({"y": [value], "p": [1]}), "a.parquet"))


def test_lists_of_one_number_are_numbers(score, refusal, write):
    assert score(write(pl.DataFrame({"y": [1, 1], "p": [[2.5], None]}), "a.parquet"))["mae"] == 1.5
    assert "row 2" in refusal(write(pl.DataFrame({"y": [1, 1], "p": [[2.5], [1.0, 2.0]]}), "a.parquet"))


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_hive_partitions_are_columns(groups, score, write, extension):
    for p, value in enumerate(["007", "7", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"]):
        frame = pl.DataFrame({"y": [0], "p": [p]})
        write(frame if extension == "parquet" else frame.write_csv(), f"t/day=2024-01-0{p + 1}/k={value}/0.{extension}")
    write("y,p\n", "t/day=2024-01-09/k=empty/0.csv")
    assert groups("t") == {"007": 0, "7": 1, "a/b": 2, None: 3}
    assert groups("t", time="day")[dt.datetime(2024, 1, 3)] == 2
    assert score("t", where="day > '2024-01-02'")["mae"] == 2.5
    assert score("t", where="k = '7'")["mae"] == 1


def test_a_column_in_the_file_beats_its_folder(groups, write):
    assert groups(write(FRAME, "k=z/a.parquet")) == {"a": 0.5, "b": 2.25}
    assert groups("k=z/a.parquet", where="k = 'a'") == {"a": 0.5}


def test_a_code_outside_its_dictionary_is_an_error(refusal, here, capfd):
    table = pa.table({"k": pa.DictionaryArray.from_arrays([0, 9], ["a", "b"], safe=False), "y": [0, 0], "p": [1, 1]})
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write(table)
    assert refusal("a.arrow", by="k").startswith("a.arrow cannot be read")
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["*", "a.b", "a b"])
def test_column_names_are_never_patterns(score, write, name):
    frame = pl.DataFrame({name: [1.0], "y": [5.0], "p": [3.0]})
    pq.write_table(frame.to_arrow(), "a.parquet")
    for source in (frame, "a.parquet", write(f"{name},y,p\n1,5,3\n"), write(f'{{"{name}":1,"p":3}}', "a.jsonl")):
        assert score(source, y_true=name)["mae"] == 2


def test_only_a_wanted_parquet_column_may_not_appear_twice(score, refusal, here):
    pq.write_table(pa.table([[0], [1], [2], [3]], names=["y", "p", "x", "x"]), "a.parquet")
    assert score("a.parquet")["mae"] == 1
    assert "column 'x' appears twice" in refusal("a.parquet", y_pred="x")

import bz2
import datetime as dt
import gzip
import io
import lzma
import os
import sqlite3
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streammetrics as sm
from streammetrics.options import Reading
from streammetrics.sources import files
from streammetrics.sources.listing import would_match
from streammetrics.sources.source import Source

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
    "skippable.csv.zst": b"\x50\x2a\x4d\x18\x04\0\0\0size" + pa.compress(CSV, "zstd", asbytes=True),
    "a.csv.bz2": bz2.compress(CSV),
    "a.csv.xz": lzma.compress(CSV),
    "0.part": CSV,
    "a.csv.out": CSV,
    "results-00000-of-00002": CSV,
    "prediction.results-00000-of-00002": saved("write_ndjson"),
    "a.csv-00001-of-00002.gz": gzip.compress(CSV),
    "part-00000-5e1f.c000": PARQUET,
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


@pytest.mark.parametrize("name", ["_b.csv", "_2024/b.csv", ".b.csv", "b.csv.tmp", "b.csv.part", "run.tmp/b.csv"])
def test_nothing_that_could_hold_rows_is_skipped_without_a_word(score, write, name):
    for other in (
        "a.csv",
        "_SUCCESS",
        "_committed_17",
        "_common_metadata",
        ".a.csv.crc",
        "._a.csv",
        "_temporary/c.csv",
    ):
        write(CSV, f"in/{other}")
    assert not score("in").notes
    write(CSV, f"in/{name}")
    for source in ("in", "in/**/*"):
        [note] = score(source).notes
        assert note.startswith(f"Skipped 1 hidden or unfinished name: in/{name.split('/')[0]}")
    assert not score("in/a*").notes
    assert score(["in/a.csv", f"i?/{name}"])["n"] == 4  # a pattern that spells it out


def test_a_partitions_value_is_not_a_suffix(groups, write):
    values = ["cpu.load", "cpu.temp", "a.tmp", "b.crc", "c~", "0.part"]
    for p, value in enumerate(values):
        write(f"y,p\n0,{p}\n", f"t/_k={value}/a.csv")
    assert groups("t", "_k") == groups("t/*/*.csv", "_k") == {value: p for p, value in enumerate(values)}


@pytest.mark.parametrize("source", ["data", "data/*.csv", "data/**/*.csv", "data/**", "d*", "data/*/o?t.csv", "**/x/*"])
def test_what_would_match_is_what_is_then_read(score, write, source):
    write(CSV, "data/x/oot.csv")
    write(CSV, "data/a.csv")
    for name in (
        "out.csv",
        "data/out.csv",
        "data/x/out.csv",
        "data/out.html",
        "data/_out.csv",
        "data/.x/out.csv",
        "data/out",
    ):
        before, foreseen = score(source)["n"], would_match([source], name)
        write(CSV, name)
        assert (name, foreseen) == (name, score(source)["n"] > before)


def test_a_database_is_named_with_a_way_to_pipe_it_in(refusal, here):
    for connect, name in ((sqlite3.connect, "a.db"), (duckdb.connect, "b.db")):
        connection = connect(name)
        connection.execute("CREATE TABLE t (y INT, p INT)")
        connection.close()
    assert refusal("a.db").startswith("a.db is an SQLite database. Pipe a table in: sqlite3")
    assert refusal("b.db").startswith("b.db is a DuckDB database. Pipe a table in: duckdb")


@pytest.mark.parametrize("large", [False, True])
def test_a_file_edited_between_its_samples_is_a_half_match(write, monkeypatch, large):
    def scanned():
        return sm.Accumulator(y_true="y", y_pred="p").update("a.csv")

    if large:
        monkeypatch.setattr(files, "_CHECKSUMMED", 1000)
    lines = ["y,p\n", *["1,2\n"] * 50_000]
    os.utime(write("".join(lines), "a.csv"), (1, 1))
    first = scanned()
    if not large:
        os.utime("a.csv", (2, 2))
    assert first.merge(scanned(), skip_duplicates=True).finalize()["n"] == 50_000
    lines[12_000] = "1,9\n"
    write("".join(lines), "a.csv")
    with pytest.raises(sm.DuplicatePartError, match="with other content"):
        first.merge(scanned(), skip_duplicates=True)


def test_the_samples_of_a_fingerprint_are_those_that_saved_states_hold(write):
    [part] = sm.Accumulator(y_true="y", y_pred="p").update(write("y,p\n" + "1,2\n" * 50_000)).parts
    assert part.content.partition(":")[0] == "97024631f5b74737d3abd454"


@pytest.mark.parametrize("extension", ["parquet", "arrow"])
def test_a_column_that_only_polars_knows_is_no_obstacle(groups, refusal, here, extension):
    frame = FRAME.with_columns(big=pl.Series([1, 2**100], dtype=pl.Int128), x=pl.Series([0, np.inf], strict=False))
    (frame.write_parquet if extension == "parquet" else frame.write_ipc)(f"b.{extension}")
    FRAME.with_columns(x=0).write_parquet("a.parquet")
    assert groups(".") == {"a": 0.5, "b": 2.25}
    assert refusal(".", y_pred="x").startswith(f"./b.{extension}, row 2, column 'x'")


@pytest.mark.parametrize("rows", [3, 300_000])
@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_a_named_range_index_is_a_column(score, here, method, rows):
    for name, start in (("a", 10), ("b", 10**7)):
        frame = pd.DataFrame({"y": np.arange(rows) * 2.0 + start}, pd.RangeIndex(start, start + 2 * rows, 2, name="p"))
        getattr(frame, method)(name)
    result = score(".", metrics="max_error")
    assert (result["n"], result["max_error"]) == (2 * rows, 0)


@pytest.mark.parametrize("method", ["write_parquet", "write_ipc", "write_ndjson"])
def test_a_structs_fields_are_columns(groups, refusal, here, method):
    scores = [{"other": 9, "value": 1.0, "by": {"k": "a"}}, {"other": 9, "value": 3.0, "by": {"k": "b"}}, None]
    getattr(pl.DataFrame({"y": 0, "score": scores}), method)("data")
    assert groups("data", "score.by.k", y_pred="score.value") == {"a": 1, "b": 3, None: None}
    assert "Did you mean 'score.value'?" in refusal("data", y_pred="score.valeu")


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
    assert "does not exist" in refusal("")  # as from a variable that is not set
    assert refusal("date.csv") == "date.csv does not exist. Did you mean 'data.csv'?"


def test_files_pair_by_position_in_name_order_however_they_are_given(score, write):
    predictions = [write("p\n20\n", "pb.csv"), write("p\n10\n", "pa.csv")]
    labels = [write("y\n10\n", "ya.csv"), write("y\n20\n", "yb.csv")]
    assert score(predictions, labels=labels, positional=True)["mae"] == 0


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.csv.gz", "a.tsv", "a.jsonl"])
def test_the_names_of_a_files_columns_can_be_looked_up(write, name):
    write(FORMATS[name], f"in/day=1/{name}")
    for known in ((), ("y", "absent")):
        assert Source.of("in", Reading()).names(Reading(), known) == ["k", "y", "p", "day"]


def test_looking_up_names_uses_no_rows_up(score):
    for tables in (
        FRAME,
        FRAME.lazy(),
        iter([FRAME]),
        FRAME.to_arrow().to_reader(),
        duckdb.from_arrow(FRAME.to_arrow()),
    ):
        source = Source.of(tables, Reading())
        assert source.names(Reading()) == ["k", "y", "p"]
        assert score(source)["n"] == 2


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


def test_a_name_matches_with_spaces_or_hyphens_unless_another_is_exact(write):
    assert sm.evaluate(write("Y True,y-pred\n1,3\n"))["mae"] == 2
    assert sm.evaluate(write("Y True,y_true,y_pred\n1,2,3\n"))["mae"] == 1


def test_only_a_wanted_parquet_column_may_not_appear_twice(score, refusal, here):
    pq.write_table(pa.table([[0], [1], [2], [3]], names=["y", "p", "x", "x"]), "a.parquet")
    assert score("a.parquet")["mae"] == 1
    assert "column 'x' appears twice" in refusal("a.parquet", y_pred="x")

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streammetrics as sm
from streammetrics.sources.text import blocks

# Each holds y 1.5, 2 and p 2, 4.25.
FORMS = {
    "semicolon": "y;p\n1.5;2\n2;4.25\n",
    "tab": "y\tp\n1.5\t2\n2\t4.25\n",
    "pipe": "y|p\n1.5|2\n2|4.25\n",
    "decimal comma": "y;p\n1,5;2\n2;4,25\n",
    "quoted decimal comma": 'y,p\n"1,5",2\n2,"4,25"\n',
    "decimal comma shown by another column": "y;p;x\n1,500;2;0,5\n2;4,250;1\n",
    "BOM": "\ufeffy,p\n1.5,2\n2,4.25\n",
    "CRLF": "y,p\r\n1.5,2\r\n2,4.25\r\n",
    "CR": "y,p\r1.5,2\r2,4.25\r",
    "CR CR LF": "y,p\r\r\n1.5,2\r\r\n2,4.25\r\r\n",
    "no last line end": "y,p\n1.5,2\n2,4.25",
    "quotes": '"y","p"\n"1.5","2"\n"2","4.25"\n',
    "spaces": " y , p \n 1.5 , 2 \n2 ,4.25 \n",
    "spaces around quotes": '"y" , "p" \n "1.5" , "2" \n2,4.25\n',
    "letter case": "Y,P\n1.5,2\n2,4.25\n",
    "exact name wins": "Y,y,p\n9,1.5,2\n9,2,4.25\n",
    "title": 'Report, "Q1\n\ny,p\n1.5,2\n2,4.25\n',
    "comment": "# made by; a tool\ny,p\n1.5,2\n2,4.25\n",
    "comment that lists the columns": "# y, p\n# made today\ny,p\n1.5,2\n2,4.25\n",
    "NumPy header": "# y,p\n1.5,2\n2,4.25\n",
    "sep line": "sep=:\ny:p\n1.5:2\n2:4.25\n",
    "blank rows": "y,p\n\n1.5,2\n,\n  \n2,4.25\n,,,\n\n",
    "trailing separator": "y,p,\n1.5,2,\n2,4.25,\n",
    "trailing separator in rows": "y,p\n1.5,2,\n2,4.25,\n",
    "trailing separator in header": "y,p,\n1.5,2\n2,4.25\n",
    "pandas index": ",y,p\n0,1.5,2\n1,2,4.25\n",
    "brackets": "y,p\n1.5,[2]\n2,[ 4.25 ]\n",
    "exponents": "y,p\n15E-1,+2\n2.,.425e1\n",
    "line end in a cell": 'y,p,note\n1.5,2,"a\n1,2,b"\n2,4.25,c\n',
    "line end in a name": 'y,"a\nb",p\n1.5,x,2\n2,x,4.25\n',
    "stray quotes": 'y,p,note\n1.5,2,5" pipe\n2,4.25,6" pipe\n',
    "unused column twice": "y,p,x,x\n1.5,2,a,a\n2,4.25,b,b\n",
    "row that starts like zlib": "f,y,p\nx^2,1.5,2\nx^3,2,4.25\n",
    "R's row names": '"y","p"\n"1",1.5,2\n"2",2,4.25\n',
    "R's row names and an empty last column": '"y","p","note"\n"1",1.5,2,\n"2",2,4.25,\n',
    "R's row names, with spaces": '"x" "y" "p"\n"Fiat 128" 7 1.5 2\n"Volvo" 8 2 4.25\n',
    "R's row names, unquoted": "x\ty\tp\n1\t7\t1.5\t2\n2\t8\t2\t4.25\n",
    "R's row names before a key": '"k";"y";"p"\n"7";"a";1,5;2\n"3";"b";2;4,25\n',
    "R's row names, of a subset": "y\tp\n5\t1.5\t2\n9\t2\t4.25\n",
    "R's row names, with commas": "y,p\n1,1.5,2\n2,2,4.25\n",
    "ids and a trailing separator": '"id","y","p"\n"1",1.5,2,\n"2",2,4.25,\n',
    "aligned under a title": "Results for y and p\n\n  k      y      p\n  a    1.5      2 \n  bb     2   4.25\n",
    "aligned under a title of the same shape": "y versus p\nk y p\na 1.5 2\nb 2 4.25\n",
    "aligned with a rule": "  y     p\n---  ----\n1.5  2\n2    4.25\n",
    "printed by pandas": "     x    y     p\n5  7.0  1.5  2.00\n3  7.0  2.0  4.25\n",
    "single spaces and an empty cell": "y x p\n1.5  2\n2 a 4.25\n",
    "NumPy's spaces": "# y p\n1.5e+00 2.0e+00\n2.0e+00 4.25e+00\n",
    "NumPy's header with commas over spaces": "# y,p\n1.5 2\n2 4.25\n",
    "NumPy's header with spaces over commas": "# y p\n1.5,2\n2,4.25\n",
    "Spark's quotes": 'a,y,p,b\n"5\\" pipe",1.5,2,"6\\""\n"\\"a\\", b",2,4.25,""\n',
    "backslash before a closing quote": 'a,y,p\n"C:\\",1.5,2\n"D:\\",2,4.25\n',
    "Total that is no sum": "k,y,p\na,1.5,2\nTotal,2,4.25\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_one_result(score, write, text):
    result = score(write(text))
    assert (result["n"], result["n_missing_true"], result["n_missing_pred"], result["bias"]) == (2, 0, 0, 1.375)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1.5,2\n2,4.25\n", {"no_header": True, "y_true": "column_1", "y_pred": "column_2"}),
        ("# note\n1,5;2\n2;4,25\n", {"no_header": True, "y_true": "column_1", "y_pred": "column_2"}),
        ("y p\n1.5 2\n2   4.25\n", {"separator": " "}),
        ("y;p\n1,500;2\n2;4,250\n", {"decimal_comma": True}),
        ("y,p,é\n1.5,2,é\n2,4.25,é\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("y\tp\r\n1.5\t2\r\n2\t4.25\r\n".encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress("y,p\n1.5,2\n2,4.25\n".encode("utf-16")), {"encoding": "utf-16"}),
    ],
)
def test_options_name_what_cannot_be_seen(score, write, content, options):
    assert score(write(content), **options)["bias"] == 1.375


@pytest.mark.parametrize("word", ["NA", "N/A", "NaN", "null", "None", "#N/A", "?", ".", "\\N", "-nan(ind)"])
def test_missing_words_are_missing_numbers_but_real_keys(score, write, word):
    (row,) = score(write(f"k,y,p\n{word},1,2\n{word},{word},2\n{word},1,{word}\n"), by="k").to_dicts()
    assert (row["k"], row["n"], row["n_missing_true"], row["n_missing_pred"]) == (word, 1, 1, 1)


@pytest.mark.parametrize("beside", ["1.5", "NA"])  # Arrow refuses the second, so that Polars reads the column
def test_a_number_is_read_alike_whatever_stands_beside_it(write, beside):
    cells = ["+2.5", ".5", "5.", "1E3", "1e-999", "4.9e-324", "0." + "3" * 400, "9007199254740993.000000000000000001"]
    cells += ["nan", "-NaN", "nan(ind)", "-nan(snan)"]
    lines = [f"{number},0.0,{cell}" for number, cell in enumerate([*cells, beside])]
    expected = [None if "nan" in cell.lower() else float(cell) for cell in cells]
    result = sm.evaluate(write("\n".join(["k,y_true,y_pred", *lines])), by="k", metrics="bias").to_polars()
    assert result.sort(result["k"].cast(int))["bias"].to_list()[:-1] == expected


def test_numbers_and_times_are_read_without_slow_imports(write):
    path = write("t,y_true,y_pred\n2024-01-01T10:30:00Z,1.5,2\n")
    scan = f"assert sm.evaluate({str(path)!r}, time='t', every='1h').to_polars()['bias'][0] == 0.5"
    program = f"import sys, streammetrics as sm; {scan}; assert not {{'pandas', 'pyarrow.compute'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


GOOD = "k,y,p\n" + "a,1,2\n" * 120  # more than the lines that decide the dialect


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("a,1,oops\n", "row 122, column 'p': 'oops' is not a number"),
        ("\n\na,1,oops\n", "row 124, column 'p': 'oops' is not a number"),
        ("a,1,true\n", "row 122, column 'p': 'true' is not a number"),
        ("a,1,inf\na,1,-inf\n", "row 122, column 'p': inf is infinite"),
        ('a,1,"[1, 2]"\n', "row 122, column 'p': '[1, 2]' is not a number"),
        ("a,1,234.5,2\n", "row 122 has 4 cells where 3 are expected: 'a,1,234.5,2'"),
        ("a,1\na,1,2\n", "row 122 has 2 cells where 3 are expected: 'a,1'"),
        ('"a,1,2\na,1,2\n', "row 122: a quote is opened and never closed"),
        ('"a,1,2\n"a,1,2\n', "row 122: its quotes are unbalanced"),
        ('"a" b,1,2\n', "row 122: its quotes are unbalanced"),
        ('a,"1,234",2\n', "row 122, column 'y': '1,234' is not a number. Nothing in the file shows"),
        ("Total,120,\n\n", "row 122, column 'y': 120.0 is the sum of the rows above, in a last row labelled 'Total'"),
        ("k,y,p\n", "row 122, column 'y': 'y' is not a number"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_faults_are_located(refusal, write, chunking, ending, message, end):
    assert refusal(write((GOOD + ending).replace("\n", end))).startswith(f"data.csv, {message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y;p\n1,234;2\n", "`decimal_comma`"),
        ("y;p\n950;900\n1.200;1.234\n", "thousands separators"),
        ("y\tp\ttags\tx\n1,234\t2\t1,2\t0.5\n", "`decimal_comma`"),
        ("y,p\n1,2,\n1,234,5\n", "row 3 has 3 cells"),
        ("y,p\n1,5,2\n7,5,3\n", "row 2 has 3 cells"),
        ('"k","y","p","x"\n"a",1,2,3,\n"b",1,2,3,\n', "may be R's row name"),
        ("k    y    p\na    1    2\nb    1\n", "row 3 has 2 cells"),
        ("k  y  q\na  1  2\n", "Its columns: 'k', 'y', 'q'."),
        ("y,p,p\n1,2,3\n", "column 'p' appears twice (columns 2 and 3)"),
        ("y,pp\n1,2\n", "has no column 'p'. Did you mean 'pp'? Its columns: 'y', 'pp'."),
        ("Title\ny;q\n1;2\n", "Its columns: 'y', 'q'."),
        ("y,p\n1,2\n".encode("utf-16"), "`encoding`"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(refusal, write, content, message):
    found = refusal(write(content))
    assert found.startswith("data.csv")
    assert message in found


def test_keys_in_another_encoding_are_refused_not_merged(refusal, write):
    assert "row 2 is not UTF-8" in refusal(write("k,y,p\né,1,2\nè,1,2\n".encode("cp1252")), by="k")


def test_the_wrong_encoding_is_named(refusal, write):
    assert "`encoding` ascii" in refusal(write("k,y,p\né,1,2\n"), encoding="ascii")


@pytest.mark.parametrize("start", ["", "y,p\n", 'y,p\n1,"'])
def test_an_endless_line_is_refused_at_the_limit(refusal, write, start):
    assert "longer than the limit of 8 MB" in refusal(write(start + "1" * (9 << 20)))


def test_a_late_decimal_is_read(score, write):
    assert score(write("y,p\n" + "1,1\n" * 400_000 + "1,1.25\n"))["mae"] == pytest.approx(1 / 1_600_004, rel=1e-12)


def test_an_unused_column_may_change_type(score, write):
    assert score(write("y,p,x\n" + "1,2,3\n" * 500 + "1,2,text\n"))["n"] == 501


number = st.none() | st.integers(-4000, 4000).map(lambda n: n / 4)
key = st.text('ab7é ,;|\t"\n\r#', min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(max_examples=200)
@given(st.lists(st.tuples(key, number, number, key), max_size=25), st.data())
def test_one_table_in_any_dialect_and_chunking_gives_one_result(score, rows, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    rows = [("a", 0.5, 1.25, "b"), *rows]
    separator, mark, trailing = pick(*",;\t|"), pick(".", ","), pick(False, True)
    quote_all, pad, absent = pick(False, True), pick("", "", " "), pick("", "NA", "NaN", "null")
    order, ends = data.draw(st.permutations(range(4))), pick(["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"])

    def cell(value):
        text = absent if value is None else value if isinstance(value, str) else str(value).replace(".", mark)
        if quote_all or set(text) & {separator, *'"\r\n'}:
            text = '"' + text.replace('"', '""') + '"'
        return pad + text + pad

    lines = pick([], ["Report"], ["# a, b; c", ""], [f"sep={separator}"])[:]
    for row in [pick(("k", "y", "p", "note"), ("K", "Y", "P", "Note")), *rows]:
        lines.append(separator.join(cell(row[i]) for i in order) + separator * trailing)
        lines += pick([], [], [], [], [], [""], [separator * 3])
    text = pick("", "\ufeff") + "".join(line + pick(*ends) for line in lines)

    expected = {}
    for k, y, p, _ in rows:
        tally = expected.setdefault(k, [0, 0, 0, 0])
        tally[1 if y is None else 2 if p is None else 0] += 1
        tally[3] += 0 if None in (y, p) else (p - y) ** 2
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK", pick(1 << 16, data.draw(st.integers(20, 200))))
        path = Path(folder, "table.csv")
        path.write_bytes(pick(text, text.rstrip("\r\n")).encode())
        found = score(path, by="k", threads=pick(1, 2)).to_dicts()
    assert {str(r["k"]): [r["n"], r["n_missing_true"], r["n_missing_pred"], r["ssr"] or 0] for r in found} == expected


def test_spaces_after_a_quote_inside_a_cell_are_kept(groups, write):
    assert groups(write('k,y,p\n"5"" , wide",0,1\n\n')) == {'5" , wide': 1}


def test_a_key_is_the_same_however_its_quotes_are_escaped(groups, write):
    text = 'k,y,p\n"5\\" \\\\ a",0,1\n"5"" \\ a",0,3\n5" \\ a,0,5\n'
    assert groups(write(text)) == {'5" \\ a': 3}


@pytest.mark.parametrize("rows", ["1.5,2\n2,4.25\n", "1,5;2\n2;4,25\n", " 1.5   2\n 2     4.25\n"])
def test_lines_of_other_shapes_above_headless_rows_are_a_preamble(score, write, rows):
    text = "Weekly report for the north\nmade on Monday; by us; in haste\n\nRun\n" + rows
    result = score(write(text), no_header=True, y_true="column_1", y_pred="column_2")
    assert (result["n"], result["bias"]) == (2, 1.375)
    assert any("3 lines" in note and "preamble" in note and "row 1" in note for note in result.notes)


@pytest.mark.parametrize("bad", ["a,1", "a,1,2,3", '"a,1,2', '"a" b,1,2', "a,1,oops", "k,y,p"])
def test_bad_rows_are_skipped_and_counted_and_take_no_others_with_them(score, write, chunking, bad):
    text = GOOD + bad + "\n" + "a,1,2\n" * 30 + '"b",1,2\n' + bad + "\na,1,2\n"
    result = score(write(text), bad_rows="skip")
    assert (result["n"], result["mae"]) == (152, 1)
    assert "Left out 2 rows that cannot be parsed, the first at data.csv, row 122." in result.notes


def test_a_torn_time_is_a_bad_row(score, write):
    result = score(write("y,p,t\n1,2,2024-03-01\n1,9,2024-03-\n"), time="t", bad_rows="skip")
    assert (result["n"], result["mae"]) == (1, 1)


def test_an_ambiguous_number_is_not_skipped(refusal, write):
    assert "`decimal_comma`" in refusal(write('y,p\n1,2\n"1,200",2\n'), bad_rows="skip")


def test_small_files_keep_their_own_dialects_and_places(score, refusal, write):
    for i in range(150):
        write("p;y\n2,5;1\n" if i % 7 == 0 else "y,p\n1,2.5\n", f"in/{i:03}.csv")
    assert (score("in")["n"], score("in")["mae"]) == (150, 1.5)
    write("y,p\n1,2.5\n1,inf\n", "in/100.csv")
    assert "100.csv, row 3" in refusal("in")


def test_a_quote_does_not_run_from_one_small_file_into_the_next(refusal, write):
    files = [write('y,p,k\n1.5,2,"a\n', "a.csv"), write('y,p,k\n1.5,2,b"\n', "b.csv")]
    assert refusal(files).startswith("a.csv, row 2: a quote is opened and never closed")


def test_a_total_is_found_among_small_files(refusal, write):
    files = [write("k,y,p\na,1.5,2\nb,1,2\nTotal,2.5,4\n", "a.csv"), write("k,y,p\na,1.5,2\n", "b.csv")]
    assert refusal(files).startswith("a.csv, row 4, column 'y': 2.5 is the sum")


@pytest.mark.parametrize("key", ["San Jose", "Boston", "2024-03-01 12:00"])
def test_aligned_text_may_hold_single_spaces(groups, write, key):
    text = "".join(
        f"{k:>20}  {x:>2}  {y:>2}  {p:>2}\n" for k, x, y, p in ["kxyp", ("New York", 7, 1, 2), (key, 8, 1, 3)]
    )
    found = groups(write(text))
    assert (found.pop("New York"), *found.values()) == (1, 2)


@pytest.mark.parametrize("threads", [1, 9], ids=["in one block", "across blocks"])
def test_a_row_past_the_limit_is_refused_wherever_blocks_end(refusal, write, monkeypatch, threads):
    monkeypatch.setattr(blocks, "LONGEST_ROW", 1 << 20)
    monkeypatch.setattr(blocks, "BLOCK", 1 << 20)
    path = write("y,p,note\n1,2,\n1,2," + "x" * (3 << 19) + "\n" + "1,2,short\n" * 900_000)
    assert "row 3 is longer than the limit" in refusal(path, threads=threads)

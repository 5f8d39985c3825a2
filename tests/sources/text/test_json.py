from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from streammetrics.execution import jobs


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n\n"])
def test_types_may_drift_and_fields_may_be_absent(score, write, chunking, end):
    lines = ['{"y": 1, "p": 1}'] * 200 + [
        '{"p": 1.5, "y": 1, "x": [{}]}',
        '{"y": "1", "p": [2.5]}',
        '{"y": NaN, "p": 1}',
        '{"y": 1, "p": null}',
        '{"y": 1}',
    ]
    result = score(write("\ufeff" + end.join(lines), "a.jsonl"))
    assert (result["n"], result["n_missing_true"], result["n_missing_pred"], result["ssr"]) == (202, 1, 2, 2.5)


def test_nested_fields_have_dotted_names(groups, write, chunking):
    text = '{"y": 0, "m": null}\n{"y": 0, "m": {"p": 2, "k": "007"}}\n{"y": 0, "m": {"k": 7, "p": 3}}\n'
    assert groups(write(text, "a.jsonl"), "m.k", y_pred="m.p") == {"007": 2, "7": 3, None: None}


def test_a_field_may_first_appear_late(score, write):
    assert score(write('{"y": 1}\n' * 50 + '{"y": 1, "p": 3}\n', "a.jsonl"))["mae"] == 2


@pytest.mark.parametrize("key", ["1e-7", "1e22", "7.0", "true", "9007199254740993", '"a\\u00e9"'])
def test_both_parsers_spell_a_key_alike(groups, write, key):
    line = f'{{"k": {key}, "y": 0, "p": 1}}\n'
    assert (
        len(groups([write(line, "fast.jsonl"), write(f'{{"k": {key}, "y": 0, "p": 1, "x": NaN}}\n', "strict.jsonl")]))
        == 1
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"y": 1, "p": "high"}', ", column 'p': 'high' is not a number"),
        ('{"y": 1, "p": true}', ", column 'p': 'true' is not a number"),
        ('{"y": 1, "p": [1, 2]}', ", column 'p': '[1, 2]' is not a number"),
        ('{"y": 1, "p": Infinity}', ", column 'p': inf is infinite"),
        ('{"y": 1, "p', " is not a whole JSON object"),
        ('{"y": 1, "p": 2}{"y": 1, "p": 2}', " is not a whole JSON object"),
        ("[1, 2]", " is not a whole JSON object"),
    ],
)
def test_faults_are_located(refusal, write, chunking, line, message):
    assert refusal(write('{"y": 1, "p": 2}\n\n' * 10 + line, "a.jsonl")).startswith(f"a.jsonl, row 21{message}")


@pytest.mark.parametrize("by", [["a", "a.b"], ["a.b", "a"]])
def test_a_field_may_be_wanted_whole_and_in_part(score, write, by):
    name = write('{"y": 0, "p": 1, "a": 5}\n{"y": 0, "p": 2, "a": {"b": "x"}}\n', "a.jsonl")
    assert {row["a.b"]: row["mae"] for row in score(name, by=by).to_dicts()} == {None: 1, "x": 2}


def test_a_file_may_lack_a_field_that_another_has(score, refusal, write, chunking):
    write('{"p": 1}\n' * 3, "in/0.json")
    write("", "in/1.json")
    write('{"p": 1, "city": 1}\n' * 140 + '{"y": 3, "p": 1}\n', "in/2.json")
    write('{"p": 1}\n', "in/3.json")
    result = score("in")
    assert (result["n"], result["n_missing_true"], result["mae"]) == (1, 144, 2)
    assert "has no column 'truth'" in refusal("in", y_true="truth")


def test_a_whole_share_of_the_files_may_lack_a_field(score, refusal, write, monkeypatch):
    monkeypatch.setattr(jobs, "SMALLEST_TASK", 1)
    for number in range(4):
        write('{"y": 3, "m": {"p": 1}}\n' if number == 2 else '{"m": {"p": 1}}\n', f"in/{number}.json")
    with ThreadPoolExecutor(2) as pool:
        result = score("in", y_pred="m.p", executor=pool)
        assert (result["n"], result["n_missing_true"], result["mae"]) == (1, 3, 2)
        assert "has no column 'truth'" in refusal("in", y_true="truth", y_pred="m.p", executor=pool)


def test_bad_lines_are_skipped_and_counted(score, write, chunking):
    good = '{"y": 1, "p": 2}\n'
    result = score(write('{"y": 1, "p\n' + good * 20 + '{"y": 1, "p": 7' + good + good, "a.jsonl"), bad_rows="skip")
    assert (result["n"], result["mae"]) == (21, 1)
    assert "Left out 2 rows that cannot be parsed, the first at a.jsonl, row 1." in result.notes


FRAME = pd.DataFrame({"k": ["a/é", "b", "b"], "y": [1, 2, None], "p": [2.5, 5, 1]}, index=[7, 3, 5])


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index", "table"])
@pytest.mark.parametrize("indent", [0, 2])
def test_documents_as_pandas_writes_them(groups, write, orient, indent):
    assert groups(write(FRAME.to_json(orient=orient, indent=indent), "a.json")) == {"a/é": 1.5, "b": 3}


@pytest.mark.parametrize(
    "text",
    [
        '{"y": [1, 2], "p": [2, 4], "model": "a"}',
        '{"y": {"a": 1, "b": 2}, "p": {"b": 4, "a": 2}}',
        '[\n{"y": 1, "p": 2},\n{"y": 2, "p": 4}\n]',
        '{"model": "a", "rows": [{"y": 1, "p": 2}, {"y": 2, "p": 4}]}',
        '{"y": 1, "p": [2.5], "tags": ["a", "b"]}',
        '{\n "y": 1,\n "p": 2.5\n}',
    ],
)
def test_other_documents(score, write, text):
    assert score(write(text, "a.json"))["mae"] == 1.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"y": [1, 2], "p": [2]}', "differ in length: 'y' has 2, 'p' has 1"),
        ('[{"y": 1, "p": 2}, {"y": 1, "p": "x"}]', "row 2, column 'p': 'x' is not a number"),
        ('[{"y": 1, "p": 2},\n{"y": 1', "row 2 is not a whole JSON object"),
        ('{"y": [1], "q": [2]}', "has no column 'p'"),
        ("[[1, 2]]", "row 1 is not a JSON object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_wrong_documents_are_refused(refusal, write, text, message):
    assert message in refusal(write(text, "a.json"))


def test_a_large_document_is_refused(refusal, write):
    assert "limit of 32 MB" in refusal(write("[" + '{"y": 1, "p": 2},' * 2_100_000, "a.json"))

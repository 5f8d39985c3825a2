import polars as pl
import pytest


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,200.5", 1200.5),
        ("1.200,5", 1200.5),
        ("1 200,5", 1200.5),
        ("1\u202f200,5", 1200.5),
        ("1'200.5", 1200.5),
        ("-1 200", -1200),
        ("1,200,300", 1_200_300),
        ("1.200.300", 1_200_300),
        ("12,00,300.5", 1_200_300.5),
        ("1.200", 1.2),
        ("$1,200.50", 1200.5),
        ("1.200,50 €", 1200.5),
        ("($7.25)", -7.25),
        ("7,25-", -7.25),
        ("\uff11\uff12\uff0e\uff15", 12.5),
        ("0,125", 0.125),
    ],
)
def test_a_number_that_explains_itself_is_read(score, write, cell, value):
    for source in (write(f'y,p\n0,"{cell}"\n'), write(f"y;p\n0;{cell}\n", "b.csv"), {"y": [0], "p": [cell]}):
        assert score(source)["bias"] == value


@pytest.mark.parametrize(
    "cell", ["1,200", "1.200 €", "(1,200)", "[1,200]", "10²", "5%", "1,2,3", "12 34", "1.2.3", "1,20.5", "1.200,5,5"]
)
def test_others_are_refused(refusal, write, cell):
    assert f"row 2, column 'p': '{cell}' is not a number" in refusal(write(f"y;p\n0;{cell}\n"))


@pytest.mark.parametrize(
    ("early", "late", "total"),
    [("1,200", "2.5", 360_002.5), ("1,200", "2,5", 362.5), ("1.200", "1.000,5", 361_000.5), ("1.200", "2.5", 362.5)],
)
@pytest.mark.parametrize("form", ["file", "pipe", "parquet"])
def test_a_late_row_settles_the_mark(score, write, pipe, chunking, early, late, total, form):
    frame = pl.DataFrame({"y": 0, "p": ["0"] * 150 + [early] * 300 + ["0"] * 3000 + [late]})
    text = frame.write_csv(separator=";")
    source = pipe(text) if form == "pipe" else write(text) if form == "file" else write(frame, "a.parquet")
    assert score(source)["bias"] == pytest.approx(total / 3451, rel=1e-12)


def test_one_number_column_settles_another(score, write, chunking):
    assert score(write("y;p\n" + "1.200;1200\n" * 200 + "0;0,0\n"))["mae"] == 0


@pytest.mark.parametrize(("decimal_comma", "bias"), [(True, 1.2 - 1000), (False, 1200 - 1)])
def test_the_option_settles_the_mark(score, write, decimal_comma, bias):
    assert score(write("y;p\n1.000;1,200\n"), decimal_comma=decimal_comma)["bias"] == bias


def test_a_file_cannot_have_both_marks(refusal, write, chunking):
    assert "row 202, column 'p': '2,5'" in refusal(write("y;p\n" + "0;1.5\n" * 200 + "0;2,5\n"))

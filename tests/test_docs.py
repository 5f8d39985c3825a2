"""The manual's examples run, its links lead somewhere, and its generated pages are current."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEED_A_CLUSTER = {"scaling-out.md"}  # tests/execution runs the examples that this page quotes


@pytest.mark.parametrize("page", [p for p in PAGES if p.name not in NEED_A_CLUSTER], ids=lambda page: page.name)
def test_examples_in_the_manual_run(page, here, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_predictions.py"])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    runpy.run_path(ROOT / "examples" / "make_predictions.py")
    runpy.run_path(ROOT / "examples" / "make_forecasts.py")
    names, printed = {}, None
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.S):
        if language == "text" and printed and code.startswith("metric "):
            assert code == printed
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            run = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert run.returncode == 0, run.stderr
            printed = run.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("catch_drift.py", "caught in hour 42"),
        ("compare_models.py", "better"),
        ("sklearn_search.py", "{'min_samples_leaf': 10} has a wape of 13."),
    ],
)
def test_example_programs_run(name, expected, here, capsys):
    runpy.run_path(ROOT / "examples" / name, run_name="__main__")
    assert expected in capsys.readouterr().out


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text("utf-8"))]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "scripts" / "generate_docs.py")["pages"]():
        assert path.read_text("utf-8") == text, "run scripts/generate_docs.py"


def test_the_benchmark_runs_and_its_peers_agree():
    workloads = ["whole", "keys-by-days", "quantiles", "weights", "csv", "back-pressure", "report"]
    command = [sys.executable, ROOT / "scripts" / "benchmark.py", "--rows", "20000", "--repeats", "1", *workloads]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.count("best peer") == 5
